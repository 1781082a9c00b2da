// cuDNN. A call counts as one launch, though the real one may make several.
#include <string.h>

#include "libraries.h"

enum { EXECUTION_FAILED = 5000, DATA_HALF = 2, TENSOR_OP_MATH = 1, TENSOR_OP_MATH_CONVERTING = 2 };

// All that is kept of any descriptor.
typedef struct {
    bool half, convolution, tensor_cores;
    int data_type, math_type;
} Descriptor;

static int launch(void* stream, const char* name) {
    return queue_library_call(stream, name) ? EXECUTION_FAILED : 0;
}

static int convolve(Handle* handle, bool half, bool tensor_cores) {
    static const char* NAMES[2][2] = {
        {"cudnn/convolution/fp32/plain", "cudnn/convolution/fp32/tensor cores"},
        {"cudnn/convolution/fp16/plain", "cudnn/convolution/fp16/tensor cores"},
    };
    return launch(handle->stream, NAMES[half][tensor_cores]);
}

CREATES(cudnnCreate, cudnnDestroy, Handle)

int cudnnSetStream(Handle* handle, void* stream) {
    handle->stream = stream;
    return 0;
}

int cudnnGetStream(Handle* handle, void** stream) {
    *stream = handle->stream;
    return 0;
}

size_t cudnnGetVersion(void) { return CUDA_VERSION >= 13000 ? 91200 : 90300; }  // JetPack's
const char* cudnnGetErrorString(int status) { return "CUDNN_STATUS_EXECUTION_FAILED"; }

void cudnnGetLastErrorString(char* message, size_t size) {
    if (size) *message = '\0';
}

// The graph API. Its heuristics offer an engine on tensor cores and then one without, so which of
// them runs shows what the caller allowed.

enum {
    HEURISTIC_RESULTS = 202,
    CONFIGURATION_ENGINE = 300,
    CONFIGURATION_SHARED_MEMORY = 304,
    CONVOLUTION_FORWARD_WEIGHTS = 703,
    CONVOLUTION_BACKWARD_WEIGHTS = 709,
    TENSOR_DATA_TYPE = 901,
    ENGINE_NUMERICAL_NOTE = 1303,
};
enum { TYPE_INT64 = 3, TYPE_DESCRIPTOR = 15 };

int cudnnBackendCreateDescriptor(int type, Descriptor** descriptor) {
    *descriptor = calloc(1, sizeof(Descriptor));
    return 0;
}

int cudnnBackendDestroyDescriptor(Descriptor* descriptor) {
    free(descriptor);
    return 0;
}

DOES_NOTHING(cudnnBackendFinalize)

// What is known of a tensor passes to its operation, and so to the graph, the engine and the plan.
int cudnnBackendSetAttribute(Descriptor* whole, int name, int type, int64_t size, void* values) {
    if (name == TENSOR_DATA_TYPE) whole->half = *(int*)values == DATA_HALF;
    if (name == CONVOLUTION_FORWARD_WEIGHTS || name == CONVOLUTION_BACKWARD_WEIGHTS)
        whole->convolution = true;
    for (int64_t i = 0; type == TYPE_DESCRIPTOR && i < size; i++) {
        const Descriptor* part = ((Descriptor**)values)[i];
        if (!part) continue;
        whole->half |= part->half;
        whole->convolution |= part->convolution;
        whole->tensor_cores |= part->tensor_cores;
    }
    return 0;
}

static int64_t values_of(const Descriptor* descriptor, int name, int type) {
    switch (name) {
        case HEURISTIC_RESULTS: return 2;
        case ENGINE_NUMERICAL_NOTE: return descriptor->tensor_cores;
        case CONFIGURATION_ENGINE:
        case CONFIGURATION_SHARED_MEMORY: return 1;
        default: return type == TYPE_INT64;
    }
}

int cudnnBackendGetAttribute(Descriptor* descriptor, int name, int type, int64_t room,
                             int64_t* size, void* values) {
    int64_t available = values_of(descriptor, name, type);
    if (values && room < available) available = room;
    for (int64_t i = 0; values && i < available; i++) {
        if (type == TYPE_DESCRIPTOR) {
            Descriptor* result = ((Descriptor**)values)[i];
            *result = *descriptor;
            if (name == HEURISTIC_RESULTS) result->tensor_cores = i == 0;
        } else {  // every size and index is 0, and so is the note for tensor cores
            memset(values, 0, type == TYPE_INT64 ? sizeof(int64_t) : sizeof(int));
        }
    }
    if (size) *size = available;
    return 0;
}

int cudnnBackendExecute(Handle* handle, Descriptor* plan) {
    if (!plan->convolution) return launch(handle->stream, "cudnn/graph");
    return convolve(handle, plan->half, plan->tensor_cores);
}

// The older API

#define DESCRIPTOR(kind) \
    CREATES(cudnnCreate##kind##Descriptor, cudnnDestroy##kind##Descriptor, Descriptor)

DESCRIPTOR(Activation)
DESCRIPTOR(Convolution)
DESCRIPTOR(Filter)
DESCRIPTOR(LRN)
DESCRIPTOR(OpTensor)
DESCRIPTOR(Pooling)
DESCRIPTOR(ReduceTensor)
DESCRIPTOR(Tensor)
DOES_NOTHING(cudnnDeriveBNTensorDescriptor)
DOES_NOTHING(cudnnSetActivationDescriptor)
DOES_NOTHING(cudnnSetConvolutionGroupCount)
DOES_NOTHING(cudnnSetConvolutionNdDescriptor)
DOES_NOTHING(cudnnSetFilterNdDescriptor)
DOES_NOTHING(cudnnSetLRNDescriptor)
DOES_NOTHING(cudnnSetOpTensorDescriptor)
DOES_NOTHING(cudnnSetPoolingNdDescriptor)
DOES_NOTHING(cudnnSetReduceTensorDescriptor)
LAUNCHES(cudnnActivationForward, "cudnn/activation")
LAUNCHES(cudnnAddTensor, "cudnn/add tensor")
LAUNCHES(cudnnBatchNormalizationForwardInference, "cudnn/batch norm")
LAUNCHES(cudnnBatchNormalizationForwardTraining, "cudnn/batch norm")
LAUNCHES(cudnnLRNCrossChannelForward, "cudnn/response norm")
LAUNCHES(cudnnOpTensor, "cudnn/op tensor")
LAUNCHES(cudnnPoolingForward, "cudnn/pooling")
LAUNCHES(cudnnReduceTensor, "cudnn/reduction")
LAUNCHES(cudnnSoftmaxForward, "cudnn/softmax")

int cudnnSetTensorNdDescriptor(Descriptor* tensor, int data_type) {
    tensor->data_type = data_type;
    return 0;
}

int cudnnGetTensorNdDescriptor(Descriptor* tensor, int room, int* data_type, int* rank) {
    *data_type = tensor->data_type, *rank = 0;
    return 0;
}

int cudnnGetReductionWorkspaceSize(Handle* handle, void* reduction, void* x, void* y,
                                   size_t* size) {
    *size = 0;
    return 0;
}

int cudnnGetReductionIndicesSize(Handle* handle, void* reduction, void* x, void* y, size_t* size) {
    *size = 0;
    return 0;
}

int cudnnSetConvolutionMathType(Descriptor* convolution, int math_type) {
    convolution->math_type = math_type;
    convolution->tensor_cores =
        math_type == TENSOR_OP_MATH || math_type == TENSOR_OP_MATH_CONVERTING;
    return 0;
}

typedef struct {
    int algorithm, status;
    float time;
    size_t memory;
    int determinism, math_type, reserved[3];
} Performance;  // cudnnConvolutionFwdAlgoPerf_t

int cudnnGetConvolutionForwardAlgorithm_v7(Handle* handle, void* x, void* w,
                                           Descriptor* convolution, void* y, int room, int* found,
                                           Performance* best) {
    *best = (Performance){.math_type = convolution->math_type};
    *found = 1;
    return 0;
}

int cudnnFindConvolutionForwardAlgorithmEx(Handle* handle, void* x, void* x_data, void* w,
                                           void* w_data, Descriptor* convolution, void* y,
                                           void* y_data, int room, int* found, Performance* best) {
    if (wait_for_device()) return EXECUTION_FAILED;  // it times each algorithm
    return cudnnGetConvolutionForwardAlgorithm_v7(handle, x, w, convolution, y, room, found, best);
}

int cudnnGetConvolutionForwardWorkspaceSize(Handle* handle, void* x, void* w, void* convolution,
                                            void* y, int algorithm, size_t* size) {
    *size = 0;
    return 0;
}

int cudnnConvolutionForward(Handle* handle, void* alpha, Descriptor* x, void* x_data, void* w,
                            void* w_data, Descriptor* convolution) {
    return convolve(handle, x->data_type == DATA_HALF, convolution->tensor_cores);
}

__typeof__(cudnnConvolutionForward) cudnnConvolutionBiasActivationForward
    __attribute__((alias("cudnnConvolutionForward")));
