// 16-bit floats to float32, which is exact. `bytes` counts the input, and nothing need be aligned.
#pragma once

#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace relive {

template <class Convert>
[[gnu::always_inline]] inline void widen_each(char* __restrict to, const char* __restrict from, int64_t bytes,
                                              Convert convert) {
  for (int64_t i = 0; i < bytes / 2; ++i) {
    uint16_t narrow;
    std::memcpy(&narrow, from + 2 * i, 2);
    uint32_t wide = convert(uint32_t{narrow});
    std::memcpy(to + 4 * i, &wide, 4);
  }
}

inline void widen_bfloat16(char* to, const char* from, int64_t bytes) {
  widen_each(to, from, bytes, [](uint32_t bits) { return bits << 16; });
}

inline uint32_t float16_bits_as_float32(uint32_t bits) {
  uint32_t sign = (bits & 0x8000) << 16, rest = bits & 0x7fff;
  if (rest > 0x7c00) return sign | 0x7fc00000 | rest << 13;  // a NaN comes out quiet, as in hardware
  if (rest == 0x7c00) return sign | 0x7f800000;
  if (rest >= 0x400) return sign | ((rest << 13) + ((127 - 15) << 23));
  float subnormal = static_cast<float>(rest) * 0x1p-24f;
  std::memcpy(&rest, &subnormal, 4);
  return sign | rest;
}

#if defined(__x86_64__)
// For at least 8 values. The last step overlaps the one before.
[[gnu::target("avx2,f16c")]] inline void widen_float16_with_f16c(char* to, const char* from, int64_t bytes) {
  for (int64_t next = 0; next < bytes; next += 16) {
    int64_t at = next < bytes - 16 ? next : bytes - 16;
    __m128i narrow = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at));
    _mm256_storeu_ps(reinterpret_cast<float*>(to + 2 * at), _mm256_cvtph_ps(narrow));
  }
}
#endif

inline void widen_float16(char* to, const char* from, int64_t bytes) {
#if defined(__x86_64__)
  // Every processor with AVX2 has F16C.
  if (bytes >= 16 && __builtin_cpu_supports("avx2")) return widen_float16_with_f16c(to, from, bytes);
#endif
  widen_each(to, from, bytes, float16_bits_as_float32);
}

}  // namespace relive
