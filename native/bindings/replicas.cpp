// Many copies of one small Python object, without running its constructor.
#include "bindings/array.hpp"

namespace relive {
namespace {

// An object, and if each copy gets it anew, its entries or attributes.
class Model {
 public:
  Model(nb::handle object, nb::handle placeholder, nb::tuple classes) : object_(nb::borrow(object)) {
    for (nb::handle type : classes)
      if (object.type().is(type)) class_ = nb::borrow(type);
    if (object.is(placeholder)) kind_ = kPlaceholder;
    if (!class_ && !PyDict_CheckExact(object.ptr())) return;
    nb::object entries = class_ ? nb::getattr(object, "__dict__") : nb::borrow(object);
    kind_ = class_ ? kInstance : kDict;
    for (auto [key, value] : nb::cast<nb::dict>(entries)) {
      keys_.push_back(nb::borrow(key));
      children_.emplace_back(value, placeholder, classes);
    }
  }

  nb::object with(nb::handle value, nb::handle no_arguments) const {
    if (kind_ == kShared) return object_;
    if (kind_ == kPlaceholder) return nb::borrow(value);
    PyTypeObject* type = reinterpret_cast<PyTypeObject*>(class_.ptr());
    nb::object made = checked(kind_ == kDict ? PyDict_New() : PyBaseObject_Type.tp_new(type, no_arguments.ptr(), nullptr));
    // As `object.__setattr__`. Replacing the whole `__dict__` from C hides it on Python 3.13.
    auto set = kind_ == kDict ? PyDict_SetItem : PyObject_GenericSetAttr;
    for (size_t i = 0; i < keys_.size(); ++i)
      if (set(made.ptr(), keys_[i].ptr(), children_[i].with(value, no_arguments).ptr())) throw nb::python_error();
    return made;
  }

 private:
  enum Kind { kShared, kPlaceholder, kDict, kInstance } kind_ = kShared;
  nb::object object_, class_;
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
