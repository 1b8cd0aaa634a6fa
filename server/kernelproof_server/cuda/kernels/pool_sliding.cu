// A thread computes a tile of outputs: ROWS down the height, by LANES that are adjacent in memory (channels if
// CHANNELS_LAST, else columns). It pools each input row along the width once, and every window over that row takes the
// result. Loops over the height and width are unrolled, so a tile's loads are all in flight together.
// Defines: those of pool.cuh; DEPTH, HEIGHT, WIDTH (each: taps, stride, dilation), CHANNELS_LAST, ROWS, LANES, THREADS,
// ALL_COUNTED (whether every average divides by the whole window); for channels first, PACK (cells to a load),
// SHIFT (of a tile's first cell within its pack), RAGGED (whether LANES does not divide the output's width).
#include "pool.cuh"

struct Window { int taps, stride, dilation; };
constexpr Window D{DEPTH}, H{HEIGHT}, W{WIDTH};
constexpr int COLUMNS = CHANNELS_LAST ? 1 : LANES;
constexpr int ROW_SPAN = (ROWS - 1) * H.stride + (H.taps - 1) * H.dilation + 1;
constexpr int COLUMN_SPAN = (COLUMNS - 1) * W.stride + (W.taps - 1) * W.dilation + 1;

struct Shape {
  int tiles, channels;
  Divisor channel_tiles, column_tiles, row_tiles, slices;
  Axis<int> depth, height, width;
};

// The same axis, in a form that lets the compiler fold its window.
DEVICE Axis<int> with_window(Axis<int> axis, int taps, int stride, int dilation) {
  axis.taps = taps, axis.stride = stride, axis.dilation = dilation;
  return axis;
}

// Reads each lane's taps from one row. `from` is the tile's first cell there, in column `left`, and may be padding.
DEVICE void load_taps(const IN* from, bool inside, int left, const Shape& shape, IN (&taps)[W.taps][LANES]) {
  const auto holds = [&](int column) { return inside && u32(left + column) < u32(shape.width.size); };
#if CHANNELS_LAST
#pragma unroll
  for (int t = 0; t < W.taps; ++t) {
    const auto pack = load_or_pad<LANES>(from + t * W.dilation * shape.channels, holds(t * W.dilation));
#pragma unroll
    for (int j = 0; j < LANES; ++j) taps[t][j] = pack.at[j];
  }
#else
  // PACK divides the width, so a pack is all cells or all padding.
  IN cells[COLUMN_SPAN];
#pragma unroll
  for (int first = -SHIFT; first < COLUMN_SPAN; first += PACK) {
    const int begin = first < 0 ? 0 : first, end = first + PACK < COLUMN_SPAN ? first + PACK : COLUMN_SPAN;
    if (end - begin == 1) {
      cells[begin] = load_or_pad<1>(from + begin, holds(begin)).at[0];
    } else {
      const auto pack = load_or_pad<PACK>(from + first, holds(first));
#pragma unroll
      for (int j = 0; j < PACK; ++j)
        if (begin <= first + j && first + j < end) cells[first + j] = pack.at[j];
    }
  }
#pragma unroll
  for (int t = 0; t < W.taps; ++t)
#pragma unroll
    for (int j = 0; j < LANES; ++j) taps[t][j] = cells[j * W.stride + t * W.dilation];
#endif
}

DEVICE int column_of(int lane) { return CHANNELS_LAST ? 0 : lane; }

// Adds one depth slice to a tile. `corner` is the number of the tile's first cell in it, at (top, left).
DEVICE void pool_slice(const IN* image, int corner, int top, int left, const Shape& shape,
                       Partial (&tile)[ROWS][LANES]) {
#pragma unroll
  for (int row = 0; row < ROW_SPAN; ++row) {  // the compiler drops the rows that no window takes
    const int cell = corner + row * shape.width.size;
    IN taps[W.taps][LANES];
    load_taps(image + cell * shape.channels, u32(top + row) < u32(shape.height.size), left, shape, taps);
#pragma unroll
    for (int j = 0; j < LANES; ++j) {
      const int first = cell + column_of(j) * W.stride;
      Partial line = Partial::of(taps[0][j], first);
#pragma unroll
      for (int t = 1; t < W.taps; ++t) line.append(Partial::of(taps[t][j], first + t * W.dilation));
#pragma unroll
      for (int r = 0; r < ROWS; ++r) {
        const int down = row - r * H.stride;
        if (down >= 0 && down % H.dilation == 0 && down / H.dilation < H.taps) tile[r][j].append(line);
      }
    }
  }
}

// Naming a number of blocks frees the compiler to spend registers on loads in flight; it would queue them otherwise.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
pool(const IN* __restrict__ x, OUT* __restrict__ values, i64* __restrict__ indices, Shape shape) {
  if (blockIdx.x * THREADS + threadIdx.x >= shape.tiles) return;
  if (!CHANNELS_LAST) shape.channels = 1;
  const Axis<int> depth = with_window(shape.depth, DEPTH);
  const Axis<int> height = with_window(shape.height, HEIGHT);
  const Axis<int> width = with_window(shape.width, WIDTH);

  int rest = blockIdx.x * THREADS + threadIdx.x;
  const int channel = CHANNELS_LAST ? shape.channel_tiles.peel(rest) * LANES : 0;
  const int column = shape.column_tiles.peel(rest) * COLUMNS;
  const int row = shape.row_tiles.peel(rest) * ROWS;
  const int slice = shape.slices.peel(rest);
  const int front = depth.start(slice), top = height.start(row), left = width.start(column);
  const auto cell_at = [&](int d, int h, int w) { return (d * height.size + h) * width.size + w; };

  Partial tile[ROWS][LANES];
#pragma unroll
  for (int r = 0; r < ROWS; ++r)
#pragma unroll
    for (int j = 0; j < LANES; ++j)
      tile[r][j] = Partial::none(cell_at(depth.first_cell(front), height.first_cell(top + r * H.stride),
                                         width.first_cell(left + column_of(j) * W.stride)));

  const IN* image = x + i64(rest) * (cell_at(depth.size, 0, 0) * shape.channels) + channel;
  const int first_tap = D.taps == 1 ? 0 : depth.first_tap(front), end_tap = D.taps == 1 ? 1 : depth.end_tap(front);
  constexpr int SLICES_IN_FLIGHT = ROW_SPAN * W.taps == 1 ? 16 : 1;
#pragma unroll SLICES_IN_FLIGHT
  for (int tap = first_tap; tap < end_tap; ++tap)
    pool_slice(image, cell_at(front + tap * D.dilation, top, left), top, left, shape, tile);

  const int pitch = width.outputs * shape.channels;
  const i64 first = i64(rest * depth.outputs + slice) * (height.outputs * pitch) +
                    (row * pitch + column * shape.channels + channel);
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
    if (row + r >= height.outputs) break;
    const Total area = depth.counted(front) * height.counted(top + r * H.stride);
    Total counts[LANES];
#pragma unroll
    for (int j = 0; j < LANES; ++j)
      counts[j] = ALL_COUNTED ? Total(D.taps) * H.taps * W.taps : area * width.counted(left + column_of(j) * W.stride);
    if constexpr (RAGGED) {
#pragma unroll
      for (int j = 0; j < LANES; ++j)
        if (column + j < width.outputs) store_result(values, indices, first + r * pitch + j, tile[r][j], counts[j]);
    } else {
      store_results(values, indices, first + r * pitch, tile[r], counts);
    }
  }
}
