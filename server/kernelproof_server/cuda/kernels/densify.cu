// Copies a tensor with any strides into row-major order.
// Defines: WORD, an unsigned type as wide as an element, and RANK.
#include "common.cuh"

struct Strided {
  const WORD* data;
  i64 count, sizes[RANK], strides[RANK];
};

extern "C" __global__ void densify(WORD* dense, const Strided from) {
  for (i64 at = blockIdx.x * i64(blockDim.x) + threadIdx.x; at < from.count; at += i64(gridDim.x) * blockDim.x) {
    i64 rest = at, offset = 0;
#pragma unroll
    for (int axis = RANK - 1; axis > 0; --axis) {
      offset += rest % from.sizes[axis] * from.strides[axis];
      rest /= from.sizes[axis];
    }
    dense[at] = from.data[offset + rest * from.strides[0]];
  }
}
