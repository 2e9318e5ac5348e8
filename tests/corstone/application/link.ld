/* At the non-secure addresses, where TVM's demo and Arm's core platform link. */
MEMORY {
    ITCM (rwx) : ORIGIN = 0x00000000, LENGTH = 512K
    DTCM (rw) : ORIGIN = 0x20000000, LENGTH = 512K
    SRAM (rw) : ORIGIN = 0x21000000, LENGTH = 2M
    DDR (rw) : ORIGIN = 0x60000000, LENGTH = 32M
}
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.ARM.exidx*) } > ITCM
    .bss (NOLOAD) : { *(.bss*) *(COMMON) } > DTCM
    .arena (NOLOAD) : { *(.arena) } > SRAM
    .model : { *(.model) } > DDR
}
