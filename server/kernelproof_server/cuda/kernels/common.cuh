// Scalar types, conversions, aligned packs and fast division. Kernels include no CUDA headers: NVRTC alone is enough.
#pragma once

#define DEVICE __device__ __forceinline__

using i8 = signed char;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;

struct f16 { u16 bits; };
struct bf16 { u16 bits; };

template <class A, class B> inline constexpr bool is_same = false;
template <class A> inline constexpr bool is_same<A, A> = true;

constexpr u32 FULL_WARP = 0xffffffffu;

// widen() is exact: it gives the type that arithmetic on a stored value is done in.
template <class T> DEVICE T widen(T value) { return value; }
DEVICE float widen(bf16 value) { return __uint_as_float(u32(value.bits) << 16); }
DEVICE float widen(f16 value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}

// float32 rounded to odd, so that rounding it again to a narrower type is the same as rounding once.
DEVICE float round_to_odd(double value) {
  const float cut = __double2float_rz(value);
  return double(cut) == value ? cut : __uint_as_float(__float_as_uint(cut) | 1);
}

// Rounds to nearest even, and saturates. NaN becomes 0.
template <class Integer, class Real> DEVICE Integer nearest_integer(Real value) {
  const int whole = value != value ? 0 : is_same<Real, float> ? __float2int_rn(value) : __double2int_rn(value);
  return is_same<Integer, i8> ? min(max(whole, -128), 127) : is_same<Integer, u8> ? min(max(whole, 0), 255) : whole;
}

// Rounds to nearest even, once.
template <class To, class From> DEVICE To convert(From value) {
  if constexpr (is_same<To, From>) {
    return value;
  } else if constexpr (is_same<From, f16> || is_same<From, bf16>) {
    return convert<To>(widen(value));
  } else if constexpr (sizeof(To) == 2 && is_same<From, double>) {
    return convert<To>(round_to_odd(value));
  } else if constexpr (is_same<To, f16>) {
    f16 narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(float(value)));
    return narrow;
  } else if constexpr (is_same<To, bf16>) {
#if __CUDA_ARCH__ >= 800
    bf16 narrow;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(float(value)));
    return narrow;
#else
    const u32 bits = __float_as_uint(float(value));
    return {u16(value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
  } else if constexpr ((is_same<To, i8> || is_same<To, u8> || is_same<To, int>) &&
                       (is_same<From, float> || is_same<From, double>)) {
    return nearest_integer<To>(value);
  } else {
    return To(value);
  }
}

// Two floats rounded into one register of a 16-bit type, `low` at the lower address.
template <class T> DEVICE u32 convert_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  if constexpr (is_same<T, f16>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return convert<T>(low).bits | u32(convert<T>(high).bits) << 16;
#endif
}

// N values, moved with the widest accesses that their size allows.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T at[N];
};

template <int BYTES> struct WordOf { using type = uint4; };
template <> struct WordOf<8> { using type = uint2; };
template <> struct WordOf<4> { using type = u32; };
template <> struct WordOf<2> { using type = u16; };
template <> struct WordOf<1> { using type = u8; };

template <int N, class T> DEVICE Pack<T, N> load_pack(const T* from) {
  using Word = typename WordOf<sizeof(T) * N>::type;
  Word words[sizeof(T) * N / sizeof(Word)];
#pragma unroll
  for (int i = 0; i < sizeof(words) / sizeof(Word); ++i) words[i] = reinterpret_cast<const Word*>(from)[i];
  Pack<T, N> pack;
  memcpy(&pack, words, sizeof(pack));
  return pack;
}

template <int N, class T> DEVICE void store_pack(T* to, const Pack<T, N>& pack) {
  using Word = typename WordOf<sizeof(T) * N>::type;
  Word words[sizeof(T) * N / sizeof(Word)];
  memcpy(words, &pack, sizeof(pack));
#pragma unroll
  for (int i = 0; i < sizeof(words) / sizeof(Word); ++i) reinterpret_cast<Word*>(to)[i] = words[i];
}

template <class To, int N, class From> DEVICE Pack<To, N> convert_pack(const From (&values)[N]) {
  Pack<To, N> pack;
  if constexpr (sizeof(To) == 2 && is_same<From, float> && N % 2 == 0) {
    u32 pairs[N / 2];
#pragma unroll
    for (int i = 0; i < N / 2; ++i) pairs[i] = convert_pair<To>(values[2 * i], values[2 * i + 1]);
    memcpy(&pack, pairs, sizeof(pack));
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) pack.at[i] = convert<To>(values[i]);
  }
  return pack;
}

// Divides numbers below 2^31 by a run-time constant (Granlund and Montgomery). program.py fills in the fields.
struct Divisor {
  int value;
  u32 multiplier, shift;

  DEVICE int divide(int n) const { return (__umulhi(n, multiplier) + u32(n)) >> shift; }

  // Returns n % value and leaves n / value in n.
  DEVICE int peel(int& n) const {
    const int quotient = divide(n), remainder = n - quotient * value;
    n = quotient;
    return remainder;
  }
};

DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }
