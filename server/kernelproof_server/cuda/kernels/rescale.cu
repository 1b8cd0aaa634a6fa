// The elementwise steps around a quantised product: an operand's zero points and scales, or the sums' scales, bias and
// epilogue. It rounds once, at the end.
// Defines: IN, REAL and OUT (types), RUN (elements to a thread, all in one row), MOST_STEPS, MOST_AXES, EPILOGUE_INPUTS
// (y and the extras; 0 for no epilogue), WRAPS (the values are whole, and wrap around where others saturate), and
// those of operand.cuh.
#include "operand.cuh"
#if EPILOGUE_INPUTS
#include "expression.cuh"
#endif

// One copy of the choice among types serves every use, which keeps the compile short.
__device__ __noinline__ REAL read(Operand values, i64 offset) { return values.at<REAL>(offset); }

// A smaller tensor, which has an entry for each block of elements.
struct Lookup {
  Operand values;
  i64 stride_in_run, axis_count;
  struct {
    i64 elements_within, size, block, stride;
  } axes[MOST_AXES];

  DEVICE Pack<REAL, RUN> run_from(u64 first) const {
    i64 offset = 0;
#pragma unroll 1
    for (int i = 0; i < axis_count; ++i)
      offset += first / axes[i].elements_within % axes[i].size / axes[i].block * axes[i].stride;
    Pack<REAL, RUN> run{{read(values, offset)}};
#pragma unroll
    for (int i = 1; i < RUN; ++i) run.at[i] = stride_in_run ? read(values, offset + i * stride_in_run) : run.at[0];
    return run;
  }
};

struct Step {
  enum : i64 { SUBTRACT, MULTIPLY, ADD } kind;
  Lookup by;

  DEVICE REAL operator()(REAL value, REAL own) const {
    return kind == MULTIPLY ? value * own : kind == ADD ? value + own : value - own;
  }
};

struct Problem {
  const IN* from;
  OUT* to;
  i64 count, step_count;
  Step steps[MOST_STEPS];
#if EPILOGUE_INPUTS > 1
  Lookup extras[EPILOGUE_INPUTS - 1];
#endif
#if EPILOGUE_INPUTS
  double numbers[NUMBER_COUNT];
#endif
};

DEVICE void apply_epilogue([[maybe_unused]] REAL (&values)[RUN], [[maybe_unused]] const Problem& p, i64 first) {
#if EPILOGUE_INPUTS
  REAL inputs[RUN][EPILOGUE_INPUTS], numbers[NUMBER_COUNT];
#if EPILOGUE_INPUTS > 1
#pragma unroll
  for (int input = 1; input < EPILOGUE_INPUTS; ++input) {
    const auto run = p.extras[input - 1].run_from(first);
#pragma unroll
    for (int i = 0; i < RUN; ++i) inputs[i][input] = run.at[i];
  }
#endif
#pragma unroll
  for (int i = 0; i < NUMBER_COUNT; ++i) numbers[i] = REAL(p.numbers[i]);
#pragma unroll
  for (int i = 0; i < RUN; ++i) inputs[i][0] = values[i], values[i] = evaluate<REAL>(inputs[i], numbers);
#endif
}

extern "C" __global__ void rescale(const __grid_constant__ Problem p) {
  const i64 first = (blockIdx.x * i64(blockDim.x) + threadIdx.x) * RUN;
  if (first >= p.count) return;
  const auto stored = load_pack<RUN>(p.from + first);
  REAL values[RUN];
#pragma unroll
  for (int i = 0; i < RUN; ++i) values[i] = widen(stored.at[i]);
#pragma unroll 1
  for (int step = 0; step < p.step_count; ++step) {
    const auto run = p.steps[step].by.run_from(first);
#pragma unroll
    for (int i = 0; i < RUN; ++i) values[i] = p.steps[step](values[i], run.at[i]);
  }
  apply_epilogue(values, p, first);
#if WRAPS
  i64 wholes[RUN];
#pragma unroll
  for (int i = 0; i < RUN; ++i) wholes[i] = values[i];
  store_pack(p.to + first, convert_pack<OUT>(wholes));
#else
  store_pack(p.to + first, convert_pack<OUT>(values));
#endif
}
