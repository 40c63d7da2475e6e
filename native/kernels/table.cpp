#include "kernels/table.hpp"

#include "kernels/copy.hpp"

namespace relive {
namespace {

constexpr int64_t kTile = 32;  // records copied field by field while in the L1 cache
constexpr int64_t kPrefetchedBytes = 16 << 10;

// Copies steps [begin, end) of one field to `place(record)`, which may be null to skip it.
template <class Place>
void copy_field(const Rows& rows, const Source& source, int64_t bytes, int64_t begin, int64_t end, Place place) {
  const char* data = source.data;
  int64_t lanes = rows.lanes, step_stride = source.step_stride, lane_stride = source.lane_stride;
  with_copier(bytes, [=](auto copy) {
    for (int64_t step = begin; step < end; ++step)
      for (int64_t lane = 0; lane < lanes; ++lane)
        if (char* to = place(step * lanes + lane)) copy(to, data + step * step_stride + lane * lane_stride);
  });
}

}  // namespace

Table::Table(std::vector<Column> columns) : columns_(std::move(columns)) {
  require(!columns_.empty() && capacity() > 0, "a table needs a column and a slot");
  std::vector<Column> sorted;
  for (const Column& column : columns_) {
    require(column.capacity == capacity(), "a table's columns must have the same length");
    record_bytes_ += column.bytes;
    if (column.bytes) sorted.push_back(column);
  }
  std::sort(sorted.begin(), sorted.end(), [](const Column& a, const Column& b) { return a.base < b.base; });
  for (const Column& column : sorted) {
    Column* last = blocks_.empty() ? nullptr : &blocks_.back();
    if (last && last->stride == column.stride && column.base - last->base < column.stride)
      last->bytes = std::max(last->bytes, column.base - last->base + column.bytes);
    else
      blocks_.push_back(column);
  }
}

bool Table::overlaps(const Rows& rows) const {
  for (size_t c = 0; c < columns_.size(); ++c) {
    const Source& source = rows.sources.at(c);
    if (source.mode != Source::kCopy || columns_[c].bytes == 0) continue;
    const char *begin = source.data, *end = source.data + columns_[c].bytes;
    for (int64_t reach : {(rows.steps - 1) * source.step_stride, (rows.lanes - 1) * source.lane_stride})
      (reach < 0 ? begin : end) += reach;
    for (const Column& block : blocks_)
      if (begin < block.base + block.capacity * block.stride && block.base < end) return true;
  }
  return false;
}

template <class SlotOf>
void Table::scatter(const Rows& rows, SlotOf slot_of) const {
  require(rows.sources.size() == columns_.size(), "expected a source for each column");
  int64_t tile = std::max<int64_t>(1, kTile / rows.lanes);
  for (int64_t begin = 0; begin < rows.steps; begin += tile) {
    int64_t end = std::min(rows.steps, begin + tile);
    for (size_t c = 0; c < columns_.size(); ++c) {
      const Column& column = columns_[c];
      auto place = [slot_of, base = column.base, stride = column.stride](int64_t record) {
        int64_t slot = slot_of(record);
        return slot < 0 ? nullptr : base + slot * stride;
      };
      if (rows.sources[c].mode == Source::kCopy) copy_field(rows, rows.sources[c], column.bytes, begin, end, place);
      if (rows.sources[c].mode != Source::kZero) continue;
      for (int64_t record = begin * rows.lanes; record < end * rows.lanes; ++record)
        if (char* to = place(record)) std::memset(to, 0, column.bytes);
    }
  }
}

void Table::write(const Rows& rows, int64_t first) const {
  if (first < 0 || first >= capacity()) throw std::out_of_range("the cursor is outside the table");
  if (first + rows.records() > capacity())
    return scatter(rows, [first, capacity = capacity()](int64_t record) { return (first + record) % capacity; });
  scatter(rows, [=](int64_t record) { return first + record; });
  // The next write is probably as long as this one, and its slots were last used a lap ago.
  for (const Column& block : blocks_) {
    const char* next = block.base + (first + rows.records()) * block.stride;
    int64_t bytes = std::min(rows.records() * block.stride, kPrefetchedBytes);
    for (int64_t offset = 0; offset < bytes; offset += kCacheLine) __builtin_prefetch(next + offset, 1);
  }
}

void Table::write_at(const Rows& rows, SlotSpan slots) const {
  check_slots(slots, capacity(), /*skipped=*/true);
  require(slots.size == rows.records(), "expected one slot per record");
  scatter(rows, [slots](int64_t record) { return slots[record]; });
}

int64_t Table::journal_bytes(int64_t records) const {
  return journal_head() + records * std::max<int64_t>(record_bytes_, 1);
}

int64_t Table::journal_room(int64_t bytes) const {
  return (bytes - journal_head()) / std::max<int64_t>(record_bytes_, 1);
}

void Table::save(const Rows& rows, Span<int64_t> journal) const {
  require(rows.sources.size() == columns_.size(), "expected a source for each column");
  if (journal.bytes() < journal_bytes(rows.records())) throw std::length_error("journal too small");
  journal[0] = rows.records();
  char* values = reinterpret_cast<char*>(journal.data) + journal_head();
  for (size_t c = 0; c < columns_.size(); ++c) {
    journal[1 + c] = rows.sources[c].mode;
    if (rows.sources[c].mode != Source::kCopy) continue;
    int64_t bytes = columns_[c].bytes;
    copy_field(rows, rows.sources[c], bytes, 0, rows.steps, [=](int64_t i) { return values + i * bytes; });
    values += rows.records() * bytes;
  }
}

Rows Table::saved(Span<const int64_t> journal) const {
  if (journal.bytes() < journal_head() || journal[0] < 0 || journal[0] > journal_room(journal.bytes()))
    throw std::length_error("the buffer's journal is damaged");
  Rows rows(columns_.size());
  rows.steps = journal[0];
  const char* values = reinterpret_cast<const char*>(journal.data) + journal_head();
  for (size_t c = 0; c < columns_.size(); ++c) {
    Source& source = rows.sources[c];
    source.mode = static_cast<Source::Mode>(journal[1 + c]);
    if (source.mode != Source::kCopy) continue;
    source.data = values;
    source.step_stride = columns_[c].bytes;
    values += rows.steps * columns_[c].bytes;
  }
  return rows;
}

}  // namespace relive
