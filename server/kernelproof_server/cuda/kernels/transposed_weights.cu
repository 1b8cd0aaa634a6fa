// Turns the weights of a transposed Conv into those of the Convs for its phases: inputs and outputs swap, and taps are
// dealt out to the phases and reversed. The phases of an axis have `taps` taps each, or the first `longer` one more.
// Those that agree in this on every axis share a Conv.
// Defines: WORD (an unsigned type of the element's size), FROM_CHANNELS_LAST, TO_CHANNELS_LAST, RUN
// (input channels to a thread).
#include "common.cuh"

constexpr int THREADS = 256;

struct Axis {
  Divisor all_taps, phases;
  int taps, longer;
};

struct Problem {
  int threads, group_inputs;
  Divisor group_outputs, taps, runs;
  Axis axes[3];  // w, h, d
  int starts[8];  // of each Conv's weights; bit i is set for the shorter phases of axis i
};

extern "C" __global__ void __launch_bounds__(THREADS)
transposed_weights(const WORD* __restrict__ from, WORD* to, const __grid_constant__ Problem p) {
  int group = blockIdx.x * THREADS + threadIdx.x;
  if (group >= p.threads) return;
  const int row = p.group_outputs.value * p.taps.value;
  int output, rest;
  if (FROM_CHANNELS_LAST) output = p.group_outputs.peel(group), rest = p.taps.peel(group);
  else rest = p.taps.peel(group), output = p.group_outputs.peel(group);
  from += group * RUN * row +
          (FROM_CHANNELS_LAST ? rest * p.group_outputs.value + output : output * p.taps.value + rest);
  Pack<WORD, RUN> run;
#pragma unroll
  for (int i = 0; i < RUN; ++i) run.at[i] = from[i * row];
  const int input = p.runs.peel(group) * RUN;

  int conv = 0, phase = 0, phases = 1, tap = 0, taps = 1;
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    const Axis& axis = p.axes[i];
    int own_tap = axis.all_taps.peel(rest);
    const int own_phase = axis.phases.peel(own_tap);
    const bool shorter = own_phase >= axis.longer;
    const int own_taps = axis.taps + !shorter;
    conv |= shorter << i;
    phase += (own_phase - shorter * axis.longer) * phases;
    phases *= shorter ? axis.phases.value - axis.longer : axis.longer;
    tap += (own_taps - 1 - own_tap) * taps;
    taps *= own_taps;
  }
  const int filter = (group * phases + phase) * p.group_outputs.value + output;
  const int term = TO_CHANNELS_LAST ? tap * p.group_inputs + input : input * taps + tap;
  store_pack(to + (p.starts[conv] + filter * taps * p.group_inputs + term), run);
}
