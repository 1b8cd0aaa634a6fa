// Each sum of a Conv, and the norm of its terms. A thread takes one place and FILTERS filters of one group.
#include "basics.cuh"

constexpr int THREADS = 128, TERMS = 64;  // the terms whose weights a block holds at a time

struct Problem {
  Tensor<5> x, w;  // as (batch or filter, channel, depth, height, width)
  Axis axes[3];
  i64 places, groups, channels, filters;  // the last two in one group
  double *total, *norm;
  i64 output_strides[5];
};

struct Term {
  i64 offset, shifts[3];
};

extern "C" __global__ void __launch_bounds__(THREADS) conv(const Problem p) {
  __shared__ Term terms[TERMS];
  __shared__ i64 weight_offsets[TERMS];
  __shared__ double weights[TERMS][FILTERS];

  i64 block = blockIdx.x;
  const i64 first = peel(block, (p.filters + FILTERS - 1) / FILTERS) * FILTERS, group = peel(block, p.groups);
  const i64 first_filter = group * p.filters + first;
  i64 place = block * THREADS + threadIdx.x;
  const bool active = place < p.places;
  i64 origin[3], x_offset = group * p.channels * p.x.strides[1], output = first_filter * p.output_strides[1];
#pragma unroll
  for (int d = 2; d >= 0; --d) {
    const i64 position = peel(place, p.axes[d].outputs);
    origin[d] = position * p.axes[d].stride - p.axes[d].before;
    x_offset += origin[d] * p.x.strides[2 + d];
    output += position * p.output_strides[2 + d];
  }
  x_offset += place * p.x.strides[0];
  output += place * p.output_strides[0];

  double totals[FILTERS] = {}, squares[FILTERS] = {};
  const i64 term_count = p.channels * p.axes[0].taps * p.axes[1].taps * p.axes[2].taps;
  for (i64 done = 0; done < term_count; done += TERMS) {
    const int count = term_count - done < TERMS ? term_count - done : TERMS;
    __syncthreads();
    if (threadIdx.x < count) {
      i64 rest = done + threadIdx.x;
      const i64 channel = peel(rest, p.channels);
      Term term = {channel * p.x.strides[1]};
      i64 weight = channel * p.w.strides[1];
#pragma unroll
      for (int d = 2; d >= 0; --d) {
        const i64 tap = peel(rest, p.axes[d].taps);
        term.shifts[d] = tap * p.axes[d].dilation;
        term.offset += term.shifts[d] * p.x.strides[2 + d];
        weight += tap * p.w.strides[2 + d];
      }
      terms[threadIdx.x] = term;
      weight_offsets[threadIdx.x] = weight;
    }
    __syncthreads();
    for (int at = threadIdx.x; at < count * FILTERS; at += THREADS) {
      const int t = at / FILTERS, f = at % FILTERS;
      weights[t][f] = first + f < p.filters ? p.w.data[(first_filter + f) * p.w.strides[0] + weight_offsets[t]] : 0;
    }
    __syncthreads();
    for (int t = 0; t < count; ++t) {
      bool inside = active;
#pragma unroll
      for (int d = 0; d < 3; ++d) inside &= u64(origin[d] + terms[t].shifts[d]) < u64(p.axes[d].size);
      const double cell = inside ? p.x.data[x_offset + terms[t].offset] : 0;
#pragma unroll
      for (int f = 0; f < FILTERS; ++f) {
        const double term = __dmul_rn(cell, weights[t][f]);
        totals[f] += term;
        squares[f] += term * term;
      }
    }
  }
#pragma unroll
  for (int f = 0; f < FILTERS; ++f) {
    if (active && first + f < p.filters) {
      p.total[output + f * p.output_strides[1]] = totals[f];
      p.norm[output + f * p.output_strides[1]] = sqrt(squares[f]);
    }
  }
}
