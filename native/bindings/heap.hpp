// Where frames lie: runs of bytes in chunks that are cut into lines. A line counts the references
// to the frames that touch it, and is free at zero. New frames follow one another through free
// lines, so nothing ever moves, and a ring's frames are reused in the order they were evicted.
#pragma once

#include <algorithm>

#include "bindings/array.hpp"

namespace relive {

// A frame's offset and its stored length. Zero stands for a frame of zeros, which takes no room.
struct Reference {
  static constexpr int kLengthBits = 24;
  uint64_t bits = 0;

  static Reference to(int64_t offset, int64_t length) { return {uint64_t(offset) << kLengthBits | length}; }
  int64_t offset() const { return bits >> kLengthBits; }
  int64_t length() const { return bits & ((1 << kLengthBits) - 1); }
};

class Heap {
 public:
  Heap(Array<int64_t> words, Array<uint32_t> counts, std::vector<Array<uint8_t>> chunks, int64_t line)
      : word_array_(words), count_array_(counts), chunks_(std::move(chunks)), line_(line),
        words_(reinterpret_cast<Words*>(words.data())), counts_(counts.data()) {
    bool fits = line > 0 && words.nbytes() == sizeof(Words);
    for (const auto& chunk : chunks_) {
      starts_.push_back(starts_.back() + chunk.size());
      fits = fits && chunk.size() % line == 0;
    }
    if (!fits || starts_.back() / line != int64_t(counts.size()) || starts_.back() >> (64 - Reference::kLengthBits))
      throw std::invalid_argument("the frames' arrays have the wrong size");
  }

  // Null unless the frame lies within one chunk.
  char* find(Reference frame) const {
    size_t chunk = chunk_at(frame.offset());
    if (chunk == chunks_.size() || !frame.length() || frame.offset() + frame.length() > starts_[chunk + 1]) return nullptr;
    return reinterpret_cast<char*>(chunks_[chunk].data()) + (frame.offset() - starts_[chunk]);
  }

  // Whether a frame that `find` accepts stays as it is once it is counted.
  bool is_settled(Reference frame) const {
    int64_t cursor = words_->cursor, end = frame.offset() + frame.length();
    if (end > cursor && frame.offset() < lines_to(cursor) * line_) return false;
    return std::all_of(counts_ + frame.offset() / line_, counts_ + lines_to(end), [](uint32_t n) { return n; });
  }

  void count(Reference frame, int change) {
    if (!frame.bits) return;
    if (!find(frame)) throw std::invalid_argument("a record refers to a frame that is not stored");
    int64_t end = lines_to(frame.offset() + frame.length());
    words_->end = std::max(words_->end, end);
    for (int64_t line = frame.offset() / line_; line < end; ++line) {
      words_->used -= counts_[line] != 0;
      words_->used += (counts_[line] += change) != 0;
    }
  }

  // Sets every count to zero. The last line's rest is given up, as it may be half written.
  void reset() {
    words_->end = std::clamp<int64_t>(words_->end, 0, count_array_.size());
    std::fill_n(counts_, words_->end, 0);
    words_->used = words_->cursor = words_->since_wrap = 0;
  }

  // Room for `length` bytes, which the caller must count at once; zero if there is none. Lines that
  // were never used are taken only while few others are free, unless the heap `cannot_grow`.
  Reference allocate(int64_t length, bool cannot_grow) {
    Words& w = *words_;
    for (bool wrapped = false;;) {
      size_t chunk = chunk_at(w.cursor);
      int64_t first = lines_to(w.cursor), last = lines_to(w.cursor + length), slack = w.end / kSlack;
      bool worth_a_lap = w.end - w.used > slack + length / line_ && w.since_wrap >= slack * line_;
      if (!wrapped && ((last > w.end && worth_a_lap) || (chunk == chunks_.size() && cannot_grow))) {
        wrapped = true;
        w.cursor = w.since_wrap = 0;
      } else if (chunk == chunks_.size()) {
        return {};
      } else if (w.cursor + length > starts_[chunk + 1]) {
        w.cursor = starts_[chunk + 1];
      } else if (std::any_of(counts_ + first, counts_ + last, [](uint32_t n) { return n; })) {
        const uint32_t* taken = std::find_if(counts_ + first, counts_ + last, [](uint32_t n) { return n; });
        w.cursor = (std::find<const uint32_t*>(taken, counts_ + count_array_.size(), 0) - counts_) * line_;
      } else {
        w.cursor += length;
        w.since_wrap += length;
        return Reference::to(w.cursor - length, length);
      }
    }
  }

 private:
  static constexpr int64_t kSlack = 256;  // one line in this many stays free, to pay for each lap

  struct Words {
    int64_t end, used;           // lines: that were ever used, and that are now
    int64_t cursor, since_wrap;  // bytes
  };

  int64_t lines_to(int64_t offset) const { return (offset + line_ - 1) / line_; }
  size_t chunk_at(uint64_t offset) const {
    return std::upper_bound(starts_.begin(), starts_.end(), offset, std::less<uint64_t>()) - starts_.begin() - 1;
  }

  Array<int64_t> word_array_;
  Array<uint32_t> count_array_;
  std::vector<Array<uint8_t>> chunks_;
  std::vector<int64_t> starts_{0};
  int64_t line_;
  Words* words_;
  uint32_t* counts_;
};

}  // namespace relive
