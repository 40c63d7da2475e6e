#include "kernels/ledger.hpp"

#include <cmath>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

namespace relive {
namespace {

constexpr double kOut = NAN;                          // takes a slot out of a tree
constexpr int64_t kLargestSerial = int64_t(1) << 52;  // the trees hold them as doubles

enum Part { kTotals, kViews, kFollowed, kLeaseHeads, kIds, kGroups, kOpen, kMembers, kLeased, kTrees, kParts };
enum Tree { kFreeSlots, kVersions, kFirstView };

template <class T>
constexpr int64_t kWords = sizeof(T) / sizeof(int64_t);

bool has_all(Ledger::Keys keys, Ledger::Keys wanted) {
  for (size_t word = 0; word < keys.size(); ++word)
    if (wanted[word] & ~keys[word]) return false;
  return true;
}

void sort_distinct(std::vector<int64_t>& values) {
  std::sort(values.begin(), values.end());
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

}  // namespace

// New values for the trees, which take them quicker together.
class Ledger::Changes {
 public:
  explicit Changes(const Ledger& ledger) : ledger_(ledger), trees_(kFirstView + ledger.views_.size) {}

  void set(int64_t tree, int64_t slot, double value) {
    trees_[tree].first.push_back(slot);
    trees_[tree].second.push_back(value);
  }

  // For a slot that has no live rollout.
  void free(int64_t slot) {
    set(kFreeSlots, slot, slot);
    set(kVersions, slot, kOut);
    for (int64_t view = 0; view < ledger_.views_.size; ++view)
      if (ledger_.views_[view].used_at) set(kFirstView + view, slot, kOut);
  }

  void apply() {
    for (size_t tree = 0; tree < trees_.size(); ++tree)
      if (!trees_[tree].first.empty()) ledger_.tree(tree).update(std::move(trees_[tree].first), trees_[tree].second);
  }

 private:
  const Ledger& ledger_;
  std::vector<std::pair<std::vector<int64_t>, std::vector<double>>> trees_;
};

// Where each part of the derived array starts, and then its size.
std::array<int64_t, 11> Ledger::parts(Sizes s) {
  require(s.capacity > 0 && s.stages > 0 && s.stages < 64 && s.group_size > 0 && s.remembered >= s.capacity && s.leases > 0,
          "not the sizes of a queue");
  std::array<int64_t, kParts + 1> starts{
      0,
      kWords<Totals>,
      s.views() * kWords<View>,
      s.capacity,
      s.leases,
      FlatMap<int64_t>::size(s.remembered + s.capacity + 1),
      FlatMap<int64_t>::size(s.capacity),
      FlatMap<Open>::size(s.remembered + s.capacity + 1),
      FlatLists::size(s.capacity),
      FlatLists::size(s.stages * s.capacity),
      (kFirstView + s.views()) * MinTree::size(s.capacity)};
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  return starts;
}

int64_t Ledger::derived_size(Sizes sizes) { return parts(sizes).back(); }

Span<int64_t> Ledger::part(int number) const {
  auto starts = parts(sizes_);
  require(arrays_.derived.size == starts.back(), "the ledger's arrays have the wrong size");
  return {arrays_.derived.data + starts[number], starts[number + 1] - starts[number]};
}

Ledger::Ledger(Sizes sizes, Arrays arrays)
    : sizes_(sizes), arrays_(arrays), history_(reinterpret_cast<Arrival*>(arrays.history.data)),
      totals_(reinterpret_cast<Totals*>(part(kTotals).data)), views_(reinterpret_cast<View*>(part(kViews).data), sizes.views()),
      followed_(part(kFollowed)), lease_heads_(part(kLeaseHeads)), ids_(part(kIds)), groups_(part(kGroups)), open_(part(kOpen)),
      members_(part(kMembers)), leased_(part(kLeased)) {
  int64_t places = sizes.stages * sizes.capacity;
  require(arrays.entries.bytes == sizeof(Entry) && arrays.entries.capacity == sizes.capacity && arrays.tries.size == places &&
              arrays.holders.size == places && arrays.history.size == sizes.remembered * kWords<Arrival>,
          "the ledger's arrays have the wrong size");
}

MinTree Ledger::tree(int64_t number) const {
  int64_t size = MinTree::size(sizes_.capacity);
  return MinTree({reinterpret_cast<uint64_t*>(part(kTrees).data) + number * size, size}, sizes_.capacity);
}

int64_t& Ledger::lease_head(int64_t number) const {
  require(uint64_t(number) < uint64_t(sizes_.leases), "there is no such lease");
  return lease_heads_[number];
}

std::vector<int64_t> Ledger::members(int64_t group) const {
  const int64_t* head = groups_.find(group);
  return members_.items(head ? *head : 0);
}

bool Ledger::is_complete(int64_t slot) const {
  const Open* open = open_.find(entry(slot).name);
  return !open || open->group != entry(slot).group;
}

// Arrivals and departures

bool Ledger::is_plausible(const Arrival& a) const {
  return a.serial < kLargestSerial && a.id && a.name && a.group > 0 && a.group <= a.serial &&
         uint64_t(a.member) < uint64_t(sizes_.group_size) && uint64_t(a.fate) < kFates;
}

void Ledger::note_arrival(const Arrival& arrival) {
  if (arrival.member + 1 >= sizes_.group_size) return open_.erase(arrival.name);
  Open& open = open_[arrival.name];
  if (open.group != arrival.group) open = {arrival.group, 0, 0, kLive, 0};
  open.arrivals = arrival.member + 1;
  open.last_serial = arrival.serial;
  note_fate(arrival);
}

void Ledger::note_fate(const Arrival& arrival) {
  Open* open = open_.find(arrival.name);
  if (!open || open->group != arrival.group || arrival.fate <= kDone) return;
  open->fate = arrival.fate == kFailed ? kDropped : arrival.fate;
  open->ended_at = arrival.ended_at;
}

void Ledger::drop_id(int64_t id) {
  if (int64_t* count = ids_.find(id); count && !--*count) ids_.erase(id);
}

// A group is forgotten once none of its rollouts is live or in the history.
void Ledger::forget(const Arrival& arrival) {
  drop_id(arrival.id);
  const Open* open = open_.find(arrival.name);
  if (open && !is_recent(open->last_serial) && !groups_.find(open->group)) open_.erase(arrival.name);
}

void Ledger::enter(int64_t slot) {
  const Entry& e = entry(slot);
  followed_[slot] = e.serial;
  ++ids_[e.id];
  members_.add(groups_[e.group], slot);
}

void Ledger::leave(int64_t slot) {
  const Entry& e = entry(slot);
  followed_[slot] = 0;
  int64_t& head = groups_[e.group];
  members_.remove(head, slot);
  if (!head) groups_.erase(e.group);
  if (is_recent(e.serial)) remembered(e.serial) = e;
  note_fate(e);
  forget(e);
  for (int64_t stage = 0; stage < sizes_.stages; ++stage) arrays_.tries[stage * sizes_.capacity + slot] = 0;
}

void Ledger::unlease(int64_t stage, int64_t slot) {
  if (int64_t held = std::exchange(holder(stage, slot), 0)) leased_.remove(lease_head(held - 1), stage * sizes_.capacity + slot);
}

void Ledger::follow(SlotSpan slots) {
  check_slots(slots, sizes_.capacity);
  Changes changes(*this);
  std::vector<int64_t> groups;
  for (int64_t slot : slots) {
    const Entry& e = entry(slot);
    require(uint64_t(e.fate) < kFates, "a rollout's entry is damaged");
    if (e.serial > totals_->serial) {
      totals_->serial = e.serial;
      if (remembered(e.serial).serial) forget(remembered(e.serial));
      remembered(e.serial) = e;
      ++ids_[e.id];
      ++totals_->by_fate[e.fate];
      note_arrival(e);
      if (e.fate == kLive) enter(slot), changes.set(kFreeSlots, slot, kOut);
    } else if (followed_[slot] && e.fate != kLive) {
      leave(slot);
      --totals_->by_fate[kLive], ++totals_->by_fate[e.fate];
      changes.free(slot);
    }
    for (int64_t stage = 0; stage < sizes_.stages; ++stage)
      if (e.fate != kLive || e.acknowledged >> stage & 1) unlease(stage, slot);
    groups.push_back(e.group);
  }
  refresh(std::move(groups), changes);
  changes.apply();
}

void Ledger::rebuild() {
  std::vector<View> views(views_.begin(), views_.end());
  int64_t clock = totals_->clock;
  std::fill(arrays_.derived.begin(), arrays_.derived.end(), 0);
  std::copy(views.begin(), views.end(), views_.begin());
  totals_->clock = clock;

  std::vector<int64_t> live;
  for (int64_t slot = 0; slot < sizes_.capacity; ++slot) {
    const Entry& e = entry(slot);
    bool can_leave = e.fate != kLive || uint64_t(e.acknowledged) < (uint64_t(1) << sizes_.stages) - 1;
    require(e.serial ? is_plausible(e) && can_leave : e.fate == kLive, "a rollout's entry is damaged");
    totals_->serial = std::max(totals_->serial, e.serial);
    for (int64_t fate = kDone; fate < kFates; ++fate) totals_->by_fate[fate] += uint64_t(e.tallies[fate]) << 16 >> 16;
    if (e.serial && e.fate == kLive) live.push_back(slot);
  }
  totals_->by_fate[kLive] = live.size();
  std::sort(live.begin(), live.end(), [&](int64_t a, int64_t b) { return entry(a).serial < entry(b).serial; });
  for (int64_t slot = 0; slot < sizes_.capacity; ++slot)
    if (is_recent(entry(slot).serial)) remembered(entry(slot).serial) = entry(slot);
  for (int64_t slot : live) {
    enter(slot);
    if (!is_recent(entry(slot).serial)) note_arrival(entry(slot));
  }
  for (int64_t age = std::min(totals_->serial, sizes_.remembered) - 1; age >= 0; --age) {
    Arrival& arrival = remembered(totals_->serial - age);
    if (arrival.serial != totals_->serial - age || !is_plausible(arrival)) arrival = {};
    else ++ids_[arrival.id], note_arrival(arrival);
  }

  for (int64_t stage = 0; stage < sizes_.stages; ++stage) {
    for (int64_t slot = 0; slot < sizes_.capacity; ++slot) {
      if (!followed_[slot]) arrays_.tries[stage * sizes_.capacity + slot] = 0;
      if (!followed_[slot] || entry(slot).acknowledged >> stage & 1) holder(stage, slot) = 0;
    }
    for (int64_t slot : live)
      if (int64_t held = holder(stage, slot)) leased_.add(lease_head(held - 1), stage * sizes_.capacity + slot);
  }
  refresh_all();
}

// What is ready

void Ledger::refresh(std::vector<int64_t> groups, Changes& changes) const {
  sort_distinct(groups);
  for (int64_t group : groups) {
    std::vector<int64_t> slots = members(group);
    if (slots.empty()) continue;
    // A group that is with all of its remaining stages cannot be served again, so it is not stale.
    bool may_be_served = false;
    int64_t version = entry(slots[0]).version;
    for (int64_t slot : slots) {
      version = std::min(version, entry(slot).version);
      for (int64_t stage = 0; stage < sizes_.stages; ++stage) may_be_served |= is_due(stage, slot) && !holder(stage, slot);
    }
    for (int64_t slot : slots) changes.set(kVersions, slot, slot == slots[0] && may_be_served ? version : kOut);

    for (int64_t number = 0; number < views_.size; ++number) {
      const View& view = views_[number];
      if (!view.used_at || uint64_t(view.stage) >= uint64_t(sizes_.stages)) continue;
      int64_t due = 0, ready = 0;
      for (int64_t slot : slots) {
        bool is_ready = is_due(view.stage, slot) && !holder(view.stage, slot) && has_all(entry(slot).keys, view.keys);
        due += is_due(view.stage, slot), ready += is_ready;
        if (!view.whole_groups) changes.set(kFirstView + number, slot, is_ready ? entry(slot).serial : kOut);
      }
      if (view.whole_groups)  // its first member stands for it; one that stops being first has left
        changes.set(kFirstView + number, slots[0], ready && ready == due && is_complete(slots[0]) ? group : kOut);
    }
  }
}

void Ledger::refresh_all() {
  Changes changes(*this);
  std::vector<int64_t> groups;
  for (int64_t slot = 0; slot < sizes_.capacity; ++slot) {
    if (followed_[slot]) groups.push_back(entry(slot).group);
    else changes.free(slot);
  }
  refresh(std::move(groups), changes);
  changes.apply();
}

int64_t Ledger::view_for(View wanted) {
  require(uint64_t(wanted.stage) < uint64_t(sizes_.stages), "there is no such stage");
  View* view = std::find_if(views_.begin(), views_.end(), [&](const View& v) {
    return v.used_at && v.stage == wanted.stage && v.whole_groups == wanted.whole_groups && v.keys == wanted.keys;
  });
  wanted.used_at = ++totals_->clock;
  if (view != views_.end()) return view->used_at = wanted.used_at, view - views_.begin();
  view = std::min_element(views_.begin(), views_.end(), [](const View& a, const View& b) { return a.used_at < b.used_at; });
  int64_t number = view - views_.begin(), size = MinTree::size(sizes_.capacity);
  std::fill_n(part(kTrees).data + (kFirstView + number) * size, size, 0);
  *view = wanted;
  refresh_all();
  return number;
}

const Ledger::View* Ledger::latest_view(int64_t stage) const {
  const View* latest = nullptr;
  for (const View& view : views_)
    if (view.stage == stage && view.used_at > (latest ? latest->used_at : 0)) latest = &view;
  return latest;
}

// By what the stage has asked for. One that has yet to ask could take anything.
bool Ledger::could_take(int64_t stage, int64_t slot) const {
  bool has_asked = false;
  for (const View& view : views_) {
    if (!view.used_at || view.stage != stage) continue;
    if (has_all(entry(slot).keys, view.keys) && (!view.whole_groups || is_complete(slot))) return true;
    has_asked = true;
  }
  return !has_asked;
}

bool Ledger::may_be_filled(View wanted, int64_t ended) const {
  require(uint64_t(wanted.stage) < uint64_t(sizes_.stages), "there is no such stage");
  for (int64_t slot = 0; slot < sizes_.capacity; ++slot) {
    if (!followed_[slot] || !is_due(wanted.stage, slot) || has_all(entry(slot).keys, wanted.keys)) continue;
    if (wanted.whole_groups && !is_complete(slot)) continue;
    for (int64_t stage = 0; stage < sizes_.stages; ++stage) {
      if (stage == wanted.stage || !is_due(stage, slot)) continue;
      if (holder(stage, slot) || (!(ended >> stage & 1) && could_take(stage, slot))) return true;
    }
  }
  return false;
}

bool Ledger::has_other_work(View wanted, int64_t ended) const {
  for (int64_t number = 0; number < views_.size; ++number) {
    const View& view = views_[number];
    if (!view.used_at || view.stage != wanted.stage || view.keys == wanted.keys) continue;
    if (!tree(kFirstView + number).lowest(1).empty() || may_be_filled(view, ended)) return true;
  }
  return false;
}

std::vector<int64_t> Ledger::ready(View wanted, int64_t count, std::vector<int64_t>& ends) {
  std::vector<int64_t> slots;
  for (auto [serial, first] : tree(kFirstView + view_for(wanted)).lowest(count)) {
    if (!wanted.whole_groups) {
      slots.push_back(first);
    } else {
      for (int64_t slot : members(entry(first).group))
        if (is_due(wanted.stage, slot)) slots.push_back(slot);
    }
    ends.push_back(slots.size());
  }
  return slots;
}

std::vector<int64_t> Ledger::groups_of(SlotSpan slots) const {
  check_slots(slots, sizes_.capacity);
  std::vector<int64_t> groups, found;
  for (int64_t slot : slots)
    if (followed_[slot]) groups.push_back(entry(slot).group);
  sort_distinct(groups);
  for (int64_t group : groups)
    for (int64_t slot : members(group)) found.push_back(slot);
  return found;
}

std::vector<int64_t> Ledger::named(int64_t name) const {
  std::vector<int64_t> found;
  for (int64_t slot = 0; slot < sizes_.capacity; ++slot)
    if (followed_[slot] && entry(slot).name == name) found.push_back(slot);
  return found;
}

std::vector<int64_t> Ledger::older_than(int64_t version) const {
  for (size_t count = 1;; count *= 8) {
    std::vector<int64_t> firsts;
    for (auto [oldest, slot] : tree(kVersions).lowest(count))
      if (oldest < version) firsts.push_back(slot);
    if (firsts.size() < count) return groups_of(firsts);
  }
}

int64_t Ledger::plan(Span<const std::array<int64_t, 3>> given, Keys keys, int64_t* slots, Entry* entries) const {
  std::unordered_set<int64_t> met;
  std::vector<int64_t> fresh;
  for (int64_t i = 0; i < given.size; ++i) {
    require(given[i][0] && given[i][1], "a hash must not be zero");
    slots[i] = -1, entries[i] = {};
    if (!ids_.find(given[i][0]) && met.insert(given[i][0]).second) fresh.push_back(i);
  }
  auto free = tree(kFreeSlots).lowest(fresh.size());
  if (free.size() < fresh.size()) return fresh.size();

  std::unordered_map<int64_t, Open> opened;  // as they will be
  for (size_t n = 0; n < fresh.size(); ++n) {
    auto [id, name, version] = given[fresh[n]];
    int64_t slot = slots[fresh[n]] = free[n].second, serial = totals_->serial + 1 + n;
    const Open* known = open_.find(name);
    Open& open = opened.try_emplace(name, known ? *known : Open{}).first->second;
    // A rollout that was begun after its group had ended belongs to a new group of that name.
    if (!open.group || open.arrivals >= sizes_.group_size || (open.fate != kLive && version > open.ended_at))
      open = {serial, 0, 0, kLive, 0};
    Entry& e = entries[fresh[n]] = {{serial, id, name, open.group, open.arrivals++, open.fate, open.ended_at}, version, 0, keys, {}};
    std::copy_n(entry(slot).tallies, kFates, e.tallies);
    e.tallies[e.fate] += e.fate != kLive;
  }
  return fresh.size();
}

std::vector<int64_t> Ledger::plan_acknowledgement(int64_t lease, int64_t stage, Keys keys, Span<int64_t> slots,
                                                  Entry* entries) const {
  check_slots(slots, sizes_.capacity);
  require(uint64_t(stage) < uint64_t(sizes_.stages), "there is no such stage");
  std::vector<int64_t> done;
  for (int64_t i = 0; i < slots.size; ++i) {
    Entry& e = entries[i] = entry(slots[i]);
    if (holder(stage, slots[i]) != lease + 1) {
      slots[i] = -1;
      continue;
    }
    for (size_t word = 0; word < keys.size(); ++word) e.keys[word] |= keys[word];
    e.acknowledged |= int64_t{1} << stage;
    if (e.acknowledged != int64_t((uint64_t{1} << sizes_.stages) - 1)) continue;
    ++e.tallies[e.fate = kDone];
    done.push_back(slots[i]);
  }
  return done;
}

// Leases

void Ledger::lease(int64_t number, int64_t stage, SlotSpan slots) {
  check_slots(slots, sizes_.capacity);
  require(uint64_t(stage) < uint64_t(sizes_.stages), "there is no such stage");
  Changes changes(*this);
  std::vector<int64_t> groups;
  for (int64_t slot : slots) {
    require(followed_[slot] && !holder(stage, slot), "only a rollout that is free can be leased");
    leased_.add(lease_head(number), stage * sizes_.capacity + slot);
    holder(stage, slot) = number + 1;
    groups.push_back(entry(slot).group);
  }
  refresh(std::move(groups), changes);
  changes.apply();
}

std::vector<int64_t> Ledger::leased(int64_t number) const {
  std::vector<int64_t> slots = leased_.items(lease_head(number));
  for (int64_t& place : slots) place %= sizes_.capacity;
  return slots;
}

void Ledger::end_lease(int64_t number) {
  Changes changes(*this);
  std::vector<int64_t> groups;
  for (int64_t place : leased_.items(lease_head(number))) {
    unlease(place / sizes_.capacity, place % sizes_.capacity);
    groups.push_back(entry(place % sizes_.capacity).group);
  }
  refresh(std::move(groups), changes);
  changes.apply();
}

}  // namespace relive
