// The heap, and what keeps values on it: frames, and links to next values.
#include "bindings/heap.hpp"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <unordered_set>

#include "kernels/frames.hpp"
#include "kernels/links.hpp"

namespace relive {
namespace {

constexpr Type kInt32{kDLInt, 32, 1};

Span<char> dense_bytes(nb::handle array) {
  View view;
  if (!borrow(array, view) || !view.is_dense_from(0)) throw nb::type_error("expected a dense CPU array");
  return {view.data, view.shape.count() * view.type.bytes()};
}

void make_heap(OwnedHeap* self, nb::handle words, nb::handle counts, nb::tuple chunks, int64_t line, nb::handle recent,
               bool on_disk, bool of_chains) {
  std::vector<Span<char>> spans;
  for (nb::handle chunk : chunks) spans.push_back(dense_bytes(chunk));
  new (self) OwnedHeap{Heap(span_of<int64_t>(words), span_of<uint32_t>(counts), spans, line, span_of<uint64_t>(recent), of_chains),
                       Pager(on_disk), nb::make_tuple(words, counts, chunks, recent)};
}

OwnedBlobs frames_of(nb::tuple arrays, int64_t frame_bytes, int64_t depth) {
  OwnedBlobs made{{}, arrays};
  std::vector<Span<const char>> spans;
  for (nb::handle array : arrays) spans.push_back(dense_bytes(array));
  copying(spans.empty() ? 0 : spans[0].size, [&] { split_frames(spans, frame_bytes, depth, made.blobs); });
  made.bytes = made.blobs.distinct.size() * frame_bytes;
  return made;
}

// References are int64, and links are int32.
void count(OwnedHeap& self, nb::handle array, int change) {
  View view;
  if (borrow(array, view) && view.type == kInt32) {
    for (int32_t link : borrow_dense(array, kInt32).span<int32_t>())
      self.heap.count(Links::reference(link, self.heap.line()), change);
  } else {
    for (Reference value : borrow_dense(array, kInt64).span<Reference>()) self.heap.count(value, change);
  }
}

nb::object store(OwnedHeap& self, const OwnedBlobs& values, bool cannot_grow) {
  Output output = new_tensor(kInt64, Shape(values.blobs.choices.size()));
  int64_t needed = 0;
  copying(values.bytes, [&] { needed = self.heap.store(values.blobs, cannot_grow, output.as<Reference>()); });
  return needed ? nb::int_(needed) : output.tensor;
}

nb::bytes read_value(const OwnedHeap& self, int64_t reference) {
  Reference value{uint64_t(reference)};
  const char* stored = self.heap.find(value);
  require(stored, "a record refers to a frame or a value that is not stored");
  return nb::bytes(stored, value.length());
}

bool store_chain(OwnedHeap& self, nb::tuple given, nb::handle known, bool cannot_grow) {
  std::vector<Span<const char>> parts;
  for (nb::handle part : given) {
    nb::bytes bytes = nb::cast<nb::bytes>(part);
    parts.push_back({bytes.c_str(), int64_t(bytes.size())});
  }
  Span<Reference> references = borrow_dense(known, kInt64).span<Reference>();
  require(references.size >= int64_t(parts.size()), "expected a reference for each part");
  return self.heap.store_chain(parts, cannot_grow, references.data);
}

// For each of the chains that lead to `lasts`, and is no part of another: its references and its parts.
nb::list read_chains(const OwnedHeap& self, nb::handle lasts) {
  using Chain = decltype(self.heap.chain({}));
  std::vector<Chain> chains;
  for (Reference last : borrow_dense(lasts, kInt64).span<Reference>())
    if (last.bits) chains.push_back(self.heap.chain(last));
  std::sort(chains.begin(), chains.end(), [](const Chain& a, const Chain& b) { return a.size() > b.size(); });
  std::unordered_set<uint64_t> met;
  nb::list found;
  for (const Chain& chain : chains) {
    if (met.count(chain.back().first.bits)) continue;
    nb::list references, parts;
    for (const auto& [reference, bytes] : chain) {
      // A part that two chains share is given by the first alone.
      references.append(met.insert(reference.bits).second ? int64_t(reference.bits) : 0);
      parts.append(nb::bytes(bytes.data, bytes.size));
    }
    found.append(nb::make_tuple(references, parts));
  }
  return found;
}

void make_lossless(Lossless* self, nb::bytes dictionary, int64_t planes, int64_t height, int64_t width,
                   int64_t sample_bytes, bool interleaved) {
  bool is_known = sample_bytes == 1 || sample_bytes == 2 || sample_bytes == 4;
  require(planes > 0 && height > 0 && width > 0, "a frame needs a sample");
  new (self) Lossless{Zstd({dictionary.c_str(), int64_t(dictionary.size())}),
                      {planes, height, width, is_known ? sample_bytes : 0, interleaved}};
}

// Turns each `[..., depth]` array of references into a `[..., *shape]` tensor like `model`.
nb::list decode(OwnedHeap& self, const Lossless* codec, nb::list reference_arrays, nb::handle model_array,
                int64_t frame_bytes, int64_t run) {
  View model;
  require(borrow(model_array, model) && run > 0 && frame_bytes > 0 && frame_bytes % run == 0, "not a stack of these frames");
  int64_t stack_bytes = model.shape.count() * model.type.bytes(), depth = stack_bytes / frame_bytes;
  nb::list tensors;
  std::vector<FrameTask> tasks;
  for (nb::handle array : reference_arrays) {
    View view = borrow_dense(array, kInt64);
    Shape shape = view.shape;
    require(shape.ndim && shape.sizes[--shape.ndim] == depth && depth * frame_bytes == stack_bytes,
            "not a stack of these frames");
    for (int d = 0; d < model.shape.ndim; ++d) shape.push(model.shape.sizes[d]);
    Output output = new_tensor(model.type, shape);
    tensors.append(output.tensor);
    for (int64_t i = 0, count = view.shape.count(); i < count; ++i)
      tasks.push_back({view.as<Reference>()[i], output.data + i / depth * stack_bytes + i % depth * run});
  }
  std::sort(tasks.begin(), tasks.end(), [](const FrameTask& a, const FrameTask& b) { return a.frame.bits < b.frame.bits; });
  auto request = [&](PageRequests&& pages) {
    for (const FrameTask& task : tasks)
      if (const char* stored = self.heap.find(task.frame)) pages.add(stored, task.frame.length());
  };
  int64_t threads = torch_threads();
  self.pager.reading(tasks.size() * frame_bytes, request,
                     [&] { decode_frames(self.heap, codec, tasks, {frame_bytes, depth, run}, threads); });
  return tensors;
}

Column column_of(nb::handle tensor) {
  View view;
  require(borrow(tensor, view) && view.shape.ndim == 2 && view.is_dense_from(1), "expected a row for each slot");
  return {view.data, view.strides[0], view.shape.sizes[1] * view.type.bytes(), view.shape.sizes[0]};
}

// Takes the references out of these slots of a column.
void release(OwnedHeap& self, nb::handle tensor, nb::handle slot_array) {
  Column column = column_of(tensor);
  require(column.bytes % sizeof(Reference) == 0, "expected a column of references");
  Slots slots(slot_array, column.capacity);
  for (int64_t slot : slots.values)
    for (Reference& value : Span<Reference>(reinterpret_cast<Reference*>(column.base + slot * column.stride), column.bytes / sizeof(Reference)))
      self.heap.count(std::exchange(value, {}), -1);
}

struct OwnedLinks : Links {
  nb::object owners;
  int64_t bytes;

  OwnedLinks(nb::handle heap, nb::handle values, nb::handle links, int64_t lanes)
      : Links(nb::cast<OwnedHeap&>(heap).heap, column_of(values), column_of(links), lanes),
        owners(nb::make_tuple(heap, values, links)), bytes(column_of(values).bytes) {}

  const char* values_for(const Slots& slots, nb::handle array) const {
    if (array.is_none()) return nullptr;
    Span<char> values = dense_bytes(array);
    require(values.size == slots.size() * bytes, "expected one value per slot");
    return values.data;
  }

  // The links for `nexts`, or None without those; or else the bytes that the heap lacks.
  nb::object stage(nb::handle slot_array, nb::handle value_array, nb::handle next_array, int64_t stored, bool cannot_grow) {
    Slots slots(slot_array);
    const char *values = values_for(slots, value_array), *nexts = values_for(slots, next_array);
    Output links = new_tensor(kInt32, Shape(slots.size()));
    int64_t needed = 0;
    copying(slots.size() * bytes, [&] {
      if (values) needed = detach(slots, values, nexts, cannot_grow);
      if (nexts && !needed) needed = link(slots, values, nexts, stored, cannot_grow, links.as<int32_t>());
    });
    if (needed) return nb::int_(needed);
    return next_array.is_none() ? nb::none() : links.tensor;
  }
};

}  // namespace

void bind_heap(nb::module_& module) {
  nb::class_<Lossless>(module, "Lossless").def("__init__", &make_lossless);
  nb::class_<OwnedBlobs>(module, "Blobs")
      .def_static("of_frames", &frames_of)
      .def("__len__", [](const OwnedBlobs& self) { return self.blobs.distinct.size(); })
      .def("sizes", [](const OwnedBlobs& self) {
        int64_t total = 0, largest = 0;
        for (const Blobs::Blob& blob : self.blobs.distinct)
          total += blob.bytes().size, largest = std::max(largest, blob.bytes().size);
        return nb::make_tuple(total, largest);
      })
      .def("source", [](const OwnedBlobs& self, size_t number) {
        Span<const char> source = self.blobs.distinct.at(number).source;
        return nb::bytes(source.data, source.size);
      })
      .def("encode_as", [](OwnedBlobs& self, size_t number, nb::bytes encoded) {
        self.blobs.distinct.at(number).encoded.assign(encoded.c_str(), encoded.size());
      })
      .def("compress", [](OwnedBlobs& self, const Lossless& codec, bool may_predict, const OwnedHeap* heap) {
        int64_t threads = torch_threads();
        copying(self.bytes, [&] { compress_frames(self.blobs, codec, may_predict, heap ? &heap->heap : nullptr, threads); });
      }, nb::arg(), nb::arg(), nb::arg().none());
  nb::class_<OwnedHeap>(module, "Heap")
      .def("__init__", &make_heap)
      .def("count", &count)
      .def("release", &release)
      .def("reset", [](OwnedHeap& self) { self.heap.reset(); })
      .def("store", &store)
      .def("read", &read_value)
      .def("store_chain", &store_chain)
      .def("read_chains", &read_chains)
      .def("decode_frames", &decode, nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg());
  nb::class_<OwnedLinks, Indirection>(module, "Links")
      .def(nb::init<nb::handle, nb::handle, nb::handle, int64_t>())
      .def("stage", &OwnedLinks::stage, nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg())
      .def("detach", [](OwnedLinks& self, nb::handle slots, bool cannot_grow) {
        return self.detach(Slots(slots), nullptr, false, cannot_grow);
      })
      .def("share", [](OwnedLinks& self, nb::handle slots, int64_t stored) { self.share(Slots(slots), stored); });
}

}  // namespace relive
