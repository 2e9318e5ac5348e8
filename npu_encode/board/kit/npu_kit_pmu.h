/* Counts the cycles in which the NPU is active, for both adapters. */
#ifndef NPU_KIT_PMU_H
#define NPU_KIT_PMU_H

#include <stdint.h>

#include "ethosu_driver.h"
#include "pmu_ethosu.h"

/* Holds the power, since the driver would otherwise reset the counters before each NPU operator. */
static inline void npu_kit_start_counting(struct ethosu_driver *driver)
{
    ethosu_request_power(driver);
    ETHOSU_PMU_Enable(driver);
    ETHOSU_PMU_Set_EVTYPER(driver, 0, ETHOSU_PMU_NPU_ACTIVE);
    ETHOSU_PMU_CNTR_Enable(driver, ETHOSU_PMU_CNT1_Msk);
    ETHOSU_PMU_EVCNTR_ALL_Reset(driver);
}

static inline uint32_t npu_kit_stop_counting(struct ethosu_driver *driver)
{
    const uint32_t cycles = ETHOSU_PMU_Get_EVCNTR(driver, 0);
    ETHOSU_PMU_CNTR_Disable(driver, ETHOSU_PMU_CNT1_Msk);
    ETHOSU_PMU_Disable(driver);
    ethosu_release_power(driver);
    return cycles;
}

#endif
