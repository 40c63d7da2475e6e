// Puts values into the nested dicts, tuples and TensorDicts of a batch.
#pragma once

#include "bindings/array.hpp"

namespace relive {

class Builder {
 public:
  // `layout` is a value's number, or a dict or tuple of layouts, or a `Holder`.
  explicit Builder(nb::handle layout);
  nb::object build(const std::vector<nb::object>& values) const;

 private:
  enum Kind { kValue, kDict, kTuple } kind_;
  size_t number_ = 0;
  std::vector<nb::object> keys_;
  std::vector<Builder> children_;
  nb::object blank_;  // a dict with the keys, as a copy is quicker than growing one
  nb::object class_, entries_name_;
  std::vector<std::pair<nb::object, nb::object>> attributes_;
};

// An instance of `type` with these attributes, and the dict that `entries` lays out in one more.
struct Holder {
  nb::type_object type;
  nb::str entries_name;
  nb::dict entries, attributes;
};

}  // namespace relive
