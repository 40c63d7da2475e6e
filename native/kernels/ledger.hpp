// Which rollouts of a queue each stage may take next, found without a scan.
//
// What is true of a rollout is its `Entry`, a column of the store, so it changes in the same
// transaction as the rollout's data. This class only plans new entries and follows the written ones.
// `rebuild` computes all else from the entries, the history and the holders.
#pragma once

#include <array>

#include "kernels/flat.hpp"
#include "kernels/table.hpp"
#include "kernels/trees.hpp"

namespace relive {

class Ledger {
 public:
  // As in `indexes/ledger.py`.
  enum Fate : int64_t { kLive, kDone, kStale, kDropped, kCancelled, kFailed, kFates };
  using Keys = std::array<int64_t, 4>;  // one bit for each

  // What is still remembered of a rollout for a while after its slot was reused.
  struct Arrival {
    int64_t serial;         // counts from 1; 0 in a slot that was never used
    int64_t id, name;       // hashes of its id and of its group's name, never 0
    int64_t group, member;  // the serial of its group's first rollout, and its place in the group
    int64_t fate, ended_at;  // the latter is the newest policy version that was known then
  };
  struct Entry : Arrival {
    int64_t version, acknowledged;  // the latter has a bit for each stage
    Keys keys;
    int64_t tallies[kFates];  // of all that ever left this slot, so that counts commit with a write
  };
  // What a stage has asked for. Each has a tree of what is ready.
  struct View {
    int64_t used_at, stage, whole_groups;  // `used_at` is 0 while the view is free
    Keys keys;
  };
  struct Sizes {
    int64_t capacity, stages, group_size, remembered, leases;

    int64_t views() const { return 2 * stages + 2; }
  };
  struct Arrays {
    Column entries;
    Span<int64_t> history;  // saved: an `Arrival` for each of the latest serials
    Span<int64_t> tries;    // saved: for each stage and slot, the leases that failed
    Span<int64_t> holders;  // for each stage and slot, one more than its lease's number, or 0
    Span<int64_t> derived;
  };

  static int64_t derived_size(Sizes sizes);
  Ledger(Sizes sizes, Arrays arrays);

  void rebuild();
  // The entries of these slots were written.
  void follow(SlotSpan slots);

  int64_t arrived() const { return totals_->serial; }
  int64_t count(Fate fate) const { return totals_->by_fate[fate]; }
  bool is_complete(int64_t slot) const;  // whether all of its group have arrived
  const View* latest_view(int64_t stage) const;
  // Whether another stage can still work on a rollout that lacks a wanted key. `ended` has a bit for
  // each stage that takes no more.
  bool may_be_filled(View wanted, int64_t ended) const;
  // Whether a consumer of that stage who asked for other keys has rollouts to come.
  bool has_other_work(View wanted, int64_t ended) const;

  // Sets the slot, or -1 for an id that is known, and the entry of each new rollout. `given` has
  // each one's id, name and version. Returns how many are new, and sets no slot if they do not fit.
  int64_t plan(Span<const std::array<int64_t, 3>> given, Keys keys, int64_t* slots, Entry* entries) const;

  // Sets the entries for a stage's acknowledgement that fills `keys`. A slot becomes -1 if the
  // lease no longer has it. Returns the slots whose rollouts are then done.
  std::vector<int64_t> plan_acknowledgement(int64_t lease, int64_t stage, Keys keys, Span<int64_t> slots, Entry* entries) const;

  // Up to `count` of the oldest ready rollouts, or groups. `ends` says where each ends in the result.
  std::vector<int64_t> ready(View wanted, int64_t count, std::vector<int64_t>& ends);
  // The live rollouts of the groups that have these slots, or this name, or an older version.
  std::vector<int64_t> groups_of(SlotSpan slots) const;
  std::vector<int64_t> named(int64_t name) const;
  std::vector<int64_t> older_than(int64_t version) const;

  void lease(int64_t number, int64_t stage, SlotSpan slots);
  std::vector<int64_t> leased(int64_t number) const;
  void end_lease(int64_t number);

 private:
  struct Totals {
    int64_t serial, clock, by_fate[kFates];
  };
  // A group that more rollouts are expected for. Once it has a fate, they share that.
  struct Open {
    int64_t group, arrivals, last_serial, fate, ended_at;
  };
  class Changes;

  static std::array<int64_t, 11> parts(Sizes sizes);
  Span<int64_t> part(int number) const;
  Entry& entry(int64_t slot) const { return *reinterpret_cast<Entry*>(arrays_.entries.base + slot * arrays_.entries.stride); }
  Arrival& remembered(int64_t serial) const { return history_[uint64_t(serial) % sizes_.remembered]; }
  bool is_recent(int64_t serial) const { return serial > 0 && serial > totals_->serial - sizes_.remembered; }
  int64_t& holder(int64_t stage, int64_t slot) const { return arrays_.holders[stage * sizes_.capacity + slot]; }
  int64_t& lease_head(int64_t number) const;
  std::vector<int64_t> members(int64_t group) const;
  MinTree tree(int64_t number) const;
  bool is_due(int64_t stage, int64_t slot) const { return !(entry(slot).acknowledged >> stage & 1); }
  bool could_take(int64_t stage, int64_t slot) const;
  bool is_plausible(const Arrival& arrival) const;

  void note_arrival(const Arrival& arrival);
  void note_fate(const Arrival& arrival);
  void forget(const Arrival& arrival);
  void drop_id(int64_t id);
  void enter(int64_t slot);
  void leave(int64_t slot);
  void unlease(int64_t stage, int64_t slot);
  void refresh(std::vector<int64_t> groups, Changes& changes) const;
  void refresh_all();
  int64_t view_for(View wanted);

  Sizes sizes_;
  Arrays arrays_;
  Arrival* history_;
  Totals* totals_;
  Span<View> views_;
  Span<int64_t> followed_;  // for each slot, the serial of the live rollout that is indexed, or 0
  Span<int64_t> lease_heads_;
  FlatMap<int64_t> ids_;     // how often each is in the history or live
  FlatMap<int64_t> groups_;  // the head of each one's live members
  FlatMap<Open> open_;       // by name
  FlatLists members_, leased_;
};

}  // namespace relive
