// A 16-bit Conv's gradient for w as an implicit GEMM on Hopper, which sums over the pixels. Some warps feed a ring of
// shared memory through TMA, with boxes of 64 pixels by 64 channels, which wgmma transposes. Each warpgroup multiplies
// one box of dy by LOADS boxes of x, each for a tap and 64 channels.
//
// At stride 1, neighbouring taps of a row read the same pixels, shifted. So one box of x, with a halo, can serve SLIDE
// taps. Each row of dy then ends in as many zeros as the halo has pixels.
//
// A pointwise Conv is read straight from channels_first, where a step takes 64 pixels of one image, not transposed.
//
// Defines: PLANAR (for that), NDIM, FILTER_GROUPS and COLUMN_GROUPS (warpgroups along each side of a tile), LOADS,
// SLIDE (one of the two is 1), and those of weight_grad.cuh.
#include "hopper.cuh"
#include "pixel_grid.cuh"
#include "weight_grad.cuh"

constexpr int CONSUMERS = 128 * FILTER_GROUPS * COLUMN_GROUPS, TILE_LOADS = COLUMN_GROUPS * LOADS;
constexpr int SIDE = 64, ROW_BYTES = 128, BOX_BYTES = SIDE * ROW_BYTES;
constexpr int PRODUCERS = 3;  // One warp would take longer to issue a step's loads than wgmma to use them.

struct Axis { int stride, dilation, before; };
struct Problem {
  PixelGrid grid;
  Axis d, h, w;
  int steps, slice_steps, loads, stages, x_bytes, x_pitch;
  int dy_channels, x_channels;  // of a bundle, with padding
  Divisor filter_tiles, column_tiles, channel_boxes, taps_w, taps_h;
  Slices slices;
};

struct Tile {
  int bundle, first_filter, first_load, first_step, steps;

  DEVICE Tile(const Problem& p) : bundle(blockIdx.x), first_step(blockIdx.y * p.slice_steps) {
    first_filter = p.filter_tiles.peel(bundle) * FILTER_GROUPS * SIDE;
    first_load = p.column_tiles.peel(bundle) * TILE_LOADS;
    steps = min(p.slice_steps, p.steps - first_step);
  }
};

struct Load {
  int channel, tap;  // the first of each

  DEVICE Load(const Problem& p, int number) { channel = p.channel_boxes.peel(number) * SIDE, tap = number * SLIDE; }
};

DEVICE void produce(const TensorMap& x_map, const TensorMap& dy_map, const Problem& p, const Tile& tile, Ring ring,
                    int producer) {
  const int loads = min(TILE_LOADS, p.loads - tile.first_load);
  int channels[TILE_LOADS];
  int3 shifts[TILE_LOADS];
#pragma unroll
  for (int i = 0; i < TILE_LOADS; ++i) {
    Load load(p, tile.first_load + i);
    const int w = p.taps_w.peel(load.tap), h = p.taps_h.peel(load.tap);
    channels[i] = tile.bundle * p.x_channels + load.channel;
    shifts[i] = {w * p.w.dilation, h * p.h.dilation, load.tap * p.d.dilation};
  }
  const int filter = tile.bundle * p.dy_channels + tile.first_filter;
  ring.stage = producer;
  for (int step = producer; step < tile.steps; step += PRODUCERS, ring.advance(PRODUCERS)) {
    const Pixel at = p.grid((tile.first_step + step) * SIDE);
    const int3 origin{at.w * p.w.stride - p.w.before, at.h * p.h.stride - p.h.before, at.d * p.d.stride - p.d.before};
    ring.claim(FILTER_GROUPS * BOX_BYTES + loads * p.x_bytes);
    const auto load = [&](u32 to, const TensorMap& map, int channel, int3 start, int3 shift) {
      if (PLANAR) load_box(to, map, ring.full(), at.w, channel, at.n);
      else load_pixels<NDIM>(to, map, ring.full(), channel, start, at.n, shift);
    };
#pragma unroll
    for (int i = 0; i < FILTER_GROUPS; ++i)
      load(ring.buffer() + i * BOX_BYTES, dy_map, filter + i * SIDE, {at.w, at.h, at.d}, {0, 0, 0});
    const u32 x = ring.buffer() + FILTER_GROUPS * BOX_BYTES;
#pragma unroll
    for (int i = 0; i < TILE_LOADS; ++i)
      if (i < loads) load(x + i * p.x_pitch, x_map, channels[i], origin, shifts[i]);
  }
}

DEVICE void consume(Sum* slices, const Problem& p, const Tile& tile, Ring ring) {
  const int warpgroup = __shfl_sync(FULL_WARP, threadIdx.x / 128, 0);
  const int own_filters = warpgroup % FILTER_GROUPS, own_load = warpgroup / FILTER_GROUPS * LOADS;
  const int next_box = PLANAR ? 16 : SLIDE > 1 ? p.w.dilation * ROW_BYTES : BOX_BYTES;
  constexpr int ADVANCE = PLANAR ? 2 : ROW_BYTES;  // A descriptor counts in 16 bytes, and one wgmma takes 16 pixels.
  float sums[LOADS * SLIDE * SIDE / 2];
  Barrier used{};  // It is released one step late, when the wgmma that reads it has finished.
  for (int step = 0; step < tile.steps; ++step, ring.advance()) {
    ring.full().await(ring.parity);
    const u64 a = matrix_at<ROW_BYTES>(ring.buffer() + own_filters * BOX_BYTES, PLANAR ? 16 : BOX_BYTES);
    const u64 b = matrix_at<ROW_BYTES>(ring.buffer() + FILTER_GROUPS * BOX_BYTES + own_load * p.x_pitch, next_box);
    begin_wgmma();
#pragma unroll
    for (int k = 0; k < SIDE / 16; ++k) wgmma<IN, !PLANAR, !PLANAR>(sums, a + ADVANCE * k, b + ADVANCE * k, step || k);
    commit_wgmma();
    await_wgmma<1>();
    if (step && threadIdx.x % 32 == 0) used.arrive();
    used = ring.empty();
  }
  await_wgmma<0>();
  pin(sums);

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const FilterSums to(slices, p.slices, tile.bundle, tile.first_filter + own_filters * SIDE + own_row() + 8 * half);
#pragma unroll
    for (int box = 0; box < LOADS * SLIDE; ++box) {
      const int number = tile.first_load + own_load + box / SLIDE;
      if (number >= p.loads) break;
      const Load load(p, number);
#pragma unroll
      for (int i = 0; i < SIDE / 8; ++i) {
        const float* pair = sums + box * SIDE / 2 + 4 * i + 2 * half;
        to.store<2>(load.tap + box % SLIDE, load.channel + 8 * i + threadIdx.x % 4 * 2, {pair[0], pair[1]});
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(CONSUMERS + 32 * PRODUCERS, 1)
weight_grad_wgmma(const __grid_constant__ TensorMap x_map, const __grid_constant__ TensorMap dy_map, Sum* slices,
                  const __grid_constant__ Problem p) {
  extern __shared__ __align__(1024) char shared[];
  const int stage_bytes = FILTER_GROUPS * BOX_BYTES + TILE_LOADS * p.x_pitch;
  const Ring ring{shared_address(shared), shared_address(shared) + p.stages * stage_bytes, p.stages, stage_bytes};
  if (threadIdx.x == CONSUMERS) prefetch(x_map), prefetch(dy_map);
  ring.init(CONSUMERS / 32);
  __syncthreads();
  const Tile tile(p);
  const int producer = __shfl_sync(FULL_WARP, int(threadIdx.x) / 32 - CONSUMERS / 32, 0);
  if (producer < 0) consume(slices, p, tile, ring);
  else if (threadIdx.x % 32 == 0) produce(x_map, dy_map, p, tile, ring, producer);
}
