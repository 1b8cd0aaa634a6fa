// Each sum of a Conv, and the norm of its terms, as a tiled matrix product of windows and filters.
// Its rows are places, and its columns the filters of one group. With other strides, it gives a Conv's gradients.
// Defines: those of products.cuh.
#include "products.cuh"

struct Problem {
  Tensor<5> x, w;  // as (batch or filter, channel, depth, height, width)
  i64 x_group, w_group;  // the strides from one group to the next
  Axis axes[3];  // A dilation may be negative.
  i64 places, groups, channels, filters;  // the last two in one group
  i64 taps_adjoin;  // The terms go tap by tap within a channel, and not the other way round.
  i64 term_count, slice_length, slices, slice_stride;
  double *total, *norm;  // as (slice, output)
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
  Position at = {{}, term < p.term_count};
  i64 channel = p.taps_adjoin ? 0 : peel(term, p.channels);
#pragma unroll
  for (int d = 2; d >= 0; --d) {
    const i64 tap = peel(term, p.axes[d].taps);
    at.cell[d] = tap * p.axes[d].dilation;
    at.in_x += tap * p.axes[d].dilation * p.x.strides[2 + d];
    at.elsewhere += tap * p.w.strides[2 + d];
  }
  channel += term;
  at.in_x += channel * p.x.strides[1];
  at.elsewhere += channel * p.w.strides[1];
  return at;
}

// The terms that one block adds up, and where its sums go.
struct Slice {
  i64 first, count, offset;
};

// Takes the slice's number from that of the block.
DEVICE Slice slice_of(const Problem& p, i64& block) {
  const i64 number = peel(block, p.slices), first = number * p.slice_length, left = p.term_count - first;
  return {first, left < p.slice_length ? left : p.slice_length, number * p.slice_stride};
}

DEVICE bool is_inside(const Problem& p, const Position& place, const Position& term) {
  bool inside = term.exists & place.exists;
#pragma unroll
  for (int d = 0; d < 3; ++d) inside &= place.cell[d] + term.cell[d] < unsigned(p.axes[d].size);
  return inside;
}

#if COLUMNS == 1
// With so few filters in a group, a tile would share no cell. So a thread takes a few places of one filter by itself.
constexpr int OWN_PLACES = 4;

extern "C" __global__ void __launch_bounds__(THREADS) conv(const Problem p) {
  __shared__ Position terms[THREADS];
  const i64 share = (p.places + OWN_PLACES - 1) / OWN_PLACES, all_filters = p.groups * p.filters;
  i64 block = blockIdx.x;
  const Slice slice = slice_of(p, block);
  const i64 thread = block * THREADS + threadIdx.x;
  const bool active = thread < share * all_filters, filters_adjoin = p.output_strides[1] == 1;
  i64 slower = active ? thread : 0;
  const i64 faster = peel(slower, filters_adjoin ? all_filters : share);
  const i64 filter = filters_adjoin ? faster : slower, first_place = filters_adjoin ? slower : faster;
  i64 group = filter;
  const i64 within = peel(group, p.filters);
  const Value* x = static_cast<const Value*>(p.x.data.start) + group * p.x_group;
  const Value* w = static_cast<const Value*>(p.w.data.start) + group * p.w_group + within * p.w.strides[0];
  Position places[OWN_PLACES];
#pragma unroll
  for (int i = 0; i < OWN_PLACES; ++i) places[i] = place_at(p, first_place + i * share);

  double totals[OWN_PLACES] = {}, squares[OWN_PLACES] = {};
  for (i64 done = 0; done < slice.count; done += THREADS) {
    const int count = slice.count - done < THREADS ? slice.count - done : THREADS;
    if (threadIdx.x < count) terms[threadIdx.x] = term_at(p, slice.first + done + threadIdx.x);
    __syncthreads();
#pragma unroll 2
    for (int t = 0; t < count; ++t) {
      const Position term = terms[t];
      const double weight = w[term.elsewhere].value();
#pragma unroll
      for (int i = 0; i < OWN_PLACES; ++i) {
        const Value cell = is_inside(p, places[i], term) ? x[places[i].in_x + term.in_x] : Value{};
        const double product = cell.value() * weight;
        totals[i] += product;
        squares[i] += product * product;
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < OWN_PLACES; ++i) {
    if (!active || !places[i].exists) return;
    const i64 output = slice.offset + places[i].elsewhere + filter * p.output_strides[1];
    p.total[output] = totals[i];
    p.norm[output] = sqrt(squares[i]);
  }
}
#else
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) conv(const Problem p) {
  __shared__ Position places[ROWS], terms[THREADS];
  const int me = threadIdx.x;

  i64 block = blockIdx.x;
  const Slice slice = slice_of(p, block);
  const i64 first = peel(block, (p.filters + COLUMNS - 1) / COLUMNS) * COLUMNS, group = peel(block, p.groups);
  const i64 first_filter = group * p.filters + first;
  const int filters = p.filters - first < COLUMNS ? p.filters - first : COLUMNS;
  const Value* x = static_cast<const Value*>(p.x.data.start) + group * p.x_group;
  const Value* w = static_cast<const Value*>(p.w.data.start) + group * p.w_group + first * p.w.strides[0];
  if (me < ROWS) places[me] = place_at(p, block * ROWS + me);

  const auto fetch = [&](i64 first_term, Left::Share& cells, Right::Share& weights) {
    if (first_term % THREADS == 0) {
      terms[me] = term_at(p, slice.first + first_term + me);
      __syncthreads();
    }
    const Position term = terms[first_term % THREADS + own_term()];
#pragma unroll
    for (int step = 0; step < Left::SHARE; ++step) {
      const Position place = places[Left::member(step)];
      cells[step] = is_inside(p, place, term) ? x[place.in_x + term.in_x] : Value{};
    }
#pragma unroll
    for (int step = 0; step < Right::SHARE; ++step) {
      const int f = Right::member(step);
      weights[step] = term.exists && f < filters ? w[f * p.w.strides[0] + term.elsewhere] : Value{};
    }
  };
  sum_products(slice.count, fetch, [&](int place, int f, double total, double norm) {
    if (!places[place].exists || f >= filters) return;
    const i64 output = slice.offset + places[place].elsewhere + (first_filter + f) * p.output_strides[1];
    p.total[output] = total;
    p.norm[output] = norm;
  });
}
#endif
