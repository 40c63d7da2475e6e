// Borrowing the memory of torch tensors and NumPy arrays, and creating output tensors.
#pragma once

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <unistd.h>

#include <stdexcept>
#include <string>
#include <vector>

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

// A flat arena array. Slow to convert, so objects bind these once and keep them.
template <class T>
using Array = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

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
};

// False unless `object` is a plain CPU tensor or NumPy array whose bytes are its values.
bool borrow(nb::handle object, View& view);

// A dense array of `type`; anything else raises TypeError.
View borrow_dense(nb::handle object, Type type);

struct Output {
  nb::object tensor;
  char* data;

  template <class T>
  T* as() const { return reinterpret_cast<T*>(data); }
};

Output new_tensor(Type type, const Shape& shape);

// A private copy of an int64 array, so that no other thread can change it after it was checked.
struct Slots {
  Shape shape;
  std::vector<int64_t> values;

  // Raises IndexError for a slot at or past `limit`, or a negative one unless those are `skipped`.
  Slots(nb::handle array, int64_t limit, bool skipped = false);
  int64_t size() const { return static_cast<int64_t>(values.size()); }
};

// Runs `work`, which must not throw, without the GIL.
template <class Work>
void without_gil(Work&& work) {
  PyThreadState* thread = PyEval_SaveThread();
  work();
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    // Python is exiting and unwinds its daemon threads, which would abort in C++ frames.
    for (;;) pause();
  }
}

// Giving up the GIL can cost a whole switch interval, so only long copies do.
template <class Work>
void copying(int64_t bytes, Work&& work) {
  if (bytes < (1 << 18)) return work();
  without_gil(work);
}

void find_array_types();

}  // namespace relive
