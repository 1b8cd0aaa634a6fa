// What the Conv kernels that are compiled for one window share. Defines: IN.
#pragma once
#include "common.cuh"

// One axis of a thread's tile of outputs, and of the cells that one pass over some of the taps reads for it.
template <int TILE_, int TAPS_, int PASS_TAPS_, int STRIDE, int DILATION> struct Window {
  static constexpr int TILE = TILE_, TAPS = TAPS_, PASS_TAPS = PASS_TAPS_, PASSES = (TAPS + PASS_TAPS - 1) / PASS_TAPS;
  static constexpr int REACH = (TILE - 1) * STRIDE + (PASS_TAPS - 1) * DILATION + 1;
  // Cells are numbered as they lie in x, unless there are gaps between them: then by output and tap.
  static constexpr bool SPARSE = REACH > TILE * PASS_TAPS;
  static constexpr int CELLS = SPARSE ? TILE * PASS_TAPS : REACH;
  static constexpr int OUTPUT_STEP = SPARSE ? PASS_TAPS : STRIDE, TAP_STEP = SPARSE ? 1 : DILATION;

  // In the padded x.
  static DEVICE constexpr int origin(int output, int tap) { return output * STRIDE + tap * DILATION; }
  static DEVICE constexpr int distance(int cell) { return SPARSE ? origin(cell / PASS_TAPS, cell % PASS_TAPS) : cell; }
  static DEVICE constexpr int cell_under(int output, int tap) { return output * OUTPUT_STEP + tap * TAP_STEP; }

  // Negative if no tap joins them.
  static DEVICE constexpr int tap_between(int output, int cell) {
    const int ahead = cell - output * OUTPUT_STEP;
    return ahead >= 0 && ahead % TAP_STEP == 0 && ahead / TAP_STEP < PASS_TAPS ? ahead / TAP_STEP : -1;
  }

  // The last pass may be short. Its missing taps are skipped, since a zero weight would turn an infinity into NaN.
  static DEVICE bool has_tap(int first_tap, int tap) {
    constexpr int LAST = (PASSES - 1) * PASS_TAPS;
    return LAST + tap < TAPS || first_tap < LAST;
  }

  // Takes this axis off a pass's number, and returns its first tap.
  static DEVICE int peel_pass(u32& number) {
    const int pass = number % PASSES;
    number /= PASSES;
    return pass * PASS_TAPS;
  }
};

// N channels of one cell, or zeros, kept as raw words until they are used: unpacking at the load would wait for it.
template <int N> struct Cell {
  static constexpr int BYTES = sizeof(IN) * N;
  u32 words[4];

  DEVICE void load(const void* from, bool real) {
#define LOAD(TYPE, TO)                                                                                          \
  asm("{ .reg .pred real; setp.ne.b32 real, %5, 0; mov.b32 %0, 0; mov.b32 %1, 0; mov.b32 %2, 0; mov.b32 %3, 0;" \
      "@real ld.global.nc." TYPE " " TO ", [%4]; }"                                                             \
      : "=&r"(words[0]), "=&r"(words[1]), "=&r"(words[2]), "=&r"(words[3]) : "l"(from), "r"(int(real)))
    if constexpr (BYTES == 2) LOAD("u16", "%0");
    else if constexpr (BYTES == 4) LOAD("u32", "%0");
    else if constexpr (BYTES == 8) LOAD("v2.u32", "{%0, %1}");
    else LOAD("v4.u32", "{%0, %1, %2, %3}");
#undef LOAD
  }

  DEVICE auto operator[](int channel) const {
    IN values[16 / sizeof(IN)];
    memcpy(values, words, 16);
    return widen(values[channel]);
  }
};
