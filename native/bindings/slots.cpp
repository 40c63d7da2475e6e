// Slots, coordinates and the ring.
#include "kernels/slots.hpp"

#include <nanobind/stl/vector.h>
#include <pthread.h>

#include "bindings/array.hpp"
#include "kernels/ring.hpp"

namespace relive {
namespace {

template <class Fill>
nb::object new_slots(const Shape& shape, Fill fill) {
  Output output = new_tensor(kInt64, shape);
  fill(output.span<int64_t>());
  return output.tensor;
}

// [...] slots to [..., 1 + len(lane_shape)] coordinates.
nb::object unravel_together(nb::handle slot_array, const std::vector<int64_t>& lane_shape) {
  Slots slots(slot_array);
  int64_t dims = 1 + lane_shape.size();
  Shape shape = slots.shape;
  shape.push(dims);
  Output output = new_tensor(kInt64, shape);
  std::vector<int64_t*> coordinates;
  for (int64_t d = 0; d < dims; ++d) coordinates.push_back(output.as<int64_t>() + d);
  unravel(slots, lane_shape, coordinates.data(), dims);
  return output.tensor;
}

// The same for all slots of consecutive rows, with one lane dimension.
nb::object consecutive_coordinates(int64_t first_row, int64_t rows, int64_t period, int64_t lanes) {
  Shape shape(rows * lanes);
  shape.push(2);
  Output output = new_tensor(kInt64, shape);
  rows_and_lanes(first_row, period, lanes, output.span<int64_t>());
  return output.tensor;
}

// The same as a tuple, with one tensor for each dimension.
nb::tuple unravel_apart(nb::handle slot_array, const std::vector<int64_t>& lane_shape) {
  Slots slots(slot_array);
  nb::list tensors;
  std::vector<int64_t*> coordinates;
  while (coordinates.size() <= lane_shape.size()) {
    Output output = new_tensor(kInt64, slots.shape);
    tensors.append(output.tensor);
    coordinates.push_back(output.as<int64_t>());
  }
  unravel(slots, lane_shape, coordinates.data(), 1);
  return nb::tuple(tensors);
}

// Such a tuple as one tensor, with the coordinates last.
nb::object side_by_side(nb::tuple arrays) {
  size_t dims = arrays.size();
  require(dims > 0, "expected a coordinate");
  Shape shape = borrow_dense(arrays[0], kInt64).shape;
  int64_t count = shape.count();
  shape.push(dims);
  Output output = new_tensor(kInt64, shape);
  for (size_t d = 0; d < dims; ++d) {
    View view = borrow_dense(arrays[d], kInt64);
    require(view.shape.count() == count, "expected as many coordinates in each dimension");
    for (int64_t i = 0; i < count; ++i) output.as<int64_t>()[i * dims + d] = view.as<int64_t>()[i];
  }
  return output.tensor;
}

nb::object ravel_together(nb::handle coordinate_array, const std::vector<int64_t>& shape) {
  Slots coordinates(coordinate_array);
  Shape lead = coordinates.shape;
  require(lead.ndim > 0 && lead.sizes[--lead.ndim] == static_cast<int64_t>(shape.size()),
          "expected one coordinate per dimension");
  return new_slots(lead, [&](Span<int64_t> slots) { ravel(coordinates, shape, slots); });
}

nb::object generations(const Ring& ring, nb::handle slot_array) {
  Slots slots(slot_array);
  return new_slots(slots.shape, [&](Span<int64_t> output) { ring.generations(slots, output.data); });
}

nb::object still_present(const Ring& ring, nb::handle slot_array, nb::handle generation_array) {
  Slots slots(slot_array);
  return new_slots(slots.shape, [&](Span<int64_t> output) {
    std::copy(slots.values.begin(), slots.values.end(), output.data);
    ring.drop_replaced(output, borrow_dense(generation_array, kInt64).span<int64_t>());
  });
}

}  // namespace

void bind_slots(nb::module_& module) {
  module.def("name_writer", name_writer);
  module.def("this_writer", this_writer);
  pthread_atfork(nullptr, nullptr, [] { name_writer(0); });
  module.def("draw_uniform", [](int64_t count, int64_t limit, uint64_t seed) {
    return new_slots(Shape(count), [=](Span<int64_t> slots) { draw_uniform(limit, seed, slots); });
  });
  module.def("draw_shuffled", [](int64_t first, int64_t count, int64_t limit, uint64_t seed) {
    return new_slots(Shape(count), [=](Span<int64_t> slots) { draw_shuffled(first, limit, seed, slots); });
  });
  module.def("consecutive", [](int64_t first, int64_t count, int64_t capacity) {
    return new_slots(Shape(count), [=](Span<int64_t> slots) { consecutive(first, capacity, slots); });
  });
  module.def("unravel", unravel_together);
  module.def("consecutive_coordinates", consecutive_coordinates);
  module.def("unravel_apart", unravel_apart);
  module.def("side_by_side", side_by_side);
  module.def("ravel", ravel_together);
  nb::class_<Ring>(module, "Ring")
      .def(
          "__init__",
          [](Ring* ring, nb::handle counters, nb::handle stamps, int64_t lanes, int64_t period) {
            new (ring) Ring(span_of<int64_t>(counters), span_of<int64_t>(stamps), lanes, period);
          },
          nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>())
      .def("stored", &Ring::stored)
      .def("now",
           [](const Ring& ring) {
             return nb::make_tuple(ring.counters().head, ring.counters().edits, ring.counters().clears);
           })
      .def("plan", &Ring::plan)
      .def("first_appended", &Ring::first_appended)
      .def("publish", &Ring::publish)
      .def("generations", generations)
      .def("still_present", still_present);
}

}  // namespace relive
