// Any expression over any broadcast, one element at a time.
// Defines: REAL, OUT, TYPES (of the inputs), INPUT_COUNT, MAX_RANK.
#include "expression.cuh"

struct Numbers { REAL at[NUMBER_COUNT]; };

struct Layout {  // fastest dimension first
  i64 rank, sizes[MAX_RANK], strides[INPUT_COUNT][MAX_RANK];
};

template <class... Types> DEVICE void load(const void* const* inputs, const i64* offsets, REAL* values) {
  int i = 0;
  ((values[i] = convert<REAL>(static_cast<const Types*>(inputs[i])[offsets[i]]), ++i), ...);
}

extern "C" __global__ void elementwise(OUT* out, const void* a, const void* b, const void* c, const void* d,
                                       const void* e, const void* f, const __grid_constant__ Numbers numbers,
                                       const __grid_constant__ Layout layout, i64 size) {
  const void* const inputs[] = {a, b, c, d, e, f};
  for (i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x; index < size; index += i64(gridDim.x) * blockDim.x) {
    i64 offsets[INPUT_COUNT] = {}, rest = index;
#pragma unroll 1
    for (int dimension = 0; dimension < layout.rank; ++dimension) {
      const i64 coordinate = rest % layout.sizes[dimension];
      rest /= layout.sizes[dimension];
#pragma unroll
      for (int i = 0; i < INPUT_COUNT; ++i) offsets[i] += coordinate * layout.strides[i][dimension];
    }
    REAL values[INPUT_COUNT];
    load<TYPES>(inputs, offsets, values);
    out[index] = convert<OUT>(evaluate(values, numbers.at));
  }
}
