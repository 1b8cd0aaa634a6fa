// What the reference's kernels share. They include nothing of the fast kernels', and compute in float64 only.
#pragma once

#define DEVICE __device__ __forceinline__

using i64 = long long;
using u64 = unsigned long long;

// A kernel that defines LARGE as 0 counts in 32 bits, which is much quicker.
#if defined(LARGE) && !LARGE
using Offset = int;
#else
using Offset = i64;
#endif

// In the order of DTYPES in launches.py.
enum DType : i64 { F64, F32, F16, BF16, I8, U8, I16, U16, I32, U32, I64, U64, BOOL };

DEVICE double from_bits(i64 bits) { return __longlong_as_double(bits); }
DEVICE i64 bits_of(double value) { return __double_as_longlong(value); }

// A value as it lies in memory.
template <DType> struct Stored {
  double bits;
  DEVICE double value() const { return bits; }
};
template <> struct Stored<F32> {
  float bits;
  DEVICE double value() const { return bits; }
};
template <> struct Stored<BF16> {
  unsigned short bits;
  DEVICE double value() const { return __uint_as_float(unsigned(bits) << 16); }
};
template <> struct Stored<F16> {
  unsigned short bits;
  DEVICE double value() const {
#ifdef __CUDACC__
    float single;
    asm("cvt.f32.f16 %0, %1;" : "=f"(single) : "h"(bits));
    return single;
#else
    const unsigned magnitude = bits & 0x7fff, special = magnitude >= 0x7c00 ? 0x7f800000 : 0;
    return __uint_as_float(unsigned(bits & 0x8000) << 16 | special | magnitude << 13) * 0x1p112f;
#endif
  }
};

DEVICE double value_of(u64 bits, DType dtype) {
  const unsigned short half = bits;
  if (dtype == F16) return Stored<F16>{half}.value();
  if (dtype == BF16) return Stored<BF16>{half}.value();
  if (dtype == F32) return __uint_as_float(bits);
  if (dtype == F64) return from_bits(bits);
  if (dtype == I64) return i64(bits);
  if (dtype == I32) return int(bits);
  if (dtype == I16) return short(bits);
  return dtype == I8 ? double(static_cast<signed char>(bits)) : double(bits);
}

struct Data {
  const void* start;
  DType dtype;

  template <class T> DEVICE T as(i64 offset) const { return static_cast<const T*>(start)[offset]; }

  DEVICE u64 bits(i64 offset) const {
    if (dtype == F16 || dtype == BF16 || dtype == I16 || dtype == U16) return as<unsigned short>(offset);
    if (dtype == F32 || dtype == I32 || dtype == U32) return as<unsigned>(offset);
    return dtype == F64 || dtype == I64 || dtype == U64 ? as<u64>(offset) : as<unsigned char>(offset);
  }

  DEVICE double operator[](i64 offset) const { return value_of(bits(offset), dtype); }
};

template <int AXES> struct Tensor {
  Data data;
  i64 strides[AXES];
};

// One spatial dimension. Tap t of output o reads cell o * stride - before + t * dilation.
struct Axis {
  i64 size, taps, stride, dilation, before, after, outputs;
};

// The first tap that reads `cell` or a later one.
DEVICE Offset first_tap_from(Offset cell, Offset origin, const Axis& axis) {
  if (cell <= origin) return 0;
  const Offset dilation = axis.dilation, taps = axis.taps;
  const Offset tap = dilation == 1 ? cell - origin : (cell - origin + dilation - 1) / dilation;
  return tap < taps ? tap : taps;
}

// Returns rest % size, and leaves rest / size in rest.
DEVICE i64 peel(i64& rest, i64 size) {
  if (size == 1) return 0;
  const i64 quotient = u64(rest | size) >> 32 ? u64(rest) / u64(size) : unsigned(rest) / unsigned(size);
  const i64 remainder = rest - quotient * size;
  rest = quotient;
  return remainder;
}

DEVICE int peel(int& rest, int size) {
  if (size == 1) return 0;
  const int quotient = unsigned(rest) / unsigned(size), remainder = rest - quotient * size;
  rest = quotient;
  return remainder;
}

// As in NumPy, NaN wins.
DEVICE double maximum(double a, double b) { return a > b || a != a ? a : b; }
DEVICE double minimum(double a, double b) { return a < b || a != a ? a : b; }

DEVICE i64 thread_number() { return blockIdx.x * i64(blockDim.x) + threadIdx.x; }
DEVICE i64 thread_count() { return gridDim.x * i64(blockDim.x); }
