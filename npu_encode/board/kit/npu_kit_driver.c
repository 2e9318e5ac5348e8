/* The adapter for Arm's core driver alone. It skips a model that has operators for the CPU.
 *
 * If the arena is cached, and the driver's own hooks do not see to that, define the two macros below. */
#include "npu_kit.h"
#include "npu_kit_pmu.h"

#ifndef NPU_ENCODE_CLEAN_CACHE
#define NPU_ENCODE_CLEAN_CACHE(address, bytes) ((void)0)
#endif
#ifndef NPU_ENCODE_INVALIDATE_CACHE
#define NPU_ENCODE_INVALIDATE_CACHE(address, bytes) ((void)0)
#endif

static const struct npu_kit_case *loaded;
static uint8_t *memory;

static enum npu_kit_status run_calls(struct ethosu_driver *driver, uint8_t only_once)
{
    for (const struct npu_kit_call *call = loaded->calls; call < loaded->calls + loaded->call_count; call++) {
        /* The driver puts the fast memory that `ethosu_init` was given, if any, in place of the third base. */
        uint64_t bases[3];
        size_t sizes[3];
        int error;
        if (call->only_once != only_once)
            continue;
        bases[0] = (uintptr_t)(loaded->model + call->constants);
        bases[1] = (uintptr_t)memory;
        bases[2] = (uintptr_t)(memory + loaded->arena_bytes);
        sizes[0] = call->constant_bytes;
        sizes[1] = loaded->arena_bytes;
        sizes[2] = loaded->fast_bytes;
        NPU_ENCODE_CLEAN_CACHE(memory, loaded->arena_bytes);
        error = ethosu_invoke_v3(driver, loaded->model + call->payload, (int)call->payload_bytes, bases, sizes,
                                 loaded->fast_bytes ? 3 : 2, NULL);
        NPU_ENCODE_INVALIDATE_CACHE(memory, loaded->arena_bytes);
        if (error)
            return NPU_KIT_FAILED;
    }
    return NPU_KIT_OK;
}

enum npu_kit_status npu_kit_load(const struct npu_kit_case *test, uint8_t *arena, size_t arena_bytes)
{
    const struct npu_kit_span *state = test->spans + test->input_count + test->output_count;
    struct ethosu_driver *driver;
    enum npu_kit_status status;
    if (!test->call_count)
        return NPU_KIT_SKIPPED;
    if (arena_bytes < test->arena_bytes + test->fast_bytes)
        return NPU_KIT_UNLOADED;
    loaded = test;
    memory = arena;
    for (uint32_t number = 0; number < test->state_count; number++)
        for (uint32_t byte = 0; byte < state[number].bytes; byte++)
            arena[state[number].offset + byte] = state[number].content;
    driver = ethosu_reserve_driver();
    status = run_calls(driver, 1);
    ethosu_release_driver(driver);
    return status;
}

uint8_t *npu_kit_input(uint32_t number)
{
    return memory + loaded->spans[number].offset;
}

const uint8_t *npu_kit_output(uint32_t number)
{
    return memory + loaded->spans[loaded->input_count + number].offset;
}

enum npu_kit_status npu_kit_invoke(uint32_t *active_cycles)
{
    struct ethosu_driver *driver = ethosu_reserve_driver();
    enum npu_kit_status status;
    npu_kit_start_counting(driver);
    status = run_calls(driver, 0);
    *active_cycles = npu_kit_stop_counting(driver);
    ethosu_release_driver(driver);
    return status;
}

void npu_kit_unload(void)
{
    loaded = NULL;
}
