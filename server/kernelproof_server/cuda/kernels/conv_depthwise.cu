// Conv in 1-D or 2-D with one input channel a filter. A thread keeps its filters' weights and a tile of sums in
// registers, and loads each cell under the tile once. Lanes run along the channels, or in channels_first along a row.
// Defines: IN, VECTOR (channels a thread), TILE_, TAPS_, STRIDE_ and DILATION_ of H and W, and those of conv_output.cuh.
#include "conv_output.cuh"

constexpr int THREADS = 128, TAPS = TAPS_H * TAPS_W;
constexpr int SPAN_H = (TILE_H - 1) * STRIDE_H + (TAPS_H - 1) * DILATION_H + 1;
constexpr int SPAN_W = (TILE_W - 1) * STRIDE_W + (TAPS_W - 1) * DILATION_W + 1;

struct Axis { int size, before, outputs; };
struct Problem {
  Axis h, w;
  int batch, channels;
  Divisor multiplier, tiles_w, tiles_h, filters, lanes, filter_blocks;
};

using Weights = float[TAPS][VECTOR];

// A filter's taps are contiguous, so a block reads them together and deals them out through shared memory.
DEVICE void share_weights(Weights& own, const IN* weights, int first, int count, int lane) {
  __shared__ __align__(16) float shared[TAPS][33 * VECTOR];
  for (int i = threadIdx.x; i < count * TAPS; i += THREADS) shared[i % TAPS][i / TAPS] = widen(weights[first * TAPS + i]);
  __syncthreads();
#pragma unroll
  for (int tap = 0; tap < TAPS; ++tap) memcpy(own[tap], load_pack<VECTOR>(&shared[tap][lane * VECTOR]).at, 4 * VECTOR);
}

// Which tap, if any, joins output `output` of the tile to cell `cell` under it.
template <int COUNT, int STRIDE, int DILATION> DEVICE constexpr int tap_between(int output, int cell) {
  const int distance = cell - output * STRIDE;
  return distance >= 0 && distance % DILATION == 0 && distance / DILATION < COUNT ? distance / DILATION : -1;
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
conv_depthwise(const IN* __restrict__ x, const IN* __restrict__ weights, const __grid_constant__ Problem p,
               const __grid_constant__ Output out) {
  Weights own;
  int n, filter;
  if (CHANNELS_LAST) {
    int block = blockIdx.x, slot = threadIdx.x;
    const int width = p.lanes.value * VECTOR, first = p.filter_blocks.peel(block) * width, lane = p.lanes.peel(slot);
    share_weights(own, weights, first, min(width, p.filters.value - first), lane);
    const int slots = p.lanes.divide(THREADS);
    n = block * slots + slot, filter = first + lane * VECTOR;
    if (slot >= slots || filter >= p.filters.value) return;
  } else {
    n = blockIdx.x * THREADS + threadIdx.x;
  }
  const int left = p.tiles_w.peel(n) * TILE_W, top = p.tiles_h.peel(n) * TILE_H;
  if (!CHANNELS_LAST) filter = p.filters.peel(n);
  if (n >= p.batch) return;
  if (!CHANNELS_LAST) {
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) own[tap][0] = widen(weights[filter * TAPS + tap]);
  }

  const int channel = p.multiplier.divide(filter), plane = p.h.size * p.w.size, step = CHANNELS_LAST ? p.channels : 1;
  const int first_h = top * STRIDE_H - p.h.before, first_w = left * STRIDE_W - p.w.before;
  x += n * p.channels * plane + channel * (CHANNELS_LAST ? 1 : plane) + (first_h * p.w.size + first_w) * step;
  float sums[TILE_H][TILE_W][VECTOR] = {};
#pragma unroll
  for (int h = 0; h < SPAN_H; ++h, x += p.w.size * step) {
    float cells[SPAN_W][VECTOR];
#pragma unroll
    for (int w = 0; w < SPAN_W; ++w) {
      Pack<IN, VECTOR> pack = {};
      if ((u32(first_h + h) < p.h.size) & (u32(first_w + w) < p.w.size)) pack = load_pack<VECTOR>(x + w * step);
#pragma unroll
      for (int v = 0; v < VECTOR; ++v) cells[w][v] = widen(pack.at[v]);
    }
#pragma unroll
    for (int i = 0; i < TILE_H; ++i) {
      const int tap_h = tap_between<TAPS_H, STRIDE_H, DILATION_H>(i, h);
      if (tap_h < 0) continue;
#pragma unroll
      for (int tap_w = 0; tap_w < TAPS_W; ++tap_w)
#pragma unroll
        for (int j = 0; j < TILE_W; ++j)
#pragma unroll
          for (int v = 0; v < VECTOR; ++v)
            sums[i][j][v] += cells[j * STRIDE_W + tap_w * DILATION_W][v] * own[tap_h * TAPS_W + tap_w][v];
    }
  }

  float bias[VECTOR];
#pragma unroll
  for (int v = 0; v < VECTOR; ++v) bias[v] = out.bias_of<float>(filter + v);
  OUT* corner = out.address(Pixel{n, 0, top, left, (n * p.h.outputs + top) * p.w.outputs + left}, filter);
  const int out_step = CHANNELS_LAST ? p.filters.value : 1;
#pragma unroll
  for (int i = 0; i < TILE_H; ++i)
#pragma unroll
    for (int j = 0; j < TILE_W; ++j) {
      if (top + i >= p.h.outputs || left + j >= p.w.outputs) continue;
#pragma unroll
      for (int v = 0; v < VECTOR; ++v)
        sums[i][j][v] = out.epilogue(sums[i][j][v] + bias[v], Pixel{n, 0, top + i, left + j}, filter + v);
      store_pack(corner + (i * p.w.outputs + j) * out_step, convert_pack<OUT>(sums[i][j]));
    }
}
