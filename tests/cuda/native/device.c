// The device, a Jetson AGX Orin with one context, and the look-up of the driver's calls.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "stand_in.h"

__thread void* current_context;

// Each has a number as an attribute, and an offset in the cudaDeviceProp of CUDA 12 and of CUDA 13.
static const struct {
    int attribute, offsets[2], value;
} PROPERTIES[] = {
    {1, {320, 320}, 1024},        // maxThreadsPerBlock
    {2, {324, 324}, 1024},        // maxThreadsDim[0]
    {3, {328, 328}, 1024},        // maxThreadsDim[1]
    {4, {332, 332}, 64},          // maxThreadsDim[2]
    {5, {336, 336}, INT32_MAX},   // maxGridSize[0]
    {6, {340, 340}, 65535},       // maxGridSize[1]
    {7, {344, 344}, 65535},       // maxGridSize[2]
    {8, {296, 296}, 48 << 10},    // sharedMemPerBlock
    {10, {308, 308}, 32},         // warpSize
    {12, {304, 304}, 65536},      // regsPerBlock
    {16, {388, 384}, 16},         // multiProcessorCount
    {18, {396, 388}, 1},          // integrated
    {19, {400, 392}, 1},          // canMapHostMemory
    {38, {616, 596}, 4 << 20},    // l2CacheSize
    {39, {624, 604}, 1536},       // maxThreadsPerMultiProcessor
    {41, {604, 588}, 1},          // unifiedAddressing
    {75, {360, 360}, 8},          // major
    {76, {364, 364}, 7},          // minor
    {81, {640, 624}, 164 << 10},  // sharedMemPerMultiprocessor
    {82, {648, 632}, 65536},      // regsPerMultiprocessor
    {97, {696, 672}, 163 << 10},  // sharedMemPerBlockOptin
    {106, {712, 688}, 16},        // maxBlocksPerMultiProcessor
};
enum { PROPERTY_COUNT = sizeof PROPERTIES / sizeof *PROPERTIES, TOTAL_MEMORY_OFFSET = 288 };

Status cuDeviceGetAttribute(int* value, int attribute, int device) {
    *value = 0;
    for (int i = 0; i < PROPERTY_COUNT; i++)
        if (PROPERTIES[i].attribute == attribute) *value = PROPERTIES[i].value;
    return device ? INVALID_DEVICE : OK;
}

Status cuDeviceGetName(char* name, int size, int device) {
    snprintf(name, size, "Orin");
    return device ? INVALID_DEVICE : OK;
}

Status cuDeviceTotalMem_v2(size_t* size, int device) {
    *size = TOTAL_MEMORY;
    return device ? INVALID_DEVICE : OK;
}

Status cudaGetDeviceProperties(char* properties, int device) {
    const bool cuda13 = CUDA_VERSION >= 13000;
    memset(properties, 0, cuda13 ? 1008 : 1032);
    for (int i = 0; i < PROPERTY_COUNT; i++)  // little-endian, so an int also fills a size_t
        memcpy(properties + PROPERTIES[i].offsets[cuda13], &PROPERTIES[i].value, sizeof(int));
    cuDeviceTotalMem_v2((size_t*)(properties + TOTAL_MEMORY_OFFSET), device);
    return cuDeviceGetName(properties, 256, device);
}

Status cudaGetDeviceProperties_v2(char* properties, int device) {
    return cudaGetDeviceProperties(properties, device);
}

Status cuDeviceComputeCapability(int* major, int* minor, int device) {
    cuDeviceGetAttribute(major, 75, device);
    return cuDeviceGetAttribute(minor, 76, device);
}

Status cuInit(unsigned flags) { return flags ? INVALID_VALUE : OK; }

Status cuDriverGetVersion(int* version) {
    *version = CUDA_VERSION;
    return OK;
}

Status cuDeviceGetCount(int* devices) {
    *devices = 1;
    return OK;
}

Status cuDeviceGet(int* device, int ordinal) {
    *device = 0;
    return ordinal ? INVALID_DEVICE : OK;
}

Status cuDevicePrimaryCtxRetain(void** context, int device) {
    *context = CONTEXT;
    return device ? INVALID_DEVICE : OK;
}

Status cuDevicePrimaryCtxRelease_v2(int device) { return device ? INVALID_DEVICE : OK; }

Status cuCtxGetCurrent(void** context) {
    *context = current_context;
    return OK;
}

Status cuCtxSetCurrent(void* context) {
    if (context && context != CONTEXT) return INVALID_CONTEXT;
    current_context = context;
    return OK;
}

static __thread void* pushed_over;

Status cuCtxPushCurrent_v2(void* context) {
    pushed_over = current_context;
    return cuCtxSetCurrent(context);
}

Status cuCtxPopCurrent_v2(void** context) {
    if (context) *context = current_context;
    return cuCtxSetCurrent(pushed_over);
}

// A call that the stand-in lacks is not found, which cuda-bindings raises once it is made.
Status cuGetProcAddress_v2(const char* name, void** function, int version, uint64_t flags,
                           int* result) {
    Dl_info self;
    dladdr(&PROPERTIES, &self);
    void* library = dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    const char* suffixes[] = {version >= 12030 ? "_v3" : "_v2", "_v2", ""};
    *function = NULL;
    for (int i = 0; i < 3 && !*function; i++) {
        char symbol[128];
        snprintf(symbol, sizeof symbol, "%s%s", name, suffixes[i]);
        *function = dlsym(library, symbol);
    }
    dlclose(library);
    if (result) *result = !*function;
    return OK;
}
