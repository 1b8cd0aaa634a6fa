// Pools whole images. A team of threads shares the cells of a unit: LANES channels of one piece of one image. Images
// are cut into several pieces only when there are too few to fill the GPU; pool_pieces then merges their results.
// Defines: those of pool.cuh and rows.cuh; CONTIGUOUS (whether an image has one channel), LANES, THREADS.
#include "pool_team.cuh"
#include "rows.cuh"

struct Shape {
  int units, team, channels;
  Divisor channel_packs, pieces;
};

struct Cells { i64 in_image, in_piece; };

struct Place : Seat {
  int image, piece, channel;
  bool busy;

  DEVICE Place(const Shape& shape, int lanes) : Seat(shape.team, CONTIGUOUS), image(unit), busy(unit < shape.units) {
    channel = shape.channel_packs.peel(image) * lanes;
    piece = shape.pieces.peel(image);
  }
};

DEVICE void pool_piece(const IN* from, Index first, int length, const Shape& shape, int member,
                       Partial (&pooled)[LANES]) {
#if CONTIGUOUS
  for_each_in_row(from, length, member, shape.team,
                  [&](IN cell, int i) { pooled[0].merge(Partial::of(cell, first + i)); });
#else
  for_each_pack<LANES>(from, length, shape.channels, member, shape.team, [&](const Pack<IN, LANES>& pack, int i) {
#pragma unroll
    for (int j = 0; j < LANES; ++j) pooled[j].append(Partial::of(pack.at[j], first + i));
  });
#endif
}

extern "C" __global__ void __launch_bounds__(THREADS)
pool(const IN* __restrict__ x, OUT* values, i64* indices, Partial* partials, Shape shape, Cells cells) {
  const Place place(shape, LANES);
  Partial pooled[LANES];
  Total counts[LANES];
#pragma unroll
  for (int j = 0; j < LANES; ++j) pooled[j] = Partial::none(0), counts[j] = cells.in_image;

  const i64 first = place.piece * cells.in_piece;
  const IN* from = x + (place.image * cells.in_image + first) * shape.channels + place.channel;
  if (place.busy) pool_piece(from, first, min(cells.in_piece, cells.in_image - first), shape, place.member, pooled);
  place.merge(pooled);
  if (!place.busy || place.member > 0) return;

  const i64 offset = (i64(place.image) * shape.pieces.value + place.piece) * shape.channels + place.channel;
  if (shape.pieces.value == 1) return store_results(values, indices, offset, pooled, counts);
#pragma unroll
  for (int j = 0; j < LANES; ++j) partials[offset + j] = pooled[j];
}

// Here a unit is one channel of one image.
extern "C" __global__ void __launch_bounds__(THREADS)
pool_pieces(const Partial* __restrict__ partials, OUT* values, i64* indices, Shape shape, int pieces, Cells cells) {
  const Place place(shape, 1);
  Partial pooled[] = {Partial::none(0)};
  if (place.busy)
    for (int piece = place.member; piece < pieces; piece += shape.team)
      pooled[0].merge(partials[(i64(place.image) * pieces + piece) * shape.channels + place.channel]);
  place.merge(pooled);
  if (place.busy && place.member == 0)
    store_result(values, indices, i64(place.image) * shape.channels + place.channel, pooled[0], cells.in_image);
}
