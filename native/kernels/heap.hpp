// Reference-counted runs of bytes, in chunks that are cut into lines. A line counts the references
// to the values that touch it, and is free at zero. New values follow one another through free
// lines, so nothing ever moves, and a ring's values are reused in the order they were evicted.
//
// A value that recurs, such as a prompt, outlives its neighbours. Many of those would cut the free
// lines into short runs, so a heap that mixes both sorts sets aside a block at a time for them.
//
// In a heap of chains, such as the packets of a video, each value starts with the reference to the
// one before it, or zero. Counting a reference counts all the values that it leads to.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "kernels/span.hpp"

namespace relive {

// A value's offset and its stored length. Zero stands for zeros, which take no room.
struct Reference {
  static constexpr int kLengthBits = 24;
  uint64_t bits = 0;

  static Reference to(int64_t offset, int64_t length) { return {uint64_t(offset) << kLengthBits | length}; }
  int64_t offset() const { return bits >> kLengthBits; }
  int64_t length() const { return bits & ((1 << kLengthBits) - 1); }
};

// The values of one write, before any is stored.
struct Blobs {
  static constexpr uint64_t kUnique = 0;  // as a fingerprint: no equal value is looked for

  struct Blob {
    uint64_t fingerprint;  // only a hint, since bytes are always compared
    Span<const char> source;
    std::string encoded;  // stored in place of the source, unless it is empty

    Span<const char> bytes() const { return encoded.empty() ? source : Span<const char>(encoded); }
  };
  std::vector<Blob> distinct;
  std::vector<int64_t> choices;  // for each value, its number in `distinct`, or -1 for zeros
};

class Heap {
 public:
  // `recent` holds pairs of (fingerprint, reference), two to a set with the latest first. With a
  // fifth of the `words`, it sets blocks aside.
  Heap(Span<int64_t> words, Span<uint32_t> counts, std::vector<Span<char>> chunks, int64_t line, Span<uint64_t> recent,
       bool of_chains);

  int64_t line() const { return line_; }
  // Null unless the value lies within one chunk.
  char* find(Reference value) const;
  // What was lately stored with this fingerprint, or zeros. The bytes there may be others by now.
  std::array<Reference, 2> recall(uint64_t fingerprint) const;

  void count(Reference value, int change);
  // Sets every count to zero. The last line's rest is given up, as it may be half written.
  void reset();
  // A copy of `bytes`, counted once; zero if there is no room. Lines that were never used are taken
  // only while few others are free, unless the heap `cannot_grow`.
  Reference add(Span<const char> bytes, bool cannot_grow);
  // Adds the blobs that are not here, and sets each choice's reference, counted once. Returns 0; or
  // if there is no room, the bytes of the new blobs, and the counts are as they were.
  int64_t store(const Blobs& blobs, bool cannot_grow, Reference* references);

  // Stores a chain of `parts`, and counts its last once. `references` are where each part was last
  // stored, if anywhere, and get where it is now. False if there is no room; the counts are as they were.
  bool store_chain(const std::vector<Span<const char>>& parts, bool cannot_grow, Reference* references);
  // The parts that lead to `last`, from the first on, without their leading references.
  std::vector<std::pair<Reference, Span<const char>>> chain(Reference last) const;

 private:
  static constexpr int kLongestChain = 256;  // so that a damaged one cannot be endless
  static constexpr int64_t kSlack = 256;  // one line in this many stays free, to pay for each lap
  static constexpr int64_t kBlocks = 64, kLargestBlock = 1 << 20;

  struct Words {
    int64_t end, used;           // lines: that were ever used, and that are now
    int64_t cursor, since_wrap;  // bytes
  };

  Reference allocate(int64_t length, bool cannot_grow);
  Reference add_to_block(Span<const char> bytes, bool cannot_grow);
  void set_block(Reference block);
  void count_one(Reference value, int change);
  bool keeps(Reference value, Span<const char> bytes) const;
  Reference find_equal(const Blobs::Blob& blob) const;
  void remember(uint64_t fingerprint, Reference value);
  uint64_t* set_of(uint64_t fingerprint) const { return recent_.data + fingerprint % (recent_.size / 4) * 4; }
  int64_t lines_to(int64_t offset) const { return (offset + line_ - 1) / line_; }
  size_t chunk_at(uint64_t offset) const;

  Words* words_;
  Reference* block_;  // what is left of the block, which is counted like a value; or null
  Span<uint32_t> counts_;
  std::vector<Span<char>> chunks_;
  std::vector<int64_t> starts_{0};
  int64_t line_;
  Span<uint64_t> recent_;
  bool of_chains_;
};

}  // namespace relive
