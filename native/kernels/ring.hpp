// The ring's counters and stamps, whose layout `engine/ring.py` names.
#pragma once

#include <algorithm>

#include "kernels/span.hpp"

namespace relive {

struct Counters {
  int64_t head, written, touched, edits, clears, viewed, writer, many_writers;
  int64_t appended, next_head, next_written, next_writer, next_breaks;  // the write under way
};

// A row's stamp is its generation plus one, so that untouched memory means "never written". This
// bit says that the row does not continue the one before, because another writer appended it.
constexpr int64_t kBreak = int64_t{1} << 62;

// Many processors divide 32-bit numbers several times as fast as 64-bit ones.
inline int64_t quotient(int64_t number, int64_t divisor) {
  if (divisor == 1) return number;
  return (number | divisor) >> 32 ? number / divisor : static_cast<uint32_t>(number) / static_cast<uint32_t>(divisor);
}

// The name that this thread's writes go by. Zero asks for a fresh one, which nobody else has.
void name_writer(int64_t name);
int64_t this_writer();

class Ring {
 public:
  Ring(Span<int64_t> counters, Span<int64_t> stamps, int64_t lanes, int64_t period);

  const Counters& counters() const { return *counters_; }
  int64_t lanes() const { return lanes_; }
  int64_t period() const { return period_; }
  int64_t stored() const { return std::min(counters_->head, period_) * lanes_; }

  // Notes what a write is going to make of the ring.
  void plan(int64_t head, int64_t writes, int64_t appended);
  int64_t first_appended() const { return (counters_->next_head - counters_->appended) % period_; }
  // Carries out the plan. Repeating it only advances the appended rows' stamps once more.
  void publish();

  // Calls `visit(begin, end)` for each range of stored slots among `steps` rows from that of `step`.
  template <class Visit>
  void each_stored_range(int64_t step, int64_t steps, Visit visit) const {
    int64_t length = std::min(counters_->head, period_), begin = steps < period_ ? step % period_ : 0;
    if (begin < 0) begin += period_;
    int64_t end = begin + std::min(steps, period_), wrapped = std::min(end - period_, length);
    if (begin < std::min(end, length)) visit(begin * lanes_, std::min(end, length) * lanes_);
    if (wrapped > 0) visit(0, wrapped * lanes_);
  }

  // A negative slot has generation -1.
  void generations(SlotSpan slots, int64_t* generations) const;
  [[gnu::always_inline]] void prefetch_generations(SlotSpan slots) const {
    for (int64_t slot : slots) __builtin_prefetch(stamps_.data + quotient(slot, lanes_));
  }
  // Puts -1 in place of each slot whose record is no longer of the expected generation.
  void drop_replaced(Span<int64_t> slots, Span<const int64_t> expected) const;

 private:
  int64_t generation(int64_t slot) const { return slot < 0 ? -1 : (stamps_[quotient(slot, lanes_)] & ~kBreak) - 1; }

  Counters* counters_;
  Span<int64_t> stamps_;
  int64_t lanes_, period_;
};

}  // namespace relive
