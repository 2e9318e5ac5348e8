/* Secure addresses, since the CPU starts in the secure state and stays there. */
MEMORY
{
    ITCM (rx) : ORIGIN = 0x10000000, LENGTH = 512K
    DTCM (rw) : ORIGIN = 0x30000000, LENGTH = 512K
    DDR  (rw) : ORIGIN = 0x70000000, LENGTH = 256M
}

REGION_ALIAS("BOOT", ITCM);
REGION_ALIAS("CODE", ITCM);
INCLUDE sections.ld
