// Conv over at most four input channels, as in a network's first layer. x and w are read in their own layout, and
// padded to cells of four channels in shared memory. A block keeps its filters and works through patches of x.
// Defines: IN, IN_CHANNELS, FILTERS (of a block), TENSOR_CORES, BLOCKS (resident on an SM), and those of
// conv_output.cuh.
#include "ampere.cuh"
#include "conv_output.cuh"

constexpr int THREADS = 256, WARP_PIXELS = 32, STORE_FILTERS = 32, STORE_FLOATS = 32 * 40, LOADS_IN_FLIGHT = 6;
constexpr int WORDS = sizeof(IN), USED_WORDS = (IN_CHANNELS * WORDS + 3) / 4, FILTER_PITCH = FILTERS + 8 / WORDS;

using Cell = Pack<u32, WORDS>;
using Bits = WordOf<sizeof(IN)>::type;
using Sums = float[2][FILTERS / 8][4];  // laid out as mma leaves them

struct Axis { int size, stride, dilation, before, outputs; };
struct Problem {
  Axis d, h, w;
  int tiles, tile_height, patch_cells, taps, x_image, x_channel, x_pixel, w_channel, w_tap;
  Divisor tile_width, patch_width, patch_height, taps_w, taps_h, tiles_w, tiles_h, depth;
};

struct Loose {
  u32 channels[4];

  DEVICE void load(const IN* from, int step, bool real) {
#pragma unroll
    for (int c = 0; c < 4; ++c)
      channels[c] = c < IN_CHANNELS && real ? reinterpret_cast<const Bits*>(from)[c * step] : 0;
  }

  DEVICE Cell cell() const {
    Cell cell;
#pragma unroll
    for (int i = 0; i < WORDS; ++i)
      cell.at[i] = WORDS == 2 ? channels[2 * i] | channels[2 * i + 1] << 16
                   : TENSOR_CORES ? as_operand<IN>(channels[i]) : channels[i];
    return cell;
  }
};

// read(loose, index) loads each of `count` cells, and write(cell, index) stores it.
template <class Read, class Write> DEVICE void fill(int count, Read read, Write write) {
  for (int first = threadIdx.x; first < count; first += LOADS_IN_FLIGHT * THREADS) {
    Loose loose[LOADS_IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < LOADS_IN_FLIGHT; ++i) read(loose[i], min(first + i * THREADS, count - 1));
#pragma unroll
    for (int i = 0; i < LOADS_IN_FLIGHT; ++i)
      if (first + i * THREADS < count) write(loose[i].cell(), first + i * THREADS);
  }
}

// `pixels` are this lane's four windows in the patch, and `shifts` each tap's place within a window. The patch
// has a plane for each word of a cell, so that each word can be loaded straight into the register that mma wants.
DEVICE void multiply(Sums& sums, const u32* const (&pixels)[4], int plane, const Cell* filters, const int* shifts,
                     int taps) {
  const int row = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4;
#pragma unroll 1
  for (int first = 0; first < taps; first += TENSOR_CORES ? 4 : 1) {
    // The order of mma's terms is free, so each lane of a quad brings one whole tap.
    const int tap = TENSOR_CORES ? first + quarter : first;
    Cell a[4] = {};
    if (tap < taps) {
#pragma unroll
      for (int i = 0; i < 4 * USED_WORDS; ++i) a[i % 4].at[i / 4] = pixels[i % 4][shifts[tap] + i / 4 * plane];
    }
#pragma unroll
    for (int j = 0; j < FILTERS / 8; ++j) {
      if constexpr (TENSOR_CORES) {
        const Cell b = load_pack<WORDS>(filters[tap * FILTER_PITCH + 8 * j + row].at);
#pragma unroll
        for (int k = 0; k < WORDS; k += 2)
#pragma unroll
          for (int i = 0; i < 2; ++i)
            if (k < USED_WORDS)
              mma<IN>(sums[i][j], {a[2 * i].at[k], a[2 * i + 1].at[k], a[2 * i].at[k + 1], a[2 * i + 1].at[k + 1]},
                      {b.at[k], b.at[k + 1]});
      } else {
#pragma unroll
        for (int k = 0; k < 2; ++k) {
          const Cell b = load_pack<WORDS>(filters[tap * FILTER_PITCH + 8 * j + 2 * quarter + k].at);
#pragma unroll
          for (int c = 0; c < IN_CHANNELS; ++c)
#pragma unroll
            for (int i = 0; i < 4; ++i)
              sums[i / 2][j][i % 2 * 2 + k] += __uint_as_float(a[i].at[c]) * __uint_as_float(b.at[c]);
        }
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
conv_stem(const IN* __restrict__ x, const IN* __restrict__ weights, const __grid_constant__ Problem p,
          const __grid_constant__ Output out) {
  extern __shared__ __align__(16) float staging[];
  const int padded_taps = (p.taps + 3) / 4 * 4, first_filter = blockIdx.y * FILTERS;
  float* const bias = staging + THREADS / 32 * STORE_FLOATS;
  int* const shifts = reinterpret_cast<int*>(bias + FILTERS);
  Cell* const filters = reinterpret_cast<Cell*>(shifts + padded_taps);
  u32* const patch = filters[padded_taps * FILTER_PITCH].at;

  fill(
      padded_taps * FILTERS,
      [&](Loose& loose, int index) {
        const int filter = first_filter + index % FILTERS, tap = index / FILTERS;
        loose.load(weights + filter * p.taps * IN_CHANNELS + tap * p.w_tap, p.w_channel,
                   tap < p.taps && filter < out.channels);
      },
      [&](Cell cell, int index) { store_pack(filters[index / FILTERS * FILTER_PITCH + index % FILTERS].at, cell); });
  if (threadIdx.x < FILTERS) bias[threadIdx.x] = out.bias_of<float>(first_filter + threadIdx.x);
  for (int tap = threadIdx.x; tap < p.taps; tap += THREADS) {
    int d = tap;
    const int w = p.taps_w.peel(d), h = p.taps_h.peel(d);
    shifts[tap] = (d * p.patch_height.value + h * p.h.dilation) * p.patch_width.value + w * p.w.dilation;
  }
  const int lane = threadIdx.x % 32, first_pixel = threadIdx.x / 32 * WARP_PIXELS;
  const u32* pixels[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    int h = first_pixel + 8 * i + lane / 4;
    const int w = p.tile_width.peel(h);
    pixels[i] = patch + (h < p.tile_height ? h * p.h.stride * p.patch_width.value + w * p.w.stride : 0);
  }
  const OutputTile<WARP_PIXELS, STORE_FILTERS, 32> staged{staging + threadIdx.x / 32 * STORE_FLOATS};

  for (int tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    int n = tile;
    const int left = p.tiles_w.peel(n) * p.tile_width.value, top = p.tiles_h.peel(n) * p.tile_height;
    const int front = p.depth.peel(n);
    fill(p.patch_cells, [&](Loose& loose, int index) {
      int layer = index;
      const int w = p.patch_width.peel(layer) + left * p.w.stride - p.w.before;
      const int h = p.patch_height.peel(layer) + top * p.h.stride - p.h.before;
      const int d = layer * p.d.dilation + front * p.d.stride - p.d.before;
      const bool inside = (u32(d) < p.d.size) & (u32(h) < p.h.size) & (u32(w) < p.w.size);
      loose.load(x + (n * p.x_image + ((d * p.h.size + h) * p.w.size + w) * p.x_pixel), p.x_channel, inside);
    }, [&](Cell cell, int index) {
#pragma unroll
      for (int i = 0; i < USED_WORDS; ++i) patch[i * p.patch_cells + index] = cell.at[i];
    });
    __syncthreads();
    Sums sums = {};
    multiply(sums, pixels, p.patch_cells, filters, shifts, p.taps);
    __syncthreads();

#pragma unroll
    for (int part = 0; part < FILTERS; part += STORE_FILTERS) {
      __syncwarp();
#pragma unroll
      for (int j = 0; j < STORE_FILTERS / 4; ++j) {
        const int column = j / 2 * 8 + lane % 4 * 2 + j % 2;
#pragma unroll
        for (int i = 0; i < 4; ++i)
          staged(8 * i + lane / 4, column) = sums[i / 2][part / 8 + j / 2][i % 2 * 2 + j % 2] + bias[part + column];
      }
      __syncwarp();
      staged.store(out, lane, first_filter + part, out.channels, [&](int pixel) {
        int row = first_pixel + pixel;
        const int w = left + p.tile_width.peel(row), h = top + row;
        const bool valid = (row < p.tile_height) & (h < p.h.outputs) & (w < p.w.outputs);
        return Pixel{n, front, h, w, ((n * p.d.outputs + front) * p.h.outputs + h) * p.w.outputs + w, valid};
      });
    }
  }
}
