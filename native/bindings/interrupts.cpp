// Steps that a signal handler cannot cut in two, since handlers run only between Python's
// instructions. `src/relive/runtime/interrupts.py` says how they are used.
#include "bindings/array.hpp"

namespace relive {
namespace {

// Calls `step`. If it raises, calls it once more, and then raises as Python's `except` would.
nb::object finish(nb::callable step, nb::args arguments) {
  PyObject* result = PyObject_Call(step.ptr(), arguments.ptr(), nullptr);
  if (result) return nb::steal(result);
  nb::python_error first;
  if (nb::steal(PyObject_Call(step.ptr(), arguments.ptr(), nullptr))) throw first;
  nb::python_error second;
  if (!second.value().is(first.value()))
    PyException_SetContext(second.value().ptr(), first.value().inc_ref().ptr());
  throw second;
}

class Always {
 public:
  Always(nb::callable step, nb::args arguments) : step_(step), arguments_(arguments) {}

  void exit(nb::args) { finish(step_, arguments_); }

 private:
  nb::callable step_;
  nb::args arguments_;
};

// A generator with one `yield`, as a context manager.
class Scope {
 public:
  explicit Scope(nb::object generator) : generator_(generator) {}

  nb::object enter() {
    nb::object value = nb::steal(PyIter_Next(generator_.ptr()));
    if (value) return value;
    if (PyErr_Occurred()) throw nb::python_error();
    throw std::logic_error("the generator did not yield");
  }

  // Returns whether the generator caught the exception of the block.
  bool exit(nb::handle, nb::handle error, nb::handle traceback) {
    PyObject* generator = generator_.ptr();
    nb::object again = nb::steal(error.is_none() ? PyIter_Next(generator)
                                                 : PyObject_CallMethod(generator, "throw", "(O)", error.ptr()));
    if (again) throw std::logic_error("the generator yielded twice");
    if (!PyErr_Occurred()) return false;
    nb::python_error raised;
    // A StopIteration that passes through a generator comes out as the cause of a RuntimeError.
    bool converted = PyErr_GivenExceptionMatches(error.ptr(), PyExc_StopIteration) &&
                     nb::steal(PyException_GetCause(raised.value().ptr())).is(error);
    if (raised.value().is(error) || converted) {
      PyException_SetTraceback(error.ptr(), traceback.ptr());
      return false;
    }
    if (raised.matches(PyExc_StopIteration)) return true;
    throw raised;
  }

 private:
  nb::object generator_;
};

}  // namespace

void bind_interrupts(nb::module_& module) {
  module.def("finish", finish);
  nb::class_<Always>(module, "Always")
      .def(nb::init<nb::callable, nb::args>())
      .def("__enter__", [](Always&) {})
      .def("__exit__", &Always::exit);
  nb::class_<Scope>(module, "Scope")
      .def(nb::init<nb::object>())
      .def("__enter__", &Scope::enter)
      .def("__exit__", &Scope::exit, nb::arg().none(), nb::arg().none(), nb::arg().none());
}

}  // namespace relive
