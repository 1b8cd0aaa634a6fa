// A 16-bit or 8-bit Matmul as a persistent GEMM on Hopper. One warp feeds a ring of shared memory through TMA, and each
// other warpgroup multiplies 64 rows of x by the tile's columns of w. wgmma reads a 16-bit operand in either order, so
// it is not transposed first.
//
// The blocks of a cluster work on neighbouring tiles. Each loads a part of the operands that they share, for them all.
// If tiles are too few to fill the GPU, each block takes one slice of K.
//
// Defines: WARPGROUPS, COLUMNS, CLUSTER_ROWS and CLUSTER_COLUMNS (tiles along each side of a cluster), SCALED (the rows
// of x and the columns of w have scales), STORE_BY_TMA (a 16-bit output in whole chunks, with no epilogue),
// STORE_IN_PAIRS (the sums as they are, with an even N), those of matmul_wgmma.cuh, and those of conv_output.cuh, where
// IN sets only the type of a finished sum.
#include "conv_output.cuh"
#include "matmul_wgmma.cuh"

constexpr int ROWS = 64 * WARPGROUPS, CONSUMERS = 128 * WARPGROUPS, THREADS = CONSUMERS + 128;
constexpr int CLUSTER = CLUSTER_ROWS * CLUSTER_COLUMNS;
constexpr int ROW_BYTES = 128, STEP = ROW_BYTES / VALUE_BYTES, SQUARE_BYTES = 64 * ROW_BYTES;
constexpr int X_BYTES = ROWS * ROW_BYTES, STAGE_BYTES = X_BYTES + COLUMNS * ROW_BYTES;
constexpr int WARP_STAGING_BYTES = 4096;

struct Problem {
  PixelGrid grid;
  Divisor in_a_matrix, in_a_band, band, last_band;  // These count clusters: all of them, or down a band.
  int m, x_is_batched, w_is_batched, tiles, whole_bands, last_row, last_column;
  int steps, slice_steps, stages, loaded_bytes;
};

// The scales of the rows of x, or of the columns of w.
struct Scale {
  Operand values;
  i64 matrix_stride, stride;

  DEVICE bool exists() const { return values.type != Operand::NONE; }
  DEVICE float at(int matrix, int line) const {
    return exists() ? values.at<float>(matrix * matrix_stride + line * stride) : 1;
  }
};
struct Scales { Scale x, w; };

DEVICE int row_in_cluster() { return blockIdx.x % CLUSTER_ROWS; }
DEVICE int column_in_cluster() { return blockIdx.x % CLUSTER / CLUSTER_ROWS; }
DEVICE int first_step(const Problem& p) { return SLICED ? blockIdx.y * p.slice_steps : 0; }
DEVICE int own_steps(const Problem& p) { return min(p.slice_steps, p.steps - first_step(p)); }

// Tiles are numbered down a band of rows and then across it, so that the running blocks share their operands in L2.
// TMA is several times slower over rows that lie outside a tensor. So a tile at the edge moves back inside, and stores
// some of its neighbour's outputs again, with the same bits.
struct Tile {
  int matrix, row, column;

  DEVICE Tile(const Problem& p, u32 number) {
    matrix = number / CLUSTER;
    int band = p.in_a_matrix.peel(matrix), across = p.in_a_band.peel(band);
    const int down = (band < p.whole_bands ? p.band : p.last_band).peel(across);
    row = min(((band * p.band.value + down) * CLUSTER_ROWS + row_in_cluster()) * ROWS, p.last_row);
    column = min((across * CLUSTER_COLUMNS + column_in_cluster()) * COLUMNS, p.last_column);
  }
};

// Loads part `share` of one step of SIZE rows or columns, into each of the `blocks` that share them.
template <int SIZE, int SHARERS, bool TERMS_LAST>
DEVICE void load_share(u32 to, const TensorMap& map, Barrier full, int first, int term, int matrix, int share,
                       u16 blocks) {
  const auto load = [&](u32 offset, int inner, int outer) {
    if (SHARERS == 1) load_box(to + offset, map, full, inner, outer, matrix);
    else multicast_box(to + offset, map, full, inner, outer, matrix, blocks);
  };
  const int skipped = share * ((TERMS_LAST ? SIZE : STEP) / SHARERS);
  if constexpr (TERMS_LAST) {
    load(skipped * ROW_BYTES, term, first + skipped);
  } else {
#pragma unroll
    for (int square = 0; square < SIZE / STEP; ++square)
      load(square * SQUARE_BYTES + skipped * ROW_BYTES, first + square * STEP, term + skipped);
  }
}

DEVICE void produce(const TensorMap& x_map, const TensorMap& w_map, const Problem& p, Ring ring) {
  const u16 same_rows = (CLUSTER_COLUMNS == 1 ? 1 : 1 | 1 << CLUSTER_ROWS) << row_in_cluster();
  const u16 same_columns = ((1 << CLUSTER_ROWS) - 1) << column_in_cluster() * CLUSTER_ROWS;
  for (int number = blockIdx.x; number < p.tiles; number += gridDim.x) {
    const Tile tile(p, number);
#pragma unroll 1
    for (int step = first_step(p); step < first_step(p) + own_steps(p); ++step, ring.advance()) {
      ring.claim(p.loaded_bytes);
      load_share<ROWS, CLUSTER_COLUMNS, X_TERMS_LAST>(ring.buffer(), x_map, ring.full(), tile.row, step * STEP,
                                                      tile.matrix * p.x_is_batched, column_in_cluster(), same_rows);
      load_share<COLUMNS, CLUSTER_ROWS, W_TERMS_LAST>(ring.buffer() + X_BYTES, w_map, ring.full(), tile.column,
                                                      step * STEP, tile.matrix * p.w_is_batched, row_in_cluster(),
                                                      same_columns);
    }
  }
  // The block must outlive the other blocks' last arrivals at its barriers.
  for (int stage = 0; CLUSTER > 1 && stage < p.stages; ++stage, ring.advance()) ring.empty().await(ring.parity ^ 1);
}

using Sums = Sum[COLUMNS / 2];

// A stage is empty once every warp of the cluster has read its own copy.
DEVICE void release(Barrier empty) {
  const int lane = threadIdx.x % 32;
  if (CLUSTER == 1 && lane == 0) empty.arrive();
  if (CLUSTER > 1 && lane < CLUSTER) empty.arrive_in_block(lane);
}

// Starts to multiply one step of the warpgroup's rows by PASS_WIDTH columns. `keep` adds that to the sums so far.
DEVICE void start_step(Accumulator (&sums)[PASS_WIDTH / 2], u32 stage, int warpgroup, int first_column, bool keep) {
  // A descriptor counts in units of 16 bytes, and one wgmma takes 32 bytes of terms.
  constexpr int X_ADVANCE = X_TERMS_LAST ? 2 : ROW_BYTES, W_ADVANCE = W_TERMS_LAST ? 2 : ROW_BYTES;
  const u64 a = matrix_at<ROW_BYTES>(stage + warpgroup * SQUARE_BYTES, X_TERMS_LAST ? 16 : SQUARE_BYTES);
  const u64 b = matrix_at<ROW_BYTES>(stage + X_BYTES + first_column * ROW_BYTES, W_TERMS_LAST ? 16 : SQUARE_BYTES);
  begin_wgmma();
#pragma unroll
  for (int k = 0; k < ROW_BYTES / 32; ++k) multiply_add(sums, a + X_ADVANCE * k, b + W_ADVANCE * k, keep || k);
  commit_wgmma();
}

#if FLOAT8
// The tensor cores keep only 13 fraction bits of a float8 sum, so each step is summed apart and then added in float32.
// Registers cannot hold a wide tile twice over, so it takes two passes. One warpgroup adds while another multiplies.
DEVICE void multiply(Sums& sums, const Problem& p, Ring& ring, int warpgroup) {
  float partial[PASS_WIDTH / 2];
#pragma unroll
  for (int i = 0; i < COLUMNS / 2; ++i) sums[i] = 0;
  for (int step = 0; step < own_steps(p); ++step, ring.advance()) {
    ring.full().await(ring.parity);
#pragma unroll
    for (int first = 0; first < COLUMNS; first += PASS_WIDTH) {
      start_step(partial, ring.buffer(), warpgroup, first, false);
      await_wgmma<0>();
      pin(partial);
      if (first + PASS_WIDTH == COLUMNS) release(ring.empty());
#pragma unroll
      for (int i = 0; i < PASS_WIDTH / 2; ++i) sums[first / 2 + i] += partial[i];
    }
  }
}
#else
DEVICE void multiply(Sums& sums, const Problem& p, Ring& ring, int warpgroup) {
  Accumulator running[COLUMNS / 2];
  Barrier used{};  // It is released one step late, when the wgmma that reads it has finished.
  for (int step = 0; step < own_steps(p); ++step, ring.advance()) {
    ring.full().await(ring.parity);
    start_step(running, ring.buffer(), warpgroup, 0, step);
    await_wgmma<1>();
    if (step) release(used);
    used = ring.empty();
  }
  await_wgmma<0>();
  pin(running);
  release(used);
#pragma unroll
  for (int i = 0; i < COLUMNS / 2; ++i) sums[i] = running[i];
}
#endif

// A value for each column of a tile. A lane reads every 32nd while the tile is multiplied, and then hands it round.
template <class T> struct ColumnValues {
  static constexpr int COUNT = (COLUMNS + 31) / 32;
  T own[COUNT];

  DEVICE ColumnValues(T value = 0) {
#pragma unroll
    for (T& each : own) each = value;
  }

  DEVICE void load(const Operand& from, int start, int stride, int first_column, int columns) {
    i64 offsets[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
      offsets[i] = start + stride * min(first_column + 32 * i + int(threadIdx.x % 32), columns - 1);
    from.read(own, offsets);
  }

  // Calls use(upper, lower, value) with the thread's two sums in each of its columns.
  template <class Use> DEVICE void apply(Sums& sums, Use use) const {
#pragma unroll
    for (int i = 0; i < COLUMNS / 4; ++i) {
      const T value = __shfl_sync(FULL_WARP, own[i / 8], i / 2 % 4 * 8 + threadIdx.x % 4 * 2 + i % 2);
      use(sums[i / 2 * 4 + i % 2], sums[i / 2 * 4 + i % 2 + 2], value);
    }
  }
};

// Computes a tile's sums, with their scales and their bias.
DEVICE void compute(Sums& sums, const Problem& p, const Scales& scales, const Output& out, const Tile& tile, Ring& ring,
                    int warpgroup) {
  const bool has_bias = out.bias.type != Operand::NONE;
  ColumnValues<Sum> bias;
  if (has_bias) bias.load(out.bias, 0, 1, tile.column, out.channels);
#if SCALED
  const int row = tile.row + 64 * warpgroup + own_row();
  const float of_upper = scales.x.at(tile.matrix, min(row, p.m - 1));
  const float of_lower = scales.x.at(tile.matrix, min(row + 8, p.m - 1));
  ColumnValues<float> of_columns(1);
  if (scales.w.exists())
    of_columns.load(scales.w.values, tile.matrix * scales.w.matrix_stride, scales.w.stride, tile.column, out.channels);
#endif
  multiply(sums, p, ring, warpgroup);
#if SCALED
  of_columns.apply(sums, [&](Sum& upper, Sum& lower, float scale) {
    upper = upper * of_upper * scale, lower = lower * of_lower * scale;
  });
#endif
  if (has_bias) bias.apply(sums, [](Sum& upper, Sum& lower, Sum value) { upper += value, lower += value; });
}

#if STORE_BY_TMA
// Each warp stages its 16 rows in two buffers by turns. The last stores go on while it multiplies the next tile.
DEVICE void store_boxes(const Sums& sums, const TensorMap& y_map, const Tile& tile, u32 staging, int& turn) {
  constexpr int BUFFER_BYTES = WARP_STAGING_BYTES / 2, STAGED = BUFFER_BYTES / (16 * sizeof(OUT));
  constexpr int BOX = COLUMNS % 32 ? 16 : COLUMNS % 64 ? 32 : 64, PITCH = 2 * BOX;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
#pragma unroll
  for (int first = 0; first < COLUMNS; first += STAGED, turn ^= 1) {
    const u32 buffer = staging + warp * WARP_STAGING_BYTES + turn * BUFFER_BYTES;
    const int count = min(STAGED, COLUMNS - first);
    if (lane == 0) await_stores<1>();
    __syncwarp();
#pragma unroll
    for (int column = 0; column < count; column += 16) {
      const float* own = sums + (first + column) / 2;
      const u32 pairs[4] = {convert_pair<OUT>(own[0], own[1]), convert_pair<OUT>(own[2], own[3]),
                            convert_pair<OUT>(own[4], own[5]), convert_pair<OUT>(own[6], own[7])};
      const u32 offset = (column / BOX * 16 + lane % 16) * PITCH + column % BOX * 2 + lane / 16 * 16;
      store_matrices(buffer + (offset ^ (offset >> 3 & PITCH - 16)), pairs);
    }
    publish_shared();
    __syncwarp();
    if (lane == 0) {
#pragma unroll
      for (int column = 0; column < count; column += BOX)
        store_box(y_map, buffer + column / BOX * 16 * PITCH, tile.column + first + column, tile.row + 16 * warp,
                  tile.matrix);
      commit_stores();
    }
  }
}
#elif STORE_IN_PAIRS
// Four lanes fill a sector with 32-bit values, so these need no staging.
DEVICE void store_pairs(const Sums& sums, const Problem& p, const Output& out, const Tile& tile, int warpgroup) {
  const int first = tile.column + threadIdx.x % 4 * 2;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = tile.row + 64 * warpgroup + own_row() + 8 * half;
    Sum* const to = out.start() + (tile.matrix * p.m + row) * out.channels + first;
#pragma unroll
    for (int i = 0; i < COLUMNS / 8; ++i)
      if (row < p.m && first + 8 * i < out.channels)
        store_pack(to + 8 * i, Pack<Sum, 2>{{sums[4 * i + 2 * half], sums[4 * i + 2 * half + 1]}});
  }
}
#else
constexpr int PART = COLUMNS % 32 ? 16 : 32;  // This many columns are staged at a time.
using Staged = OutputTile<64, PART, 128>;

// Registers need constant indices, so each part has code of its own.
template <int FIRST = 0> DEVICE void stage_part(const Staged& staged, const Sums& sums, int part) {
  if (part == FIRST) {
#pragma unroll
    for (int i = 0; i < PART / 2; ++i)
      staged(own_row() + i / 2 % 2 * 8, i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2) = sums[FIRST / 2 + i];
    asm volatile("// part %0" ::"n"(FIRST) : "memory");  // This keeps the parts from merging into one.
  } else if constexpr (FIRST + PART < COLUMNS) {
    stage_part<FIRST + PART>(staged, sums, part);
  }
}

DEVICE void store_parts(const Sums& sums, const Problem& p, const Output& out, const Tile& tile, char* staging,
                        int warpgroup) {
  const Staged staged{reinterpret_cast<Sum*>(staging + warpgroup * 4 * WARP_STAGING_BYTES)};
#pragma unroll 1
  for (int part = 0; part < COLUMNS; part += PART) {
    sync_warpgroup(warpgroup);
    stage_part(staged, sums, part);
    sync_warpgroup(warpgroup);
    staged.store(out, threadIdx.x % 128, tile.column + part, out.channels, [&](int own) {
      const int row = tile.row + 64 * warpgroup + own;
      Pixel at = p.grid(tile.matrix * p.m + row);
      at.valid = row < p.m;
      return at;
    });
  }
}
#endif

DEVICE void consume(const TensorMap& y_map, const Problem& p, const Scales& scales, const Output& out, Ring ring,
                    char* staging) {
  const int warpgroup = __shfl_sync(FULL_WARP, threadIdx.x / 128, 0);
  [[maybe_unused]] int turn = 0;
  Sums sums;
  for (int number = blockIdx.x; number < p.tiles; number += gridDim.x) {
    const Tile tile(p, number);
    compute(sums, p, scales, out, tile, ring, warpgroup);
#if STORE_BY_TMA
    store_boxes(sums, y_map, tile, shared_address(staging), turn);
#elif STORE_IN_PAIRS
    store_pairs(sums, p, out, tile, warpgroup);
#else
    store_parts(sums, p, out, tile, staging, warpgroup);
#endif
  }
  if (STORE_BY_TMA) await_stores<0>();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
#if CLUSTER_ROWS * CLUSTER_COLUMNS > 1
    __cluster_dims__(CLUSTER, 1, 1)
#endif
    matmul_tma(const __grid_constant__ TensorMap x_map, const __grid_constant__ TensorMap w_map,
               const __grid_constant__ TensorMap y_map, const __grid_constant__ Problem p,
               const __grid_constant__ Scales scales, const __grid_constant__ Output out) {
  extern __shared__ __align__(1024) char shared[];
  char* const staging = shared + p.stages * STAGE_BYTES;
  const u32 barriers = shared_address(staging) + CONSUMERS / 32 * WARP_STAGING_BYTES;
  const Ring ring{shared_address(shared), barriers, p.stages, STAGE_BYTES};
  if (threadIdx.x == CONSUMERS) prefetch(x_map), prefetch(w_map), prefetch(y_map);
  // The lanes of a warp would take turns at this, so each warp does a share.
  if (threadIdx.x % 32 == 0) {
#pragma unroll 1
    for (int stage = threadIdx.x / 32; stage < p.stages; stage += THREADS / 32) {
      const Ring at{ring.buffers, barriers, p.stages, STAGE_BYTES, stage};
      at.full().init(1), at.empty().init(CLUSTER * CONSUMERS / 32);
    }
    publish_shared();
  }
  if (CLUSTER > 1) sync_cluster();
  else __syncthreads();
  if (__shfl_sync(FULL_WARP, threadIdx.x, 0) < CONSUMERS) {
    if (WARPGROUPS > 1) take_registers<WARPGROUPS == 2 ? 232 : 160>();
    consume(y_map, p, scales, out, ring, staging);
  } else {
    if (WARPGROUPS > 1) keep_registers<WARPGROUPS == 2 ? 40 : 32>();
    if (threadIdx.x == CONSUMERS) produce(x_map, w_map, p, ring);
  }
}
