// The steps of a traced formula that CUDA does not spell as NumPy does. No product is fused with a sum.
#pragma once
#include "basics.cuh"

DEVICE double product(double a, double b) { return __dmul_rn(a, b); }
DEVICE float product(float a, float b) { return __fmul_rn(a, b); }

// Most divisors are ulps, whose reciprocals are exact. Dividing 0 takes the slow path, and many errors are 0.
DEVICE double quotient(double a, double b) {
  const u64 bits = bits_of(b);
  if (!(bits << 12) && unsigned(bits >> 52) - 1 < 2045) return product(a, from_bits((2046ull << 52) - bits));
  if (a == 0 && b > 0) return a;
  return a / b;
}
DEVICE float quotient(float a, float b) { return a / b; }

DEVICE double finite_or_nearest(double value) {
  constexpr double LARGEST = 0x1.fffffffffffffp1023;
  return value != value ? 0 : fmax(fmin(value, LARGEST), -LARGEST);
}
