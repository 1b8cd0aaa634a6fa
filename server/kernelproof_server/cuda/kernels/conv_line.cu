// 1-D Conv along contiguous rows, with one input channel a filter, or a few. A warp takes a stretch of one row. Its
// cells and sums pass through shared memory, so that loads and stores coalesce while each lane computes adjacent
// outputs, which share their cells. An odd number of them spreads the lanes over the banks.
// Defines: GROUP_CHANNELS, WINDOW (the arguments of a Window), and those of conv_output.cuh.
#include "conv_output.cuh"
#include "conv_window.cuh"

using W = Window<WINDOW>;

constexpr int WARPS = 4, STRETCH = 32 * W::TILE;
constexpr int CELL_LOADS = (W::origin(31 * W::TILE, 0) + W::REACH + 31) / 32, WEIGHT_LOADS = (W::PASS_TAPS + 31) / 32;

struct Problem {
  int size, before, outputs, batch, channels;
  Divisor group_filters, stretches, filters;
};

struct alignas(16) Staged { Sum weights[32 * WEIGHT_LOADS], cells[32 * CELL_LOADS]; };

// A warp's loads of 32 * LOADS elements of a row, from `first` on. Outside the row they give zeros.
template <int LOADS> struct Loads {
  Cell<1> cells[LOADS];

  DEVICE Loads(const IN* row, int first, int length) {
    first += threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < LOADS; ++i) cells[i].load(row + first + 32 * i, u32(first + 32 * i) < length);
  }

  DEVICE void put(Sum* to) const {
#pragma unroll
    for (int i = 0; i < LOADS; ++i) to[32 * i + threadIdx.x % 32] = cells[i][0];
  }
};

extern "C" __global__ void __launch_bounds__(32 * WARPS)
conv_line(const IN* __restrict__ x, const IN* __restrict__ weights, const __grid_constant__ Problem p,
          const __grid_constant__ Output out) {
  __shared__ Staged of_warps[WARPS];
  Staged& staged = of_warps[threadIdx.x / 32];
  int n = blockIdx.x * WARPS + threadIdx.x / 32;
  const int lane = threadIdx.x % 32, left = p.stretches.peel(n) * STRETCH, filter = p.filters.peel(n);
  if (n >= p.batch) return;
  x += (n * p.channels + p.group_filters.divide(filter) * GROUP_CHANNELS) * p.size;
  weights += filter * GROUP_CHANNELS * W::TAPS;
  const Sum bias = out.bias_of<Sum>(filter);

  Sum sums[W::TILE] = {};
#pragma unroll 1
  for (u32 number = 0; number < GROUP_CHANNELS * W::PASSES; ++number) {
    u32 channel = number;
    const int first_tap = W::peel_pass(channel);
    const Loads<CELL_LOADS> of_x(x + channel * p.size, W::origin(left, first_tap) - p.before, p.size);
    const Loads<WEIGHT_LOADS> of_weights(weights + channel * W::TAPS, first_tap, W::TAPS);
    of_x.put(staged.cells), of_weights.put(staged.weights);
    __syncwarp();
    const Sum* cells = staged.cells + W::origin(lane * W::TILE, 0);
#pragma unroll
    for (int tap = 0; tap < W::PASS_TAPS; ++tap) {
      if (!W::has_tap(first_tap, tap)) break;
#pragma unroll
      for (int j = 0; j < W::TILE; ++j) sums[j] += cells[W::origin(j, tap)] * staged.weights[tap];
    }
    __syncwarp();
  }

#pragma unroll
  for (int j = 0; j < W::TILE; ++j) staged.cells[lane * W::TILE + j] = sums[j] + bias;
  __syncwarp();
  OUT* to = out.y + ((n * p.filters.value + filter) * p.outputs + left + lane);
#pragma unroll
  for (int j = 0; j < W::TILE; ++j) {
    const Pixel at{n, 0, 0, left + 32 * j + lane};
    if (at.w < p.outputs) to[32 * j] = convert<OUT>(out.epilogue(staged.cells[32 * j + lane], at, filter));
  }
}
