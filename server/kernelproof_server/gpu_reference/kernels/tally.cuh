// The statistics of some elements, as compare/summary.py defines them.
#pragma once
#include "steps.cuh"

constexpr int EDGES = 8;

// Maxima, sums, then counts. Squares are summed at three scales, of which one neither overflows nor underflows.
enum Field {
  MAX_RATIO, MAX_ERROR, MAX_RELATIVE, MAX_ULPS,
  ERROR_SUM, SIGNED_ULP_SUM, EXCESS, ERROR_SQUARES, EXPECTED_SQUARES = ERROR_SQUARES + 3,
  BOUND_SQUARES = EXPECTED_SQUARES + 3, BOUNDED_SQUARES = BOUND_SQUARES + 3,
  SEEN = BOUNDED_SQUARES + 3, FINITE, MISMATCHES, NAN_MISMATCHES, INF_MISMATCHES, SIGNED_ZEROS, ZEROS_FAIL, UNLIMITED,
  UNDECIDED, BEYOND_EDGE, FIELDS = BEYOND_EDGE + EDGES
};

struct Tally {
  double reals[SEEN] = {};
  unsigned counts[FIELDS - SEEN] = {};

  static DEVICE double merge(int field, double a, double b) { return field >= ERROR_SUM ? a + b : b > a ? b : a; }

  DEVICE double operator[](int field) const { return field < SEEN ? reals[field] : counts[field - SEEN]; }
  DEVICE void note(int field, double value) { reals[field] = merge(field, reals[field], value); }
  DEVICE void count(int field, bool holds) { counts[field - SEEN] += holds; }

  DEVICE void note_square(int field, double value) {
    const double raised = value * 0x1p600, lowered = value * 0x1p-600;
    reals[field] += raised * raised;
    reals[field + 1] += value * value;
    reals[field + 2] += lowered * lowered;
  }

  // The edges ascend, and a right value is beyond few of them.
  DEVICE void count_ulps(double ulps, const double* edges) {
#pragma unroll
    for (int edge = 0; edge < EDGES; ++edge) {
      if (!(ulps > edges[edge])) return;
      count(BEYOND_EDGE + edge, true);
    }
  }

  DEVICE void add_bound(double actual, double expected, double bound, bool unlimited) {
    count(UNLIMITED, unlimited);
    if (unlimited || !isfinite(actual) || !isfinite(expected)) return;
    note_square(BOUND_SQUARES, isfinite(bound) ? bound : 0);
    note_square(BOUNDED_SQUARES, expected);
  }

  DEVICE void add(double actual, double expected, double ratio, double ulp, bool zero_passes, const double* edges) {
    count(SEEN, true);
    count(MISMATCHES, ratio > 1);
    count(ZEROS_FAIL, !zero_passes);
    if (!isfinite(actual) || !isfinite(expected)) {
      const bool nan = actual != actual || expected != expected;
      count(NAN_MISMATCHES, ratio > 1 && nan);
      count(INF_MISMATCHES, ratio > 1 && !nan);
      if (ratio > 1) count_ulps(0x1p1000, edges);
      return;
    }
    count(FINITE, true);
    note_square(EXPECTED_SQUARES, expected);
    if (actual == expected) return count(SIGNED_ZEROS, bits_of(actual) != bits_of(expected));

    const double error = actual - expected, size = fabs(error), ulps = quotient(size, ulp);
    note(MAX_ERROR, size);
    if (size > reals[MAX_RELATIVE] * fabs(expected) && expected != 0) note(MAX_RELATIVE, size / fabs(expected));
    note(MAX_ULPS, ulps);
    note(ERROR_SUM, size);
    note(SIGNED_ULP_SUM, (bits_of(error) ^ bits_of(expected)) < 0 ? -ulps : ulps);
    note_square(ERROR_SQUARES, error);
    count_ulps(ulps, edges);
  }
};
