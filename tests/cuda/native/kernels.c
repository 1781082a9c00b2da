// Our own kernels: what a cubin says of its functions, and their launches.
#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "stand_in.h"

enum { MOST_PARAMETERS = 256, MOST_THREADS = 1024, MAX_DYNAMIC_SHARED_SIZE = 8 };

struct Function {
    Tag tag;
    char* name;
    unsigned parameter_count, sizes[MOST_PARAMETERS];
    Dim3 required_block;  // zeros if any will do
    unsigned shared_limit;
    Function* next;
};

typedef struct {
    Tag tag;
    Function* functions;
} Module;

typedef void Watcher(const char* name, void** parameters, const unsigned* sizes, unsigned count);
static Watcher* watcher;

void stand_in_watch(Watcher* function) { watcher = function; }

// A section .nv.info.NAME is a list of these. Those of one format are followed by `size` bytes.
typedef struct {
    uint8_t format, attribute;
    uint16_t size;
} Record;

typedef struct {
    uint32_t index;
    uint16_t ordinal, offset;
    uint32_t flags : 18, size : 14;
} ParameterRecord;

enum { SIZED_FORMAT = 4, REQUIRED_THREADS = 0x10, PARAMETER = 0x17 };

static Function* read_function(const char* name, const char* records, size_t size) {
    Function* function = malloc(sizeof *function);
    *function = (Function){.tag = FUNCTION, .name = strdup(name), .shared_limit = 48 << 10};
    for (const char* next = records; next < records + size;) {
        Record record;
        memcpy(&record, next, sizeof record);
        next += sizeof record;
        if (record.format != SIZED_FORMAT) continue;
        if (record.attribute == REQUIRED_THREADS)
            memcpy(&function->required_block, next, sizeof(Dim3));
        if (record.attribute == PARAMETER) {
            ParameterRecord parameter;
            memcpy(&parameter, next, sizeof parameter);
            if (parameter.ordinal >= MOST_PARAMETERS) abort();
            function->sizes[parameter.ordinal] = parameter.size;
            function->parameter_count++;
        }
        next += record.size;
    }
    return function;
}

static bool runs_on_orin(const Elf64_Ehdr* header) {
    unsigned target = (header->e_flags >> (header->e_ident[EI_ABIVERSION] >= 8 ? 8 : 0)) & 0xff;
    return target >= 80 && target <= 87;
}

Status cuModuleLoadData(Module** module, const char* image) {
    if (!current_context) return INVALID_CONTEXT;
    if (memcmp(image, ELFMAG, SELFMAG)) return INVALID_IMAGE;
    const Elf64_Ehdr* header = (const Elf64_Ehdr*)image;
    if (!runs_on_orin(header)) return NO_BINARY_FOR_GPU;

    *module = malloc(sizeof **module);
    **module = (Module){.tag = MODULE};
    const Elf64_Shdr* sections = (const Elf64_Shdr*)(image + header->e_shoff);
    const char *names = image + sections[header->e_shstrndx].sh_offset, *prefix = ".nv.info.";
    for (const Elf64_Shdr* section = sections; section < sections + header->e_shnum; section++) {
        const char* name = names + section->sh_name;
        if (strncmp(name, prefix, strlen(prefix))) continue;
        Function* function =
            read_function(name + strlen(prefix), image + section->sh_offset, section->sh_size);
        function->next = (*module)->functions;
        (*module)->functions = function;
    }
    return OK;
}

Status cuModuleUnload(Module* module) {
    if (!is_a(MODULE, module)) return INVALID_HANDLE;
    for (Function* each = module->functions; each; each = each->next) destroy(FUNCTION, each);
    return destroy(MODULE, module);
}

Status cuModuleGetFunction(Function** function, Module* module, const char* name) {
    if (!is_a(MODULE, module)) return INVALID_HANDLE;
    for (*function = module->functions; *function; *function = (*function)->next)
        if (strcmp((*function)->name, name) == 0) return OK;
    return NOT_FOUND;
}

Status cuFuncSetAttribute(Function* function, int attribute, int value) {
    if (!is_a(FUNCTION, function)) return INVALID_HANDLE;
    if (attribute != MAX_DYNAMIC_SHARED_SIZE) return OK;
    if (value < 0 || value > 163 << 10) return INVALID_VALUE;
    function->shared_limit = value;
    return OK;
}

static Status check_launch(const Launch* launch) {
    const Function* function = launch->function;
    if (!is_a(FUNCTION, function)) return INVALID_HANDLE;
    if (launch->extra) return NOT_SUPPORTED;
    Dim3 grid = launch->grid, block = launch->block, required = function->required_block;
    uint64_t threads = (uint64_t)block.x * block.y * block.z;
    bool valid = grid.x && grid.y && grid.z && grid.x <= INT32_MAX && grid.y <= 65535 &&
                 grid.z <= 65535 && threads && threads <= MOST_THREADS &&
                 (!required.x || memcmp(&block, &required, sizeof block) == 0) &&
                 launch->shared_bytes <= function->shared_limit &&
                 (launch->parameters || !function->parameter_count);
    return valid ? OK : INVALID_VALUE;
}

// The driver reads the values during the call, so the caller may change them afterwards.
Status copy_launch(Launch* copy, const Launch* launch) {
    Status status = check_launch(launch);
    if (status) return status;
    const Function* function = launch->function;
    *copy = *launch;
    copy->parameters = calloc(function->parameter_count + 1, sizeof(void*));
    for (unsigned i = 0; i < function->parameter_count; i++) {
        size_t size = function->sizes[i];
        copy->parameters[i] = memcpy(malloc(size), launch->parameters[i], size);
    }
    return OK;
}

void free_launch(Launch* copy) {
    for (void** each = copy->parameters; each && *each; each++) free(*each);
    free(copy->parameters);
    copy->parameters = NULL;
}

void run_launch(const Launch* launch, const char* how) {
    const Function* function = launch->function;
    count(1, "%s/launch/ours/%s", how, function->name);
    for (unsigned i = 0; i < function->parameter_count; i++) {
        if (function->sizes[i] != sizeof(void*)) continue;
        if (block_at(*(void**)launch->parameters[i]).place == FREED)
            count(1, "stale/freed memory given to %s", function->name);
    }
    if (watcher)
        watcher(function->name, launch->parameters, function->sizes, function->parameter_count);
}

Status cuLaunchKernel(Function* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                      void* stream, void** parameters, void** extra) {
    if (!current_context) return INVALID_CONTEXT;
    Dim3 grid = {grid_x, grid_y, grid_z}, block = {block_x, block_y, block_z};
    Launch launch = {function, grid, block, shared_bytes, parameters, extra};
    Work work = {.type = KERNEL};
    Status status = copy_launch(&work.launch, &launch);
    if (!status) status = submit(stream, &work);
    free_launch(&work.launch);
    return status;
}
