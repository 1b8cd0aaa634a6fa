// Proves a TopK's indices right: in range, distinct, in order if asked, and nothing better left out.
#include "basics.cuh"

struct Problem {
  Data x, indices;  // row-major, as (outer, length, inner) and (outer, k, inner)
  i64 outer, length, k, inner, largest, sorted;
  double* pointed;  // x[indices]
  unsigned* taken;  // a bit for each element of x, at first 0
  u64* weakest;     // for each row, the lowest rank among the chosen; at first the highest there is
  unsigned* wrong_indices;
};

// Higher is better. Both zeros rank alike, and every NaN above infinity.
DEVICE u64 rank_of(const Problem& p, double value) {
  const u64 bits = value == 0 ? 0 : bits_of(value);
  const u64 ascending = value != value ? ~0ULL : bits >> 63 ? ~bits : bits | 1ULL << 63;
  return p.largest ? ascending : ~ascending;
}

extern "C" __global__ void chosen(const Problem p) {
  for (i64 at = thread_number(); at < p.outer * p.k * p.inner; at += thread_count()) {
    i64 outer = at;
    const i64 inner = peel(outer, p.inner), place = peel(outer, p.k), row = outer * p.length * p.inner + inner;
    const double index = p.indices[at], earlier = p.sorted && place ? p.indices[at - p.inner] : index;
    if (fmin(index, earlier) < 0 || fmax(index, earlier) >= p.length) {
      *p.wrong_indices = 1;
      continue;
    }
    const i64 cell = row + i64(index) * p.inner;
    const u64 rank = rank_of(p, p.pointed[at] = p.x[cell]);
    const bool repeated = atomicOr(p.taken + cell / 32, 1u << cell % 32) >> cell % 32 & 1;
    if (repeated || rank > rank_of(p, p.x[row + i64(earlier) * p.inner])) *p.wrong_indices = 1;
    if (!p.sorted || place == p.k - 1) atomicMin(p.weakest + outer * p.inner + inner, rank);
  }
}

extern "C" __global__ void left_out(const Problem p) {
  for (i64 cell = thread_number(); cell < p.outer * p.length * p.inner; cell += thread_count()) {
    i64 outer = cell;
    const i64 inner = peel(outer, p.inner);
    peel(outer, p.length);
    const bool better = rank_of(p, p.x[cell]) > p.weakest[outer * p.inner + inner];
    if (better && !(p.taken[cell / 32] >> cell % 32 & 1)) *p.wrong_indices = 1;
  }
}
