// The output positions of a Conv.
#pragma once
#include "common.cuh"

// An output position. `flat` counts over batch and space; a pixel that is not `valid` is computed but not stored.
template <class Index> struct PixelOf {
  Index n, d, h, w, flat;
  bool valid;
};
using Pixel = PixelOf<int>;

// Numbers the output pixels in row-major order. Each row may end in `spare` positions that are no output.
struct PixelGrid {
  int rows, spare;
  Divisor depth, height, width;  // the width includes the spare positions

  DEVICE Pixel operator()(int position) const {
    Pixel at;
    at.n = position;
    at.w = width.peel(at.n);
    at.flat = position - at.n * spare;
    at.valid = (at.w < width.value - spare) & (at.n < rows);
    at.h = height.peel(at.n);
    at.d = depth.peel(at.n);
    return at;
  }
};
