// One level of a batch's descent through a sum tree. Each draw moves from `nodes[i]` to the child
// in which `targets[i]` falls, never one without mass, and its target becomes relative to it.
#pragma once

#include <algorithm>
#include <cstdint>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace relive {

constexpr int64_t kFan = 8;

struct Descent {
  const double* masses;  // of the children; a negative one counts as zero
  const double* below;   // of the grandchildren, to be prefetched
  int64_t last_child;    // a bound that matters only if the memory was damaged
  int64_t* nodes;
  double* targets;
  int64_t count;

  // `passing` has a bit for each child whose running total exceeds the target.
  [[gnu::always_inline]] void move(int64_t i, unsigned passing, unsigned positive, const double* totals) const {
    unsigned fitting = passing & positive;
    // Rounding can carry a target past the last child.
    int64_t child = __builtin_expect(fitting != 0, 1) ? __builtin_ctz(fitting) : 31 - __builtin_clz(positive | 1);
    int64_t node = nodes[i] * kFan + child;
    targets[i] -= totals[child] - masses[node];
    nodes[i] = std::min(node, last_child);
    if (below) __builtin_prefetch(below + node * kFan);
  }
};

// Both versions add in the same order, so that a seed gives the same draws on every processor.
inline void descend_plainly(Descent d) {
  for (int64_t i = 0; i < d.count; ++i) {
    double m[kFan], totals[kFan];
    for (int k = 0; k < kFan; ++k) m[k] = std::max(d.masses[d.nodes[i] * kFan + k], 0.0);
    for (int k : {0, 4}) {
      double before = k ? totals[3] : 0, pair = m[k] + m[k + 1];
      totals[k] = m[k] + before;
      totals[k + 1] = pair + before;
      totals[k + 2] = (m[k + 2] + pair) + before;
      totals[k + 3] = ((m[k + 2] + m[k + 3]) + pair) + before;
    }
    unsigned passing = 0, positive = 0;
    for (int k = 0; k < kFan; ++k) {
      passing |= unsigned{totals[k] > d.targets[i]} << k;
      positive |= unsigned{m[k] > 0} << k;
    }
    d.move(i, passing, positive, totals);
  }
}

#if defined(__x86_64__)
[[gnu::target("avx2")]] inline __m256d running_totals(__m256d masses) {
  __m256d pairs = _mm256_add_pd(masses, _mm256_unpacklo_pd(_mm256_setzero_pd(), masses));
  __m256d first_pair = _mm256_permute4x64_pd(pairs, 0b01010101);
  return _mm256_add_pd(pairs, _mm256_blend_pd(_mm256_setzero_pd(), first_pair, 0b1100));
}

[[gnu::target("avx2")]] inline unsigned exceeding(__m256d low, __m256d high, __m256d bound) {
  return _mm256_movemask_pd(_mm256_cmp_pd(low, bound, _CMP_GT_OQ)) |
         _mm256_movemask_pd(_mm256_cmp_pd(high, bound, _CMP_GT_OQ)) << 4;
}

[[gnu::target("avx2")]] inline void descend_with_avx2(Descent d) {
  for (int64_t i = 0; i < d.count; ++i) {
    const double* m = d.masses + d.nodes[i] * kFan;
    __m256d zero = _mm256_setzero_pd();
    __m256d low = _mm256_max_pd(_mm256_loadu_pd(m), zero), high = _mm256_max_pd(_mm256_loadu_pd(m + 4), zero);
    __m256d low_totals = running_totals(low);
    __m256d high_totals = _mm256_add_pd(running_totals(high), _mm256_permute4x64_pd(low_totals, 0xff));
    alignas(32) double totals[kFan];
    _mm256_store_pd(totals, low_totals);
    _mm256_store_pd(totals + 4, high_totals);
    d.move(i, exceeding(low_totals, high_totals, _mm256_set1_pd(d.targets[i])),
           exceeding(low, high, zero), totals);
  }
}
#endif

// Short batches take the plain version, so that it is in use, and tested, everywhere.
inline void descend(Descent d) {
#if defined(__x86_64__)
  if (d.count >= 8 && __builtin_cpu_supports("avx2")) return descend_with_avx2(d);
#endif
  descend_plainly(d);
}

}  // namespace relive
