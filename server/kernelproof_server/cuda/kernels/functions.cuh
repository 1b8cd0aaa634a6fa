// The functions of the expression language that CUDA lacks, for float and double. expression.py lists them all.
#pragma once
#include "common.cuh"

// Unlike fmax and fmin, these keep a NaN.
template <class Real> DEVICE Real larger(Real a, Real b) { return a > b || a != a ? a : b; }
template <class Real> DEVICE Real smaller(Real a, Real b) { return a < b || a != a ? a : b; }

#if __CUDA_ARCH__ >= 800
DEVICE float larger(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
DEVICE float smaller(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

// Within an ulp, for x from 2^-126 to 2^126.
DEVICE float rough_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// For a finite numerator and a denominator from 1 to 2^126, which need none of a division's special cases.
DEVICE double tame_quotient(double numerator, double denominator) { return numerator / denominator; }
DEVICE float tame_quotient(float numerator, float denominator) {
  const float reciprocal = rough_reciprocal(denominator), estimate = numerator * reciprocal;
  return fmaf(fmaf(-denominator, estimate, numerator), reciprocal, estimate);
}

template <class Real> DEVICE Real sigmoid(Real x) {
  const Real small = exp(-fabs(x));
  return tame_quotient(x < 0 ? small : Real(1), 1 + small);
}

template <int N> DEVICE float polynomial(float x, const float (&coefficients)[N]) {
  float sum = coefficients[0];
#pragma unroll
  for (int i = 1; i < N; ++i) sum = fmaf(sum, x, coefficients[i]);
  return sum;
}

// On a short range, a minimax fit is within two ulps, and needs none of the library function's cases.
DEVICE double log1p_up_to_one(double x) { return log1p(x); }
DEVICE float log1p_up_to_one(float x) {
  return x * polynomial(x, {0.0053647249f, -0.0300653987f, 0.0792039037f, -0.137537494f, 0.191536307f, -0.248571575f,
                            0.33321321f, -0.499996483f, 1.0f});
}

DEVICE double expm1_of_negative(double x) { return expm1(x); }
DEVICE float expm1_of_negative(float x) {
  const float near_zero = x * polynomial(x, {0.00112592161f, 0.00819329452f, 0.0416320488f, 0.166662887f, 0.499999851f,
                                             1.0f});
  return x > -0.5f ? near_zero : __expf(x) - 1;
}

template <class Real> DEVICE Real softplus(Real x) { return larger(x, Real(0)) + log1p_up_to_one(exp(-fabs(x))); }

// tanh(softplus(x)) is n / (n + 2) with n = e^x (e^x + 2). From x = 20 on it rounds to 1, in double too.
template <class Real> DEVICE Real mish(Real x) {
  const Real power = exp(smaller(x, Real(20))), n = power * (power + 2);
  return x * tame_quotient(n, n + 2);
}

template <class Real> DEVICE Real hardsigmoid(Real x) {
  return smaller(larger(x + 3, Real(0)), Real(6)) * Real(1.0 / 6);
}

template <class Real> DEVICE Real hardswish(Real x) { return x * hardsigmoid(x); }

// (1 + tanh z) / 2 is sigmoid(2 z), which does not cancel for negative z.
template <class Real> DEVICE Real gelu_tanh(Real x) {
  constexpr double SCALE = 1.5957691216057308;  // 2 sqrt(2 / pi)
  return x * sigmoid(x * (Real(SCALE) + Real(SCALE * 0.044715) * x * x));
}

DEVICE double gelu(double x) { return 0.5 * x * erfc(x * -0.7071067811865476); }

// max(x, 0) - |x| Phi(-|x|), at half the cost of erff. The polynomial is a weighted minimax fit of log2 Phi(-t), which
// gives Phi within 2^-24. It is zero in float32 before t reaches the clamp.
DEVICE float gelu(float x) {
  const float t = fminf(fabsf(x), 14.5f);
  float tail = polynomial(t, {-3.5705634e-09f, 1.78884235e-07f, -3.527432e-06f, 3.40008846e-05f, -0.000143094032f,
                              -0.000253061356f, 0.00721262628f, -0.0525900871f, -0.459182113f, -1.15110755f, -1.0f});
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(tail));
  return fmaf(-t, tail, x < 0 ? -0.0f : x);
}
