// What the Pool kernels share: a window's place on an axis, and the Partial result of pooling some of its cells.
// Defines: IN, OUT, KIND, PARTIAL (one of the three below), INDEX (for cell numbers), TOTAL (for sums and counts).
#pragma once
#include "functions.cuh"

using Index = INDEX;
using Total = TOTAL;

enum Kind { MAX, MIN, ABSMAX, AVG, SUM };

template <class Int> struct Axis {
  Int size, outputs, taps, stride, dilation, before;
  Int counted_from, counted_to;  // the cells, padding among them or not, that an average divides by

  DEVICE Int start(Int output) const { return output * stride - before; }
  DEVICE Int first_tap(Int start) const { return taps_before(start, 0); }
  DEVICE Int end_tap(Int start) const { return taps_before(start, size); }
  DEVICE Int first_cell(Int start) const { return start + first_tap(start) * dilation; }
  DEVICE Int counted(Int start) const {
    if (dilation == 1) return min(start + taps, counted_to) - max(start, counted_from);
    return taps_before(start, counted_to) - taps_before(start, counted_from);
  }

  DEVICE Int taps_before(Int start, Int cell) const {
    return min(taps, (max(cell - start, Int(0)) + dilation - 1) / dilation);
  }
};

// The value that stands in for padding: it beats no cell and changes no sum.
template <class T> DEVICE T neutral() {
  if constexpr (KIND != MAX && KIND != MIN) {
    return T{};
  } else if constexpr (is_same<T, i8> || is_same<T, u8> || is_same<T, int> || is_same<T, i64>) {
    constexpr T LOWEST = is_same<T, u8> ? 0 : T(~0ull << (8 * sizeof(T) - 1));
    return KIND == MAX ? LOWEST : T(~LOWEST);
  } else {
    return convert<T>(__uint_as_float(KIND == MAX ? 0xff800000 : 0x7f800000));
  }
}

template <int N> DEVICE Pack<IN, N> load_or_pad(const IN* from, bool inside) {
  Pack<IN, N> pack;
#pragma unroll
  for (int j = 0; j < N; ++j) pack.at[j] = neutral<IN>();
  typename WordOf<sizeof(pack)>::type word;  // choosing between whole words keeps the load a predicated one
  memcpy(&word, &pack, sizeof(pack));
  if (inside) word = *reinterpret_cast<const decltype(word)*>(from);
  memcpy(&pack, &word, sizeof(pack));
  return pack;
}

template <class T> DEVICE T contender(T cell) {
  if constexpr (KIND != ABSMAX) return cell;
  else if constexpr (sizeof(T) == 2) return {u16(cell.bits & 0x7fff)};
  else if constexpr (sizeof(T) == 4) return __uint_as_float(__float_as_uint(cell) & ~0u >> 1);
  else return __longlong_as_double(__double_as_longlong(cell) & ~0ull >> 1);
}

// Each kind of Partial has:
//   none(index)            of no cell yet; `index` is the answer if no cell beats neutral()
//   of(cell, index)        of one cell
//   append(later)          takes in cells that all come after those it holds
//   merge(other)           takes in any cells
//   value(count)           the output, for a window that counts so many cells

template <class Real> struct Sum {
  Real total;

  static DEVICE Sum none(Index) { return {0}; }
  static DEVICE Sum of(IN cell, Index) { return {widen(cell)}; }
  DEVICE void append(Sum later) { total += later.total; }
  DEVICE void merge(Sum other) { append(other); }
  DEVICE Real value(Real count) const {
    if constexpr (KIND == SUM) return total;
    else if constexpr (sizeof(OUT) == 2 && is_same<Real, float>) return total * rough_reciprocal(count);
    else return total / count;
  }
};

template <class T> struct Extreme {
  decltype(widen(T{})) best;

  static DEVICE Extreme none(Index) { return {widen(neutral<T>())}; }
  static DEVICE Extreme of(T cell, Index) { return {widen(contender(cell))}; }
  DEVICE void append(Extreme later) { best = KIND == MIN ? smaller(best, later.best) : larger(best, later.best); }
  DEVICE void merge(Extreme other) { append(other); }
  DEVICE auto value(Total) const { return best; }
};

// An extreme with its place. Among equal cells, and among NaNs, the first wins.
template <class T> struct Winner {
  T cell;
  Index index;

  static DEVICE Winner none(Index index) { return {neutral<T>(), index}; }
  static DEVICE Winner of(T cell, Index index) { return {contender(cell), index}; }
  DEVICE void append(Winner later) {
    if (later.beats(*this)) *this = later;
  }
  DEVICE void merge(Winner other) {
    if (other.index < index ? !beats(other) : other.beats(*this)) *this = other;
  }
  DEVICE T value(Total) const { return cell; }

  DEVICE bool beats(Winner other) const {
    auto mine = widen(cell), theirs = widen(other.cell);
    if constexpr (is_same<T, float>) mine += 0.0f;  // or ptxas makes the choice a max, which replaces a NaN's bits
    return !(KIND == MIN ? mine >= theirs : mine <= theirs) && theirs == theirs;
  }
};

using Partial = PARTIAL;

// Writes the results of N windows to consecutive outputs, which are aligned as a pack.
template <int N, class P>
DEVICE void store_results(OUT* values, i64* indices, i64 offset, const P (&pooled)[N], const Total (&counts)[N]) {
  decltype(pooled[0].value(0)) results[N];
#pragma unroll
  for (int j = 0; j < N; ++j) results[j] = pooled[j].value(counts[j]);
  store_pack(values + offset, convert_pack<OUT>(results));
  if constexpr (is_same<P, Winner<IN>>) {
    Pack<i64, N> places;
#pragma unroll
    for (int j = 0; j < N; ++j) places.at[j] = pooled[j].index;
    store_pack(indices + offset, places);
  }
}

DEVICE void store_result(OUT* values, i64* indices, i64 offset, Partial pooled, Total count) {
  const Partial one[] = {pooled};
  const Total counts[] = {count};
  store_results(values, indices, offset, one, counts);
}
