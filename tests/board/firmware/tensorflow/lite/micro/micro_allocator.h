#pragma once
#include "micro_interpreter.h"

class tflite::MicroAllocator {
public:
    static MicroAllocator *Create(uint8_t *arena, size_t size);
};
