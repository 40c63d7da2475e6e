#include "bindings/array.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <utility>

#include "bindings/exchange.hpp"
#include "kernels/os.hpp"

namespace relive {
namespace {

const DLPackExchangeAPI* exchange;
PyTypeObject *tensor_type, *ndarray_type, *numpy_scalar_type;
PyObject *is_neg, *is_conj, *get_num_threads;

bool answers_false(PyObject* method, PyObject* tensor) {
  PyObject* answer = PyObject_CallOneArg(method, tensor);
  if (!answer) throw nb::python_error();  // under a torch function mode, a signal handler may run here
  Py_DECREF(answer);
  return answer == Py_False;
}

bool borrow_tensor(PyObject* object, View& view) {
  DLTensor tensor;
  if (exchange->dltensor_from_py_object_no_sync(object, &tensor) != 0) return false;
  if (tensor.device.device_type != kDLCPU || tensor.ndim > kMaxDims) return false;
  view.data = static_cast<char*>(tensor.data) + tensor.byte_offset;
  view.type = {tensor.dtype};
  view.shape.ndim = tensor.ndim;
  for (int d = 0; d < tensor.ndim; ++d) {
    view.shape.sizes[d] = tensor.shape[d];
    view.strides[d] = tensor.strides[d] * view.type.bytes();
  }
  // torch negates and conjugates lazily, with a flag that DLPack does not carry.
  if (view.type != kBool && !answers_false(is_neg, object)) return false;
  if (view.type.code == kDLComplex && !answers_false(is_conj, object)) return false;
  return tensor.data != nullptr || view.shape.count() == 0;
}

bool parse_format(const char* format, uint8_t& code) {
  if (format[0] == '\0' || format[1] != '\0') return false;  // another byte order, or a record
  switch (format[0]) {
    case 'e': case 'f': case 'd': code = kDLFloat; return true;
    case 'b': case 'h': case 'i': case 'l': case 'q': code = kDLInt; return true;
    case 'B': case 'H': case 'I': case 'L': case 'Q': code = kDLUInt; return true;
    case '?': code = kDLBool; return true;
    default: return false;
  }
}

bool borrow_numpy(PyObject* object, View& view) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(object, &buffer, PyBUF_RECORDS_RO) != 0) return false;
  view.type = {0, static_cast<uint8_t>(buffer.itemsize * 8), 1};
  bool plain = buffer.ndim <= kMaxDims && buffer.format && (buffer.strides || buffer.ndim == 0) &&
               parse_format(buffer.format, view.type.code);
  if (plain) {
    view.data = static_cast<char*>(buffer.buf);
    view.shape.ndim = buffer.ndim;
    std::copy_n(buffer.shape, buffer.ndim, view.shape.sizes);
    std::copy_n(buffer.strides, buffer.ndim, view.strides);
  }
  PyBuffer_Release(&buffer);  // the array owns the memory, and the caller holds the array
  return plain;
}

// An output tensor's header; its values follow in the same allocation.
struct Block {
  DLManagedTensorVersioned managed;
  size_t bytes;
  int64_t sizes[kMaxDims], strides[kMaxDims];
};

// Fresh pages cost more to fault in than to fill, so large blocks are recycled once torch has
// dropped them. Deleters run on any thread and across forks, hence atomics rather than a mutex.
// Small blocks are left to malloc: once their sizes are mixed, searching the pool costs more.
constexpr size_t kAlignment = 64;
constexpr size_t kRecycledFrom = 64 << 10, kRecycledTotal = 256 << 20, kRecycledBlocks = 64;
std::atomic<Block*> recycled[kRecycledBlocks];
std::atomic<size_t> recycled_bytes, next_eviction;

Block* take_recycled(std::atomic<Block*>& place) {
  Block* block = place.load(std::memory_order_relaxed) ? place.exchange(nullptr) : nullptr;
  if (block) recycled_bytes -= block->bytes;
  return block;
}

bool recycle(Block* block) {
  size_t bytes = block->bytes;
  if (recycled_bytes.fetch_add(bytes) + bytes <= kRecycledTotal) {
    for (auto& place : recycled) {
      Block* none = nullptr;
      if (place.compare_exchange_strong(none, block)) return true;
    }
  }
  recycled_bytes -= bytes;
  return false;
}

void release(DLManagedTensorVersioned* managed) {
  Block* block = reinterpret_cast<Block*>(managed);
  if (block->bytes < kRecycledFrom || block->bytes > kRecycledTotal) return std::free(block);
  if (recycle(block)) return;
  // Sizes that nobody asks for any more must not hold the pool for ever.
  std::free(take_recycled(recycled[next_eviction++ % kRecycledBlocks]));
  if (!recycle(block)) std::free(block);
}

Block* acquire(size_t bytes) {
  if (bytes >= kRecycledFrom) {
    for (auto& place : recycled) {
      Block* block = take_recycled(place);
      // Not only one of the very size, since no two ragged batches are equally long.
      if (block && block->bytes >= bytes && block->bytes - bytes <= bytes / 2) return block;
      if (block) release(&block->managed);
    }
  }
  Block* block = static_cast<Block*>(std::malloc(sizeof(Block) + kAlignment + bytes));
  if (!block) {
    PyErr_Format(PyExc_MemoryError, "cannot allocate %zu bytes for a batch of that size", bytes);
    throw nb::python_error();
  }
  os::prefer_huge_pages(block, bytes);
  block->bytes = bytes;
  return block;
}

// What makes this thread's outputs in place of `acquire`. Its `with_allocator` call keeps it alive.
thread_local PyObject* allocator;

class UsingAllocator {
 public:
  explicit UsingAllocator(PyObject* chosen) : before_(std::exchange(allocator, chosen)) {}
  ~UsingAllocator() { allocator = before_; }

 private:
  PyObject* before_;
};

// A call rather than a mode to enter and leave, so that no exception can leave it on.
nb::object with_allocator(nb::handle chosen, nb::handle function, nb::args arguments) {
  UsingAllocator scope(chosen.is_none() ? nullptr : chosen.ptr());
  return checked(call_python(function.ptr(), PySequence_Fast_ITEMS(arguments.ptr()), arguments.size()));
}

// No tensor if the allocator's is not plain memory of that size, as under a mode that fakes tensors.
Output from_allocator(Type type, const Shape& shape, int64_t bytes) {
  nb::handle dtype = torch_dtype(type);
  if (!dtype) return {};
  nb::list sizes;
  for (int d = 0; d < shape.ndim; ++d) sizes.append(shape.sizes[d]);
  PyObject* arguments[] = {sizes.ptr(), dtype.ptr()};
  nb::object tensor = checked(call_python(allocator, arguments, 2));
  View view;
  bool fits = borrow(tensor, view) && view.type == type && view.shape.count() == shape.count() && view.is_dense_from(0);
  return fits ? Output{std::move(tensor), view.data, bytes} : Output{};
}

PyObject* keep(nb::object object) { return object.release().ptr(); }

}  // namespace

bool View::is_dense_from(int first_dim) const {
  int64_t expected = type.bytes();
  for (int d = shape.ndim - 1; d >= first_dim; --d) {
    if (shape.sizes[d] != 1 && strides[d] != expected) return shape.count() == 0;
    expected *= shape.sizes[d];
  }
  return true;
}

bool borrow(nb::handle object, View& view) {
  PyTypeObject* type = Py_TYPE(object.ptr());
  bool borrowed = false;
  if (type == tensor_type) {
    borrowed = borrow_tensor(object.ptr(), view);
  } else if (type == ndarray_type) {
    borrowed = borrow_numpy(object.ptr(), view);
  } else if (PyType_IsSubtype(type, numpy_scalar_type)) {
    borrowed = borrow_numpy(object.ptr(), view) && view.shape.ndim == 0;  // a date shows as 8 bytes
  }
  if (!borrowed) PyErr_Clear();
  return borrowed;
}

View borrow_dense(nb::handle object, Type type) {
  View view;
  if (!borrow(object, view) || view.type != type || !view.is_dense_from(0))
    throw nb::type_error("expected a contiguous CPU array of another dtype or layout");
  return view;
}

Output new_tensor(Type type, const Shape& shape) {
  int64_t bytes = type.bytes();
  for (int d = 0; d < shape.ndim; ++d)
    if (shape.sizes[d] < 0 || __builtin_mul_overflow(bytes, shape.sizes[d], &bytes))
      throw std::invalid_argument("a batch of that size cannot exist");
  if (allocator && bytes)
    if (Output given = from_allocator(type, shape, bytes); given.tensor) return given;
  Block* block = acquire(bytes);
  for (int64_t d = shape.ndim - 1, stride = 1; d >= 0; --d) {
    block->sizes[d] = shape.sizes[d];
    block->strides[d] = stride;
    stride *= std::max<int64_t>(shape.sizes[d], 1);
  }
  char* data = reinterpret_cast<char*>(block + 1);
  data += -reinterpret_cast<uintptr_t>(data) % kAlignment;
  block->managed = {{DLPACK_MAJOR_VERSION, 0}, nullptr, release, 0,
                    {data, {kDLCPU, 0}, shape.ndim, type, block->sizes, block->strides, 0}};
  void* tensor;
  if (exchange->managed_tensor_to_py_object_no_sync(&block->managed, &tensor) != 0) throw nb::python_error();
  return {nb::steal(static_cast<PyObject*>(tensor)), data, bytes};
}

Slots::Slots(nb::handle array) {
  View view = borrow_dense(array, kInt64);
  shape = view.shape;
  values.assign(view.as<int64_t>(), view.as<int64_t>() + shape.count());
}

int64_t torch_threads() { return nb::cast<int64_t>(nb::handle(get_num_threads)()); }

void bind_allocator(nb::module_& module) {
  module.def("with_allocator", with_allocator, nb::arg().none(), nb::arg(), nb::arg());
  module.def("current_allocator", [] { return nb::borrow(allocator ? allocator : Py_None); });
}

void find_array_types() {
  nb::object torch = nb::module_::import_("torch"), tensor = torch.attr("Tensor");
  nb::object numpy = nb::module_::import_("numpy");
  exchange = find_exchange();
  is_neg = keep(tensor.attr("is_neg"));
  is_conj = keep(tensor.attr("is_conj"));
  get_num_threads = keep(torch.attr("get_num_threads"));
  tensor_type = reinterpret_cast<PyTypeObject*>(keep(tensor));
  ndarray_type = reinterpret_cast<PyTypeObject*>(keep(numpy.attr("ndarray")));
  numpy_scalar_type = reinterpret_cast<PyTypeObject*>(keep(numpy.attr("generic")));
}

}  // namespace relive
