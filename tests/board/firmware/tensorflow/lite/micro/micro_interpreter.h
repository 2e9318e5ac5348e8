// Our own declarations of the parts of TFLite Micro that the kit's adapter uses.
#pragma once
#include <cstddef>
#include <cstdint>

enum TfLiteStatus { kTfLiteOk, kTfLiteError };
struct TfLiteTensor {
    union { char *raw; } data;
    size_t bytes;
};

namespace tflite {
struct Model;
class MicroAllocator;
class MicroResourceVariables;
class MicroOpResolver {};
const Model *GetModel(const void *bytes);

class MicroInterpreter {
public:
    MicroInterpreter(const Model *, const MicroOpResolver &, uint8_t *arena, size_t size, MicroResourceVariables * = nullptr);
    MicroInterpreter(const Model *, const MicroOpResolver &, MicroAllocator *, MicroResourceVariables * = nullptr);
    ~MicroInterpreter();
    TfLiteStatus AllocateTensors();
    TfLiteStatus Invoke();
    TfLiteTensor *input(size_t number);
    TfLiteTensor *output(size_t number);
};
}  // namespace tflite
