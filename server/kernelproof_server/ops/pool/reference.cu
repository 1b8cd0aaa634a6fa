// Each window of a Pool: its selected value, or its sum and the norm of its terms. Also checks a kernel's indices.
// Defines: DTYPE; KIND; and LARGE, if a position or an offset needs 64 bits.
#include "basics.cuh"

constexpr int THREADS = 128;

enum Kind { MAX, MIN, ABSMAX, AVG, SUM };

struct Problem {
  Tensor<5> x, indices;  // as (batch, channel, depth, height, width); there may be no indices
  Axis axes[3];
  i64 count, channels, channels_last, count_include_pad;
  i64 lanes;  // the threads that share a window
  double *result, *norm, *divisor;  // the last for one plane
  unsigned* wrong_indices;
};

DEVICE double combine(double a, double b) {
  return KIND >= AVG ? a + b : KIND == MIN ? minimum(a, b) : maximum(a, b);
}

DEVICE double read(const Problem& p, Offset offset) {
  const double cell = Data{p.x.data.start, DType(DTYPE)}[offset];
  return KIND == ABSMAX ? fabs(cell) : cell;
}

// Whether an index names a cell of the window, and one that holds the window's result.
DEVICE bool points_at(const Problem& p, double index, Offset plane, const Offset (&origin)[3], double result) {
  if (index < 0 || index >= double(p.axes[0].size * p.axes[1].size * p.axes[2].size)) return false;
  Offset rest = index;
#pragma unroll
  for (int d = 2; d >= 0; --d) {
    const Offset cell = peel(rest, p.axes[d].size), shift = cell - origin[d];
    if (shift < 0 || shift % p.axes[d].dilation || shift / p.axes[d].dilation >= p.axes[d].taps) return false;
    plane += cell * p.x.strides[2 + d];
  }
  const double value = read(p, plane);
  return value == result || (value != value && result != result);
}

extern "C" __global__ void __launch_bounds__(THREADS, LARGE ? 6 : 10) pool(const Problem p) {
  __shared__ double results[THREADS], squares[THREADS];
  Offset rest = thread_number();
  const Offset lane = peel(rest, p.lanes), output = rest;
  const bool active = output < p.count;

  Offset channel = p.channels_last ? peel(rest, p.channels) : 0, position[3], origin[3], first[3], stop[3], step[3];
#pragma unroll
  for (int d = 2; d >= 0; --d) {
    position[d] = peel(rest, p.axes[d].outputs);
    origin[d] = position[d] * p.axes[d].stride - p.axes[d].before;
    first[d] = first_tap_from(0, origin[d], p.axes[d]);
    stop[d] = active ? first_tap_from(p.axes[d].size, origin[d], p.axes[d]) : 0;
    step[d] = p.axes[d].dilation * p.x.strides[2 + d];
  }
  if (!p.channels_last) channel = peel(rest, p.channels);
  const Offset batch = rest, plane = batch * p.x.strides[0] + channel * p.x.strides[1];
  const Offset corner = plane + origin[0] * p.x.strides[2] + origin[1] * p.x.strides[3] + origin[2] * p.x.strides[4];

  const double infinity = from_bits(0x7ffLL << 52);
  double result = KIND >= AVG ? 0 : KIND == MIN ? infinity : -infinity, square = 0;
  for (Offset i = first[0]; i < stop[0]; ++i) {
    for (Offset j = first[1]; j < stop[1]; ++j) {
#pragma unroll 3
      for (Offset k = first[2] + lane; k < stop[2]; k += Offset(p.lanes)) {
        const double cell = read(p, corner + i * step[0] + j * step[1] + k * step[2]);
        result = combine(result, cell);
        square += cell * cell;
      }
    }
  }
  if (p.lanes > 1) {
    results[threadIdx.x] = result;
    squares[threadIdx.x] = square;
    __syncthreads();
    for (int other = 1; lane == 0 && other < p.lanes; ++other) {
      result = combine(result, results[threadIdx.x + other]);
      square += squares[threadIdx.x + other];
    }
  }
  if (!active || lane) return;

  p.result[output] = result;
  if (p.norm) p.norm[output] = sqrt(square);
  if (p.divisor && batch == 0 && channel == 0) {
    double cells = 1;
#pragma unroll
    for (int d = 0; d < 3; ++d) {
      const Axis& axis = p.axes[d];
      cells *= p.count_include_pad ? first_tap_from(axis.size + axis.after, origin[d], axis) : stop[d] - first[d];
    }
    p.divisor[(position[0] * p.axes[1].outputs + position[1]) * p.axes[2].outputs + position[2]] = cells;
  }
  if (p.indices.data.start) {
    Offset at = batch * p.indices.strides[0] + channel * p.indices.strides[1];
#pragma unroll
    for (int d = 0; d < 3; ++d) at += position[d] * p.indices.strides[2 + d];
    if (!points_at(p, p.indices.data[at], plane, origin, result)) *p.wrong_indices = 1;
  }
}
