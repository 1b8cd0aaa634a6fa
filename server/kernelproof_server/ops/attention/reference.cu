// Turns each row of an Attention's products of q and k into the powers of its scores, in place. A block takes a row.
#include "basics.cuh"

constexpr int THREADS = 128;

struct Problem {
  double* scores;  // as (batch, head, query, key)
  i64 heads, queries, keys;
  i64 first_key, last_key;  // Query i sees the keys from i + first_key to i + last_key.
  double scale, softcap;    // The cap is 0 if there is none.
  Tensor<4> mask;           // There may be none.
  double *top, *total, *norm, *seen;  // of each row: the largest score, two sums of the powers, and the keys that count
};

template <class Combine> DEVICE double of_block(double own, Combine combine) {
  __shared__ double values[THREADS];
  __syncthreads();
  values[threadIdx.x] = own;
  for (int half = THREADS / 2; half; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) values[threadIdx.x] = combine(values[threadIdx.x], values[threadIdx.x + half]);
  }
  __syncthreads();
  return values[0];
}

extern "C" __global__ void __launch_bounds__(THREADS) powers(const Problem p) {
  const double infinity = from_bits(0x7ffLL << 52);
  double* scores = p.scores + blockIdx.x * p.keys;
  i64 batch = blockIdx.x;
  const i64 query = peel(batch, p.queries), head = peel(batch, p.heads);
  const i64 in_mask = batch * p.mask.strides[0] + head * p.mask.strides[1] + query * p.mask.strides[2];

  double top = -infinity, seen = 0;
#pragma unroll 4
  for (i64 key = threadIdx.x; key < p.keys; key += THREADS) {
    double score = scores[key] * p.scale;
    if (p.softcap) score = tanh(score / p.softcap) * p.softcap;
    if (p.mask.data.start) {
      const double mask = p.mask.data[in_mask + key * p.mask.strides[3]];
      score = p.mask.data.dtype != BOOL ? score + mask : mask ? score : -infinity;
    }
    if (key - query < p.first_key || key - query > p.last_key) score = -infinity;
    top = maximum(top, scores[key] = score);
    seen += score != -infinity;
  }
  top = of_block(top, [](double a, double b) { return maximum(a, b); });
  if (top == -infinity) top = 0;

  double total = 0, squares = 0;
#pragma unroll 4
  for (i64 key = threadIdx.x; key < p.keys; key += THREADS) {
    const double power = scores[key] = exp(scores[key] - top);
    total += power;
    squares += power * power;
  }
  const auto add = [](double a, double b) { return a + b; };
  total = of_block(total, add), squares = of_block(squares, add), seen = of_block(seen, add);
  if (threadIdx.x) return;
  p.top[blockIdx.x] = top, p.total[blockIdx.x] = total, p.norm[blockIdx.x] = sqrt(squares), p.seen[blockIdx.x] = seen;
}
