// Conv as an implicit GEMM, fed by cp.async. x and w are channels-last, and a group's channels fill whole 16-byte
// chunks. The sum runs over (tap, chunk).
// Defines: INSTRUCTION (MMA for 16-bit and TF32; DMMA for float32 and float64, on Hopper's float64 tensor cores; or
// FMA), WARP_PIXELS, WARP_FILTERS, PIXEL_WARPS, FILTER_WARPS, STAGES, BLOCKS (resident on an SM), X_PLANAR (a pointwise
// float32 Conv read straight from channels_first), and those of conv_output.cuh.
#include "ampere.cuh"
#include "conv_fragments.cuh"
#include "hopper.cuh"

constexpr int THREADS = 32 * PIXEL_WARPS * FILTER_WARPS;
constexpr int PIXELS = WARP_PIXELS * PIXEL_WARPS, FILTERS = WARP_FILTERS * FILTER_WARPS;
constexpr int STEP_CHUNKS = 4;
// An odd number of chunks puts eight rows in different banks. DMMA reads whole rows, which need no such help.
constexpr int PITCH = 16 * (STEP_CHUNKS + (INSTRUCTION != DMMA));
constexpr int PLANAR_PITCH = PIXELS + 8;  // floats from one channel of a planar x to the next
constexpr int X_BYTES = X_PLANAR ? 16 * STEP_CHUNKS * PLANAR_PITCH : PIXELS * PITCH;
constexpr int STAGE_BYTES = X_BYTES + FILTERS * PITCH;

using Tile = OutputTile<PIXELS, FILTERS, THREADS>;

struct Axis { int size, stride, dilation, before; };
struct Problem {
  PixelGrid grid;
  Axis d, h, w;
  int pixel_chunks, filter_chunks, group_filters, plane, slice_steps;
  Divisor group_chunks, taps_w, taps_h, filter_tiles, groups;
};

// Each thread copies one chunk of every ROW_STEP-th row, of x and of w.
class Loader {
  static constexpr int ROW_STEP = THREADS / STEP_CHUNKS, X_ROWS = PIXELS / ROW_STEP, RUNS = PIXELS / 4;
  const Problem& p;
  const uint4 *x, *weights;
  const int row = threadIdx.x / STEP_CHUNKS, column = threadIdx.x % STEP_CHUNKS, filters;
  struct { int offset, d, h, w; } origins[X_ROWS];
  int planar_origin;  // negative past the last pixel

 public:
  DEVICE Loader(const Problem& p, const uint4* x, const uint4* weights, int first_pixel, int filters)
      : p(p), x(x), weights(weights), filters(filters) {
#pragma unroll
    for (int i = 0; i < X_ROWS; ++i) {
      const Pixel at = p.grid(first_pixel + row + i * ROW_STEP);
      const int d = at.d * p.d.stride - p.d.before, h = at.h * p.h.stride - p.h.before,
                w = at.w * p.w.stride - p.w.before;
      origins[i] = {(((at.n * p.d.size + d) * p.h.size + h) * p.w.size + w) * p.pixel_chunks, d, h, w};
      if (!at.valid) origins[i].d = p.d.size;
    }
    const Pixel run = p.grid(first_pixel + threadIdx.x % RUNS * 4);
    planar_origin = run.valid ? (run.flat + run.n * (4 * p.pixel_chunks - 1) * p.plane) / 4 : -1;
  }

  DEVICE void load(int step, u32 stage) const {
    const int chunk = step * STEP_CHUNKS + column;
    const bool real = chunk < p.filter_chunks;
    int tap = chunk;
    const int channel = p.group_chunks.peel(tap);
    const int w = p.taps_w.peel(tap) * p.w.dilation, h = p.taps_h.peel(tap) * p.h.dilation, d = tap * p.d.dilation;
    const int shift = ((d * p.h.size + h) * p.w.size + w) * p.pixel_chunks + channel;
    const u32 to = stage + row * PITCH + column * 16;
#pragma unroll
    for (int i = 0; i < X_ROWS; ++i) {
      if (X_PLANAR) {
        const int local = i * (THREADS / RUNS) + threadIdx.x / RUNS, plane = 4 * STEP_CHUNKS * step + local;
        const bool inside = (planar_origin >= 0) & (plane < 4 * p.pixel_chunks);
        const uint4* from = x + (inside ? planar_origin + plane * (p.plane / 4) : 0);
        const int line = INSTRUCTION == DMMA ? local % 4 * 4 + local / 4 : local;  // so a quad reads adjacent lines
        copy_async(stage + 4 * (line * PLANAR_PITCH + threadIdx.x % RUNS * 4), from, inside);
      } else {
        const auto& o = origins[i];
        const bool inside = real & (u32(o.d + d) < p.d.size) & (u32(o.h + h) < p.h.size) & (u32(o.w + w) < p.w.size);
        copy_async(to + i * ROW_STEP * PITCH, x + (inside ? o.offset + shift : 0), inside);
      }
    }
#pragma unroll
    for (int base = 0; base < FILTERS; base += ROW_STEP) {
      const bool inside = real & (base + row < filters);
      if (FILTERS % ROW_STEP == 0 || base + row < FILTERS)
        copy_async(to + X_BYTES + base * PITCH, weights + (inside ? (base + row) * p.filter_chunks + chunk : 0),
                   inside);
    }
  }
};

template <Instruction, class T> struct WarpSums;

template <class T> struct WarpSums<MMA, T> : Fragments<float> {
  DEVICE void add(const char* x, const char* weights) {
#pragma unroll
    for (int chunk = 0; chunk < STEP_CHUNKS; chunk += 2) {
      u32 b[WARP_FILTERS / 8][2];
#pragma unroll
      for (int j = 0; j < WARP_FILTERS / 8; ++j)
        load_matrices<T>(b[j], shared_address(weights) + (8 * j + lane % 8) * PITCH + (chunk + lane / 8 % 2) * 16);
#pragma unroll
      for (int i = 0; i < WARP_PIXELS / 16; ++i) {
        u32 a[4];
        if (X_PLANAR) {
          const u32* cell = reinterpret_cast<const u32*>(x) + (4 * chunk + lane % 4) * PLANAR_PITCH + 16 * i + lane / 4;
#pragma unroll
          for (int k = 0; k < 4; ++k) a[k] = as_operand<T>(cell[k / 2 * 4 * PLANAR_PITCH + k % 2 * 8]);
        } else {
          load_matrices<T>(a, shared_address(x) + (16 * i + lane % 16) * PITCH + (chunk + lane / 16) * 16);
        }
#pragma unroll
        for (int j = 0; j < WARP_FILTERS / 8; ++j) mma<T>(sums[i][j], a, b[j]);
      }
    }
  }
};

template <class T> struct WarpSums<DMMA, T> : Fragments<double> {
  static constexpr int CHUNK = 16 / sizeof(T);

  // The order of the terms is free, so each lane of a quad brings one whole chunk.
  DEVICE void add(const char* x, const char* weights) {
    Pack<T, CHUNK> a[WARP_PIXELS / 8], b[WARP_FILTERS / 8];
#pragma unroll
    for (int j = 0; j < WARP_FILTERS / 8; ++j)
      b[j] = load_pack<CHUNK>(reinterpret_cast<const T*>(weights + 8 * j * PITCH + 16 * lane));
#pragma unroll
    for (int i = 0; i < WARP_PIXELS / 8; ++i) {
      if (X_PLANAR) {
#pragma unroll
        for (int k = 0; k < CHUNK; ++k)
          a[i].at[k] = reinterpret_cast<const T*>(x)[(4 * k + lane % 4) * PLANAR_PITCH + 8 * i + lane / 4];
      } else {
        a[i] = load_pack<CHUNK>(reinterpret_cast<const T*>(x + 8 * i * PITCH + 16 * lane));
      }
    }
#pragma unroll
    for (int k = 0; k < CHUNK; k += 2) {
      const auto pair = [k](const Pack<T, CHUNK>& chunk) { return double2{chunk.at[k], chunk.at[k + 1]}; };
#pragma unroll
      for (int i = 0; i < WARP_PIXELS / 16; ++i)
#pragma unroll
        for (int j = 0; j < WARP_FILTERS / 8; ++j) dmma(sums[i][j], pair(a[2 * i]), pair(a[2 * i + 1]), pair(b[j]));
    }
  }
};

template <class T> struct WarpSums<FMA, T> {
  static_assert(is_same<T, float>);
  static constexpr int ROWS = WARP_PIXELS / 4, COLUMNS = WARP_FILTERS / 8;
  float sums[ROWS][COLUMNS] = {};
  // Neighbouring lanes share a row or a column, which halves the passes that a 16-byte shared load takes.
  const int row = (threadIdx.x >> 1 & 1) | (threadIdx.x >> 3 & 2), column = (threadIdx.x & 1) | (threadIdx.x >> 1 & 6);

  DEVICE int pixel_of(int i) const { return X_PLANAR ? i / 4 * 16 + 4 * row + i % 4 : 4 * i + row; }

  DEVICE void add(const char* x, const char* weights) {
#pragma unroll 1
    for (int chunk = 0; chunk < STEP_CHUNKS; ++chunk) {
      Pack<float, 4> b[COLUMNS];
#pragma unroll
      for (int j = 0; j < COLUMNS; ++j)
        b[j] = load_pack<4>(reinterpret_cast<const float*>(weights + (8 * j + column) * PITCH + 16 * chunk));
#pragma unroll
      for (int first = 0; first < ROWS; first += 4) {
        // Four pixels by four channels, and each load takes the four that are contiguous.
#pragma unroll
        for (int outer = 0; outer < 4; ++outer) {
          const int offset = X_PLANAR ? 4 * ((4 * chunk + outer) * PLANAR_PITCH + pixel_of(first))
                                      : pixel_of(first + outer) * PITCH + 16 * chunk;
          const auto a = load_pack<4>(reinterpret_cast<const float*>(x + offset));
#pragma unroll
          for (int inner = 0; inner < 4; ++inner)
#pragma unroll
            for (int j = 0; j < COLUMNS; ++j)
              sums[first + (X_PLANAR ? inner : outer)][j] += a.at[inner] * b[j].at[X_PLANAR ? outer : inner];
        }
      }
    }
  }

  template <class Bias> DEVICE void put(const Tile& tile, int pixel, int filter, Bias bias_of) const {
#pragma unroll
    for (int j = 0; j < COLUMNS; ++j) {
      const float bias = bias_of(filter + 8 * j + column);
#pragma unroll
      for (int i = 0; i < ROWS; ++i) tile(pixel + pixel_of(i), filter + 8 * j + column) = sums[i][j] + bias;
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    conv_tiled(const uint4* x, const uint4* weights, const __grid_constant__ Problem p,
               const __grid_constant__ Output out) {
  extern __shared__ __align__(16) char shared[];
  int block = blockIdx.x;
  const int filter_tile = p.filter_tiles.peel(block), group = p.groups.peel(block), first_pixel = block * PIXELS;
  const int first_filter = group * p.group_filters + filter_tile * FILTERS, end_filter = (group + 1) * p.group_filters;
  const int warp = threadIdx.x / 32;
  const int warp_pixel = warp / FILTER_WARPS * WARP_PIXELS, warp_filter = warp % FILTER_WARPS * WARP_FILTERS;
  const Loader loader(p, x + group * p.group_chunks.value, weights + first_filter * p.filter_chunks, first_pixel,
                      end_filter - first_filter);
  const int first_step = SLICED ? blockIdx.y * p.slice_steps : 0;
  const int steps = min(first_step + p.slice_steps, (p.filter_chunks + STEP_CHUNKS - 1) / STEP_CHUNKS);

  WarpSums<INSTRUCTION, IN> sums;
  run_pipeline<STAGES, STAGE_BYTES>(shared, first_step, steps, loader, [&](const char* stage) {
    sums.add(stage + warp_pixel * (X_PLANAR ? 4 : PITCH), stage + X_BYTES + warp_filter * PITCH);
  });

  __syncthreads();
  const Tile tile{reinterpret_cast<Sum*>(shared)};
  sums.put(tile, warp_pixel, warp_filter, [&](int filter) { return out.bias_of<Sum>(first_filter + filter); });
  __syncthreads();
  tile.store(out, threadIdx.x, first_filter, end_filter, [&](int pixel) { return p.grid(first_pixel + pixel); });
}
