// Merges what the blocks of scan.cu report into the first one's report. It has a block for each field of the tally,
// and one more for the worst elements.
#include "worst.cuh"

struct Problem {
  Block* blocks;
  i64 count;
};

extern "C" __global__ void __launch_bounds__(THREADS) merge(const Problem p) {
  const int me = threadIdx.x, field = blockIdx.x;
  if (field == FIELDS) {
    Ranking ranking;
    for (int place = 0; place < WORST; ++place) {
      bool added = false;
      for (int block = me; block < p.count; block += THREADS) added |= ranking.add(p.blocks[block].worst[place]);
      if (!added) break;
    }
    return ranking.merge_into(p.blocks[0].worst);
  }
  __shared__ double shares[THREADS];
  double own = 0;
#pragma unroll 4
  for (int block = me; block < p.count; block += THREADS) own = Tally::merge(field, own, p.blocks[block].tally[field]);
  for (int half = THREADS / 2; half; half /= 2) {
    if (me >= half && me < 2 * half) shares[me] = own;
    __syncthreads();
    if (me < half) own = Tally::merge(field, own, shares[me + half]);
  }
  if (me == 0) p.blocks[0].tally[field] = own;
}
