// The end of every Conv kernel: bias, epilogue, rounding and the store, in either layout.
// Defines: IN and OUT (types), CHANNELS_LAST, EPILOGUE_INPUTS (y and the extras; 0 for no epilogue), STORE_RUN (outputs
// that one aligned store may cover), SLICED (blockIdx.y numbers a slice of the terms, which has a y of its own), PHASED
// and SEVERAL_PHASES (see Phases), and those of operand.cuh.
#pragma once
#include "operand.cuh"
#include "pixel_grid.cuh"
#if EPILOGUE_INPUTS
#include "expression.cuh"
#endif

using Sum = decltype(widen(IN{}));

enum Instruction { FMA, DMMA, MMA, WGMMA };  // for the kernels that can multiply in several ways

// A strided transposed Conv runs as Convs for the phases of its stride. Their filters are numbered by group, phase and
// channel, and their outputs are spread over y. One that falls outside y is dropped.
struct Phases {
  struct { Divisor count; int size, stride, spacing, first; } d, h, w;
  Divisor group_channels;
  int channels, plane;  // of y

  struct Phase { int channel, d, h, w; };  // with the cell of y that takes the Conv's first pixel

  DEVICE Phase of(int filter) const {
    if (!SEVERAL_PHASES) return {filter, d.first, h.first, w.first};
    const int channel = group_channels.peel(filter), left = w.first + w.count.peel(filter) * w.spacing;
    const int top = h.first + h.count.peel(filter) * h.spacing, front = d.first + d.count.peel(filter) * d.spacing;
    return {filter * group_channels.value + channel, front, top, left};
  }

  DEVICE Pixel place(const Pixel& at, const Phase& phase) const {
    const int z = phase.d + at.d * d.stride, y = phase.h + at.h * h.stride, x = phase.w + at.w * w.stride;
    const bool valid = at.valid & (u32(z) < d.size) & (u32(y) < h.size) & (u32(x) < w.size);
    return {at.n, z, y, x, ((at.n * d.size + z) * h.size + y) * w.size + x, valid};
  }
};

struct Output {
  OUT* y;
  i64 size, channels, plane;
  Operand bias;
#if PHASED
  Phases phases;
#endif
#if EPILOGUE_INPUTS > 1
  struct {
    Operand values;
    i64 n, channel, d, h, w;  // strides, 0 where it is broadcast
  } extras[EPILOGUE_INPUTS - 1];
#endif
#if EPILOGUE_INPUTS
  double numbers[NUMBER_COUNT];
#endif

  // A tile may hang over the last channel.
  template <class Real> DEVICE Real bias_of(i64 channel) const {
    if (bias.type == Operand::NONE || channel >= channels) return Real(0);
#if PHASED
    channel = phases.of(channel).channel;
#endif
    return bias.at<Real>(channel);
  }

  template <class Real, class Index> DEVICE Real epilogue(Real value, const PixelOf<Index>& at, i64 channel) const {
#if EPILOGUE_INPUTS
    Real inputs[EPILOGUE_INPUTS] = {value}, constants[NUMBER_COUNT];
#if EPILOGUE_INPUTS > 1
#pragma unroll
    for (int i = 1; i < EPILOGUE_INPUTS; ++i) {
      const auto& e = extras[i - 1];
      inputs[i] = e.values.template at<Real>(at.n * e.n + channel * e.channel + at.d * e.d + at.h * e.h + at.w * e.w);
    }
#endif
#pragma unroll
    for (int i = 0; i < NUMBER_COUNT; ++i) constants[i] = Real(numbers[i]);
    return evaluate<Real>(inputs, constants);
#else
    return value;
#endif
  }

  DEVICE OUT* start() const { return SLICED ? y + blockIdx.y * size : y; }

  template <class Index> DEVICE OUT* address(const PixelOf<Index>& at, Index channel) const {
    if (CHANNELS_LAST) return start() + (at.flat * Index(channels) + channel);
    return start() + (at.flat + (at.n * Index(channels - 1) + channel) * Index(plane));
  }

#if PHASED
  // Finishes and stores the sums of N neighbouring channels.
  template <int N> DEVICE void store_in_phase(Sum (&sums)[N], const Pixel& own, const Phases::Phase& phase) const {
    const Pixel at = phases.place(own, phase);
    if (EPILOGUE_INPUTS > 1 && !at.valid) return;
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] = epilogue(sums[i], at, phase.channel + i);
    const auto pack = convert_pack<OUT>(sums);
    const int offset = CHANNELS_LAST ? at.flat * phases.channels + phase.channel
                                     : at.flat + (at.n * (phases.channels - 1) + phase.channel) * phases.plane;
    if (at.valid) store_pack(y + offset, pack);
  }
#endif
};

// Passes a tile of sums, bias added, through shared memory, so that stores coalesce however the threads held it.
template <int PIXELS, int CHANNELS, int THREADS> struct OutputTile {
  static constexpr int PITCH = CHANNELS_LAST ? CHANNELS + 4 : PIXELS + 8;
  static constexpr int WIDTH = sizeof(OUT) == 2 ? 8 : 4, HALF = CHANNELS / 2 + 4;
  Sum* sums;

  DEVICE Sum& operator()(int pixel, int channel) const {
    if (!CHANNELS_LAST) return sums[channel * PITCH + pixel];
    if (WIDTH == 4) return sums[pixel * PITCH + channel];
    // A thread reads eight channels as two halves. Keeping like halves together spreads them over all banks.
    return sums[pixel * PITCH + channel / 4 % 2 * HALF + channel / 8 * 4 + channel % 4];
  }

  // Stores channels [first, end). locate(p) is the Pixel of the tile's pixel p.
  template <class Locate> DEVICE void store(const Output& out, int thread, int first, int end, Locate locate) const {
#if PHASED
    store_in_phases(out, thread, first, end, locate);
#else
    if constexpr (!CHANNELS_LAST) store_along_pixels(out, thread, first, end, locate);
    else if constexpr (STORE_RUN == WIDTH) store_along_channels(out, thread, first, end, locate);
    else store_short_runs(out, thread, first, end, locate);
#endif
  }

 private:
  static constexpr int UNROLL = EPILOGUE_INPUTS ? 1 : 8;

#if PHASED
  template <class Locate>
  DEVICE void store_in_phases(const Output& out, int thread, int first, int end, Locate locate) const {
    const int columns = min(end - first, CHANNELS);
    if constexpr (CHANNELS_LAST) {
      constexpr int RUNS = CHANNELS / STORE_RUN, LANES = RUNS < 16 ? RUNS : 16, STEP = THREADS / LANES;
      constexpr int PART = STORE_RUN < 4 ? STORE_RUN : 4;
      for (int column = thread % LANES * STORE_RUN; column < columns; column += LANES * STORE_RUN) {
        const auto phase = out.phases.of(first + column);
#pragma unroll UNROLL
        for (int base = 0; base < PIXELS; base += STEP) {
          const int pixel = base + thread / LANES;
          if (PIXELS % STEP && pixel >= PIXELS) break;
          Sum values[STORE_RUN];
#pragma unroll
          for (int i = 0; i < STORE_RUN; i += PART)
            memcpy(values + i, load_pack<PART>(&(*this)(pixel, column + i)).at, PART * sizeof(Sum));
          out.store_in_phase(values, locate(pixel), phase);
        }
      }
    } else {
      constexpr int LANES = PIXELS < THREADS ? PIXELS : THREADS;
      for (int pixel = thread % LANES; pixel < PIXELS; pixel += LANES) {
        const Pixel at = locate(pixel);
#pragma unroll UNROLL
        for (int column = thread / LANES; column < columns; column += THREADS / LANES) {
          Sum value[] = {(*this)(pixel, column)};
          out.store_in_phase(value, at, out.phases.of(first + column));
        }
      }
    }
  }
#endif

  template <class Locate>
  DEVICE void store_along_channels(const Output& out, int thread, int first, int end, Locate locate) const {
    constexpr int LANES = CHANNELS / WIDTH, STEP = THREADS / LANES;
    const int column = thread % LANES * WIDTH, channel = first + column;
    if (channel >= end) return;
    const Sum* from = &(*this)(thread / LANES, column);
    OUT* const to = out.start() + channel;
#pragma unroll UNROLL
    for (int base = 0; base < PIXELS; base += STEP) {
      const int pixel = base + thread / LANES;
      if (PIXELS % STEP && pixel >= PIXELS) break;
      Sum values[WIDTH];
#pragma unroll
      for (int i = 0; i < WIDTH; i += 4)
        memcpy(values + i, load_pack<4>(from + base * PITCH + i / 4 * HALF).at, 4 * sizeof(Sum));
      const Pixel at = locate(pixel);
      if (EPILOGUE_INPUTS > 1 && !at.valid) continue;
#pragma unroll
      for (int i = 0; i < WIDTH; ++i) values[i] = out.epilogue(values[i], at, channel + i);
      const auto pack = convert_pack<OUT>(values);
      if (at.valid) store_pack(to + at.flat * int(out.channels), pack);
    }
  }

  // For channels that do not come in whole packs. Adjacent threads still store adjacent runs.
  template <class Locate>
  DEVICE void store_short_runs(const Output& out, int thread, int first, int end, Locate locate) const {
    constexpr int MOST_LANES = 16;  // more would leave most of a warp idle when channels are few
    constexpr int RUNS = CHANNELS / STORE_RUN, LANES = RUNS < MOST_LANES ? RUNS : MOST_LANES, STEP = THREADS / LANES;
    const int own_column = thread % LANES * STORE_RUN;
    if (first + own_column >= end) return;
#pragma unroll UNROLL
    for (int base = 0; base < PIXELS; base += STEP) {
      const int pixel = base + thread / LANES;
      if (PIXELS % STEP && pixel >= PIXELS) break;
      const Pixel at = locate(pixel);
      OUT* const to = out.address(at, first + own_column);
#pragma unroll
      for (int offset = 0; offset < CHANNELS; offset += LANES * STORE_RUN) {
        const int column = own_column + offset;
        const bool wanted = at.valid & (first + column < end);
        if (EPILOGUE_INPUTS > 1 && !wanted) break;
        auto values = load_pack<STORE_RUN>(&(*this)(pixel, column));
#pragma unroll
        for (int i = 0; i < STORE_RUN; ++i) values.at[i] = out.epilogue(values.at[i], at, first + column + i);
        if (wanted) store_pack(to + offset, convert_pack<OUT>(values.at));
      }
    }
  }

  // The planner promises that each aligned run of STORE_RUN pixels is contiguous, and valid or not as a whole.
  template <class Locate>
  DEVICE void store_along_pixels(const Output& out, int thread, int first, int end, Locate locate) const {
    constexpr int RUNS = PIXELS / STORE_RUN, LANES = RUNS < THREADS ? RUNS : THREADS, STEP = THREADS / LANES;
    for (int pixel = thread % LANES * STORE_RUN; pixel < PIXELS; pixel += LANES * STORE_RUN) {
      const Pixel at = locate(pixel);
      if (!at.valid) continue;
      const int column = thread / LANES, columns = min(end - first, CHANNELS);
      OUT* const to = out.address(at, first + column);
#pragma unroll UNROLL
      for (int base = 0; base < CHANNELS; base += STEP) {
        const bool wanted = column + base < columns;
        if ((EPILOGUE_INPUTS > 1 || CHANNELS % STEP) && !wanted) break;
        auto values = load_pack<STORE_RUN>(&(*this)(pixel, column + base));
#pragma unroll
        for (int i = 0; i < STORE_RUN; ++i)
          values.at[i] = out.epilogue(values.at[i], Pixel{at.n, at.d, at.h, at.w + i}, first + column + base);
        if (wanted) store_pack(to + base * int(out.plane), convert_pack<OUT>(values.at));
      }
    }
  }
};
