// `_native.Ledger`: the index of a rollout queue.
#include "kernels/ledger.hpp"

#include <nanobind/stl/array.h>

#include <cstring>

#include "bindings/array.hpp"

namespace relive {
namespace {

using SizeList = std::array<int64_t, 5>;

Ledger::Sizes sizes_of(SizeList s) { return {s[0], s[1], s[2], s[3], s[4]}; }

Column entries_of(nb::handle tensor) {
  View view;
  require(borrow(tensor, view) && view.type == kInt64 && view.shape.ndim == 2 && view.is_dense_from(1), "expected a row for each slot");
  return {view.data, view.strides[0], view.shape.sizes[1] * view.type.bytes(), view.shape.sizes[0]};
}

struct OwnedLedger : Ledger {
  nb::object owners;
  int64_t capacity;

  OwnedLedger(SizeList sizes, nb::handle entries, nb::handle history, nb::handle tries, nb::handle holders, nb::handle derived)
      : Ledger(sizes_of(sizes), {entries_of(entries), span_of<int64_t>(history), span_of<int64_t>(tries),
                                 span_of<int64_t>(holders), span_of<int64_t>(derived)}),
        owners(nb::make_tuple(entries, history, tries, holders, derived)), capacity(sizes[0]) {}
};

nb::object to_tensor(const std::vector<int64_t>& values) {
  Output output = new_tensor(kInt64, Shape(values.size()));
  std::copy(values.begin(), values.end(), output.as<int64_t>());
  return output.tensor;
}

nb::tuple plan(const OwnedLedger& self, nb::handle given_array, Ledger::Keys keys) {
  Slots given(given_array);
  require(given.shape.ndim == 2 && given.shape.sizes[1] == 3, "expected an id, a name and a version for each rollout");
  Shape shape(given.shape.sizes[0]);
  Output slots = new_tensor(kInt64, shape);
  shape.push(sizeof(Ledger::Entry) / sizeof(int64_t));
  Output entries = new_tensor(kInt64, shape);
  auto rows = reinterpret_cast<const std::array<int64_t, 3>*>(given.values.data());
  int64_t fresh = self.plan({rows, shape.sizes[0]}, keys, slots.as<int64_t>(), entries.as<Ledger::Entry>());
  return nb::make_tuple(fresh, slots.tensor, entries.tensor);
}

nb::tuple plan_acknowledgement(const OwnedLedger& self, int64_t lease, int64_t stage, Ledger::Keys keys, nb::handle slot_array) {
  Slots slots(slot_array);
  Shape shape(slots.size());
  shape.push(sizeof(Ledger::Entry) / sizeof(int64_t));
  Output entries = new_tensor(kInt64, shape);
  std::vector<int64_t> done = self.plan_acknowledgement(lease, stage, keys, slots.values, entries.as<Ledger::Entry>());
  return nb::make_tuple(to_tensor(slots.values), entries.tensor, to_tensor(done));
}

nb::tuple ready(OwnedLedger& self, int64_t stage, bool whole_groups, Ledger::Keys keys, int64_t count) {
  require(count >= 0, "expected a count");
  std::vector<int64_t> ends, slots = self.ready({0, stage, whole_groups, keys}, count, ends);
  return nb::make_tuple(to_tensor(slots), to_tensor(ends));
}

nb::object are_complete(const OwnedLedger& self, nb::handle slot_array) {
  Slots slots(slot_array, self.capacity);
  Output flags = new_tensor(kBool, slots.shape);
  for (int64_t i = 0; i < slots.size(); ++i) flags.data[i] = self.is_complete(slots.values[i]);
  return flags.tensor;
}

}  // namespace

void bind_ledger(nb::module_& module) {
  nb::class_<OwnedLedger>(module, "Ledger")
      .def(nb::init<SizeList, nb::handle, nb::handle, nb::handle, nb::handle, nb::handle>())
      .def_static("derived_size", [](SizeList sizes) { return Ledger::derived_size(sizes_of(sizes)); })
      .def("rebuild", [](OwnedLedger& self) { self.rebuild(); })
      .def("follow", [](OwnedLedger& self, nb::handle slots) { self.follow(Slots(slots)); })
      .def("arrived", [](const OwnedLedger& self) { return self.arrived(); })
      .def("count", [](const OwnedLedger& self, int64_t fate) {
        require(uint64_t(fate) < Ledger::kFates, "there is no such fate");
        return self.count(Ledger::Fate(fate));
      })
      .def("are_complete", &are_complete)
      .def("latest_view", [](const OwnedLedger& self, int64_t stage) -> nb::object {
        const Ledger::View* view = self.latest_view(stage);
        return view ? nb::object(nb::make_tuple(bool(view->whole_groups), view->keys)) : nb::none();
      })
      .def("may_be_filled", [](const OwnedLedger& self, int64_t stage, bool whole_groups, Ledger::Keys keys, int64_t ended) {
        return self.may_be_filled({0, stage, whole_groups, keys}, ended);
      })
      .def("has_other_work", [](const OwnedLedger& self, int64_t stage, bool whole_groups, Ledger::Keys keys, int64_t ended) {
        return self.has_other_work({0, stage, whole_groups, keys}, ended);
      })
      .def("plan", &plan)
      .def("plan_acknowledgement", &plan_acknowledgement)
      .def("ready", &ready)
      .def("groups_of", [](const OwnedLedger& self, nb::handle slots) { return to_tensor(self.groups_of(Slots(slots))); })
      .def("named", [](const OwnedLedger& self, int64_t name) { return to_tensor(self.named(name)); })
      .def("older_than", [](const OwnedLedger& self, int64_t version) { return to_tensor(self.older_than(version)); })
      .def("lease", [](OwnedLedger& self, int64_t number, int64_t stage, nb::handle slots) { self.lease(number, stage, Slots(slots)); })
      .def("leased", [](const OwnedLedger& self, int64_t number) { return to_tensor(self.leased(number)); })
      .def("end_lease", [](OwnedLedger& self, int64_t number) { self.end_lease(number); });
}

}  // namespace relive
