/* Where each board has its peripherals. CORSTONE is its number. */
#pragma once

#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))

#if CORSTONE == 320
#define UART0_BASE 0x48203000u
#define NPU_BASE 0x50004000u
#define PMU_BASE (NPU_BASE + 0x1000u)
#define PMU_COUNTERS 8
#define TIMING_ADAPTER_BASE(port) (0x50006000u + 0x800u * (port))
#else
#define UART0_BASE 0x49303000u
#define NPU_BASE 0x48102000u
#define PMU_BASE NPU_BASE
#define PMU_COUNTERS 4
#define TIMING_ADAPTER_BASE(port) (NPU_BASE + 0x1000u + 0x200u * (port))
#endif
