// Conv with one input channel a filter, or a few. A thread keeps weights and a tile of sums in registers, and loads
// each cell under the tile once. Lanes run along the channels, or in channels_first along a row.
//
// It takes one pass for each input channel and each tap along the depth, and cuts a window too large for the registers
// into further passes. If there are several, channels_last weights must come transposed, with the filter fastest.
//
// Defines: VECTOR (filters to a thread), GROUP_CHANNELS, HAS_DEPTH, WINDOW_D, WINDOW_H and WINDOW_W (the arguments of a
// Window), BLOCKS (resident on an SM), and those of conv_output.cuh.
#include "conv_output.cuh"
#include "conv_window.cuh"

using D = Window<WINDOW_D>;
using H = Window<WINDOW_H>;
using W = Window<WINDOW_W>;

constexpr int THREADS = 128, TAPS = D::TAPS * H::TAPS * W::TAPS;
constexpr bool ONE_PASS = GROUP_CHANNELS * TAPS == H::PASS_TAPS * W::PASS_TAPS;
// Rows whose loads are in flight while the weights arrive, and then ahead of the arithmetic.
constexpr int ROWS_AHEAD = 1 + 40 / (W::CELLS * ((sizeof(IN) * VECTOR + 3) / 4));

struct Axis { int size, before, outputs; };
struct Problem {
  Axis d, h, w;
  int batch, channels;
  Divisor group_filters, tiles_w, tiles_h, slices, filters, lanes, filter_blocks;

  DEVICE Axis depth() const { return HAS_DEPTH ? d : Axis{1, 0, 1}; }
};

// A thread's tile of outputs.
struct Place {
  int n, slice, top, left, filter;
  int block_filter = 0;  // the first of its block, in channels_last
  bool active = true;

  DEVICE Place(const Problem& p) : n(blockIdx.x * THREADS + threadIdx.x) {
    if (CHANNELS_LAST) {
      int block = blockIdx.x, slot = threadIdx.x;
      const int slots = p.lanes.divide(THREADS);
      block_filter = p.filter_blocks.peel(block) * p.lanes.value * VECTOR;
      filter = block_filter + p.lanes.peel(slot) * VECTOR;
      n = block * slots + slot, active = slot < slots;
    }
    left = p.tiles_w.peel(n) * W::TILE, top = p.tiles_h.peel(n) * H::TILE, slice = HAS_DEPTH ? p.slices.peel(n) : 0;
    if (!CHANNELS_LAST) filter = p.filters.peel(n);
    active &= n < p.batch && filter < p.filters.value;
  }
};

struct Pass { int channel, d, h, w; };  // within the group, and its first taps

using Weights = Sum[H::PASS_TAPS * W::PASS_TAPS][VECTOR];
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

DEVICE void add_pass(Sums& sums, const IN* x, const IN* weights, const Problem& p, const Place& at, const Pass& pass) {
  const int d = D::origin(at.slice, pass.d) - p.depth().before;
  const int first_h = H::origin(at.top, pass.h) - p.h.before, first_w = W::origin(at.left, pass.w) - p.w.before;
  const bool in_slice = at.active && u32(d) < p.depth().size;
  if (!ONE_PASS && !in_slice) return;

  const int channel = p.group_filters.divide(at.filter) * GROUP_CHANNELS + pass.channel;
  const int image = p.depth().size * p.h.size * p.w.size, step = CHANNELS_LAST ? p.channels : 1;
  const int corner = at.n * p.channels * image + channel * (CHANNELS_LAST ? 1 : image) +
                     ((d * p.h.size + first_h) * p.w.size + first_w) * step;
  const int cell_bytes = step * sizeof(IN);
  Cell<VECTOR> rows[H::CELLS][W::CELLS];
  auto load_row = [&](int h) {
    const char* row = reinterpret_cast<const char*>(x + (corner + H::distance(h) * p.w.size * step));
    const u32 width = in_slice && u32(first_h + H::distance(h)) < p.h.size ? p.w.size : 0;
#pragma unroll
    for (int w = 0; w < W::CELLS; ++w)
      rows[h][w].load(row + u64(u32(W::distance(w) * cell_bytes)), u32(first_w + W::distance(w)) < width);
  };
#pragma unroll
  for (int h = 0; h < min(ROWS_AHEAD, H::CELLS); ++h) load_row(h);

  Weights own;
  load_weights(own, weights, p, at, pass);
  if (!at.active) return;

#pragma unroll
  for (int h = 0; h < H::CELLS; ++h) {
    if (h + ROWS_AHEAD < H::CELLS) load_row(h + ROWS_AHEAD);
    Sum cells[W::CELLS][VECTOR];
#pragma unroll
    for (int w = 0; w < W::CELLS; ++w)
#pragma unroll
      for (int v = 0; v < VECTOR; ++v) cells[w][v] = rows[h][w][v];
#pragma unroll
    for (int i = 0; i < H::TILE; ++i) {
      const int tap_h = H::tap_between(i, h);
      if (tap_h < 0) continue;
#pragma unroll
      for (int tap_w = 0; tap_w < W::PASS_TAPS; ++tap_w) {
        if (!H::has_tap(pass.h, tap_h) || !W::has_tap(pass.w, tap_w)) continue;
#pragma unroll
        for (int j = 0; j < W::TILE; ++j)
#pragma unroll
          for (int v = 0; v < VECTOR; ++v)
            sums[i][j][v] += cells[W::cell_under(j, tap_w)][v] * own[tap_h * W::PASS_TAPS + tap_w][v];
      }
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
  const Place at(p);
  Sums sums = {};
#pragma unroll 1
  for (u32 number = 0; number < GROUP_CHANNELS * D::PASSES * H::PASSES * W::PASSES; ++number) {
    u32 rest = number / GROUP_CHANNELS;
    const int w = W::peel_pass(rest), h = H::peel_pass(rest), d = D::peel_pass(rest);
    add_pass(sums, x, weights, p, at, {int(number % GROUP_CHANNELS), d, h, w});
  }
  if (at.active) store_tile(sums, p, at, out);
}
