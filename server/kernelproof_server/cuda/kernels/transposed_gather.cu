// A transposed Conv in which a thread gathers the terms of one output, or of VECTOR channels of a depthwise one.
// Defines: those of covering.cuh and conv_output.cuh.
#include "conv_output.cuh"
#include "covering.cuh"

struct Channels {
  Extent group_outputs;
  Offset group_inputs, inputs;
  Offset input_stride, output_stride, tap_stride;  // of w
};

extern "C" __global__ void transposed_gather(const Covering covering, const IN* __restrict__ x,
                                             const IN* __restrict__ weights, const Channels p, const Output out) {
  for_each_thread(covering, [&](Offset thread) {
    const Coordinates at = covering.locate(thread);
    Offset group = at.channel;
    const Offset own = p.group_outputs.peel(group), first = group * p.group_inputs;
    const IN* filter = weights + (first * p.input_stride + own * p.output_stride);
    Sum sums[VECTOR] = {};
    covering.for_each_window(at, [&](Offset front, Offset top, Offset left, Offset tap) {
      const IN* cell = x + covering.offset(at.n, first, p.inputs, front, top, left);
      for (Offset c = 0; c < (VECTOR > 1 ? 1 : p.group_inputs); ++c) {
        const auto cells = load_pack<VECTOR>(cell + c * (CHANNELS_LAST ? 1 : covering.windows()));
        const auto taps = load_pack<VECTOR>(filter + (tap * p.tap_stride + c * p.input_stride));
#pragma unroll
        for (int v = 0; v < VECTOR; ++v) sums[v] += widen(cells.at[v]) * widen(taps.at[v]);
      }
    });
    const PixelOf<Offset> pixel{at.n, at.d, at.h, at.w};
#pragma unroll
    for (int v = 0; v < VECTOR; ++v)
      sums[v] = out.epilogue(sums[v] + out.bias_of<Sum>(at.channel + v), pixel, at.channel + v);
    store_pack(out.y + thread * VECTOR, convert_pack<OUT>(sums));
  });
}
