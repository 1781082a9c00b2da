// One operator for ONNX Runtime, Launch, which runs a Triton program on the CUDA provider's stream.
// On the CPU provider it hands the program to an interpreter. Bundles name it, so it is fixed.
//
// It has any inputs and outputs, and these attributes:
//   program  the key of a network.Variant
//   grid     the number of instances
//   tensors  for each argument, its index among the inputs and then the outputs, or -1
//   numbers  for each argument that is no tensor, its 32 bits
//   shapes   for each output, its rank and then its sizes
//
// The driver is found at run time, so this needs neither CUDA's headers nor its libraries.

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ort_api.h"

enum { LONGEST_KEY = 1024, MOST_ARGUMENTS = 32, MOST_OUTPUTS = 4, LARGEST_RANK = 16 };
enum { SCRATCH = 2 };  // Triton ends each entry point with two pointers, which stay null

typedef int (*LaunchKernel)(void* function, unsigned, unsigned, unsigned, unsigned, unsigned,
                            unsigned, unsigned shared_bytes, void* stream, void** values, void**);
typedef int (*Interpret)(const char* key, unsigned grid, const uint64_t* values, const int* types,
                         size_t count);

typedef struct Program {
    struct Program* next;
    void* function;
    unsigned parameters, threads, shared_bytes;
    char key[];
} Program;

typedef struct {
    char key[LONGEST_KEY];
    const Program* program;  // null on the CPU
    LaunchKernel launch;
    size_t inputs, outputs, arguments;
    int64_t grid, tensors[MOST_ARGUMENTS], numbers[MOST_ARGUMENTS];
    int64_t shapes[MOST_OUTPUTS * (1 + LARGEST_RANK)];
} Kernel;

static const Function* api;
static const Operator on_gpu, on_cpu;
static _Atomic(Program*) programs;  // like the driver's modules, kept for the life of the process
static Interpret interpret;

static const Program* find_program(const char* key) {
    const Program* program = programs;
    while (program && strcmp(program->key, key)) program = program->next;
    return program;
}

// Not for two threads at once. A key always stands for the same program, so the first code stays.
EXPORT int edge_tta_add_program(const char* key, void* function, unsigned parameters,
                                unsigned threads, unsigned shared_bytes) {
    if (find_program(key)) return 0;
    Program* program = malloc(sizeof(Program) + strlen(key) + 1);
    if (!program) return 1;
    *program = (Program){programs, function, parameters, threads, shared_bytes};
    strcpy(program->key, key);
    programs = program;
    return 0;
}

EXPORT void edge_tta_set_interpreter(Interpret function) { interpret = function; }

static bool is_consistent(const Kernel* kernel, size_t numbers, size_t shapes) {
    bool valid = numbers == kernel->arguments && kernel->outputs <= MOST_OUTPUTS;
    for (size_t index = 0; index < kernel->arguments; index++) {
        valid &= kernel->tensors[index] < (int64_t)(kernel->inputs + kernel->outputs);
    }
    size_t at = 0;
    for (size_t index = 0; valid && index < kernel->outputs; index++) {
        valid = at < shapes && (uint64_t)kernel->shapes[at] <= LARGEST_RANK;
        if (valid) at += 1 + kernel->shapes[at];
    }
    return valid && at == shapes && 0 < kernel->grid && kernel->grid <= INT32_MAX;
}

static Status read_node(const Node* node, Kernel* kernel) {
    size_t length = LONGEST_KEY, numbers = MOST_ARGUMENTS;
    size_t shapes = sizeof kernel->shapes / sizeof *kernel->shapes;
    kernel->arguments = MOST_ARGUMENTS;
    TRY(KernelInfo_GetInputCount(node, &kernel->inputs));
    TRY(KernelInfo_GetOutputCount(node, &kernel->outputs));
    TRY(KernelInfoGetAttribute_string(node, "program", kernel->key, &length));
    TRY(KernelInfoGetAttribute_int64(node, "grid", &kernel->grid));
    TRY(KernelInfoGetAttributeArray_int64(node, "tensors", kernel->tensors, &kernel->arguments));
    TRY(KernelInfoGetAttributeArray_int64(node, "numbers", kernel->numbers, &numbers));
    TRY(KernelInfoGetAttributeArray_int64(node, "shapes", kernel->shapes, &shapes));
    if (is_consistent(kernel, numbers, shapes)) return NULL;
    return CreateStatus(ORT_FAIL, "a Launch node's attributes don't fit its tensors");
}

static Status find_code(Kernel* kernel) {
    void* driver = dlopen("libcuda.so.1", RTLD_NOW);
    kernel->launch = driver ? (LaunchKernel)dlsym(driver, "cuLaunchKernel") : NULL;
    if (!kernel->launch) return CreateStatus(ORT_FAIL, "the NVIDIA driver did not load");
    kernel->program = find_program(kernel->key);
    if (kernel->program && kernel->program->parameters == kernel->arguments + SCRATCH) return NULL;
    return CreateStatus(ORT_FAIL, "no code was loaded for a Launch node's program");
}

static Status create(const Operator* op, const Function* table, const Node* node, void** made) {
    Kernel kernel = {0};
    TRY(read_node(node, &kernel));
    if (op == &on_gpu) TRY(find_code(&kernel));
    // Otherwise a node that the CUDA provider had not taken would fail only as it ran.
    if (op == &on_cpu && !interpret) return CreateStatus(ORT_FAIL, "a Launch node is on the CPU");
    if (!(*made = malloc(sizeof kernel))) return CreateStatus(ORT_FAIL, "out of memory");
    *(Kernel*)*made = kernel;
    return NULL;
}

static Status read_type(const Value* value, int* type) {
    Shape* shape;
    TRY(GetTensorTypeAndShape(value, &shape));
    Status status = GetTensorElementType(shape, type);
    ReleaseTensorTypeAndShapeInfo(shape);
    return status;
}

// The interpreter needs the types, since the CPU provider may widen a node's float16 tensors.
static Status read_arguments(const Kernel* kernel, Context* context, uint64_t* values, int* types) {
    Value* outputs[MOST_OUTPUTS];
    const int64_t* shape = kernel->shapes;
    for (size_t index = 0; index < kernel->outputs; index++, shape += 1 + *shape) {
        TRY(KernelContext_GetOutput(context, index, shape + 1, *shape, &outputs[index]));
    }
    for (size_t index = 0; index < kernel->arguments; index++) {
        int64_t tensor = kernel->tensors[index];
        values[index] = (uint32_t)kernel->numbers[index];
        if (tensor < 0) continue;
        const Value* value;
        void* address;
        if ((size_t)tensor < kernel->inputs) {
            TRY(KernelContext_GetInput(context, tensor, &value));
        } else {
            value = outputs[tensor - kernel->inputs];
        }
        TRY(GetTensorMutableData(value, &address));
        values[index] = (uintptr_t)address;
        if (!kernel->program) TRY(read_type(value, &types[index]));
    }
    return NULL;
}

static Status compute(void* made, Context* context) {
    const Kernel* kernel = made;
    const Program* program = kernel->program;
    uint64_t values[MOST_ARGUMENTS + SCRATCH] = {0};
    int types[MOST_ARGUMENTS] = {0};
    TRY(read_arguments(kernel, context, values, types));
    if (!program) {
        int failed = interpret(kernel->key, kernel->grid, values, types, kernel->arguments);
        return failed ? CreateStatus(ORT_FAIL, "Triton's interpreter failed") : NULL;
    }

    // CUDA's hosts are little-endian, so a 32-bit number lies at the start of its slot.
    void *stream, *pointers[MOST_ARGUMENTS + SCRATCH];
    for (size_t index = 0; index < program->parameters; index++) pointers[index] = &values[index];
    TRY(KernelContext_GetGPUComputeStream(context, &stream));
    int code = kernel->launch(program->function, kernel->grid, 1, 1, program->threads, 1, 1,
                              program->shared_bytes, stream, pointers, NULL);
    if (!code) return NULL;
    char message[64];
    snprintf(message, sizeof message, "cuLaunchKernel gave CUDA error %d", code);
    return CreateStatus(ORT_FAIL, message);
}

static const char* name(const Operator* op) { return "Launch"; }

static const char* provider(const Operator* op) {
    return op == &on_gpu ? "CUDAExecutionProvider" : "CPUExecutionProvider";
}

static size_t one_list(const Operator* op) { return 1; }

static int is_variadic(const Operator* op, size_t index) { return ORT_VARIADIC; }

static int at_least_one(const Operator* op) { return 1; }

static int is_mixed(const Operator* op) { return 0; }

// As a type, "any". As a type of memory, "the provider's own".
static int unspecified(const Operator* op, size_t index) { return 0; }

#define OPERATOR                                   \
    {                                              \
        .version = ORT_API_VERSION,                \
        .GetName = name,                           \
        .GetExecutionProviderType = provider,      \
        .GetInputType = unspecified,               \
        .GetInputTypeCount = one_list,             \
        .GetOutputType = unspecified,              \
        .GetOutputTypeCount = one_list,            \
        .KernelDestroy = free,                     \
        .GetInputCharacteristic = is_variadic,     \
        .GetOutputCharacteristic = is_variadic,    \
        .GetInputMemoryType = unspecified,         \
        .GetVariadicInputMinArity = at_least_one,  \
        .GetVariadicInputHomogeneity = is_mixed,   \
        .GetVariadicOutputMinArity = at_least_one, \
        .GetVariadicOutputHomogeneity = is_mixed,  \
        .CreateKernelV2 = create,                  \
        .KernelComputeV2 = compute,                \
    }

static const Operator on_gpu = OPERATOR, on_cpu = OPERATOR;

// Sessions borrow the domain, so there is one for the process, and the library is never unloaded.
EXPORT Status RegisterCustomOps(Options* options, const OrtApiBase* base) {
    static Domain* shared;
    api = base->GetApi(ORT_API_VERSION);
    if (!shared) {
        Domain* domain;
        TRY(CreateCustomOpDomain("edge_tta.triton", &domain));
        TRY(CustomOpDomain_Add(domain, &on_gpu));
        TRY(CustomOpDomain_Add(domain, &on_cpu));
        shared = domain;
    }
    return AddCustomOpDomain(options, shared);
}
