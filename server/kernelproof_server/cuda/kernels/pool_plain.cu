// Any Pool, an output to a thread. A channels-first tensor comes as images of one channel.
#include "pool.cuh"

struct Shape {
  i64 outputs, channels;
  Axis<i64> depth, height, width;
};

DEVICE i64 peel(i64& rest, i64 size) {
  const i64 remainder = rest % size;
  rest /= size;
  return remainder;
}

extern "C" __global__ void pool(const IN* x, OUT* values, i64* indices, Shape shape) {
  const auto [outputs, channels, depth, height, width] = shape;
  for (i64 out = i64(blockIdx.x) * blockDim.x + threadIdx.x; out < outputs; out += i64(gridDim.x) * blockDim.x) {
    i64 rest = out;
    const i64 channel = peel(rest, channels);
    const i64 left = width.start(peel(rest, width.outputs));
    const i64 top = height.start(peel(rest, height.outputs));
    const i64 front = depth.start(peel(rest, depth.outputs));
    const IN* image = x + rest * depth.size * height.size * width.size * channels + channel;
    const auto cell_at = [&](i64 d, i64 h, i64 w) {
      const i64 row = (front + d * shape.depth.dilation) * shape.height.size + top + h * shape.height.dilation;
      return row * shape.width.size + left + w * shape.width.dilation;
    };

    const i64 d0 = depth.first_tap(front), h0 = height.first_tap(top), w0 = width.first_tap(left);
    const i64 d1 = depth.end_tap(front), h1 = height.end_tap(top), w1 = width.end_tap(left);
    Partial pooled = Partial::none(cell_at(d0, h0, w0));
    for (i64 d = d0; d < d1; ++d)
      for (i64 h = h0; h < h1; ++h)
        for (i64 w = w0; w < w1; ++w) pooled.append(Partial::of(image[cell_at(d, h, w) * channels], cell_at(d, h, w)));
    store_result(values, indices, out, pooled, Total(depth.counted(front)) * height.counted(top) * width.counted(left));
  }
}
