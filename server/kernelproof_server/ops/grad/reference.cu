// Each sum of Pool's gradient, and the norm of its terms. A thread takes one cell, and visits the windows over it.
// Define: DTYPE.
#include "basics.cuh"

enum Kind : i64 { MAX, MIN, ABSMAX, AVG, SUM };

struct Problem {
  Tensor<5> dy, x, indices;  // as (batch, channel, depth, height, width); x and the indices may be absent
  Axis axes[3];
  Kind kind;
  i64 channels, channels_last, count_include_pad;
  i64 first, count;  // of the elements, in the order in which they are stored
  double *total, *norm;
  unsigned* wrong_indices;
};

struct Place {
  i64 image, channel, at[3];

  DEVICE i64 in(const Tensor<5>& tensor) const {
    const i64* strides = tensor.strides;
    return image * strides[0] + channel * strides[1] + at[0] * strides[2] + at[1] * strides[3] + at[2] * strides[4];
  }
};

DEVICE Place place_of(const Problem& p, i64 number, bool in_dy) {
  Place place;
  if (p.channels_last) place.channel = peel(number, p.channels);
  for (int d = 2; d >= 0; --d) place.at[d] = peel(number, in_dy ? p.axes[d].outputs : p.axes[d].size);
  if (!p.channels_last) place.channel = peel(number, p.channels);
  place.image = number;
  return place;
}

DEVICE i64 origin_of(const Axis& axis, i64 output) { return output * axis.stride - axis.before; }

DEVICE bool reads(const Axis& axis, i64 output, i64 cell) {
  const i64 shift = cell - origin_of(axis, output);
  return shift >= 0 && shift % axis.dilation == 0 && shift / axis.dilation < axis.taps;
}

DEVICE i64 flat_offset(const Problem& p, const Place& cell) {
  return (cell.at[0] * p.axes[1].size + cell.at[1]) * p.axes[2].size + cell.at[2];
}

DEVICE double value_at(const Tensor<5>& tensor, const Place& place) {
  return Data{tensor.data.start, DType(DTYPE)}[place.in(tensor)];
}

// The largest key wins.
DEVICE double key_at(const Problem& p, const Place& cell) {
  const double value = value_at(p.x, cell);
  return p.kind == MAX ? value : p.kind == MIN ? -value : fabs(value);
}

// The first of the best cells wins a window, unless it holds a NaN. Then the last of those wins.
DEVICE bool wins(const Problem& p, const Place& cell, const Place& window) {
  const i64 offset = flat_offset(p, cell);
  if (p.indices.data.start) return p.indices.data[window.in(p.indices)] == offset;
  const double own = key_at(p, cell);
  i64 first[3], stop[3];
  for (int d = 0; d < 3; ++d) {
    const Axis& axis = p.axes[d];
    const i64 origin = origin_of(axis, window.at[d]);
    first[d] = origin + first_tap_from(0, origin, axis) * axis.dilation;
    stop[d] = origin + first_tap_from(axis.size, origin, axis) * axis.dilation;
  }
  Place other = cell;
  for (other.at[0] = first[0]; other.at[0] < stop[0]; other.at[0] += p.axes[0].dilation) {
    for (other.at[1] = first[1]; other.at[1] < stop[1]; other.at[1] += p.axes[1].dilation) {
      for (other.at[2] = first[2]; other.at[2] < stop[2]; other.at[2] += p.axes[2].dilation) {
        const double key = key_at(p, other);
        const i64 ahead = flat_offset(p, other) - offset;
        if (key != key ? own == own || ahead > 0 : key > own || (key == own && ahead < 0)) return false;
      }
    }
  }
  return true;
}

DEVICE double divisor_of(const Problem& p, const Place& window) {
  double count = 1;
  for (int d = 0; d < 3; ++d) {
    const Axis& axis = p.axes[d];
    const i64 origin = origin_of(axis, window.at[d]), padded = p.count_include_pad;
    count *= first_tap_from(axis.size + padded * axis.after, origin, axis) -
             first_tap_from(-padded * axis.before, origin, axis);
  }
  return count;
}

extern "C" __global__ void pool_gradient(const Problem p) {
  const i64 number = thread_number();
  if (number >= p.count) return;
  const Place cell = place_of(p, p.first + number, false);
  i64 first[3], stop[3];
  for (int d = 0; d < 3; ++d) {
    const Axis& axis = p.axes[d];
    const i64 padded = cell.at[d] + axis.before, beyond = padded - (axis.taps - 1) * axis.dilation;
    first[d] = beyond > 0 ? (beyond + axis.stride - 1) / axis.stride : 0;
    stop[d] = padded / axis.stride < axis.outputs ? padded / axis.stride + 1 : axis.outputs;
  }
  double total = 0, squares = 0;
  Place window = cell;
  for (window.at[0] = first[0]; window.at[0] < stop[0]; ++window.at[0]) {
    for (window.at[1] = first[1]; window.at[1] < stop[1]; ++window.at[1]) {
      for (window.at[2] = first[2]; window.at[2] < stop[2]; ++window.at[2]) {
        bool covers = true;
        for (int d = 0; d < 3; ++d) covers &= p.axes[d].dilation == 1 || reads(p.axes[d], window.at[d], cell.at[d]);
        if (!covers || (p.kind < AVG && !wins(p, cell, window))) continue;
        const double term = value_at(p.dy, window) / (p.kind == AVG ? divisor_of(p, window) : 1);
        total += term;
        squares += term * term;
      }
    }
  }
  const double value = p.kind == ABSMAX ? value_at(p.x, cell) : 1, sign = (value > 0) - (value < 0);
  p.total[number] = total * sign;
  p.norm[number] = sqrt(squares) * fabs(sign);
}

extern "C" __global__ void check_indices(const Problem p) {
  for (i64 number = thread_number(); number < p.count; number += thread_count()) {
    const Place window = place_of(p, number, true);
    const double index = p.indices.data[window.in(p.indices)];
    bool inside = index >= 0 && index < double(p.axes[0].size * p.axes[1].size * p.axes[2].size);
    i64 rest = inside ? index : 0;
    for (int d = 2; d >= 0; --d) inside &= reads(p.axes[d], window.at[d], peel(rest, p.axes[d].size));
    if (!inside) *p.wrong_indices = 1;
  }
}
