// Conv with few filters in a group, on tensor cores. A block holds all the terms of its outputs in shared memory, a
// patch of x and the filters, so x is read once however many taps there are. x and w are channels-last, and a group's
// channels fill whole 16-byte chunks. The sum runs over (tap, chunk).
// Defines: WARP_PIXELS, WARP_FILTERS, and those of conv_output.cuh.
#include "ampere.cuh"
#include "conv_fragments.cuh"

constexpr int THREADS = 128, PIXELS = WARP_PIXELS * THREADS / 32;

struct Axis { int size, stride, dilation, before, outputs; };
struct Problem {
  Axis d, h, w;
  int tile_height, patch_cells, group_filters;
  int cell_pitch, filter_pitch;  // in bytes; an odd number of chunks puts eight rows in different banks
  Divisor group_chunks, filter_chunks, tile_width, patch_width, patch_height, taps_w, taps_h;
  Divisor filter_tiles, groups, tiles_w, tiles_h, slices;
};

// A block's outputs.
struct Work {
  int n = blockIdx.x, group, first_filter, end_filter, left, top, slice;

  DEVICE Work(const Problem& p) {
    const int filter_tile = p.filter_tiles.peel(n);
    group = p.groups.peel(n);
    first_filter = group * p.group_filters + filter_tile * WARP_FILTERS, end_filter = (group + 1) * p.group_filters;
    left = p.tiles_w.peel(n) * p.tile_width.value, top = p.tiles_h.peel(n) * p.tile_height, slice = p.slices.peel(n);
  }

  DEVICE Pixel locate(const Problem& p, int pixel) const {
    const int w = left + p.tile_width.peel(pixel), h = top + pixel;
    const bool valid = pixel < p.tile_height && h < p.h.outputs && w < p.w.outputs;
    return {n, slice, h, w, ((n * p.d.outputs + slice) * p.h.outputs + h) * p.w.outputs + w, valid};
  }
};

// The patch has a plane for each tap along the depth.
DEVICE void copy_patch(u32 patch, const uint4* x, const Problem& p, const Work& work) {
  const int front = work.slice * p.d.stride - p.d.before, top = work.top * p.h.stride - p.h.before,
            left = work.left * p.w.stride - p.w.before;
  for (int index = threadIdx.x; index < p.patch_cells * p.group_chunks.value; index += THREADS) {
    int cell = index;
    const int chunk = p.group_chunks.peel(cell);
    int plane = cell;
    const int w = left + p.patch_width.peel(plane), h = top + p.patch_height.peel(plane);
    const int d = front + plane * p.d.dilation, pixel = ((work.n * p.d.size + d) * p.h.size + h) * p.w.size + w;
    const bool inside = (u32(d) < p.d.size) & (u32(h) < p.h.size) & (u32(w) < p.w.size);
    const int offset = inside ? (pixel * p.groups.value + work.group) * p.group_chunks.value + chunk : 0;
    copy_async(patch + cell * p.cell_pitch + 16 * chunk, x + offset, inside);
  }
}

DEVICE void copy_filters(u32 filters, const uint4* weights, const Problem& p, const Work& work) {
  weights += work.first_filter * p.filter_chunks.value;
  for (int index = threadIdx.x; index < WARP_FILTERS * p.filter_chunks.value; index += THREADS) {
    int filter = index;
    const int chunk = p.filter_chunks.peel(filter);
    const bool inside = work.first_filter + filter < work.end_filter;
    copy_async(filters + filter * p.filter_pitch + 16 * chunk, weights + (inside ? index : 0), inside);
  }
}

struct WarpSums : Fragments<float> {
  u32 cells[WARP_PIXELS / 16], filter;  // the rows that this lane gives to ldmatrix, at their first chunk

  DEVICE WarpSums(const Problem& p, u32 patch, u32 filters) : filter(filters + lane % 8 * p.filter_pitch) {
#pragma unroll
    for (int i = 0; i < WARP_PIXELS / 16; ++i) {
      int h = threadIdx.x / 32 * WARP_PIXELS + 16 * i + lane % 16;
      const int w = p.tile_width.peel(h);
      cells[i] = patch + (h < p.tile_height ? h * p.h.stride * p.patch_width.value + w * p.w.stride : 0) * p.cell_pitch;
    }
  }

  // Adds the terms of two chunks, or of the last one alone.
  template <int CHUNKS> DEVICE void add(const Problem& p, int first) {
    int tap = first + lane / 16 % CHUNKS;
    const int chunk = p.group_chunks.peel(tap), w = p.taps_w.peel(tap), h = p.taps_h.peel(tap);
    const int cell = (tap * p.patch_height.value + h * p.h.dilation) * p.patch_width.value + w * p.w.dilation;
    u32 b[WARP_FILTERS / 8][2];
#pragma unroll
    for (int j = 0; j < WARP_FILTERS / 8; ++j) {
      load_matrices<IN>(b[j], filter + 8 * j * p.filter_pitch + 16 * (first + lane / 8 % CHUNKS));
      if (CHUNKS == 1) b[j][1] = 0;
    }
#pragma unroll
    for (int i = 0; i < WARP_PIXELS / 16; ++i) {
      u32 a[4];
      load_matrices<IN>(a, cells[i] + cell * p.cell_pitch + 16 * chunk);
      if (CHUNKS == 1) a[2] = a[3] = 0;
#pragma unroll
      for (int j = 0; j < WARP_FILTERS / 8; ++j) mma<IN>(sums[i][j], a, b[j]);
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 4)
conv_narrow(const uint4* x, const uint4* weights, const __grid_constant__ Problem p,
            const __grid_constant__ Output out) {
  extern __shared__ __align__(16) char shared[];
  const u32 patch = shared_address(shared), filters = patch + p.patch_cells * p.cell_pitch;
  const Work work(p);
  copy_patch(patch, x, p, work);
  copy_filters(filters, weights, p, work);
  commit_copies();
  WarpSums sums(p, patch, filters);
  await_copies<0>();
  __syncthreads();

  const int chunks = p.filter_chunks.value;
#pragma unroll 2
  for (int chunk = 0; chunk + 1 < chunks; chunk += 2) sums.add<2>(p, chunk);
  if (chunks % 2) sums.add<1>(p, chunks - 1);

  __syncthreads();
  const OutputTile<PIXELS, WARP_FILTERS, THREADS> tile{reinterpret_cast<float*>(shared)};
  sums.put(tile, threadIdx.x / 32 * WARP_PIXELS, 0, [&](int i) { return out.bias_of<float>(work.first_filter + i); });
  __syncthreads();
  tile.store(out, threadIdx.x, work.first_filter, work.end_filter, [&](int pixel) { return work.locate(p, pixel); });
}
