// Adds up sums that were taken in slices of their terms, and their norms.
#include "basics.cuh"

struct Problem {
  const double *totals, *norms;  // as (slice, sum)
  i64 slices, count;
  double *total, *norm;
};

extern "C" __global__ void add_slices(const Problem p) {
  for (i64 at = thread_number(); at < p.count; at += thread_count()) {
    double total = 0, squares = 0;
#pragma unroll 8
    for (i64 slice = 0; slice < p.slices; ++slice) {
      const double norm = p.norms[slice * p.count + at];
      total += p.totals[slice * p.count + at];
      squares += norm * norm;
    }
    p.total[at] = total;
    p.norm[at] = sqrt(squares);
  }
}
