// Gather and scatter of all of a schema's fields in one call.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <optional>

#include "kernels/cold_copy.hpp"
#include "bindings/paging.hpp"
#include "bindings/pattern.hpp"

namespace relive {
namespace {

constexpr int64_t kTile = 32;              // records copied field by field while in the L1 cache
constexpr int64_t kPrefetchedBytes = 512;  // past this, the hardware prefetcher has caught on

// Bytes that one record occupies in neighbouring columns.
struct Span {
  const char* base;
  int64_t stride, bytes;

  bool holds(const Span& column) const { return base <= column.base && column.base < base + bytes; }
};

struct Target {
  char* output;
  Span column;
};

class Table {
 public:
  // `lanes` is 0 when input has no lane dimension. Columns that users own are `movable`: torch
  // may put their values elsewhere at any time.
  Table(nb::list tensors, const std::vector<bool>& optional, int64_t lanes, bool movable, bool on_disk, Pattern pattern)
      : pattern_(std::move(pattern)), pager_(on_disk), lanes_(lanes), movable_(movable) {
    for (nb::handle tensor : tensors) {
      View view = borrow_column(tensor);
      Column column{nb::borrow(tensor), optional.at(columns_.size()), view.type, {}, 0, nullptr, 0};
      for (int d = 1; d < view.shape.ndim; ++d) column.shape.push(view.shape.sizes[d]);
      column.bytes = column.shape.count() * view.type.bytes();
      record_bytes_ += column.bytes;
      capacity_ = view.shape.sizes[0];
      every_column_.push_back(columns_.size());
      columns_.push_back(std::move(column));
    }
    if (capacity_ == 0) throw std::invalid_argument("a table needs a column and a slot");
    locate();
  }

  // Rows for `data` if it fits as it is. `step_axis` is -1 for a single step.
  std::optional<Rows> match(nb::handle data, int step_axis) {
    if (step_axis > (lanes_ > 0)) return std::nullopt;
    Rows rows(columns_.size(), id_);
    Axes axes{step_axis, lanes_ > 0 ? step_axis == 0 : -1};
    rows.lanes = std::max<int64_t>(lanes_, 1);
    if (step_axis < 0) rows.steps = 1;
    if (!pattern_.match(data, columns_, axes, rows) || rows.steps < 1) return std::nullopt;
    for (size_t c = 0; c < columns_.size(); ++c)
      if (rows.sources[c].mode != Source::kCopy && !columns_[c].optional) return std::nullopt;
    if (reads_own_memory(rows)) return std::nullopt;
    return rows;
  }

  // Rows from one `[records, *shape]` array per column. None stands for zeros, or in a `patch`
  // for the values already there.
  std::optional<Rows> match_fields(nb::list fields, int64_t records, bool patch) {
    if (fields.size() != columns_.size() || records < 0) return std::nullopt;
    Rows rows(columns_.size(), id_);
    rows.steps = records;
    for (size_t c = 0; c < columns_.size(); ++c) {
      nb::object field = fields[c];
      if (field.is_none()) rows.sources[c].mode = patch ? Source::kKeep : Source::kZero;
      else if (!match_leaf(field, columns_[c], {0, -1}, rows, rows.sources[c])) return std::nullopt;
    }
    if (reads_own_memory(rows)) return std::nullopt;
    return rows;
  }

  // Writes to consecutive slots from `first`, wrapping around.
  void write(const Rows& rows, int64_t first) {
    if (first < 0 || first >= capacity_) throw std::out_of_range("the cursor is outside the table");
    if (first + rows.records() > capacity_)
      return scatter(rows, [first, capacity = capacity_](int64_t record) { return (first + record) % capacity; });
    scatter(rows, [=](int64_t record) { return first + record; });
    // The next write is probably as long as this one, and its slots were last used a lap ago.
    for (const Span& span : spans_) {
      const char* next = span.base + (first + rows.records()) * span.stride;
      int64_t bytes = std::min(rows.records() * span.stride, kTile * kPrefetchedBytes);
      for (int64_t offset = 0; offset < bytes; offset += kCacheLine) __builtin_prefetch(next + offset, 1);
    }
  }

  void write_at(const Rows& rows, nb::handle slot_array) {
    Slots slots(slot_array, capacity_, /*skipped=*/true);
    if (slots.size() != rows.records()) throw std::invalid_argument("expected one slot per record");
    scatter(rows, [&](int64_t record) { return slots.values[record]; });
  }

  // One fresh tensor per column, shaped like the slots.
  nb::list read(nb::handle slot_array, int64_t stored) { return read_some(slot_array, stored, every_column_); }

  nb::list read_some(nb::handle slot_array, int64_t stored, const std::vector<size_t>& chosen) {
    Slots slots(slot_array, std::min(stored, capacity_));
    if (movable_) locate();
    prefetch(slots.values.data(), 0, std::min(slots.size(), kTile));  // arrives while we allocate
    nb::list tensors;
    std::vector<Target> targets;
    targets.reserve(chosen.size());
    int64_t bytes = 0;
    for (size_t number : chosen) {
      const Column& column = columns_.at(number);
      Shape shape = slots.shape;
      for (int d = 0; d < column.shape.ndim; ++d) shape.push(column.shape.sizes[d]);
      Output output = new_tensor(column.type, shape);
      tensors.append(output.tensor);
      targets.push_back({output.data, {column.base, column.stride, column.bytes}});
      bytes += slots.size() * column.bytes;
    }
    auto request = [&](PageRequests&& pages) {
      for (const Span& span : spans_)
        if (std::any_of(targets.begin(), targets.end(), [&](const Target& t) { return span.holds(t.column); }))
          for (int64_t slot : slots.values) pages.add(span.base + slot * span.stride, span.bytes);
    };
    pager_.reading(bytes, request, [&] { gather(slots.values.data(), slots.size(), targets); });
    return tensors;
  }

  // A journal is the record count, each column's mode, then each copied column's values.
  int64_t journal_bytes(int64_t records) const { return journal_head() + records * std::max<int64_t>(record_bytes_, 1); }
  int64_t journal_room(int64_t bytes) const { return (bytes - journal_head()) / std::max<int64_t>(record_bytes_, 1); }

  void save(const Rows& rows, nb::handle journal_array) const {
    check(rows);
    View journal = borrow_dense(journal_array, kInt64);
    if (journal.shape.count() * 8 < journal_bytes(rows.records())) throw std::length_error("journal too small");
    int64_t* words = reinterpret_cast<int64_t*>(journal.data);
    words[0] = rows.records();
    copying(rows.records() * record_bytes_, [&] {
      char* values = journal.data + journal_head();
      for (size_t c = 0; c < columns_.size(); ++c) {
        words[1 + c] = rows.sources[c].mode;
        if (rows.sources[c].mode != Source::kCopy) continue;
        int64_t bytes = columns_[c].bytes;
        copy_field(rows, rows.sources[c], bytes, 0, rows.steps, [=](int64_t i) { return values + i * bytes; });
        values += rows.records() * bytes;
      }
    });
  }

  Rows saved(nb::handle journal_array) const {
    View journal = borrow_dense(journal_array, kInt64);
    const int64_t* words = reinterpret_cast<const int64_t*>(journal.data);
    int64_t bytes = journal.shape.count() * 8;
    if (bytes < journal_head() || words[0] < 0 || words[0] > journal_room(bytes))
      throw std::length_error("the buffer's journal is damaged");
    Rows rows(columns_.size(), id_);
    rows.steps = words[0];
    const char* values = journal.data + journal_head();
    for (size_t c = 0; c < columns_.size(); ++c) {
      Source& source = rows.sources[c];
      source.mode = static_cast<Source::Mode>(words[1 + c]);
      if (source.mode != Source::kCopy) continue;
      source.owner = nb::borrow(journal_array);
      source.data = values;
      source.step_stride = columns_[c].bytes;
      values += rows.steps * columns_[c].bytes;
    }
    return rows;
  }

 private:
  static View borrow_column(nb::handle tensor) {
    View view;
    if (!borrow(tensor, view) || view.shape.ndim < 1 || !view.is_dense_from(1))
      throw std::runtime_error("a stored tensor is no longer a dense CPU tensor");
    return view;
  }

  void locate() {
    bool moved = false;
    for (Column& column : columns_) {
      View view = borrow_column(column.tensor);
      if (view.shape.sizes[0] != capacity_ || view.shape.count() * view.type.bytes() != capacity_ * column.bytes)
        throw std::runtime_error("a stored tensor was resized");
      moved |= column.base != view.data || column.stride != view.strides[0];
      column.base = view.data;
      column.stride = view.strides[0];
    }
    if (!moved) return;
    std::vector<Span> spans;
    for (const Column& column : columns_)
      if (column.bytes) spans.push_back({column.base, column.stride, column.bytes});
    std::sort(spans.begin(), spans.end(), [](const Span& a, const Span& b) { return a.base < b.base; });
    spans_.clear();
    for (const Span& span : spans) {
      Span* last = spans_.empty() ? nullptr : &spans_.back();
      if (last && last->stride == span.stride && span.base - last->base < span.stride)
        last->bytes = std::max(last->bytes, span.base - last->base + span.bytes);
      else
        spans_.push_back(span);
    }
  }

  // Such input would change while it is being copied.
  bool reads_own_memory(const Rows& rows) {
    if (movable_) locate();
    for (size_t c = 0; c < columns_.size(); ++c) {
      const Source& source = rows.sources[c];
      if (source.mode != Source::kCopy || columns_[c].bytes == 0) continue;
      const char *begin = source.data, *end = source.data + columns_[c].bytes;
      for (int64_t reach : {(rows.steps - 1) * source.step_stride, (rows.lanes - 1) * source.lane_stride})
        (reach < 0 ? begin : end) += reach;
      for (const Span& span : spans_)
        if (begin < span.base + capacity_ * span.stride && span.base < end) return true;
    }
    return false;
  }

  void check(const Rows& rows) const {
    if (rows.table != id_) throw std::invalid_argument("these rows were matched to another table");
  }

  int64_t journal_head() const { return 8 * (1 + static_cast<int64_t>(columns_.size())); }

  // A fixed number of hints per span, as a branch on each record's alignment costs more than a
  // repeated hint. Inlined by force: GCC deletes calls to a function that only prefetches.
  [[gnu::always_inline]] void prefetch(const int64_t* slots, int64_t begin, int64_t end) const {
    for (const Span& span : spans_) {
      int64_t last = std::min(span.bytes, kPrefetchedBytes) - 1;
      for (int64_t i = begin; i < end; ++i) {
        const char* record = span.base + slots[i] * span.stride;
        for (int64_t offset = 0; offset < last; offset += kCacheLine) __builtin_prefetch(record + offset);
        __builtin_prefetch(record + last);
      }
    }
  }

  void gather(const int64_t* slots, int64_t count, const std::vector<Target>& targets) const {
    for (int64_t begin = 0; begin < count; begin += kTile) {
      int64_t end = std::min(count, begin + kTile);
      prefetch(slots, end, std::min(count, end + kTile));
      for (const Target& target : targets) {
        const char* base = target.column.base;
        char* output = target.output;
        int64_t stride = target.column.stride, bytes = target.column.bytes;
        auto record = [=](int64_t i) { return base + slots[i] * stride; };
        if (bytes < kColdCopyBytes) {
          with_copier(bytes, [=](auto copy) {
            for (int64_t i = begin; i < end; ++i) copy(output + i * bytes, record(i));
          });
        } else {
          for (int64_t i = begin; i < end; ++i)
            copy_cold(output + i * bytes, record(i), bytes, record(std::min(i + 1, end - 1)));
        }
      }
    }
  }

  // Copies steps [begin, end) of one field to `place(record)`, which may be null to skip it.
  template <class Place>
  static void copy_field(const Rows& rows, const Source& source, int64_t bytes, int64_t begin, int64_t end,
                         Place place) {
    const char* data = source.data;
    int64_t lanes = rows.lanes, step_stride = source.step_stride, lane_stride = source.lane_stride;
    with_copier(bytes, [=](auto copy) {
      for (int64_t step = begin; step < end; ++step)
        for (int64_t lane = 0; lane < lanes; ++lane)
          if (char* to = place(step * lanes + lane)) copy(to, data + step * step_stride + lane * lane_stride);
    });
  }

  template <class SlotOf>
  void scatter(const Rows& rows, SlotOf slot_of) {
    check(rows);
    if (movable_) locate();
    int64_t tile = std::max<int64_t>(1, kTile / rows.lanes);
    copying(rows.records() * record_bytes_, [&] {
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
    });
  }

  static inline uint64_t tables_made = 0;
  uint64_t id_ = ++tables_made;
  std::vector<Column> columns_;
  std::vector<size_t> every_column_;
  std::vector<Span> spans_;
  Pattern pattern_;
  Pager pager_;
  int64_t lanes_, capacity_ = 0, record_bytes_ = 0;
  bool movable_;
};

}  // namespace

void bind_table(nb::module_& module) {
  nb::class_<Rows>(module, "Rows").def("__len__", &Rows::records);
  nb::class_<Pattern>(module, "Pattern")
      .def(nb::init<nb::handle, nb::object, nb::object>(), nb::arg(), nb::arg().none(), nb::arg());
  nb::class_<Table>(module, "Table")
      .def(nb::init<nb::list, const std::vector<bool>&, int64_t, bool, bool, Pattern>())
      .def("match", &Table::match, nb::arg().none(), nb::arg())
      .def("match_fields", &Table::match_fields)
      .def("write", &Table::write)
      .def("write_at", &Table::write_at)
      .def("read", &Table::read)
      .def("read_some", &Table::read_some)
      .def("journal_bytes", &Table::journal_bytes)
      .def("journal_room", &Table::journal_room)
      .def("save", &Table::save)
      .def("saved", &Table::saved);
}

}  // namespace relive
