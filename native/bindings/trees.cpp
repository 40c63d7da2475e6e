// 8-way trees in flat arrays: a node's children fill one cache line. Parents are always
// recomputed from their children, so no error accumulates. All-zero memory is an empty tree.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <queue>
#include <sstream>
#include <tuple>

#include "bindings/array.hpp"
#include "kernels/descend.hpp"
#include "kernels/random.hpp"

namespace relive {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLargestMass = 1e290;  // leaves room to add up any number of records

uint64_t to_bits(double value) {
  uint64_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

double from_bits(uint64_t bits) {
  double value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// Where each level starts: level 0 holds the leaves, and the last one only the root.
struct Levels {
  std::vector<int64_t> starts;
  int64_t leaves, size = 0;

  explicit Levels(int64_t leaves) : leaves(leaves) {
    if (leaves < 0) throw std::invalid_argument("a tree cannot have a negative size");
    for (int64_t nodes = std::max<int64_t>(leaves, 2);; nodes = (nodes + kFan - 1) / kFan) {
      starts.push_back(size);
      size += (nodes + kFan - 1) / kFan * kFan;
      if (nodes == 1) break;
    }
  }
  int top() const { return static_cast<int>(starts.size()) - 1; }

  // Calls `refresh(first child, parent)` for the ancestors of some leaves, or of a range, bottom
  // up. It returns whether the parent may have changed.
  template <class Refresh>
  void climb(std::vector<int64_t> nodes, Refresh refresh) const {
    for (int level = 1; level <= top() && !nodes.empty(); ++level) {
      int64_t children = starts[level - 1], parents = starts[level];
      if ((parents - children) / kFan <= static_cast<int64_t>(nodes.size()))
        return climb(0, parents - children, refresh, level);
      size_t changed = 0;
      for (uint64_t node : nodes) {
        nodes[changed] = node /= kFan;
        changed += refresh(children + node * kFan, parents + node);
      }
      nodes.resize(changed);
    }
  }
  template <class Refresh>
  void climb(int64_t begin, int64_t end, Refresh refresh, int level = 1) const {
    for (; level <= top() && begin < end; ++level) {
      int64_t children = starts[level - 1], parents = starts[level];
      begin /= kFan;
      end = (end + kFan - 1) / kFan;
      for (int64_t node = begin; node < end; ++node) refresh(children + node * kFan, parents + node);
    }
  }
};

// One float per slot, or one for all of them.
std::vector<double> read_values(nb::handle array, int64_t count) {
  View view;
  if (!borrow(array, view) || !view.is_dense_from(0) || (view.type != kFloat32 && view.type != kFloat64))
    throw nb::type_error("expected a contiguous CPU array of floats");
  int64_t given = view.shape.count();
  if (given != count && given != 1)
    throw std::invalid_argument("expected one priority for each of the " + std::to_string(count) +
                                " indices, or one for all; got " + std::to_string(given));
  std::vector<double> values(count);
  for (int64_t i = 0, step = given != 1; i < count; ++i)
    values[i] = view.type == kFloat32 ? reinterpret_cast<const float*>(view.data)[i * step]
                                      : reinterpret_cast<const double*>(view.data)[i * step];
  return values;
}

double mass_of(double priority, double alpha, double eps) { return std::pow(std::abs(priority + eps), alpha); }

[[noreturn]] void refuse(double priority, double alpha) {
  std::ostringstream message;
  if (priority >= 0 && priority < kInfinity) message << "priority " << priority << " overflows when raised to " << alpha;
  else message << "a priority must be finite and not negative; got " << priority;
  throw std::invalid_argument(message.str());
}

inline double checked_mass(double priority, double alpha, double eps) {
  double mass = mass_of(priority, alpha, eps);
  if (!(priority >= 0 && priority < kInfinity && mass <= kLargestMass)) refuse(priority, alpha);
  return mass;
}

void check_priorities(nb::handle array, int64_t count, double alpha, double eps) {
  for (double priority : read_values(array, count)) checked_mass(priority, alpha, eps);
}

// Draws slots in proportion to their mass, (priority + eps) ** alpha.
class SumTree {
 public:
  // `settings` holds alpha, beta, eps and the highest priority so far.
  SumTree(Array<double> priorities, Array<double> nodes, Array<double> settings)
      : arrays_{priorities, nodes, settings}, levels_(priorities.size()), priorities_(priorities.data()),
        sums_(nodes.data()), settings_(reinterpret_cast<Settings*>(settings.data())) {
    if (static_cast<int64_t>(nodes.size()) != size(levels_.leaves) || settings.nbytes() != sizeof(Settings))
      throw std::invalid_argument("the priority arrays have the wrong size");
    least_ = sums_ + levels_.size - levels_.starts[1];
  }

  static int64_t size(int64_t leaves) {
    Levels levels(leaves);
    return 2 * levels.size - levels.starts[1];
  }

  // Checks everything first. Negative slots are skipped, and the last duplicate wins.
  void update(nb::handle slot_array, nb::handle priority_array, int64_t stored) {
    Slots slots(slot_array, std::min(stored, levels_.leaves), /*skipped=*/true);
    std::vector<double> priorities = read_values(priority_array, slots.size()), masses(slots.size());
    std::vector<int64_t>& changed = slots.values;
    size_t kept = 0;
    for (size_t i = 0; i < changed.size(); ++i) {
      double mass = checked_mass(priorities[i], settings_->alpha, settings_->eps);
      if (changed[i] < 0) continue;
      __builtin_prefetch(priorities_ + changed[i], 1);
      __builtin_prefetch(sums_ + changed[i], 1);
      __builtin_prefetch(least_ + levels_.starts[1] + changed[i] / kFan, 1);
      std::tie(changed[kept], priorities[kept], masses[kept]) = std::tuple(changed[i], priorities[i], mass);
      ++kept;
    }
    changed.resize(kept);
    for (size_t i = 0; i < kept; ++i) {
      settings_->highest = std::max(settings_->highest, priorities[i]);
      priorities_[changed[i]] = assigned(priorities[i]);
      sums_[changed[i]] = std::copysign(masses[i], sums_[changed[i]]);
    }
    levels_.climb(changed, [this](int64_t child, int64_t parent) { return refresh_least(child, parent); });
    levels_.climb(std::move(changed), [this](int64_t child, int64_t parent) { return refresh_sum(child, parent); });
  }

  // Gives one priority to slots [begin, end).
  void fill(int64_t begin, int64_t end, double priority) {
    check_range(begin, end);
    std::fill(priorities_ + begin, priorities_ + end, assigned(priority));
    std::fill(sums_ + begin, sums_ + end, mass_of(priority, settings_->alpha, settings_->eps));
    refresh_range(begin, end);
  }

  // Of the slots from `begin` on, only the `allowed` ones are drawn, until `fill` or `rebuild`.
  // The others keep their mass, negated, and still count towards the least.
  void allow(int64_t begin, nb::handle allowed_array) {
    View allowed = borrow_dense(allowed_array, kBool);
    int64_t end = begin + allowed.shape.count();
    check_range(begin, end);
    for (int64_t slot = begin; slot < end; ++slot)
      sums_[slot] = std::copysign(sums_[slot], allowed.data[slot - begin] ? 1.0 : -1.0);
    levels_.climb(begin, end, [this](int64_t child, int64_t parent) { return refresh_sum(child, parent); });
  }

  // Recomputes the tree from the first `stored` priorities; no slot past `touched` was ever used.
  void rebuild(int64_t stored, int64_t touched) {
    check_range(stored, touched);
    for (int64_t slot = 0; slot < stored; ++slot) {
      double& priority = priorities_[slot];
      if (priority == 0 && !std::signbit(priority)) priority = settings_->highest;
      sums_[slot] = mass_of(priority, settings_->alpha, settings_->eps);
    }
    std::fill(sums_ + stored, sums_ + touched, 0.0);
    refresh_range(0, touched);
  }

  double total() const { return sums_[levels_.starts.back()]; }
  double least() const { return least_[levels_.starts.back()]; }  // 0 if no mass is positive

  // Slots and their importance weights. The whole batch descends together, so that the cache
  // misses of one level overlap.
  nb::tuple draw(int64_t count, uint64_t seed, bool double_weights) const {
    if (!(total() > 0)) throw std::runtime_error("cannot sample: every stored record has zero priority");
    Output slots = new_tensor(kInt64, Shape(count));
    Output weights = new_tensor(double_weights ? kFloat64 : kFloat32, Shape(count));
    int64_t* nodes = slots.as<int64_t>();
    std::fill_n(nodes, count, 0);
    std::vector<double> targets(count);
    Random random(seed);
    for (double& target : targets) target = random.fraction() * total();
    for (int level = levels_.top() - 1; level >= 0; --level) {
      const double* masses = sums_ + levels_.starts[level];
      const double* below = level ? sums_ + levels_.starts[level - 1] : nullptr;
      int64_t last = level ? (masses - below) / kFan - 1 : levels_.leaves - 1;
      descend({masses, below, last, nodes, targets.data(), count});
    }
    for (int64_t i = 0; i < count; ++i) {
      double ratio = least() / sums_[nodes[i]], beta = settings_->beta;
      if (double_weights) weights.as<double>()[i] = std::pow(ratio, beta);
      else if (ratio < std::numeric_limits<float>::min()) weights.as<float>()[i] = std::pow(ratio, beta);
      else weights.as<float>()[i] = std::pow(static_cast<float>(ratio), static_cast<float>(beta));
    }
    return nb::make_tuple(slots.tensor, weights.tensor);
  }

 private:
  struct Settings {
    double alpha, beta, eps, highest;
  };

  // Untouched memory means "no priority yet", so a priority of zero is kept as -0.0.
  static double assigned(double priority) { return priority == 0 ? -0.0 : priority; }

  bool refresh_sum(int64_t child, int64_t parent) {
    double m[kFan];
    for (int64_t k = 0; k < kFan; ++k) m[k] = sums_[child + k] > 0 ? sums_[child + k] : 0;
    sums_[parent] = ((m[0] + m[4]) + (m[2] + m[6])) + ((m[1] + m[5]) + (m[3] + m[7]));
    return true;
  }

  bool refresh_least(int64_t child, int64_t parent) {
    const double* children = (child < levels_.leaves ? sums_ : least_) + child;
    // Positive doubles order like their bits, and subtracting one sends zero to the far end.
    uint64_t least = UINT64_MAX;
    for (int64_t k = 0; k < kFan; ++k) least = std::min(least, (to_bits(children[k]) & INT64_MAX) - 1);
    return to_bits(std::exchange(least_[parent], from_bits(least + 1))) != least + 1;
  }

  void refresh_range(int64_t begin, int64_t end) {
    levels_.climb(begin, end, [this](int64_t child, int64_t parent) {
      refresh_least(child, parent);
      return refresh_sum(child, parent);
    });
  }

  void check_range(int64_t begin, int64_t end) const {
    if (begin < 0 || begin > end || end > levels_.leaves) throw std::out_of_range("slots outside the tree");
  }

  Array<double> arrays_[3];
  Levels levels_;
  double *priorities_, *sums_;
  double* least_;  // the least positive mass under each inner node, indexed like `sums_`
  Settings* settings_;
};

// Finds the slots with the lowest values.
class MinTree {
 public:
  MinTree(Array<uint64_t> nodes, int64_t leaves) : array_(nodes), levels_(leaves), keys_(nodes.data()) {
    if (static_cast<int64_t>(nodes.size()) != levels_.size) throw std::invalid_argument("wrong tree size");
  }

  static int64_t size(int64_t leaves) { return Levels(leaves).size; }

  // NaN takes a slot out of the tree.
  void update(nb::handle slot_array, nb::handle value_array) {
    Slots slots(slot_array, levels_.leaves);
    std::vector<double> values = read_values(value_array, slots.size());
    for (int64_t i = 0; i < slots.size(); ++i) keys_[slots.values[i]] = encode(values[i]);
    levels_.climb(std::move(slots.values), [this](int64_t child, int64_t parent) {
      keys_[parent] = *std::max_element(keys_ + child, keys_ + child + kFan);
      return true;
    });
  }

  // Up to `count` (value, slot) pairs, lowest first; ties go to the lower slot.
  nb::list lowest(size_t count) const {
    std::priority_queue<std::tuple<uint64_t, int64_t, int>> open;  // key, minus first slot, level
    open.emplace(keys_[levels_.starts.back()], 0, levels_.top());
    nb::list found;
    while (found.size() < count && !open.empty()) {
      auto [key, minus_slot, level] = open.top();
      open.pop();
      if (key == 0 || -minus_slot >= levels_.leaves) continue;
      if (level == 0) {
        found.append(nb::make_tuple(decode(key), -minus_slot));
        continue;
      }
      int shift = 3 * (level - 1);
      for (int64_t child = -minus_slot >> shift, end = child + kFan; child < end; ++child)
        open.emplace(keys_[levels_.starts[level - 1] + child], -(child << shift), level - 1);
    }
    return found;
  }

 private:
  // Keys grow as values fall, and no number's key is zero. Flipping is its own inverse.
  static uint64_t flip(uint64_t bits) { return bits >> 63 ? bits : bits ^ (UINT64_MAX >> 1); }
  static uint64_t encode(double value) { return std::isnan(value) ? 0 : flip(to_bits(value)); }
  static double decode(uint64_t key) { return from_bits(flip(key)); }

  Array<uint64_t> array_;
  Levels levels_;
  uint64_t* keys_;
};

}  // namespace

void bind_trees(nb::module_& module) {
  module.def("check_priorities", check_priorities);
  nb::class_<SumTree>(module, "SumTree")
      .def(nb::init<Array<double>, Array<double>, Array<double>>())
      .def_static("size", &SumTree::size)
      .def("update", &SumTree::update)
      .def("allow", &SumTree::allow)
      .def("fill", &SumTree::fill)
      .def("rebuild", &SumTree::rebuild)
      .def("total", &SumTree::total)
      .def("least", &SumTree::least)
      .def("draw", &SumTree::draw);
  nb::class_<MinTree>(module, "MinTree")
      .def(nb::init<Array<uint64_t>, int64_t>())
      .def_static("size", &MinTree::size)
      .def("update", &MinTree::update)
      .def("lowest", &MinTree::lowest);
}

}  // namespace relive
