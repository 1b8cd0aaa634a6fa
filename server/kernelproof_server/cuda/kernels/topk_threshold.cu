// A team holds a row's keys in registers. It deals them into groups, and finds a threshold that k groups' maxima reach.
// Few other keys do, and those that pass are ranked by counting. If too many pass, the search goes on among all keys.
// Defines: those of topk.cuh and team.cuh; LANES (elements to a load), PACKS (loads to a thread), GROUPS (to a thread).
#include "team.cuh"
#include "topk.cuh"

constexpr int HELD = PACKS * LANES;
constexpr int CREW = TEAM < 32 ? TEAM : 32;  // These members of a team share a warp.
static_assert(HELD <= 32, "a thread marks its keys in one word");

extern __shared__ Entry lists[];

DEVICE int crew_sum(int count) {
#if __CUDA_ARCH__ >= 800
  if constexpr (CREW == 32) return __reduce_add_sync(FULL_WARP, count);
#endif
  return reduce_lanes<CREW>(count, [](int a, int b) { return a + b; });
}

DEVICE int team_sum(int count) {
  __syncthreads();  // The last sum's shared memory is used again.
  return reduce_team(count, 0, [](int a, int b) { return a + b; });
}

// Raises `low`, from which at least `wanted` are counted, until at most `enough` are or it can rise no further.
template <class Count> DEVICE u32 bisect(u32 low, u32 high, int wanted, int enough, Count count_from) {
  while (__any_sync(FULL_WARP, low < high)) {
    const u32 middle = high - (high - low) / 2;
    const int count = count_from(middle);
    if (count < wanted) high = middle - 1;
    else low = middle, high = count <= enough ? middle : high;
  }
  return low;
}

// Places past the row's end have the lowest key and the highest indices, so they follow every real entry.
struct HeldRow {
  Key keys[HELD];

  static DEVICE Index index(int slot) { return (slot / LANES * TEAM + team_member()) * LANES + slot % LANES; }

  DEVICE HeldRow(const IN* row, const Problem& problem) {
    using Word = typename WordOf<sizeof(IN) * LANES>::type;
    const Index length = problem.length;
    Word words[PACKS];
#pragma unroll
    for (int i = 0; i < PACKS; ++i) words[i] = *reinterpret_cast<const Word*>(row + min(index(i * LANES), length - LANES));
#pragma unroll
    for (int i = 0; i < PACKS; ++i) {
      Pack<IN, LANES> pack;
      memcpy(&pack, &words[i], sizeof(pack));
      // The team is sized so that only a thread's last pack can lie past the end.
      const bool is_real = i < PACKS - 1 || index(i * LANES) < length;
#pragma unroll
      for (int j = 0; j < LANES; ++j) keys[i * LANES + j] = is_real ? problem.entry(pack.at[j], 0).key : 0;
    }
  }

  // At least k keys reach the result. Each warp of a team answers for its share of them.
  DEVICE Key threshold(int k) const {
    const auto lower = [](Key a, Key b) { return min(a, b); };
    const auto higher = [](Key a, Key b) { return max(a, b); };
    Key maxima[GROUPS] = {}, best = 0;
#pragma unroll
    for (int slot = 0; slot < HELD; ++slot) maxima[slot % GROUPS] = max(maxima[slot % GROUPS], keys[slot]);
#pragma unroll
    for (Key key : maxima) best = max(best, key);

    const int share = (k * CREW + TEAM - 1) / TEAM;
    const Key low = share <= CREW ? reduce_lanes<CREW>(best, lower) : 0, high = reduce_lanes<CREW>(best, higher);
    const Key found = bisect(low, high, share, share + share / 8, [&](Key from) {
      int count = 0;
#pragma unroll
      for (Key key : maxima) count += key >= from;
      return crew_sum(count);
    });
    return TEAM > CREW ? reduce_team(found, ~Key(0), lower) : found;
  }

  // A bit for each slot that passes.
  template <class Test> DEVICE u32 marks(Test passes) const {
    u32 bits = 0;
#pragma unroll
    for (int slot = 0; slot < HELD; ++slot)
      if (passes(Entry{keys[slot], index(slot)})) bits |= 1u << slot;
    return bits;
  }

  DEVICE u32 reaching(Key key) const { return marks([=](Entry entry) { return entry.key >= key; }); }

  // Marks from k to `capacity` of the team's best entries, whatever the data. Equal keys are parted by their indices.
  DEVICE u32 at_most(int capacity, int k, Key low) const {
    constexpr Key HIGHEST = ~Key(0) >> (32 - KEY_BITS);
    constexpr Index LAST = TEAM * HELD - 1;
    const Key key = bisect(low, HIGHEST, k, capacity, [&](Key from) { return team_sum(__popc(reaching(from))); });
    const u32 above = key < HIGHEST ? reaching(key + 1) : 0, tied = reaching(key) ^ above;
    const auto short_of_end = [&](Index by) {
      return above | (tied & marks([=](Entry entry) { return entry.index <= LAST - by; }));
    };
    return short_of_end(bisect(0, LAST, k, capacity, [&](Index by) { return team_sum(__popc(short_of_end(by))); }));
  }
};

// Returns how many the team has marked. Their indices are listed, if they fit.
DEVICE int list_marked(u32 marks, Entry* list, int capacity) {
  __shared__ int lengths[THREADS / TEAM];
  int& length = lengths[team_in_block()];
  if (team_member() == 0) length = 0;
  __syncthreads();
  int place = marks ? atomicAdd(&length, __popc(marks)) : 0;
  for (; marks && place < capacity; marks &= marks - 1) list[place++].index = HeldRow::index(__ffs(marks) - 1);
  __syncthreads();
  return length;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS)
select_by_threshold(const IN* __restrict__ x, OUT* values, i64* indices, Problem problem, int capacity) {
  const i64 row = i64(blockIdx.x) * (THREADS / TEAM) + team_in_block();
  const IN* from = x + min(row, problem.rows - 1) * problem.length;  // Teams past the last row must still take part.
  Entry* list = lists + team_in_block() * capacity;
  const int k = problem.k;

  const HeldRow held(from, problem);
  const Key threshold = held.threshold(k);
  int count = list_marked(held.reaching(threshold), list, capacity);
  if (__syncthreads_or(count > capacity)) count = list_marked(held.at_most(capacity, k, threshold), list, capacity);

  // Registers cannot be picked by number, so the few keys that passed are read again.
  for (int i = team_member(); i < count; i += TEAM) {
    const Index index = list[i].index;
    list[i].key = index < Index(problem.length) ? problem.entry(from[index], index).key : 0;
  }
  __syncthreads();
  for (int i = team_member(); i < count; i += TEAM) {
    const Entry entry = list[i];
    int rank = 0;
#pragma unroll 4
    for (int j = 0; j < count; ++j) rank += list[j].precedes(entry);
    if (rank < k && row < problem.rows) problem.store(x, values, indices, row, rank, entry.index);
  }
}
