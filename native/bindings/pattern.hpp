// Recognises input that already has a table's keys, dtypes and shapes. Whatever it does not
// recognise goes to Python, which converts it or explains what is wrong.
#pragma once

#include "bindings/rows.hpp"

namespace relive {

// Which leading dimensions the input's arrays have; -1 for one that they lack.
struct Axes {
  int step, lane;
  int count() const { return (step >= 0) + (lane >= 0); }
};

// False unless `value` fits `field` as it is. The first array met fixes `rows.steps`.
bool match_leaf(nb::handle value, const Field& field, Axes axes, MatchedRows& rows, Source& source);

class Pattern {
 public:
  // `description` is a column number (-1 to ignore the value), or a dict or tuple of descriptions.
  // Instances of `dict_holder` count as the dict in their attribute `dict_attribute`.
  Pattern(nb::handle description, nb::object dict_holder, nb::object dict_attribute);

  bool match(nb::handle value, const std::vector<Field>& fields, Axes axes, MatchedRows& rows) const;

 private:
  enum Kind { kLeaf, kMapping, kSequence } kind_;
  int64_t column_ = -1;
  std::vector<nb::object> keys_;
  std::vector<Pattern> children_;
  nb::object dict_holder_, dict_attribute_;
  nb::object tuple_class_;  // of a description that is a namedtuple
};

}  // namespace relive
