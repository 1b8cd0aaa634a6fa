// A warp's sums, as tensor cores leave them. Defines: WARP_PIXELS, WARP_FILTERS, and those of conv_output.cuh.
#pragma once
#include "conv_output.cuh"

template <class Real> struct Fragments {
  Real sums[WARP_PIXELS / 16][WARP_FILTERS / 8][4] = {};
  const int lane = threadIdx.x % 32;

  template <class Tile, class Bias> DEVICE void put(const Tile& tile, int pixel, int filter, Bias bias_of) const {
#pragma unroll
    for (int j = 0; j < WARP_FILTERS / 4; ++j) {
      const int column = filter + j / 2 * 8 + lane % 4 * 2 + j % 2;
      const Sum bias = bias_of(column);
#pragma unroll
      for (int i = 0; i < WARP_PIXELS / 8; ++i)
        tile(pixel + 8 * i + lane / 4, column) = sums[i / 2][j / 2][i % 2 * 2 + j % 2] + bias;
    }
  }
};
