#include "bindings/table.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <cstring>

namespace relive {
namespace {

View borrow_column(nb::handle tensor) {
  View view;
  if (!borrow(tensor, view) || view.shape.ndim < 1 || !view.is_dense_from(1))
    throw std::runtime_error("a stored tensor is no longer a dense CPU tensor");
  return view;
}

Shape record_shape(const View& view) {
  Shape shape;
  for (int d = 1; d < view.shape.ndim; ++d) shape.push(view.shape.sizes[d]);
  return shape;
}

std::vector<Field> describe(nb::list tensors, const std::vector<bool>& optional) {
  std::vector<Field> fields;
  for (nb::handle tensor : tensors) {
    View view = borrow_column(tensor);
    fields.push_back({nb::borrow(tensor), optional.at(fields.size()), view.type, record_shape(view)});
  }
  return fields;
}

}  // namespace

TensorTable::TensorTable(nb::list tensors, const std::vector<bool>& optional, int64_t lanes, bool movable,
                         bool on_disk, Pattern pattern)
    : fields_(describe(tensors, optional)), table_(locate()), pattern_(std::move(pattern)), pager_(on_disk),
      lanes_(lanes), movable_(movable) {
  for (size_t column = 0; column < fields_.size(); ++column) {
    every_column_.push_back(column);
    outputs_.push_back({column});
  }
}

std::vector<Column> TensorTable::locate() const {
  std::vector<Column> columns;
  for (const Field& field : fields_) {
    View view = borrow_column(field.tensor);
    columns.push_back({view.data, view.strides[0], record_shape(view).count() * view.type.bytes(), view.shape.sizes[0]});
  }
  return columns;
}

const Table& TensorTable::kernel() {
  if (!movable_) return table_;
  std::vector<Column> columns = locate();
  bool moved = false;
  for (size_t c = 0; c < columns.size(); ++c) {
    const Column &now = columns[c], &before = table_.columns()[c];
    if (now.capacity != before.capacity || now.bytes != before.bytes)
      throw std::runtime_error("a stored tensor was resized");
    moved |= now.base != before.base || now.stride != before.stride;
  }
  if (moved) table_ = Table(std::move(columns));
  return table_;
}

void TensorTable::widen(size_t column) {
  Type type = fields_.at(column).type;
  require(type.bits == 16 && (type.code == kDLBfloat || type.code == kDLFloat), "only 16-bit floats are widened");
  outputs_[column].widen = type.code == kDLBfloat ? Widen::kBfloat16 : Widen::kFloat16;
}

void TensorTable::redirect(size_t column, size_t like, nb::object indirection) {
  require(like < fields_.size(), "there is no such column");
  outputs_.at(column) = {like, Widen::kNo, &nb::cast<const Indirection&>(indirection), indirection};
}

std::optional<MatchedRows> TensorTable::match(nb::handle data, int step_axis) {
  if (step_axis > (lanes_ > 0)) return std::nullopt;
  MatchedRows rows(Rows(fields_.size()), id_);
  Axes axes{step_axis, lanes_ > 0 ? step_axis == 0 : -1};
  rows.lanes = std::max<int64_t>(lanes_, 1);
  if (step_axis < 0) rows.steps = 1;
  if (!pattern_.match(data, fields_, axes, rows) || rows.steps < 1) return std::nullopt;
  for (size_t c = 0; c < fields_.size(); ++c)
    if (rows.sources[c].mode != Source::kCopy && !fields_[c].optional) return std::nullopt;
  if (kernel().overlaps(rows)) return std::nullopt;
  return rows;
}

std::optional<MatchedRows> TensorTable::match_fields(nb::list fields, int64_t records, bool patch) {
  if (fields.size() != fields_.size() || records < 0) return std::nullopt;
  MatchedRows rows(Rows(fields_.size()), id_);
  rows.steps = records;
  for (size_t c = 0; c < fields_.size(); ++c) {
    nb::object field = fields[c];
    if (field.is_none()) rows.sources[c].mode = patch ? Source::kKeep : Source::kZero;
    else if (!match_leaf(field, fields_[c], {0, -1}, rows, rows.sources[c])) return std::nullopt;
  }
  if (kernel().overlaps(rows)) return std::nullopt;
  return rows;
}

nb::object TensorTable::stack(nb::tuple values, size_t column) const {
  const Field& field = fields_.at(column);
  Shape shape(values.size());
  for (int d = 0; d < field.shape.ndim; ++d) shape.push(field.shape.sizes[d]);
  Output output = new_tensor(field.type, shape);
  int64_t bytes = field.shape.count() * field.type.bytes();
  MatchedRows rows(Rows(1), id_);
  for (size_t i = 0; i < values.size(); ++i) {
    if (!match_leaf(values[i], field, {-1, -1}, rows, rows.sources[0])) return nb::none();
    if (bytes) std::memcpy(output.data + i * bytes, rows.sources[0].data, bytes);
  }
  return output.tensor;
}

template <class Write>
void TensorTable::writing(const MatchedRows& rows, Write write) {
  require(rows.table == id_, "these rows were matched to another table");
  int64_t bytes = rows.records() * kernel().record_bytes();
  if (!movable_) return copying(bytes, [&] { write(table_); });
  copying(bytes, [&, table = table_] { write(table); });  // a reader may replace `table_` meanwhile
}

void TensorTable::write(const MatchedRows& rows, int64_t first) {
  writing(rows, [&](const Table& table) { table.write(rows, first); });
}

void TensorTable::write_at(const MatchedRows& rows, nb::handle slot_array) {
  Slots slots(slot_array);
  writing(rows, [&](const Table& table) { table.write_at(rows, slots); });
}

void TensorTable::save(const MatchedRows& rows, nb::handle journal_array) {
  Span<int64_t> journal = borrow_dense(journal_array, kInt64).span<int64_t>();
  writing(rows, [&](const Table& table) { table.save(rows, journal); });
}

MatchedRows TensorTable::saved(nb::handle journal) {
  MatchedRows rows(table_.saved(borrow_dense(journal, kInt64).span<int64_t>()), id_);
  rows.owners.push_back(nb::borrow(journal));
  return rows;
}

Output TensorTable::add(Gather& gather, SlotSpan slots, const Shape& lead, size_t column) const {
  const Reading& reading = outputs_.at(column);
  const Field& field = fields_[reading.like];
  Widen widen = outputs_[reading.like].widen;
  Shape shape = lead;
  for (int d = 0; d < field.shape.ndim; ++d) shape.push(field.shape.sizes[d]);
  Output output = new_tensor(widen == Widen::kNo ? field.type : kFloat32, shape);
  const Column& stored = table_.columns()[reading.like];
  if (reading.indirection) gather.add(slots, *reading.indirection, stored.bytes, widen, output.data);
  else gather.add(slots, stored, widen, output.data);
  return output;
}

void TensorTable::run(Gather& gather) {
  int64_t threads = gather.useful_threads() > 1 ? torch_threads() : 1;
  pager_.reading(gather.bytes(), [&](PageRequests&& pages) { gather.request(pages); }, [&] { gather.run(threads); });
}

nb::list TensorTable::read_some(nb::handle slot_array, int64_t stored, const std::vector<size_t>& chosen) {
  Slots slots(slot_array, std::min(stored, kernel().capacity()));
  nb::list tensors;
  Gather gather(chosen.size());
  for (size_t column : chosen) tensors.append(add(gather, slots, slots.shape, column).tensor);
  run(gather);
  return tensors;
}

void bind_table(nb::module_& module) {
  nb::class_<MatchedRows>(module, "Rows")
      .def("__len__", [](const MatchedRows& rows) { return rows.records(); })
      .def_ro("arrays", &MatchedRows::owners);
  nb::class_<Pattern>(module, "Pattern")
      .def(nb::init<nb::handle, nb::object, nb::object>(), nb::arg(), nb::arg().none(), nb::arg());
  nb::class_<Indirection>(module, "Indirection");
  nb::class_<TensorTable>(module, "Table")
      .def(nb::init<nb::list, const std::vector<bool>&, int64_t, bool, bool, Pattern>())
      .def("is_plain", &TensorTable::is_plain)
      .def("widen", &TensorTable::widen)
      .def("redirect", &TensorTable::redirect)
      .def("match", &TensorTable::match, nb::arg().none(), nb::arg())
      .def("match_fields", &TensorTable::match_fields)
      .def("stack", &TensorTable::stack)
      .def("write", &TensorTable::write)
      .def("write_at", &TensorTable::write_at)
      .def("read", &TensorTable::read)
      .def("read_some", &TensorTable::read_some)
      .def("journal_bytes", [](TensorTable& table, int64_t records) { return table.kernel().journal_bytes(records); })
      .def("journal_room", [](TensorTable& table, int64_t bytes) { return table.kernel().journal_room(bytes); })
      .def("save", &TensorTable::save)
      .def("saved", &TensorTable::saved);
}

}  // namespace relive
