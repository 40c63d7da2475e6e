#include "bindings/builder.hpp"

namespace relive {

Builder::Builder(nb::handle layout) {
  if (nb::isinstance<Holder>(layout)) {
    const Holder& holder = nb::cast<const Holder&>(layout);
    class_ = holder.type;
    entries_name_ = holder.entries_name;
    for (auto [name, value] : holder.attributes) attributes_.emplace_back(nb::borrow(name), nb::borrow(value));
    layout = holder.entries;
  }
  if (nb::isinstance<nb::dict>(layout)) {
    kind_ = kDict;
    blank_ = nb::dict();
    for (auto [key, child] : nb::borrow<nb::dict>(layout)) {
      keys_.push_back(nb::borrow(key));
      children_.emplace_back(child);
      blank_[key] = nb::none();
    }
  } else if (nb::isinstance<nb::tuple>(layout)) {
    kind_ = kTuple;
    for (nb::handle child : layout) children_.emplace_back(child);
  } else {
    kind_ = kValue;
    number_ = nb::cast<size_t>(layout);
  }
}

nb::object Builder::build(const std::vector<nb::object>& values) const {
  if (kind_ == kValue) {
    require(number_ < values.size() && values[number_].is_valid(), "the layout names a value that was not made");
    return values[number_];
  }
  if (kind_ == kTuple) {
    nb::object tuple = checked(PyTuple_New(children_.size()));
    for (size_t i = 0; i < children_.size(); ++i)
      PyTuple_SET_ITEM(tuple.ptr(), i, children_[i].build(values).release().ptr());
    return tuple;
  }
  nb::object entries = checked(PyDict_Copy(blank_.ptr()));
  for (size_t i = 0; i < children_.size(); ++i)
    if (PyDict_SetItem(entries.ptr(), keys_[i].ptr(), children_[i].build(values).ptr())) throw nb::python_error();
  if (!class_) return entries;
  // As `object.__new__(type)`.
  nb::object holder = checked(PyBaseObject_Type.tp_new(reinterpret_cast<PyTypeObject*>(class_.ptr()), nb::tuple().ptr(), nullptr));
  nb::setattr(holder, entries_name_, entries);
  for (const auto& [name, value] : attributes_) nb::setattr(holder, name, value);
  return holder;
}

}  // namespace relive
