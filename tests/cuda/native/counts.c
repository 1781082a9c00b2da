// Named counters, which stand_in.py reads, and the names of errors.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stand_in.h"

typedef struct {
    char name[160];
    int64_t value;
} Counter;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Counter* counters;
static size_t used;

void count(int64_t amount, const char* format, ...) {
    Counter fresh = {.value = amount};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fresh.name, sizeof fresh.name, format, arguments);
    va_end(arguments);

    HOLD(mutex);
    for (size_t i = 0; i < used; i++) {
        if (strcmp(counters[i].name, fresh.name) == 0) {
            counters[i].value += amount;
            return;
        }
    }
    counters = realloc(counters, (used + 1) * sizeof *counters);
    counters[used++] = fresh;
}

bool stand_in_read(size_t index, Counter* counter) {
    HOLD(mutex);
    if (index < used) *counter = counters[index];
    return index < used;
}

void stand_in_reset(void) {
    HOLD(mutex);
    used = 0;
}

// stacks.py sends here every symbol that the provider names and these files lack.
Status stand_in_unmodelled(const char* name) {
    count(1, "unmodelled/%s", name);
    return NOT_SUPPORTED;
}

const char* status_name(Status status) {
    switch (status) {
        case OK: return "CUDA_SUCCESS";
        case INVALID_VALUE: return "CUDA_ERROR_INVALID_VALUE";
        case OUT_OF_MEMORY: return "CUDA_ERROR_OUT_OF_MEMORY";
        case INVALID_DEVICE: return "CUDA_ERROR_INVALID_DEVICE";
        case INVALID_IMAGE: return "CUDA_ERROR_INVALID_IMAGE";
        case INVALID_CONTEXT: return "CUDA_ERROR_INVALID_CONTEXT";
        case NO_BINARY_FOR_GPU: return "CUDA_ERROR_NO_BINARY_FOR_GPU";
        case INVALID_HANDLE: return "CUDA_ERROR_INVALID_HANDLE";
        case ILLEGAL_STATE: return "CUDA_ERROR_ILLEGAL_STATE";
        case NOT_FOUND: return "CUDA_ERROR_NOT_FOUND";
        case NOT_SUPPORTED: return "CUDA_ERROR_NOT_SUPPORTED";
        case CAPTURE_UNSUPPORTED: return "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED";
        case CAPTURE_INVALIDATED: return "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED";
        case CAPTURED_EVENT: return "CUDA_ERROR_CAPTURED_EVENT";
        case CAPTURE_WRONG_THREAD: return "CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD";
    }
    return "CUDA_ERROR_UNKNOWN";
}

Status cuGetErrorName(Status status, const char** name) {
    *name = status_name(status);
    return OK;
}

Status cuGetErrorString(Status status, const char** text) { return cuGetErrorName(status, text); }
