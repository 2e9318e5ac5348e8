/* Tests models on your board. Call npu_kit_run() once your firmware has set up the NPU's driver, save all that it
 * prints, and give that to `npu-encode kit read`.
 *
 * Build npu_kit.c, npu_kit_cases.c and ONE adapter: npu_kit_driver.c for Arm's core driver alone, or npu_kit_tflm.cc
 * for TFLite Micro. npu_kit_cases.h lists the cases, and what they need. */
#ifndef NPU_KIT_H
#define NPU_KIT_H

#include <stddef.h>
#include <stdint.h>

#include "npu_kit_cases.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `print` gets one line at a time, with its newline. The arena must have NPU_KIT_ARENA_BYTES, be aligned to 32 bytes,
 * and lie where your models' arena will. Returns how many cases did not pass. */
int npu_kit_run(void (*print)(const char *line), uint8_t *arena, size_t arena_bytes);

/* The rest is for the adapters. */

enum { NPU_KIT_INFERENCES = 4 };
enum npu_kit_values { NPU_KIT_ANY_BYTES, NPU_KIT_FLOATS, NPU_KIT_ZERO_OR_ONE };
enum npu_kit_status { NPU_KIT_OK, NPU_KIT_WRONG, NPU_KIT_DAMAGED, NPU_KIT_FAILED, NPU_KIT_UNLOADED, NPU_KIT_SKIPPED };

struct npu_kit_span {
    uint32_t offset, bytes;
    uint8_t element_bytes;
    uint8_t content; /* an input's npu_kit_values, or the byte that state starts as */
};

struct npu_kit_call {
    uint32_t payload, payload_bytes, constants, constant_bytes; /* within the model */
    uint8_t only_once;
};

struct npu_kit_case {
    const char *label;
    const uint8_t *model;
    uint32_t model_bytes, model_checksum;
    uint32_t checksums[NPU_KIT_INFERENCES]; /* of each inference's outputs */
    uint32_t input_count, output_count, state_count;
    const struct npu_kit_span *spans; /* the inputs, then the outputs, then the state */
    uint32_t resource_variables;
    /* To run it without an interpreter. There are no calls if it has operators for the CPU. */
    uint32_t arena_bytes, fast_bytes, call_count;
    const struct npu_kit_call *calls;
};

extern const struct npu_kit_case npu_kit_cases[];

enum npu_kit_status npu_kit_load(const struct npu_kit_case *test, uint8_t *arena, size_t arena_bytes);
uint8_t *npu_kit_input(uint32_t number);
const uint8_t *npu_kit_output(uint32_t number);
enum npu_kit_status npu_kit_invoke(uint32_t *active_cycles);
void npu_kit_unload(void);

#ifdef __cplusplus
}
#endif

#endif
