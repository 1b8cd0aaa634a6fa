// Copies chosen elements, bit for bit.
#include "basics.cuh"

struct Problem {
  const char* from;
  char* to;
  const i64* offsets;
  i64 count, element_bytes;
};

extern "C" __global__ void gather(const Problem p) {
  for (i64 at = thread_number(); at < p.count; at += thread_count()) {
    const char* element = p.from + p.offsets[at] * p.element_bytes;
    for (i64 byte = 0; byte < p.element_bytes; ++byte) p.to[at * p.element_bytes + byte] = element[byte];
  }
}
