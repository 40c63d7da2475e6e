#include "kernels/trees.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <queue>
#include <sstream>
#include <tuple>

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

// Orders masses by size, whatever their sign. Subtracting one sends zero to the far end.
uint64_t rank_of(double mass) { return (to_bits(mass) & INT64_MAX) - 1; }

// Calls `refresh(first child, parent)` for the ancestors of a range of nodes, bottom up.
template <class Refresh>
void climb(const Levels& levels, int64_t begin, int64_t end, Refresh refresh, int level = 1) {
  for (; level <= levels.top() && begin < end; ++level) {
    int64_t children = levels.starts[level - 1], parents = levels.starts[level];
    begin /= kFan;
    end = (end + kFan - 1) / kFan;
    for (int64_t node = begin; node < end; ++node) refresh(children + node * kFan, parents + node);
  }
}

// The same for some leaves. `refresh` returns whether the parent may have changed.
template <class Refresh>
void climb(const Levels& levels, std::vector<int64_t> nodes, Refresh refresh) {
  for (int level = 1; level <= levels.top() && !nodes.empty(); ++level) {
    int64_t children = levels.starts[level - 1], parents = levels.starts[level];
    if ((parents - children) / kFan <= static_cast<int64_t>(nodes.size()))
      return climb(levels, 0, parents - children, refresh, level);
    size_t changed = 0;
    for (uint64_t node : nodes) {
      nodes[changed] = node /= kFan;
      changed += refresh(children + node * kFan, parents + node);
    }
    nodes.resize(changed);
  }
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

// Untouched memory means "no priority yet", so a priority of zero is kept as -0.0.
double assigned(double priority) { return priority == 0 ? -0.0 : priority; }

// A min tree's keys grow as values fall, and no number's key is zero. Flipping is its own inverse.
uint64_t flip(uint64_t bits) { return bits >> 63 ? bits : bits ^ (UINT64_MAX >> 1); }
uint64_t key_of(double value) { return std::isnan(value) ? 0 : flip(to_bits(value)); }
double value_of(uint64_t key) { return from_bits(flip(key)); }

}  // namespace

Levels::Levels(int64_t leaves) : leaves(leaves) {
  require(leaves >= 0, "a tree cannot have a negative size");
  for (int64_t nodes = std::max<int64_t>(leaves, 2);; nodes = (nodes + kFan - 1) / kFan) {
    starts.push_back(size);
    size += (nodes + kFan - 1) / kFan * kFan;
    if (nodes == 1) break;
  }
}

void check_priorities(Span<const double> priorities, double alpha, double eps) {
  for (double priority : priorities) checked_mass(priority, alpha, eps);
}

SumTree::SumTree(Span<double> priorities, Span<double> nodes, Span<double> settings)
    : levels_(priorities.size), priorities_(priorities.data), sums_(nodes.data),
      settings_(reinterpret_cast<Settings*>(settings.data)) {
  require(nodes.size == size(levels_.leaves) && settings.bytes() == sizeof(Settings),
          "the priority arrays have the wrong size");
  least_ = sums_ + levels_.size - levels_.starts[1];
}

int64_t SumTree::size(int64_t leaves) {
  Levels levels(leaves);
  return 2 * levels.size - levels.starts[1];
}

SumTree::Update SumTree::prepare(std::vector<int64_t> slots, std::vector<double> priorities, int64_t stored) const {
  check_slots(slots, std::min(stored, levels_.leaves), /*skipped=*/true);
  require(priorities.size() == slots.size(), "expected one priority for each slot");
  std::vector<double> masses(slots.size());
  size_t kept = 0;
  for (size_t i = 0; i < slots.size(); ++i) {
    double mass = checked_mass(priorities[i], settings_->alpha, settings_->eps);
    if (slots[i] < 0) continue;
    __builtin_prefetch(priorities_ + slots[i], 1);
    __builtin_prefetch(sums_ + slots[i], 1);
    __builtin_prefetch(least_ + levels_.starts[1] + slots[i] / kFan, 1);
    std::tie(slots[kept], priorities[kept], masses[kept]) = std::tuple(slots[i], priorities[i], mass);
    ++kept;
  }
  slots.resize(kept);
  return {std::move(slots), std::move(priorities), std::move(masses)};
}

void SumTree::apply(Update update) {
  std::vector<int64_t> near_least(update.slots.size());  // which may change their parent's least
  const double* parents_least = least_ + levels_.starts[1];
  double highest = settings_->highest;
  size_t found = 0;
  for (size_t i = 0; i < update.slots.size(); ++i) highest = std::max(highest, update.priorities[i]);
  settings_->highest = highest;
  for (size_t i = 0; i < update.slots.size(); ++i) {
    uint64_t slot = update.slots[i];
    double mass = update.masses[i], before = sums_[slot];
    priorities_[slot] = assigned(update.priorities[i]);
    sums_[slot] = std::copysign(mass, before);
    near_least[found] = slot;
    found += std::min(rank_of(before), rank_of(mass)) <= rank_of(parents_least[slot / kFan]);
  }
  near_least.resize(found);
  climb(levels_, std::move(near_least), [this](int64_t child, int64_t parent) { return refresh_least(child, parent); });
  climb(levels_, std::move(update.slots), [this](int64_t child, int64_t parent) { return refresh_sum(child, parent); });
}

void SumTree::fill(int64_t begin, int64_t end, double priority) {
  check_range(begin, end);
  std::fill(priorities_ + begin, priorities_ + end, assigned(priority));
  std::fill(sums_ + begin, sums_ + end, mass_of(priority, settings_->alpha, settings_->eps));
  refresh_range(begin, end);
}

void SumTree::allow(int64_t begin, Span<const char> allowed) {
  int64_t end = begin + allowed.size;
  check_range(begin, end);
  for (int64_t slot = begin; slot < end; ++slot)
    sums_[slot] = std::copysign(sums_[slot], allowed[slot - begin] ? 1.0 : -1.0);
  climb(levels_, begin, end, [this](int64_t child, int64_t parent) { return refresh_sum(child, parent); });
}

void SumTree::rebuild(int64_t stored, int64_t touched) {
  check_range(stored, touched);
  for (int64_t slot = 0; slot < stored; ++slot) {
    double& priority = priorities_[slot];
    if (priority == 0 && !std::signbit(priority)) priority = settings_->highest;
    sums_[slot] = mass_of(priority, settings_->alpha, settings_->eps);
  }
  std::fill(sums_ + stored, sums_ + touched, 0.0);
  refresh_range(0, touched);
}

// The whole batch descends together, so that the cache misses of one level overlap.
void SumTree::draw(uint64_t seed, Span<int64_t> slots) const {
  if (!(total() > 0)) throw std::runtime_error("cannot sample: every stored record has zero priority");
  std::fill(slots.begin(), slots.end(), 0);
  std::vector<double> targets(slots.size);
  Random random(seed);
  for (double& target : targets) target = random.fraction() * total();
  for (int level = levels_.top() - 1; level >= 0; --level) {
    const double* masses = sums_ + levels_.starts[level];
    const double* below = level ? sums_ + levels_.starts[level - 1] : nullptr;
    int64_t last = level ? (masses - below) / kFan - 1 : levels_.leaves - 1;
    descend({masses, below, last, slots.data, targets.data(), slots.size});
  }
}

void SumTree::weigh(SlotSpan slots, float* weights) const {
  check_slots(slots, levels_.leaves);
  for (int64_t i = 0; i < slots.size; ++i) {
    double ratio = least() / sums_[slots[i]], beta = settings_->beta;
    if (ratio < std::numeric_limits<float>::min()) weights[i] = std::pow(ratio, beta);
    else weights[i] = std::pow(static_cast<float>(ratio), static_cast<float>(beta));
  }
}

void SumTree::weigh(SlotSpan slots, double* weights) const {
  check_slots(slots, levels_.leaves);
  for (int64_t i = 0; i < slots.size; ++i) weights[i] = std::pow(least() / sums_[slots[i]], settings_->beta);
}

inline bool SumTree::refresh_sum(int64_t child, int64_t parent) {
  using Pair = double __attribute__((vector_size(16)));
  auto load = [children = sums_ + child](int64_t k) {
    Pair pair;
    std::memcpy(&pair, children + k, sizeof pair);
    return pair;
  };
  Pair a = load(0), b = load(2), c = load(4), d = load(6);
  if (child < levels_.leaves) {  // only a leaf can be negative
    a = a > 0 ? a : 0, b = b > 0 ? b : 0;
    c = c > 0 ? c : 0, d = d > 0 ? d : 0;
  }
  Pair halves = (a + c) + (b + d);
  sums_[parent] = halves[0] + halves[1];
  return true;
}

inline bool SumTree::refresh_least(int64_t child, int64_t parent) {
  const double* children = (child < levels_.leaves ? sums_ : least_) + child;
  uint64_t least = UINT64_MAX;
  for (int64_t k = 0; k < kFan; ++k) least = std::min(least, rank_of(children[k]));
  return to_bits(std::exchange(least_[parent], from_bits(least + 1))) != least + 1;
}

void SumTree::refresh_range(int64_t begin, int64_t end) {
  climb(levels_, begin, end, [this](int64_t child, int64_t parent) {
    refresh_least(child, parent);
    return refresh_sum(child, parent);
  });
}

void SumTree::check_range(int64_t begin, int64_t end) const {
  if (begin < 0 || begin > end || end > levels_.leaves) throw std::out_of_range("slots outside the tree");
}

MinTree::MinTree(Span<uint64_t> nodes, int64_t leaves) : levels_(leaves), keys_(nodes.data) {
  require(nodes.size == levels_.size, "wrong tree size");
}

void MinTree::update(std::vector<int64_t> slots, Span<const double> values) {
  check_slots(slots, levels_.leaves);
  require(values.size == static_cast<int64_t>(slots.size()), "expected one value for each slot");
  for (int64_t i = 0; i < values.size; ++i) keys_[slots[i]] = key_of(values[i]);
  climb(levels_, std::move(slots), [this](int64_t child, int64_t parent) {
    keys_[parent] = *std::max_element(keys_ + child, keys_ + child + kFan);
    return true;
  });
}

std::vector<std::pair<double, int64_t>> MinTree::lowest(size_t count) const {
  std::priority_queue<std::tuple<uint64_t, int64_t, int>> open;  // key, minus first slot, level
  open.emplace(keys_[levels_.starts.back()], 0, levels_.top());
  std::vector<std::pair<double, int64_t>> found;
  while (found.size() < count && !open.empty()) {
    auto [key, minus_slot, level] = open.top();
    open.pop();
    if (key == 0 || -minus_slot >= levels_.leaves) continue;
    if (level == 0) {
      found.emplace_back(value_of(key), -minus_slot);
      continue;
    }
    int shift = 3 * (level - 1);
    for (int64_t child = -minus_slot >> shift, end = child + kFan; child < end; ++child)
      open.emplace(keys_[levels_.starts[level - 1] + child], -(child << shift), level - 1);
  }
  return found;
}

}  // namespace relive
