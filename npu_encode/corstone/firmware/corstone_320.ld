/* Secure addresses, since the CPU starts in the secure state and stays there. */
MEMORY
{
    BOOT (rx) : ORIGIN = 0x11000000, LENGTH = 128K
    CODE (rx) : ORIGIN = 0x12000000, LENGTH = 2M
    DTCM (rw) : ORIGIN = 0x30000000, LENGTH = 32K
    DDR  (rw) : ORIGIN = 0x70000000, LENGTH = 256M
}

INCLUDE sections.ld
