/* Drives an Ethos-U by polling. Each function reports a failure itself, and then does not return. */
#pragma once

#include <stdint.h>

#include "job.h"

void npu_check_identity(uint32_t wanted_config);

/* Resets the NPU, its PMU included, and points it at the job. */
void npu_prepare(const struct job *work);

void npu_execute(void);
