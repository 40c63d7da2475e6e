// Many copies of one small Python object, without running its constructor.
#include "bindings/array.hpp"

namespace relive {
namespace {

// A dict, or an instance with its dict, and the entries of that which each copy gets anew.
class Model {
 public:
  Model(nb::handle object, nb::handle placeholder, nb::tuple classes) {
    if (object.is(placeholder)) return;
    if (!PyDict_CheckExact(object.ptr())) class_ = nb::borrow(object.type());
    entries_ = class_ ? checked(PyObject_GenericGetDict(object.ptr(), nullptr)) : nb::borrow(object);
    for (auto [key, value] : nb::borrow<nb::dict>(entries_)) {
      bool is_own = value.is(placeholder) || PyDict_CheckExact(value.ptr());
      for (nb::handle type : classes) is_own |= value.type().is(type);
      if (!is_own) continue;
      keys_.push_back(nb::borrow(key));
      children_.emplace_back(value, placeholder, classes);
    }
  }

  nb::object with(nb::handle value, nb::handle no_arguments) const {
    if (!entries_) return nb::borrow(value);
    nb::object entries = checked(PyDict_Copy(entries_.ptr()));
    for (size_t i = 0; i < keys_.size(); ++i)
      if (PyDict_SetItem(entries.ptr(), keys_[i].ptr(), children_[i].with(value, no_arguments).ptr())) throw nb::python_error();
    if (!class_) return entries;
    nb::object made = checked(PyBaseObject_Type.tp_new(reinterpret_cast<PyTypeObject*>(class_.ptr()), no_arguments.ptr(), nullptr));
    if (PyObject_GenericSetDict(made.ptr(), entries.ptr(), nullptr)) throw nb::python_error();
    return made;
  }

 private:
  nb::object class_, entries_;  // neither, for the placeholder
  std::vector<nb::object> keys_;
  std::vector<Model> children_;
};

// For each value, a copy of `object` that has it in place of `placeholder`. The dicts and the
// instances of `classes` within it are copied too, and all else is shared.
nb::list replicas(nb::handle object, nb::handle placeholder, nb::tuple classes, nb::tuple values) {
  Model model(object, placeholder, classes);
  nb::list made;
  nb::tuple no_arguments;
  for (nb::handle value : values) made.append(model.with(value, no_arguments));
  return made;
}

}  // namespace

void bind_replicas(nb::module_& module) { module.def("replicas", &replicas); }

}  // namespace relive
