// Between an image whose channels alternate, as codecs have it, and one plane for each.
#pragma once

#include <cstdint>
#include <cstring>

namespace relive {

// SSE2 has no byte shuffle, so such loops are also compiled for AVX2.
#if defined(__x86_64__) && defined(__GLIBC__)
#define RELIVE_SHUFFLES [[gnu::target_clones("avx2", "default")]]
#else
#define RELIVE_SHUFFLES
#endif

RELIVE_SHUFFLES inline void split_three(const uint8_t* __restrict row, int64_t width, uint8_t* __restrict red,
                                        uint8_t* __restrict green, uint8_t* __restrict blue) {
  for (int64_t x = 0; x < width; ++x) red[x] = row[3 * x], green[x] = row[3 * x + 1], blue[x] = row[3 * x + 2];
}

RELIVE_SHUFFLES inline void join_three(const uint8_t* red, const uint8_t* green, const uint8_t* blue, int64_t width,
                                       uint8_t* __restrict row) {
  for (int64_t x = 0; x < width; ++x) row[3 * x] = red[x], row[3 * x + 1] = green[x], row[3 * x + 2] = blue[x];
}

inline void to_planes(const uint8_t* image, int64_t stride, int64_t height, int64_t width, int64_t channels, uint8_t* planes) {
  const int64_t plane = height * width;
  for (int64_t y = 0; y < height; ++y, image += stride, planes += width) {
    if (channels == 3) split_three(image, width, planes, planes + plane, planes + 2 * plane);
    else if (channels == 1) std::memcpy(planes, image, width);
    else
      for (int64_t c = 0; c < channels; ++c)
        for (int64_t x = 0; x < width; ++x) planes[c * plane + x] = image[x * channels + c];
  }
}

}  // namespace relive
