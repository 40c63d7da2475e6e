// Two containers that live in flat arrays of words, so that processes can share them.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/span.hpp"

namespace relive {

// A hash table with keys other than zero. All-zero memory is an empty one.
template <class Value>
class FlatMap {
  struct Cell {
    int64_t key;
    Value value;
  };

 public:
  // The words that it needs for so many keys.
  static int64_t size(int64_t keys) {
    int64_t cells = 2;
    while (cells < 2 * keys) cells *= 2;
    return cells * int64_t(sizeof(Cell) / sizeof(int64_t));
  }

  explicit FlatMap(Span<int64_t> words)
      : cells_(reinterpret_cast<Cell*>(words.data)), mask_(words.bytes() / sizeof(Cell) - 1) {}

  Value* find(int64_t key) const {
    Cell& cell = cells_[place_of(key)];
    return cell.key ? &cell.value : nullptr;
  }

  // Adds the key, with a value of zeros, unless it is there.
  Value& operator[](int64_t key) {
    Cell& cell = cells_[place_of(key)];
    cell.key = key;
    return cell.value;
  }

  void erase(int64_t key) {
    uint64_t hole = place_of(key);
    if (!cells_[hole].key) return;
    cells_[hole] = {};
    for (uint64_t at = (hole + 1) & mask_; cells_[at].key; at = (at + 1) & mask_) {
      if (((at - home_of(cells_[at].key)) & mask_) < ((at - hole) & mask_)) continue;
      cells_[hole] = std::exchange(cells_[at], Cell{});
      hole = at;
    }
  }

 private:
  uint64_t home_of(int64_t key) const { return uint64_t(key) * 0x9E3779B97F4A7C15 >> 32 & mask_; }

  uint64_t place_of(int64_t key) const {
    uint64_t at = home_of(key);
    for (uint64_t probes = 0; cells_[at].key && cells_[at].key != key; at = (at + 1) & mask_)
      require(++probes <= mask_, "a hash table is full");
    return at;
  }

  Cell* cells_;
  uint64_t mask_;
};

// Lists of distinct items, in the order they were added. A list's `head` is one more than its first
// item, or 0 if it has none.
class FlatLists {
 public:
  static int64_t size(int64_t items) { return 2 * items; }

  explicit FlatLists(Span<int64_t> words) : links_(reinterpret_cast<Link*>(words.data)), items_(words.size / 2) {}

  void add(int64_t& head, int64_t item) {
    if (!head) head = item + 1, at(item) = {item, item};
    int64_t first = head - 1, last = at(first).before;
    at(item) = {first, last};
    at(last).next = at(first).before = item;
  }

  void remove(int64_t& head, int64_t item) {
    Link link = at(item);
    at(link.before).next = link.next;
    at(link.next).before = link.before;
    if (head == item + 1) head = link.next == item ? 0 : link.next + 1;
  }

  std::vector<int64_t> items(int64_t head) const {
    std::vector<int64_t> found;
    for (int64_t item = head - 1; head && (found.empty() || item != head - 1); item = at(item).next) {
      require(int64_t(found.size()) < items_, "a list is damaged");
      found.push_back(item);
    }
    return found;
  }

 private:
  struct Link {
    int64_t next, before;
  };

  Link& at(int64_t item) const {
    require(uint64_t(item) < uint64_t(items_), "a list is damaged");
    return links_[item];
  }

  Link* links_;
  int64_t items_;
};

}  // namespace relive
