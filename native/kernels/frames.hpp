// Frames of one size: finding the distinct ones of a write, compressing them, and decoding them.
// A stored frame of its full length is not compressed.
#pragma once

#include "kernels/heap.hpp"
#include "kernels/prediction.hpp"

namespace relive {

// zstd with a dictionary, which suits renders; or prediction, which suits cameras.
struct Lossless {
  Zstd zstd;
  Geometry geometry;

  // Empty if the frame does not shrink. `scratch` has a frame's size.
  std::string encode(Span<const char> frame, bool may_predict, Span<char> scratch) const;
  // False if `coded` is damaged.
  bool decode(Span<const char> coded, Span<char> frame) const;
};

// Fills `blobs` with the frames of `arrays`, which are borrowed and in stacks of `depth`.
void split_frames(const std::vector<Span<const char>>& arrays, int64_t frame_bytes, int64_t depth, Blobs& blobs);

// Needs no lock: `heap`, which may be null, only saves work on the frames that it seems to have.
void compress_frames(Blobs& blobs, const Lossless& codec, bool may_predict, const Heap* heap, int64_t threads);

struct FrameTask {
  Reference frame;
  char* output;
};

// In the output, the frames of a stack alternate every `run` bytes.
struct StackLayout {
  int64_t frame_bytes, depth, run;
};

// `tasks` are sorted by frame, and one that recurs is decoded once. Throws if one is damaged.
void decode_frames(const Heap& heap, const Lossless* codec, Span<const FrameTask> tasks, StackLayout layout, int64_t threads);

}  // namespace relive
