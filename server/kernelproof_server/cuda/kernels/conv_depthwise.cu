// Conv with one input channel a filter, or a few. A thread keeps weights and a tile of sums in registers, and loads
// each cell under the tile once. Lanes run along the channels, or in channels_first along a row.
//
// It takes one pass for each input channel and each tap along the depth, and cuts a window too large for the registers
// into further passes. If there are several, channels_last weights must come transposed, with the filter fastest.
//
// Defines: those of conv_depthwise.cuh and conv_output.cuh.
#include "conv_depthwise.cuh"
#include "conv_output.cuh"

DEVICE Place own_place(const Problem& p) {
  Place at;
  int tile = blockIdx.x * THREADS + threadIdx.x;
  if (CHANNELS_LAST) {
    int block = blockIdx.x, slot = threadIdx.x;
    const int slots = p.lanes.divide(THREADS);
    at.block_filter = p.filter_blocks.peel(block) * p.lanes.value * VECTOR;
    at.filter = at.block_filter + p.lanes.peel(slot) * VECTOR;
    tile = block * slots + slot, at.active = slot < slots;
  }
  at.move_to(p, tile);
  if (!CHANNELS_LAST) at.filter = p.filters.peel(at.n);
  at.active &= at.n < p.batch && at.filter < p.filters.value;
  return at;
}

using Sums = Sum[H::TILE][W::TILE][VECTOR];

// A filter's taps are contiguous, so a block reads them together and deals them out through shared memory.
template <int COUNT> DEVICE void share_weights(Sum (&own)[COUNT][VECTOR], const IN* weights, int filters, int filter) {
  __shared__ __align__(16) Sum shared[COUNT][33 * VECTOR];
  IN values[(32 * VECTOR * COUNT + THREADS - 1) / THREADS];
#pragma unroll
  for (int i = 0; i < sizeof(values) / sizeof(IN); ++i)
    values[i] = weights[min(i * THREADS + int(threadIdx.x), filters * COUNT - 1)];
#pragma unroll
  for (int i = 0; i < sizeof(values) / sizeof(IN); ++i) {
    const u32 index = i * THREADS + threadIdx.x;
    if (index < filters * COUNT) shared[index % COUNT][index / COUNT] = widen(values[i]);
  }
  __syncthreads();
#pragma unroll
  for (int tap = 0; tap < COUNT; ++tap) memcpy(own[tap], load_pack<VECTOR>(&shared[tap][filter]).at, sizeof(own[tap]));
}

DEVICE void load_weights(Weights& own, const IN* weights, const Problem& p, const Place& at, const Pass& pass) {
  if constexpr (CHANNELS_LAST && ONE_PASS) {
    const int filters = min(p.lanes.value * VECTOR, p.filters.value - at.block_filter);
    share_weights(own, weights + at.block_filter * TAPS, filters, at.filter - at.block_filter);
  } else {
    const int step = CHANNELS_LAST ? GROUP_CHANNELS * p.filters.value : 1;
    const int first_tap = (pass.d * H::TAPS + pass.h) * W::TAPS + pass.w;
    weights += first_tap * step + (CHANNELS_LAST ? pass.channel * p.filters.value + at.filter
                                                 : (at.filter * GROUP_CHANNELS + pass.channel) * TAPS);
#pragma unroll
    for (int tap = 0; tap < H::PASS_TAPS * W::PASS_TAPS; ++tap) {
      const int h = tap / W::PASS_TAPS, w = tap % W::PASS_TAPS;
      const bool real = H::has_tap(pass.h, h) && W::has_tap(pass.w, w);
      const auto pack = load_pack<VECTOR>(weights + (real ? (h * W::TAPS + w) * step : 0));
#pragma unroll
      for (int v = 0; v < VECTOR; ++v) own[tap][v] = widen(pack.at[v]);
    }
  }
}

DEVICE void store_tile(Sums& sums, const Problem& p, const Place& at, const Output& out) {
  Sum bias[VECTOR];
#pragma unroll
  for (int v = 0; v < VECTOR; ++v) bias[v] = out.bias_of<Sum>(at.filter + v);
  const int flat = ((at.n * p.depth().outputs + at.slice) * p.h.outputs + at.top) * p.w.outputs + at.left;
  OUT* corner = out.address(Pixel{at.n, at.slice, at.top, at.left, flat}, at.filter);
  const int step = CHANNELS_LAST ? p.filters.value : 1;
#pragma unroll
  for (int i = 0; i < H::TILE; ++i)
#pragma unroll
    for (int j = 0; j < W::TILE; ++j) {
      const Pixel pixel{at.n, at.slice, at.top + i, at.left + j};
      const bool wanted = (pixel.h < p.h.outputs) & (pixel.w < p.w.outputs);
      if (EPILOGUE_INPUTS > 1 && !wanted) continue;
#pragma unroll
      for (int v = 0; v < VECTOR; ++v) sums[i][j][v] = out.epilogue(sums[i][j][v] + bias[v], pixel, at.filter + v);
      const auto pack = convert_pack<OUT>(sums[i][j]);
      OUT* to = corner + (i * p.w.outputs + j) * step;
      if (wanted) store_pack(to, pack);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
conv_depthwise(const IN* __restrict__ x, const IN* __restrict__ weights, const __grid_constant__ Problem p,
               const __grid_constant__ Output out) {
  const Place at = own_place(p);
  Sums sums = {};
#pragma unroll 1
  for (u32 number = 0; number < PASSES; ++number) {
    const Pass pass(number);
    Weights own;
    walk_tile(
        x, p, at, pass, [&] { load_weights(own, weights, p, at, pass); },
        [&](int i, int j, int tap, int v, Sum cell) { sums[i][j][v] += cell * own[tap][v]; });
  }
  if (at.active) store_tile(sums, p, at, out);
}
