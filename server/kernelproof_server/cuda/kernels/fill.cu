// Makes a Fill's data, bit for bit as _fill.py does. Defines: OUT (type).
#include "small_types.cuh"

enum Kind : i64 { UNIFORM, NORMAL, INTEGERS, SEQUENCE, CONSTANT };
struct Recipe {
  Kind kind;
  i64 count;
  u64 seed;
  double first, second, ceiling;  // the kind's parameters, and the largest uniform value
};

constexpr bool WHOLE = is_same<OUT, i8> || is_same<OUT, u8> || is_same<OUT, int> || is_same<OUT, i64>;

DEVICE u64 mix(u64 bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

DEVICE u64 hash(const Recipe& r, u64 counter) { return mix(mix(r.seed) + (counter + 1) * 0x9E3779B97F4A7C15); }

// Two roundings, as on the host: the compiler must not fuse them.
DEVICE double affine(double offset, double value, double scale) { return __dadd_rn(offset, __dmul_rn(value, scale)); }

DEVICE double standard_normal(u64 first, u64 second) {
  constexpr u64 LANES = 0x00FF00FF00FF00FF;
  const u64 high = second >> 40;
  const u64 pairs = (first & LANES) + (first >> 8 & LANES) + (high & LANES) + (high >> 8 & LANES);
  const u64 total = (pairs * 0x0001000100010001 >> 48 << 32) + (second & 0xFFFFFFFFFF);
  return (total * 0x1p-32 - (11 * 127.5 + 128)) / sqrt((11 * 65535 + 65536) / 12.0);
}

template <class To> DEVICE To from_whole(i64 whole) {
  if constexpr (WHOLE) return convert<To>(whole);
  else return convert<To>(double(whole));
}

DEVICE OUT element(const Recipe& r, i64 index) {
  if (r.kind == CONSTANT) return convert<OUT>(r.first);
  if (r.kind == INTEGERS) {
    const i64 whole = i64(hash(r, index) % u64(i64(r.second) - i64(r.first))) + i64(r.first);
    return from_whole<OUT>(whole);
  }
  if (r.kind == SEQUENCE && WHOLE) return from_whole<OUT>(i64(r.first) + index * i64(r.second));
  if (r.kind == SEQUENCE) return convert<OUT>(affine(r.first, index, r.second));
  if (r.kind == NORMAL)
    return convert<OUT>(affine(r.first, standard_normal(hash(r, 2 * index), hash(r, 2 * index + 1)), r.second));
  return convert<OUT>(fmin(affine(r.first, (hash(r, index) >> 11) * 0x1p-53, r.second - r.first), r.ceiling));
}

extern "C" __global__ void fill(OUT* out, const Recipe r) {
  for (i64 index = blockIdx.x * i64(blockDim.x) + threadIdx.x; index < r.count; index += gridDim.x * i64(blockDim.x))
    out[index] = element(r, index);
}
