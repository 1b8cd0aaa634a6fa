// What a block reports of its elements, and how it finds the worst of them. The layout recurs in readings.py.
#pragma once
#include "tally.cuh"

constexpr int THREADS = 128, WORST = 8;

struct Element {
  double ratio, offset, expected, actual, bound;  // A ratio of -1 stands for no element.

  DEVICE bool worse_than(const Element& other) const {
    return ratio > other.ratio || (ratio == other.ratio && offset < other.offset);
  }
};

struct Block {
  double tally[FIELDS];
  Element worst[WORST];
};

// One thread's worst elements, the worst first.
struct Ranking {
  Element elements[WORST];
  int count = 0;

  DEVICE bool add(const Element& element) {
    if (element.ratio < 0 || (count == WORST && !element.worse_than(elements[WORST - 1]))) return false;
    int place = count < WORST ? count++ : WORST - 1;
    for (; place && element.worse_than(elements[place - 1]); --place) elements[place] = elements[place - 1];
    elements[place] = element;
    return true;
  }

  // All threads call this together. The block's worst belong to the threads whose own first ones are the worst.
  DEVICE void merge_into(Element (&worst)[WORST]) const {
    __shared__ Element candidates[THREADS];
    const int me = threadIdx.x;
    const Element none = {-1, double(me)};
    const auto place_among = [](int rivals, const Element& element) {
      int place = 0;
      for (int other = 0; other < rivals && place < WORST; ++other) place += candidates[other].worse_than(element);
      return place;
    };
    candidates[me] = count ? elements[0] : none;
    __syncthreads();
    const int leader = place_among(THREADS, candidates[me]);
    __syncthreads();
    for (int i = 0; leader < WORST && i < WORST; ++i) {
      const int slot = i * WORST + leader;
      candidates[slot] = i < count ? elements[i] : Element{-1, double(slot)};
    }
    __syncthreads();
    if (me >= WORST * WORST) return;
    if (const int place = place_among(WORST * WORST, candidates[me]); place < WORST) worst[place] = candidates[me];
  }
};
