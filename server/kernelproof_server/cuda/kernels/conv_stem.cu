// Conv over at most four input channels, as in a network's first layer. x and w are read in their own layout, and
// padded to cells of four channels in shared memory. A block keeps its filters and works through patches of x.
// Defines: IN_CHANNELS, FILTERS (of a block), INSTRUCTION, STAGED (outputs pass through shared memory), BLOCKS
// (resident on an SM), and those of conv_output.cuh.
#include "ampere.cuh"
#include "conv_output.cuh"
#include "hopper.cuh"

constexpr int THREADS = 256, WARP_PIXELS = 32, STORE_FILTERS = 32, STORE_FLOATS = 32 * 40, LOADS_IN_FLIGHT = 6;
constexpr int WORDS = sizeof(IN), USED_WORDS = (IN_CHANNELS * WORDS + 3) / 4, FILTER_PITCH = FILTERS + 8 / WORDS;

using Cell = Pack<u32, WORDS>;
using Bits = WordOf<sizeof(IN)>::type;
template <bool WIDE> struct RealOf { using type = float; };
template <> struct RealOf<true> { using type = double; };
using Sums = RealOf<INSTRUCTION == DMMA>::type[2][FILTERS / 8][4];  // laid out as mma leaves them

// Which filter a column of the sums stands for, and which pixel a lane's i-th row. Unless outputs are staged, these
// put a whole store's worth of neighbours in one thread.
DEVICE int filter_of(int column) {
  if (STAGED || !CHANNELS_LAST) return column;
  const int in_quad = column % (4 * STORE_RUN);
  return column - in_quad + in_quad % 8 / 2 * STORE_RUN + in_quad / 8 * 2 + in_quad % 2;
}
DEVICE int pixel_of(int i) {
  const int row = threadIdx.x % 32 / 4;
  return threadIdx.x / 32 * WARP_PIXELS + (STAGED || CHANNELS_LAST ? 8 * i + row : 4 * row + i);
}

struct Axis { int size, stride, dilation, before, outputs; };
struct Problem {
  Axis d, h, w;
  int tiles, tile_height, patch_cells, taps, plane;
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
                   : INSTRUCTION >= MMA ? as_operand<IN>(channels[i]) : channels[i];
    return cell;
  }
};

// Cells on their way to shared memory, THREADS apart.
struct Batch {
  static constexpr int CELLS = LOADS_IN_FLIGHT * THREADS;
  Loose loose[LOADS_IN_FLIGHT];

  template <class Read> DEVICE void load(int first, int count, Read read) {
#pragma unroll
    for (int i = 0; i < LOADS_IN_FLIGHT; ++i) read(loose[i], min(first + i * THREADS, count - 1));
  }
  template <class Write> DEVICE void store(int first, int count, Write write) const {
#pragma unroll
    for (int i = 0; i < LOADS_IN_FLIGHT; ++i)
      if (first + i * THREADS < count) write(loose[i].cell(), first + i * THREADS);
  }
};

// read(loose, index) loads each cell from `start` to `count`, and write(cell, index) stores it.
template <class Read, class Write> DEVICE void fill(int start, int count, Read read, Write write) {
  for (int first = start + threadIdx.x; first < count; first += Batch::CELLS) {
    Batch batch;
    batch.load(first, count, read);
    batch.store(first, count, write);
  }
}

DEVICE u32 load_word(u32 address) {
  asm volatile("ld.shared.u32 %0, [%0];" : "+r"(address)::"memory");
  return address;
}

// This lane's four windows in the patch, as addresses in shared memory. The patch has a plane for each word of a cell,
// so that each word can be loaded straight into the register that mma wants. A plane ends in a zero, and taps past the
// last are shifted so far that they read it.
struct Windows {
  static constexpr u32 FAR = 1 << 24;
  u32 corners[4], zero, plane, shifts;  // shifts: a table of each tap's place within a window
  int taps;

  DEVICE void load(Cell (&a)[4], int tap) const {
    const u32 shift = load_word(shifts + 4 * tap);
#pragma unroll
    for (int i = 0; i < 4 * WORDS; ++i)
      a[i % 4].at[i / 4] = i / 4 < USED_WORDS ? load_word(min(corners[i % 4] + shift, zero) + i / 4 * plane) : 0;
  }
};

// The order of a tensor core's terms is free, so each lane of a quad brings one whole tap.
template <class Sums> DEVICE void multiply(Sums& sums, const Windows& windows, const Cell* filters) {
  const int row = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4;
#pragma unroll 1
  for (int first = 0; first < windows.taps; first += INSTRUCTION == FMA ? 1 : 4) {
    const int tap = INSTRUCTION == FMA ? first : first + quarter;
    Cell a[4];
    windows.load(a, tap);
#pragma unroll
    for (int j = 0; j < FILTERS / 8; ++j) {
      if constexpr (INSTRUCTION == FMA) {
#pragma unroll
        for (int k = 0; k < 2; ++k) {
          const Cell b = load_pack<WORDS>(filters[tap * FILTER_PITCH + 8 * j + 2 * quarter + k].at);
#pragma unroll
          for (int c = 0; c < IN_CHANNELS; ++c)
#pragma unroll
            for (int i = 0; i < 4; ++i)
              sums[i / 2][j][i % 2 * 2 + k] += __uint_as_float(a[i].at[c]) * __uint_as_float(b.at[c]);
        }
      } else {
        const Cell b = load_pack<WORDS>(filters[tap * FILTER_PITCH + 8 * j + row].at);
#pragma unroll
        for (int k = 0; k < USED_WORDS; k += INSTRUCTION == MMA ? 2 : 1)
#pragma unroll
          for (int i = 0; i < 2; ++i) {
            const Cell &upper = a[2 * i], &lower = a[2 * i + 1];
            if constexpr (INSTRUCTION == MMA)
              mma<IN>(sums[i][j], {upper.at[k], lower.at[k], upper.at[k + 1], lower.at[k + 1]}, {b.at[k], b.at[k + 1]});
            else
              dmma(sums[i][j], __uint_as_float(upper.at[k]), __uint_as_float(lower.at[k]), __uint_as_float(b.at[k]));
          }
      }
    }
  }
}

// The same with wgmma, whose four warps share each read of the filters. Those lie as [tap / 4][word][filter][tap % 4].
template <class Sums> DEVICE void multiply_together(Sums& sums, const Windows& windows, const Cell* filters) {
  constexpr int PAIRS = (USED_WORDS + 1) / 2;
  auto& halves = reinterpret_cast<float(&)[2][FILTERS / 2]>(sums);
  u64 b = plain_matrix_at<FILTERS>(shared_address(filters));
  Cell next[4];
  windows.load(next, threadIdx.x % 4);
#pragma unroll 1
  for (int first = 0; first < windows.taps; first += 4, b += WORDS * FILTERS) {
    u32 a[2 * PAIRS][4];
#pragma unroll
    for (int i = 0; i < 8 * PAIRS; ++i) a[i / 4][i % 4] = next[i / 4 % 2 * 2 + i % 2].at[i / 8 * 2 + i / 2 % 2];
#pragma unroll
    for (int i = 0; i < 2 * PAIRS; ++i) pin(a[i]);
    pin(halves[0]), pin(halves[1]);
    begin_wgmma();
#pragma unroll
    for (int i = 0; i < 2 * PAIRS; ++i) wgmma<IN>(halves[i % 2], a[i], b + i / 2 * 2 * FILTERS);
    commit_wgmma();
    windows.load(next, first + 4 + threadIdx.x % 4);
    await_wgmma<0>();
#pragma unroll
    for (int i = 0; i < 2 * PAIRS; ++i) pin(a[i]);
    pin(halves[0]), pin(halves[1]);
  }
}

struct Tile {
  const Problem& p;
  int n, front, top, left;

  DEVICE Tile(const Problem& p, int number) : p(p), n(number) {
    left = p.tiles_w.peel(n) * p.tile_width.value, top = p.tiles_h.peel(n) * p.tile_height, front = p.depth.peel(n);
  }

  DEVICE auto reader(const IN* x) const {
    return [*this, x](Loose& loose, int layer) {
      const int w = p.patch_width.peel(layer) + left * p.w.stride - p.w.before;
      const int h = p.patch_height.peel(layer) + top * p.h.stride - p.h.before;
      const int d = layer * p.d.dilation + front * p.d.stride - p.d.before;
      const bool inside = (u32(d) < p.d.size) & (u32(h) < p.h.size) & (u32(w) < p.w.size);
      const int place = (d * p.h.size + h) * p.w.size + w;
      if (CHANNELS_LAST) loose.load(x + (n * p.plane + place) * IN_CHANNELS, 1, inside);
      else loose.load(x + (n * p.plane * IN_CHANNELS + place), p.plane, inside);
    };
  }

  DEVICE Pixel locate(int row) const {
    const int w = left + p.tile_width.peel(row), h = top + row;
    const bool valid = (row < p.tile_height) & (h < p.h.outputs) & (w < p.w.outputs);
    return {n, front, h, w, ((n * p.d.outputs + front) * p.h.outputs + h) * p.w.outputs + w, valid};
  }
};

DEVICE void store_staged(const Sums& sums, const float* bias, const Tile& tile, const Output& out, float* staging) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const OutputTile<WARP_PIXELS, STORE_FILTERS, 32> staged{staging + warp * STORE_FLOATS};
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
    staged.store(out, lane, blockIdx.y * FILTERS + part, out.channels,
                 [&](int pixel) { return tile.locate(warp * WARP_PIXELS + pixel); });
  }
}

// Each store takes STORE_RUN of this lane's columns if channels are last, and else its four rows. There are no extras.
DEVICE void store_directly(const Sums& sums, const float* bias, const Tile& tile, const Output& out) {
  constexpr int ROWS = CHANNELS_LAST ? 1 : STORE_RUN, COLUMNS = CHANNELS_LAST ? STORE_RUN : 1;
  const int own_filter = filter_of(threadIdx.x % 4 * 2), first_filter = blockIdx.y * FILTERS + own_filter;
#pragma unroll
  for (int row = 0; row < 4; row += ROWS) {
    const Pixel at = tile.locate(pixel_of(row));
    OUT* const to = out.address(at, first_filter);
#pragma unroll
    for (int column = 0; column < FILTERS / 4; column += COLUMNS) {
      const int filter = filter_of(column / 2 * 8 + column % 2);
      const auto added = load_pack<COLUMNS>(bias + own_filter + filter);
      float values[STORE_RUN];
#pragma unroll
      for (int k = 0; k < STORE_RUN; ++k) {
        const int i = row + k % ROWS, j = column + k % COLUMNS;
        const float value = sums[i / 2][j / 2][i % 2 * 2 + j % 2] + added.at[k % COLUMNS];
        values[k] = out.epilogue(value, at, 0);
      }
      if (at.valid && first_filter + filter < int(out.channels))
        store_pack(to + filter * (CHANNELS_LAST ? 1 : int(out.plane)), convert_pack<OUT>(values));
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
conv_stem(const IN* __restrict__ x, const IN* __restrict__ weights, const __grid_constant__ Problem p,
          const __grid_constant__ Output out) {
  extern __shared__ __align__(128) float staging[];
  const int padded_taps = (p.taps + 3) / 4 * 4, first_filter = blockIdx.y * FILTERS;
  float* const bias = staging + STAGED * THREADS / 32 * STORE_FLOATS;
  Cell* const filters = reinterpret_cast<Cell*>(bias + FILTERS);
  int* const shifts = reinterpret_cast<int*>(filters + padded_taps * FILTER_PITCH);
  u32* const patch = reinterpret_cast<u32*>(shifts + padded_taps + 4);  // wgmma looks a step ahead

  fill(
      0, padded_taps * FILTERS,
      [&](Loose& loose, int index) {
        const int filter = first_filter + filter_of(index / 4 % FILTERS), tap = index / (4 * FILTERS) * 4 + index % 4;
        loose.load(weights + filter * p.taps * IN_CHANNELS + tap * (CHANNELS_LAST ? IN_CHANNELS : 1),
                   CHANNELS_LAST ? 1 : p.taps, tap < p.taps && filter < out.channels);
      },
      [&](Cell cell, int index) {
        const int step = index / (4 * FILTERS), place = index % (4 * FILTERS);
        if constexpr (INSTRUCTION == WGMMA) {
#pragma unroll
          for (int i = 0; i < WORDS; ++i)
            reinterpret_cast<u32*>(filters)[(step * WORDS + i) * 4 * FILTERS + place] = cell.at[i];
        } else {
          store_pack(filters[(4 * step + place % 4) * FILTER_PITCH + place / 4].at, cell);
        }
      });
  if constexpr (INSTRUCTION == WGMMA) publish_shared();
  if (threadIdx.x < FILTERS) bias[threadIdx.x] = out.bias_of<float>(first_filter + threadIdx.x);
  for (int tap = threadIdx.x; tap < padded_taps + 4; tap += THREADS) {
    int d = tap;
    const int w = p.taps_w.peel(d), h = p.taps_h.peel(d);
    const int cell = (d * p.patch_height.value + h * p.h.dilation) * p.patch_width.value + w * p.w.dilation;
    shifts[tap] = tap < p.taps ? 4 * cell : Windows::FAR;
  }
  const int plane = p.patch_cells + 1;
  if (threadIdx.x < USED_WORDS) patch[threadIdx.x * plane + p.patch_cells] = 0;
  Windows windows{{}, shared_address(patch + p.patch_cells), 4u * plane, shared_address(shifts), p.taps};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    int h = pixel_of(i);
    const int w = p.tile_width.peel(h);
    const int cell = h < p.tile_height ? h * p.h.stride * p.patch_width.value + w * p.w.stride : 0;
    windows.corners[i] = shared_address(patch + cell);
  }
  const auto to_patch = [&](Cell cell, int index) {
#pragma unroll
    for (int i = 0; i < USED_WORDS; ++i) patch[i * plane + index] = cell.at[i];
  };

  // The start of the next patch, most often all of it, is read during the stores. Staging leaves no registers for that.
  Batch ahead;
  const auto read_ahead = [&](int number) {
    ahead.load(threadIdx.x, p.patch_cells, Tile(p, min(number, p.tiles - 1)).reader(x));
  };
  if (!STAGED) read_ahead(blockIdx.x);
  for (int number = blockIdx.x; number < p.tiles; number += gridDim.x) {
    const Tile tile(p, number);
    if (!STAGED) ahead.store(threadIdx.x, p.patch_cells, to_patch);
    fill(STAGED ? 0 : Batch::CELLS, p.patch_cells, tile.reader(x), to_patch);
    __syncthreads();
    Sums sums = {};
    if constexpr (INSTRUCTION == WGMMA) multiply_together(sums, windows, filters);
    else multiply(sums, windows, filters);
    __syncthreads();
    if (!STAGED) read_ahead(number + gridDim.x);
    if constexpr (STAGED) store_staged(sums, bias, tile, out, staging);
    else store_directly(sums, bias, tile, out);
  }
}
