/* The model needs no TVM runtime. Applications written for one define platform hooks, such as
 * TVMPlatformAbort; these are the names that let those definitions compile. Nothing calls the hooks. */
#ifndef NPU_ENCODE_RUNTIME_TYPES_H_
#define NPU_ENCODE_RUNTIME_TYPES_H_

#include <stddef.h>
#include <stdint.h>

#ifndef TVM_DLL
#define TVM_DLL
#endif

typedef enum { kTvmErrorNoError, kTvmErrorFunctionCallNotImplemented, kTvmErrorPlatformNoMemory } tvm_crt_error_t;
typedef void* TVMFunctionHandle;

#ifndef DLPACK_DLPACK_H_
typedef struct {
  int32_t device_type;
  int32_t device_id;
} DLDevice;
#endif

#endif
