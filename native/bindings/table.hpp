// `_native.Table`: a schema's tensors, which it matches input to, writes and reads.
#pragma once

#include <optional>

#include "bindings/paging.hpp"
#include "bindings/pattern.hpp"

namespace relive {

class TensorTable {
 public:
  // `lanes` is 0 when input has no lane dimension. Columns that users own are `movable`: torch
  // may put their values elsewhere at any time.
  TensorTable(nb::list tensors, const std::vector<bool>& optional, int64_t lanes, bool movable, bool on_disk,
              Pattern pattern);

  // From now on, a column of 16-bit floats is read as float32.
  void widen(size_t column);
  // From now on, reading `column` gives values like those of `like`, from where `indirection` says.
  void redirect(size_t column, size_t like, nb::object indirection);

  // Rows for `data` if it fits as it is. `step_axis` is -1 for a single step.
  std::optional<MatchedRows> match(nb::handle data, int step_axis);
  // Rows from one `[records, *shape]` array per column. None stands for zeros, or in a `patch`
  // for the values already there.
  std::optional<MatchedRows> match_fields(nb::list fields, int64_t records, bool patch);

  // A tensor of `values`, one for each record, if each fits the column as it is. Else None.
  nb::object stack(nb::tuple values, size_t column) const;

  void write(const MatchedRows& rows, int64_t first);
  void write_at(const MatchedRows& rows, nb::handle slots);
  void save(const MatchedRows& rows, nb::handle journal);
  MatchedRows saved(nb::handle journal);

  // One fresh tensor per column, shaped like the slots.
  nb::list read(nb::handle slots, int64_t stored) { return read_some(slots, stored, every_column_); }
  nb::list read_some(nb::handle slots, int64_t stored, const std::vector<size_t>& chosen);

  // The steps of a read, for those who gather several sets of slots at once: `kernel` once, then
  // `add` for each column, which makes its tensor of `lead` records, then `run` to fill them.
  const Table& kernel();
  Output add(Gather& gather, SlotSpan slots, const Shape& lead, size_t column) const;
  void run(Gather& gather);

  const std::vector<Field>& fields() const { return fields_; }
  bool is_on_disk() const { return pager_.is_on_disk(); }
  // Whether a read of the column gives its own bytes.
  bool is_plain(size_t column) const { return outputs_.at(column).widen == Widen::kNo && !outputs_[column].indirection; }

 private:
  struct Reading {
    size_t like;
    Widen widen = Widen::kNo;
    const Indirection* indirection = nullptr;
    nb::object owner = {};
  };

  std::vector<Column> locate() const;
  template <class Write>
  void writing(const MatchedRows& rows, Write write);

  static inline uint64_t tables_made = 0;
  uint64_t id_ = ++tables_made;
  std::vector<Field> fields_;
  Table table_;
  std::vector<Reading> outputs_;
  std::vector<size_t> every_column_;
  Pattern pattern_;
  Pager pager_;
  int64_t lanes_;
  bool movable_;
};

}  // namespace relive
