// Writing all of a schema's fields in one call, to their columns or to a journal.
#pragma once

#include <vector>

#include "kernels/gather.hpp"

namespace relive {

// Where one field's new values lie: record (step, lane) is at data + step and lane strides.
struct Source {
  enum Mode : int64_t { kZero, kKeep, kCopy } mode = kZero;
  const char* data = nullptr;
  int64_t step_stride = 0, lane_stride = 0;
  alignas(8) char scalar[8];  // room for a value that lies in no array
};

struct Rows {
  int64_t steps = -1, lanes = 1;
  std::vector<Source> sources;  // one per column; never resized, as `data` may point inside

  explicit Rows(size_t columns) : sources(columns) {}
  Rows(const Rows&) = delete;
  Rows(Rows&&) = default;
  int64_t records() const { return steps * lanes; }
};

class Table {
 public:
  explicit Table(std::vector<Column> columns);

  const std::vector<Column>& columns() const { return columns_; }
  int64_t capacity() const { return columns_[0].capacity; }
  int64_t record_bytes() const { return record_bytes_; }

  // Such input would change while it is being copied.
  bool overlaps(const Rows& rows) const;

  // Writes to consecutive slots from `first`, wrapping around.
  void write(const Rows& rows, int64_t first) const;
  // Negative slots are skipped.
  void write_at(const Rows& rows, SlotSpan slots) const;

  // A journal is the record count, each column's mode, then each copied column's values.
  int64_t journal_bytes(int64_t records) const;
  int64_t journal_room(int64_t bytes) const;
  void save(const Rows& rows, Span<int64_t> journal) const;
  Rows saved(Span<const int64_t> journal) const;

 private:
  int64_t journal_head() const { return 8 * (1 + static_cast<int64_t>(columns_.size())); }
  template <class SlotOf>
  void scatter(const Rows& rows, SlotOf slot_of) const;

  std::vector<Column> columns_;
  std::vector<Column> blocks_;  // the columns, with those that share rows joined
  int64_t record_bytes_ = 0;
};

}  // namespace relive
