// Barriers, TMA copies and tensor-core instructions of sm_90a.
#pragma once
#include "common.cuh"

struct alignas(64) TensorMap { u64 opaque[16]; };

struct Barrier {
  u32 address;

  DEVICE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  DEVICE void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }
  DEVICE void arrive_in_block(int rank_in_cluster) const {
    asm volatile(
        "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [there]; }"
        ::"r"(address), "r"(rank_in_cluster) : "memory");
  }
  DEVICE void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  DEVICE void await(int parity) const {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }" ::"r"(
            address),
        "r"(parity)
        : "memory");
  }
};

// Lets TMA and wgmma see what this thread has written to shared memory.
DEVICE void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// One side's position in a ring of buffers, each with a barrier for "full" and one for "empty".
struct Ring {
  u32 buffers, barriers;
  int stages, pitch, stage = 0, parity = 0;

  DEVICE u32 buffer() const { return buffers + stage * pitch; }
  DEVICE Barrier full() const { return {barriers + 16 * stage}; }
  DEVICE Barrier empty() const { return {barriers + 16 * stage + 8}; }
  DEVICE void advance(int count = 1) {  // by at most one turn of the ring
    if ((stage += count) >= stages) stage -= stages, parity ^= 1;
  }
  DEVICE void skip(int count) {
    stage += count;
    parity ^= stage / stages & 1;
    stage %= stages;
  }
  DEVICE void claim(int bytes) const {
    empty().await(parity ^ 1);
    full().arrive_expecting(bytes);
  }

  // The whole block calls this. The lanes of a warp would take turns at it, so each warp does a share.
  DEVICE void init(int readers) const {
    if (threadIdx.x % 32) return;
#pragma unroll 1
    for (int own = threadIdx.x / 32; own < stages; own += blockDim.x / 32) {
      const Ring at{buffers, barriers, stages, pitch, own};
      at.full().init(1), at.empty().init(readers);
    }
    publish_shared();
  }
};

DEVICE void sync_warpgroup(int id) { asm volatile("bar.sync %0, 128;" ::"r"(id + 1) : "memory"); }
// Also lets the other blocks see the barriers that this one has initialised.
DEVICE void sync_cluster() {
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}
DEVICE void pass_turn(int id) { asm volatile("bar.arrive %0, 256;" ::"r"(id + 3) : "memory"); }
DEVICE void await_turn(int id) { asm volatile("bar.sync %0, 256;" ::"r"(id + 3) : "memory"); }
template <int COUNT> DEVICE void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> DEVICE void keep_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }
DEVICE void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

#define TMA(RANK, MODE) "cp.async.bulk.tensor." RANK ".shared::cluster.global" MODE ".mbarrier::complete_tx::bytes "

DEVICE void load_box(u32 to, const TensorMap& map, Barrier full, int i, int j, int k) {
  asm volatile(TMA("3d", "") "[%0], [%1, {%3, %4, %5}], [%2];"
               ::"r"(to), "l"(&map), "r"(full.address), "r"(i), "r"(j), "r"(k) : "memory");
}

// Loads a box to the same place in each block of the cluster that has a bit in `blocks`, and tells each one's barrier.
DEVICE void multicast_box(u32 to, const TensorMap& map, Barrier full, int i, int j, int k, u16 blocks) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
               "[%0], [%1, {%3, %4, %5}], [%2], %6;"
               ::"r"(to), "l"(&map), "r"(full.address), "r"(i), "r"(j), "r"(k), "h"(blocks) : "memory");
}

// What lies outside the tensor is not stored.
DEVICE void store_box(const TensorMap& map, u32 from, int i, int j, int k) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];"
               ::"l"(&map), "r"(from), "r"(i), "r"(j), "r"(k) : "memory");
}

// Makes one group of this thread's stores since the last.
DEVICE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until all but this thread's last PENDING groups of stores have read their shared memory.
template <int PENDING> DEVICE void await_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// A warp stores four 8 x 8 matrices of 16-bit values. Each lane gives the address of one row.
DEVICE void store_matrices(u32 row, const u32 (&pairs)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               ::"r"(row), "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]) : "memory");
}

// Loads a run of pixels that starts at window origin `at` of image n, each moved by `tap`. x, y, z are w, h, d.
template <int AXES>
DEVICE void load_pixels(u32 to, const TensorMap& map, Barrier full, int channel, int3 at, int n, int3 tap) {
#define OPERANDS                                                                                             \
  ::"r"(to), "l"(&map), "r"(full.address), "r"(channel), "r"(at.x), "r"(at.y), "r"(at.z), "r"(n), "h"(u16(tap.x)), \
      "h"(u16(tap.y)), "h"(u16(tap.z)) : "memory"
  if (AXES == 1) asm volatile(TMA("3d", ".im2col") "[%0], [%1, {%3, %4, %7}], [%2], {%8};" OPERANDS);
  if (AXES == 2) asm volatile(TMA("4d", ".im2col") "[%0], [%1, {%3, %4, %5, %7}], [%2], {%8, %9};" OPERANDS);
  if (AXES == 3) asm volatile(TMA("5d", ".im2col") "[%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" OPERANDS);
#undef OPERANDS
}

// Describes rows of ROW bytes, swizzled as TMA leaves them. The swizzle is a function of the address alone, so a
// matrix may start at any row. `next_block` is how far apart the 64-column blocks of a transposed matrix lie.
template <int ROW> DEVICE u64 matrix_at(u32 address, u32 next_block = 16) {
  constexpr u64 SWIZZLE = ROW == 128 ? 1 : ROW == 64 ? 2 : 3;
  return (address >> 4 & 0x3fff) | next_block >> 4 << 16 | u64(8 * ROW >> 4) << 32 | SWIZZLE << 62;
}

// Describes a matrix with no swizzle: the first 16 bytes of every row, then the next 16 of every row.
template <int ROWS> DEVICE u64 plain_matrix_at(u32 address) {
  return (address >> 4 & 0x3fff) | ROWS << 16 | u64(8) << 32;
}

DEVICE void begin_wgmma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_wgmma() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING>
DEVICE void await_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from reading sums ahead of the wait that completes them.
template <int COUNT> DEVICE void pin(float (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

// The same for integer sums. It also keeps an operand's registers from being reused ahead of that wait.
template <class Word, int COUNT> DEVICE void pin(Word (&operand)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) asm volatile("" : "+r"(operand[i])::"memory");
}

// Inline PTX must name every register of the accumulator. KIND is their constraint.
#define FOUR(KIND, I) KIND(sums[I]), KIND(sums[I + 1]), KIND(sums[I + 2]), KIND(sums[I + 3])
#define EIGHT(KIND, I) FOUR(KIND, I), FOUR(KIND, I + 4)
#define NAMES_16 "%3,%4,%5,%6,%7,%8,%9,%10"
#define NAMES_32 NAMES_16 ", %11,%12,%13,%14,%15,%16,%17,%18"
#define NAMES_48 NAMES_32 ", %19,%20,%21,%22,%23,%24,%25,%26"
#define NAMES_64 NAMES_48 ", %27,%28,%29,%30,%31,%32,%33,%34"
#define NAMES_80 NAMES_64 ", %35,%36,%37,%38,%39,%40,%41,%42"
#define NAMES_96 NAMES_80 ", %43,%44,%45,%46,%47,%48,%49,%50"
#define NAMES_112 NAMES_96 ", %51,%52,%53,%54,%55,%56,%57,%58"
#define NAMES_128 NAMES_112 ", %59,%60,%61,%62,%63,%64,%65,%66"
#define NAMES_144 NAMES_128 ", %67,%68,%69,%70,%71,%72,%73,%74"
#define NAMES_160 NAMES_144 ", %75,%76,%77,%78,%79,%80,%81,%82"
#define NAMES_176 NAMES_160 ", %83,%84,%85,%86,%87,%88,%89,%90"
#define NAMES_192 NAMES_176 ", %91,%92,%93,%94,%95,%96,%97,%98"
#define NAMES_208 NAMES_192 ", %99,%100,%101,%102,%103,%104,%105,%106"
#define NAMES_224 NAMES_208 ", %107,%108,%109,%110,%111,%112,%113,%114"
#define NAMES_240 NAMES_224 ", %115,%116,%117,%118,%119,%120,%121,%122"
#define NAMES_256 NAMES_240 ", %123,%124,%125,%126,%127,%128,%129,%130"
#define SUMS_16(KIND) EIGHT(KIND, 0)
#define SUMS_32(KIND) SUMS_16(KIND), EIGHT(KIND, 8)
#define SUMS_48(KIND) SUMS_32(KIND), EIGHT(KIND, 16)
#define SUMS_64(KIND) SUMS_48(KIND), EIGHT(KIND, 24)
#define SUMS_80(KIND) SUMS_64(KIND), EIGHT(KIND, 32)
#define SUMS_96(KIND) SUMS_80(KIND), EIGHT(KIND, 40)
#define SUMS_112(KIND) SUMS_96(KIND), EIGHT(KIND, 48)
#define SUMS_128(KIND) SUMS_112(KIND), EIGHT(KIND, 56)
#define SUMS_144(KIND) SUMS_128(KIND), EIGHT(KIND, 64)
#define SUMS_160(KIND) SUMS_144(KIND), EIGHT(KIND, 72)
#define SUMS_176(KIND) SUMS_160(KIND), EIGHT(KIND, 80)
#define SUMS_192(KIND) SUMS_176(KIND), EIGHT(KIND, 88)
#define SUMS_208(KIND) SUMS_192(KIND), EIGHT(KIND, 96)
#define SUMS_224(KIND) SUMS_208(KIND), EIGHT(KIND, 104)
#define SUMS_240(KIND) SUMS_224(KIND), EIGHT(KIND, 112)
#define SUMS_256(KIND) SUMS_240(KIND), EIGHT(KIND, 120)
#define WGMMA(N, DEPTH_AND_TYPES, TAIL)                                                                   \
  asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %2, 0; wgmma.mma_async.sync.aligned.m64n" #N DEPTH_AND_TYPES \
               " {" NAMES_##N "}, %0, %1, keep, 1, 1" TAIL "; }"                                          \
               : "+l"(a), "+l"(b), "+r"(keep), SUMS_##N("+f"))
#define WGMMA_IN_ANY_ORDER(N, DEPTH_AND_TYPES)                                      \
  if constexpr (A_TRANSPOSED && B_TRANSPOSED) WGMMA(N, DEPTH_AND_TYPES, ", 1, 1"); \
  else if constexpr (A_TRANSPOSED) WGMMA(N, DEPTH_AND_TYPES, ", 1, 0");            \
  else if constexpr (B_TRANSPOSED) WGMMA(N, DEPTH_AND_TYPES, ", 0, 1");            \
  else WGMMA(N, DEPTH_AND_TYPES, ", 0, 0");
#define WGMMA_OF_WIDTH(N)                                                            \
  if constexpr (2 * COUNT == N) {                                                    \
    if constexpr (is_same<T, float>) WGMMA(N, "k8.f32.tf32.tf32", "");               \
    else if constexpr (is_same<T, f16>) { WGMMA_IN_ANY_ORDER(N, "k16.f32.f16.f16") } \
    else { WGMMA_IN_ANY_ORDER(N, "k16.f32.bf16.bf16") }                              \
  }

// A thread holds the sums of this row, and of the one 8 further on.
DEVICE int own_row() { return threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4; }

// sums[64][N] = keep * sums + a[64][32 bytes] . b[N][32 bytes]. Warp w holds rows from 16 w, laid out as in mma.sync.
template <class T, bool B_TRANSPOSED, bool A_TRANSPOSED = false, int COUNT>
DEVICE void wgmma(float (&sums)[COUNT], u64 a, u64 b, int keep) {
  WGMMA_OF_WIDTH(32) WGMMA_OF_WIDTH(64) WGMMA_OF_WIDTH(96) WGMMA_OF_WIDTH(128)
  WGMMA_OF_WIDTH(160) WGMMA_OF_WIDTH(192) WGMMA_OF_WIDTH(224) WGMMA_OF_WIDTH(256)
}

#define FIRST_NAMES_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define FIRST_NAMES_64 FIRST_NAMES_32 ", %16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define OPERAND_NAMES_32 "{%16,%17,%18,%19}, %20"
#define OPERAND_NAMES_64 "{%32,%33,%34,%35}, %36"
#define HELD_WGMMA(N, DEPTH_AND_TYPES, TAIL)                                                       \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #N DEPTH_AND_TYPES " {" FIRST_NAMES_##N "}, "   \
               OPERAND_NAMES_##N ", 1, 1, 1" TAIL ";"                                              \
               : SUMS_##N("+f") : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
#define HELD_WGMMA_OF_WIDTH(N)                                                   \
  if constexpr (2 * COUNT == N) {                                                \
    if constexpr (is_same<T, float>) HELD_WGMMA(N, "k8.f32.tf32.tf32", "");      \
    else if constexpr (is_same<T, f16>) HELD_WGMMA(N, "k16.f32.f16.f16", ", 0"); \
    else HELD_WGMMA(N, "k16.f32.bf16.bf16", ", 0");                              \
  }

// sums += a . b, where each warp holds its 16 rows of `a` in registers, as for mma.sync.
template <class T, int COUNT> DEVICE void wgmma(float (&sums)[COUNT], const u32 (&a)[4], u64 b) {
  HELD_WGMMA_OF_WIDTH(32) HELD_WGMMA_OF_WIDTH(64)
}

// sums[16][8] += a[16][4] . b[8][4] in IEEE float64. Lane 4 g + t brings term t of a's rows g and g + 8, and b's row g.
DEVICE void dmma(double (&sums)[4], double upper, double lower, double b) {
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(upper), "d"(lower), "d"(b));
}

// The same over eight terms, which is a little faster. A lane brings two of them.
DEVICE void dmma(double (&sums)[4], double2 upper, double2 lower, double2 b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(upper.x), "d"(lower.x), "d"(upper.y), "d"(lower.y), "d"(b.x), "d"(b.y));
}
