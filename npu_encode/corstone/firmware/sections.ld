ENTRY(on_reset)

SECTIONS
{
    .vectors : { KEEP(*(.vectors)) } > BOOT
    .text : { *(.text*) *(.rodata*) } > CODE

    .data : { *(.data*) } > DTCM
    ASSERT(SIZEOF(.data) == 0, "start-up copies no initialised variables")

    .bss (NOLOAD) : ALIGN(4) { bss_start = .; *(.bss*) *(COMMON) . = ALIGN(4); bss_end = .; } > DTCM
    stack_top = ORIGIN(DTCM) + LENGTH(DTCM);

    /* The job's addresses count on this being the first thing in DDR. */
    .ddr : { KEEP(*(.ddr)) } > DDR

    /DISCARD/ : { *(.ARM.exidx*) }
}
