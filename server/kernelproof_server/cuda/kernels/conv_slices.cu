// Finishes a Conv whose blocks have each summed a slice of the terms. It adds the slices in their own order, so the
// result is the same on every run. Defines: RUN (outputs to a thread), IN_FLIGHT (slices loaded at a time), and those
// of conv_output.cuh.
#include "conv_output.cuh"

constexpr int THREADS = 128;

struct Problem {
  PixelGrid grid;
  Divisor channels, plane;
  int slices;
};

extern "C" __global__ void __launch_bounds__(THREADS)
conv_slices(const Sum* __restrict__ sums, const __grid_constant__ Problem p, const __grid_constant__ Output out) {
  const int first = (blockIdx.x * THREADS + threadIdx.x) * RUN;
  if (first >= out.size) return;
  Sum totals[RUN] = {};
  for (int slice = 0; slice < p.slices; slice += IN_FLIGHT) {
    Pack<Sum, RUN> parts[IN_FLIGHT] = {};
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i)
      if (slice + i < p.slices) parts[i] = load_pack<RUN>(sums + (slice + i) * out.size + first);
#pragma unroll
    for (int i = 0; i < IN_FLIGHT * RUN; ++i) totals[i % RUN] += parts[i / RUN].at[i % RUN];
  }
#pragma unroll
  for (int i = 0; i < RUN; ++i) {
    int outer = first + i;
    const int place = CHANNELS_LAST ? 0 : p.plane.peel(outer), channel = p.channels.peel(outer);
    const Pixel at = p.grid(CHANNELS_LAST ? outer : outer * p.plane.value + place);
    Sum total[] = {totals[i] + out.bias_of<Sum>(channel)};
#if PHASED
    out.store_in_phase(total, at, out.phases.of(channel));
#else
    totals[i] = out.epilogue(total[0], at, channel);
#endif
  }
  if (!PHASED) store_pack(out.y + first, convert_pack<OUT>(totals));
}
