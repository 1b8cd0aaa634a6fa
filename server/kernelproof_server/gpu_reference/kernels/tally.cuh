// The statistics of some elements, as verify/summary.py defines them.
#pragma once
#include "basics.cuh"

constexpr int EDGES = 8;

// Maxima, then sums. Squares are summed at three scales, since one of them neither overflows nor underflows.
enum Field {
  MAX_RATIO, MAX_ERROR, MAX_RELATIVE, MAX_ULPS, MAX_EXPECTED,
  FINITE, MISMATCHES, NAN_MISMATCHES, INF_MISMATCHES, SIGNED_ZEROS, ZEROS_FAIL, ERROR_SUM, SIGNED_ULP_SUM,
  ERROR_SQUARES, EXPECTED_SQUARES = ERROR_SQUARES + 3, BEYOND_EDGE = EXPECTED_SQUARES + 3, FIELDS = BEYOND_EDGE + EDGES
};

struct Tally {
  double fields[FIELDS] = {};

  static DEVICE double merge(int field, double a, double b) { return field < FINITE ? fmax(a, b) : a + b; }

  DEVICE void note(int field, double value) { fields[field] = merge(field, fields[field], value); }

  DEVICE void note_square(int field, double value) {
    const double raised = value * 0x1p600, lowered = value * 0x1p-600;
    fields[field] += raised * raised;
    fields[field + 1] += value * value;
    fields[field + 2] += lowered * lowered;
  }

  DEVICE void add(double actual, double expected, double ratio, double ulp, bool zero_passes, const double* edges) {
    note(MAX_RATIO, ratio);
    note(MISMATCHES, ratio > 1);
    note(ZEROS_FAIL, !zero_passes);
    double ulps = 0;
    if (isfinite(actual) && isfinite(expected)) {
      const double error = actual - expected, size = fabs(error), relative = error / expected;
      ulps = size / ulp;
      note(FINITE, 1);
      note(MAX_ERROR, size);
      note(MAX_RELATIVE, expected == 0 ? 0 : fabs(relative));
      note(MAX_ULPS, ulps);
      note(MAX_EXPECTED, fabs(expected));
      note(SIGNED_ZEROS, actual == 0 && expected == 0 && bits_of(actual) != bits_of(expected));
      note(ERROR_SUM, size);
      note(SIGNED_ULP_SUM, copysign(ulps, relative));
      note_square(ERROR_SQUARES, error);
      note_square(EXPECTED_SQUARES, expected);
    } else if (ratio > 1) {
      const bool nan = actual != actual || expected != expected;
      note(NAN_MISMATCHES, nan);
      note(INF_MISMATCHES, !nan);
      ulps = 0x1p1000;
    }
#pragma unroll
    for (int edge = 0; edge < EDGES; ++edge) note(BEYOND_EDGE + edge, ulps > edges[edge]);
  }
};
