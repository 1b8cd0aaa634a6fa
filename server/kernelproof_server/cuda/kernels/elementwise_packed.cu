// Walks the output as a flat array, in aligned packs of LANES elements, PACKS of them to a thread.
// Defines: REAL, OUT, OPERANDS (a Whole or a Broadcast for each input), INPUT_COUNT, RANK, ROWS, LANES, PACKS, THREADS.
#include "expression.cuh"

// How the rows of the fastest dimension lie among the packs: a pack touches one row, at most two, or any number.
enum Rows { ALIGNED, LONG, SHORT };

struct Numbers { REAL at[NUMBER_COUNT]; };

struct Layout {  // fastest dimension first
  Divisor sizes[RANK];
  int strides[INPUT_COUNT][RANK];

  DEVICE int offset(int input, int index) const {
    int offset = 0;
#pragma unroll
    for (int dimension = 0; dimension < RANK - 1; ++dimension)
      offset += sizes[dimension].peel(index) * strides[input][dimension];
    return offset + index * strides[input][RANK - 1];
  }
};

// An input with as many elements as the output.
template <class T> struct Whole {
  template <int N> static DEVICE Pack<T, N> load(const void* data, const Layout&, int, i64 index) {
    return load_pack<N>(static_cast<const T*>(data) + index);
  }
};

// A smaller input. STEP is its stride along a row, 0 or 1.
template <class T, int STEP> struct Broadcast {
  template <int N> static DEVICE Pack<T, N> load(const void* data, const Layout& layout, int input, int index) {
    const T* from = static_cast<const T*>(data);
    const int first = layout.offset(input, index);
    if constexpr (ROWS == ALIGNED && STEP == 1) return load_pack<N>(from + first);

    int row = index;
    const int left_in_row = layout.sizes[0].value - layout.sizes[0].peel(row);
    const int in_next_row = layout.offset(input, index + N - 1) - (N - 1) * STEP;
    Pack<T, N> pack;
#pragma unroll
    for (int j = 0; j < N; ++j) {
      if constexpr (ROWS == ALIGNED) {
        pack.at[j] = from[first];
      } else if constexpr (ROWS == SHORT) {
        pack.at[j] = from[layout.offset(input, index + j)];
      } else if constexpr (STEP == 1) {
        pack.at[j] = from[(j < left_in_row ? first : in_next_row) + j];
      } else {
        const T here = from[first], next = from[in_next_row];
        pack.at[j] = j < left_in_row ? here : next;
      }
    }
    return pack;
  }
};

template <int N, class T> DEVICE void spread(const Pack<T, N>& pack, int input, REAL (&values)[N][INPUT_COUNT]) {
#pragma unroll
  for (int j = 0; j < N; ++j) values[j][input] = convert<REAL>(pack.at[j]);
}

// Computes COUNT packs of N elements, a block's width apart. All the loads come first, so that they overlap.
template <int COUNT, int N, class... Operands>
DEVICE void compute(OUT* out, const void* const* inputs, const Numbers& numbers, const Layout& layout, i64 first) {
  REAL values[COUNT][N][INPUT_COUNT];
#pragma unroll
  for (int p = 0; p < COUNT; ++p) {
    int i = 0;
    ((spread(Operands::template load<N>(inputs[i], layout, i, first + p * THREADS * N), i, values[p]), ++i), ...);
  }
#pragma unroll
  for (int p = 0; p < COUNT; ++p) {
    REAL results[N];
#pragma unroll
    for (int j = 0; j < N; ++j) results[j] = evaluate(values[p][j], numbers.at);
    store_pack(out + first + p * THREADS * N, convert_pack<OUT>(results));
  }
}

// The blocks after the full ones take what is left over, an element to a thread.
extern "C" __global__ void __launch_bounds__(THREADS)
elementwise(OUT* __restrict__ out, const void* __restrict__ a, const void* __restrict__ b, const void* __restrict__ c,
            const void* __restrict__ d, const void* __restrict__ e, const void* __restrict__ f,
            const __grid_constant__ Numbers numbers, const __grid_constant__ Layout layout, u32 full_blocks, i64 size) {
  constexpr i64 PER_BLOCK = THREADS * PACKS * LANES;
  const void* const inputs[] = {a, b, c, d, e, f};
  if (blockIdx.x < full_blocks) {
    compute<PACKS, LANES, OPERANDS>(out, inputs, numbers, layout, blockIdx.x * PER_BLOCK + threadIdx.x * LANES);
  } else {
    const i64 index = full_blocks * PER_BLOCK + (blockIdx.x - full_blocks) * THREADS + threadIdx.x;
    if (index < size) compute<1, 1, OPERANDS>(out, inputs, numbers, layout, index);
  }
}
