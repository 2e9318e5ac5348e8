#pragma once
#include "micro_interpreter.h"

namespace tflite {
template <unsigned int count>
class MicroMutableOpResolver : public MicroOpResolver {
public:
    TfLiteStatus AddEthosU();
    TfLiteStatus AddCallOnce();
    TfLiteStatus AddL2Normalization();
    TfLiteStatus AddReshape();
    void operator delete(void *) {}
};
}  // namespace tflite
