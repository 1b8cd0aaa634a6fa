// Any Conv: one thread an output, 64-bit offsets. Defines: IN, REAL, and those of conv_output.cuh.
#include "conv_output.cuh"

struct Axis { i64 size, taps, stride, dilation, before, outputs; };
struct Strides { i64 outer, channel, d, h, w; };
struct Problem {
  i64 count, group_channels, group_filters;
  Axis d, h, w;
  Strides x, weights;
};

DEVICE i64 peel(i64& rest, i64 size) {
  const i64 remainder = rest % size;
  rest /= size;
  return remainder;
}

// The taps of one output that fall inside x, and the cell that tap 0 would read.
struct Taps {
  i64 origin, first, end;

  DEVICE Taps(const Axis& axis, i64 output) : origin(output * axis.stride - axis.before) {
    first = origin < 0 ? (axis.dilation - 1 - origin) / axis.dilation : 0;
    end = origin < axis.size ? min(axis.taps, (axis.size - 1 - origin) / axis.dilation + 1) : 0;
  }
};

extern "C" __global__ void conv_plain(const IN* x, const IN* weights, const Problem p, const Output out) {
  for (i64 index = blockIdx.x * i64(blockDim.x) + threadIdx.x; index < p.count; index += gridDim.x * i64(blockDim.x)) {
    PixelOf<i64> at;
    i64 rest = index, filter = CHANNELS_LAST ? peel(rest, out.channels) : 0;
    at.w = peel(rest, p.w.outputs);
    at.h = peel(rest, p.h.outputs);
    at.d = peel(rest, p.d.outputs);
    if (!CHANNELS_LAST) filter = peel(rest, out.channels);
    at.n = rest;

    const IN* image = x + at.n * p.x.outer + filter / p.group_filters * p.group_channels * p.x.channel;
    const Taps d(p.d, at.d), h(p.h, at.h), w(p.w, at.w);
    REAL sum = 0;
    for (i64 i = d.first; i < d.end; ++i)
      for (i64 j = h.first; j < h.end; ++j)
        for (i64 k = w.first; k < w.end; ++k) {
          const IN* cell = image + (d.origin + i * p.d.dilation) * p.x.d + (h.origin + j * p.h.dilation) * p.x.h +
                           (w.origin + k * p.w.dilation) * p.x.w;
          const IN* tap = weights + filter * p.weights.outer + i * p.weights.d + j * p.weights.h + k * p.weights.w;
          for (i64 c = 0; c < p.group_channels; ++c)
            sum += widen(cell[c * p.x.channel]) * widen(tap[c * p.weights.channel]);
        }
    out.y[index] = convert<OUT>(out.epilogue(sum + out.bias_of<REAL>(filter), at, filter));
  }
}
