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
    if (type == FLOAT16) return widen(static_cast<const f16*>(data)[offset]);
    if (type == BFLOAT16) return widen(static_cast<const bf16*>(data)[offset]);
    if (type == FLOAT32) return static_cast<const float*>(data)[offset];
#if INTEGER_EXTRAS
    if (type == I8) return static_cast<const i8*>(data)[offset];
    if (type == U8 || type == BOOL) return static_cast<const u8*>(data)[offset];
    if (type == I16) return static_cast<const short*>(data)[offset];
    if (type == U16) return static_cast<const u16*>(data)[offset];
    if (type == I32) return static_cast<const int*>(data)[offset];
    if (type == U32) return static_cast<const u32*>(data)[offset];
    if (type == I64) return static_cast<const i64*>(data)[offset];
    if (type == U64) return static_cast<const u64*>(data)[offset];
#endif
#if SMALL_EXTRAS
    if (type == I4) return static_cast<const i4*>(data)[offset];
    if (type == U4) return static_cast<const u4*>(data)[offset];
    if (type == E4M3) return static_cast<const e4m3*>(data)[offset];
    if (type == E5M2) return static_cast<const e5m2*>(data)[offset];
    if (type == E4M3FNUZ) return static_cast<const e4m3fnuz*>(data)[offset];
    if (type == E5M2FNUZ) return static_cast<const e5m2fnuz*>(data)[offset];
    if (type == E8M0) return static_cast<const e8m0*>(data)[offset];
#endif
    return Real(static_cast<const double*>(data)[offset]);
  }
};
