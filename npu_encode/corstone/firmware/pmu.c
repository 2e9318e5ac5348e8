#include "pmu.h"

#include "registers.h"

#define PMCR REGISTER(PMU_BASE + 0x180)
#define PMCNTENSET REGISTER(PMU_BASE + 0x184)
#define PMEVCNTR(counter) REGISTER(PMU_BASE + 0x300 + 4 * (counter))
#define PMEVTYPER(counter) REGISTER(PMU_BASE + 0x380 + 4 * (counter))

enum { PMCR_ON = 1 << 0, PMCR_RESET_EVENTS = 1 << 1 };

void pmu_start(const enum pmu_event *events, uint32_t count)
{
    PMCR = PMCR_ON;
    for (uint32_t counter = 0; counter < count; counter++)
        PMEVTYPER(counter) = events[counter];
    PMCNTENSET = (1u << count) - 1;
    PMCR = PMCR_ON | PMCR_RESET_EVENTS;
}

void pmu_read(uint32_t *values, uint32_t count)
{
    for (uint32_t counter = 0; counter < count; counter++)
        values[counter] = PMEVCNTR(counter);
}
