// Copying records, small and large.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace relive {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kColdCopyBytes = 4096;

// A fixed number of hints, as a branch on each record's alignment costs more than a repeated hint.
// Inlined by force: GCC deletes calls to a function that only prefetches.
[[gnu::always_inline]] inline void prefetch(const char* record, int64_t bytes) {
  for (int64_t offset = 0; offset < bytes - 1; offset += kCacheLine) __builtin_prefetch(record + offset);
  __builtin_prefetch(record + bytes - 1);
}

// Calls `loop` with a function that copies `bytes` bytes. Small records dominate, and two
// overlapping moves of a fixed width beat a call to memcpy several times over.
template <int64_t kBytes = 1, class Loop>
void with_copier(int64_t bytes, Loop&& loop) {
  if constexpr (kBytes > 128) {
    loop([bytes](char* to, const char* from) { std::memcpy(to, from, bytes); });
  } else if (constexpr int64_t kTail = std::min<int64_t>(kBytes, 16); bytes >= kBytes + kTail) {
    with_copier<kBytes + kTail>(bytes, loop);
  } else if (bytes == kBytes) {
    loop([](char* to, const char* from) { std::memcpy(to, from, kBytes); });
  } else if (bytes > 0) {
    loop([tail = bytes - kTail](char* to, const char* from) {
      std::memcpy(to, from, kBytes);
      std::memcpy(to + tail, from + tail, kTail);
    });
  }
}

// For a large record that is in no cache, one core's rate is set by how many misses it has under
// way. Each loop below is the fastest that was measured on its kind of processor.

// For Intel's. On AMD's it has half of memcpy's rate.
inline void copy_in_four_streams(char* to, const char* from, int64_t bytes) {
  constexpr int64_t kStreams = 4, kAhead = 512;
  int64_t part = bytes / (kStreams * kCacheLine) * kCacheLine;
  for (int64_t step = 0; step < part; step += kCacheLine) {
    for (int64_t stream = 0; stream < kStreams; ++stream) {
      int64_t at = stream * part + step;
      __builtin_prefetch(from + at + kAhead, 0, 2);
      __builtin_prefetch(to + at + kAhead, 1, 2);
      std::memcpy(to + at, from + at, kCacheLine);
    }
  }
  std::memcpy(to + kStreams * part, from + kStreams * part, bytes - kStreams * part);
}

// The hints run on into the next record, so that the stream does not stall where it jumps.
// Moving a line at once, and not in four parts, leaves room for more misses.
#if defined(__x86_64__)
[[gnu::target("avx512f")]]
#endif
inline void copy_in_one_stream(char* to, const char* from, int64_t bytes, const char* next) {
  typedef int64_t Line __attribute__((vector_size(kCacheLine), aligned(1), may_alias));
  int64_t ahead = std::min<int64_t>(bytes, 6 << 10), at = 0;
  for (; at + kCacheLine <= bytes; at += kCacheLine) {
    __builtin_prefetch(at + ahead < bytes ? from + at + ahead : next + (at + ahead - bytes), 0, 2);
    *reinterpret_cast<Line*>(to + at) = *reinterpret_cast<const Line*>(from + at);
  }
  std::memcpy(to + at, from + at, bytes - at);
}

// For AMD's before Zen 4, which lack AVX-512. The hints cover the stall at the next record's start.
inline void copy_with_memcpy(char* to, const char* from, int64_t bytes, const char* next) {
  prefetch(next, std::min<int64_t>(bytes, 512));
  std::memcpy(to, from, bytes);
}

// `next` is the record that will be copied after this one, or any record.
inline void copy_cold(char* to, const char* from, int64_t bytes, const char* next) {
#if defined(__x86_64__)
  if (__builtin_cpu_is("intel")) return copy_in_four_streams(to, from, bytes);
  if (!__builtin_cpu_supports("avx512f")) return copy_with_memcpy(to, from, bytes, next);
#endif
  copy_in_one_stream(to, from, bytes, next);
}

}  // namespace relive
