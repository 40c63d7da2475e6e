// A table's fields as torch sees them, and input that was matched to them.
#pragma once

#include "bindings/array.hpp"
#include "kernels/table.hpp"

namespace relive {

struct Field {
  nb::object tensor;  // [slots, *shape], each record's values dense
  bool optional;
  Type type;
  Shape shape;
};

struct MatchedRows : Rows {
  uint64_t table;  // the table whose fields these were checked against
  std::vector<nb::object> owners;

  MatchedRows(Rows rows, uint64_t table) : Rows(std::move(rows)), table(table) { owners.reserve(sources.size()); }
};

}  // namespace relive
