#include "kernels/ring.hpp"

#include <random>

namespace relive {
namespace {

// As in `engine/ring.py`.
constexpr int64_t kNobody = -1, kInterleaved = 1, kTakingTurns = 2;

thread_local int64_t writer_name = 0;

}  // namespace

int64_t this_writer() {
  while (writer_name == 0) {
    std::random_device device;
    writer_name = static_cast<int64_t>((uint64_t{device()} << 32 | device()) >> 2);
  }
  return writer_name;
}

void name_writer(int64_t name) { writer_name = name; }

Ring::Ring(Span<int64_t> counters, Span<int64_t> stamps, int64_t lanes, int64_t period)
    : counters_(reinterpret_cast<Counters*>(counters.data)), stamps_(stamps), lanes_(lanes), period_(period) {
  require(lanes > 0 && period > 0 && counters.bytes() == sizeof(Counters), "not a ring");
}

void Ring::plan(int64_t head, int64_t writes, int64_t appended) {
  Counters& c = *counters_;
  c.next_head = head;
  c.next_written = c.written + writes;
  c.appended = appended;
  c.next_writer = appended ? this_writer() : head ? c.writer : 0;
  bool changes = appended && c.writer && c.writer != c.next_writer;
  bool may_go_on = c.writer != kNobody && c.many_writers != kInterleaved;
  c.next_breaks = !changes ? 0 : may_go_on ? kTakingTurns : kInterleaved;
}

void Ring::publish() {
  Counters& c = *counters_;
  int64_t first = first_appended(), count = c.appended, rows = stamps_.size;
  require(count == 0 || (first >= 0 && first < rows), "the cursor is outside the ring");
  for (int64_t run; count > 0; count -= run, first = 0) {
    run = std::min(count, rows - first);
    for (int64_t row = first; row < first + run; ++row) stamps_[row] = (stamps_[row] & ~kBreak) + 1;
  }
  // The next write is probably as long as this one, and its stamps were last used a lap ago.
  for (int64_t row = 0, next = c.next_head % period_; row < std::min<int64_t>(c.appended, 256); row += 8)
    if (next + row < rows) __builtin_prefetch(&stamps_[next + row], 1);
  if (c.next_breaks && c.appended <= rows) stamps_[first_appended()] |= kBreak;
  if (c.next_breaks) c.many_writers = kInterleaved;  // until the records show otherwise
  c.writer = c.next_writer;
  c.touched = std::max(c.touched, std::min(c.next_head, period_));
  c.head = c.next_head;
  c.written = c.next_written;
}

void Ring::generations(SlotSpan slots, int64_t* generations) const {
  check_slots(slots, stamps_.size * lanes_, /*skipped=*/true);
  for (int64_t i = 0; i < slots.size; ++i) generations[i] = generation(slots[i]);
}

void Ring::drop_replaced(Span<int64_t> slots, Span<const int64_t> expected) const {
  check_slots(slots, stamps_.size * lanes_, /*skipped=*/true);
  require(expected.size == slots.size, "expected one generation per index");
  for (int64_t i = 0; i < slots.size; ++i) slots[i] = generation(slots[i]) == expected[i] ? slots[i] : -1;
}

}  // namespace relive
