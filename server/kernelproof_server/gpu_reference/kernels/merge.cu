// Merges what the blocks of scan.cu report into the first one's report. It runs as one block.
#include "worst.cuh"

struct Problem {
  Block* blocks;
  i64 count;
};

extern "C" __global__ void __launch_bounds__(THREADS) merge(const Problem p) {
  const int me = threadIdx.x;
  Ranking ranking;
  for (int block = me; block < p.count; block += THREADS) {
    for (int place = 0; place < WORST && ranking.add(p.blocks[block].worst[place]);) ++place;
  }
  if (me < BLIND) p.blocks[0].blind[me] = p.blocks[me * p.count / BLIND].blind[me];
  if (me < FIELDS) {
    double merged = 0;
#pragma unroll 16
    for (int block = 0; block < p.count; ++block) merged = Tally::merge(me, merged, p.blocks[block].tally[me]);
    p.blocks[0].tally[me] = merged;
  }
  ranking.merge_into(p.blocks[0].worst);
}
