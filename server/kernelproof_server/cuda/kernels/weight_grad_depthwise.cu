// The gradient for w of a Conv with one input channel a filter, or a few. A thread keeps the sums of one pass's taps in
// registers, and walks over many tiles of dy. A block then adds up its threads' sums, and stores them in its slice's
// array of [filter][tap][channel of the group].
// Defines: those of conv_depthwise.cuh.
#include "conv_depthwise.cuh"

constexpr int PASS_TAPS = H::PASS_TAPS * W::PASS_TAPS, PITCH = THREADS + 1;

using Tile = Cell<VECTOR>[H::TILE][W::TILE];

DEVICE void load_tile(Tile& tile, const IN* dy, const Problem& p, const Place& at) {
  const int plane = p.depth().outputs * p.h.outputs * p.w.outputs, step = CHANNELS_LAST ? p.filters.value : 1;
  const int place = (at.slice * p.h.outputs + at.top) * p.w.outputs + at.left;
  const int corner = at.n * p.filters.value * plane + at.filter * (CHANNELS_LAST ? 1 : plane) + place * step;
#pragma unroll
  for (int i = 0; i < H::TILE; ++i) {
    const char* row = reinterpret_cast<const char*>(dy + (corner + i * p.w.outputs * step));
    const int width = at.top + i < p.h.outputs ? p.w.outputs : 0;
#pragma unroll
    for (int j = 0; j < W::TILE; ++j) tile[i][j].load(row + u64(u32(j * step * sizeof(IN))), at.left + j < width);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
weight_grad_depthwise(const IN* __restrict__ x, const IN* __restrict__ dy, Sum* slices,
                      const __grid_constant__ Problem p, int tiles) {
  int block = blockIdx.x, slot = threadIdx.x;
  const int slots = p.lanes.divide(THREADS);
  Place at;
  at.block_filter = p.filter_blocks.peel(block) * p.lanes.value * VECTOR;
  at.filter = at.block_filter + p.lanes.peel(slot) * VECTOR;
  const Pass pass(block);
  Weights sums = {};
  if (slot < slots && at.filter < p.filters.value) {
#pragma unroll 1
    for (int number = blockIdx.y * slots + slot; number < tiles; number += gridDim.y * slots) {
      at.move_to(p, number);
      Tile tile;
      walk_tile(
          x, p, at, pass, [&] { load_tile(tile, dy, p, at); },
          [&](int i, int j, int tap, int v, Sum cell) { sums[tap][v] += cell * tile[i][j][v]; });
    }
  }

  extern __shared__ Sum shared[];
#pragma unroll
  for (int i = 0; i < PASS_TAPS * VECTOR; ++i) shared[i * PITCH + threadIdx.x] = sums[i % PASS_TAPS][i / PASS_TAPS];
  __syncthreads();
  slices += i64(blockIdx.y) * p.filters.value * TAPS * GROUP_CHANNELS;
  for (int index = threadIdx.x; index < p.lanes.value * VECTOR * PASS_TAPS; index += THREADS) {
    const int lane = index / (VECTOR * PASS_TAPS), filter = at.block_filter + index / PASS_TAPS;
    const int h = pass.h + index % PASS_TAPS / W::PASS_TAPS, w = pass.w + index % W::PASS_TAPS;
    Sum total = 0;
    for (int i = 0; i < slots; ++i) total += shared[index % (VECTOR * PASS_TAPS) * PITCH + i * p.lanes.value + lane];
    if (filter < p.filters.value && h < H::TAPS && w < W::TAPS)
      slices[(filter * TAPS + (pass.d * H::TAPS + h) * W::TAPS + w) * GROUP_CHANNELS + pass.channel] = total;
  }
}
