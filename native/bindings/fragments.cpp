// Episodes whose steps lie anywhere, joined by their (episode id, step number) in a hash table.
// A missing step splits an episode into two runs.
#include "bindings/runs.hpp"

namespace relive {
namespace {

struct Record {
  int64_t id, step;
  int64_t run_length;  // kept at a run's last step, as `lengths_` keeps it at the first
};

class Fragments : public Runs {
 public:
  // `table` holds the number of duplicates met, then a power of two of buckets: slot + 1, or 0.
  Fragments(Array<int32_t> lengths, Array<uint64_t> words, Array<int64_t> records, Array<int32_t> table)
      : Runs(lengths, words), record_array_(records), table_array_(table),
        records_(reinterpret_cast<Record*>(records.data())), duplicates_(table.data()), buckets_(table.data() + 1),
        mask_(table.size() - 2) {
    if (records.nbytes() != capacity_ * sizeof(Record) || static_cast<int64_t>(table.size()) != table_size(capacity_))
      throw std::invalid_argument("the fragment arrays have the wrong size");
  }

  static int64_t table_size(int64_t slots) { return 1 + (int64_t{4} << (63 - __builtin_clzll(slots | 1))); }

  // A duplicate is left out, and stays counted until `reset`.
  bool met_duplicates() const { return *duplicates_; }

  void reset(int64_t touched) {
    clear(touched);
    std::fill_n(duplicates_, mask_ + 2, 0);
  }

  // These slots now hold these steps, in place of whichever they held.
  void put(nb::handle slot_array, nb::handle id_array, nb::handle step_array) {
    Slots slots(slot_array, capacity_), ids(id_array, INT64_MAX, true), steps(step_array, INT64_MAX, true);
    if (ids.size() != slots.size() || steps.size() != slots.size()) throw std::invalid_argument("one step per slot");
    auto holds = [&](int64_t i) {
      const Record& record = records_[slots.values[i]];
      return record.id == ids.values[i] && record.step == steps.values[i] && find(record.id, record.step) == slots.values[i];
    };
    for (int64_t i = 0; i < slots.size(); ++i)
      if (!holds(i)) remove(slots.values[i]);
    for (int64_t i = 0; i < slots.size(); ++i)
      if (!holds(i)) insert(slots.values[i], ids.values[i], steps.values[i]);
  }

 private:
  uint64_t home(int64_t id, int64_t step) const { return mix(mix(id) + step) & mask_; }

  uint64_t bucket_of(int64_t id, int64_t step) const {
    uint64_t bucket = home(id, step);
    for (; buckets_[bucket]; bucket = (bucket + 1) & mask_)
      if (const Record& record = records_[buckets_[bucket] - 1]; record.id == id && record.step == step) break;
    return bucket;
  }

  int64_t find(int64_t id, int64_t step) const { return step < 0 ? -1 : buckets_[bucket_of(id, step)] - 1; }

  int64_t existing(int64_t id, int64_t step) const {
    int64_t slot = find(id, step);
    if (slot < 0) throw std::runtime_error("the episode index is damaged");
    return slot;
  }

  void mark_run(int64_t id, int64_t first_step, int64_t length) {
    if (length == 0) return;
    set_length(existing(id, first_step), static_cast<int32_t>(length));
    records_[existing(id, first_step + length - 1)].run_length = length;
  }

  void insert(int64_t slot, int64_t id, int64_t step) {
    if (step < 0 || find(id, step) >= 0) {
      *duplicates_ = 1;
      return;
    }
    records_[slot] = {id, step, 0};
    buckets_[bucket_of(id, step)] = static_cast<int32_t>(slot + 1);
    int64_t left = find(id, step - 1), right = find(id, step + 1);
    int64_t before = left < 0 ? 0 : records_[left].run_length, after = right < 0 ? 0 : lengths_[right];
    if (right >= 0) set_length(right, 0);
    mark_run(id, step - before, before + 1 + after);
  }

  void remove(int64_t slot) {
    auto [id, step, unused] = records_[slot];
    if (find(id, step) != slot) return;
    int64_t before = 0, first = slot;
    // Eviction takes a run's first step, unless its steps were written out of order.
    while (lengths_[first] == 0) first = existing(id, step - ++before);
    int64_t after = lengths_[first] - before - 1;
    set_length(first, 0);
    uint64_t hole = bucket_of(id, step);
    for (uint64_t next = (hole + 1) & mask_; buckets_[next]; next = (next + 1) & mask_) {
      const Record& record = records_[buckets_[next] - 1];
      if (((next - home(record.id, record.step)) & mask_) >= ((next - hole) & mask_))
        buckets_[std::exchange(hole, next)] = buckets_[next];
    }
    buckets_[hole] = 0;
    mark_run(id, step - before, before);
    mark_run(id, step + 1, after);
  }

  void walk(const Slice& slice, int64_t* slots) const override {
    const Record& first = records_[slice.first];
    for (int64_t k = 0; k < slice.steps; ++k) slots[k] = existing(first.id, first.step + slice.offset + k);
  }

  Array<int64_t> record_array_;
  Array<int32_t> table_array_;
  Record* records_;
  int32_t *duplicates_, *buckets_;
  uint64_t mask_;
};

}  // namespace

void bind_fragments(nb::module_& module) {
  nb::class_<Fragments, Runs>(module, "Fragments")
      .def(nb::init<Array<int32_t>, Array<uint64_t>, Array<int64_t>, Array<int32_t>>())
      .def_static("table_size", &Fragments::table_size)
      .def("met_duplicates", &Fragments::met_duplicates)
      .def("reset", &Fragments::reset)
      .def("put", &Fragments::put);
}

}  // namespace relive
