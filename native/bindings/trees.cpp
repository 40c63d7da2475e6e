// Trees of priorities and of values.
#include "kernels/trees.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "bindings/episodes.hpp"
#include "bindings/references.hpp"

namespace relive {
namespace {

bool borrow_floats(nb::handle array, View& view) {
  return borrow(array, view) && view.is_dense_from(0) && (view.type == kFloat32 || view.type == kFloat64);
}

bool borrow_integers(nb::handle array, View& view) {
  return borrow(array, view) && view.is_dense_from(0) && view.type == kInt64;
}

// One float per slot, or one for all of them.
std::vector<double> read_values(const View& view, int64_t count) {
  int64_t given = view.shape.count();
  if (given != count && given != 1)
    throw std::invalid_argument("expected one priority for each of the " + std::to_string(count) +
                                " indices, or one for all; got " + std::to_string(given));
  auto read = [&](auto* values) {
    return given == 1 ? std::vector<double>(count, *values) : std::vector<double>(values, values + count);
  };
  return view.type == kFloat32 ? read(view.as<float>()) : read(view.as<double>());
}

std::vector<double> read_values(nb::handle array, int64_t count) {
  View view;
  if (!borrow_floats(array, view)) throw nb::type_error("expected a contiguous CPU array of floats");
  return read_values(view, count);
}

// A whole priority update in one call, with the lock held.
class Updater {
 public:
  Updater(nb::handle tree, nb::handle ring, nb::handle header) : tree_(tree), ring_(ring), words_(header) {}

  // Skips records that are no longer of the given generations, if there are any. False, with
  // nothing changed, if an argument needs converting.
  bool update(nb::handle slot_array, nb::handle priority_array, nb::handle generation_array) {
    View given, priorities, generations;
    if (!borrow_integers(slot_array, given) || !borrow_floats(priority_array, priorities)) return false;
    if (!generation_array.is_none() && !borrow_integers(generation_array, generations)) return false;
    Header& header = words_.header();
    int64_t count = given.shape.count();
    if (priorities.shape.count() != count || header.unfinished) return false;
    std::vector<int64_t> slots(given.as<int64_t>(), given.as<int64_t>() + count);
    if (!generation_array.is_none()) ring_->drop_replaced(slots, generations.span<int64_t>());
    SumTree::Update update = tree_->prepare(std::move(slots), read_values(priorities, count), ring_->stored());
    wake_sleepers(&header);
    set_unfinished(header, kUpdateIndex);  // so that the tree is rebuilt if this process is killed
    tree_->apply(std::move(update));
    set_unfinished(header, 0);
    return true;
  }

 private:
  Ref<SumTree> tree_;
  Ref<Ring> ring_;
  HeaderWords words_;
};

// Of `steps` rows from that of `step`, lets the tree draw only the slots where a slice may start.
void allow_starts(SumTree& tree, const TensorEpisodes& episodes, const Ring& ring, int64_t step, int64_t steps,
                  int64_t kept, bool strict) {
  ring.each_stored_range(step, steps, [&](int64_t begin, int64_t end) {
    std::vector<char> allowed(end - begin);
    episodes.may_start(begin, kept, kept, strict, allowed);
    tree.allow(begin, allowed);
  });
}

void update(SumTree& tree, nb::handle slot_array, nb::handle priority_array, int64_t stored) {
  Slots slots(slot_array, stored, /*skipped=*/true);
  std::vector<double> priorities = read_values(priority_array, slots.size());
  tree.apply(tree.prepare(std::move(slots.values), std::move(priorities), stored));
}

nb::tuple draw(const SumTree& tree, int64_t count, uint64_t seed, bool double_weights) {
  Output slots = new_tensor(kInt64, Shape(count));
  Output weights = new_tensor(double_weights ? kFloat64 : kFloat32, Shape(count));
  tree.draw(seed, slots.span<int64_t>());
  if (double_weights) tree.weigh(slots.span<int64_t>(), weights.as<double>());
  else tree.weigh(slots.span<int64_t>(), weights.as<float>());
  return nb::make_tuple(slots.tensor, weights.tensor);
}

}  // namespace

void bind_trees(nb::module_& module) {
  module.def("check_priorities", [](nb::handle array, int64_t count, double alpha, double eps) {
    std::vector<double> priorities = read_values(array, count);
    check_priorities(priorities, alpha, eps);
  });
  nb::class_<SumTree>(module, "SumTree")
      .def(
          "__init__",
          [](SumTree* tree, nb::handle priorities, nb::handle nodes, nb::handle settings) {
            new (tree) SumTree(span_of<double>(priorities), span_of<double>(nodes), span_of<double>(settings));
          },
          nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>(), nb::keep_alive<1, 4>())
      .def_static("size", &SumTree::size)
      .def("update", update)
      .def("allow_starts", allow_starts)
      .def("appended",
           [](SumTree& tree, const Ring& ring, int64_t row, int64_t rows) {
             ring.each_stored_range(row, rows, [&](int64_t begin, int64_t end) { tree.fill(begin, end, tree.highest()); });
           })
      .def("rebuild", &SumTree::rebuild)
      .def("total", &SumTree::total)
      .def("least", &SumTree::least)
      .def("draw", draw);
  nb::class_<Updater>(module, "Updater")
      .def(nb::init<nb::handle, nb::handle, nb::handle>())
      .def("update", &Updater::update, nb::arg().none(), nb::arg().none(), nb::arg().none());
  nb::class_<MinTree>(module, "MinTree")
      .def(
          "__init__",
          [](MinTree* tree, nb::handle nodes, int64_t leaves) { new (tree) MinTree(span_of<uint64_t>(nodes), leaves); },
          nb::keep_alive<1, 2>())
      .def_static("size", &MinTree::size)
      .def("update",
           [](MinTree& tree, nb::handle slot_array, nb::handle value_array) {
             Slots slots(slot_array);
             std::vector<double> values = read_values(value_array, slots.size());
             tree.update(std::move(slots.values), values);
           })
      .def("lowest", &MinTree::lowest);
}

}  // namespace relive
