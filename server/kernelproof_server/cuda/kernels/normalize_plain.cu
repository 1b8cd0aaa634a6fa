// A team reads its row from memory in each pass. The row may have any length, and lie along any axis.
// Defines: those of normalize.cuh.
#include "normalize.cuh"

struct StridedRow {
  using Item = Real;

  const Problem& problem;
  i64 offset, length;

  template <class Visit> DEVICE void each_place(Visit visit) const {
#pragma unroll 4
    for (i64 column = team_member(); column < length; column += TEAM) visit(offset + column * problem.inner, column);
  }

  template <class Visit> DEVICE void each(Visit visit) const {
    each_place([&](i64 at, i64) { visit(Real(widen(problem.x[at]))); });
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) normalize(Problem problem) {
  const i64 number = i64(blockIdx.x) * (THREADS / TEAM) + team_in_block();
  const i64 offset = number / problem.inner * problem.length * problem.inner + number % problem.inner;
  const StridedRow row{problem, offset, number < problem.rows ? problem.length : 0};
  const Normalizer normalizer(stats_of_values(row, problem.length), problem);
  row.each_place([&](i64 at, i64 column) {
    store_results<false>(problem, normalizer, Pack<IN, 1>{problem.x[at]}, at, column);
  });
}
