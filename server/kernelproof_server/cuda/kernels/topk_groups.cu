// Thins a long row in one read. Cut it into groups of adjacent elements: its best k elements all lie in the k groups
// with the best maxima, and none is worse than the last of those maxima. This holds for any data.
// Defines: those of topk.cuh; THREADS.
#include "topk.cuh"

struct Groups {
  int size;    // elements in a group; the last of a row may have fewer
  int team;    // threads to a group: a power of two, at most a warp
  int in_row;  // groups that this launch reads, at most
  Divisor blocks_in_row;

  DEVICE int row() const { return blocks_in_row.divide(blockIdx.x); }
  DEVICE int slot() const {
    return ((blockIdx.x - row() * blocks_in_row.value) * THREADS + threadIdx.x) >> (__ffs(team) - 1);
  }

  DEVICE Span<IN> span(const IN* x, const Problem& problem, Index group, bool busy) const {
    const Index first = group * size, length = busy ? min(Index(size), Index(problem.length) - first) : 0;
    return {x + row() * problem.length, first, length, int(threadIdx.x & (team - 1)), team};
  }
};

// Lists every group's best key, with the group's number as its index. Also empties the lists of gather_candidates.
extern "C" __global__ void __launch_bounds__(THREADS)
group_maxima(const IN* __restrict__ x, Problem problem, Groups groups, Entry* maxima, Index* lengths) {
  const int row = groups.row(), group = groups.slot();
  const Span<IN> span = groups.span(x, problem, group, group < groups.in_row);
  Key best = 0;
  span.for_each_entry(problem, [&](Entry entry) { best = max(best, entry.key); });
  for (int step = groups.team / 2; step > 0; step /= 2) best = max(best, __shfl_xor_sync(FULL_WARP, best, step));
  if (group >= groups.in_row || span.member > 0) return;
  maxima[i64(row) * groups.in_row + group] = {best, Index(group)};
  if (group == 0) lengths[row] = 0;
}

// Reads the shortlisted groups again, and lists those of their elements that pass the same cut.
extern "C" __global__ void __launch_bounds__(THREADS)
gather_candidates(const IN* __restrict__ x, Problem problem, Groups groups, const Entry* chosen,
                  const Shortlist* shortlists, Entry* candidates, Index* lengths, i64 pitch) {
  const int row = groups.row(), slot = groups.slot();
  const Shortlist shortlist = shortlists[row];
  const Index group = slot < shortlist.count ? chosen[i64(row) * groups.in_row + slot].index : 0;
  append_passing(groups.span(x, problem, group, slot < shortlist.count), problem, candidates + row * pitch,
                 lengths + row, [=](Entry entry) { return !shortlist.cut.precedes({entry.key, group}); });
}
