#include "bindings/pattern.hpp"

#include <cmath>
#include <cstring>
#include <limits>

namespace relive {
namespace {

template <class T>
bool hold(T value, Source& source) {
  std::memcpy(source.scalar, &value, sizeof value);
  source.data = source.scalar;
  source.mode = Source::kCopy;
  return true;
}

bool match_number(PyObject* value, Type type, Source& source) {
  if (PyBool_Check(value)) return type == kBool && hold(value == Py_True, source);
  if (PyFloat_CheckExact(value)) {
    double number = PyFloat_AS_DOUBLE(value);
    if (type == kFloat64) return hold(number, source);
    return type == kFloat32 && std::abs(number) <= std::numeric_limits<float>::max() &&
           hold(static_cast<float>(number), source);
  }
  if (!PyLong_CheckExact(value) || type != kInt64) return false;
  int overflow;
  int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
  return !overflow && hold(number, source);
}

}  // namespace

bool match_leaf(nb::handle value, const Field& field, Axes axes, MatchedRows& rows, Source& source) {
  View view;
  int lead = axes.count();
  if (!borrow(value, view))
    return lead == 0 && field.shape.ndim == 0 && match_number(value.ptr(), field.type, source);
  if (view.type != field.type || view.shape.ndim != lead + field.shape.ndim) return false;
  for (int d = 0; d < field.shape.ndim; ++d)
    if (view.shape.sizes[lead + d] != field.shape.sizes[d]) return false;
  if (!view.is_dense_from(lead)) return false;
  if (axes.step >= 0) {
    if (rows.steps < 0) rows.steps = view.shape.sizes[axes.step];
    if (rows.steps != view.shape.sizes[axes.step]) return false;
    source.step_stride = view.strides[axes.step];
  }
  if (axes.lane >= 0) {
    if (rows.lanes != view.shape.sizes[axes.lane]) return false;
    source.lane_stride = view.strides[axes.lane];
  }
  rows.owners.push_back(nb::borrow(value));
  source.data = view.data;
  source.mode = Source::kCopy;
  return true;
}

Pattern::Pattern(nb::handle description, nb::object dict_holder, nb::object dict_attribute)
    : dict_holder_(dict_holder), dict_attribute_(dict_attribute) {
  if (nb::isinstance<nb::dict>(description)) {
    kind_ = kMapping;
    for (auto [key, child] : nb::borrow<nb::dict>(description)) {
      keys_.push_back(nb::borrow(key));
      children_.emplace_back(child, dict_holder, dict_attribute);
    }
  } else if (nb::isinstance<nb::tuple>(description)) {
    kind_ = kSequence;
    if (!PyTuple_CheckExact(description.ptr())) tuple_class_ = nb::borrow(description.type());
    for (nb::handle child : description) children_.emplace_back(child, dict_holder, dict_attribute);
  } else {
    kind_ = kLeaf;
    column_ = nb::cast<int64_t>(description);
  }
}

bool Pattern::match(nb::handle value, const std::vector<Field>& fields, Axes axes, MatchedRows& rows) const {
  if (kind_ == kLeaf)
    return column_ < 0 || match_leaf(value, fields.at(column_), axes, rows, rows.sources.at(column_));

  if (kind_ == kSequence) {
    if (!PyTuple_Check(value.ptr()) || nb::len(value) != children_.size()) return false;
    // Another namedtuple may have the same fields in another order.
    if (tuple_class_.is_valid() && !PyTuple_CheckExact(value.ptr()) && !value.type().is(tuple_class_)) return false;
    for (size_t i = 0; i < children_.size(); ++i)
      if (!children_[i].match(PyTuple_GET_ITEM(value.ptr(), i), fields, axes, rows)) return false;
    return true;
  }

  nb::object entries = value.type().is(dict_holder_) ? nb::getattr(value, dict_attribute_) : nb::borrow(value);
  if (!PyDict_CheckExact(entries.ptr())) return false;
  Py_ssize_t known = 0;
  for (size_t i = 0; i < children_.size(); ++i) {
    nb::object child = nb::borrow(PyDict_GetItem(entries.ptr(), keys_[i].ptr()));
    if (!child.is_valid()) continue;  // the table decides whether it may be absent
    if (!children_[i].match(child, fields, axes, rows)) return false;
    ++known;
  }
  return known == PyDict_GET_SIZE(entries.ptr());
}

}  // namespace relive
