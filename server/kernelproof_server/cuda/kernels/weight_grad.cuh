// Where the GEMM kernels for a Conv's weight gradient leave their sums. Each block sums over one slice of the pixels,
// numbered by blockIdx.y, and stores into that slice's own array of [filter][tap][channel of the group].
//
// Small groups are multiplied in bundles, as if each bundle were one dense group. What joins two groups is not stored.
//
// Defines: IN, RUN (a power of two that divides a group's channels).
#pragma once
#include "common.cuh"

using Sum = decltype(widen(IN{}));

struct Slices {
  int size, taps, bundle_filters, group_channels;
  Divisor group_filters;
};

// The sums of one filter.
class FilterSums {
  Sum* to;
  int first_channel, channels;

 public:
  DEVICE FilterSums(Sum* sums, const Slices& p, int bundle, int filter)
      : to(sums + i64(blockIdx.y) * p.size + i64(bundle * p.bundle_filters + filter) * p.taps * p.group_channels),
        first_channel(p.group_filters.divide(filter) * p.group_channels),
        channels(filter < p.bundle_filters ? p.group_channels : 0) {}

  // `channel` counts within the bundle, and is a multiple of N.
  template <int N> DEVICE void store(int tap, int channel, const Sum (&values)[N]) const {
    constexpr int PART = N < RUN ? N : RUN;
#pragma unroll
    for (int i = 0; i < N; i += PART) {
      Pack<Sum, PART> part;
      memcpy(part.at, values + i, sizeof(part));
      const int own = channel + i - first_channel;
      if (u32(own) < u32(channels)) store_pack(to + (tap * channels + own), part);
    }
  }
};
