// A bias, an extra, a scale or a zero point. Its type is a run-time value, so that it does not multiply the kernels to
// compile. Defines: INTEGER_EXTRAS (one may be an integer or a boolean), SMALL_EXTRAS (or a type of small_types.cuh).
#pragma once
#include "small_types.cuh"

struct Operand {
  enum Type : i64 {
    NONE, FLOAT64, FLOAT32, FLOAT16, BFLOAT16, I8, U8, I32, I64, I16, U16, U32, U64, BOOL,
    I4, U4, E4M3, E5M2, E4M3FNUZ, E5M2FNUZ, E8M0
  };
  const void* data;
  Type type;

  template <class Real> DEVICE Real at(i64 offset) const {
    Real value[1];
    read(value, {offset});
    return value[0];
  }

  // The type is chosen once, so that all the loads are in flight together.
  template <class Real, int N> DEVICE void read(Real (&values)[N], const i64 (&offsets)[N]) const {
    if (type == FLOAT16) return read_as<f16>(values, offsets);
    if (type == BFLOAT16) return read_as<bf16>(values, offsets);
    if (type == FLOAT32) return read_as<float>(values, offsets);
#if INTEGER_EXTRAS
    if (type == I8) return read_as<i8>(values, offsets);
    if (type == U8 || type == BOOL) return read_as<u8>(values, offsets);
    if (type == I16) return read_as<short>(values, offsets);
    if (type == U16) return read_as<u16>(values, offsets);
    if (type == I32) return read_as<int>(values, offsets);
    if (type == U32) return read_as<u32>(values, offsets);
    if (type == I64) return read_as<i64>(values, offsets);
    if (type == U64) return read_as<u64>(values, offsets);
#endif
#if SMALL_EXTRAS
    if (type == I4) return read_as<i4>(values, offsets);
    if (type == U4) return read_as<u4>(values, offsets);
    if (type == E4M3) return read_as<e4m3>(values, offsets);
    if (type == E5M2) return read_as<e5m2>(values, offsets);
    if (type == E4M3FNUZ) return read_as<e4m3fnuz>(values, offsets);
    if (type == E5M2FNUZ) return read_as<e5m2fnuz>(values, offsets);
    if (type == E8M0) return read_as<e8m0>(values, offsets);
#endif
    return read_as<double>(values, offsets);
  }

 private:
  template <class Stored, class Real, int N> DEVICE void read_as(Real (&values)[N], const i64 (&offsets)[N]) const {
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = widen(static_cast<const Stored*>(data)[offsets[i]]);
  }
};
