/* Secure addresses, since the CPU starts in the secure state and stays there. */
MEMORY
{
    ITCM (rx) : ORIGIN = 0x10000000, LENGTH = 512K
    DTCM (rw) : ORIGIN = 0x30000000, LENGTH = 512K
    DDR  (rw) : ORIGIN = 0x70000000, LENGTH = 256M
}

ENTRY(on_reset)

SECTIONS
{
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > ITCM

    .data : { *(.data*) } > DTCM
    ASSERT(SIZEOF(.data) == 0, "start-up copies no initialised variables")

    .bss (NOLOAD) : ALIGN(4) { bss_start = .; *(.bss*) *(COMMON) . = ALIGN(4); bss_end = .; } > DTCM
    stack_top = ORIGIN(DTCM) + LENGTH(DTCM);

    /* The job's addresses count on this being the first thing in DDR. */
    .ddr : { KEEP(*(.ddr)) } > DDR

    /DISCARD/ : { *(.ARM.exidx*) }
}
