// Each sum of a Matmul, and the norm of its terms. Defines: BATCH_AXES, and those of products.cuh.
#include "products.cuh"

constexpr int ROW = BATCH_AXES, COLUMN = ROW + 1, TERM = ROW + 2;  // These axes follow the batch axes.

struct Strided {
  const Value* start;
  i64 strides[TERM + 1];
};

struct Problem {
  Strided x, w;
  i64 sizes[TERM + 1];
  double *total, *norm;
};

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) matmul(const Problem p) {
  const i64 m = p.sizes[ROW], n = p.sizes[COLUMN], k = p.sizes[TERM];
  i64 block = blockIdx.x;
  const i64 first_column = peel(block, (n + COLUMNS - 1) / COLUMNS) * COLUMNS;
  const i64 first_row = peel(block, (m + ROWS - 1) / ROWS) * ROWS;
  const i64 first_output = (block * m + first_row) * n + first_column;
  const Value* x = p.x.start + first_row * p.x.strides[ROW];
  const Value* w = p.w.start + first_column * p.w.strides[COLUMN];
  for (int axis = BATCH_AXES - 1; axis >= 0; --axis) {
    const i64 position = peel(block, p.sizes[axis]);
    x += position * p.x.strides[axis];
    w += position * p.w.strides[axis];
  }

  const auto fetch = [&](i64 first_term, Left::Share& left, Right::Share& right) {
    const i64 term = first_term + own_term();
#pragma unroll
    for (int step = 0; step < Left::SHARE; ++step) {
      const int row = Left::member(step);
      const bool inside = term < k && first_row + row < m;
      left[step] = inside ? x[row * p.x.strides[ROW] + term * p.x.strides[TERM]] : Value{};
    }
#pragma unroll
    for (int step = 0; step < Right::SHARE; ++step) {
      const int column = Right::member(step);
      const bool inside = term < k && first_column + column < n;
      right[step] = inside ? w[column * p.w.strides[COLUMN] + term * p.w.strides[TERM]] : Value{};
    }
  };
  sum_products(k, fetch, [&](int row, int column, double total, double norm) {
    if (first_row + row >= m || first_column + column >= n) return;
    p.total[first_output + row * n + column] = total;
    p.norm[first_output + row * n + column] = norm;
  });
}
