// Conv in 1-D or 2-D with one input channel a filter. A thread keeps its filters' weights and a tile of sums in
// registers, and loads each cell under the tile once. Lanes run along the channels, or in channels_first along a row.
// Defines: IN, VECTOR (channels a thread), TILE_, TAPS_, STRIDE_ and DILATION_ of H and W, BLOCKS (resident
// on an SM), and those of conv_output.cuh.
#include "conv_output.cuh"

constexpr int THREADS = 128, TAPS = TAPS_H * TAPS_W;
constexpr int SPAN_H = (TILE_H - 1) * STRIDE_H + (TAPS_H - 1) * DILATION_H + 1;
constexpr int SPAN_W = (TILE_W - 1) * STRIDE_W + (TAPS_W - 1) * DILATION_W + 1;
// Rows whose loads are in flight while the weights arrive, and then ahead of the arithmetic.
constexpr int ROWS_AHEAD = 1 + 40 / (SPAN_W * ((sizeof(IN) * VECTOR + 3) / 4));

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
  IN values[(32 * VECTOR * TAPS + THREADS - 1) / THREADS];
#pragma unroll
  for (int i = 0; i < sizeof(values) / sizeof(IN); ++i)
    values[i] = weights[first * TAPS + min(i * THREADS + int(threadIdx.x), count * TAPS - 1)];
#pragma unroll
  for (int i = 0; i < sizeof(values) / sizeof(IN); ++i) {
    const u32 index = i * THREADS + threadIdx.x;
    if (index < count * TAPS) shared[index % TAPS][index / TAPS] = widen(values[i]);
  }
  __syncthreads();
#pragma unroll
  for (int tap = 0; tap < TAPS; ++tap) memcpy(own[tap], load_pack<VECTOR>(&shared[tap][lane * VECTOR]).at, 4 * VECTOR);
}

// VECTOR channels of one cell, kept as raw words until they are used: unpacking at the load would wait for it.
struct Cell {
  static constexpr int BYTES = sizeof(IN) * VECTOR;
  u32 words[4];

  DEVICE void load(const char* from, bool real) {
#define LOAD(TYPE, TO)                                                                                          \
  asm("{ .reg .pred real; setp.ne.b32 real, %5, 0; mov.b32 %0, 0; mov.b32 %1, 0; mov.b32 %2, 0; mov.b32 %3, 0;" \
      "@real ld.global.nc." TYPE " " TO ", [%4]; }"                                                             \
      : "=&r"(words[0]), "=&r"(words[1]), "=&r"(words[2]), "=&r"(words[3]) : "l"(from), "r"(int(real)))
    if constexpr (BYTES == 2) LOAD("u16", "%0");
    else if constexpr (BYTES == 4) LOAD("u32", "%0");
    else if constexpr (BYTES == 8) LOAD("v2.u32", "{%0, %1}");
    else LOAD("v4.u32", "{%0, %1, %2, %3}");
  }

  DEVICE float operator[](int v) const {
    IN values[16 / sizeof(IN)];
    memcpy(values, words, 16);
    return widen(values[v]);
  }
};

// Which tap, if any, joins output `output` of the tile to cell `cell` under it.
template <int COUNT, int STRIDE, int DILATION> DEVICE constexpr int tap_between(int output, int cell) {
  const int distance = cell - output * STRIDE;
  return distance >= 0 && distance % DILATION == 0 && distance / DILATION < COUNT ? distance / DILATION : -1;
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
conv_depthwise(const IN* __restrict__ x, const IN* __restrict__ weights, const __grid_constant__ Problem p,
               const __grid_constant__ Output out) {
  int n = blockIdx.x * THREADS + threadIdx.x, first = 0, lane = 0;
  bool active = true;
  if (CHANNELS_LAST) {
    int block = blockIdx.x, slot = threadIdx.x;
    const int slots = p.lanes.divide(THREADS);
    first = p.filter_blocks.peel(block) * p.lanes.value * VECTOR, lane = p.lanes.peel(slot);
    n = block * slots + slot, active = slot < slots;
  }
  const int left = p.tiles_w.peel(n) * TILE_W, top = p.tiles_h.peel(n) * TILE_H;
  const int filter = CHANNELS_LAST ? first + lane * VECTOR : p.filters.peel(n);
  active &= n < p.batch && filter < p.filters.value;

  const int channel = p.multiplier.divide(filter), plane = p.h.size * p.w.size, step = CHANNELS_LAST ? p.channels : 1;
  const int first_h = top * STRIDE_H - p.h.before, first_w = left * STRIDE_W - p.w.before;
  const int corner_offset =
      n * p.channels * plane + channel * (CHANNELS_LAST ? 1 : plane) + (first_h * p.w.size + first_w) * step;
  const int cell_bytes = step * sizeof(IN);
  Cell rows[SPAN_H][SPAN_W];
  auto load_row = [&](int h) {
    const char* row = reinterpret_cast<const char*>(x + (corner_offset + h * p.w.size * step));
    const u32 width = active && u32(first_h + h) < p.h.size ? p.w.size : 0;
#pragma unroll
    for (int w = 0; w < SPAN_W; ++w) rows[h][w].load(row + u64(u32(w * cell_bytes)), u32(first_w + w) < width);
  };
#pragma unroll
  for (int h = 0; h < min(ROWS_AHEAD, SPAN_H); ++h) load_row(h);

  Weights own;
  if (CHANNELS_LAST) {
    share_weights(own, weights, first, min(p.lanes.value * VECTOR, p.filters.value - first), lane);
  } else {
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) own[tap][0] = widen(weights[filter * TAPS + tap]);
  }
  if (!active) return;

  float sums[TILE_H][TILE_W][VECTOR] = {};
#pragma unroll
  for (int h = 0; h < SPAN_H; ++h) {
    if (h + ROWS_AHEAD < SPAN_H) load_row(h + ROWS_AHEAD);
    float cells[SPAN_W][VECTOR];
#pragma unroll
    for (int w = 0; w < SPAN_W; ++w)
#pragma unroll
      for (int v = 0; v < VECTOR; ++v) cells[w][v] = rows[h][w][v];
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
      const bool wanted = (top + i < p.h.outputs) & (left + j < p.w.outputs);
      if (EPILOGUE_INPUTS > 1 && !wanted) continue;
#pragma unroll
      for (int v = 0; v < VECTOR; ++v)
        sums[i][j][v] = out.epilogue(sums[i][j][v] + bias[v], Pixel{n, 0, top + i, left + j}, filter + v);
      const auto pack = convert_pack<OUT>(sums[i][j]);
      OUT* to = corner + (i * p.w.outputs + j) * out_step;
      if (wanted) store_pack(to, pack);
    }
}
