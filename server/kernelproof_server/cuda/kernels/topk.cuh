// How TopK orders elements. Each becomes an Entry, and no two entries of a row tie, so there is just one right answer.
// Defines: IN, OUT, KEY (u32 or u64), KEY_BITS (that can differ between values of IN), INDEX (u32 or u64).
#pragma once
#include "common.cuh"

using Key = KEY;
using Index = INDEX;

struct alignas(sizeof(Key) + sizeof(Index) == 8 ? 8 : 16) Entry {
  Key key;
  Index index;

  // A higher key first, then a lower index.
  DEVICE bool precedes(Entry other) const {
    if constexpr (sizeof(Entry) == 8) return (u64(key) << 32 | other.index) > (u64(other.key) << 32 | index);
    else return key > other.key || (key == other.key && index < other.index);
  }
};

// Unsigned numbers that rise with the value. Adding zero turns -0.0 into 0.0, and any float NaN into 0x7fffffff.
DEVICE u32 ordered(float value) {
  const int bits = __float_as_int(__fadd_rn(value, 0.0f));
  return bits ^ (bits >> 31 | 1u << 31);
}
DEVICE u64 ordered(double value) {
  const i64 bits = __double_as_longlong(__dadd_rn(value, 0.0));
  return value != value ? ~0ull : bits ^ (bits >> 63 | 1ull << 63);
}
DEVICE u32 ordered(u8 value) { return u32(value) << 24; }
DEVICE u32 ordered(i8 value) { return u32(value) << 24 ^ 1u << 31; }
DEVICE u32 ordered(int value) { return u32(value) ^ 1u << 31; }
DEVICE u64 ordered(i64 value) { return u64(value) ^ 1ull << 63; }

// x is rows of `length` elements. In the outputs, the k results of a row lie `spacing` elements apart.
struct Problem {
  i64 rows, length, k, spacing;
  i64 flip;  // all ones to find the smallest, else zero

  DEVICE Entry entry(IN value, Index index) const {
    return {(ordered(widen(value)) ^ Key(flip)) >> (8 * sizeof(Key) - KEY_BITS), index};
  }
  DEVICE Entry entry(Entry listed, Index) const { return listed; }

  DEVICE void store(const IN* x, OUT* values, i64* indices, i64 row, i64 rank, Index index) const {
    const i64 offset = spacing == 1 ? row * k + rank : (row / spacing * k + rank) * spacing + row % spacing;
    values[offset] = convert<OUT>(x[row * length + index]);
    indices[offset] = index;
  }
};
