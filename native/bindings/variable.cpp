// Ragged tensors and strings of bytes, on their way to a heap and back.
#include "kernels/variable.hpp"

#include <algorithm>
#include <cstring>
#include <optional>

#include <nanobind/stl/optional.h>

#include "bindings/heap.hpp"

namespace relive {
namespace {

// A model is an empty tensor with the dtype and the later dimensions of a ragged one.
View model_of(nb::handle tensor) {
  View model;
  require(borrow(tensor, model) && model.shape.ndim > 0, "expected a model of a ragged tensor");
  return model;
}

std::optional<Span<const char>> ragged_bytes(nb::handle value, const View& model) {
  View view;
  int ndim = model.shape.ndim;
  if (!borrow(value, view) || view.type != model.type || view.shape.ndim != ndim || !view.is_dense_from(0) ||
      !std::equal(view.shape.sizes + 1, view.shape.sizes + ndim, model.shape.sizes + 1))
    return std::nullopt;
  return Span<const char>(view.data, view.shape.count() * view.type.bytes());
}

// Each column is a tuple with equally many values for each record: tensors like its model, or if
// that is None, bytes. Nothing, if a value does not fit as it is. The choices go column by column,
// and the blobs record by record, so that evicting the oldest records frees one run of the heap.
std::optional<OwnedBlobs> blobs_of(nb::tuple columns, nb::tuple models, int64_t records) {
  struct Column {
    nb::tuple values;
    std::optional<View> model;
    size_t first, width;
  };
  std::vector<Column> parts;
  size_t total = 0;
  for (size_t c = 0; c < columns.size(); ++c) {
    nb::tuple values = nb::cast<nb::tuple>(columns[c]);
    nb::object model = models[c];
    require(records > 0 && values.size() % records == 0, "expected equally many values for each record");
    parts.push_back({values, model.is_none() ? std::nullopt : std::optional(model_of(model)), total, values.size() / records});
    total += values.size();
  }
  OwnedBlobs made{{}, columns};
  made.blobs.distinct.reserve(total);
  made.blobs.choices.resize(total);
  BlobCollector collector(made.blobs);
  for (int64_t record = 0; record < records; ++record) {
    for (const Column& part : parts) {
      for (size_t i = record * part.width; i < (record + 1) * part.width; ++i) {
        PyObject* value = PyTuple_GET_ITEM(part.values.ptr(), i);
        std::optional<Span<const char>> bytes;
        if (part.model) bytes = ragged_bytes(value, *part.model);
        else if (PyBytes_CheckExact(value)) bytes.emplace(PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value));
        if (!bytes || bytes->size >> Reference::kLengthBits) return std::nullopt;
        made.blobs.choices[part.first + i] = part.model ? collector.add(*bytes) : collector.add_once(*bytes);
      }
    }
  }
  for (const Blobs::Blob& blob : made.blobs.distinct) made.bytes += blob.source.size;
  return made;
}

// For each array of references: the values end to end, their offsets, and the least and the
// greatest length. Arrays of equal lengths get the same offsets, as torch needs to combine them.
nb::list pack(OwnedHeap& self, nb::list reference_arrays, nb::list models) {
  struct Part {
    std::vector<Reference> values;
    std::vector<int64_t> offsets;
    nb::object offsets_tensor;
    char* output;
  };
  std::vector<Part> parts;
  nb::list packed;
  int64_t bytes = 0;
  for (size_t c = 0; c < reference_arrays.size(); ++c) {
    Span<Reference> given = borrow_dense(reference_arrays[c], kInt64).span<Reference>();
    View model = model_of(models[c]);
    Shape shape = model.shape;
    shape.sizes[0] = 1;
    Part part{{given.begin(), given.end()}, {}, {}, nullptr};
    part.offsets = offsets_of(self.heap, part.values, shape.count() * model.type.bytes());
    for (const Part& earlier : parts)
      if (earlier.offsets == part.offsets) part.offsets_tensor = earlier.offsets_tensor;
    if (!part.offsets_tensor) {
      Output offsets = new_tensor(kInt64, Shape(part.offsets.size()));
      std::memcpy(offsets.data, part.offsets.data(), offsets.bytes);
      part.offsets_tensor = offsets.tensor;
    }
    int64_t shortest = shape.sizes[0] = part.offsets.back(), longest = 0;
    for (int64_t i = 0; i < given.size; ++i) {
      shortest = std::min(shortest, part.offsets[i + 1] - part.offsets[i]);
      longest = std::max(longest, part.offsets[i + 1] - part.offsets[i]);
    }
    Output values = new_tensor(model.type, shape);
    packed.append(nb::make_tuple(values.tensor, part.offsets_tensor, shortest, longest));
    part.output = values.data;
    bytes += values.bytes;
    parts.push_back(std::move(part));
  }
  auto request = [&](PageRequests&& pages) {
    for (const Part& part : parts)
      for (Reference value : part.values)
        if (value.bits) pages.add(self.heap.find(value), value.length());
  };
  self.pager.reading(bytes, request, [&] {
    for (const Part& part : parts) pack_values(self.heap, part.values, part.output);
  });
  return packed;
}

// A stored text starts with one of these, and None takes no byte. A tokenizer may cut a character
// into lone surrogates, which are kept.
constexpr char kStr = 's', kBytes = 'b';
constexpr const char* kErrors = "surrogatepass";

// None if one of them is not a str, bytes or None.
nb::object encode_texts(nb::tuple texts) {
  nb::list encoded;
  for (nb::handle text : texts) {
    bool is_str = PyUnicode_Check(text.ptr());
    if (!is_str && !PyBytes_Check(text.ptr()) && !text.is_none()) return nb::none();
    nb::object body = is_str ? checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", kErrors)) : nb::borrow(text);
    Py_ssize_t size = text.is_none() ? 0 : 1 + PyBytes_GET_SIZE(body.ptr());
    nb::object bytes = checked(PyBytes_FromStringAndSize(nullptr, size));
    if (size) {
      PyBytes_AS_STRING(bytes.ptr())[0] = is_str ? kStr : kBytes;
      std::memcpy(PyBytes_AS_STRING(bytes.ptr()) + 1, PyBytes_AS_STRING(body.ptr()), size - 1);
    }
    encoded.append(bytes);
  }
  return encoded;
}

// The values as they are stored, or `as_texts`.
nb::list read_values(const OwnedHeap& self, nb::handle reference_array, bool as_texts) {
  nb::list values;
  for (Reference value : borrow_dense(reference_array, kInt64).span<Reference>()) {
    const char* stored = value.bits ? self.heap.find(value) : "";
    require(stored, "a record refers to a value that is not stored");
    if (!as_texts) values.append(nb::bytes(stored, value.length()));
    else if (!value.bits) values.append(nb::none());
    else if (stored[0] != kStr) values.append(nb::bytes(stored + 1, value.length() - 1));
    else values.append(checked(PyUnicode_DecodeUTF8(stored + 1, value.length() - 1, kErrors)));
  }
  return values;
}

}  // namespace

void bind_variable(nb::module_& module) {
  module.def("variable_blobs", &blobs_of);
  module.def("pack_ragged", &pack);
  module.def("encode_texts", &encode_texts);
  module.def("read_values", &read_values);
}

}  // namespace relive
