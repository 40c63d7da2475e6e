// Lossless coding of camera frames, whose noise leaves zstd no repeats to find. Each sample is
// predicted from its neighbours, and what is left of it from the rests of the two planes before.
//
// A coded frame is its predictor's number, two weights for each plane, and then a zstd frame for
// each byte of the rests, lowest first. zstd's own frames start with another byte.
#pragma once

#include <string>

#include "kernels/zstd_codec.hpp"

namespace relive {

struct Geometry {
  int64_t planes, height, width;
  int64_t sample_bytes;  // 1, 2 or 4; a float is taken for an integer
  bool interleaved;      // whether the planes are the last dimension

  int64_t bytes() const { return planes * height * width * sample_bytes; }
};

bool is_predicted(Span<const char> coded);
std::string encode_predicted(const Geometry& geometry, const char* frame);
// False if `coded` is damaged.
bool decode_predicted(const Geometry& geometry, Span<const char> coded, char* frame);

}  // namespace relive
