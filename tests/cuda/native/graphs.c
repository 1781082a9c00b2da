// Captured graphs, and the executable copies that are changed and replayed.
#include <stdlib.h>

#include "stand_in.h"

struct Node {
    Tag tag;
    Graph* graph;
    size_t index;
    Work work;
};

typedef struct {
    Tag tag;
    Graph* graph;
    Work* works;
    size_t size;
} Executable;

enum { UNIFIED = 4 };  // the CUmemorytype that leaves the place to the address

typedef struct {
    size_t x, y, z, level;
    int memory_type;
    char *host, *device;
    void *array, *reserved;
    size_t pitch, height;
} CopySide;

typedef struct {
    CopySide source, target;
    size_t width, height, depth;
} CopyParameters;  // CUDA_MEMCPY3D

typedef struct {
    Launch launch;
    void *kernel, *context;
} KernelParameters;  // CUDA_KERNEL_NODE_PARAMS_v2

static Work duplicate(const Work* work) {
    Work copy = *work;
    if (work->launch.function && copy_launch(&copy.launch, &work->launch)) abort();
    return copy;
}

Graph* new_graph(void) {
    Graph* graph = malloc(sizeof *graph);
    *graph = (Graph){.tag = GRAPH};
    return graph;
}

void add_node(Graph* graph, const Work* work) {
    Node* node = malloc(sizeof *node);
    *node = (Node){NODE, graph, graph->size, duplicate(work)};
    graph->nodes = realloc(graph->nodes, (graph->size + 1) * sizeof node);
    graph->nodes[graph->size++] = node;
}

// Its nodes go with it, so an executable can be changed only while its graph lives.
Status cuGraphDestroy(Graph* graph) {
    if (!is_a(GRAPH, graph)) return INVALID_VALUE;
    for (size_t i = 0; i < graph->size; i++) {
        free_launch(&graph->nodes[i]->work.launch);
        destroy(NODE, graph->nodes[i]);
    }
    return destroy(GRAPH, graph);
}

Status cuGraphGetNodes(Graph* graph, Node** nodes, size_t* size) {
    if (!is_a(GRAPH, graph)) return INVALID_VALUE;
    for (size_t i = 0; nodes && i < *size; i++) nodes[i] = i < graph->size ? graph->nodes[i] : NULL;
    if (!nodes || *size > graph->size) *size = graph->size;
    return OK;
}

Status cuGraphNodeGetType(Node* node, int* type) {
    if (!is_a(NODE, node)) return INVALID_VALUE;
    *type = node->work.type;
    return OK;
}

static bool has_type(const Node* node, WorkType type) {
    return is_a(NODE, node) && node->work.type == type;
}

static CopySide describe_side(Side side, size_t rows) {
    CopySide described = {.pitch = side.pitch, .height = rows};
    described.memory_type = side.place == DEVICE ? DEVICE : PINNED;  // the type for any host memory
    *(side.place == DEVICE ? &described.device : &described.host) = side.address;
    return described;
}

Status cuGraphMemcpyNodeGetParams(Node* node, CopyParameters* parameters) {
    if (!has_type(node, COPY)) return INVALID_VALUE;
    const Work* work = &node->work;
    *parameters =
        (CopyParameters){describe_side(work->source, work->rows),
                         describe_side(work->target, work->rows), work->width, work->rows, 1};
    return OK;
}

Status cuGraphKernelNodeGetParams_v2(Node* node, KernelParameters* parameters) {
    if (!has_type(node, KERNEL)) return INVALID_VALUE;
    *parameters = (KernelParameters){.launch = node->work.launch, .context = CONTEXT};
    return OK;
}

Status cuGraphInstantiateWithFlags(void** handle, Graph* graph, uint64_t flags) {
    if (!current_context) return INVALID_CONTEXT;
    if (!is_a(GRAPH, graph)) return INVALID_VALUE;
    Executable* executable = *handle = malloc(sizeof *executable);
    *executable = (Executable){EXECUTABLE, graph, calloc(graph->size, sizeof(Work)), graph->size};
    for (size_t i = 0; i < graph->size; i++)
        executable->works[i] = duplicate(&graph->nodes[i]->work);
    return OK;
}

Status cuGraphExecDestroy(void* handle) {
    Executable* executable = handle;
    if (!is_a(EXECUTABLE, executable)) return INVALID_VALUE;
    for (size_t i = 0; i < executable->size; i++) free_launch(&executable->works[i].launch);
    free(executable->works);
    return destroy(EXECUTABLE, executable);
}

Status cuGraphLaunch(void* handle, void* stream) {
    Executable* executable = handle;
    if (!is_a(EXECUTABLE, executable)) return INVALID_VALUE;
    Status status = check_replay(stream);
    if (status) return status;
    count(1, "replay");
    for (size_t i = 0; i < executable->size; i++) run(&executable->works[i], true);
    return OK;
}

static Work* work_of(Executable* executable, const Node* node, WorkType type) {
    if (!is_a(EXECUTABLE, executable) || !has_type(node, type)) return NULL;
    return node->graph == executable->graph ? &executable->works[node->index] : NULL;
}

Status cuGraphExecKernelNodeSetParams_v2(Executable* executable, Node* node,
                                         const KernelParameters* parameters) {
    Work* work = work_of(executable, node, KERNEL);
    if (!work) return INVALID_VALUE;
    // A GPU would put our kernel in the place of a library's, and give wrong values in silence.
    if (work->library_call) return INVALID_VALUE;
    Launch launch;
    Status status = copy_launch(&launch, &parameters->launch);
    if (status) return status;
    free_launch(&work->launch);
    work->launch = launch;
    count(1, "node change/kernel");
    return OK;
}

static Side read_side(const CopySide* side) {
    char* start = side->memory_type == PINNED ? side->host : side->device;
    bool on_device = block_at(start).place == DEVICE;
    bool as_stated =
        side->memory_type == UNIFIED || side->memory_type == (on_device ? DEVICE : PINNED);
    return at(start && as_stated ? start + side->x : NULL);
}

Status cuGraphExecMemcpyNodeSetParams(Executable* executable, Node* node,
                                      const CopyParameters* parameters, void* context) {
    Work *work = work_of(executable, node, COPY), changed;
    if (!work || context != CONTEXT) return INVALID_VALUE;
    bool flat = work->rows == 1 && parameters->height == 1 && parameters->depth == 1;
    if (!flat || !parameters->width) return INVALID_VALUE;
    Side target = read_side(&parameters->target), source = read_side(&parameters->source);
    if (describe_copy(&changed, target, source, parameters->width, 1)) return INVALID_VALUE;
    if (changed.source.place != work->source.place || changed.target.place != work->target.place)
        return INVALID_VALUE;
    *work = changed;
    count(1, "node change/copy");
    return OK;
}
