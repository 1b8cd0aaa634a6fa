// Loops in which a team of threads reads a row, each with several wide loads in flight. `member` is a thread's number.
// Defines: IN_FLIGHT (loads), READ_ONCE (whether the data should be the first to leave the caches).
#pragma once
#include "common.cuh"

template <class Word> DEVICE Word load_word(const void* from) {
  return READ_ONCE ? __ldcs(static_cast<const Word*>(from)) : *static_cast<const Word*>(from);
}

// Calls visit(pack, number), in rising order, for this member's share of `count` packs that lie `pitch` elements apart.
template <int N, class T, class Int, class Visit>
DEVICE void for_each_pack(const T* row, Int count, int pitch, int member, int team, Visit visit) {
  using Word = typename WordOf<sizeof(T) * N>::type;  // unpacking next to a load would wait for it
#pragma unroll 1
  for (Int first = member; first < count; first += IN_FLIGHT * team) {
    Word words[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i)
      if (first + i * team < count) words[i] = load_word<Word>(row + i64(first + i * team) * pitch);
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i) {
      if (first + i * team >= count) break;
      Pack<T, N> pack;
      memcpy(&pack, &words[i], sizeof(pack));
      visit(pack, Int(first + i * team));
    }
  }
}

// Calls visit(element, index), in no set order, for this member's share of a row of any length and alignment.
template <class T, class Int, class Visit>
DEVICE void for_each_in_row(const T* row, Int length, int member, int team, Visit visit) {
  constexpr int N = 16 / sizeof(T);
  const Int head = min(length, Int(-u64(row) % 16 / sizeof(T))), packs = (length - head) / N;
  for_each_pack<N>(row + head, packs, N, member, team, [&](const Pack<T, N>& pack, Int number) {
#pragma unroll
    for (int j = 0; j < N; ++j) visit(pack.at[j], Int(head + number * N + j));
  });
#pragma unroll 1
  for (Int loose = member; loose < length - packs * N; loose += team) {  // what lies before and after the packs
    const Int index = loose < head ? loose : loose + packs * N;
    visit(row[index], index);
  }
}
