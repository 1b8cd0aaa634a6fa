// Conv as a persistent implicit GEMM on Hopper. One warp feeds two rings of shared memory through TMA, and each
// warpgroup multiplies 64 filters by GROUP_PIXELS pixels. Pixels are wgmma's N, which can be cut to fill the GPU
// evenly.
//
// At stride 1, neighbouring taps of a row read the same pixels, shifted. So one load of x, with a halo, serves `slide`
// taps. The price is that a row's halo positions are computed as well, and dropped.
//
// Two warpgroups either share a tile, or take turns on tiles of their own, so that one stores while the other
// multiplies.
//
// If tiles are too few to fill the GPU, each block takes one slice of the loads of just one tile.
//
// One launch may run several Convs, the phases of a transposed one. Their tiles are numbered one after the other.
//
// Defines: PARTS (Convs), NDIM, ROW_BYTES (of channels in a step), GROUP_PIXELS, FILTER_GROUPS and PIXEL_GROUPS
// (warpgroups along each side of a tile), TURNS, STORE_PIXELS (staged at a time), X_PLANAR (a pointwise Conv read
// straight from channels_first), and those of conv_output.cuh.
#include "conv_output.cuh"
#include "hopper.cuh"

constexpr int TEAM = FILTER_GROUPS * PIXEL_GROUPS, CONSUMERS = 128 * TEAM * TURNS;
constexpr int FILTERS = 64 * FILTER_GROUPS, PIXELS = GROUP_PIXELS * PIXEL_GROUPS;
constexpr int STEP_CHANNELS = ROW_BYTES / sizeof(IN), W_BYTES = FILTERS * ROW_BYTES;
constexpr int PLANAR_PIXELS = 64, PLANAR_BYTES = PLANAR_PIXELS * ROW_BYTES;
constexpr int MAX_STAGES = 16, STORE_FLOATS = 64 * (STORE_PIXELS + 8);

struct Axis { int taps, stride, dilation, before; };
struct Problem {
  PixelGrid grid;
  Axis d, h, w;
  int first_tile, end_tile, group_channels, group_filters, slide, loads, slice_loads, x_bytes;
  Divisor filter_tiles, groups, channel_steps, row_loads, taps_h;
};

struct Parts {
  int x_stages, w_stages, x_pitch;
  Problem problems[PARTS];

  DEVICE int tiles() const { return problems[PARTS - 1].end_tile; }
  DEVICE int part_of(int tile) const {
    int part = 0;
#pragma unroll
    for (int i = 1; i < PARTS; ++i) part += tile >= problems[i].first_tile;
    return part;
  }
};

struct Outputs { Output of[PARTS]; };

struct Work {
  int group, first_filter, first_pixel;

  DEVICE Work(const Problem& p, int tile) {
    if (PARTS > 1) tile -= p.first_tile;
    const int filter_tile = p.filter_tiles.peel(tile);
    group = p.groups.peel(tile);
    first_filter = group * p.group_filters + filter_tile * FILTERS;
    first_pixel = tile * PIXELS;
  }
};

DEVICE int first_load(const Problem& p) { return SLICED ? blockIdx.y * p.slice_loads : 0; }
DEVICE int own_loads(const Problem& p) { return SLICED ? min(p.slice_loads, p.loads - first_load(p)) : p.loads; }

// Loads this block's tiles of one Conv, from `tile` on.
DEVICE void produce(const TensorMap& x_map, const TensorMap& w_map, const Problem& p, int& tile, Ring& x, Ring& w) {
  for (; tile < p.end_tile; tile += gridDim.x) {
    const Work work(p, tile);
    const Pixel at = p.grid(work.first_pixel);
    const int3 origin{at.w * p.w.stride - p.w.before, at.h * p.h.stride - p.h.before, at.d * p.d.stride - p.d.before};
    int d = first_load(p);
    int channel = p.channel_steps.peel(d) * STEP_CHANNELS, first_tap = p.row_loads.peel(d) * p.slide;
    int h = p.taps_h.peel(d), left = own_loads(p);
    for (; d < p.d.taps; ++d, h = 0)
      for (; h < p.h.taps; ++h, first_tap = 0)
        for (; first_tap < p.w.taps; first_tap += p.slide, channel = 0)
          for (; channel < p.group_channels; channel += STEP_CHANNELS) {
            const int x_channel = work.group * p.group_channels + channel;
            x.claim(p.x_bytes);
            if (X_PLANAR) {
              for (int box = 0; box < PIXELS / PLANAR_PIXELS; ++box) {
                const Pixel start = p.grid(work.first_pixel + box * PLANAR_PIXELS);
                load_box(x.buffer() + box * PLANAR_BYTES, x_map, x.full(), start.w, x_channel, start.n);
              }
            } else {
              const int3 tap{first_tap * p.w.dilation, h * p.h.dilation, d * p.d.dilation};
              load_pixels<NDIM>(x.buffer(), x_map, x.full(), x_channel, origin, at.n, tap);
            }
            x.advance();
            for (int tap = first_tap; tap < first_tap + p.slide; ++tap, w.advance()) {
              w.claim(W_BYTES);
              load_box(w.buffer(), w_map, w.full(), channel, (d * p.h.taps + h) * p.w.taps + tap, work.first_filter);
            }
            if (SLICED && --left == 0) return;
          }
  }
}

using Sums = float[GROUP_PIXELS / 2];

DEVICE void multiply(Sums& sums, const Problem& p, Ring& x, Ring& w, int x_offset, int w_offset, int next_turn) {
  const bool leader = threadIdx.x % 32 == 0;
  Barrier x_used{}, w_used{};  // released one step late, when the wgmma that reads them has finished
  for (int load = 0; load < own_loads(p); ++load) {
    x.full().await(x.parity);
    for (int tap = 0; tap < p.slide; ++tap) {
      w.full().await(w.parity);
      const u64 a = matrix_at<ROW_BYTES>(w.buffer() + w_offset);
      const u64 b =
          matrix_at<ROW_BYTES>(x.buffer() + x_offset + tap * p.w.dilation * ROW_BYTES, X_PLANAR ? PLANAR_BYTES : 16);
      const bool started = load | tap;
      begin_wgmma();
#pragma unroll
      for (int k = 0; k < ROW_BYTES / 32; ++k)
        wgmma<IN, X_PLANAR>(sums, a + 2 * k, b + (X_PLANAR ? ROW_BYTES : 2) * k, started || k);
      commit_wgmma();
      await_wgmma<1>();
      if (leader && started) w_used.arrive();
      if (leader && started && tap == 0) x_used.arrive();
      w_used = w.empty();
      w.advance();
    }
    x_used = x.empty();
    x.advance();
  }
  if (TURNS > 1 && next_turn >= 0) pass_turn(next_turn);
  await_wgmma<0>();
  pin(sums);
  if (leader) w_used.arrive(), x_used.arrive();
}

using Staged = OutputTile<STORE_PIXELS, 64, 128>;

// Registers need constant indices, so each part has code of its own.
template <int FIRST = 0> DEVICE void stage_part(const Staged& staged, const Sums& sums, int part) {
  if (part == FIRST) {
#pragma unroll
    for (int i = 0; i < STORE_PIXELS / 2; ++i)
      staged(i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2, own_row() + i / 2 % 2 * 8) = sums[FIRST / 2 + i];
    asm volatile("// part %0" ::"n"(FIRST) : "memory");  // keeps the parts from merging into one with a variable index
  } else if constexpr (FIRST + STORE_PIXELS < GROUP_PIXELS) {
    stage_part<FIRST + STORE_PIXELS>(staged, sums, part);
  }
}

DEVICE void consume(const Parts& parts, const Outputs& outputs, Ring x, Ring w, float* staging) {
  const int warpgroup = __shfl_sync(FULL_WARP, threadIdx.x / 128, 0), thread = threadIdx.x % 128;
  const int own_filter = warpgroup % FILTER_GROUPS * 64, own_pixel = warpgroup % TEAM / FILTER_GROUPS * GROUP_PIXELS;
  const Staged staged{staging + warpgroup * STORE_FLOATS};
  Sums sums;
  for (int tile = blockIdx.x + warpgroup / TEAM * gridDim.x; tile < parts.tiles(); tile += TURNS * gridDim.x) {
    const Problem& p = parts.problems[parts.part_of(tile)];
    const Output& out = outputs.of[parts.part_of(tile)];
    const Work work(p, tile);
    const int filter = work.first_filter + own_filter;
    const float bias[2] = {out.bias_of<float>(filter + own_row()), out.bias_of<float>(filter + own_row() + 8)};
    if (TURNS > 1 && tile != blockIdx.x) {
      const Problem& other = parts.problems[parts.part_of(tile - gridDim.x)];
      x.skip(own_loads(other)), w.skip(own_loads(other) * other.slide);
      await_turn(warpgroup);
    }
    multiply(sums, p, x, w, own_pixel * ROW_BYTES, own_filter * ROW_BYTES,
             tile + gridDim.x < parts.tiles() ? warpgroup ^ 1 : -1);
    if (out.bias.type != Operand::NONE) {
#pragma unroll
      for (int i = 0; i < GROUP_PIXELS / 2; ++i) sums[i] += bias[i / 2 % 2];
    }
#pragma unroll 1
    for (int part = 0; part < GROUP_PIXELS; part += STORE_PIXELS) {
      sync_warpgroup(warpgroup);
      stage_part(staged, sums, part);
      sync_warpgroup(warpgroup);
      staged.store(out, thread, filter, (work.group + 1) * p.group_filters,
                   [&](int pixel) { return p.grid(work.first_pixel + own_pixel + part + pixel); });
    }
  }
}

#define MAPS(PART) const __grid_constant__ TensorMap x_map##PART, const __grid_constant__ TensorMap w_map##PART,
#define ADDRESSES(PART) {&x_map##PART, &w_map##PART},
#define EACH_OF_1(DO) DO(0)
#define EACH_OF_2(DO) EACH_OF_1(DO) DO(1)
#define EACH_OF_3(DO) EACH_OF_2(DO) DO(2)
#define EACH_OF_4(DO) EACH_OF_3(DO) DO(3)
#define EACH_OF(COUNT, DO) EACH_OF_##COUNT(DO)
#define EACH(COUNT, DO) EACH_OF(COUNT, DO)

extern "C" __global__ void __launch_bounds__(CONSUMERS + 128, 1)
conv_wgmma(EACH(PARTS, MAPS) const __grid_constant__ Parts p, const __grid_constant__ Outputs out) {
  const struct { const TensorMap *x, *w; } maps[] = {EACH(PARTS, ADDRESSES)};
  extern __shared__ __align__(1024) char shared[];
  const int w_start = p.x_stages * p.x_pitch, staging_start = w_start + p.w_stages * W_BYTES;
  const u32 base = shared_address(shared), barriers = base + staging_start + CONSUMERS / 128 * STORE_FLOATS * 4;
  Ring x{base, barriers, p.x_stages, p.x_pitch},
      w{base + w_start, barriers + 16 * MAX_STAGES, p.w_stages, W_BYTES};
#pragma unroll
  for (int part = 0; part < PARTS; ++part)
    if (threadIdx.x == CONSUMERS) prefetch(*maps[part].x), prefetch(*maps[part].w);
  x.init(4 * TEAM), w.init(4 * TEAM);
  __syncthreads();
  if (__shfl_sync(FULL_WARP, threadIdx.x, 0) < CONSUMERS) {
    take_registers<232>();
    consume(p, out, x, w, reinterpret_cast<float*>(shared + staging_start));
  } else {
    keep_registers<40>();
    if (threadIdx.x != CONSUMERS) return;
    int tile = blockIdx.x;
#pragma unroll
    for (int part = 0; part < PARTS; ++part) produce(*maps[part].x, *maps[part].w, p.problems[part], tile, x, w);
  }
}
