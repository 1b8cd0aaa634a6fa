// A Pool's gradient. A thread gathers from the windows over one cell, so sums have a fixed order. A Pool that selects
// needs each window's winner: either the caller's index of its cell, or its tap, which pool_winners finds first.
// Defines: WINNER (their type), GIVEN_INDICES, and those of covering.cuh and pool.cuh.
#include "covering.cuh"
#include "pool.cuh"

using Real = decltype(widen(IN{}));

struct Windows { Axis<Offset> d, h, w; };

// Here the Covering numbers the windows, and not the cells. The first best cell wins, or the last NaN, as in PyTorch.
extern "C" __global__ void pool_winners(const Covering outputs, const Windows p, const IN* __restrict__ x,
                                        WINNER* winners) {
  for_each_thread(outputs, [&](Offset thread) {
    const Coordinates at = outputs.locate(thread);
    const Offset channels = outputs.vectors.value * VECTOR, plane = p.d.size * p.h.size * p.w.size;
    const IN* image = x + (at.n * channels * plane + at.channel * (CHANNELS_LAST ? 1 : plane));
    const Offset front = p.d.start(at.d), top = p.h.start(at.h), left = p.w.start(at.w);
    const auto taps_before = [](const Axis<Offset>& axis, Offset start, Offset cell) {
      return PLAIN ? axis.taps_before(start, cell) : min(axis.taps, max(cell - start, Offset(0)));
    };
    const Offset d0 = taps_before(p.d, front, 0), h0 = taps_before(p.h, top, 0), w0 = taps_before(p.w, left, 0);
    const Offset d1 = taps_before(p.d, front, p.d.size), h1 = taps_before(p.h, top, p.h.size);
    const Offset w1 = taps_before(p.w, left, p.w.size);
    Real best[VECTOR];
    Offset taps[VECTOR];
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) best[v] = widen(neutral<IN>()), taps[v] = (d0 * p.h.taps + h0) * p.w.taps + w0;
    for (Offset d = d0; d < d1; ++d)
      for (Offset h = h0; h < h1; ++h)
        for (Offset w = w0; w < w1; ++w) {
          const Offset row = (front + d * p.d.dilation) * p.h.size + top + h * p.h.dilation;
          const Offset cell = row * p.w.size + left + w * p.w.dilation;
          const auto cells = load_pack<VECTOR>(image + cell * (CHANNELS_LAST ? channels : 1));
#pragma unroll
          for (int v = 0; v < VECTOR; ++v) {
            const Real value = widen(contender(cells.at[v]));
            if ((KIND == MIN ? value < best[v] : value > best[v]) || value != value)
              best[v] = value, taps[v] = (d * p.h.taps + h) * p.w.taps + w;
          }
        }
    Pack<WINNER, VECTOR> pack;
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) pack.at[v] = taps[v];
    store_pack(winners + thread * VECTOR, pack);
  });
}

extern "C" __global__ void pool_grad(const Covering covering, const Windows p, const IN* __restrict__ dy,
                                     const IN* __restrict__ x, const WINNER* __restrict__ winners, OUT* dx) {
  for_each_thread(covering, [&](Offset thread) {
    const Coordinates at = covering.locate(thread);
    const Offset cell = (at.d * p.h.size + at.h) * p.w.size + at.w;
    Total sums[VECTOR] = {};
    covering.for_each_window(at, [&](Offset front, Offset top, Offset left, Offset tap) {
      const Offset offset = covering.offset(at.n, at.channel, covering.vectors.value * VECTOR, front, top, left);
      const auto flows = load_pack<VECTOR>(dy + offset);
      if constexpr (KIND == AVG || KIND == SUM) {
        const Total count =
            Total(p.d.counted(p.d.start(front))) * p.h.counted(p.h.start(top)) * p.w.counted(p.w.start(left));
#pragma unroll
        for (int v = 0; v < VECTOR; ++v) sums[v] += Sum<Total>::of(flows.at[v], 0).value(count);
      } else {
        const auto chosen = load_pack<VECTOR>(winners + offset);
#pragma unroll
        for (int v = 0; v < VECTOR; ++v)
          if (chosen.at[v] == (GIVEN_INDICES ? cell : tap)) sums[v] += widen(flows.at[v]);
      }
    });
    if constexpr (KIND == ABSMAX) {
      const auto cells = load_pack<VECTOR>(x + thread * VECTOR);
#pragma unroll
      for (int v = 0; v < VECTOR; ++v) sums[v] *= (widen(cells.at[v]) > 0) - (widen(cells.at[v]) < 0);
    }
    store_pack(dx + thread * VECTOR, convert_pack<OUT>(sums));
  });
}
