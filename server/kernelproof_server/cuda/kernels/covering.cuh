// Finds the windows that cover a cell, for the kernels that give each thread a cell and gather what flows into it.
// Defines: CHANNELS_LAST, PLAIN (64-bit indices and any dilation; otherwise 32 bits and none), VECTOR (channels to a
// thread).
#pragma once
#include "common.cuh"

#if PLAIN
using Offset = i64;

struct Extent {
  i64 value;

  DEVICE i64 peel(i64& n) const {
    const i64 remainder = n % value;
    n /= value;
    return remainder;
  }
};
#else
using Offset = int;
using Extent = Divisor;
#endif

struct SlidingAxis {
  Extent size, stride;
  Offset outputs, taps, before;
#if PLAIN
  // Taps that are `tap_step` apart reach a cell from outputs that are `output_step` apart. `common` is the greatest
  // common divisor of the stride and the dilation, and `inverse` that of output_step modulo tap_step.
  i64 dilation, common, tap_step, output_step, inverse;
#endif

  // Calls visit(output, tap) for each window that has a tap on this cell.
  template <class Visit> DEVICE void for_each_window(Offset cell, Visit visit) const {
    Offset output = cell + before;
#if PLAIN
    if (output % common) return;
    i64 tap = output / common % tap_step * inverse % tap_step;
    output = (output - tap * dilation) / stride.value;
#else
    int tap = stride.peel(output);
    const int tap_step = stride.value, output_step = 1;
#endif
    if (output >= outputs) {
      const Offset skipped = (output - outputs) / output_step + 1;
      output -= skipped * output_step, tap += skipped * tap_step;
    }
#pragma unroll 1
    for (; tap < taps && output >= 0; tap += tap_step, output -= output_step) visit(output, tap);
  }
};

struct Coordinates { Offset n, channel, d, h, w; };

struct Covering {
  Offset threads;
  Extent vectors;  // of channels, in a cell
  SlidingAxis d, h, w;

  DEVICE Coordinates locate(Offset thread) const {
    Coordinates at;
    if (CHANNELS_LAST) at.channel = vectors.peel(thread) * VECTOR;
    at.w = w.size.peel(thread), at.h = h.size.peel(thread), at.d = d.size.peel(thread);
    if (!CHANNELS_LAST) at.channel = vectors.peel(thread);
    at.n = thread;
    return at;
  }

  // Calls visit(d, h, w, tap) for each window over the cell, where `tap` counts over all three axes.
  template <class Visit> DEVICE void for_each_window(const Coordinates& at, Visit visit) const {
    d.for_each_window(at.d, [&](Offset front, Offset i) {
      h.for_each_window(at.h, [&](Offset top, Offset j) {
        w.for_each_window(at.w, [&](Offset left, Offset k) { visit(front, top, left, (i * h.taps + j) * w.taps + k); });
      });
    });
  }

  DEVICE Offset windows() const { return d.outputs * h.outputs * w.outputs; }

  // Into a tensor that has `channels` values for each window.
  DEVICE Offset offset(Offset n, Offset channel, Offset channels, Offset front, Offset top, Offset left) const {
    const Offset window = (front * h.outputs + top) * w.outputs + left;
    return CHANNELS_LAST ? (n * windows() + window) * channels + channel
                         : (n * channels + channel) * windows() + window;
  }
};

template <class Work> DEVICE void for_each_thread(const Covering& covering, Work work) {
  for (i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x; thread < covering.threads;
       thread += i64(gridDim.x) * blockDim.x)
    work(Offset(thread));
}
