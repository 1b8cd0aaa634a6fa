// Adds up the tiles of blocks that have each summed a slice of the terms. blockIdx.x is the tile, and .y the slice.
#pragma once
#include "common.cuh"

struct Slices {
  float4* tiles;
  u32* arrivals;  // for each tile, at first 0

  // True for the block that arrives last, whose `sums` then hold the whole. It adds the slices in their own order,
  // so the result does not depend on which block that is.
  template <int FLOATS, int THREADS> DEVICE bool gather(float* sums) const {
    constexpr int RUNS = FLOATS / 4, OWN = (RUNS + THREADS - 1) / THREADS;
    float4 *const own = reinterpret_cast<float4*>(sums), *const all = tiles + i64(blockIdx.x) * gridDim.y * RUNS;
    for (int run = threadIdx.x; run < RUNS; run += THREADS) __stcg(all + blockIdx.y * RUNS + run, own[run]);
    __threadfence();
    __syncthreads();
    if (!__syncthreads_or(threadIdx.x == 0 && atomicAdd(arrivals + blockIdx.x, 1) == gridDim.y - 1)) return false;
    __threadfence();
    float4 totals[OWN] = {};
#pragma unroll 2
    for (int slice = 0; slice < gridDim.y; ++slice) {
#pragma unroll
      for (int i = 0; i < OWN; ++i) {
        const float4 part = __ldcg(all + slice * RUNS + min(i * THREADS + int(threadIdx.x), RUNS - 1));
        totals[i].x += part.x, totals[i].y += part.y, totals[i].z += part.z, totals[i].w += part.w;
      }
    }
#pragma unroll
    for (int i = 0; i < OWN; ++i)
      if (i * THREADS + threadIdx.x < RUNS) own[i * THREADS + threadIdx.x] = totals[i];
    __syncthreads();
    return true;
  }
};
