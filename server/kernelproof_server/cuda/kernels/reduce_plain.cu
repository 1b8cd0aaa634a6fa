// Reduces any axes. A team of threads shares the terms of one output.
// Defines: those of pool_team.cuh; RANK (the most axes on either side), PLACES (whether the output is the indices).
#include "pool_team.cuh"

// The kept axes, or the reduced ones, from the fastest to the slowest.
struct Axes {
  i64 count, sizes[RANK], strides[RANK];

  DEVICE i64 offset(i64 number) const {
    i64 total = 0;
#pragma unroll
    for (int axis = 0; axis < RANK - 1; ++axis) total += number % sizes[axis] * strides[axis], number /= sizes[axis];
    return total + number * strides[RANK - 1];
  }
};

template <class P> DEVICE OUT result_of(const P& reduced, i64 count) {
  if constexpr (PLACES) return reduced.index;
  else return convert<OUT>(reduced.value(Total(count)));
}

extern "C" __global__ void __launch_bounds__(THREADS)
reduce(const IN* __restrict__ x, OUT* out, Axes outputs, Axes terms, int team) {
  const Seat seat(team, true);
  const int teams = THREADS / team;
  for (i64 first = i64(blockIdx.x) * teams; first < outputs.count; first += i64(gridDim.x) * teams) {
    const i64 output = first + threadIdx.x / team;
    Partial reduced[] = {Partial::none(0)};
    if (output < outputs.count) {
      const IN* from = x + outputs.offset(output);
      for (i64 term = seat.member; term < terms.count; term += team)
        reduced[0].append(Partial::of(from[terms.offset(term)], term));
    }
    seat.merge(reduced);
    if (output < outputs.count && seat.member == 0) out[output] = result_of(reduced[0], terms.count);
    __syncthreads();  // The next merge uses the same shared memory.
  }
}
