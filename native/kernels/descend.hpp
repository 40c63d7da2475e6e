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

// Rounding can carry a target into a child without mass, or past the last one.
[[gnu::cold]] inline int64_t despite_rounding(const double* children, unsigned passing) {
  unsigned positive = 0;
  for (int k = 0; k < kFan; ++k) positive |= unsigned{children[k] > 0} << k;
  return passing & positive ? __builtin_ctz(passing & positive) : 31 - __builtin_clz(positive | 1);
}

struct Descent {
  const double* masses;  // of the children; a negative one counts as zero
  const double* below;   // of the grandchildren, to be prefetched
  int64_t last_child;    // a bound that matters only if the memory was damaged
  int64_t* nodes;
  double* targets;
  int64_t count;

  // `passing` has a bit for each child whose running total exceeds the target.
  [[gnu::always_inline]] void move(int64_t i, unsigned passing, const double* totals) const {
    const double* children = masses + nodes[i] * kFan;
    int64_t child = __builtin_ctz(passing | 1 << (kFan - 1));
    if (__builtin_expect(!(children[child] > 0), 0)) child = despite_rounding(children, passing);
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
    unsigned passing = 0;
    for (int k = 0; k < kFan; ++k) passing |= unsigned{totals[k] > d.targets[i]} << k;
    d.move(i, passing, totals);
  }
}

#if defined(__x86_64__)
[[gnu::target("avx2")]] inline __m256d running_totals(__m256d masses) {
  __m256d pairs = _mm256_add_pd(masses, _mm256_unpacklo_pd(_mm256_setzero_pd(), masses));
  __m256d seconds = _mm256_unpackhi_pd(pairs, pairs);
  return _mm256_add_pd(pairs, _mm256_permute2f128_pd(seconds, seconds, 0x08));  // zeros, then the first pair
}

[[gnu::target("avx2")]] inline void store_totals(const double* masses, double* totals) {
  __m256d zero = _mm256_setzero_pd();
  __m256d low = running_totals(_mm256_max_pd(_mm256_loadu_pd(masses), zero));
  __m256d high = running_totals(_mm256_max_pd(_mm256_loadu_pd(masses + 4), zero));
  _mm256_store_pd(totals, low);
  _mm256_store_pd(totals + 4, _mm256_add_pd(high, _mm256_permute4x64_pd(low, 0xff)));
}

[[gnu::target("avx2")]] inline unsigned exceeding(const double* totals, double target) {
  __m256d bound = _mm256_set1_pd(target);
  return _mm256_movemask_pd(_mm256_cmp_pd(_mm256_load_pd(totals), bound, _CMP_GT_OQ)) |
         _mm256_movemask_pd(_mm256_cmp_pd(_mm256_load_pd(totals + 4), bound, _CMP_GT_OQ)) << 4;
}

[[gnu::target("avx2")]] inline void descend_with_avx2(Descent d) {
  constexpr int64_t kShared = 64;
  alignas(32) double totals[kShared][kFan];
  // Near the root, many draws pass through each of a few nodes.
  if (int64_t parents = d.last_child / kFan + 1; parents <= std::min(kShared, d.count / 2)) {
    for (int64_t node = 0; node < parents; ++node) store_totals(d.masses + node * kFan, totals[node]);
    d.below = nullptr;
    for (int64_t i = 0; i < d.count; ++i) d.move(i, exceeding(totals[d.nodes[i]], d.targets[i]), totals[d.nodes[i]]);
    return;
  }
  for (int64_t i = 0; i < d.count; ++i) {
    store_totals(d.masses + d.nodes[i] * kFan, totals[0]);
    d.move(i, exceeding(totals[0], d.targets[i]), totals[0]);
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
