// Teams of threads that share the cells of a window. A team's size is a power of two. Defines: THREADS.
#pragma once
#include "pool.cuh"

// A thread's seat in its team. Threads that are adjacent in a warp should read what is adjacent in memory.
struct Seat {
  int team, member, spacing;  // spacing: from one member of the team to the next, in threads
  int unit;                   // numbers the teams of the grid

  DEVICE Seat(int team, bool members_adjacent) : team(team) {
    const int team_bits = __ffs(team) - 1, teams = THREADS >> team_bits;
    spacing = members_adjacent ? 1 : teams;
    member = members_adjacent ? threadIdx.x & (team - 1) : threadIdx.x >> (__ffs(teams) - 1);
    unit = blockIdx.x * teams + (members_adjacent ? threadIdx.x >> team_bits : threadIdx.x & (teams - 1));
  }

  // Leaves the whole team's result with its first member.
  template <int N> DEVICE void merge(Partial (&pooled)[N]) const {
    __shared__ Partial handed[N][THREADS];
    for (int half = team / 2; half > 0; half /= 2) {
      if (half <= member && member < 2 * half)
#pragma unroll
        for (int j = 0; j < N; ++j) handed[j][threadIdx.x] = pooled[j];
      __syncthreads();
      if (member < half)
#pragma unroll
        for (int j = 0; j < N; ++j) pooled[j].merge(handed[j][threadIdx.x + half * spacing]);
    }
  }
};
