// Copies an x of few channels so that each output of a row has all the cells of its window's row as its own channels:
// from either layout to [image][row][output][tap and channel, padded]. Defines: WORD (of the element's size).
#include "common.cuh"

constexpr int THREADS = 256, CHUNK = 16 / sizeof(WORD);

struct Problem {
  int threads, size, taps, stride, dilation, before;
  int image_stride, cell_stride, channel_stride;
  Divisor chunks, outputs, rows, channels;
};

extern "C" __global__ void __launch_bounds__(THREADS)
weight_grad_unroll(const WORD* __restrict__ x, WORD* unrolled, const __grid_constant__ Problem p) {
  const int thread = blockIdx.x * THREADS + threadIdx.x;
  if (thread >= p.threads) return;
  int image = thread, tap = p.chunks.peel(image) * CHUNK, channel = p.channels.peel(tap);
  const int origin = p.outputs.peel(image) * p.stride - p.before, row = p.rows.peel(image);
  x += image * p.image_stride + row * p.size * p.cell_stride;
  Pack<WORD, CHUNK> pack;
#pragma unroll
  for (int i = 0; i < CHUNK; ++i) {
    const int cell = origin + tap * p.dilation;
    pack.at[i] = tap < p.taps && u32(cell) < p.size ? x[cell * p.cell_stride + channel * p.channel_stride] : 0;
    if (++channel == p.channels.value) channel = 0, ++tap;
  }
  store_pack(unrolled + thread * CHUNK, pack);
}
