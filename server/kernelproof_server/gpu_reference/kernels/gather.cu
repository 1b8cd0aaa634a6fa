// Copies runs of elements, bit for bit.
#include "basics.cuh"

struct Problem {
  const char* from;
  char* to;
  const i64* starts;
  i64 runs, length, step, element_bytes;
};

template <class Bits> DEVICE void copy(const Problem& p, i64 from, i64 to) {
  reinterpret_cast<Bits*>(p.to)[to] = reinterpret_cast<const Bits*>(p.from)[from];
}

extern "C" __global__ void gather(const Problem p) {
  for (i64 at = thread_number(); at < p.runs * p.length; at += thread_count()) {
    i64 run = at;
    const i64 along = peel(run, p.length), from = p.starts[run] + along * p.step;
    if (p.element_bytes == 1) copy<char>(p, from, at);
    if (p.element_bytes == 2) copy<short>(p, from, at);
    if (p.element_bytes == 4) copy<int>(p, from, at);
    if (p.element_bytes == 8) copy<i64>(p, from, at);
  }
}
