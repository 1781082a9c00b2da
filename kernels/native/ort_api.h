// The little that we use of ONNX Runtime's C interface, whose headers its wheels leave out.
//
// That interface is a table of functions which only ever grows at its end, so a position in it
// holds for every release. The names are those of onnxruntime_c_api.h.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { ORT_API_VERSION = 17, ORT_FAIL = 1, ORT_VARIADIC = 2, ONNX_FLOAT = 1 };

typedef struct OrtStatus* Status;  // null for success
typedef struct OrtCustomOpDomain Domain;
typedef struct OrtKernelContext Context;
typedef struct OrtKernelInfo Node;
typedef struct OrtSessionOptions Options;
typedef struct OrtTensorTypeAndShapeInfo Shape;
typedef struct OrtValue Value;
typedef void (*Function)(void);

typedef struct {
    const Function* (*GetApi)(uint32_t version);
} OrtApiBase;

typedef struct OrtCustomOp Operator;
struct OrtCustomOp {
    uint32_t version;
    Function CreateKernel;
    const char* (*GetName)(const Operator*);
    const char* (*GetExecutionProviderType)(const Operator*);
    int (*GetInputType)(const Operator*, size_t index);
    size_t (*GetInputTypeCount)(const Operator*);
    int (*GetOutputType)(const Operator*, size_t index);
    size_t (*GetOutputTypeCount)(const Operator*);
    Function KernelCompute;
    void (*KernelDestroy)(void* kernel);
    int (*GetInputCharacteristic)(const Operator*, size_t index);
    int (*GetOutputCharacteristic)(const Operator*, size_t index);
    int (*GetInputMemoryType)(const Operator*, size_t index);
    int (*GetVariadicInputMinArity)(const Operator*);
    int (*GetVariadicInputHomogeneity)(const Operator*);
    int (*GetVariadicOutputMinArity)(const Operator*);
    int (*GetVariadicOutputHomogeneity)(const Operator*);
    Status (*CreateKernelV2)(const Operator*, const Function* api, const Node*, void** kernel);
    Status (*KernelComputeV2)(void* kernel, Context*);
    Function InferOutputShapeFn, GetStartVersion, GetEndVersion;
};

#define EXPORT __attribute__((visibility("default")))

#define TRY(call)                    \
    do {                             \
        Status failure = (call);     \
        if (failure) return failure; \
    } while (0)

// These read the table from a variable named `api`.
#define ORT(position, ...) ((Status (*)(__VA_ARGS__))api[position])
#define CreateStatus ORT(0, int code, const char* message)
#define CreateCustomOpDomain ORT(26, const char* name, Domain**)
#define CustomOpDomain_Add ORT(27, Domain*, const Operator*)
#define AddCustomOpDomain ORT(28, Options*, Domain*)
#define GetTensorMutableData ORT(51, const Value*, void**)
#define GetTensorElementType ORT(60, const Shape*, int*)
#define GetTensorShapeElementCount ORT(64, const Shape*, size_t*)
#define GetTensorTypeAndShape ORT(65, const Value*, Shape**)
#define KernelContext_GetInput ORT(90, const Context*, size_t index, const Value**)
#define KernelContext_GetOutput ORT(91, Context*, size_t, const int64_t*, size_t rank, Value**)
#define KernelInfoGetAttribute_float ORT(85, const Node*, const char* name, float*)
#define KernelInfoGetAttribute_int64 ORT(86, const Node*, const char* name, int64_t*)
#define KernelInfoGetAttribute_string ORT(87, const Node*, const char* name, char*, size_t*)
#define KernelInfoGetAttributeArray_int64 ORT(163, const Node*, const char* name, int64_t*, size_t*)
#define KernelInfo_GetInputCount ORT(230, const Node*, size_t*)
#define KernelInfo_GetOutputCount ORT(231, const Node*, size_t*)
#define KernelContext_GetGPUComputeStream ORT(193, const Context*, void**)
#define ReleaseTensorTypeAndShapeInfo ((void (*)(Shape*))api[99])
#define KernelContext_ParallelFor \
    ORT(274, const Context*, void (*)(void*, size_t), size_t total, size_t batches, void*)
