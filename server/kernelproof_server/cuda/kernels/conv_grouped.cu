// Conv in 1-D or 2-D with many small groups, on tensor cores. A block holds a patch of x for 64 channels in shared
// memory, so x is read in whole lines, and once.
// Defines: IN, GROUP (channels in a group, and filters too), and those of conv_output.cuh.
#include "ampere.cuh"
#include "conv_output.cuh"

constexpr int THREADS = 256, PIXELS = 128, CHANNELS = 64;
constexpr int CHUNK = 16 / sizeof(IN), PIXEL_CHUNKS = CHANNELS / CHUNK, PITCH = 16 * (PIXEL_CHUNKS + 1);
// A warp takes a bundle of channels: one group, or as many as fill mma's eight columns.
constexpr int BUNDLE = GROUP < 8 ? 8 : GROUP, BUNDLES = CHANNELS / BUNDLE, TAP_CHUNKS = BUNDLE / CHUNK;
constexpr int COLUMN_TILES = BUNDLE / 8, ROW_TILES = PIXELS / 16 / COLUMN_TILES;

struct Axis { int size, taps, stride, dilation, before, outputs; };
struct Problem {
  Axis h, w;
  int channels, tile_height, patch_pixels;
  Divisor tile_width, patch_width, taps_w, channel_tiles, tiles_w, tiles_h;
};

// The channel, within its bundle, of this lane's part of a chunk of the sum.
DEVICE int lane_channel(int chunk) { return chunk % TAP_CHUNKS * CHUNK + threadIdx.x % 4 * (CHUNK / 4); }

DEVICE void load_weights(u32 (&b)[COLUMN_TILES][2], const IN* weights, int taps, int step) {
#pragma unroll
  for (int j = 0; j < COLUMN_TILES; ++j)
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int chunk = 2 * step + half, tap = chunk / TAP_CHUNKS, channel = lane_channel(chunk);
      const int filter = 8 * j + threadIdx.x % 32 / 4;
      const IN* from = weights + (filter * taps + tap) * GROUP + channel % GROUP;
      b[j][half] = tap < taps && channel / GROUP == filter / GROUP ? *reinterpret_cast<const u32*>(from) : 0;
    }
}

// An mma in which no value reaches the sums of another group.
DEVICE void add_by_group(float (&sums)[4], const u32 (&a)[4], const u32 (&b)[2]) {
#pragma unroll
  for (int group = 0; group < BUNDLE / GROUP; ++group) {
    u32 own[4];
    float added[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) own[i] = lane_channel(i / 2) / GROUP == group ? a[i] : 0, added[i] = sums[i];
    mma<IN>(added, own, b);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] = threadIdx.x % 4 * 2 / GROUP == group ? added[i] : sums[i];
  }
}

using Sums = float[ROW_TILES][COLUMN_TILES][4];

// `rows` are where this lane's pixels lie in the patch, and `next` holds the weights of the first step.
template <bool BY_GROUP>
DEVICE void sum_taps(Sums& sums, const Problem& p, const u32 (&rows)[ROW_TILES], const IN* weights, int taps,
                     u32 (&next)[COLUMN_TILES][2]) {
  const int lane = threadIdx.x % 32, chunks = taps * TAP_CHUNKS;
#pragma unroll
  for (int i = 0; i < sizeof(Sums) / sizeof(float); ++i) sums[i / 4 / COLUMN_TILES][i / 4 % COLUMN_TILES][i % 4] = 0;
  for (int step = 0; 2 * step < chunks; ++step) {
    u32 b[COLUMN_TILES][2];
#pragma unroll
    for (int j = 0; j < COLUMN_TILES; ++j) b[j][0] = as_operand<IN>(next[j][0]), b[j][1] = as_operand<IN>(next[j][1]);
    load_weights(next, weights, taps, step + 1);
    const int chunk = min(2 * step + lane / 16, chunks - 1);
    int h = chunk / TAP_CHUNKS;
    const int w = p.taps_w.peel(h);
    const u32 shift = (h * p.h.dilation * p.patch_width.value + w * p.w.dilation) * PITCH + chunk % TAP_CHUNKS * 16;
#pragma unroll
    for (int i = 0; i < ROW_TILES; ++i) {
      u32 a[4];
      load_matrices<IN>(a, rows[i] + shift);
      if (TAP_CHUNKS % 2 && 2 * step + 1 == chunks) a[2] = a[3] = 0;
#pragma unroll
      for (int j = 0; j < COLUMN_TILES; ++j) {
        if (BY_GROUP) add_by_group(sums[i][j], a, b[j]);
        else mma<IN>(sums[i][j], a, b[j]);
      }
    }
  }
}

DEVICE bool any_nan_in_warp(const Sums& sums) {
  bool found = false;
#pragma unroll
  for (int i = 0; i < sizeof(Sums) / sizeof(float); ++i)
    found |= isnan(sums[i / 4 / COLUMN_TILES][i / 4 % COLUMN_TILES][i % 4]);
  return __any_sync(FULL_WARP, found);
}

extern "C" __global__ void __launch_bounds__(THREADS, 4)
conv_grouped(const IN* x, const IN* weights, const __grid_constant__ Problem p, const __grid_constant__ Output out) {
  extern __shared__ __align__(16) char shared[];
  int n = blockIdx.x;
  const int first_channel = p.channel_tiles.peel(n) * CHANNELS;
  const int left = p.tiles_w.peel(n) * p.tile_width.value, top = p.tiles_h.peel(n) * p.tile_height;

  const int own_chunk = threadIdx.x % PIXEL_CHUNKS, own_channel = first_channel + own_chunk * CHUNK;
  for (int cell = threadIdx.x / PIXEL_CHUNKS; cell < p.patch_pixels; cell += THREADS / PIXEL_CHUNKS) {
    int h = cell;
    const int w = p.patch_width.peel(h) + left * p.w.stride - p.w.before;
    h += top * p.h.stride - p.h.before;
    const bool inside = u32(h) < p.h.size && u32(w) < p.w.size && own_channel < p.channels;
    const int offset = inside ? ((n * p.h.size + h) * p.w.size + w) * p.channels + own_channel : 0;
    copy_async(shared_address(shared) + cell * PITCH + own_chunk * 16, x + offset, inside);
  }
  commit_copies();

  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int bundle = warp % BUNDLES * BUNDLE, first_pixel = warp / BUNDLES * ROW_TILES * 16;
  u32 rows[ROW_TILES];
#pragma unroll
  for (int i = 0; i < ROW_TILES; ++i) {
    int h = first_pixel + 16 * i + lane % 16;
    const int w = p.tile_width.peel(h);
    const int cell = h < p.tile_height ? h * p.h.stride * p.patch_width.value + w * p.w.stride : 0;
    rows[i] = shared_address(shared) + cell * PITCH + bundle * sizeof(IN);
  }
  const int taps = first_channel + bundle < p.channels ? p.h.taps * p.w.taps : 0;
  weights += (first_channel + bundle) * taps * GROUP;
  u32 next[COLUMN_TILES][2];
  load_weights(next, weights, taps, 0);
  await_copies<0>();
  __syncthreads();

  Sums sums;
  sum_taps<false>(sums, p, rows, weights, taps, next);
  // The groups of a bundle meet each other's cells with zero weights, which spread an infinity or a NaN.
  if (GROUP < BUNDLE && any_nan_in_warp(sums)) {
    load_weights(next, weights, taps, 0);
    sum_taps<true>(sums, p, rows, weights, taps, next);
  }

  __syncthreads();
  const OutputTile<PIXELS, CHANNELS, THREADS> tile{reinterpret_cast<float*>(shared)};
#pragma unroll
  for (int j = 0; j < 2 * COLUMN_TILES; ++j) {
    const int column = bundle + j / 2 * 8 + lane % 4 * 2 + j % 2;
    const float bias = out.bias_of<float>(first_channel + column);
#pragma unroll
    for (int i = 0; i < 2 * ROW_TILES; ++i)
      tile(first_pixel + 8 * i + lane / 4, column) = sums[i / 2][j / 2][i % 2 * 2 + j % 2] + bias;
  }
  __syncthreads();
  tile.store(out, threadIdx.x, first_channel, p.channels, [&](int row) {
    const int w = left + p.tile_width.peel(row), h = top + row;
    const bool valid = row < p.tile_height && h < p.h.outputs && w < p.w.outputs;
    return Pixel{n, 0, h, w, (n * p.h.outputs + h) * p.w.outputs + w, valid};
  });
}
