// torch publishes a DLPack exchange table from 2.10 on. This file stands in for it before that.
#include "bindings/exchange.hpp"

#include <algorithm>
#include <iterator>

namespace relive {
namespace {

struct Dtype {
  const char* name;
  Type type;
  nb::handle object = {};  // null if this torch lacks it
};

Dtype dtypes[] = {  // searched in order, so the common ones come first
    {"float32", kFloat32},
    {"int64", kInt64},
    {"bool", kBool},
    {"uint8", {kDLUInt, 8, 1}},
    {"float64", kFloat64},
    {"float16", {kDLFloat, 16, 1}},
    {"bfloat16", {kDLBfloat, 16, 1}},
    {"int32", {kDLInt, 32, 1}},
    {"int16", {kDLInt, 16, 1}},
    {"int8", {kDLInt, 8, 1}},
    {"uint16", {kDLUInt, 16, 1}},
    {"uint32", {kDLUInt, 32, 1}},
    {"uint64", {kDLUInt, 64, 1}},
    {"complex32", {kDLComplex, 32, 1}},
    {"complex64", {kDLComplex, 64, 1}},
    {"complex128", {kDLComplex, 128, 1}},
    {"float8_e4m3fn", {kDLFloat8_e4m3fn, 8, 1}},
    {"float8_e4m3fnuz", {kDLFloat8_e4m3fnuz, 8, 1}},
    {"float8_e5m2", {kDLFloat8_e5m2, 8, 1}},
    {"float8_e5m2fnuz", {kDLFloat8_e5m2fnuz, 8, 1}},
    {"float8_e8m0fnu", {kDLFloat8_e8m0fnu, 8, 1}},
};

nb::handle get_dtype, get_is_cpu, get_shape, get_strides, get_data;
nb::handle from_dlpack, is_in_function_mode, without_function_modes;
descrgetfunc get_property;

nb::object property(nb::handle descriptor, PyObject* tensor) {
  return nb::steal(get_property(descriptor.ptr(), tensor, nullptr));
}

nb::object call(nb::handle function, PyObject* argument) {
  return nb::steal(PyObject_CallOneArg(function.ptr(), argument));
}

bool read_numbers(const nb::object& tuple, int32_t count, int64_t* numbers) {
  if (!tuple) return false;
  for (int d = 0; d < count; ++d)
    if ((numbers[d] = PyLong_AsLongLong(PyTuple_GetItem(tuple.ptr(), d))) < 0) return false;
  return true;
}

// By attributes, since `to_dlpack` is slower, refuses float8, and dispatches an operator.
// Tensors without plain memory (sparse, nested, wrapped by vmap) raise at their shape or address.
bool describe(PyObject* object, DLTensor& tensor) {
  static int64_t sizes[kMaxDims], strides[kMaxDims];
  if (!property(get_is_cpu, object).is(nb::handle(Py_True))) return false;
  nb::object dtype = property(get_dtype, object);
  const Dtype* found = dtypes;
  while (found != std::end(dtypes) && !found->object.is(dtype)) ++found;
  if (!dtype || found == std::end(dtypes)) return false;
  nb::object address = call(get_data, object);
  nb::object shape = address ? property(get_shape, object) : nb::object();
  if (!shape) return false;
  int32_t ndim = static_cast<int32_t>(PyTuple_Size(shape.ptr()));
  if (ndim > kMaxDims) return false;
  int64_t own_sizes[kMaxDims];
  if (!read_numbers(shape, ndim, own_sizes)) return false;
  // `stride` is the dearest call, and a single number, such as a step's reward, does without it.
  // It may start a collection and so switch threads, so the statics are filled only after it.
  if (std::count(own_sizes, own_sizes + ndim, 1) == ndim) std::fill_n(strides, ndim, 1);
  else if (!read_numbers(call(get_strides, object), ndim, strides)) return false;
  std::copy_n(own_sizes, ndim, sizes);
  tensor = {PyLong_AsVoidPtr(address.ptr()), {kDLCPU, 0}, ndim, found->type, sizes, strides, 0};
  return true;
}

// The caller discards our errors. So no torch function mode may run, as a signal handler could
// raise in its Python code.
int borrow_by_attributes(void* object, DLTensor* tensor) {
  PyObject* given = static_cast<PyObject*>(object);
  if (is_in_function_mode().is(nb::handle(Py_False))) return describe(given, *tensor) ? 0 : -1;
  nb::object guard = without_function_modes(), leave = guard.attr("__exit__");
  guard.attr("__enter__")();
  bool described = describe(given, *tensor);
  PyErr_Clear();
  nb::steal(PyObject_CallNoArgs(leave.ptr()));
  return described ? 0 : -1;
}

// Old torch reads only unversioned capsules, and no float8 from them.
int import_by_capsule(DLManagedTensorVersioned* managed, void** object) {
  auto* unversioned = new DLManagedTensor{managed->dl_tensor, managed, [](DLManagedTensor* self) {
    auto* owner = static_cast<DLManagedTensorVersioned*>(self->manager_ctx);
    delete self;
    owner->deleter(owner);
  }};
  Type type{managed->dl_tensor.dtype};
  bool as_bytes = type.code > kDLBool;
  if (as_bytes) unversioned->dl_tensor.dtype = {kDLUInt, 8, 1};
  nb::object capsule = nb::steal(PyCapsule_New(unversioned, "dltensor", nullptr));
  nb::object tensor = capsule ? call(from_dlpack, capsule.ptr()) : nb::object();
  if (!tensor) return -1;
  if (as_bytes) tensor = tensor.attr("view")(torch_dtype(type));
  *object = tensor.release().ptr();
  return 0;
}

}  // namespace

nb::handle torch_dtype(Type type) {
  for (const Dtype& dtype : dtypes)
    if (dtype.type == type) return dtype.object;
  return {};
}

const DLPackExchangeAPI* find_exchange() {
  nb::object torch = nb::module_::import_("torch"), tensor = torch.attr("Tensor");
  auto keep = [](nb::object object) { return object.release(); };
  for (Dtype& dtype : dtypes)
    if (nb::hasattr(torch, dtype.name)) dtype.object = keep(torch.attr(dtype.name));
  nb::object capsule = nb::getattr(tensor, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api")) {
    auto* table = static_cast<DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    if (table->header.version.major == DLPACK_MAJOR_VERSION && table->dltensor_from_py_object_no_sync) return table;
  }
  nb::object core = torch.attr("_C"), base = core.attr("TensorBase");
  get_dtype = keep(base.attr("dtype"));
  get_is_cpu = keep(base.attr("is_cpu"));
  get_shape = keep(base.attr("shape"));
  get_strides = keep(base.attr("stride"));
  get_data = keep(base.attr("data_ptr"));
  get_property = reinterpret_cast<descrgetfunc>(PyType_GetSlot(&PyGetSetDescr_Type, Py_tp_descr_get));
  from_dlpack = keep(core.attr("_from_dlpack"));
  is_in_function_mode = keep(core.attr("_is_torch_function_mode_enabled"));
  without_function_modes = keep(core.attr("DisableTorchFunction"));
  static DLPackExchangeAPI stand_in{};
  stand_in.dltensor_from_py_object_no_sync = borrow_by_attributes;
  stand_in.managed_tensor_to_py_object_no_sync = import_by_capsule;
  return &stand_in;
}

}  // namespace relive
