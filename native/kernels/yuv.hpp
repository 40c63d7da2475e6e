// Between RGB or grey and the YUV 4:2:0 of video codecs, in JPEG's full range.
// FFmpeg's own quick conversion darkens by one level, and differs between processors.
#pragma once

#include <cstdint>

namespace relive {

// Of 1 or 3 channels. Its strides are in bytes, so the channels may come first or last.
struct Picture {
  uint8_t* data;
  int64_t height, width, channels;
  int64_t row, column, channel;
};

// Each has one channel, and a column stride of 1. `u` and `v` have half the sides of `y`.
struct Yuv {
  Picture y, u, v;
};

// `yuv` has even sides. Where it is larger, the picture's edges are repeated.
void to_yuv(const Picture& picture, const Yuv& yuv);
void from_yuv(const Yuv& yuv, const Picture& picture);

// For video files in BT.601's limited range, into RGB planes. It gives just what FFmpeg's quick
// conversion does on x86, since policies are trained on those values.
void from_studio_yuv(const Yuv& yuv, const Picture& picture);

}  // namespace relive
