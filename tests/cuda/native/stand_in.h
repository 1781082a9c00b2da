// What the parts of the stand-in share. Numbers and layouts are those of NVIDIA's headers.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

// The driver and the runtime give these the same numbers.
typedef enum {
    OK = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    NO_BINARY_FOR_GPU = 209,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    NOT_SUPPORTED = 801,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
    CAPTURED_EVENT = 907,
    CAPTURE_WRONG_THREAD = 908,
} Status;

static inline void unlock(pthread_mutex_t** mutex) { pthread_mutex_unlock(*mutex); }

// Holds a mutex to the end of the block.
#define HOLD(mutex)                                                    \
    pthread_mutex_t* held __attribute__((cleanup(unlock))) = &(mutex); \
    pthread_mutex_lock(held)

// A handle starts with its tag and is never freed, so that use after destruction shows.
typedef enum {
    DESTROYED,
    STREAM = 0x7a610001,
    EVENT,
    GRAPH,
    NODE,
    EXECUTABLE,
    MODULE,
    FUNCTION
} Tag;

static inline bool is_a(Tag tag, const void* handle) {
    return (uintptr_t)handle > 4096 && *(const Tag*)handle == tag;
}

static inline Status destroy(Tag tag, void* handle) {
    if (!is_a(tag, handle)) return INVALID_HANDLE;
    *(Tag*)handle = DESTROYED;
    return OK;
}

// counts.c

void count(int64_t amount, const char* format, ...) __attribute__((format(printf, 2, 3)));
const char* status_name(Status status);

// device.c

#define TOTAL_MEMORY ((size_t)32 << 30)
#define CONTEXT ((void*)0xc0de0)  // the primary one; there is no other
extern __thread void* current_context;

// memory.c

typedef enum { PAGEABLE = 0, PINNED = 1, DEVICE = 2, FREED = -1 } Place;  // as CUmemorytype

typedef struct {
    char* start;
    size_t size;
    Place place;
} Block;

Block block_at(const void* address);
Status allocate(void** address, size_t size, Place place);
Status release(void* address, Place place);
size_t free_memory(void);

// kernels.c

typedef struct {
    unsigned x, y, z;
} Dim3;

typedef struct Function Function;

typedef struct {
    Function* function;
    Dim3 grid, block;
    unsigned shared_bytes;
    void** parameters;
    void** extra;
} Launch;  // the start of CUDA_KERNEL_NODE_PARAMS

Status copy_launch(Launch* copy, const Launch* launch);
void free_launch(Launch* copy);
void run_launch(const Launch* launch, const char* how);

// work.c

typedef enum { KERNEL = 0, COPY = 1, FILL = 2, HOST_FUNCTION = 3 } WorkType;  // as CUgraphNodeType

typedef struct {
    char* address;
    size_t pitch;
    Place place;
} Side;

char* contents(Side side);  // where the stand-in itself can reach them

typedef struct {
    WorkType type;
    const char* library_call;  // what a kernel counts as, unless it is one of ours
    Launch launch;
    Side target, source;
    size_t width, rows;
    uint32_t value;
    size_t value_size;
    bool by_runtime;
    void* recorded_bytes;  // what a source that its owner may reuse held during the capture
    void (*host_function)(void*);
    void* argument;
} Work;

Status describe_copy(Work* work, Side target, Side source, size_t width, size_t rows);
Status queue_copy(void* stream, Side target, Side source, size_t width, size_t rows, bool runtime);
Status queue_fill(void* stream, Side target, uint32_t value, size_t size, size_t width,
                  size_t rows);
Status queue_library_call(void* stream, const char* name);
void note_recorded(Work* work);
void run(const Work* work, bool replayed);

static inline Side at(const void* address) { return (Side){.address = (char*)address}; }

// graphs.c

typedef struct Node Node;

typedef struct {
    Tag tag;
    Node** nodes;  // one stream gives a chain, so their order is all of the dependencies
    size_t size;
} Graph;

Graph* new_graph(void);
void add_node(Graph* graph, const Work* work);

// streams.c

Status submit(void* stream, Work* work);
Status check_replay(void* stream);
Status check_unsafe_call(const char* what);
Status wait_for_device(void);
Status wait_for_default_stream(Status of_work);

#pragma GCC visibility pop

// The driver's calls that the runtime's are made of.

Status cuDeviceGetAttribute(int* value, int attribute, int device);
Status cuStreamCreate(void** stream, unsigned flags);
Status cuStreamDestroy_v2(void* stream);
Status cuStreamSynchronize(void* stream);
Status cuStreamQuery(void* stream);
Status cuStreamBeginCapture_v2(void* stream, int mode);
Status cuStreamEndCapture(void* stream, Graph** graph);
Status cuStreamIsCapturing(void* stream, int* state);
Status cuEventCreate(void** event, unsigned flags);
Status cuEventRecord(void* event, void* stream);
Status cuEventSynchronize(void* event);
Status cuEventQuery(void* event);
Status cuEventDestroy_v2(void* event);
Status cuLaunchHostFunc(void* stream, void (*function)(void*), void* argument);
Status cuMemHostGetDevicePointer_v2(void** on_device, void* on_host, unsigned flags);
Status cuGraphInstantiateWithFlags(void** executable, Graph* graph, uint64_t flags);
Status cuGraphLaunch(void* executable, void* stream);
Status cuGraphExecDestroy(void* executable);
Status cuGraphDestroy(Graph* graph);
