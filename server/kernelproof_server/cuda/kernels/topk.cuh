// How TopK orders elements. Each becomes an Entry, and no two entries of a row tie, so there is just one right answer.
// Defines: those of rows.cuh; IN, OUT, KEY and INDEX (u32 or u64), KEY_BITS (that can differ between values of IN).
#pragma once
#include "rows.cuh"

using Key = KEY;
using Index = INDEX;

struct alignas(sizeof(Key) + sizeof(Index) == 8 ? 8 : 16) Entry {
  Key key;
  Index index;

  static DEVICE Entry last() { return {0, ~Index(0)}; }  // follows every real entry

  // A higher key first, then a lower index.
  DEVICE bool precedes(Entry other) const {
    if constexpr (sizeof(Entry) == 8) return (u64(key) << 32 | other.index) > (u64(other.key) << 32 | index);
    else return key > other.key || (key == other.key && index < other.index);
  }
};

// The entries of a row that a search lets through.
struct Shortlist {
  Entry cut;  // the last that would pass
  Index count;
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

// A part of a row of x, or of a list of entries, that a team of threads shares.
template <class Element> struct Span {
  const Element* row;
  Index first, length;
  int member, team;

  template <class Visit> DEVICE void for_each_entry(const Problem& problem, Visit visit) const {
    for_each_in_row(row + first, length, member, team,
                    [&](Element element, Index i) { visit(problem.entry(element, first + i)); });
  }
};

// A block adds the entries that pass to a list which other blocks add to as well. It counts them first, since a global
// atomic for each would take far longer than reading them twice.
template <class Element, class Test>
DEVICE void append_passing(const Span<Element>& span, const Problem& problem, Entry* list, Index* length, Test passes) {
  __shared__ u32 in_block;
  __shared__ Index start;
  if (threadIdx.x == 0) in_block = 0;
  __syncthreads();
  u32 own = 0;
  span.for_each_entry(problem, [&](Entry entry) { own += passes(entry); });
  const u32 before = own ? atomicAdd(&in_block, own) : 0;
  __syncthreads();
  if (threadIdx.x == 0 && in_block) start = atomicAdd(length, Index(in_block));
  __syncthreads();
  if (!own) return;
  Entry* next = list + start + before;
  span.for_each_entry(problem, [&](Entry entry) {
    if (passes(entry)) *next++ = entry;
  });
}
