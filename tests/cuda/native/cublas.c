// cuBLAS and cuBLASLt. A call counts as one launch, though the real one may make several.
#include <string.h>

#include "libraries.h"

enum { EXECUTION_FAILED = 13, HEURISTIC_RESULT_SIZE = 96 };

static int launch(void* stream, const char* name) {
    return queue_library_call(stream, name) ? EXECUTION_FAILED : 0;
}

CREATES(cublasCreate_v2, cublasDestroy_v2, Handle)

int cublasSetStream_v2(Handle* handle, void* stream) {
    handle->stream = stream;
    return 0;
}

int cublasSetMathMode(Handle* handle, int mode) {
    handle->math_mode = mode;
    return 0;
}

int cublasGetMathMode(Handle* handle, int* mode) {
    *mode = handle->math_mode;
    return 0;
}

const char* cublasGetStatusName(int status) { return "CUBLAS_STATUS_EXECUTION_FAILED"; }
const char* cublasGetStatusString(int status) { return cublasGetStatusName(status); }

LAUNCHES(cublasGemmEx, "cublas/gemm")
LAUNCHES(cublasGemmBatchedEx, "cublas/gemm")
LAUNCHES(cublasGemmStridedBatchedEx, "cublas/gemm")
LAUNCHES(cublasSgemm_v2, "cublas/gemm")
LAUNCHES(cublasSgemmBatched, "cublas/gemm")
LAUNCHES(cublasSgemmStridedBatched, "cublas/gemm")
LAUNCHES(cublasDgemm_v2, "cublas/gemm")
LAUNCHES(cublasDgemmBatched, "cublas/gemm")
LAUNCHES(cublasDgemmStridedBatched, "cublas/gemm")
LAUNCHES(cublasSgeam, "cublas/transpose")
LAUNCHES(cublasDgeam, "cublas/transpose")
LAUNCHES(cublasScopy_v2, "cublas/copy")
LAUNCHES(cublasDcopy_v2, "cublas/copy")
LAUNCHES(cublasSscal_v2, "cublas/scale")

CREATES(cublasLtCreate, cublasLtDestroy, Handle)
CREATES(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy, char)
CREATES(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy, char)
CREATES(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy, char)
DOES_NOTHING(cublasLtMatmulDescSetAttribute)
DOES_NOTHING(cublasLtMatmulPreferenceSetAttribute)
DOES_NOTHING(cublasLtMatrixLayoutSetAttribute)

int cublasLtMatmulAlgoGetHeuristic(Handle* handle, void* operation, void* a, void* b, void* c,
                                   void* d, void* preference, int wanted, void* results,
                                   int* found) {
    memset(results, 0, HEURISTIC_RESULT_SIZE);
    *found = 1;
    return 0;
}

int cublasLtMatmul(Handle* handle, void* operation, void* alpha, void* a, void* a_layout, void* b,
                   void* b_layout, void* beta, void* c, void* c_layout, void* d, void* d_layout,
                   void* algorithm, void* workspace, size_t workspace_size, void* stream) {
    return launch(stream, "cublas/lt matmul");
}
