// The arena's lock as Python takes it: waiting without the GIL, and catching up on entry.
#include <algorithm>
#include <system_error>

#include "bindings/array.hpp"
#include "kernels/lock.hpp"

namespace relive {
namespace {

void raise_pending_signal() {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

// Returns whether the last holder died. `still_waiting` ends a long wait by raising.
bool lock_mutex(pthread_mutex_t* mutex, const nb::callable& still_waiting) {
  int status = pthread_mutex_trylock(mutex);
  while (status == EBUSY || status == ETIMEDOUT) {
    raise_pending_signal();
    if (status == ETIMEDOUT) still_waiting();
    without_gil([&] { status = wait_briefly(mutex); });
  }
  bool died = status == EOWNERDEAD;
  if (died) status = pthread_mutex_consistent(mutex);
  if (status != 0) throw std::system_error(status, std::generic_category(), "cannot lock the buffer");
  return died;
}

class Lock {
 public:
  int64_t seen_manifest = 0;

  // `catch_up` runs on entry when the manifest is new to us, or a change was left unfinished.
  Lock(Array<uint8_t> memory, nb::callable catch_up, nb::callable still_waiting)
      : catch_up_(catch_up), still_waiting_(still_waiting) {
    header_ = adopt(memory);
  }

  // Only for a header that no other thread or process can be using.
  void reset() {
    initialise(header_);
    depth_ = 0;
  }

  // A forked child has none of the threads that held the lock.
  void forget_holder() { depth_ = 0; }

  // From now on, this process raises `reason` rather than touch the mutex.
  void bar(const char* reason) { bar_ = reason; }

  void enter() {
    if (!bar_.empty()) throw std::runtime_error(bar_);
    for (;;) {
      Header* wanted = header_;
      if (lock_mutex(&wanted->mutex, still_waiting_)) seen_manifest = -1;  // so that a dead draft is cleared away
      if (wanted == header_) break;
      pthread_mutex_unlock(&wanted->mutex);  // the arena moved while we waited
    }
    holder_ = pthread_self();
    if (++depth_ > 1 || (header_->manifest == seen_manifest && !header_->unfinished)) return;
    try {
      catch_up_();
    } catch (...) {
      exit();
      throw;
    }
  }

  void exit() {
    if (pthread_mutex_unlock(&header_->mutex) == 0) --depth_;
  }

  bool held() const { return depth_ > 0 && pthread_equal(holder_, pthread_self()); }

  // Carries the held lock over to a fresh header; threads waiting on the old one follow.
  void move_to(Array<uint8_t> memory) {
    if (static_cast<void*>(memory.data()) == header_) return;
    Header* fresh = adopt(memory);
    initialise(fresh);
    for (int level = 0; level < depth_; ++level) lock_mutex(&fresh->mutex, still_waiting_);
    wake();
    Header* old = std::exchange(header_, fresh);
    for (int level = 0; level < depth_; ++level) pthread_mutex_unlock(&old->mutex);
  }

  // Call `listen` while holding the lock, release it, then `sleep`: no `wake` in between is missed.
  uint32_t listen() {
    header_->has_sleepers = 1;
    return header_->signal;
  }

  void sleep(uint32_t token, double seconds) {
    Header* header = header_;
    without_gil([&] { os::sleep_on(header->signal, token, std::clamp(seconds, 0.0, 3600.0)); });
    raise_pending_signal();
  }

  void wake() { wake_sleepers(header_); }

 private:
  Header* adopt(const Array<uint8_t>& memory) {
    if (memory.size() < sizeof(Header)) throw std::invalid_argument("no room for the lock");
    memories_.push_back(memory);  // old headers stay mapped for threads still waiting on them
    return reinterpret_cast<Header*>(memory.data());
  }

  std::vector<Array<uint8_t>> memories_;
  nb::callable catch_up_, still_waiting_;
  std::string bar_;
  Header* header_;
  pthread_t holder_{};
  int depth_ = 0;
};

// `function(*arguments)` with the lock held. Bound by hand, so that the arguments pass straight through.
PyObject* call_holding(PyObject* self, PyObject* const* arguments, Py_ssize_t count, PyObject* names) {
  if (count < 1 || !nb::inst_ready(self)) return PyErr_Format(PyExc_TypeError, "expected a lock and a function");
  Lock* lock = nb::inst_ptr<Lock>(self);
  try {
    lock->enter();
  } catch (nb::python_error& error) {
    error.restore();
    return nullptr;
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
  PyObject* result = call_python(arguments[0], arguments + 1, count - 1, names);
  lock->exit();
  return result;
}

}  // namespace

void bind_lock(nb::module_& module) {
  // Bound by hand: nanobind's dispatch for arguments that may be None costs more than the lock.
  auto exit = +[](PyObject* lock, PyObject* const*, Py_ssize_t) -> PyObject* {
    if (nb::inst_ready(lock)) nb::inst_ptr<Lock>(lock)->exit();
    Py_RETURN_NONE;
  };
  static PyMethodDef methods[] = {
      {"__exit__", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(exit)), METH_FASTCALL, nullptr},
      {"call", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(call_holding)), METH_FASTCALL | METH_KEYWORDS, nullptr},
      {}};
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
