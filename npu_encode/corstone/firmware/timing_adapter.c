#include "timing_adapter.h"

#include "registers.h"

#define SETTING(port, index) REGISTER(TIMING_ADAPTER_BASE(port) + 4 * (index))
#define MODE(port) REGISTER(TIMING_ADAPTER_BASE(port) + 0x28)
#define VERSION(port) REGISTER(TIMING_ADAPTER_BASE(port) + 0x38)

enum { KNOWN_VERSION = 0x1117, MODE_ON = 1 };

bool timing_adapter_set(uint32_t port, const uint32_t settings[TIMING_ADAPTER_SETTINGS])
{
    if (VERSION(port) != KNOWN_VERSION)
        return false;
    bool holds = true;
    for (uint32_t index = 0; index < TIMING_ADAPTER_SETTINGS; index++) {
        SETTING(port, index) = settings[index];
        holds &= SETTING(port, index) == settings[index];
    }
    MODE(port) = MODE_ON;
    return holds;
}
