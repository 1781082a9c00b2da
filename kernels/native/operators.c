// Offers site.c and silu.c to ONNX Runtime. Bundles name these operators, so their meaning is fixed.
//
//   SiteMoments(x) -> sums, squares
//   SiteGradient(x, dy, affine) -> sums, squares, scale_gradient, shift_gradient, dx
//   ResidualSiteGradient(x, dy, affine, y) -> the same, then dresidual
//   SiluSite(x, affine) -> silu(scale x + shift)
//   SiluSiteGradient(x, dy, affine) -> as SiteGradient
//
// All have the attributes block, channels, height and width. Those that read the affine add
// offset: where the site's scale, and then its shift, lie in it. The second and third add the
// fields of Slope.

#include <stdbool.h>
#include <stdlib.h>

#include "ort_api.h"
#include "site.h"

// With each attribute under this, no product of them overflows.
enum { LARGEST_SIDE = 1 << 20, LARGEST_OFFSET = 1 << 30 };

typedef struct {
    Operator base;  // first, so that ONNX Runtime's pointer to it is one to the whole
    const char* name;
    size_t inputs, outputs;
    bool backward, residual, silu;
} Kind;

typedef struct {
    const Kind* kind;
    int64_t block, channels, height, width, offset;
    Slope slope;
} Kernel;

static const Function* api;

static Status read_count(const Node* node, const char* name, int64_t largest, int64_t* count) {
    TRY(KernelInfoGetAttribute_int64(node, name, count));
    bool valid = 0 <= *count && *count <= largest;
    return valid ? NULL : CreateStatus(ORT_FAIL, "a site has an impossible size");
}

static Status read_attributes(const Node* node, Kernel* kernel) {
    TRY(read_count(node, "block", LARGEST_BLOCK, &kernel->block));
    TRY(read_count(node, "channels", LARGEST_SIDE, &kernel->channels));
    TRY(read_count(node, "height", LARGEST_SIDE, &kernel->height));
    TRY(read_count(node, "width", LARGEST_SIDE, &kernel->width));
    if (!kernel->block || kernel->block % LANES) {
        return CreateStatus(ORT_FAIL, "a site has an impossible block");
    }
    if (!kernel->kind->backward && !kernel->kind->silu) return NULL;
    TRY(read_count(node, "offset", LARGEST_OFFSET, &kernel->offset));
    if (kernel->kind->silu) return NULL;
    TRY(KernelInfoGetAttribute_float(node, "low", &kernel->slope.low));
    TRY(KernelInfoGetAttribute_float(node, "high", &kernel->slope.high));
    TRY(KernelInfoGetAttribute_float(node, "gain", &kernel->slope.gain));
    TRY(KernelInfoGetAttribute_float(node, "bias", &kernel->slope.bias));
    return KernelInfoGetAttribute_float(node, "beyond", &kernel->slope.beyond);
}

static Status create(const Operator* op, const Function* table, const Node* node, void** made) {
    Kernel kernel = {.kind = (const Kind*)op};
    TRY(read_attributes(node, &kernel));
    if (!(*made = malloc(sizeof kernel))) return CreateStatus(ORT_FAIL, "out of memory");
    *(Kernel*)*made = kernel;
    return NULL;
}

static Status input(Context* context, size_t index, size_t needed, const float** values) {
    const Value* value;
    Shape* shape;
    size_t size;
    TRY(KernelContext_GetInput(context, index, &value));
    TRY(GetTensorTypeAndShape(value, &shape));
    Status counted = GetTensorShapeElementCount(shape, &size);
    ReleaseTensorTypeAndShapeInfo(shape);
    TRY(counted);
    if (size < needed) return CreateStatus(ORT_FAIL, "a site's input is too small for it");
    return GetTensorMutableData(value, (void**)values);
}

static Status output(Context* context, size_t index, const int64_t* shape, size_t rank,
                     float** to) {
    Value* value;
    TRY(KernelContext_GetOutput(context, index, shape, rank, &value));
    return GetTensorMutableData(value, (void**)to);
}

static Status compute(void* made, Context* context) {
    const Kernel* kernel = made;
    const Kind* kind = kernel->kind;
    int64_t blocks = (kernel->channels + kernel->block - 1) / kernel->block;
    int64_t planes[] = {1, blocks * kernel->block, kernel->height, kernel->width};
    Site site = {
        .block = kernel->block,
        .channels = kernel->channels,
        .area = kernel->height * kernel->width,
        .slope = kernel->slope,
    };
    TRY(input(context, 0, planes[1] * site.area, &site.x));
    if (kind->backward || kind->silu) {
        TRY(input(context, 1 + kind->backward, kernel->offset + 2 * site.channels, &site.scale));
        site.scale += kernel->offset;
        site.shift = site.scale + site.channels;
    }
    if (kind->silu && !kind->backward) {
        TRY(output(context, 0, planes, 4, &site.result));
    } else {
        TRY(output(context, 0, &kernel->channels, 1, &site.sums));
        TRY(output(context, 1, &kernel->channels, 1, &site.squares));
    }
    if (kind->backward) {
        TRY(input(context, 1, planes[1] * site.area, &site.dy));
        TRY(output(context, 2, &kernel->channels, 1, &site.scale_gradient));
        TRY(output(context, 3, &kernel->channels, 1, &site.shift_gradient));
        TRY(output(context, 4, planes, 4, &site.dx));
    }
    if (kind->residual) {
        TRY(input(context, 3, planes[1] * site.area, &site.y));
        TRY(output(context, 5, planes, 4, &site.dresidual));
    }
    void (*sweep)(void*, size_t) = kind->silu ? sweep_silu_block : sweep_block;
    return KernelContext_ParallelFor(context, sweep, blocks, 0, &site);
}

static const char* name(const Operator* op) { return ((const Kind*)op)->name; }

static size_t count_inputs(const Operator* op) { return ((const Kind*)op)->inputs; }

static size_t count_outputs(const Operator* op) { return ((const Kind*)op)->outputs; }

static const char* provider(const Operator* op) { return "CPUExecutionProvider"; }

static int is_float(const Operator* op, size_t index) { return ONNX_FLOAT; }

// As a characteristic, "required". As a type of memory, "the provider's own".
static int as_usual(const Operator* op, size_t index) { return 0; }

#define OPERATOR                              \
    {                                         \
        .version = ORT_API_VERSION,           \
        .GetName = name,                      \
        .GetExecutionProviderType = provider, \
        .GetInputType = is_float,             \
        .GetInputTypeCount = count_inputs,    \
        .GetOutputType = is_float,            \
        .GetOutputTypeCount = count_outputs,  \
        .KernelDestroy = free,                \
        .GetInputCharacteristic = as_usual,   \
        .GetOutputCharacteristic = as_usual,  \
        .GetInputMemoryType = as_usual,       \
        .CreateKernelV2 = create,             \
        .KernelComputeV2 = compute,           \
    }

static const Kind kinds[] = {
    {OPERATOR, "SiteMoments", 1, 2},
    {OPERATOR, "SiteGradient", 3, 5, .backward = true},
    {OPERATOR, "ResidualSiteGradient", 4, 6, .backward = true, .residual = true},
    {OPERATOR, "SiluSite", 2, 1, .silu = true},
    {OPERATOR, "SiluSiteGradient", 3, 5, .backward = true, .silu = true},
};

// Sessions borrow the domain, so there is one for the process, and the library is never unloaded.
EXPORT Status RegisterCustomOps(Options* options, const OrtApiBase* base) {
    static Domain* shared;
    api = base->GetApi(ORT_API_VERSION);
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
        return CreateStatus(ORT_FAIL, "this processor has no AVX2 and FMA");
    }
    if (!shared) {
        Domain* domain;
        TRY(CreateCustomOpDomain("edge_tta", &domain));
        for (size_t index = 0; index < sizeof kinds / sizeof *kinds; index++) {
            TRY(CustomOpDomain_Add(domain, &kinds[index].base));
        }
        shared = domain;
    }
    return AddCustomOpDomain(options, shared);
}
