// Whether a formula of one value holds for every element of a row-major tensor.
#include "formula.cuh"

struct Problem {
  Data data;
  i64 count;
  unsigned* failed;
  double constants[CONSTANTS];
};

extern "C" __global__ void everywhere(const Problem p) {
  for (i64 at = thread_number(); at < p.count; at += thread_count()) {
    const double value[1] = {p.data[at]};
    if (!formula(value, p.constants).holds) *p.failed = 1;
  }
}
