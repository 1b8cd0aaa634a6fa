// A team of threads that shares one row. A block is a whole number of teams, and all its threads must reduce together.
// Defines: THREADS, TEAM (a power of two), SPACING (from one member to the next, in threads; a power of two up to 32).
#pragma once
#include "common.cuh"

constexpr int TEAM_SPAN = TEAM * SPACING;  // These threads hold SPACING interleaved teams.

DEVICE int team_member() { return threadIdx.x % TEAM_SPAN / SPACING; }
DEVICE int team_in_block() { return threadIdx.x / TEAM_SPAN * SPACING + threadIdx.x % SPACING; }

template <int SPAN, class Real, class Merge> DEVICE Real reduce_lanes(Real value, Merge merge) {
#pragma unroll
  for (int offset = SPACING; offset < SPAN; offset *= 2) value = merge(value, __shfl_xor_sync(FULL_WARP, value, offset));
  return value;
}

// Gives every member the same result. Each type of `Merge` has shared memory of its own, so a thread that uses each
// only once needs no second barrier.
template <class Real, class Merge> DEVICE Real reduce_team(Real value, Real neutral, Merge merge) {
  value = reduce_lanes<(TEAM_SPAN < 32 ? TEAM_SPAN : 32)>(value, merge);
  if constexpr (TEAM_SPAN > 32) {
    constexpr int SLOTS = (TEAM_SPAN + 31) / 32 * SPACING;
    __shared__ Real of_warps[THREADS / TEAM_SPAN][SLOTS];
    Real* slots = of_warps[threadIdx.x / TEAM_SPAN];
    const int lane = threadIdx.x % 32;
    if (lane < SPACING) slots[threadIdx.x % TEAM_SPAN / 32 * SPACING + lane] = value;
    __syncthreads();
    value = neutral;
#pragma unroll
    for (int slot = lane % SLOTS; slot < SLOTS; slot += 32) value = merge(value, slots[slot]);
    value = reduce_lanes<(SLOTS < 32 ? SLOTS : 32)>(value, merge);
  }
  return value;
}
