// Episodes whose steps are consecutive rows of one lane. Inside, a position is a step (rows
// appended before it) and a lane; the stored steps are [tail, head).
#include <cstring>

#include "kernels/ring.hpp"
#include "bindings/runs.hpp"

namespace relive {
namespace {

// One entry of every record, as bytes.
struct Entry {
  const char* base;
  int64_t stride, bytes, item, group;
  bool has_sign;

  Entry(nb::handle tensor, int64_t capacity, int64_t group = 0) : group(group) {
    View view;
    if (!borrow(tensor, view) || view.shape.ndim < 1 || view.shape.sizes[0] != capacity || !view.is_dense_from(1))
      throw std::runtime_error("a stored tensor is no longer a dense CPU tensor");
    base = view.data, stride = view.strides[0], item = view.type.bytes();
    bytes = capacity ? view.shape.count() / capacity * item : 0;
    has_sign = view.type.code == kDLFloat || view.type.code == kDLBfloat;
  }

  int64_t agents() const { return bytes / item; }
  bool is_set(int64_t slot, int64_t agent) const {
    const char* value = base + slot * stride + agent * item;
    if (item == 1) return *value;
    for (int64_t i = 0; i < item; ++i)
      if (has_sign && i + 1 == item ? value[i] & 0x7f : value[i]) return true;  // -0.0 is not set
    return false;
  }
  bool differs(int64_t a, int64_t b) const { return std::memcmp(base + a * stride, base + b * stride, bytes); }
};

// `engine/boundaries.py` says how flags form groups. Those with negative numbers are teams.
struct Boundaries {
  std::vector<Entry> ids, ends;
  bool has_agents = false;

  bool between(int64_t slot, int64_t next) const {
    if (has_agents) {
      if (all_are_done(slot)) return true;
    } else {
      for (const Entry& end : ends)
        if (end.is_set(slot, 0)) return true;
    }
    for (const Entry& id : ids)
      if (id.differs(slot, next)) return true;
    return false;
  }

 private:
  bool all_are_done(int64_t slot) const {
    bool has_teams = false, a_team_goes_on = false;
    for (const Entry& end : ends) {
      bool done = group_is_done(end.group, slot);
      if (done && end.group >= 0) return true;
      if (end.group < 0) has_teams = true, a_team_goes_on |= !done;
    }
    return has_teams && !a_team_goes_on;
  }

  bool group_is_done(int64_t group, int64_t slot) const {
    for (const Entry& end : ends) {
      if (end.group != group) continue;
      int64_t agents = end.agents(), agent = 0;
      auto has_flag = [&](const Entry& flag) {
        return flag.group == group && flag.agents() == agents && flag.is_set(slot, agent);
      };
      while (agent < agents && std::any_of(ends.begin(), ends.end(), has_flag)) ++agent;
      if (agents && agent == agents) return true;
    }
    return false;
  }
};

class Episodes : public Runs {
 public:
  // `ages` counts the steps of its episode that came before each slot's, evicted ones included.
  // An episode ends where `ends` are set, at a change in `ids`, or at a break in the stamps.
  Episodes(Array<int32_t> lengths, Array<uint64_t> words, Array<int32_t> ages, Array<int64_t> counters,
           Array<int64_t> stamps, int64_t lanes, nb::list ids, nb::list ends, std::vector<int64_t> groups)
      : Runs(lengths, words), age_array_(ages), counter_array_(counters), stamps_(stamps), ids_(ids), ends_(ends),
        groups_(groups), ages_(ages.data()), ring_(reinterpret_cast<const Counters*>(counters.data())),
        rows_(stamps.size()), lanes_(lanes) {
    if (lanes < 1 || rows_ * lanes != capacity_ || ages.size() != lengths.size() || counters.nbytes() != sizeof(Counters))
      throw std::invalid_argument("the episode arrays have the wrong size");
  }

  // These two return whether they ended an episode only because its writer changed.
  bool rebuild() {
    clear(ring_->touched * lanes_);
    return index_from(tail(), /*evicting=*/false);
  }

  bool appended(int64_t rows) {
    if (rows >= rows_ || rows > ring_->head) return rebuild();
    return index_from(ring_->head - rows, /*evicting=*/true);
  }

  // Whether the index still says what the records do about where these slots' episodes start.
  bool agrees(nb::handle slot_array) const {
    Boundaries boundaries = look();
    int64_t oldest = oldest_row();
    for (int64_t slot : stored(slot_array).values)
      if (int64_t row = quotient(slot, lanes_); row != oldest && starts(boundaries, row, slot) != (ages_[slot] == 0)) return false;
    return true;
  }

  // Whether these slots were stored when the index was last brought up to date.
  bool covers(nb::handle slot_array) const {
    for (int64_t slot : stored(slot_array).values)
      if (Slice rest = rest_from(slot); lengths_[rest.first] <= rest.offset) return false;
    return true;
  }

  // How many stored steps of its episode come before each slot's, and how many after.
  nb::tuple around(nb::handle slot_array) const {
    Slots slots = stored(slot_array);
    Output before = new_tensor(kInt64, slots.shape), after = new_tensor(kInt64, slots.shape);
    for (int64_t slot : slots.values) __builtin_prefetch(ages_ + slot);
    for (int64_t i = 0; i < slots.size(); ++i) {
      Slice rest = rest_from(slots.values[i]);
      before.as<int64_t>()[i] = rest.offset;
      after.as<int64_t>()[i] = rest.steps - 1;
    }
    return nb::make_tuple(before.tensor, after.tensor);
  }

  std::vector<Slice> starting_at(nb::handle slot_array, int64_t steps) const {
    Slots slots = stored(slot_array);
    std::vector<Slice> slices;
    slices.reserve(slots.size());
    for (int64_t slot : slots.values) __builtin_prefetch(ages_ + slot);
    for (int64_t slot : slots.values) {
      slices.push_back(rest_from(slot));
      slices.back().steps = std::clamp<int64_t>(steps, 1, slices.back().steps);
    }
    return slices;
  }

  // For the slots [begin, end), whether a slice of `steps` may start there: with `kept` steps
  // left of the episode, or unless `strict` at the start of one that is too short.
  nb::object may_start(int64_t begin, int64_t end, int64_t steps, int64_t kept, bool strict) const {
    if (begin < 0 || end > (ring_->head - tail()) * lanes_) throw std::out_of_range("slots outside the ring");
    Output allowed = new_tensor(kBool, Shape(end - begin));
    for (int64_t slot = begin; slot < end; ++slot) {
      Slice rest = rest_from(slot);
      int64_t length = rest.offset + rest.steps;
      allowed.data[slot - begin] = rest.steps >= std::min(kept, length) && (length >= steps || !strict);
    }
    return allowed.tensor;
  }

  // Up to `count` whole windows, oldest first, from the step that `cursor_array` holds for each
  // lane, which moves past them. With a count of 0 it only moves past what was evicted.
  std::vector<Slice> take_windows(nb::handle cursor_array, int64_t steps, int64_t count) const {
    View view = borrow_dense(cursor_array, kInt64);
    if (view.shape.count() != lanes_ || steps < 1) throw std::invalid_argument("expected a cursor per lane");
    int64_t* cursors = reinterpret_cast<int64_t*>(view.data);
    std::vector<Slice> slices;
    for (;;) {
      int64_t oldest = -1;
      for (int64_t lane = 0; lane < lanes_; ++lane)
        if (reach_window(cursors[lane], lane, steps) && (oldest < 0 || cursors[lane] < cursors[oldest])) oldest = lane;
      if (oldest < 0 || static_cast<int64_t>(slices.size()) >= count) return slices;
      slices.push_back(rest_from(slot_of(cursors[oldest], oldest)));
      slices.back().steps = steps;
      cursors[oldest] += steps;
    }
  }

 private:
  int64_t tail() const { return std::max<int64_t>(ring_->head - rows_, 0); }
  int64_t oldest_row() const { return ring_->head > rows_ ? ring_->head - quotient(ring_->head, rows_) * rows_ : 0; }
  int64_t slot_of(int64_t step, int64_t lane) const { return step % rows_ * lanes_ + lane; }
  // The slot `steps` steps on in the same lane, for less than a lap either way.
  int64_t moved(int64_t slot, int64_t steps) const {
    slot += steps * lanes_;
    return slot < 0 ? slot + capacity_ : slot >= capacity_ ? slot - capacity_ : slot;
  }
  Slots stored(nb::handle array) const { return Slots(array, (ring_->head - tail()) * lanes_); }

  Boundaries look() const {
    Boundaries boundaries;
    for (nb::handle tensor : ids_) boundaries.ids.emplace_back(tensor, capacity_);
    for (nb::handle tensor : ends_) {
      const Entry& end = boundaries.ends.emplace_back(tensor, capacity_, groups_.at(boundaries.ends.size()));
      boundaries.has_agents |= end.bytes != end.item || end.group < 0;
    }
    return boundaries;
  }

  bool starts(const Boundaries& boundaries, int64_t row, int64_t slot) const {
    return stamps_.data()[row] & kBreak || boundaries.between(moved(slot, -1), slot);
  }

  // From `slot` to the end of its episode.
  Slice rest_from(int64_t slot) const {
    int64_t older = quotient(slot, lanes_) - oldest_row();
    int64_t offset = std::clamp<int64_t>(ages_[slot], 0, older < 0 ? older + rows_ : older);
    int64_t first = moved(slot, -offset);
    return {first, offset, std::clamp<int64_t>(lengths_[first] - offset, 1, rows_ - offset)};
  }

  bool index_from(int64_t begin, bool evicting) {
    Boundaries boundaries = look();
    bool was_cut = false;
    for (int64_t step = begin, row = rows_ ? begin % rows_ : 0; step < ring_->head && rows_; ++step) {
      int64_t older = evicting ? std::min(step, rows_ - 1) : step - begin;
      for (int64_t slot = row * lanes_; slot < (row + 1) * lanes_; ++slot) {
        if (int32_t length = lengths_[slot]; evicting && step >= rows_) {
          set_length(slot, 0);
          if (length > 1) set_length(moved(slot, 1), length - 1);
        }
        bool is_first = older == 0 || starts(boundaries, row, slot);
        if (is_first && older) was_cut |= !boundaries.between(moved(slot, -1), slot);
        ages_[slot] = is_first ? 0 : std::clamp(ages_[moved(slot, -1)], 0, INT32_MAX - 1) + 1;
        int64_t offset = std::min<int64_t>(ages_[slot], older);
        set_length(moved(slot, -offset), static_cast<int32_t>(offset + 1));
      }
      if (++row == rows_) row = 0;
    }
    return was_cut;
  }

  // Moves `cursor` to where the lane's next window starts, and tells whether that is whole yet.
  bool reach_window(int64_t& cursor, int64_t lane, int64_t steps) const {
    cursor = std::min(cursor, ring_->head);
    if (cursor < tail()) {  // what is left of an evicted window is skipped too
      int64_t slot = slot_of(tail(), lane);
      cursor = tail() + std::min((steps - ages_[slot] % steps) % steps, rest_from(slot).steps);
    }
    while (cursor < ring_->head) {
      int64_t left = rest_from(slot_of(cursor, lane)).steps;
      if (left >= steps || cursor + left == ring_->head) return left >= steps;
      cursor += left;
    }
    return false;
  }

  void walk(const Slice& slice, int64_t* slots) const override {
    for (int64_t k = 0; k < slice.steps; ++k) slots[k] = moved(slice.first, slice.offset + k);
  }

  Array<int32_t> age_array_;
  Array<int64_t> counter_array_, stamps_;
  nb::list ids_, ends_;
  std::vector<int64_t> groups_;
  int32_t* ages_;
  const Counters* ring_;
  int64_t rows_, lanes_;
};

}  // namespace

void bind_episodes(nb::module_& module) {
  using Slices = std::vector<Slice>;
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
      .def("draw", &Runs::draw)
      .def("lay_out", &Runs::lay_out);
  nb::class_<Episodes, Runs>(module, "Episodes")
      .def(nb::init<Array<int32_t>, Array<uint64_t>, Array<int32_t>, Array<int64_t>, Array<int64_t>, int64_t,
                    nb::list, nb::list, std::vector<int64_t>>())
      .def("rebuild", &Episodes::rebuild)
      .def("appended", &Episodes::appended)
      .def("agrees", &Episodes::agrees)
      .def("covers", &Episodes::covers)
      .def("around", &Episodes::around)
      .def("starting_at", &Episodes::starting_at)
      .def("may_start", &Episodes::may_start)
      .def("take_windows", &Episodes::take_windows);
}

}  // namespace relive
