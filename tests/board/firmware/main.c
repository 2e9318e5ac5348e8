/* A user's firmware around the kit, with a driver that behaves as Arm's: it resets the NPU unless the power is held.
 * ADAPTERS has both timing adapters' settings, and REGIONS says which port each region is on. */
#include "npu_kit.h"
#include "pmu_ethosu.h"
#include "registers.h"
#include "startup.h"
#include "timing_adapter.h"
#include "uart.h"

#define NPU(offset) REGISTER(NPU_BASE + (offset))
#define PMU(offset) REGISTER(PMU_BASE + (offset))
enum { STATUS = 4, CMD = 8, RESET = 0xC, QBASE = 0x10, QCONFIG = 0x1C, QSIZE = 0x20, REGIONCFG = 0x3C, BASEP = 0x80 };
enum { RUNNING = 1, RESETTING = 8, END_REACHED = 32, FAULTS = 0x14, PAYLOAD_HEADER_BYTES = 32 };

struct ethosu_driver {
    int is_reserved, power_requests;
};
static struct ethosu_driver the_driver;

static void print(const char *line)
{
    while (*line)
        uart_send(*line++);
}

struct ethosu_driver *ethosu_reserve_driver(void)
{
    if (the_driver.is_reserved++)
        shut_down(); /* Arm's would wait for ever */
    return &the_driver;
}

void ethosu_release_driver(struct ethosu_driver *driver) { driver->is_reserved = 0; }
void ethosu_release_power(struct ethosu_driver *driver) { driver->power_requests--; }

int ethosu_request_power(struct ethosu_driver *driver)
{
    if (!driver->power_requests++) {
        NPU(RESET) = 1;
        while (NPU(STATUS) & RESETTING) {}
        NPU(CMD) = 0;
    }
    return 0;
}

int ethosu_invoke_v3(struct ethosu_driver *driver, const void *payload, const int payload_bytes, uint64_t *const bases,
                     const size_t *sizes, const int count, void *user)
{
    ethosu_request_power(driver);
    NPU(QBASE) = (uint32_t)payload + PAYLOAD_HEADER_BYTES;
    NPU(QSIZE) = payload_bytes - PAYLOAD_HEADER_BYTES;
    NPU(QCONFIG) = REGIONS & 3;
    NPU(REGIONCFG) = REGIONS;
    for (int region = 0; region < count; region++)
        NPU(BASEP + 8 * region) = (uint32_t)bases[region];
    NPU(CMD) = 1;
    while (NPU(STATUS) & RUNNING) {}
    const uint32_t status = NPU(STATUS);
    NPU(CMD) = 2;
    ethosu_release_power(driver);
    return status & FAULTS || !(status & END_REACHED) ? -1 : 0;
}

void ETHOSU_PMU_Enable(struct ethosu_driver *driver) { PMU(0x180) = 1; }
void ETHOSU_PMU_Disable(struct ethosu_driver *driver) { PMU(0x180) = 0; }
void ETHOSU_PMU_CNTR_Enable(struct ethosu_driver *driver, uint32_t mask) { PMU(0x184) = mask; }
void ETHOSU_PMU_CNTR_Disable(struct ethosu_driver *driver, uint32_t mask) { PMU(0x188) = mask; }
void ETHOSU_PMU_EVCNTR_ALL_Reset(struct ethosu_driver *driver) { PMU(0x180) = PMU(0x180) | 2; }
uint32_t ETHOSU_PMU_Get_EVCNTR(struct ethosu_driver *driver, uint32_t counter) { return PMU(0x300 + 4 * counter); }

void ETHOSU_PMU_Set_EVTYPER(struct ethosu_driver *driver, uint32_t counter, enum ethosu_pmu_event_type event)
{
    PMU(0x380 + 4 * counter) = event;
}

_Noreturn void report_failure(const char *text, uint32_t value)
{
    print(text);
    shut_down();
}

int main(void)
{
    static const uint32_t adapters[2][TIMING_ADAPTER_SETTINGS] = ADAPTERS;
    timing_adapter_set(0, adapters[0]);
    timing_adapter_set(1, adapters[1]);
    print("booting\n");
    npu_kit_run(print, (uint8_t *)0x31000000, NPU_KIT_ARENA_BYTES);
    return 0;
}
