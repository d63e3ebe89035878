/* Builds `matmul_template.h` for each instruction set, in float and double. */
#include <string.h>

#include "matmul.h"

#define SHUFFLE(a, b, ...) PICK(NAME(picks), a, b, __VA_ARGS__)

#define TARGET
#define VECTOR_BYTES 16
#if defined(__aarch64__)
#define TILE_VECTORS 4 /* with 32 registers */
#else
#define TILE_VECTORS 2 /* with 16 */
#endif
#define PACKED_BYTES (256 << 10)
#define REAL float
#define INDEX int32_t
#define NAME(name) portable_float_##name
#include "matmul_template.h"
#define REAL double
#define INDEX int64_t
#define NAME(name) portable_double_##name
#include "matmul_template.h"
const matmul_kernels *const ash_portable_kernels[2] = {&portable_float_kernels,
                                                       &portable_double_kernels};

#if defined(__x86_64__)
#include <immintrin.h>

#undef TARGET
#undef VECTOR_BYTES
#define TARGET __attribute__((target("avx2,fma")))
#define VECTOR_BYTES 32
#define REAL float
#define INDEX int32_t
#define NAME(name) avx2_float_##name
#include "matmul_template.h"
#define REAL double
#define INDEX int64_t
#define NAME(name) avx2_double_##name
#include "matmul_template.h"
const matmul_kernels *const ash_avx2_kernels[2] = {&avx2_float_kernels, &avx2_double_kernels};

#undef TARGET
#undef VECTOR_BYTES
#undef TILE_VECTORS
#undef PACKED_BYTES
#define TARGET __attribute__((target("avx2,fma,avx512f,avx512vl")))
#define VECTOR_BYTES 64
#define TILE_VECTORS 4
#define PACKED_BYTES (512 << 10)
#define REAL float
#define INDEX int32_t
#define NAME(name) avx512_float_##name
#include "matmul_template.h"
#define REAL double
#define INDEX int64_t
#define NAME(name) avx512_double_##name
#include "matmul_template.h"
const matmul_kernels *const ash_avx512_kernels[2] = {&avx512_float_kernels, &avx512_double_kernels};
#endif
