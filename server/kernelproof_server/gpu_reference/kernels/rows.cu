// Reduces each row of a strided tensor to a sum and the norm of its terms, or to an extreme.
// Defines: DTYPE, and ONE_TERM_AXIS.
#include "basics.cuh"

constexpr int THREADS = 128, AXES = 4, AT_ONCE = 8;

// The terms of POWERS are exp(x - shift), and those of SQUARES (x - shift)^2.
enum Kind : i64 { SUM, POWERS, SQUARES, MAX, MIN };

// The axes that number the rows, or the terms of one, the innermost first.
struct Axes {
  i64 count, rank, sizes[AXES], strides[AXES];

  DEVICE i64 offset(i64 number) const {
    i64 offset = 0;
#pragma unroll
    for (int axis = 0; axis < AXES; ++axis) {
      if (axis + 1 == rank) return offset + number * strides[axis];
      offset += peel(number, sizes[axis]) * strides[axis];
    }
    return offset;
  }
};

struct Problem {
  const void* x;
  Axes rows, terms;
  Kind kind;
  i64 lanes, slice_length;  // This many threads share this many terms of a row.
  const double* shifts;     // of each row, if not null
  double shift_divisor;
  double *result, *norm;  // as (slice, row)
  Data indices;           // For `point`, these name a term of each row.
  unsigned* wrong_indices;
};

DEVICE double combine(Kind kind, double a, double b) {
  return kind == MAX ? maximum(a, b) : kind == MIN ? minimum(a, b) : a + b;
}

template <Kind KIND>
DEVICE void take_terms(const Problem& p, i64 row, i64 first, i64 stop, double& result, double& squares) {
  const i64 start = p.rows.offset(row);
  const auto offset = [&](i64 term) { return start + (ONE_TERM_AXIS ? term * p.terms.strides[0] : p.terms.offset(term)); };
  const Data x = {p.x, DType(DTYPE)};
  const double shift = p.shifts ? p.shifts[row] / p.shift_divisor : 0;
  for (; first < stop; first += AT_ONCE * p.lanes) {
    u64 fetched[AT_ONCE];
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) fetched[i] = first + i * p.lanes < stop ? x.bits(offset(first + i * p.lanes)) : 0;
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      if (first + i * p.lanes >= stop) break;
      const double value = value_of(fetched[i], x.dtype), shifted = value - shift;
      const double term = KIND == POWERS ? exp(shifted) : KIND == SQUARES ? shifted * shifted : value;
      result = combine(KIND, result, term);
      if (KIND < MAX) squares += term * term;
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) reduce(const Problem p) {
  __shared__ double results[THREADS], norms[THREADS];
  const int me = threadIdx.x, lane = me % int(p.lanes), rows_here = THREADS / int(p.lanes);
  i64 slice = blockIdx.x;
  const i64 row = peel(slice, (p.rows.count + rows_here - 1) / rows_here) * rows_here + me / int(p.lanes);

  const double infinity = from_bits(0x7ffLL << 52);
  double result = p.kind == MAX ? -infinity : p.kind == MIN ? infinity : 0, squares = 0;
  if (row < p.rows.count) {
    const i64 first = slice * p.slice_length + lane, end = (slice + 1) * p.slice_length;
    const i64 stop = end < p.terms.count ? end : p.terms.count;
    if (p.kind == SUM) take_terms<SUM>(p, row, first, stop, result, squares);
    if (p.kind == MAX) take_terms<MAX>(p, row, first, stop, result, squares);
    if (p.kind == MIN) take_terms<MIN>(p, row, first, stop, result, squares);
    if (p.kind == POWERS) take_terms<POWERS>(p, row, first, stop, result, squares);
    if (p.kind == SQUARES) take_terms<SQUARES>(p, row, first, stop, result, squares);
  }
  for (int half = p.lanes / 2; half; half /= 2) {
    if (lane >= half && lane < 2 * half) results[me] = result, norms[me] = squares;
    __syncthreads();
    if (lane < half) result = combine(p.kind, result, results[me + half]), squares += norms[me + half];
  }
  if (lane || row >= p.rows.count) return;
  p.result[slice * p.rows.count + row] = result;
  if (p.norm) p.norm[slice * p.rows.count + row] = sqrt(squares);
}

// Checks that each row's index names a term that equals the row's result.
extern "C" __global__ void point(const Problem p) {
  for (i64 row = thread_number(); row < p.rows.count; row += thread_count()) {
    const double index = p.indices[row], best = p.result[row];
    const bool inside = index >= 0 && index < p.terms.count;
    const double value = inside ? Data{p.x, DType(DTYPE)}[p.rows.offset(row) + p.terms.offset(index)] : 0;
    if (!inside || !(value == best || (value != value && best != best))) *p.wrong_indices = 1;
  }
}
