// Asynchronous copies and warp-level tensor-core instructions of sm_80 and later.
#pragma once
#include "common.cuh"

// Copies 16 bytes, or writes 16 zeros and reads nothing.
DEVICE void copy_async(u32 to, const void* from, bool real) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(real ? 16 : 0) : "memory");
}
DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> DEVICE void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }

// Calls add(stage) for each step in [first, end), while loader.load(step, stage) fills the other stages of a ring.
template <int DEPTH, int STAGE_BYTES, class Loader, class Add>
DEVICE void run_pipeline(const char* ring, int first, int end, const Loader& loader, Add add) {
  for (int step = 0; step < DEPTH - 1; ++step) {
    if (first + step < end) loader.load(first + step, shared_address(ring) + step * STAGE_BYTES);
    commit_copies();
  }
  for (int step = first, reading = 0, writing = (DEPTH - 1) * STAGE_BYTES; step < end; ++step) {
    await_copies<DEPTH - 2>();
    __syncthreads();
    if (step + DEPTH - 1 < end) loader.load(step + DEPTH - 1, shared_address(ring) + writing);
    commit_copies();
    add(ring + reading);
    writing = reading;
    reading = reading == (DEPTH - 1) * STAGE_BYTES ? 0 : reading + STAGE_BYTES;
  }
}

// Tensor cores would cut a float32 operand to TF32, which biases every sum toward zero. This rounds it.
template <class T> DEVICE u32 as_operand(u32 bits) {
#if __CUDA_ARCH__ >= 900  // This is one instruction, and the other is three.
  if constexpr (is_same<T, float>) asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#else
  if constexpr (is_same<T, float>) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#endif
  return bits;
}

// Matrices of 8 rows by 16 bytes. Lane 8 m + r gives the address of row r of matrix m.
template <class T, int COUNT> DEVICE void load_matrices(u32 (&r)[COUNT], u32 row) {
  if constexpr (COUNT == 4) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(row) : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(r[0]), "=r"(r[1])
                 : "r"(row)
                 : "memory");
  }
#pragma unroll
  for (int i = 0; i < COUNT; ++i) r[i] = as_operand<T>(r[i]);
}

// Four matrices of 16-bit values, each transposed.
DEVICE void load_transposed(u32 (&r)[4], u32 row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(row) : "memory");
}

// sums[16][8] += a[16][32 bytes] . b[8][32 bytes]. Lane 4 g + t holds rows g and g + 8 of columns 2 t and 2 t + 1.
template <class T> DEVICE void mma(float (&sums)[4], const u32 (&a)[4], const u32 (&b)[2]) {
#define MMA(SHAPE, TYPE)                                                                                      \
  asm("mma.sync.aligned." SHAPE ".row.col.f32." TYPE "." TYPE ".f32 "                                         \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                       \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                            \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (is_same<T, f16>) MMA("m16n8k16", "f16");
  else if constexpr (is_same<T, bf16>) MMA("m16n8k16", "bf16");
  else MMA("m16n8k8", "tf32");
#undef MMA
}
