// Episodes whose steps lie anywhere, joined by their (episode id, step number) in a hash table.
// A missing step splits an episode into two runs.
#pragma once

#include "kernels/runs.hpp"

namespace relive {

class Fragments : public Runs {
 public:
  // `table` holds the number of duplicates met, then a power of two of buckets: slot + 1, or 0.
  Fragments(Span<int32_t> lengths, Span<uint64_t> words, Span<int64_t> records, Span<int32_t> table)
      : Runs(lengths, words), records_(reinterpret_cast<Record*>(records.data)), duplicates_(table.data),
        buckets_(table.data + 1), mask_(table.size - 2) {
    if (records.bytes() != capacity_ * int64_t{sizeof(Record)} || table.size != table_size(capacity_))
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
  void put(SlotSpan slots, Span<const int64_t> ids, Span<const int64_t> steps) {
    check_slots(slots, capacity_);
    require(ids.size == slots.size && steps.size == slots.size, "one step per slot");
    auto holds = [&](int64_t i) {
      const Record& record = records_[slots[i]];
      return record.id == ids[i] && record.step == steps[i] && find(record.id, record.step) == slots[i];
    };
    for (int64_t i = 0; i < slots.size; ++i)
      if (!holds(i)) remove(slots[i]);
    for (int64_t i = 0; i < slots.size; ++i)
      if (!holds(i)) insert(slots[i], ids[i], steps[i]);
  }

 private:
  struct Record {
    int64_t id, step;
    int64_t run_length;  // kept at a run's last step, as `lengths_` keeps it at the first
  };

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

  Record* records_;
  int32_t *duplicates_, *buckets_;
  uint64_t mask_;
};

}  // namespace relive
