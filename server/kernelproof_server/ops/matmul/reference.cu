// Each sum of a Matmul, and the norm of its terms.
// Defines: BATCH_AXES; W_DTYPE; LARGE, if an offset within a tile needs 64 bits; and those of products.cuh.
#include "products.cuh"

constexpr int ROW = BATCH_AXES, COLUMN = ROW + 1, TERM = ROW + 2;  // These axes follow the batch axes.

using Weight = Stored<DType(W_DTYPE)>;

template <class Element> struct Strided {
  const Element* start;
  i64 strides[TERM + 1];
};

struct Problem {
  Strided<Value> x;
  Strided<Weight> w;
  i64 sizes[TERM + 1];
  i64 slice_length;      // A block adds up this many of the terms.
  double *total, *norm;  // as (slice, *output)
};

DEVICE Value as_value(Value value) { return value; }
template <class Narrower> DEVICE Value as_value(Narrower value) { return {value.value()}; }

// Reads a thread's share of one term of `count` rows or columns. Those beyond repeat the last, and are never stored.
template <class Side, class Element>
DEVICE void fetch_lines(typename Side::Share& share, const Element* first, Offset stride, int count) {
#pragma unroll
  for (int step = 0; step < Side::SHARE; ++step) {
    share[step] = as_value(first[(Side::member(step) < count ? Side::member(step) : count - 1) * stride]);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) matmul(const Problem p) {
  const i64 m = p.sizes[ROW], n = p.sizes[COLUMN];
  i64 block = blockIdx.x;
  const i64 first_column = peel(block, (n + COLUMNS - 1) / COLUMNS) * COLUMNS;
  const i64 first_row = peel(block, (m + ROWS - 1) / ROWS) * ROWS;
  const i64 first_output = (block * m + first_row) * n + first_column;
  const Value* x = p.x.start + first_row * p.x.strides[ROW];
  const Weight* w = p.w.start + first_column * p.w.strides[COLUMN];
  for (int axis = BATCH_AXES - 1; axis >= 0; --axis) {
    const i64 position = peel(block, p.sizes[axis]);
    x += position * p.x.strides[axis];
    w += position * p.w.strides[axis];
  }
  const i64 skipped = block * p.slice_length, rest = p.sizes[TERM] - skipped;
  const i64 k = rest < p.slice_length ? rest : p.slice_length;
  x += (skipped + own_term()) * p.x.strides[TERM];
  w += (skipped + own_term()) * p.w.strides[TERM];
  const int rows = m - first_row < ROWS ? m - first_row : ROWS;
  const int columns = n - first_column < COLUMNS ? n - first_column : COLUMNS;

  const auto fetch = [&](i64 first_term, Left::Share& left, Right::Share& right) {
    if (first_term + own_term() < k) {
      fetch_lines<Left>(left, x + first_term * p.x.strides[TERM], p.x.strides[ROW], rows);
      fetch_lines<Right>(right, w + first_term * p.w.strides[TERM], p.w.strides[COLUMN], columns);
    } else {
      for (Value& value : left) value = {};
      for (Value& value : right) value = {};
    }
  };
  sum_products(k, fetch, [&](int row, int column, double total, double norm) {
    if (row >= rows || column >= columns) return;
    p.total[first_output + row * n + column] = total;
    p.norm[first_output + row * n + column] = norm;
  });
}
