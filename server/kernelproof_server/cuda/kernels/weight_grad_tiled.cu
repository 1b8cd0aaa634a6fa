// A Conv's gradient for w as an implicit GEMM that sums over the pixels, fed by cp.async. Its rows are the filters, and
// its columns run over (tap, channel). x and dy are channels-last, and a bundle's channels fill whole 16-byte chunks.
// Defines: INSTRUCTION (as in conv_tiled.cu), WARP_FILTERS, WARP_COLUMNS, FILTER_WARPS, COLUMN_WARPS, STAGES, BLOCKS
// (resident on an SM), and those of weight_grad.cuh.
#include "ampere.cuh"
#include "hopper.cuh"
#include "pixel_grid.cuh"
#include "weight_grad.cuh"

enum Instruction { FMA, DMMA, MMA };

constexpr int THREADS = 32 * FILTER_WARPS * COLUMN_WARPS;
constexpr int FILTERS = WARP_FILTERS * FILTER_WARPS, COLUMNS = WARP_COLUMNS * COLUMN_WARPS;
constexpr int CHUNK = 16 / sizeof(IN), STEP = 4 * CHUNK;  // A step takes this many pixels.
// These put the rows that one instruction reads in different banks.
constexpr int SKEW = sizeof(IN) == 2 ? 16 : 32;
constexpr int DY_PITCH = FILTERS * sizeof(IN) + SKEW, X_PITCH = COLUMNS * sizeof(IN) + SKEW;
constexpr int DY_BYTES = STEP * DY_PITCH, STAGE_BYTES = DY_BYTES + STEP * X_PITCH;

struct Axis { int size, stride, dilation, before; };
struct Problem {
  PixelGrid grid;
  Axis d, h, w;
  int steps, slice_steps, bundles, dy_channels;
  Divisor x_channels, taps_w, taps_h, filter_tiles, column_tiles;  // Channels are those of a bundle, with padding.
  Slices slices;
};

// Each thread copies every LANES-th chunk of one pixel of a step.
class Loader {
  static constexpr int LANES = THREADS / STEP, X_CHUNKS = COLUMNS / CHUNK / LANES;
  const Problem& p;
  const IN *x, *dy;
  const int row = threadIdx.x / LANES, lane = threadIdx.x % LANES, filters, dy_offset;
  struct { int offset, d, h, w; } taps[X_CHUNKS];

 public:
  DEVICE Loader(const Problem& p, const IN* x, const IN* dy, int bundle, int first_filter, int first_column)
      : p(p), x(x), dy(dy), filters(p.dy_channels - first_filter), dy_offset(bundle * p.dy_channels + first_filter) {
#pragma unroll
    for (int i = 0; i < X_CHUNKS; ++i) {
      int tap = first_column + (i * LANES + lane) * CHUNK;
      const int channel = p.x_channels.peel(tap);
      const bool real = tap < p.slices.taps;
      const int w = p.taps_w.peel(tap) * p.w.dilation, h = p.taps_h.peel(tap) * p.h.dilation, d = tap * p.d.dilation;
      taps[i] = {cell(0, d, h, w) + bundle * p.x_channels.value + channel, real ? d : p.d.size + abs(p.d.before), h, w};
    }
  }

  DEVICE int cell(int n, int d, int h, int w) const {
    return (((n * p.d.size + d) * p.h.size + h) * p.w.size + w) * (p.bundles * p.x_channels.value);
  }

  DEVICE void load(int step, u32 stage) const {
    const Pixel at = p.grid(step * STEP + row);
#pragma unroll
    for (int chunk = 0; chunk < FILTERS / CHUNK; chunk += LANES) {
      const int filter = (chunk + lane) * CHUNK;
      const bool inside = at.valid & (filter < filters);
      copy_async(stage + row * DY_PITCH + 16 * (chunk + lane),
                 dy + u32(inside ? at.flat * p.bundles * p.dy_channels + dy_offset + filter : 0), inside);
    }
    const int d = at.d * p.d.stride - p.d.before, h = at.h * p.h.stride - p.h.before,
              w = at.w * p.w.stride - p.w.before;
    const int origin = cell(at.n, d, h, w);
#pragma unroll
    for (int i = 0; i < X_CHUNKS; ++i) {
      const auto& t = taps[i];
      const bool inside = at.valid & (u32(d + t.d) < p.d.size) & (u32(h + t.h) < p.h.size) & (u32(w + t.w) < p.w.size);
      copy_async(stage + DY_BYTES + row * X_PITCH + 16 * (i * LANES + lane), x + u32(inside ? origin + t.offset : 0),
                 inside);
    }
  }
};

// Each kind of warp's sums has ROWS filters to a lane, and for each RUNS runs of LENGTH neighbouring columns.
template <Instruction, class T> struct WarpSums;

template <class T> struct WarpSums<MMA, T> {
  static constexpr int ROWS = WARP_FILTERS / 8, RUNS = WARP_COLUMNS / 8, LENGTH = 2;
  float sums[WARP_FILTERS / 16][WARP_COLUMNS / 8][4] = {};
  const int lane = threadIdx.x % 32;

  DEVICE int filter_of(int row) const { return 8 * row + lane / 4; }
  DEVICE int column_of(int run) const { return 8 * run + lane % 4 * 2; }
  DEVICE float at(int row, int run, int i) const { return sums[row / 2][run][row % 2 * 2 + i]; }

  // Loads 16 channels of 2 CHUNK pixels, transposed, as four matrices of 8 by CHUNK. ldmatrix does that for 16 bits.
  template <int PITCH, bool PIXELS_FIRST> DEVICE void load(u32 (&matrices)[4], const char* corner) const {
    const auto offset = [](int matrix) {
      const int later = PIXELS_FIRST ? matrix % 2 : matrix / 2, further = PIXELS_FIRST ? matrix / 2 : matrix % 2;
      return later * CHUNK * PITCH + further * 8 * int(sizeof(T));
    };
    if constexpr (sizeof(T) == 2) {
      load_transposed(matrices, shared_address(corner) + offset(lane / 8) + lane % 8 * PITCH);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        matrices[i] = as_operand<T>(reinterpret_cast<const u32*>(corner + offset(i) + lane % 4 * PITCH)[lane / 4]);
    }
  }

  DEVICE void add(const char* dy, const char* x) {
#pragma unroll
    for (int pixel = 0; pixel < STEP; pixel += 2 * CHUNK) {
      u32 b[WARP_COLUMNS / 16][4];
#pragma unroll
      for (int j = 0; j < WARP_COLUMNS / 16; ++j) load<X_PITCH, true>(b[j], x + pixel * X_PITCH + 16 * j * sizeof(T));
#pragma unroll
      for (int i = 0; i < WARP_FILTERS / 16; ++i) {
        u32 a[4];
        load<DY_PITCH, false>(a, dy + pixel * DY_PITCH + 16 * i * sizeof(T));
#pragma unroll
        for (int j = 0; j < RUNS; ++j) mma<T>(sums[i][j], a, {b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]});
      }
    }
  }
};

// The order of rows and of columns is free, so a lane loads four neighbouring channels of a pixel at a time. Of each
// square of 32, lane 4 g + t then holds four filters from 4 g, and eight columns from 8 t.
template <class T, class Real> struct SumsInFours {
  static constexpr int ROWS = WARP_FILTERS / 8, RUNS = WARP_COLUMNS / 16, LENGTH = 4;
  Real sums[WARP_FILTERS / 16][WARP_COLUMNS / 8][4] = {};
  const int lane = threadIdx.x % 32;

  DEVICE int filter_of(int row) const { return row / 4 * 32 + lane / 4 * 4 + row % 4; }
  DEVICE int column_of(int run) const { return run / 2 * 32 + lane % 4 * 8 + run % 2 * 4; }
  DEVICE Real& at(int row, int run, int i) { return sums[row / 2][run / 2 * 4 + i][row % 2 * 2 + run % 2]; }

  static DEVICE Pack<T, 4> four(const char* pixel, int channel) {
    return load_pack<4>(reinterpret_cast<const T*>(pixel) + channel);
  }
};

template <class T> struct WarpSums<FMA, T> : SumsInFours<T, T> {
  DEVICE void add(const char* dy, const char* x) {
#pragma unroll 4
    for (int pixel = 0; pixel < STEP; ++pixel)
#pragma unroll
      for (int row = 0; row < this->ROWS; row += 4)
#pragma unroll
        for (int run = 0; run < this->RUNS; ++run) {
          const auto a = this->four(dy + pixel * DY_PITCH, this->filter_of(row));
          const auto b = this->four(x + pixel * X_PITCH, this->column_of(run));
#pragma unroll
          for (int i = 0; i < 16; ++i) this->at(row + i / 4, run, i % 4) += a.at[i / 4] * b.at[i % 4];
        }
  }
};

template <class T> struct WarpSums<DMMA, T> : SumsInFours<T, double> {
  // A lane brings pixels t and t + 4 of every eight.
  template <int PITCH, int COUNT> DEVICE void load(double2 (&values)[COUNT], const char* pixels) const {
#pragma unroll
    for (int i = 0; i < COUNT; i += 4) {
      const auto first = this->four(pixels + this->lane % 4 * PITCH, this->filter_of(i));
      const auto second = this->four(pixels + (this->lane % 4 + 4) * PITCH, this->filter_of(i));
#pragma unroll
      for (int j = 0; j < 4; ++j) values[i + j] = {first.at[j], second.at[j]};
    }
  }

  DEVICE void add(const char* dy, const char* x) {
#pragma unroll
    for (int pixel = 0; pixel < STEP; pixel += 8) {
      double2 a[WARP_FILTERS / 8], b[WARP_COLUMNS / 8];
      load<DY_PITCH>(a, dy + pixel * DY_PITCH);
      load<X_PITCH>(b, x + pixel * X_PITCH);
#pragma unroll
      for (int i = 0; i < WARP_FILTERS / 16; ++i)
#pragma unroll
        for (int j = 0; j < WARP_COLUMNS / 8; ++j) dmma(this->sums[i][j], a[2 * i], a[2 * i + 1], b[j]);
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
weight_grad_tiled(const IN* x, const IN* dy, Sum* slices, const __grid_constant__ Problem p) {
  extern __shared__ __align__(16) char shared[];
  int bundle = blockIdx.x;
  const int first_filter = p.filter_tiles.peel(bundle) * FILTERS, first_column = p.column_tiles.peel(bundle) * COLUMNS;
  const int warp = threadIdx.x / 32;
  const int warp_filter = warp / COLUMN_WARPS * WARP_FILTERS, warp_column = warp % COLUMN_WARPS * WARP_COLUMNS;
  const Loader loader(p, x, dy, bundle, first_filter, first_column);
  const int first_step = blockIdx.y * p.slice_steps;
  WarpSums<INSTRUCTION, IN> sums;
  run_pipeline<STAGES, STAGE_BYTES>(
      shared, first_step, min(first_step + p.slice_steps, p.steps), loader, [&](const char* stage) {
        sums.add(stage + warp_filter * sizeof(IN), stage + DY_BYTES + warp_column * sizeof(IN));
      });

#pragma unroll
  for (int row = 0; row < sums.ROWS; ++row) {
    const FilterSums to(slices, p.slices, bundle, first_filter + warp_filter + sums.filter_of(row));
#pragma unroll
    for (int run = 0; run < sums.RUNS; ++run) {
      int tap = first_column + warp_column + sums.column_of(run);
      const int channel = p.x_channels.peel(tap);
      Sum values[sums.LENGTH];
#pragma unroll
      for (int i = 0; i < sums.LENGTH; ++i) values[i] = sums.at(row, run, i);
      if (tap < p.slices.taps) to.store(tap, channel, values);
    }
  }
}
