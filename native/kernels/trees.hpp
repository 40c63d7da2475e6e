// 8-way trees in flat arrays: a node's children fill one cache line. Parents are always
// recomputed from their children, so no error accumulates. All-zero memory is an empty tree.
#pragma once

#include <vector>

#include "kernels/span.hpp"

namespace relive {

// Where each level starts: level 0 holds the leaves, and the last one only the root.
struct Levels {
  std::vector<int64_t> starts;
  int64_t leaves, size = 0;

  explicit Levels(int64_t leaves);
  int top() const { return static_cast<int>(starts.size()) - 1; }
};

// Throws unless each priority is finite and not negative, and so is its mass.
void check_priorities(Span<const double> priorities, double alpha, double eps);

// Draws slots in proportion to their mass, (priority + eps) ** alpha.
class SumTree {
 public:
  // New priorities that have been checked.
  struct Update {
    std::vector<int64_t> slots;
    std::vector<double> priorities, masses;
  };

  // `settings` holds alpha, beta, eps and the highest priority so far.
  SumTree(Span<double> priorities, Span<double> nodes, Span<double> settings);
  static int64_t size(int64_t leaves);

  // Checks everything and changes nothing. Negative slots are skipped, and the last duplicate wins.
  Update prepare(std::vector<int64_t> slots, std::vector<double> priorities, int64_t stored) const;
  void apply(Update update);

  // Gives one priority to slots [begin, end).
  void fill(int64_t begin, int64_t end, double priority);
  // Of the slots from `begin` on, only the `allowed` ones are drawn, until `fill` or `rebuild`.
  // The others keep their mass, negated, and still count towards the least.
  void allow(int64_t begin, Span<const char> allowed);
  // Recomputes the tree from the first `stored` priorities; no slot past `touched` was ever used.
  void rebuild(int64_t stored, int64_t touched);

  double highest() const { return settings_->highest; }
  double total() const { return sums_[levels_.starts.back()]; }
  double least() const { return least_[levels_.starts.back()]; }  // 0 if no mass is positive

  void draw(uint64_t seed, Span<int64_t> slots) const;
  // The importance weights of slots that were drawn.
  void weigh(SlotSpan slots, float* weights) const;
  void weigh(SlotSpan slots, double* weights) const;

 private:
  struct Settings {
    double alpha, beta, eps, highest;
  };

  bool refresh_sum(int64_t child, int64_t parent);
  bool refresh_least(int64_t child, int64_t parent);
  void refresh_range(int64_t begin, int64_t end);
  void check_range(int64_t begin, int64_t end) const;

  Levels levels_;
  double *priorities_, *sums_;
  double* least_;  // the least positive mass under each inner node, indexed like `sums_`
  Settings* settings_;
};

// Finds the slots with the lowest values.
class MinTree {
 public:
  MinTree(Span<uint64_t> nodes, int64_t leaves);
  static int64_t size(int64_t leaves) { return Levels(leaves).size; }

  // NaN takes a slot out of the tree.
  void update(std::vector<int64_t> slots, Span<const double> values);
  // Up to `count` (value, slot) pairs, lowest first; ties go to the lower slot.
  std::vector<std::pair<double, int64_t>> lowest(size_t count) const;

 private:
  Levels levels_;
  uint64_t* keys_;
};

}  // namespace relive
