// Streams, events and capture. Work runs at once, unless its stream is being captured.
#include <stdlib.h>

#include "stand_in.h"

enum { GLOBAL, THREAD_LOCAL, RELAXED };       // CUstreamCaptureMode
enum { NOT_CAPTURING, ACTIVE, INVALIDATED };  // CUstreamCaptureStatus

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

// One at a time, whether the driver's call or the runtime's began it.
static struct {
    void* stream;
    Graph* graph;
    int state, mode;
    pthread_t thread;
    uint64_t id;
} capture;

typedef struct {
    Tag tag;
    uint64_t capture_id;  // if it was last recorded in one
} Event;

static bool is_default(const void* stream) { return (uintptr_t)stream <= 2; }
static bool is_stream(const void* stream) { return is_default(stream) || is_a(STREAM, stream); }
static bool is_captured(const void* stream) { return capture.state && capture.stream == stream; }

static Status invalidate(Status status) {
    capture.state = INVALIDATED;
    return status;
}

Status cuStreamCreate(void** stream, unsigned flags) {
    if (!current_context) return INVALID_CONTEXT;
    *stream = malloc(sizeof(Tag));
    *(Tag*)*stream = STREAM;
    return OK;
}

Status cuStreamDestroy_v2(void* stream) { return destroy(STREAM, stream); }

static Status record(void* stream, Work* work, bool* runs_now) {
    HOLD(mutex);
    *runs_now = !is_captured(stream);
    if (*runs_now) {
        if (capture.state) count(1, "recording/work on another stream");
        return OK;
    }
    if (capture.state == INVALIDATED) return CAPTURE_INVALIDATED;
    note_recorded(work);
    add_node(capture.graph, work);
    return OK;
}

Status submit(void* stream, Work* work) {
    if (!is_stream(stream)) return INVALID_HANDLE;
    bool runs_now;
    Status status = record(stream, work, &runs_now);
    if (runs_now) run(work, false);
    return status;
}

Status check_replay(void* stream) {
    if (!is_stream(stream)) return INVALID_HANDLE;
    HOLD(mutex);
    if (!capture.state) return OK;
    count(1, "recording/replay");
    return is_captured(stream) ? invalidate(CAPTURE_UNSUPPORTED) : OK;
}

// For calls that a replay would not repeat. The capture's mode says which threads may make them.
static Status check_unsafe(const char* what) {
    if (!capture.state) return OK;
    count(1, "recording/%s", what);
    bool own_thread = pthread_equal(capture.thread, pthread_self());
    bool allowed = capture.mode == RELAXED || (capture.mode == THREAD_LOCAL && !own_thread);
    return allowed ? OK : invalidate(CAPTURE_UNSUPPORTED);
}

Status check_unsafe_call(const char* what) {
    HOLD(mutex);
    return check_unsafe(what);
}

Status cuStreamQuery(void* stream) {
    if (!is_stream(stream)) return INVALID_HANDLE;
    HOLD(mutex);
    Status status = check_unsafe("wait");
    return is_captured(stream) ? invalidate(CAPTURE_UNSUPPORTED) : status;
}

Status cuStreamSynchronize(void* stream) {
    count(1, "wait");
    return cuStreamQuery(stream);
}

Status wait_for_default_stream(Status of_work) {
    return of_work ? of_work : cuStreamSynchronize(NULL);
}

Status wait_for_device(void) {
    count(1, "wait");
    HOLD(mutex);
    check_unsafe("wait");
    return capture.state ? invalidate(CAPTURE_UNSUPPORTED) : OK;
}

Status cuCtxSynchronize(void) { return current_context ? wait_for_device() : INVALID_CONTEXT; }

Status cuStreamBeginCapture_v2(void* stream, int mode) {
    if (!is_stream(stream)) return INVALID_HANDLE;
    if (is_default(stream)) return CAPTURE_UNSUPPORTED;
    if (mode < GLOBAL || mode > RELAXED) return INVALID_VALUE;
    HOLD(mutex);
    if (capture.state) return is_captured(stream) ? ILLEGAL_STATE : NOT_SUPPORTED;
    capture.stream = stream;
    capture.graph = new_graph();
    capture.state = ACTIVE;
    capture.mode = mode;
    capture.thread = pthread_self();
    capture.id++;
    count(1, "capture/begun");
    return OK;
}

Status cuStreamEndCapture(void* stream, Graph** graph) {
    HOLD(mutex);
    *graph = NULL;
    if (!is_captured(stream)) return ILLEGAL_STATE;
    if (capture.mode != RELAXED && !pthread_equal(capture.thread, pthread_self()))
        return invalidate(CAPTURE_WRONG_THREAD);
    bool valid = capture.state == ACTIVE;
    capture.state = NOT_CAPTURING;
    count(1, valid ? "capture/finished" : "capture/invalidated");
    if (!valid) {
        cuGraphDestroy(capture.graph);
        return CAPTURE_INVALIDATED;
    }
    *graph = capture.graph;
    return OK;
}

Status cuStreamGetCaptureInfo_v3(void* stream, int* state, uint64_t* id, Graph** graph,
                                 Node*** last_nodes, const void** edges, size_t* size) {
    static const uint64_t ORDINARY_EDGE = 0;
    if (!is_stream(stream)) return INVALID_HANDLE;
    HOLD(mutex);
    *state = is_captured(stream) ? capture.state : NOT_CAPTURING;
    if (*state != ACTIVE) return OK;
    size_t nodes = capture.graph->size;
    if (id) *id = capture.id;
    if (graph) *graph = capture.graph;
    if (last_nodes) *last_nodes = nodes ? &capture.graph->nodes[nodes - 1] : NULL;
    if (edges) *edges = nodes ? &ORDINARY_EDGE : NULL;
    if (size) *size = nodes > 0;
    return OK;
}

Status cuStreamGetCaptureInfo_v2(void* stream, int* state, uint64_t* id, Graph** graph,
                                 Node*** last_nodes, size_t* size) {
    return cuStreamGetCaptureInfo_v3(stream, state, id, graph, last_nodes, NULL, size);
}

Status cuStreamIsCapturing(void* stream, int* state) {
    return cuStreamGetCaptureInfo_v2(stream, state, NULL, NULL, NULL, NULL);
}

Status cuEventCreate(void** event, unsigned flags) {
    *event = malloc(sizeof(Event));
    *(Event*)*event = (Event){.tag = EVENT};
    return OK;
}

Status cuEventDestroy_v2(void* event) { return destroy(EVENT, event); }

Status cuEventRecord(void* event, void* stream) {
    if (!is_a(EVENT, event) || !is_stream(stream)) return INVALID_HANDLE;
    HOLD(mutex);
    ((Event*)event)->capture_id = is_captured(stream) ? capture.id : 0;
    return is_captured(stream) && capture.state == INVALIDATED ? CAPTURE_INVALIDATED : OK;
}

Status cuEventQuery(void* event) {
    if (!is_a(EVENT, event)) return INVALID_HANDLE;
    HOLD(mutex);
    Status status = check_unsafe("wait");
    bool captured = capture.state && ((Event*)event)->capture_id == capture.id;
    return captured ? invalidate(CAPTURED_EVENT) : status;
}

Status cuEventSynchronize(void* event) {
    count(1, "wait");
    return cuEventQuery(event);
}
