// Episodes whose steps are consecutive rows of one lane. Inside, a position is a step (rows
// appended before it) and a lane; the stored steps are [tail, head).
#pragma once

#include "kernels/boundaries.hpp"
#include "kernels/ring.hpp"
#include "kernels/runs.hpp"

namespace relive {

class Episodes : public Runs {
 public:
  // `ages` counts the steps of its episode that came before each slot's, evicted ones included.
  // An episode ends at the records' boundaries, or at a break in the stamps.
  Episodes(Span<int32_t> lengths, Span<uint64_t> words, Span<int32_t> ages, Span<const int64_t> counters,
           Span<const int64_t> stamps, int64_t lanes)
      : Runs(lengths, words), ages_(ages.data), stamps_(stamps.data),
        ring_(reinterpret_cast<const Counters*>(counters.data)), rows_(stamps.size), lanes_(lanes) {
    if (lanes < 1 || rows_ * lanes != capacity_ || ages.size != lengths.size || counters.bytes() != sizeof(Counters))
      throw std::invalid_argument("the episode arrays have the wrong size");
  }

  // These two return whether they ended an episode only because its writer changed.
  bool rebuild(const Boundaries& boundaries) {
    clear(ring_->touched * lanes_);
    return index_from(boundaries, tail(), /*evicting=*/false);
  }

  bool appended(const Boundaries& boundaries, int64_t rows) {
    if (rows >= rows_ || rows > ring_->head) return rebuild(boundaries);
    return index_from(boundaries, ring_->head - rows, /*evicting=*/true);
  }

  // Whether the index still says what the records do about where these slots' episodes start.
  bool agrees(const Boundaries& boundaries, SlotSpan slots) const {
    int64_t oldest = oldest_row();
    for (int64_t slot : stored(slots))
      if (int64_t row = quotient(slot, lanes_); row != oldest && starts(boundaries, row, slot) != (ages_[slot] == 0)) return false;
    return true;
  }

  // Whether these slots were stored when the index was last brought up to date.
  bool covers(SlotSpan slots) const {
    for (int64_t slot : stored(slots))
      if (Slice rest = rest_from(slot); lengths_[rest.first] <= rest.offset) return false;
    return true;
  }

  // How many stored steps of its episode come before each slot's, and how many after.
  void around(SlotSpan slots, int64_t* before, int64_t* after) const {
    for (int64_t slot : stored(slots)) __builtin_prefetch(ages_ + slot);
    for (int64_t i = 0; i < slots.size; ++i) {
      Slice rest = rest_from(slots[i]);
      before[i] = rest.offset;
      after[i] = rest.steps - 1;
    }
  }

  std::vector<Slice> starting_at(SlotSpan slots, int64_t steps) const {
    for (int64_t slot : stored(slots)) __builtin_prefetch(ages_ + slot);
    std::vector<Slice> slices;
    slices.reserve(slots.size);
    for (int64_t slot : slots) {
      slices.push_back(rest_from(slot));
      slices.back().steps = std::clamp<int64_t>(steps, 1, slices.back().steps);
    }
    return slices;
  }

  // How many stored steps its episode has from `slot` on. Neither of these checks the slot.
  int64_t steps_from(int64_t slot) const { return rest_from(slot).steps; }
  [[gnu::always_inline]] void prefetch(int64_t slot) const { __builtin_prefetch(ages_ + slot); }

  // For the slots from `begin` on, whether a slice of `steps` may start there: with `kept` steps
  // left of the episode, or unless `strict` at the start of one that is too short.
  void may_start(int64_t begin, int64_t steps, int64_t kept, bool strict, Span<char> allowed) const {
    int64_t end = begin + allowed.size;
    if (begin < 0 || end > (ring_->head - tail()) * lanes_) throw std::out_of_range("slots outside the ring");
    for (int64_t slot = begin; slot < end; ++slot) {
      Slice rest = rest_from(slot);
      int64_t length = rest.offset + rest.steps;
      allowed[slot - begin] = rest.steps >= std::min(kept, length) && (length >= steps || !strict);
    }
  }

  // Up to `count` whole windows, oldest first, from the step that `cursors` holds for each
  // lane, which moves past them. With a count of 0 it only moves past what was evicted.
  std::vector<Slice> take_windows(Span<int64_t> cursors, int64_t steps, int64_t count) const {
    require(cursors.size == lanes_ && steps >= 1, "expected a cursor per lane");
    std::vector<Slice> slices;
    for (;;) {
      int64_t oldest = -1;
      for (int64_t lane = 0; lane < lanes_; ++lane)
        if (reach_window(cursors[lane], lane, steps) && (oldest < 0 || cursors[lane] < cursors[oldest])) oldest = lane;
      if (oldest < 0 || static_cast<int64_t>(slices.size()) >= count) return slices;
      slices.push_back(rest_from(slot_of(cursors[oldest], oldest)));
      slices.back().steps = steps;
      cursors[oldest] += steps;
    }
  }

  void walk(const Slice& slice, int64_t* slots) const final {
    for (int64_t k = 0; k < slice.steps; ++k) slots[k] = moved(slice.first, slice.offset + k);
  }

  int64_t rows() const { return rows_; }

  // The slot `steps` steps on in the same lane, for less than a lap either way.
  int64_t moved(int64_t slot, int64_t steps) const {
    slot += steps * lanes_;
    return slot < 0 ? slot + capacity_ : slot >= capacity_ ? slot - capacity_ : slot;
  }

  // Throws unless they are.
  SlotSpan stored(SlotSpan slots) const {
    check_slots(slots, (ring_->head - tail()) * lanes_);
    return slots;
  }

 private:
  int64_t tail() const { return std::max<int64_t>(ring_->head - rows_, 0); }
  int64_t oldest_row() const { return ring_->head > rows_ ? ring_->head - quotient(ring_->head, rows_) * rows_ : 0; }
  int64_t slot_of(int64_t step, int64_t lane) const { return step % rows_ * lanes_ + lane; }

  bool starts(const Boundaries& boundaries, int64_t row, int64_t slot) const {
    return stamps_[row] & kBreak || boundaries.between(moved(slot, -1), slot);
  }

  // From `slot` to the end of its episode.
  Slice rest_from(int64_t slot) const {
    int64_t older = quotient(slot, lanes_) - oldest_row();
    int64_t offset = std::clamp<int64_t>(ages_[slot], 0, older < 0 ? older + rows_ : older);
    int64_t first = moved(slot, -offset);
    return {first, offset, std::clamp<int64_t>(lengths_[first] - offset, 1, rows_ - offset)};
  }

  bool index_from(const Boundaries& boundaries, int64_t begin, bool evicting) {
    bool was_cut = false;
    for (int64_t step = begin, row = rows_ ? begin % rows_ : 0; step < ring_->head && rows_; ++step) {
      int64_t older = evicting ? std::min(step, rows_ - 1) : step - begin;
      for (int64_t slot = row * lanes_; slot < (row + 1) * lanes_; ++slot) {
        if (int32_t length = lengths_[slot]; evicting && step >= rows_) {
          set_length(slot, 0);
          if (length > 1) set_length(moved(slot, 1), length - 1);
        }
        bool is_first = older == 0 || starts(boundaries, row, slot);
        if (is_first && older) was_cut |= !boundaries.between(moved(slot, -1), slot);
        ages_[slot] = is_first ? 0 : std::clamp(ages_[moved(slot, -1)], 0, INT32_MAX - 1) + 1;
        int64_t offset = std::min<int64_t>(ages_[slot], older);
        set_length(moved(slot, -offset), static_cast<int32_t>(offset + 1));
      }
      if (++row == rows_) row = 0;
    }
    return was_cut;
  }

  // Moves `cursor` to where the lane's next window starts, and tells whether that is whole yet.
  bool reach_window(int64_t& cursor, int64_t lane, int64_t steps) const {
    cursor = std::min(cursor, ring_->head);
    if (cursor < tail()) {  // what is left of an evicted window is skipped too
      int64_t slot = slot_of(tail(), lane);
      cursor = tail() + std::min((steps - ages_[slot] % steps) % steps, rest_from(slot).steps);
    }
    while (cursor < ring_->head) {
      int64_t left = rest_from(slot_of(cursor, lane)).steps;
      if (left >= steps || cursor + left == ring_->head) return left >= steps;
      cursor += left;
    }
    return false;
  }

  int32_t* ages_;
  const int64_t* stamps_;
  const Counters* ring_;
  int64_t rows_, lanes_;
};

}  // namespace relive
