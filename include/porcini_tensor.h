/* Tensors and their types, as both porcini.h and porcini_plugin.h have them. */
#ifndef PORCINI_TENSOR_H
#define PORCINI_TENSOR_H

#include <stddef.h>
#include <stdint.h>

#define PORCINI_MAX_RANK 32

/* Element types. One of under 8 bits lies in the low bits of a byte. */
enum {
    PORCINI_OTHER = -1, /* Strings and containers, which C cannot read or write. */
    PORCINI_NONE,       /* An operand that is left out. */
    PORCINI_F32, PORCINI_F64, PORCINI_F16, PORCINI_BF16, PORCINI_BOOL,
    PORCINI_I64, PORCINI_I32, PORCINI_I16, PORCINI_I8, PORCINI_I4, PORCINI_I2,
    PORCINI_U64, PORCINI_U32, PORCINI_U16, PORCINI_U8, PORCINI_U4, PORCINI_U2,
    PORCINI_F8E4M3FN, PORCINI_F8E4M3FNUZ, PORCINI_F8E5M2, PORCINI_F8E5M2FNUZ, PORCINI_F8E8M0,
    PORCINI_F6E2M3, PORCINI_F6E3M2, PORCINI_F4E2M1
};

/* Row-major, aligned elements. Only those of a kernel's outputs may be written, and all of those must be. */
typedef struct {
    int32_t dtype;
    size_t rank;
    const size_t *shape;
    size_t count;
    void *data;
} PorciniTensor;

/* A rank or a size that is not known. A size below this stands for a symbolic one, and equal numbers are equal sizes.
 * A plug-in may copy it or give it to combine_sizes, until its function returns. */
enum { PORCINI_UNKNOWN = -1 };

typedef struct {
    int32_t dtype;
    int32_t rank;
    int64_t dims[PORCINI_MAX_RANK];
} PorciniType;

#endif
