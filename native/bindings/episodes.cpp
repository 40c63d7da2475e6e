#include "bindings/episodes.hpp"

#include "kernels/fragments.hpp"

namespace relive {
namespace {

using Slices = std::vector<Slice>;

Entry entry_of(nb::handle tensor, int64_t capacity, int64_t group) {
  View view;
  if (!borrow(tensor, view) || view.shape.ndim < 1 || view.shape.sizes[0] != capacity || !view.is_dense_from(1))
    throw std::runtime_error("a stored tensor is no longer a dense CPU tensor");
  int64_t item = view.type.bytes(), bytes = capacity ? view.shape.count() / capacity * item : 0;
  return {view.data, view.strides[0], bytes, item, view.type.code == kDLFloat || view.type.code == kDLBfloat, group};
}

nb::tuple lay_out(const Runs& runs, const Slices& slices, int64_t padded) {
  Shape flat(Runs::steps_in(slices, padded)), column = flat;
  column.push(1);
  Output slots = new_tensor(kInt64, flat), real = new_tensor(kBool, flat);
  Output starts = new_tensor(kBool, column), ends = new_tensor(kBool, column);
  runs.lay_out(slices, padded, {slots.as<int64_t>(), starts.data, ends.data, real.data});
  return nb::make_tuple(slots.tensor, starts.tensor, ends.tensor, real.tensor);
}

nb::tuple around(const TensorEpisodes& episodes, nb::handle slot_array) {
  Slots slots(slot_array);
  Output before = new_tensor(kInt64, slots.shape), after = new_tensor(kInt64, slots.shape);
  episodes.around(slots, before.as<int64_t>(), after.as<int64_t>());
  return nb::make_tuple(before.tensor, after.tensor);
}

}  // namespace

TensorEpisodes::TensorEpisodes(nb::handle lengths, nb::handle words, nb::handle ages, nb::handle counters,
                               nb::handle stamps, int64_t lanes, nb::list ids, nb::list ends, std::vector<int64_t> groups)
    : Episodes(span_of<int32_t>(lengths), span_of<uint64_t>(words), span_of<int32_t>(ages), span_of<int64_t>(counters),
               span_of<int64_t>(stamps), lanes),
      arrays_(nb::make_tuple(lengths, words, ages, counters, stamps)), ids_(ids), ends_(ends), groups_(std::move(groups)) {}

Boundaries TensorEpisodes::boundaries() const {
  std::vector<Entry> ids, ends;
  for (nb::handle tensor : ids_) ids.push_back(entry_of(tensor, capacity_, 0));
  for (nb::handle tensor : ends_) ends.push_back(entry_of(tensor, capacity_, groups_.at(ends.size())));
  return {std::move(ids), std::move(ends)};
}

void bind_episodes(nb::module_& module) {
  using Self = TensorEpisodes;
  nb::class_<Slices>(module, "Slices")
      .def("__len__", [](const Slices& slices) { return slices.size(); })
      .def("__add__", [](Slices slices, const Slices& more) {
        slices.insert(slices.end(), more.begin(), more.end());
        return slices;
      });
  nb::class_<Runs>(module, "Runs")
      .def_static("size", &Runs::size)
      .def("least", &Runs::least)
      .def("set_least", &Runs::set_least)
      .def("count", &Runs::count)
      .def("windows", &Runs::windows)
      .def("draw", [](const Runs& runs, nb::handle ranks, int64_t steps, int64_t lost, int64_t kept,
                      uint64_t seed) { return runs.draw(Slots(ranks), steps, lost, kept, seed); })
      .def("lay_out", lay_out);
  nb::class_<Self, Runs>(module, "Episodes")
      .def(nb::init<nb::handle, nb::handle, nb::handle, nb::handle, nb::handle, int64_t, nb::list, nb::list,
                    std::vector<int64_t>>())
      .def("rebuild", [](Self& self) { return self.rebuild(self.boundaries()); })
      .def("appended", [](Self& self, int64_t rows) { return self.appended(self.boundaries(), rows); })
      .def("agrees", [](const Self& self, nb::handle slots) { return self.agrees(self.boundaries(), Slots(slots)); })
      .def("covers", [](const Self& self, nb::handle slots) { return self.covers(Slots(slots)); })
      .def("around", around)
      .def("starting_at",
           [](const Self& self, nb::handle slots, int64_t steps) { return self.starting_at(Slots(slots), steps); })
      .def("take_windows", [](const Self& self, nb::handle cursors, int64_t steps, int64_t count) {
        return self.take_windows(borrow_dense(cursors, kInt64).span<int64_t>(), steps, count);
      });
  nb::class_<Fragments, Runs>(module, "Fragments")
      .def(
          "__init__",
          [](Fragments* self, nb::handle lengths, nb::handle words, nb::handle records, nb::handle table) {
            new (self) Fragments(span_of<int32_t>(lengths), span_of<uint64_t>(words), span_of<int64_t>(records),
                                 span_of<int32_t>(table));
          },
          nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>(), nb::keep_alive<1, 4>(), nb::keep_alive<1, 5>())
      .def_static("table_size", &Fragments::table_size)
      .def("met_duplicates", &Fragments::met_duplicates)
      .def("reset", &Fragments::reset)
      .def("put", [](Fragments& self, nb::handle slots, nb::handle ids, nb::handle steps) {
        self.put(Slots(slots), Slots(ids), Slots(steps));
      });
}

}  // namespace relive
