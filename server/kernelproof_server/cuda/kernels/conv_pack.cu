// Copies two tensors into the form that the fast Conv kernels read: channels last, padded with zeros.
// One launch serves both. Defines: WORD (an unsigned type of the element's size), FIRST_RUN and SECOND_RUN (pixels in
// one aligned load of a tensor that is transposed in tiles, or else 0).
#include "common.cuh"

constexpr int THREADS = 256;
constexpr int CHUNK = 16 / sizeof(WORD);
constexpr int TILE_PIXELS = 8 * CHUNK, TILE_CHANNELS = 64;

// From either layout to [outer][plane][group][padded channels].
struct Packing {
  int blocks, count;  // count: elements to write; pixels if it transposes
  int group_channels, outer_stride, pixel_stride, channel_stride;
  Divisor plane, groups, padded_channels;
};

DEVICE void gather(const WORD* from, WORD* to, const Packing& p, int block) {
  const int first = (block * THREADS + threadIdx.x) * CHUNK;
  if (first >= p.count) return;
  int outer = first;
  int channel = p.padded_channels.peel(outer), group = p.groups.peel(outer), place = p.plane.peel(outer);
  Pack<WORD, CHUNK> pack;
#pragma unroll
  for (int i = 0; i < CHUNK; ++i) {
    const int offset =
        outer * p.outer_stride + place * p.pixel_stride + (group * p.group_channels + channel) * p.channel_stride;
    pack.at[i] = channel < p.group_channels && first + i < p.count ? from[offset] : 0;
    if (++channel == p.padded_channels.value) channel = 0, ++group;
    if (group == p.groups.value) group = 0, ++place;
    if (place == p.plane.value) place = 0, ++outer;
  }
  store_pack(to + first, pack);
}

__shared__ alignas(16) WORD tile[TILE_CHANNELS][TILE_PIXELS];

// The same result for wide channels-first tensors, coalesced on both sides.
template <int RUN> DEVICE void transpose(const WORD* from, WORD* to, const Packing& p, int block) {
  auto cell = [](int channel, int pixel) { return &tile[channel][pixel ^ channel / CHUNK % 8 * CHUNK]; };
  const int channels = p.groups.value * p.group_channels, pitch = p.groups.value * p.padded_channels.value;
  const int channel_tiles = (pitch + TILE_CHANNELS - 1) / TILE_CHANNELS;
  const int first_channel = block % channel_tiles * TILE_CHANNELS, first_pixel = block / channel_tiles * TILE_PIXELS;

  constexpr int LANES = TILE_PIXELS / RUN, STEP = THREADS / LANES, LOADS = TILE_CHANNELS / STEP;
  const int run = threadIdx.x % LANES * RUN;
  int outer = first_pixel + run;
  const int place = p.plane.peel(outer);
  Pack<WORD, RUN> runs[LOADS] = {};
#pragma unroll
  for (int i = 0; i < LOADS; ++i) {
    const int channel = first_channel + i * STEP + threadIdx.x / LANES;
    if (channel < channels && first_pixel + run < p.count)
      runs[i] = load_pack<RUN>(from + (outer * p.outer_stride + channel * p.channel_stride + place));
  }
#pragma unroll
  for (int i = 0; i < LOADS; ++i) store_pack(cell(i * STEP + threadIdx.x / LANES, run), runs[i]);
  __syncthreads();

  constexpr int CHUNKS = TILE_CHANNELS / CHUNK;
#pragma unroll
  for (int base = 0; base < TILE_PIXELS; base += THREADS / CHUNKS) {
    const int pixel = base + threadIdx.x / CHUNKS, channel = threadIdx.x % CHUNKS * CHUNK;
    Pack<WORD, CHUNK> pack;
#pragma unroll
    for (int i = 0; i < CHUNK; ++i) pack.at[i] = *cell(channel + i, pixel);
    if (first_pixel + pixel < p.count && first_channel + channel < pitch)
      store_pack(to + ((first_pixel + pixel) * pitch + first_channel + channel), pack);
  }
}

template <int PIXELS> DEVICE void copy(const WORD* from, WORD* to, const Packing& p, int block) {
  if constexpr (PIXELS == 0) gather(from, to, p, block);
  else transpose<PIXELS>(from, to, p, block);
}

// The second tensor is the smaller as a rule, and starts first so that its slow gather does not finish last.
extern "C" __global__ void __launch_bounds__(THREADS) conv_pack(
    const WORD* first, WORD* packed_first, const Packing of_first,
    const WORD* second, WORD* packed_second, const Packing of_second) {
  if (blockIdx.x < of_second.blocks) copy<SECOND_RUN>(second, packed_second, of_second, blockIdx.x);
  else copy<FIRST_RUN>(first, packed_first, of_first, blockIdx.x - of_second.blocks);
}
