// The adapter for TFLite Micro, with its Ethos-U kernel.
#include <new>

#include "npu_kit.h"
#include "npu_kit_pmu.h"
#include "tensorflow/lite/micro/micro_interpreter.h"
#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"
#if NPU_KIT_HAS_RESOURCE_VARIABLES
#include "tensorflow/lite/micro/micro_allocator.h"
#include "tensorflow/lite/micro/micro_resource_variable.h"
#endif

namespace {

using Interpreter = tflite::MicroInterpreter;
using Resolver = tflite::MicroMutableOpResolver<NPU_KIT_OPERATORS>;

alignas(Interpreter) uint8_t interpreter_place[sizeof(Interpreter)];
alignas(Resolver) uint8_t resolver_place[sizeof(Resolver)];
Interpreter *interpreter;

Interpreter *new_interpreter(const npu_kit_case &test, uint8_t *arena, size_t arena_bytes)
{
    // The global operator, since TFLite Micro hides the resolver's own.
    Resolver &resolver = *::new (resolver_place) Resolver();
    NPU_KIT_ADD_OPERATORS(resolver);
    const tflite::Model *model = tflite::GetModel(test.model);
#if NPU_KIT_HAS_RESOURCE_VARIABLES
    if (test.resource_variables) {
        tflite::MicroAllocator *allocator = tflite::MicroAllocator::Create(arena, arena_bytes);
        auto *variables = tflite::MicroResourceVariables::Create(allocator, static_cast<int>(test.resource_variables));
        return ::new (interpreter_place) Interpreter(model, resolver, allocator, variables);
    }
#endif
    return ::new (interpreter_place) Interpreter(model, resolver, arena, arena_bytes);
}

}  // namespace

npu_kit_status npu_kit_load(const npu_kit_case *test, uint8_t *arena, size_t arena_bytes)
{
    // In too small an arena the planner can crash instead of failing.
    if (arena_bytes < NPU_KIT_ARENA_BYTES)
        return NPU_KIT_UNLOADED;
    interpreter = new_interpreter(*test, arena, arena_bytes);
    return interpreter->AllocateTensors() == kTfLiteOk ? NPU_KIT_OK : NPU_KIT_UNLOADED;
}

uint8_t *npu_kit_input(uint32_t number)
{
    return reinterpret_cast<uint8_t *>(interpreter->input(number)->data.raw);
}

const uint8_t *npu_kit_output(uint32_t number)
{
    return reinterpret_cast<const uint8_t *>(interpreter->output(number)->data.raw);
}

npu_kit_status npu_kit_invoke(uint32_t *active_cycles)
{
    ethosu_driver *driver = ethosu_reserve_driver();
    npu_kit_start_counting(driver);
    ethosu_release_driver(driver);  // the kernel reserves it again
    const TfLiteStatus status = interpreter->Invoke();
    *active_cycles = npu_kit_stop_counting(driver);
    return status == kTfLiteOk ? NPU_KIT_OK : NPU_KIT_FAILED;
}

void npu_kit_unload(void)
{
    if (interpreter)
        interpreter->~Interpreter();
    interpreter = nullptr;
}
