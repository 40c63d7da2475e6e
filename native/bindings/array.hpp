// Borrowing the memory of torch tensors and NumPy arrays, and creating output tensors.
#pragma once

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <unistd.h>

#include <exception>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/span.hpp"

namespace relive {

namespace nb = nanobind;

struct Type : DLDataType {
  int64_t bytes() const { return bits * lanes / 8; }
  bool operator==(Type other) const { return code == other.code && bits == other.bits && lanes == other.lanes; }
  bool operator!=(Type other) const { return !(*this == other); }
};

constexpr int kMaxDims = 24;
constexpr Type kInt64{kDLInt, 64, 1}, kBool{kDLBool, 8, 1};
constexpr Type kFloat32{kDLFloat, 32, 1}, kFloat64{kDLFloat, 64, 1};

// Calls `work` with a zero of `type`, which is float32 or float64.
template <class Work>
void with_real(Type type, Work&& work) {
  if (type == kFloat32) work(0.0f);
  else work(0.0);
}

// A flat arena array. Slow to convert, so objects bind these once and keep them.
template <class T>
using Array = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

// The memory of such an array, which the binding must keep alive.
template <class T>
Span<T> span_of(nb::handle object) {
  Array<T> array;
  if (!nb::try_cast(object, array, /*convert=*/false)) throw nb::type_error("expected a flat array of another dtype");
  return {array.data(), static_cast<int64_t>(array.size())};
}

struct Shape {
  int ndim = 0;
  int64_t sizes[kMaxDims];

  Shape() {}
  explicit Shape(int64_t length) { push(length); }
  void push(int64_t size) {
    if (ndim == kMaxDims) throw std::invalid_argument("an array has too many dimensions");
    sizes[ndim++] = size;
  }
  int64_t count() const {
    int64_t product = 1;
    for (int d = 0; d < ndim; ++d) product *= sizes[d];
    return product;
  }
};

struct View {
  char* data;
  Type type;
  Shape shape;
  int64_t strides[kMaxDims];  // in bytes

  bool is_dense_from(int first_dim) const;
  template <class T>
  T* as() const { return reinterpret_cast<T*>(data); }
  template <class T>
  Span<T> span() const { return {as<T>(), shape.count()}; }
};

// False unless `object` is a plain CPU tensor or NumPy array whose bytes are its values.
bool borrow(nb::handle object, View& view);

// A dense array of `type`; anything else raises TypeError.
View borrow_dense(nb::handle object, Type type);

struct Output {
  nb::object tensor;
  char* data;
  int64_t bytes;

  template <class T>
  T* as() const { return reinterpret_cast<T*>(data); }
  template <class T>
  Span<T> span() const { return {as<T>(), bytes / static_cast<int64_t>(sizeof(T))}; }
};

// Within `with_allocator` this runs Python code, which may raise or let other threads run.
Output new_tensor(Type type, const Shape& shape);

// A private copy of an int64 array, so that no other thread can change it after it was checked.
struct Slots {
  Shape shape;
  std::vector<int64_t> values;

  explicit Slots(nb::handle array);
  Slots(nb::handle array, int64_t limit, bool skipped = false) : Slots(array) { check_slots(values, limit, skipped); }
  operator SlotSpan() const { return values; }
  int64_t size() const { return static_cast<int64_t>(values.size()); }
};

// Runs `work` without the GIL.
template <class Work>
void without_gil(Work&& work) {
  std::exception_ptr failure;
  PyThreadState* thread = PyEval_SaveThread();
  try {
    work();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    // Python is exiting and unwinds its daemon threads, which would abort in C++ frames.
    for (;;) pause();
  }
  if (failure) std::rethrow_exception(failure);
}

// Runs Python code, in which this thread may be unwound likewise. Null if it raised.
inline PyObject* call_python(PyObject* function, PyObject* const* arguments, size_t count, PyObject* names = nullptr) {
  try {
    return PyObject_Vectorcall(function, arguments, count, names);
  } catch (...) {
    for (;;) pause();
  }
}

inline nb::object checked(PyObject* made) {
  if (!made) throw nb::python_error();
  return nb::steal(made);
}

// Giving up the GIL can cost a whole switch interval, so only long copies do.
constexpr int64_t kLongCopyBytes = 1 << 18;

template <class Work>
void copying(int64_t bytes, Work&& work) {
  if (bytes < kLongCopyBytes) return work();
  without_gil(work);
}

int64_t torch_threads();

void find_array_types();

}  // namespace relive
