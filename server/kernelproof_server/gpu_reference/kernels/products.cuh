// A block's tile of a matrix product, with the norm of each sum's terms. The caller says where the operands lie.
// Defines: DTYPE; COLUMNS, of the tile; and OWN_ROWS and OWN_COLUMNS, a thread's share of it.
#pragma once
#include "basics.cuh"

constexpr int THREADS = 128, TERMS = 16;  // A block holds this many terms at a time.
constexpr int THREADS_ACROSS = COLUMNS / OWN_COLUMNS, THREADS_DOWN = THREADS / THREADS_ACROSS;
constexpr int ROWS = THREADS_DOWN * OWN_ROWS;

using Value = Stored<DType(DTYPE)>;

template <bool FIRST, class One, class Other> struct Choice { using type = Other; };
template <class One, class Other> struct Choice<true, One, Other> { using type = One; };

// Float32 holds the square of any product of two float16 values, and a norm needs no more than its accuracy.
using Square = Choice<DTYPE == F16, float, double>::type;

// Of each TERMS terms, a thread fetches this one.
DEVICE int own_term() { return threadIdx.x % TERMS; }

// TERMS values for each of COUNT rows or columns, with their squares. A thread fetches its share of the next ones
// from memory while the block works on these.
template <int COUNT> struct Operands {
  static constexpr int SHARE = (COUNT * TERMS + THREADS - 1) / THREADS;
  using Share = Value[SHARE];
  alignas(16) double values[TERMS][COUNT + 2];
  alignas(16) Square squares[TERMS][COUNT + 2];

  // The row or column that a thread fetches in this step. It may lie beyond the tile.
  static DEVICE int member(int step) { return (step * THREADS + threadIdx.x) / TERMS; }

  DEVICE void put(const Share& fetched) {
#pragma unroll
    for (int step = 0; step < SHARE; ++step) {
      if (member(step) >= COUNT) break;
      const double value = values[own_term()][member(step)] = fetched[step].value();
      squares[own_term()][member(step)] = value * value;
    }
  }
};
using Left = Operands<ROWS>;
using Right = Operands<COLUMNS>;

// sum_products(term_count, fetch, store) computes the tile, and may run through the terms twice.
// fetch(first_term, left, right) reads a thread's shares, with zeros past the last term.
// store(row, column, total, norm) is given every element of the tile.
#if __CUDA_ARCH__ == 900 && COLUMNS == 64
constexpr int RESIDENT_BLOCKS = DTYPE == F64 ? 2 : 3;
#include "tensor_products.cuh"
#else
constexpr int RESIDENT_BLOCKS = sizeof(Square) == 4 ? 3 : 2;

// The i-th of a thread's own rows or columns. They come in pairs, which one load can read.
template <int OWN, int TEAM> DEVICE int own(int i, int thread) {
  return OWN == 1 ? thread : (i / 2 * TEAM + thread) * 2 + i % 2;
}

template <class Fetch, class Store> DEVICE void sum_products(i64 term_count, Fetch fetch, Store store) {
  __shared__ Left left;
  __shared__ Right right;
  const int down = threadIdx.x / THREADS_ACROSS, across = threadIdx.x % THREADS_ACROSS;
  Left::Share next_left;
  Right::Share next_right;
  double totals[OWN_ROWS][OWN_COLUMNS] = {};
  Square squares[OWN_ROWS][OWN_COLUMNS] = {};
  fetch(0, next_left, next_right);
  for (i64 done = 0; done < term_count; done += TERMS) {
    left.put(next_left);
    right.put(next_right);
    __syncthreads();
    fetch(done + TERMS, next_left, next_right);
#pragma unroll 4
    for (int t = 0; t < TERMS; ++t) {
#pragma unroll
      for (int i = 0; i < OWN_ROWS; ++i) {
#pragma unroll
        for (int j = 0; j < OWN_COLUMNS; ++j) {
          const int row = own<OWN_ROWS, THREADS_DOWN>(i, down), column = own<OWN_COLUMNS, THREADS_ACROSS>(j, across);
          totals[i][j] += left.values[t][row] * right.values[t][column];
          squares[i][j] += left.squares[t][row] * right.squares[t][column];
        }
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < OWN_ROWS; ++i) {
#pragma unroll
    for (int j = 0; j < OWN_COLUMNS; ++j) {
      const int row = own<OWN_ROWS, THREADS_DOWN>(i, down), column = own<OWN_COLUMNS, THREADS_ACROSS>(j, across);
      store(row, column, totals[i][j], sqrt(squares[i][j]));
    }
  }
}
#endif
