/* The NPU's performance monitor. */
#pragma once

#include <stdint.h>

#include "registers.h"

enum pmu_event {
    PMU_ACTIVE = 35,
    PMU_AXI0_READ_BEAT = 130,
    PMU_AXI0_WRITE_BEAT = 135,
    PMU_AXI1_READ_BEAT = 386,
    PMU_AXI1_WRITE_BEAT = 391,
};

/* Counts up to PMU_COUNTERS events, from zero. */
void pmu_start(const enum pmu_event *events, uint32_t count);
void pmu_read(uint32_t *values, uint32_t count);
