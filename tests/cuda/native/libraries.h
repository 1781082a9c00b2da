// What cuBLAS and cuDNN have in common: handles on a stream, and families of like calls.
#pragma once

#include <stdlib.h>

#include "stand_in.h"

typedef struct {
    void* stream;
    int math_mode;
} Handle;

// The macros leave out the parameters that they don't read, which C's calling conventions allow.

#define DOES_NOTHING(name) \
    int name(void) { return 0; }

#define CREATES(create, destroy, Type)     \
    int create(Type** object) {            \
        *object = calloc(1, sizeof(Type)); \
        return 0;                          \
    }                                      \
    int destroy(Type* object) {            \
        free(object);                      \
        return 0;                          \
    }

// Each file that uses this defines `launch`, since the libraries number their errors differently.
#define LAUNCHES(name, counted_as) \
    int name(Handle* handle) { return launch(handle->stream, counted_as); }
