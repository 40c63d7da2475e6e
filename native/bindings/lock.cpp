#include "bindings/lock.hpp"

namespace relive {

void bind_lock(nb::module_& module) {
  // Bound by hand: nanobind's dispatch for arguments that may be None costs more than the lock.
  auto exit = +[](PyObject* lock, PyObject* const*, Py_ssize_t) -> PyObject* {
    if (nb::inst_ready(lock)) nb::inst_ptr<Lock>(lock)->exit();
    Py_RETURN_NONE;
  };
  static PyMethodDef methods[] = {
      {"__exit__", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(exit)), METH_FASTCALL, nullptr}, {}};
  PyType_Slot slots[] = {{Py_tp_methods, methods}, {}};
  nb::class_<Lock>(module, "Lock", nb::type_slots(slots))
      .def(nb::init<Array<uint8_t>, nb::callable, nb::callable>())
      .def_rw("seen_manifest", &Lock::seen_manifest)
      .def("__enter__", &Lock::enter)
      .def("held", &Lock::held)
      .def("bar", &Lock::bar)
      .def("reset", &Lock::reset)
      .def("forget_holder", &Lock::forget_holder)
      .def("move_to", &Lock::move_to)
      .def("listen", &Lock::listen)
      .def("sleep", &Lock::sleep)
      .def("wake", &Lock::wake);
}

}  // namespace relive
