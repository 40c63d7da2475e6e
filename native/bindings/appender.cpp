// A short append in one call, with the lock held: the steps of `engine/transaction.py`, for data
// that fits as it is. It declines anything else, having changed nothing.
#include "bindings/references.hpp"
#include "bindings/table.hpp"
#include "kernels/ring.hpp"

namespace relive {
namespace {

class Appender {
 public:
  // Each of `listeners` is called with the first row and the number of rows, and may raise.
  Appender(nb::handle table, nb::handle ring, nb::handle header, nb::tuple listeners)
      : table_(table), ring_(ring), words_(header), listeners_(listeners) {}

  // A private store needs none: the GIL is held, so nothing can stop the copy halfway.
  void use_journal(nb::handle rows, nb::handle slots) {
    journal_rows_ = Words(rows, 0);
    journal_slots_ = Words(slots, 2);
  }

  // The first row and the number of rows.
  nb::object append(nb::handle data, int step_axis) {
    if (ring_->counters().viewed || words_[kReplacedWord]) return nb::none();
    std::optional<MatchedRows> rows = table_->match(data, step_axis);
    if (!rows || rows->lanes != ring_->lanes()) return nb::none();
    const Table& table = table_->kernel();
    if (rows->records() * table.record_bytes() >= kLongCopyBytes) return nb::none();
    int64_t head = ring_->counters().head, count = rows->steps, first = head % ring_->period();
    bool replaces = head + count > ring_->period();
    if (journal_slots_.data) {
      if (replaces && rows->records() > table.journal_room(journal_rows_.bytes())) return nb::none();
      journal_slots_[0] = replaces;  // whether there are rows
      journal_slots_[1] = -1;        // no slots
      if (replaces) table.save(*rows, journal_rows_);
      words_[kPrioritizedWord] = 0;
    }
    if (!replaces) table.write(*rows, first * rows->lanes);
    ring_->plan(head + count, count, count);
    set_unfinished(words_.header(), kAppend);
    if (replaces) table.write(*rows, first * rows->lanes);
    ring_->publish();
    nb::tuple written = nb::make_tuple(first, count);
    for (nb::handle listener : listeners_) checked(call_python(listener.ptr(), &PyTuple_GET_ITEM(written.ptr(), 0), 2));
    wake_sleepers(&words_.header());
    set_unfinished(words_.header(), 0);
    return std::move(written);
  }

 private:
  Ref<TensorTable> table_;
  Ref<Ring> ring_;
  HeaderWords words_;
  nb::tuple listeners_;
  Words journal_rows_, journal_slots_;
};

}  // namespace

void bind_appender(nb::module_& module) {
  nb::class_<Appender>(module, "Appender")
      .def(nb::init<nb::handle, nb::handle, nb::handle, nb::tuple>())
      .def("use_journal", &Appender::use_journal)
      .def("append", &Appender::append, nb::arg().none(), nb::arg());
}

}  // namespace relive
