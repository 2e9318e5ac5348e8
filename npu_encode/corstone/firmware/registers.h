/* Where Corstone-300 has its peripherals. */
#pragma once

#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))

#define UART0_BASE 0x49303000u
#define NPU_BASE 0x48102000u
#define TIMING_ADAPTER_BASE(port) (NPU_BASE + 0x1000u + 0x200u * (port))
