#pragma once
#include "micro_interpreter.h"

class tflite::MicroResourceVariables {
public:
    static MicroResourceVariables *Create(MicroAllocator *allocator, int count);
};
