// Drawing slots, and converting between slots, coordinates and generations.
#include <nanobind/stl/vector.h>
#include <pthread.h>

#include <algorithm>
#include <random>

#include "bindings/array.hpp"
#include "kernels/random.hpp"
#include "kernels/ring.hpp"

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
  if (count <= capacity - first) return tabulate(Shape(count), [=](int64_t i) { return first + i; });
  return tabulate(Shape(count), [=](int64_t i) { return (first + i) % capacity; });
}

// Calls `put(i, dimension, coordinate)` for every slot. A negative one gives -1 throughout.
template <class Put>
void each_coordinate(const Slots& slots, const std::vector<int64_t>& lane_shape, Put put) {
  for (int64_t size : lane_shape) require(size > 0, "a lane dimension is empty");
  for (int64_t i = 0; i < slots.size(); ++i) {
    int64_t slot = slots.values[i], rest = slot;
    for (size_t d = lane_shape.size(); d > 0; --d) {
      int64_t size = lane_shape[d - 1], outer = quotient(rest, size);
      put(i, d, slot < 0 ? -1 : rest - outer * size);
      rest = outer;
    }
    put(i, 0, slot < 0 ? -1 : rest);
  }
}

// [...] slots to [..., 1 + len(lane_shape)] coordinates.
nb::object unravel(nb::handle slot_array, const std::vector<int64_t>& lane_shape) {
  Slots slots(slot_array, INT64_MAX, /*skipped=*/true);
  size_t dims = 1 + lane_shape.size();
  Shape shape = slots.shape;
  shape.push(dims);
  Output output = new_tensor(kInt64, shape);
  int64_t* values = output.as<int64_t>();
  each_coordinate(slots, lane_shape, [=](int64_t i, size_t d, int64_t value) { values[i * dims + d] = value; });
  return output.tensor;
}

// The same as a tuple, with one tensor for each dimension.
nb::tuple unravel_apart(nb::handle slot_array, const std::vector<int64_t>& lane_shape) {
  Slots slots(slot_array, INT64_MAX, /*skipped=*/true);
  nb::list tensors;
  std::vector<int64_t*> values;
  while (values.size() <= lane_shape.size()) {
    Output output = new_tensor(kInt64, slots.shape);
    tensors.append(output.tensor);
    values.push_back(output.as<int64_t>());
  }
  each_coordinate(slots, lane_shape, [&](int64_t i, size_t d, int64_t value) { values[d][i] = value; });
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

// The inverse of `unravel`, for an array of `shape`. Any negative coordinate gives -1.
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

// As in `engine/ring.py`.
constexpr int64_t kNobody = -1, kInterleaved = 1, kTakingTurns = 2;

// Names the calling thread of this process, and no other anywhere.
thread_local int64_t writer_name = 0;

int64_t this_writer() {
  while (writer_name == 0) {
    std::random_device device;
    writer_name = static_cast<int64_t>((uint64_t{device()} << 32 | device()) >> 2);
  }
  return writer_name;
}

class Ring {
 public:
  Ring(Array<int64_t> counters, Array<int64_t> stamps, int64_t lanes, int64_t period)
      : counter_array_(counters), stamps_(stamps), words_(reinterpret_cast<Counters*>(counters.data())),
        rows_(stamps.size()), lanes_(lanes), period_(period) {
    require(lanes > 0 && period > 0 && counters.nbytes() == sizeof(Counters), "not a ring");
  }

  int64_t stored() const { return std::min(words_->head, period_) * lanes_; }
  nb::tuple now() const { return nb::make_tuple(words_->head, words_->edits, words_->clears); }

  // Notes what a write is going to make of the ring.
  void plan(int64_t head, int64_t writes, int64_t appended) {
    words_->next_head = head;
    words_->next_written = words_->written + writes;
    words_->appended = appended;
    words_->next_writer = appended ? this_writer() : head ? words_->writer : 0;
    bool changes = appended && words_->writer && words_->writer != words_->next_writer;
    bool may_go_on = words_->writer != kNobody && words_->many_writers != kInterleaved;
    words_->next_breaks = !changes ? 0 : may_go_on ? kTakingTurns : kInterleaved;
  }

  int64_t first_appended() const { return (words_->next_head - words_->appended) % period_; }

  // Carries out the plan. Repeating it only advances the appended rows' stamps once more.
  void publish() {
    int64_t first = first_appended(), count = words_->appended, *stamps = stamps_.data();
    require(count == 0 || (first >= 0 && first < rows_), "the cursor is outside the ring");
    for (int64_t run; count > 0; count -= run, first = 0) {
      run = std::min(count, rows_ - first);
      for (int64_t row = first; row < first + run; ++row) stamps[row] = (stamps[row] & ~kBreak) + 1;
    }
    if (words_->next_breaks && words_->appended <= rows_) stamps[first_appended()] |= kBreak;
    if (words_->next_breaks) words_->many_writers = kInterleaved;  // until the records show otherwise
    words_->writer = words_->next_writer;
    words_->touched = std::max(words_->touched, std::min(words_->next_head, period_));
    words_->head = words_->next_head;
    words_->written = words_->next_written;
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
    const int64_t* generations = expected.as<int64_t>();
    return tabulate(slots.shape, [&](int64_t i) {
      return generation(slots.values[i]) == generations[i] ? slots.values[i] : -1;
    });
  }

 private:
  int64_t generation(int64_t slot) const {
    return slot < 0 ? -1 : (stamps_.data()[quotient(slot, lanes_)] & ~kBreak) - 1;
  }

  Array<int64_t> counter_array_, stamps_;
  Counters* words_;
  int64_t rows_, lanes_, period_;
};

}  // namespace

void bind_slots(nb::module_& module) {
  module.def("name_writer", [](int64_t name) { writer_name = name; });
  pthread_atfork(nullptr, nullptr, [] { writer_name = 0; });
  module.def("draw_uniform", draw_uniform);
  module.def("draw_shuffled", draw_shuffled);
  module.def("consecutive", consecutive);
  module.def("unravel", unravel);
  module.def("unravel_apart", unravel_apart);
  module.def("side_by_side", side_by_side);
  module.def("ravel", ravel);
  nb::class_<Ring>(module, "Ring")
      .def(nb::init<Array<int64_t>, Array<int64_t>, int64_t, int64_t>())
      .def("stored", &Ring::stored)
      .def("now", &Ring::now)
      .def("plan", &Ring::plan)
      .def("first_appended", &Ring::first_appended)
      .def("publish", &Ring::publish)
      .def("generations", &Ring::generations)
      .def("still_present", &Ring::still_present);
}

}  // namespace relive
