// Softmax and the norms, over any Row whose each(visit) calls visit(Item) for one thread's share of the row.
// All four take two passes: one for the row's center, and one for the spread of its values about that.
// Defines: those of team.cuh; FORMULA, IN, OUT, REAL, TOTAL (for sums), WEIGHT and BIAS (a type, or Absent).
#pragma once
#include "team.cuh"

using Real = REAL;
using Total = TOTAL;

enum Formula { SOFTMAX, LOG_SOFTMAX, LAYER_NORM, RMS_NORM };
constexpr bool EXPONENTIAL = FORMULA == SOFTMAX || FORMULA == LOG_SOFTMAX;

struct Absent {};

struct Stats {
  Real center;  // This is the maximum, the mean, or 0 for RMS_NORM.
  Real spread;  // This is the sum of exp(x - center), or of its square.
};

struct Problem {
  const IN* x;
  const WEIGHT* weight;
  const BIAS* bias;
  OUT* out;
  Stats* stats;  // Rows that are cut into pieces have one for each piece, and then one for each row.
  i64 rows, length, inner, pieces, piece_length;
  double eps;
};

DEVICE double exp_of_negative(double x) { return exp(x); }
DEVICE float exp_of_negative(float x) {
  x *= 1.44269504f;
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// The sum over the whole row of term(item), for each of its values or pieces.
template <class Row, class Term> DEVICE Total sum_over(const Row& row, Term term) {
  Total total = 0;
  row.each([&](typename Row::Item item) { total += term(item); });
  return reduce_team(total, Total(0), [](Total a, Total b) { return a + b; });
}

// This is never -inf, so that a stretch of -inf has a spread of 0 and not NaN. A NaN shows in the spread.
template <class Row, class Term> DEVICE Real max_over(const Row& row, Term term) {
  constexpr Real LOWEST = sizeof(Real) == 4 ? -0x1.fffffep127 : -0x1.fffffffffffffp1023;
  Real largest = LOWEST;
  row.each([&](typename Row::Item item) { largest = fmax(largest, term(item)); });
  return reduce_team(largest, LOWEST, [](Real a, Real b) { return fmax(a, b); });
}

template <class Row> DEVICE Stats stats_of_values(const Row& row, i64 count) {
  if constexpr (EXPONENTIAL) {
    const Real top = max_over(row, [](Real x) { return x; });
    return {top, Real(sum_over(row, [&](Real x) { return exp_of_negative(x - top); }))};
  } else {
    Real mean = 0;
    if constexpr (FORMULA == LAYER_NORM) mean = sum_over(row, [](Real x) { return x; }) / Total(count);
    return {mean, Real(sum_over(row, [&](Real x) { return (x - mean) * (x - mean); }))};
  }
}

struct Piece {
  Stats stats;
  Real count;
};

// Each piece's spread is moved to the center of the whole row, as in online softmax and in Chan's variance.
template <class Row> DEVICE Stats stats_of_pieces(const Row& row, i64 count) {
  if constexpr (EXPONENTIAL) {
    const Real top = max_over(row, [](Piece piece) { return piece.stats.center; });
    const auto moved = [&](Piece piece) { return piece.stats.spread * exp(piece.stats.center - top); };
    return {top, Real(sum_over(row, moved))};
  } else {
    const Real mean = sum_over(row, [](Piece piece) { return piece.count * piece.stats.center; }) / Total(count);
    const auto moved = [&](Piece piece) {
      return piece.stats.spread + piece.count * (piece.stats.center - mean) * (piece.stats.center - mean);
    };
    return {mean, Real(sum_over(row, moved))};
  }
}

// Turns a row's values into its results, up to the weight and the bias.
struct Normalizer {
  Real center, factor;  // LOG_SOFTMAX subtracts its factor.

  DEVICE Normalizer(Stats stats, const Problem& problem) : center(stats.center) {
    if constexpr (FORMULA == SOFTMAX) factor = 1 / stats.spread;
    else if constexpr (FORMULA == LOG_SOFTMAX) factor = log(stats.spread);
    else factor = 1 / sqrt(stats.spread / Real(problem.length) + Real(problem.eps));
  }

  DEVICE Real operator()(Real x) const {
    if constexpr (FORMULA == SOFTMAX) return exp_of_negative(x - center) * factor;
    else if constexpr (FORMULA == LOG_SOFTMAX) return x - center - factor;
    else return (FORMULA == RMS_NORM ? x : x - center) * factor;
  }
};

// Calls apply(j, value) for N values of a weight or a bias, if there is one.
template <int N, bool ALIGNED_PACK, class T, class Apply> DEVICE void with_columns(const T* from, Apply apply) {
  if constexpr (!is_same<T, Absent>) {
    Pack<T, N> pack;
    if constexpr (ALIGNED_PACK) pack = load_pack<N>(from);
#pragma unroll
    for (int j = 0; j < N; ++j) apply(j, widen(ALIGNED_PACK ? pack.at[j] : from[j]));
  }
}

// Stores the results for N neighbouring values, the first of which is at `offset` in x and `column` in its row.
template <bool ALIGNED_COLUMN, int N>
DEVICE void store_results(const Problem& problem, Normalizer normalizer, Pack<IN, N> x, i64 offset, i64 column) {
  Real y[N];
#pragma unroll
  for (int j = 0; j < N; ++j) y[j] = normalizer(widen(x.at[j]));
  with_columns<N, ALIGNED_COLUMN>(problem.weight + column, [&](int j, Real weight) { y[j] *= weight; });
  with_columns<N, ALIGNED_COLUMN>(problem.bias + column, [&](int j, Real bias) { y[j] += bias; });
  store_pack(problem.out + offset, convert_pack<OUT>(y));
}
