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
  const int row = threadIdx.x / LANES, lane = threadIdx.x % LANES, filters;
  struct { int offset, d, h, w; } taps[X_CHUNKS];

 public:
  DEVICE Loader(const Problem& p, const IN* x, const IN* dy, int first_column, int filters)
      : p(p), x(x), dy(dy), filters(filters) {
#pragma unroll
    for (int i = 0; i < X_CHUNKS; ++i) {
      int tap = first_column + (i * LANES + lane) * CHUNK;
      const int channel = p.x_channels.peel(tap);
      const bool real = tap < p.slices.taps;
      const int w = p.taps_w.peel(tap) * p.w.dilation, h = p.taps_h.peel(tap) * p.h.dilation, d = tap * p.d.dilation;
      taps[i] = {cell(0, d, h, w) + channel, real ? d : p.d.size + abs(p.d.before), h, w};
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
                 dy + (inside ? at.flat * p.bundles * p.dy_channels + filter : 0), inside);
    }
    const int d = at.d * p.d.stride - p.d.before, h = at.h * p.h.stride - p.h.before, w = at.w * p.w.stride - p.w.before;
    const int origin = cell(at.n, d, h, w);
#pragma unroll
    for (int i = 0; i < X_CHUNKS; ++i) {
      const auto& t = taps[i];
      const bool inside = at.valid & (u32(d + t.d) < p.d.size) & (u32(h + t.h) < p.h.size) & (u32(w + t.w) < p.w.size);
      copy_async(stage + DY_BYTES + row * X_PITCH + 16 * (i * LANES + lane), x + (inside ? origin + t.offset : 0),
                 inside);
    }
  }
};

// 16-bit operands are transposed by ldmatrix, and their sums lie as mma.sync leaves them.
template <class T> struct NarrowSums {
  static constexpr int ROWS = WARP_FILTERS / 8, RUNS = WARP_COLUMNS / 8, LENGTH = 2;
  float sums[WARP_FILTERS / 16][WARP_COLUMNS / 8][4] = {};
  const int lane = threadIdx.x % 32;

  DEVICE int filter_of(int row) const { return 8 * row + lane / 4; }
  DEVICE int column_of(int run) const { return 8 * run + lane % 4 * 2; }
  DEVICE float at(int row, int run, int i) const { return sums[row / 2][run][row % 2 * 2 + i]; }

  DEVICE void add(const char* dy, const char* x) {
#pragma unroll
    for (int pixel = 0; pixel < STEP; pixel += 16) {
      u32 b[WARP_COLUMNS / 16][4];
#pragma unroll
      for (int j = 0; j < WARP_COLUMNS / 16; ++j)
        load_transposed(b[j], shared_address(x) + (pixel + lane % 16) * X_PITCH + 32 * j + lane / 16 * 16);
#pragma unroll
      for (int i = 0; i < WARP_FILTERS / 16; ++i) {
        u32 a[4];
        load_transposed(a, shared_address(dy) + (pixel + lane / 16 * 8 + lane % 8) * DY_PITCH + 32 * i + lane / 8 % 2 * 16);
#pragma unroll
        for (int j = 0; j < WARP_COLUMNS / 8; ++j) mma<T>(sums[i][j], a, {b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]});
      }
    }
  }
};

// The order of rows and of columns is free, so each lane of wider operands loads four neighbours of a pixel. Of each
// square of 32, lane 4 g + t then holds four filters from 4 g, and eight columns from 8 t.
template <class T, class Real> struct WideSums {
  static constexpr int ROWS = WARP_FILTERS / 8, RUNS = WARP_COLUMNS / 16, LENGTH = 4;
  Real sums[WARP_FILTERS / 16][WARP_COLUMNS / 8][4] = {};
  const int lane = threadIdx.x % 32;

  DEVICE int filter_of(int row) const { return row / 4 * 32 + lane / 4 * 4 + row % 4; }
  DEVICE int column_of(int run) const { return run / 2 * 32 + lane % 4 * 8 + run % 2 * 4; }
  DEVICE Real& at(int row, int run, int i) { return sums[row / 2][run / 2 * 4 + i][row % 2 * 2 + run % 2]; }

  static DEVICE Pack<T, 4> four(const char* row, int first) { return load_pack<4>(reinterpret_cast<const T*>(row) + first); }

  DEVICE void add(const char* dy, const char* x) {
    if constexpr (INSTRUCTION == FMA) add_by_fma(dy, x);
    else add_on_tensor_cores(dy, x);
  }

  DEVICE void add_by_fma(const char* dy, const char* x) {
#pragma unroll 4
    for (int pixel = 0; pixel < STEP; ++pixel)
#pragma unroll
      for (int row = 0; row < ROWS; row += 4)
#pragma unroll
        for (int run = 0; run < RUNS; ++run) {
          const auto a = four(dy + pixel * DY_PITCH, filter_of(row)), b = four(x + pixel * X_PITCH, column_of(run));
#pragma unroll
          for (int i = 0; i < 16; ++i) at(row + i / 4, run, i % 4) += a.at[i / 4] * b.at[i % 4];
        }
  }

  // A lane brings pixels t and t + 4 of every eight.
  template <int COUNT, int PITCH> DEVICE void load(T (&values)[2][COUNT], const char* rows) const {
#pragma unroll
    for (int k = 0; k < 2; ++k)
#pragma unroll
      for (int i = 0; i < COUNT; i += 4)
        memcpy(values[k] + i, four(rows + (4 * k + lane % 4) * PITCH, filter_of(i)).at, 4 * sizeof(T));
  }

  DEVICE void add_on_tensor_cores(const char* dy, const char* x) {
#pragma unroll
    for (int pixel = 0; pixel < STEP; pixel += 8) {
      T a[2][WARP_FILTERS / 8], b[2][WARP_COLUMNS / 8];
      load<WARP_FILTERS / 8, DY_PITCH>(a, dy + pixel * DY_PITCH);
      load<WARP_COLUMNS / 8, X_PITCH>(b, x + pixel * X_PITCH);
#pragma unroll
      for (int i = 0; i < WARP_FILTERS / 8; i += 2)
#pragma unroll
        for (int j = 0; j < WARP_COLUMNS / 8; ++j) {
          if constexpr (INSTRUCTION == DMMA) {
            dmma(sums[i / 2][j], {a[0][i], a[1][i]}, {a[0][i + 1], a[1][i + 1]}, double2{b[0][j], b[1][j]});
          } else {
            const auto tf32 = [](T value) { return as_operand<T>(__float_as_uint(value)); };
            mma<T>(sums[i / 2][j], {tf32(a[0][i]), tf32(a[0][i + 1]), tf32(a[1][i]), tf32(a[1][i + 1])},
                   {tf32(b[0][j]), tf32(b[1][j])});
          }
        }
    }
  }
};

template <class T> DEVICE auto warp_sums() {
  if constexpr (sizeof(T) == 2) return NarrowSums<T>{};
  else if constexpr (INSTRUCTION == DMMA) return WideSums<T, double>{};
  else return WideSums<T, Sum>{};
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
weight_grad_tiled(const IN* x, const IN* dy, Sum* slices, const __grid_constant__ Problem p) {
  extern __shared__ __align__(16) char shared[];
  int bundle = blockIdx.x;
  const int first_filter = p.filter_tiles.peel(bundle) * FILTERS, first_column = p.column_tiles.peel(bundle) * COLUMNS;
  const int warp = threadIdx.x / 32;
  const int warp_filter = warp / COLUMN_WARPS * WARP_FILTERS, warp_column = warp % COLUMN_WARPS * WARP_COLUMNS;
  const Loader loader(p, x + bundle * p.x_channels.value, dy + (bundle * p.dy_channels + first_filter), first_column,
                      p.dy_channels - first_filter);
  const int first_step = blockIdx.y * p.slice_steps;
  auto sums = warp_sums<IN>();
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
