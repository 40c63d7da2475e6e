// A run is the stored steps of one episode, known by the slot of its first step. This file has
// what every index of runs shares: finding those that are long enough, and cutting slices of them.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/random.hpp"
#include "kernels/span.hpp"

namespace relive {

// A set of slots that finds its k-th member in slot order, whatever order they joined in: a
// bitmap, and a Fenwick tree over the counts of its blocks.
class SlotSet {
 public:
  SlotSet(uint64_t* words, int64_t slots) : blocks_(blocks(slots)), counts_(words), bits_(words + blocks_ + 1) {}
  static int64_t size(int64_t slots) { return blocks(slots) * (kBlockWords + 1) + 1; }

  int64_t count() const { return counts_[0]; }
  void clear() { std::fill_n(counts_, blocks_ * (kBlockWords + 1) + 1, 0); }

  void set(int64_t slot, bool member) {
    uint64_t bit = uint64_t{1} << slot % 64;
    if (member == bool(bits_[slot / 64] & bit)) return;
    bits_[slot / 64] ^= bit;
    counts_[0] += member ? 1 : -1;
    for (int64_t node = slot / (64 * kBlockWords) + 1; node <= blocks_; node += node & -node)
      counts_[node] += member ? 1 : -1;
  }

  int64_t member(uint64_t rank) const {
    int64_t block = 0;
    for (int64_t step = int64_t{1} << (63 - __builtin_clzll(blocks_)); step; step /= 2)
      if (block + step < blocks_ && counts_[block + step] <= rank) rank -= counts_[block += step];
    for (int64_t word = block * kBlockWords; word < (block + 1) * kBlockWords; ++word)
      for (uint64_t bits = bits_[word]; bits; bits &= bits - 1)
        if (rank-- == 0) return word * 64 + __builtin_ctzll(bits);
    throw std::out_of_range("there are fewer episodes than that");
  }

 private:
  static constexpr int64_t kBlockWords = 2;
  static int64_t blocks(int64_t slots) { return slots / (64 * kBlockWords) + 1; }

  int64_t blocks_;
  uint64_t *counts_, *bits_;
};

// `steps` steps of the run at `first`, from its `offset`th on.
struct Slice {
  int64_t first, offset, steps;
};

// Slices end to end: their slots, and which are the first, the last and a real step of their slice.
struct Layout {
  int64_t* slots;
  char *starts, *ends, *real;
};

class Runs {
 public:
  // `lengths` is non-zero at each run's first slot. `words` holds the least length that counts
  // as long enough, the number of windows of that length, then the set of such runs.
  Runs(Span<int32_t> lengths, Span<uint64_t> words)
      : capacity_(lengths.size), lengths_(lengths.data), least_(words.data), windows_(words.data + 1),
        long_runs_(words.data + 2, capacity_) {
    if (words.size != size(capacity_) || capacity_ > INT32_MAX)
      throw std::invalid_argument("an episode index holds at most 2^31 - 1 records");
  }
  virtual ~Runs() = default;
  static int64_t size(int64_t slots) { return 2 + SlotSet::size(slots); }

  int64_t capacity() const { return capacity_; }
  int64_t least() const { return *least_; }
  int64_t count() const { return long_runs_.count(); }
  int64_t windows() const { return *windows_; }

  void set_least(int64_t least, int64_t stored) {
    *least_ = least;
    clear(0);
    for (int64_t slot = 0; slot < std::min(stored, capacity_); ++slot)
      if (lengths_[slot]) set_length(slot, std::exchange(lengths_[slot], 0));
  }

  // A slice of each long run of the given ranks, starting anywhere that leaves at most `lost`
  // steps hanging over the run's start, and at least `kept` inside its end.
  std::vector<Slice> draw(Span<const int64_t> ranks, int64_t steps, int64_t lost, int64_t kept, uint64_t seed) const {
    if (steps < 1 || lost < 0 || kept < 1) throw std::invalid_argument("a slice needs a step");
    Random random(mix(seed));  // the ranks may have come from the same seed
    std::vector<Slice> slices;
    check_slots(ranks, count());
    slices.reserve(ranks.size);
    for (int64_t rank : ranks) {
      int64_t first = long_runs_.member(rank), length = lengths_[first], fitting = std::min(steps, length);
      int64_t earliest = -std::min(lost, fitting - 1), latest = length - std::min(kept, fitting);
      int64_t start = earliest + random.below(latest - earliest + 1), offset = std::max<int64_t>(start, 0);
      slices.push_back({first, offset, std::min(start + fitting, length) - offset});
    }
    return slices;
  }

  // How many steps `lay_out` gives.
  static int64_t steps_in(Span<const Slice> slices, int64_t padded) {
    int64_t total = 0;
    for (const Slice& slice : slices)
      if (__builtin_add_overflow(total, std::max(slice.steps, padded), &total)) total = INT64_MAX;
    return total;
  }

  // Slices shorter than `padded` repeat their last slot.
  void lay_out(Span<const Slice> slices, int64_t padded, Layout layout) const {
    int64_t at = 0;
    for (const Slice& slice : slices) {
      walk(slice, layout.slots + at);
      for (int64_t k = 0; k < std::max(slice.steps, padded); ++k, ++at) {
        if (k >= slice.steps) layout.slots[at] = layout.slots[at - 1];
        layout.starts[at] = k == 0;
        layout.ends[at] = k == slice.steps - 1;
        layout.real[at] = k < slice.steps;
      }
    }
  }

 protected:
  virtual void walk(const Slice& slice, int64_t* slots) const = 0;

  void set_length(int64_t first, int32_t length) {
    *windows_ += windows_in(length) - windows_in(std::exchange(lengths_[first], length));
    long_runs_.set(first, *least_ && static_cast<uint64_t>(length) >= *least_);
  }

  void clear(int64_t touched) {
    std::fill_n(lengths_, std::clamp<int64_t>(touched, 0, capacity_), 0);
    *windows_ = 0;
    long_runs_.clear();
  }

  int64_t capacity_;
  int32_t* lengths_;

 private:
  uint64_t windows_in(uint64_t length) const { return *least_ && length >= *least_ ? length - *least_ + 1 : 0; }

  uint64_t* least_;  // 0 until somebody asks for long runs
  uint64_t* windows_;
  SlotSet long_runs_;
};

}  // namespace relive
