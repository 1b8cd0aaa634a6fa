// Hopper's way to a 64 x 64 tile of products.cuh. Its totals come from the tensor cores, in IEEE float64.
#pragma once

#ifdef __CUDACC__
// sums[16][8] += a[16][8] . b[8][8]. Lane 4 g + t brings two terms each of a's rows g and g + 8 and of b's row g, and
// keeps columns 2 t and 2 t + 1 of those two rows.
DEVICE void multiply_add(double (&sums)[4], const double (&a)[2][2], const double (&b)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(a[0][0]), "d"(a[1][0]), "d"(a[0][1]), "d"(a[1][1]), "d"(b[0]), "d"(b[1]));
}

// The same on the bits of float32 values, which it cuts to TF32.
DEVICE void multiply_add(float (&sums)[4], const unsigned (&a)[2][2], const unsigned (&b)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0][0]), "r"(a[1][0]), "r"(a[0][1]), "r"(a[1][1]), "r"(b[0]), "r"(b[1]));
}
#endif

// A norm only scales a bound. From squares in TF32 it errs by 2^-11 at worst, and this many terms average that down to
// about 2^-15. A shorter sum has its squares added up in float64, in a second pass.
constexpr int FEWEST_ROUNDED_SQUARES = 128;

using Exact = Choice<DTYPE == F64, double, float>::type;  // This holds any value of the data.

// Finds whether float32 holds the sum of the squares of millions of products of the values that it is shown.
struct Range {
  static constexpr unsigned LEAST = (127 - 31) << 23, MOST = (127 + 26) << 23;
  unsigned below = ~0u, above = 0;

  DEVICE void show(float value) {
    if (DTYPE == F16) return;
    const unsigned size = __float_as_uint(value) & 0x7fffffff;
    below = size - 1 < below ? size - 1 : below;  // A zero wraps around.
    above = size > above ? size : above;
  }
  DEVICE bool exceeded() const { return below < LEAST || above > MOST; }
};

// A warp has a quarter of the tile, as 2 x 4 fragments of 16 rows and 8 columns.
template <class Sum> using Fragments = Sum[2][4][4];
DEVICE int first_row() { return threadIdx.x / 64 * 32 + threadIdx.x % 32 / 4; }
DEVICE int first_column() { return threadIdx.x / 32 % 2 * 32; }

struct alignas(2 * sizeof(Exact)) Pair {
  Exact first, second;
};

// Two terms of each of the rows and the columns that a lane brings.
struct Pairs {
  Pair rows[4], columns[4];

  template <class Operand, class Sum, class Convert> DEVICE void add_to(Fragments<Sum>& sums, Convert convert) const {
    Operand b[4][2];
#pragma unroll
    for (int j = 0; j < 4; ++j) b[j][0] = convert(columns[j].first), b[j][1] = convert(columns[j].second);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const Pair upper = rows[2 * i], lower = rows[2 * i + 1];
      const Operand a[2][2] = {
          {convert(upper.first), convert(upper.second)}, {convert(lower.first), convert(lower.second)}};
#pragma unroll
      for (int j = 0; j < 4; ++j) multiply_add(sums[i][j], a, b[j]);
    }
  }
};

// A row or a column. Half of them have their halves swapped, so that no lanes read from the same bank.
struct alignas(16) Line {
  Exact terms[TERMS];
};
DEVICE int swapped(int line, int term) { return term ^ (line & 2) * (TERMS / 4); }
using Staged = Line[2][ROWS + COLUMNS];  // One half is filled while the other is read.

// Gives use(pairs) all the terms, and returns whether this thread fetched one that is out of Range.
template <class Fetch, class Use> DEVICE bool for_all_terms(Staged& staged, i64 term_count, Fetch fetch, Use use) {
  Left::Share left;
  Right::Share right;
  Range range;
  fetch(0, left, right);
  for (i64 done = 0; done < term_count; done += TERMS) {
    auto& lines = staged[done / TERMS % 2];
    const auto put = [&](int line, Value fetched) {
      range.show(lines[line].terms[swapped(threadIdx.x / TERMS, own_term())] = fetched.value());
    };
#pragma unroll
    for (int step = 0; step < Left::SHARE; ++step) {
      put(Left::member(step), left[step]);
      put(ROWS + Right::member(step), right[step]);
    }
    __syncthreads();
    fetch(done + TERMS, left, right);

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int line = threadIdx.x % 32 / 4, term = swapped(line, half * 8 + threadIdx.x % 4 * 2);
      Pairs pairs;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        pairs.rows[i] = reinterpret_cast<const Pair&>(lines[first_row() + 8 * i].terms[term]);
        pairs.columns[i] = reinterpret_cast<const Pair&>(lines[ROWS + first_column() + 8 * i + line].terms[term]);
      }
      use(pairs);
    }
  }
  return range.exceeded();
}

template <class Sum> DEVICE void put_aside(const Fragments<Sum>& sums, double (&aside)[32]) {
#pragma unroll
  for (int at = 0; at < 32; ++at) aside[at] = sums[at / 16][at / 4 % 4][at % 4];
}

template <class Fetch, class Store> DEVICE void sum_products(i64 term_count, Fetch fetch, Store store) {
  __shared__ Staged staged;
  double totals[32], squares[32];  // These lie in local memory, and leave the registers to the second pass.
  Fragments<double> sums = {};
  Fragments<float> rounded = {};
  const bool out_of_range = for_all_terms(staged, term_count, fetch, [&](const Pairs& pairs) {
    pairs.add_to<double>(sums, [](Exact value) { return double(value); });
    constexpr unsigned HALF_ULP = 1 << 12;  // With this, a cut rounds to nearest.
    if (DTYPE != F64) pairs.add_to<unsigned>(rounded, [](float v) { return __float_as_uint(v * v) + HALF_ULP; });
  });
  put_aside(sums, totals);
  put_aside(rounded, squares);
  if (__syncthreads_or(out_of_range || DTYPE == F64 || term_count < FEWEST_ROUNDED_SQUARES)) {
    Fragments<double> exact = {};
    for_all_terms(staged, term_count, fetch, [&](const Pairs& pairs) {
      pairs.add_to<double>(exact, [](double value) { return value * value; });
    });
    put_aside(exact, squares);
  }
#pragma unroll 4
  for (int at = 0; at < 32; ++at) {
    const int row = first_row() + at / 16 * 16 + at % 4 / 2 * 8;
    store(row, first_column() + at / 4 % 4 * 8 + threadIdx.x % 4 * 2 + at % 2, totals[at], sqrt(squares[at]));
  }
}
