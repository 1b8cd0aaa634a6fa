// The one wgmma instruction of a Matmul kernel.
// Defines: X_TYPE and W_TYPE (as PTX names them), VALUE_BYTES (their size), FLOAT8, PASS_WIDTH (wgmma's columns),
// X_TERMS_LAST and W_TERMS_LAST (K is the operand's last axis, as it must be for 8 bits).
#pragma once
#include "hopper.cuh"

#if VALUE_BYTES == 2
using Accumulator = float;
#define SUM_KIND "+f"
#define DEPTH_AND_SUM "k16.f32"
#elif FLOAT8
using Accumulator = float;
#define SUM_KIND "+f"
#define DEPTH_AND_SUM "k32.f32"
#else
using Accumulator = int;
#define SUM_KIND "+r"
#define DEPTH_AND_SUM "k32.s32"
#endif

// Floats take a sign for each operand, and 16-bit ones also whether it is transposed.
#define TRANSPOSED_IF_0 ", 1"
#define TRANSPOSED_IF_1 ", 0"
#if VALUE_BYTES == 2
#define MODIFIERS ", 1, 1" JOIN(TRANSPOSED_IF_, X_TERMS_LAST) JOIN(TRANSPOSED_IF_, W_TERMS_LAST)
#elif FLOAT8
#define MODIFIERS ", 1, 1"
#else
#define MODIFIERS ""
#endif

// The second level lets a define be replaced by its value first.
#define JOIN(A, B) JOIN_AS_WRITTEN(A, B)
#define JOIN_AS_WRITTEN(A, B) A##B
#define TEXT(A) TEXT_AS_WRITTEN(A)
#define TEXT_AS_WRITTEN(A) #A

// sums[64][PASS_WIDTH] = keep * sums + a[64][32 bytes] . b[PASS_WIDTH][32 bytes], laid out as in hopper.cuh.
DEVICE void multiply_add(Accumulator (&sums)[PASS_WIDTH / 2], u64 a, u64 b, int keep) {
  asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %2, 0; wgmma.mma_async.sync.aligned.m64n" TEXT(PASS_WIDTH)
               DEPTH_AND_SUM "." TEXT(X_TYPE) "." TEXT(W_TYPE) " {" JOIN(NAMES_, PASS_WIDTH) "}, %0, %1, keep"
               MODIFIERS "; }"
               : "+l"(a), "+l"(b), "+r"(keep), JOIN(SUMS_, PASS_WIDTH)(SUM_KIND));
}
