// Thins a long row in one read. Cut it into groups of adjacent elements: its best k elements all lie in the k groups
// with the best maxima, and none is worse than the last of those maxima. This holds for any data.
// Defines: those of topk.cuh; THREADS.
#include "topk_radix.cuh"

struct Groups {
  int size;      // elements in a group; the last of a row may have fewer
  int team;      // threads to a group: a power of two, at most a warp
  int count;     // of the groups that a launch reads
  Divisor in_row;

  DEVICE int member() const { return threadIdx.x & (team - 1); }
  DEVICE int number() const { return blockIdx.x * (THREADS >> (__ffs(team) - 1)) + (threadIdx.x >> (__ffs(team) - 1)); }

  template <class Visit> DEVICE void for_each_entry(const IN* x, const Problem& problem, int row, int group, Visit visit) const {
    const i64 first = i64(group) * size;
    for_each_in_row(x + row * problem.length + first, int(min(i64(size), problem.length - first)), member(), team,
                    [&](IN value, int i) { visit(problem.entry(value, first + i)); });
  }
};

// Lists every group's best key, with the group's number as its index. Also empties the lists of gather_candidates.
extern "C" __global__ void __launch_bounds__(THREADS)
group_maxima(const IN* __restrict__ x, Problem problem, Groups groups, Entry* maxima, Index* lengths) {
  int row = groups.number();
  const bool busy = row < groups.count;
  const int group = groups.in_row.peel(row);
  Key best = 0;
  if (busy) groups.for_each_entry(x, problem, row, group, [&](Entry entry) { best = max(best, entry.key); });
  for (int step = groups.team / 2; step > 0; step /= 2) best = max(best, __shfl_xor_sync(FULL_WARP, best, step));
  if (!busy || groups.member() > 0) return;
  maxima[groups.number()] = {best, Index(group)};
  if (group == 0) lengths[row] = 0;
}

// Reads the shortlisted groups again, and lists those of their elements that pass the same cut.
extern "C" __global__ void __launch_bounds__(THREADS)
gather_candidates(const IN* __restrict__ x, Problem problem, Groups groups, const Entry* chosen,
                  const Shortlist* shortlists, Entry* candidates, Index* lengths, i64 pitch) {
  int row = groups.number();
  if (row >= groups.count) return;
  const int slot = groups.in_row.peel(row);
  const Shortlist shortlist = shortlists[row];
  if (slot >= shortlist.count) return;
  const Index group = chosen[groups.number()].index;
  groups.for_each_entry(x, problem, row, group, [&](Entry entry) {
    if (!shortlist.cut.precedes({entry.key, group})) candidates[row * pitch + atomicAdd(lengths + row, Index(1))] = entry;
  });
}
