// The types of quantised data and of its scales. Each value has a byte, and a 4-bit one lies in the low half.
#pragma once
#include "common.cuh"

DEVICE constexpr float power_of_two(int exponent) {
  float power = 1;
  for (; exponent > 0; --exponent) power *= 2;
  for (; exponent < 0; ++exponent) power /= 2;
  return power;
}

DEVICE float not_a_number() { return __uint_as_float(0x7fffffff); }

enum class Specials { NONE, IEEE, LAST_IS_NAN, MINUS_ZERO_IS_NAN };

// The conversions are written out, because only recent GPUs have instructions, and those cover only two of the types.
template <int EXPONENT_BITS, int FRACTION_BITS, int BIAS, Specials SPECIALS> struct SmallFloat {
  u8 bits;

  SmallFloat() = default;
  DEVICE explicit SmallFloat(double value) : SmallFloat(round_to_odd(value)) {}

  // Rounds to nearest even, and saturates.
  DEVICE explicit SmallFloat(float value) {
    constexpr float LEAST_NORMAL = power_of_two(1 - BIAS), STEPS_IN_ONE = power_of_two(BIAS - 1 + FRACTION_BITS);
    const u32 wide = __float_as_uint(fabsf(value)), rounded = wide + (1 << DROPPED - 1) - 1 + (wide >> DROPPED & 1);
    const u32 normal = min((rounded >> DROPPED) - (127 - BIAS << FRACTION_BITS), LARGEST);
    const u32 magnitude = fabsf(value) < LEAST_NORMAL ? __float2uint_rn(fabsf(value) * STEPS_IN_ONE) : normal;
    const bool negative = signbit(value) && (magnitude || SPECIALS != Specials::MINUS_ZERO_IS_NAN);
    bits = value != value ? NAN_BITS : magnitude | negative * SIGN;
  }

  DEVICE operator float() const {
    constexpr float REBIAS = power_of_two(127 - BIAS);
    const u32 magnitude = bits & SIGN - 1;
    float value = __uint_as_float(magnitude << DROPPED) * REBIAS;
    if (SPECIALS == Specials::IEEE && magnitude == LARGEST + 1) value = __uint_as_float(0x7f800000);
    else if (magnitude > LARGEST || (SPECIALS == Specials::MINUS_ZERO_IS_NAN && bits == SIGN)) value = not_a_number();
    return bits & SIGN ? -value : value;
  }

 private:
  static constexpr u32 SIGN = 1 << EXPONENT_BITS + FRACTION_BITS, DROPPED = 23 - FRACTION_BITS;
  static constexpr u32 NAN_BITS = SPECIALS == Specials::MINUS_ZERO_IS_NAN ? SIGN : SIGN - 1;
  static constexpr u32 LARGEST =
      SIGN - 1 - (SPECIALS == Specials::IEEE ? 1 << FRACTION_BITS : SPECIALS == Specials::LAST_IS_NAN);
};

using e4m3 = SmallFloat<4, 3, 7, Specials::LAST_IS_NAN>;
using e5m2 = SmallFloat<5, 2, 15, Specials::IEEE>;
using e4m3fnuz = SmallFloat<4, 3, 8, Specials::MINUS_ZERO_IS_NAN>;
using e5m2fnuz = SmallFloat<5, 2, 16, Specials::MINUS_ZERO_IS_NAN>;
using e2m1 = SmallFloat<2, 1, 1, Specials::NONE>;

struct e8m0 {
  u8 bits;
  DEVICE operator float() const { return bits == 0xff ? not_a_number() : __uint_as_float(bits ? bits << 23 : 1 << 22); }
};

struct i4 {
  u8 bits;
  DEVICE operator float() const { return (bits & 7) - (bits & 8); }
};

struct u4 {
  u8 bits;
  DEVICE operator float() const { return bits & 15; }
};
