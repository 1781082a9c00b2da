// Device and pinned memory: host pages that are zeroed when first touched.
// No address is given out twice, so a pointer into freed memory is always known as one.
// As on a real GPU, the host crashes if it touches device memory. Its contents lie in `open_space`.
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "stand_in.h"

#define ADDRESS_SPACE ((size_t)128 << 30)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static char *space, *open_space, *next, *end;
static Block* blocks;  // in order of address
static size_t block_count, bytes_in_use;

static Block* find(const char* address) {
    size_t low = 0, high = block_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (address < blocks[middle].start)
            high = middle;
        else if (address >= blocks[middle].start + blocks[middle].size)
            low = middle + 1;
        else
            return &blocks[middle];
    }
    return NULL;
}

Block block_at(const void* address) {
    HOLD(mutex);
    Block* block = find(address);
    return block ? *block : (Block){.place = PAGEABLE};
}

Status allocate(void** address, size_t size, Place place) {
    if (!current_context) return INVALID_CONTEXT;
    if (!size) return INVALID_VALUE;
    Status status = check_unsafe_call("allocation");
    if (status) return status;

    HOLD(mutex);
    if (!next) {
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        space = mmap(NULL, ADDRESS_SPACE, PROT_NONE, flags, -1, 0);
        open_space = mmap(NULL, ADDRESS_SPACE, PROT_NONE, flags, -1, 0);
        if (space == MAP_FAILED || open_space == MAP_FAILED) return OUT_OF_MEMORY;
        next = space, end = space + ADDRESS_SPACE;
    }
    size_t page = getpagesize(), span = (size / page + 1) * page;
    if (size > TOTAL_MEMORY - bytes_in_use || span > (size_t)(end - next)) return OUT_OF_MEMORY;
    char* pages = place == DEVICE ? open_space + (next - space) : next;
    if (mprotect(pages, span, PROT_READ | PROT_WRITE)) return OUT_OF_MEMORY;
    blocks = realloc(blocks, (block_count + 1) * sizeof *blocks);
    blocks[block_count++] = (Block){next, size, place};
    *address = next;
    next += span;
    bytes_in_use += size;
    count(1, "allocation/%s", place == DEVICE ? "device" : "pinned");
    count(size, "allocated bytes");
    return OK;
}

Status release(void* address, Place place) {
    Status status = check_unsafe_call("free");
    if (status || !address) return status;

    HOLD(mutex);
    Block* block = find(address);
    if (!block || block->start != address || block->place != place) return INVALID_VALUE;
    char* pages = place == DEVICE ? open_space + (block->start - space) : block->start;
    madvise(pages, block->size, MADV_DONTNEED);
    block->place = FREED;
    bytes_in_use -= block->size;
    return OK;
}

char* contents(Side side) {
    return side.place == DEVICE ? open_space + (side.address - space) : side.address;
}

size_t free_memory(void) {
    HOLD(mutex);
    return TOTAL_MEMORY - bytes_in_use;
}

Status cuMemAlloc_v2(void** address, size_t size) { return allocate(address, size, DEVICE); }
Status cuMemAllocHost_v2(void** address, size_t size) { return allocate(address, size, PINNED); }
Status cuMemFree_v2(void* address) { return release(address, DEVICE); }
Status cuMemFreeHost(void* address) { return release(address, PINNED); }

Status cuMemHostAlloc(void** address, size_t size, unsigned flags) {
    return allocate(address, size, PINNED);
}

Status cuMemHostGetDevicePointer_v2(void** on_device, void* on_host, unsigned flags) {
    *on_device = on_host;
    return block_at(on_host).place == PINNED ? OK : INVALID_VALUE;
}

Status cuMemGetInfo_v2(size_t* available, size_t* total) {
    *available = free_memory(), *total = TOTAL_MEMORY;
    return current_context ? OK : INVALID_CONTEXT;
}

enum {
    POINTER_CONTEXT = 1,
    MEMORY_TYPE = 2,
    DEVICE_POINTER = 3,
    HOST_POINTER = 4,
    IS_MANAGED = 8,
    DEVICE_ORDINAL = 9,
    RANGE_START = 11,
    RANGE_SIZE = 12,
};

// Unlike the call for one attribute, this one answers for unknown memory too: with zeros.
Status cuPointerGetAttributes(unsigned size, const int* attributes, void** values, void* address) {
    Block block = block_at(address);
    if (block.place == FREED) block = (Block){.place = PAGEABLE};
    for (unsigned i = 0; i < size; i++) {
        void* value = values[i];
        switch (attributes[i]) {
            case POINTER_CONTEXT: *(void**)value = block.place ? CONTEXT : NULL; break;
            case MEMORY_TYPE: *(unsigned*)value = block.place; break;
            case DEVICE_POINTER: *(void**)value = block.place ? address : NULL; break;
            case HOST_POINTER: *(void**)value = block.place == PINNED ? address : NULL; break;
            case IS_MANAGED: *(bool*)value = false; break;
            case DEVICE_ORDINAL: *(int*)value = block.place ? 0 : -2; break;
            case RANGE_START: *(void**)value = block.start; break;
            case RANGE_SIZE: *(size_t*)value = block.size; break;
            default: return NOT_SUPPORTED;
        }
    }
    return OK;
}

Status cuPointerGetAttribute(void* value, int attribute, void* address) {
    Place place = block_at(address).place;
    if (place == PAGEABLE || place == FREED) return INVALID_VALUE;
    if (attribute == HOST_POINTER && place == DEVICE) return INVALID_VALUE;
    return cuPointerGetAttributes(1, &attribute, &value, address);
}
