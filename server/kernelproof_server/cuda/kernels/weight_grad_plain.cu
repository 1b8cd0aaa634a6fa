// Any Conv's gradient for w, with a warp to an output and 64-bit offsets; and the last launch of the fast kernels.
// Defines: IN, OUT, CHANNELS_LAST, RUN (sums in one load of a slice), TEAM (warps that share the slices of a sum).
#include "common.cuh"

using Sum = decltype(widen(IN{}));

constexpr int THREADS = 256;

struct Axis { i64 size, taps, stride, dilation, before, outputs; };
struct Strides { i64 outer, channel, d, h, w; };
struct Problem {
  const IN *x, *dy;
  OUT* dw;
  i64 size, batch, group_channels, group_filters, taps;
  Axis d, h, w;
  Strides of_x, of_dy;
};

// The outputs at which one tap falls inside x, and the cell that it would read for output 0.
struct Reach {
  i64 origin, first, count;

  DEVICE Reach(const Axis& axis, i64 tap) : origin(tap * axis.dilation - axis.before) {
    first = origin < 0 ? (axis.stride - 1 - origin) / axis.stride : 0;
    count = origin < axis.size ? max(min(axis.outputs, (axis.size - 1 - origin) / axis.stride + 1) - first, 0ll) : 0;
  }
};

// Outputs are numbered [filter][tap][channel of the group]. The whole warp calls this for one, and every lane gets it.
__device__ __noinline__ double plain_sum(const Problem& p, i64 index) {
  const i64 channel = index % p.group_channels, tap = index / p.group_channels % p.taps;
  const i64 filter = index / p.group_channels / p.taps;
  const Reach d(p.d, tap / p.w.taps / p.h.taps), h(p.h, tap / p.w.taps % p.h.taps), w(p.w, tap % p.w.taps);
  const IN* x = p.x + (filter / p.group_filters * p.group_channels + channel) * p.of_x.channel;
  const IN* dy = p.dy + filter * p.of_dy.channel;
  double sum = 0;
  // The lanes share out each row if rows are long, and else the rows.
  const int lane = threadIdx.x % 32, along = w.count >= 32 ? 32 : 1;
  for (i64 row = lane / along; row < p.batch * d.count * h.count && sum == sum; row += 32 / along) {
    const i64 top = h.first + row % h.count, front = d.first + row / h.count % d.count, n = row / h.count / d.count;
    const IN* cells = x + n * p.of_x.outer + (d.origin + front * p.d.stride) * p.of_x.d +
                      (h.origin + top * p.h.stride) * p.of_x.h + w.origin * p.of_x.w;
    const IN* outputs = dy + n * p.of_dy.outer + front * p.of_dy.d + top * p.of_dy.h;
    for (i64 left = w.first + lane % along; left < w.first + w.count; left += along)
      sum += double(widen(cells[left * p.w.stride * p.of_x.w])) * widen(outputs[left * p.of_dy.w]);
  }
  for (int distance = 16; distance; distance /= 2) sum += __shfl_xor_sync(FULL_WARP, sum, distance);
  return sum;
}

template <class Index, class Real> DEVICE void store(const Problem& p, Index index, Real sum) {
  if (!CHANNELS_LAST) {
    const Index channels = p.group_channels, taps = p.taps, row = index / channels;
    index = (row / taps * channels + index % channels) * taps + row % taps;
  }
  p.dw[index] = convert<OUT>(sum);
}

extern "C" __global__ void __launch_bounds__(THREADS) weight_grad_plain(const __grid_constant__ Problem p) {
  for (i64 index = (i64(blockIdx.x) * THREADS + threadIdx.x) / 32; index < p.size;
       index += i64(gridDim.x) * THREADS / 32) {
    const double sum = plain_sum(p, index);
    if (threadIdx.x % 32 == 0) store(p, index, sum);
  }
}

// Adds the slices in an order that is the same on every run.
//
// The fast kernels multiply by zeros that the problem does not have, beyond the edges of x and of dy. That changes a
// sum only by turning an infinity into NaN, so each NaN is summed again plainly.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
weight_grad_finish(const Sum* __restrict__ slices, int count, const __grid_constant__ Problem p) {
  constexpr int LANES = THREADS / TEAM, OUTPUTS = LANES * RUN, IN_FLIGHT = 8;
  __shared__ Pack<Sum, RUN> parts[TEAM][LANES];
  const int first = blockIdx.x * OUTPUTS, own = first + threadIdx.x % LANES * RUN;
  Pack<Sum, RUN> part = {};
  for (int slice = threadIdx.x / LANES; slice < count && own < p.size; slice += IN_FLIGHT * TEAM) {
    Pack<Sum, RUN> loaded[IN_FLIGHT] = {};
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i)
      if (slice + i * TEAM < count) loaded[i] = load_pack<RUN>(slices + (slice + i * TEAM) * p.size + own);
#pragma unroll
    for (int i = 0; i < IN_FLIGHT * RUN; ++i) part.at[i % RUN] += loaded[i / RUN].at[i % RUN];
  }
  parts[threadIdx.x / LANES][threadIdx.x % LANES] = part;
  __syncthreads();

  for (int output = threadIdx.x; output < OUTPUTS; output += THREADS) {
    Sum total = 0;
#pragma unroll
    for (int i = 0; i < TEAM; ++i) total += parts[i][output / RUN].at[output % RUN];
    for (u32 left = __ballot_sync(FULL_WARP, total != total); left; left &= left - 1) {
      const int lane = __ffs(left) - 1;
      const double sum = plain_sum(p, first + output / 32 * 32 + lane);
      if (threadIdx.x % 32 == lane) total = sum;
    }
    if (first + output < p.size) store(p, u32(first + output), total);
  }
}
