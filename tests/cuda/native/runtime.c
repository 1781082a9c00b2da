// CUDA's runtime API, which ONNX Runtime calls, in terms of the driver's.
#include "stand_in.h"

static __thread Status last_error;

static Status remember(Status status) {
    if (status) last_error = status;
    return status;
}

// The runtime makes the context current by itself, and keeps an error until it is asked for.
#define RUNTIME(call) (current_context = CONTEXT, remember(call))

Status cudaPeekAtLastError(void) { return last_error; }

Status cudaGetLastError(void) {
    Status status = last_error;
    last_error = OK;
    return status;
}

const char* cudaGetErrorName(Status status) { return status_name(status); }
const char* cudaGetErrorString(Status status) { return status_name(status); }

// The device

static Status answer(int* result, int value) {
    if (result) *result = value;
    return OK;
}

Status cudaGetDeviceCount(int* devices) { return answer(devices, 1); }
Status cudaGetDevice(int* device) { return answer(device, 0); }
Status cudaSetDevice(int device) { return RUNTIME(device ? INVALID_DEVICE : OK); }
Status cudaDriverGetVersion(int* version) { return answer(version, CUDA_VERSION); }
Status cudaRuntimeGetVersion(int* version) { return answer(version, CUDA_VERSION); }
Status cudaDeviceSynchronize(void) { return RUNTIME(wait_for_device()); }

Status cudaDeviceGetAttribute(int* value, int attribute, int device) {
    return RUNTIME(cuDeviceGetAttribute(value, attribute, device));
}

Status cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
    answer(least, 0);
    return answer(greatest, -5);
}

// Memory

static Status allocate_any_size(void** address, size_t size, Place place) {
    *address = NULL;
    return RUNTIME(size ? allocate(address, size, place) : OK);
}

Status cudaMalloc(void** address, size_t size) { return allocate_any_size(address, size, DEVICE); }
Status cudaFree(void* address) { return RUNTIME(release(address, DEVICE)); }
Status cudaFreeHost(void* address) { return RUNTIME(release(address, PINNED)); }

Status cudaMallocHost(void** address, size_t size) {
    return allocate_any_size(address, size, PINNED);
}

Status cudaHostAlloc(void** address, size_t size, unsigned flags) {
    return cudaMallocHost(address, size);
}

Status cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned flags) {
    return RUNTIME(cuMemHostGetDevicePointer_v2(on_device, on_host, flags));
}

Status cudaMemGetInfo(size_t* available, size_t* total) {
    *available = free_memory(), *total = TOTAL_MEMORY;
    return OK;
}

typedef struct {
    int type, device;
    void *on_device, *on_host;
} PointerAttributes;

Status cudaPointerGetAttributes(PointerAttributes* attributes, void* address) {
    Place place = block_at(address).place;
    if (place == FREED) place = PAGEABLE;
    *attributes = (PointerAttributes){place, place ? 0 : -2, place ? address : NULL,
                                      place == DEVICE ? NULL : address};
    return OK;
}

// Copies. Addresses are unified, so they tell the direction whatever the caller says.

Status cudaMemcpy2DAsync(char* target, size_t target_pitch, char* source, size_t source_pitch,
                         size_t width, size_t rows, int direction, void* stream) {
    Side to = {.address = target, .pitch = target_pitch};
    Side from = {.address = source, .pitch = source_pitch};
    return RUNTIME(queue_copy(stream, to, from, width, rows, true));
}

Status cudaMemcpyAsync(char* target, char* source, size_t size, int direction, void* stream) {
    return cudaMemcpy2DAsync(target, 0, source, 0, size, 1, direction, stream);
}

Status cudaMemcpy(char* target, char* source, size_t size, int direction) {
    return RUNTIME(wait_for_default_stream(cudaMemcpyAsync(target, source, size, direction, NULL)));
}

Status cudaMemset2DAsync(char* target, size_t pitch, int value, size_t width, size_t rows,
                         void* stream) {
    Side to = {.address = target, .pitch = pitch};
    return RUNTIME(queue_fill(stream, to, value, 1, width, rows));
}

Status cudaMemsetAsync(char* target, int value, size_t size, void* stream) {
    return cudaMemset2DAsync(target, 0, value, size, 1, stream);
}

Status cudaMemset(char* target, int value, size_t size) {
    return cudaMemsetAsync(target, value, size, NULL);
}

// Streams, events and graphs

Status cudaStreamCreate(void** stream) { return RUNTIME(cuStreamCreate(stream, 0)); }
Status cudaStreamCreateWithFlags(void** stream) { return cudaStreamCreate(stream); }
Status cudaStreamCreateWithPriority(void** stream) { return cudaStreamCreate(stream); }
Status cudaStreamDestroy(void* stream) { return RUNTIME(cuStreamDestroy_v2(stream)); }
Status cudaStreamSynchronize(void* stream) { return RUNTIME(cuStreamSynchronize(stream)); }
Status cudaStreamQuery(void* stream) { return RUNTIME(cuStreamQuery(stream)); }
Status cudaStreamWaitEvent(void) { return OK; }  // what it would wait for has run
Status cudaEventCreate(void** event) { return RUNTIME(cuEventCreate(event, 0)); }
Status cudaEventCreateWithFlags(void** event) { return cudaEventCreate(event); }
Status cudaEventDestroy(void* event) { return RUNTIME(cuEventDestroy_v2(event)); }
Status cudaEventRecord(void* event, void* stream) { return RUNTIME(cuEventRecord(event, stream)); }
Status cudaEventRecordWithFlags(void* event, void* stream) {
    return cudaEventRecord(event, stream);
}
Status cudaEventQuery(void* event) { return RUNTIME(cuEventQuery(event)); }
Status cudaEventSynchronize(void* event) { return RUNTIME(cuEventSynchronize(event)); }
Status cudaGraphDestroy(Graph* graph) { return RUNTIME(cuGraphDestroy(graph)); }
Status cudaGraphExecDestroy(void* executable) { return RUNTIME(cuGraphExecDestroy(executable)); }

Status cudaEventElapsedTime(float* milliseconds) {
    *milliseconds = 0;
    return OK;
}

Status cudaStreamBeginCapture(void* stream, int mode) {
    return RUNTIME(cuStreamBeginCapture_v2(stream, mode));
}

Status cudaStreamEndCapture(void* stream, Graph** graph) {
    return RUNTIME(cuStreamEndCapture(stream, graph));
}

Status cudaStreamIsCapturing(void* stream, int* state) {
    return RUNTIME(cuStreamIsCapturing(stream, state));
}

Status cudaGraphInstantiate(void** executable, Graph* graph, uint64_t flags) {
    return RUNTIME(cuGraphInstantiateWithFlags(executable, graph, flags));
}

Status cudaGraphLaunch(void* executable, void* stream) {
    return RUNTIME(cuGraphLaunch(executable, stream));
}

Status cudaLaunchHostFunc(void* stream, void (*function)(void*), void* argument) {
    return RUNTIME(cuLaunchHostFunc(stream, function, argument));
}

// ONNX Runtime's kernels

typedef struct {
    Dim3 grid, block;
    size_t shared_bytes;
    void* stream;
} Configuration;  // the start of cudaLaunchConfig_t

static __thread Configuration pushed;

unsigned __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared_bytes, void* stream) {
    pushed = (Configuration){grid, block, shared_bytes, stream};
    return OK;
}

Status __cudaPopCallConfiguration(Dim3* grid, Dim3* block, size_t* shared_bytes, void** stream) {
    *grid = pushed.grid, *block = pushed.block;
    *shared_bytes = pushed.shared_bytes, *stream = pushed.stream;
    return OK;
}

Status cudaLaunchKernelExC(const Configuration* configuration) {
    return RUNTIME(queue_library_call(configuration->stream, "onnxruntime"));
}

Status cudaLaunchKernel(void* function, Dim3 grid, Dim3 block, void** parameters,
                        size_t shared_bytes, void* stream) {
    return cudaLaunchKernelExC(&(Configuration){grid, block, shared_bytes, stream});
}

__typeof__(cudaLaunchKernel) __cudaLaunchKernel __attribute__((alias("cudaLaunchKernel")));
__typeof__(cudaLaunchKernel) cudaLaunchCooperativeKernel __attribute__((alias("cudaLaunchKernel")));

Status __cudaGetKernel(void** kernel, void* function) {
    *kernel = function;
    return OK;
}

void** __cudaRegisterFatBinary(void) {
    static void* handle;
    return &handle;
}

void __cudaRegisterFatBinaryEnd(void) {}
void __cudaUnregisterFatBinary(void) {}
void __cudaRegisterFunction(void) {}
void __cudaRegisterVar(void) {}
Status cudaFuncSetAttribute(void) { return OK; }

typedef struct {
    size_t shared_bytes, constant_bytes, local_bytes;
    int most_threads, registers, ptx_version, binary_version;
} FunctionAttributes;  // the start of cudaFuncAttributes

Status cudaFuncGetAttributes(FunctionAttributes* attributes) {
    *attributes = (FunctionAttributes){0, 0, 0, 1024, 32, 80, 80};
    return OK;
}

Status cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks) {
    return answer(blocks, 2);
}
