#include "kernels/slots.hpp"

#include "kernels/random.hpp"
#include "kernels/ring.hpp"

namespace relive {

void draw_uniform(int64_t limit, uint64_t seed, Span<int64_t> slots) {
  require(limit > 0, "nothing to draw from");
  Random random(seed);
  for (int64_t& slot : slots) slot = random.below(limit);
}

// The shuffle is a Feistel network, re-applied until it lands inside the range, so an epoch needs
// no memory and starts at no cost.
void draw_shuffled(int64_t first, int64_t limit, uint64_t seed, Span<int64_t> slots) {
  require(first >= 0 && first <= limit && slots.size <= limit - first, "the places lie outside the shuffle");
  int half = 3;  // narrower halves shuffle unevenly
  while (half < 32 && (uint64_t{1} << 2 * half) < static_cast<uint64_t>(limit)) ++half;
  uint64_t mask = (uint64_t{1} << half) - 1, keys[10];
  Random random(seed);
  for (uint64_t& key : keys) key = random.bits();
  for (int64_t i = 0; i < slots.size; ++i) {
    uint64_t value = first + i;
    do {
      uint64_t left = value >> half, right = value & mask;
      for (uint64_t key : keys) left = std::exchange(right, left ^ (mix(key + right) & mask));
      value = left << half | right;
    } while (value >= static_cast<uint64_t>(limit));
    slots[i] = static_cast<int64_t>(value);
  }
}

void consecutive(int64_t first, int64_t capacity, Span<int64_t> slots) {
  require(first >= 0 && first < capacity, "the first slot is outside the ring");
  for (int64_t done = 0, run; done < slots.size; done += run, first = 0) {
    run = std::min(slots.size - done, capacity - first);
    for (int64_t i = 0; i < run; ++i) slots[done + i] = first + i;
  }
}

void unravel(SlotSpan slots, Span<const int64_t> lane_shape, int64_t* const* coordinates, int64_t stride) {
  for (int64_t size : lane_shape) require(size > 0, "a lane dimension is empty");
  for (int64_t i = 0; i < slots.size; ++i) {
    int64_t slot = slots[i], rest = slot;
    for (int64_t d = lane_shape.size; d > 0; --d) {
      int64_t size = lane_shape[d - 1], outer = quotient(rest, size);
      coordinates[d][i * stride] = slot < 0 ? -1 : rest - outer * size;
      rest = outer;
    }
    coordinates[0][i * stride] = slot < 0 ? -1 : rest;
  }
}

void rows_and_lanes(int64_t first, int64_t period, int64_t lanes, Span<int64_t> pairs) {
  require(first >= 0 && first < period && lanes > 0, "the first slot is outside the ring");
  for (int64_t i = 0, row = first, lane = 0; i + 1 < pairs.size; i += 2) {
    pairs[i] = row;
    pairs[i + 1] = lane;
    if (++lane < lanes) continue;
    lane = 0;
    if (++row == period) row = 0;
  }
}

void ravel(Span<const int64_t> coordinates, Span<const int64_t> shape, Span<int64_t> slots) {
  require(coordinates.size == slots.size * shape.size, "expected one coordinate per dimension");
  for (int64_t i = 0; i < slots.size; ++i) {
    int64_t slot = 0;
    for (int64_t d = 0; d < shape.size && slot >= 0; ++d) {
      int64_t coordinate = coordinates[i * shape.size + d];
      if (coordinate >= shape[d])
        throw std::out_of_range("index " + std::to_string(coordinate) + " is outside dimension " + std::to_string(d) +
                                " of the stored records, of size " + std::to_string(shape[d]));
      slot = coordinate < 0 ? -1 : slot * shape[d] + coordinate;
    }
    slots[i] = slot;
  }
}

}  // namespace relive
