// Pools large windows. A team of threads shares the cells of a unit: LANES channels of one window.
// Defines: those of pool.cuh; CONTIGUOUS (whether an image has one channel), LANES, THREADS.
#include "pool_team.cuh"

constexpr int IN_FLIGHT = 8;

struct Shape {
  int units, team, channels, taps;
  Divisor channel_packs, columns, rows, slices, taps_w, taps_h;
  Axis<int> depth, height, width;
};

extern "C" __global__ void __launch_bounds__(THREADS)
pool(const IN* __restrict__ x, OUT* values, i64* indices, const __grid_constant__ Shape shape) {
  const Axis<int> &depth = shape.depth, &height = shape.height, &width = shape.width;
  const Seat seat(shape.team, CONTIGUOUS);
  const bool busy = seat.unit < shape.units;
  int image = seat.unit;
  const int channels = CONTIGUOUS ? 1 : shape.channels, channel = shape.channel_packs.peel(image) * LANES;
  const int left = width.start(shape.columns.peel(image)), top = height.start(shape.rows.peel(image));
  const int front = depth.start(shape.slices.peel(image));
  const auto cell_at = [&](int d, int h, int w) { return (d * height.size + h) * width.size + w; };
  x += i64(image) * (cell_at(depth.size, 0, 0) * channels) + channel;

  Partial pooled[LANES];
  Total counts[LANES];
#pragma unroll
  for (int j = 0; j < LANES; ++j) {
    pooled[j] = Partial::none(cell_at(depth.first_cell(front), height.first_cell(top), width.first_cell(left)));
    counts[j] = depth.counted(front) * height.counted(top) * width.counted(left);
  }

#pragma unroll 1
  for (int first = seat.member; busy && first < shape.taps; first += IN_FLIGHT * seat.team) {
    Pack<IN, LANES> packs[IN_FLIGHT];
    int cells[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i) {
      int tap = first + i * seat.team;
      bool inside = tap < shape.taps;
      const int w = left + shape.taps_w.peel(tap) * width.dilation, h = top + shape.taps_h.peel(tap) * height.dilation;
      const int d = front + tap * depth.dilation;
      inside &= (u32(d) < depth.size) & (u32(h) < height.size) & (u32(w) < width.size);
      cells[i] = cell_at(d, h, w);
      packs[i] = load_or_pad<LANES>(x + cells[i] * channels, inside);
    }
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i)
#pragma unroll
      for (int j = 0; j < LANES; ++j) pooled[j].append(Partial::of(packs[i].at[j], cells[i]));
  }
  seat.merge(pooled);
  if (busy && seat.member == 0) store_results(values, indices, i64(seat.unit) * LANES, pooled, counts);
}
