// One piece of a stream's work: how it is checked, and what running it does and counts.
#include <stdlib.h>
#include <string.h>

#include "stand_in.h"

static bool locate(Side* side, size_t width, size_t rows) {
    Block block = block_at(side->address);
    side->place = block.place;
    if (block.place == PAGEABLE) return side->address != NULL;
    size_t room = block.start + block.size - side->address;
    return block.place != FREED && side->pitch * (rows - 1) + width <= room;
}

Status describe_copy(Work* work, Side target, Side source, size_t width, size_t rows) {
    if (!locate(&target, width, rows) || !locate(&source, width, rows)) return INVALID_VALUE;
    *work = (Work){.type = COPY, .target = target, .source = source, .width = width, .rows = rows};
    return OK;
}

Status queue_copy(void* stream, Side target, Side source, size_t width, size_t rows, bool runtime) {
    if (!width || !rows) return OK;
    Work work;
    Status status = describe_copy(&work, target, source, width, rows);
    work.by_runtime = runtime;
    return status ? status : submit(stream, &work);
}

Status queue_fill(void* stream, Side target, uint32_t value, size_t size, size_t width,
                  size_t rows) {
    if (!width || !rows) return OK;
    if (!locate(&target, width, rows) || target.place == PAGEABLE) return INVALID_VALUE;
    Work work = {FILL,         .target = target, .width = width,
                 .rows = rows, .value = value,   .value_size = size};
    return submit(stream, &work);
}

Status queue_library_call(void* stream, const char* name) {
    return submit(stream, &(Work){KERNEL, .library_call = name});
}

static bool is_pageable(const Work* copy) {
    return copy->source.place == PAGEABLE || copy->target.place == PAGEABLE;
}

void note_recorded(Work* work) {
    if (work->type != COPY) return;
    if (is_pageable(work)) {
        count(1, "recording/pageable copy");
    } else if (work->by_runtime && work->source.place == PINNED) {
        // ONNX Runtime frees pinned memory into its own arena, which only a change gives away.
        work->recorded_bytes = memcpy(malloc(work->width), work->source.address, work->width);
    }
}

static bool is_freed(Side side) { return block_at(side.address).place == FREED; }

static void run_copy(const Work* work, bool replayed, const char* how) {
    Side target = work->target, source = work->source;
    const char* kind = source.place == DEVICE ? target.place == DEVICE ? "device copy" : "download"
                       : target.place == DEVICE ? "upload"
                                                : "host copy";
    count(1, "%s/%s", how, kind);
    count(work->width * work->rows, "%s/%s bytes", how, kind);
    if (replayed && is_pageable(work)) {  // it may belong to anyone by now, so leave it alone
        count(1, "stale/%s with pageable memory", kind);
        return;
    }
    if (is_freed(source) || is_freed(target)) count(1, "stale/%s with freed memory", kind);
    if (work->recorded_bytes && memcmp(work->recorded_bytes, source.address, work->width))
        count(1, "stale/%s from reused memory", kind);
    for (size_t row = 0; row < work->rows; row++)
        memmove(contents(target) + row * target.pitch, contents(source) + row * source.pitch,
                work->width);
}

static void run_fill(const Work* work, const char* how) {
    count(1, "%s/memset", how);
    if (is_freed(work->target)) count(1, "stale/memset of freed memory");
    for (size_t row = 0; row < work->rows; row++) {
        char* start = contents(work->target) + row * work->target.pitch;
        if (work->value_size == 1) {
            memset(start, work->value, work->width);
            continue;
        }
        for (size_t i = 0; i < work->width; i += work->value_size)
            memcpy(start + i, &work->value, work->value_size);
    }
}

// No mutex may be held here: a callback into Python waits for the interpreter's lock.
void run(const Work* work, bool replayed) {
    const char* how = replayed ? "replayed" : "direct";
    switch (work->type) {
        case KERNEL:
            if (work->library_call)
                count(1, "%s/launch/%s", how, work->library_call);
            else
                run_launch(&work->launch, how);
            break;
        case COPY: run_copy(work, replayed, how); break;
        case FILL: run_fill(work, how); break;
        case HOST_FUNCTION:
            count(1, "%s/host function", how);
            work->host_function(work->argument);
            break;
    }
}
