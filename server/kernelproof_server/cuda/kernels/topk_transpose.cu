// Makes the selected axis the last: [batch, height, width] becomes [batch, width, height].
// Defines: IN, THREADS, TILE (elements, a power of two).
#include "common.cuh"

// A tile is 2^width_bits wide, and as high as that leaves it.
struct Shape { i64 batch, height, width, width_bits; };

extern "C" __global__ void __launch_bounds__(THREADS) transpose(const IN* __restrict__ x, IN* turned, Shape shape) {
  __shared__ IN tile[TILE + TILE / 32];
  const auto slot = [](int i) { return i + i / 32; };  // spreads a column over the banks
  const int width_bits = shape.width_bits, height_bits = __ffs(TILE) - 1 - width_bits;
  const int tile_width = 1 << width_bits, tile_height = 1 << height_bits;
  const i64 across = (shape.width + tile_width - 1) >> width_bits;
  const i64 down = (shape.height + tile_height - 1) >> height_bits;

  for (i64 number = blockIdx.x; number < shape.batch * down * across; number += gridDim.x) {
    const i64 left = number % across * tile_width, top = number / across % down * tile_height;
    const i64 matrix = number / across / down * shape.height * shape.width;
#pragma unroll
    for (int step = 0; step < TILE; step += THREADS) {
      const int i = step + threadIdx.x;
      const i64 row = top + (i >> width_bits), column = left + (i & (tile_width - 1));
      if (row < shape.height && column < shape.width) tile[slot(i)] = x[matrix + row * shape.width + column];
    }
    __syncthreads();
#pragma unroll
    for (int step = 0; step < TILE; step += THREADS) {
      const int i = step + threadIdx.x, row = i & (tile_height - 1), column = i >> height_bits;
      if (top + row < shape.height && left + column < shape.width)
        turned[matrix + (left + column) * shape.height + top + row] = tile[slot(row * tile_width + column)];
    }
    __syncthreads();
  }
}
