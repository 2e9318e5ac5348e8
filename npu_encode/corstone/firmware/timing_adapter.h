/* The adapter on each AXI port of the NPU, which makes the memory behind it as slow as a real one. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* MAXR, MAXW, MAXRW, RLATENCY, WLATENCY, PULSE_ON, PULSE_OFF and BWCAP, in the order of their registers. */
enum { TIMING_ADAPTER_SETTINGS = 8 };

/* Returns whether the adapter is there and holds the settings. */
bool timing_adapter_set(uint32_t port, const uint32_t settings[TIMING_ADAPTER_SETTINGS]);
