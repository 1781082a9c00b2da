// The driver's calls that queue copies, memsets and host functions.
#include "stand_in.h"

static bool on_device(const void* address) { return block_at(address).place != PAGEABLE; }

Status cuMemcpyAsync(void* target, const void* source, size_t size, void* stream) {
    if (!current_context) return INVALID_CONTEXT;
    return queue_copy(stream, at(target), at(source), size, 1, false);
}

Status cuMemcpyHtoDAsync_v2(void* target, const void* source, size_t size, void* stream) {
    if (size && !on_device(target)) return INVALID_VALUE;
    return cuMemcpyAsync(target, source, size, stream);
}

Status cuMemcpyDtoHAsync_v2(void* target, const void* source, size_t size, void* stream) {
    if (size && !on_device(source)) return INVALID_VALUE;
    return cuMemcpyAsync(target, source, size, stream);
}

Status cuMemcpyDtoDAsync_v2(void* target, const void* source, size_t size, void* stream) {
    if (size && !(on_device(target) && on_device(source))) return INVALID_VALUE;
    return cuMemcpyAsync(target, source, size, stream);
}

Status cuMemcpyHtoD_v2(void* target, const void* source, size_t size) {
    return wait_for_default_stream(cuMemcpyHtoDAsync_v2(target, source, size, NULL));
}

Status cuMemcpyDtoH_v2(void* target, const void* source, size_t size) {
    return wait_for_default_stream(cuMemcpyDtoHAsync_v2(target, source, size, NULL));
}

Status cuMemsetD8Async(void* target, uint8_t value, size_t values, void* stream) {
    if (!current_context) return INVALID_CONTEXT;
    return queue_fill(stream, at(target), value, 1, values, 1);
}

Status cuMemsetD32Async(void* target, uint32_t value, size_t values, void* stream) {
    if (!current_context) return INVALID_CONTEXT;
    return queue_fill(stream, at(target), value, 4, 4 * values, 1);
}

Status cuLaunchHostFunc(void* stream, void (*function)(void*), void* argument) {
    return submit(stream, &(Work){HOST_FUNCTION, .host_function = function, .argument = argument});
}
