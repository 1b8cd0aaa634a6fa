// What a depthwise Conv and its gradient for w share: a thread's tile of outputs, and the walk over the cells under it.
// Defines: IN, CHANNELS_LAST, VECTOR (filters to a thread), GROUP_CHANNELS, HAS_DEPTH, WINDOW_D, WINDOW_H and WINDOW_W
// (the arguments of a Window), BLOCKS (resident on an SM).
#pragma once
#include "conv_window.cuh"

using Sum = decltype(widen(IN{}));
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

  // Takes the tile's place in an image off its number, and leaves the rest in n.
  DEVICE void move_to(const Problem& p, int tile) {
    n = tile;
    left = p.tiles_w.peel(n) * W::TILE, top = p.tiles_h.peel(n) * H::TILE, slice = HAS_DEPTH ? p.slices.peel(n) : 0;
  }
};

constexpr u32 PASSES = GROUP_CHANNELS * D::PASSES * H::PASSES * W::PASSES;

struct Pass {
  int channel, d, h, w;  // within the group, and its first taps

  DEVICE Pass(u32 number) : channel(number % GROUP_CHANNELS) {
    number /= GROUP_CHANNELS;
    w = W::peel_pass(number), h = H::peel_pass(number), d = D::peel_pass(number);
  }
};

using Weights = Sum[H::PASS_TAPS * W::PASS_TAPS][VECTOR];

// Calls add(i, j, tap, v, cell) for each cell that a pass reads for row i and column j of the tile. load_others() runs
// while the first rows of x are on their way.
template <class LoadOthers, class Add>
DEVICE void walk_tile(const IN* x, const Problem& p, const Place& at, const Pass& pass, LoadOthers load_others,
                      Add add) {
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

  load_others();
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
            add(i, j, tap_h * W::PASS_TAPS + tap_w, v, cells[W::cell_under(j, tap_w)][v]);
      }
    }
  }
}
