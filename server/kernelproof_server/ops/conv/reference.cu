// Each sum of a Conv, and the norm of its terms, as a tiled matrix product of windows and filters.
// Its rows are places, and its columns the filters of one group. Defines: those of products.cuh.
#include "products.cuh"

struct Problem {
  Tensor<5> x, w;  // as (batch or filter, channel, depth, height, width)
  Axis axes[3];
  i64 places, groups, channels, filters;  // the last two in one group
  double *total, *norm;
  i64 output_strides[5];
};

// A place and a term add up to a cell of x. Sizes and padding are below 2^31, so one outside x stays so modulo 2^32.
struct alignas(16) Position {
  unsigned cell[3], exists;
  i64 in_x, elsewhere;  // the last in the output for a place, and in a filter for a term
};

DEVICE Position place_at(const Problem& p, i64 place) {
  Position at = {{}, place < p.places};
#pragma unroll
  for (int d = 2; d >= 0; --d) {
    const i64 output = peel(place, p.axes[d].outputs), cell = output * p.axes[d].stride - p.axes[d].before;
    at.cell[d] = cell;
    at.in_x += cell * p.x.strides[2 + d];
    at.elsewhere += output * p.output_strides[2 + d];
  }
  at.in_x += place * p.x.strides[0];
  at.elsewhere += place * p.output_strides[0];
  return at;
}

DEVICE Position term_at(const Problem& p, i64 term) {
  const i64 channel = peel(term, p.channels);
  Position at = {{}, true, channel * p.x.strides[1], channel * p.w.strides[1]};
#pragma unroll
  for (int d = 2; d >= 0; --d) {
    const i64 tap = peel(term, p.axes[d].taps);
    at.cell[d] = tap * p.axes[d].dilation;
    at.in_x += tap * p.axes[d].dilation * p.x.strides[2 + d];
    at.elsewhere += tap * p.w.strides[2 + d];
  }
  at.exists = term == 0;
  return at;
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) conv(const Problem p) {
  __shared__ Position places[ROWS], terms[THREADS];
  const int me = threadIdx.x;

  i64 block = blockIdx.x;
  const i64 first = peel(block, (p.filters + COLUMNS - 1) / COLUMNS) * COLUMNS, group = peel(block, p.groups);
  const i64 first_filter = group * p.filters + first;
  const int filters = p.filters - first < COLUMNS ? p.filters - first : COLUMNS;
  const Value* x = static_cast<const Value*>(p.x.data.start) + group * p.channels * p.x.strides[1];
  const Value* w = static_cast<const Value*>(p.w.data.start) + first_filter * p.w.strides[0];
  if (me < ROWS) places[me] = place_at(p, block * ROWS + me);

  const auto fetch = [&](i64 first_term, Left::Share& cells, Right::Share& weights) {
    if (first_term % THREADS == 0) {
      terms[me] = term_at(p, first_term + me);
      __syncthreads();
    }
    const Position term = terms[first_term % THREADS + own_term()];
#pragma unroll
    for (int step = 0; step < Left::SHARE; ++step) {
      const Position place = places[Left::member(step)];
      bool inside = term.exists & place.exists;
#pragma unroll
      for (int d = 0; d < 3; ++d) inside &= place.cell[d] + term.cell[d] < unsigned(p.axes[d].size);
      cells[step] = inside ? x[place.in_x + term.in_x] : Value{};
    }
#pragma unroll
    for (int step = 0; step < Right::SHARE; ++step) {
      const int f = Right::member(step);
      weights[step] = term.exists && f < filters ? w[f * p.w.strides[0] + term.elsewhere] : Value{};
    }
  };
  const i64 term_count = p.channels * p.axes[0].taps * p.axes[1].taps * p.axes[2].taps;
  sum_products(term_count, fetch, [&](int place, int f, double total, double norm) {
    if (!places[place].exists || f >= filters) return;
    const i64 output = places[place].elsewhere + (first_filter + f) * p.output_strides[1];
    p.total[output] = total;
    p.norm[output] = norm;
  });
}
