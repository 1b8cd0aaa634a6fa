// A team holds a row, or one piece of a long row, in its registers. So a row that fits is read only once.
// Defines: those of normalize.cuh; PACKS (16-byte loads for each thread), ALIGNED (whether every row starts on one),
// IN_PIECES and CLUSTER (blocks that share a row, or 1), which select the kernels.
#include "normalize.cuh"

constexpr int LANES = 16 / sizeof(IN);
// Up to LANES - 1 values lie before a piece's first whole pack, and as many after its last.
constexpr int LOOSE = ALIGNED ? 0 : (2 * (LANES - 1) + TEAM - 1) / TEAM;

struct HeldPiece {
  using Item = Real;

  i64 row, column, offset;  // These locate its first value.
  int length, head, packs;
  mutable uint4 words[PACKS];
  IN loose[LOOSE + 1];

  // A team past the last row holds nothing, but still takes part in its block's barriers.
  DEVICE HeldPiece(const Problem& problem, i64 number) {
    row = IN_PIECES ? u32(number) / u32(problem.pieces) : number;
    column = IN_PIECES ? (number - row * problem.pieces) * problem.piece_length : 0;
    offset = row * problem.length + column;
    length = row < problem.rows ? min(problem.piece_length, problem.length - column) : 0;
    head = ALIGNED ? 0 : min(length, int(-offset & (LANES - 1)));
    packs = (length - head) / LANES;
    const IN* x = problem.x + offset;
    each_pack([&](int i, int at) { words[i] = *reinterpret_cast<const uint4*>(x + at); });
    each_loose([&](int i, int at) { loose[i] = x[at]; });
  }

  template <class Visit> DEVICE void each_pack(Visit visit) const {
#pragma unroll
    for (int i = 0; i < PACKS; ++i)
      if (i * TEAM + team_member() < packs) visit(i, head + (i * TEAM + team_member()) * LANES);
  }

  template <class Visit> DEVICE void each_loose(Visit visit) const {
#pragma unroll
    for (int i = 0; i < LOOSE; ++i) {
      const int number = i * TEAM + team_member();
      if (number < length - packs * LANES) visit(i, number < head ? number : number + packs * LANES);
    }
  }

  // The empty asm makes each pass unpack its values again. Keeping them unpacked would take twice the registers.
  DEVICE Pack<IN, LANES> pack(int i) const {
    asm volatile("" : "+r"(words[i].x), "+r"(words[i].y), "+r"(words[i].z), "+r"(words[i].w));
    Pack<IN, LANES> values;
    memcpy(&values, &words[i], sizeof(values));
    return values;
  }

  template <class Visit> DEVICE void each(Visit visit) const {
    each_pack([&](int i, int) {
      const Pack<IN, LANES> values = pack(i);
#pragma unroll
      for (int j = 0; j < LANES; ++j) visit(Real(widen(values.at[j])));
    });
    each_loose([&](int i, int) { visit(Real(widen(loose[i]))); });
  }

  DEVICE void store(const Problem& problem, Stats stats) const {
    const Normalizer normalizer(stats, problem);
    each_pack([&](int i, int at) { store_results<ALIGNED>(problem, normalizer, pack(i), offset + at, column + at); });
    each_loose([&](int i, int at) {
      store_results<false>(problem, normalizer, Pack<IN, 1>{loose[i]}, offset + at, column + at);
    });
  }
};

struct MeasuredRow {
  using Item = Piece;

  const Problem& problem;
  const Stats* of_pieces;

  template <class Visit> DEVICE void each(Visit visit) const {
    for (i64 piece = threadIdx.x; piece < problem.pieces; piece += THREADS) {
      const i64 count = min(problem.piece_length, problem.length - piece * problem.piece_length);
      visit(Piece{of_pieces[piece], Real(count)});
    }
  }
};

#if !IN_PIECES

extern "C" __global__ void __launch_bounds__(THREADS) normalize(Problem problem) {
  const HeldPiece row(problem, i64(blockIdx.x) * (THREADS / TEAM) + team_in_block());
  row.store(problem, stats_of_values(row, row.length));
}

#elif CLUSTER > 1  // A team is a whole block, and each block tells the others about its piece.

extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS) __cluster_dims__(CLUSTER, 1, 1)
normalize(Problem problem) {
  __shared__ Stats of_pieces[CLUSTER];
  asm volatile("barrier.cluster.arrive.relaxed;");
  const HeldPiece piece(problem, blockIdx.x);
  const Stats stats = stats_of_values(piece, piece.length);
  asm volatile("barrier.cluster.wait;" ::: "memory");  // A block's shared memory exists only once it has started.
  if (threadIdx.x < CLUSTER) {
    Stats* there;
    asm("mapa.u64 %0, %1, %2;" : "=l"(there) : "l"(&of_pieces[blockIdx.x % CLUSTER]), "r"(threadIdx.x));
    *there = stats;
  }
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  piece.store(problem, stats_of_pieces(MeasuredRow{problem, of_pieces}, problem.length));
}

#else  // A team is a whole block.

extern "C" __global__ void __launch_bounds__(THREADS) measure_pieces(Problem problem) {
  const HeldPiece piece(problem, blockIdx.x);
  const Stats stats = stats_of_values(piece, piece.length);
  if (threadIdx.x == 0) problem.stats[blockIdx.x] = stats;
}

extern "C" __global__ void __launch_bounds__(THREADS) merge_pieces(Problem problem) {
  const MeasuredRow row{problem, problem.stats + blockIdx.x * problem.pieces};
  const Stats stats = stats_of_pieces(row, problem.length);
  if (threadIdx.x == 0) problem.stats[problem.rows * problem.pieces + blockIdx.x] = stats;
}

// The pieces go in reverse, since those that were measured last are still in the cache.
extern "C" __global__ void __launch_bounds__(THREADS) normalize_pieces(Problem problem) {
  const HeldPiece piece(problem, gridDim.x - 1 - blockIdx.x);
  piece.store(problem, problem.stats[problem.rows * problem.pieces + piece.row]);
}

#endif
