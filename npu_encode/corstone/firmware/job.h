/* One NPU operator and the memory for each of its runs. The host writes job.c, which defines `job`. */
#pragma once

#include <stdint.h>

#include "timing_adapter.h"

enum { PORTS = 2, REGIONS = 6 };

struct region {
    uint32_t base;
    uint32_t port;
    uint32_t image;       /* its content before the first run */
    uint32_t image_bytes; /* a multiple of 16; 0 for the constants, which never change */
};

/* Bytes that the host wants back. */
struct span {
    uint32_t region;
    uint32_t offset;
    uint32_t bytes;
};

struct job {
    uint32_t config; /* the CONFIG register of the NPU that the commands were compiled for */
    uint32_t adapters[PORTS][TIMING_ADAPTER_SETTINGS];
    uint32_t commands;
    uint32_t command_bytes;
    struct region preloaded; /* constants and commands that must be copied to SRAM once; mostly empty */
    struct region regions[REGIONS];
    uint32_t runs;
    uint32_t run_stride_bytes; /* from one run's images to the next run's */
    uint32_t result_count;
    const struct span *results;
};

extern const struct job job;
