// Drawing slots, and converting between slots, coordinates and generations.
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "array.hpp"
#include "random.hpp"

namespace relive {
namespace {

template <class Value>
nb::object tabulate(const Shape& shape, Value value) {
  Output output = new_tensor(kInt64, shape);
  int64_t* values = output.as<int64_t>();
  for (int64_t i = 0, count = shape.count(); i < count; ++i) values[i] = value(i);
  return output.tensor;
}

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

nb::object draw_uniform(int64_t count, int64_t limit, uint64_t seed) {
  require(limit > 0, "nothing to draw from");
  Random random(seed);
  return tabulate(Shape(count), [&](int64_t) { return random.below(limit); });
}

// Places [first, first + count) of a shuffle of range(limit). The shuffle is a Feistel network,
// re-applied until it lands inside the range, so an epoch needs no memory and starts at no cost.
nb::object draw_shuffled(int64_t first, int64_t count, int64_t limit, uint64_t seed) {
  require(first >= 0 && first <= limit && count <= limit - first, "the places lie outside the shuffle");
  int half = 3;  // narrower halves shuffle unevenly
  while (half < 32 && (uint64_t{1} << 2 * half) < static_cast<uint64_t>(limit)) ++half;
  uint64_t mask = (uint64_t{1} << half) - 1, keys[10];
  Random random(seed);
  for (uint64_t& key : keys) key = random.bits();
  return tabulate(Shape(count), [&](int64_t i) {
    uint64_t value = first + i;
    do {
      uint64_t left = value >> half, right = value & mask;
      for (uint64_t key : keys) left = std::exchange(right, left ^ (mix(key + right) & mask));
      value = left << half | right;
    } while (value >= static_cast<uint64_t>(limit));
    return static_cast<int64_t>(value);
  });
}

nb::object consecutive(int64_t first, int64_t count, int64_t capacity) {
  require(first >= 0 && first < capacity, "the first slot is outside the ring");
  return tabulate(Shape(count), [=](int64_t i) { return first + i < capacity ? first + i : (first + i) % capacity; });
}

// [...] slots to [..., 1 + len(lane_shape)] coordinates. A negative slot gives -1 throughout.
nb::object unravel(nb::handle slot_array, const std::vector<int64_t>& lane_shape) {
  for (int64_t size : lane_shape) require(size > 0, "a lane dimension is empty");
  Slots slots(slot_array, INT64_MAX, /*skipped=*/true);
  int64_t dims = 1 + static_cast<int64_t>(lane_shape.size());
  Shape shape = slots.shape;
  shape.push(dims);
  Output output = new_tensor(kInt64, shape);
  int64_t* coordinates = output.as<int64_t>();
  for (int64_t slot : slots.values) {
    int64_t rest = slot;
    for (int64_t d = dims - 1; d > 0; rest /= lane_shape[--d]) coordinates[d] = rest % lane_shape[d - 1];
    coordinates[0] = rest;
    if (slot < 0) std::fill_n(coordinates, dims, -1);
    coordinates += dims;
  }
  return output.tensor;
}

// The inverse, for an array of `shape`. Any negative coordinate gives -1.
nb::object ravel(nb::handle coordinate_array, const std::vector<int64_t>& shape) {
  Slots coordinates(coordinate_array, INT64_MAX, /*skipped=*/true);
  Shape result = coordinates.shape;
  int64_t dims = static_cast<int64_t>(shape.size());
  require(result.ndim > 0 && result.sizes[--result.ndim] == dims, "expected one coordinate per dimension");
  return tabulate(result, [&](int64_t i) {
    int64_t slot = 0;
    for (int64_t d = 0; d < dims; ++d) {
      int64_t coordinate = coordinates.values[i * dims + d];
      if (coordinate < 0) return int64_t{-1};
      if (coordinate >= shape[d])
        throw std::out_of_range("index " + std::to_string(coordinate) + " is outside dimension " +
                                std::to_string(d) + " of the stored records, of size " + std::to_string(shape[d]));
      slot = slot * shape[d] + coordinate;
    }
    return slot;
  });
}

// One stamp per row of lanes: its generation plus one, so that untouched memory means "never".
class Stamps {
 public:
  Stamps(Array<int64_t> stamps, int64_t lanes) : stamps_(stamps), rows_(stamps.size()), lanes_(lanes) {
    require(lanes > 0, "a row needs a lane");
  }

  void advance(int64_t first, int64_t count) {
    require(first >= 0 && first < rows_, "the first row is outside the ring");
    int64_t* stamps = stamps_.data();
    for (int64_t row = first; count > 0; --count, row = row + 1 == rows_ ? 0 : row + 1) ++stamps[row];
  }

  nb::object generations(nb::handle slot_array) const {
    Slots slots(slot_array, rows_ * lanes_, /*skipped=*/true);
    return tabulate(slots.shape, [&](int64_t i) { return generation(slots.values[i]); });
  }

  // The slots, with -1 for those whose record is no longer of the expected generation.
  nb::object still_present(nb::handle slot_array, nb::handle generation_array) const {
    Slots slots(slot_array, rows_ * lanes_, /*skipped=*/true);
    View expected = borrow_dense(generation_array, kInt64);
    require(expected.shape.count() == slots.size(), "expected one generation per index");
    const int64_t* generations = reinterpret_cast<const int64_t*>(expected.data);
    return tabulate(slots.shape, [&](int64_t i) {
      return generation(slots.values[i]) == generations[i] ? slots.values[i] : -1;
    });
  }

 private:
  int64_t generation(int64_t slot) const {
    return slot < 0 ? -1 : stamps_.data()[lanes_ == 1 ? slot : slot / lanes_] - 1;
  }

  Array<int64_t> stamps_;
  int64_t rows_, lanes_;
};

}  // namespace

void bind_slots(nb::module_& module) {
  module.def("draw_uniform", draw_uniform);
  module.def("draw_shuffled", draw_shuffled);
  module.def("consecutive", consecutive);
  module.def("unravel", unravel);
  module.def("ravel", ravel);
  nb::class_<Stamps>(module, "Stamps")
      .def(nb::init<Array<int64_t>, int64_t>())
      .def("advance", &Stamps::advance)
      .def("generations", &Stamps::generations)
      .def("still_present", &Stamps::still_present);
}

}  // namespace relive
