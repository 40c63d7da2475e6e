// What every kernel takes: borrowed arrays, and slots that it checks.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

namespace relive {

template <class T>
struct Span {
  T* data = nullptr;
  int64_t size = 0;

  Span() = default;
  Span(T* data, int64_t size) : data(data), size(size) {}
  template <class Vector, class = decltype(static_cast<T*>(std::declval<Vector&>().data()))>
  Span(Vector& vector) : data(vector.data()), size(static_cast<int64_t>(vector.size())) {}
  template <class U, class = std::enable_if_t<std::is_same_v<const U, T>>>
  Span(Span<U> other) : data(other.data), size(other.size) {}

  T& operator[](int64_t i) const { return data[i]; }
  T* begin() const { return data; }
  T* end() const { return data + size; }
  int64_t bytes() const { return size * static_cast<int64_t>(sizeof(T)); }
};

// Nobody else may change these while a kernel runs, or its checks would be void.
using SlotSpan = Span<const int64_t>;

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

// Throws for a slot at or past `limit`, or a negative one unless those are `skipped`.
inline void check_slots(SlotSpan slots, int64_t limit, bool skipped = false) {
  int64_t signs = 0;  // a pass without branches, which the compiler vectorises
  for (int64_t slot : slots) signs |= (skipped ? 0 : slot) | (~slot & static_cast<int64_t>(uint64_t(limit) - 1 - slot));
  if (signs >= 0) return;
  for (int64_t slot : slots)
    if (slot >= limit || (slot < 0 && !skipped))
      throw std::out_of_range("index " + std::to_string(slot) + " is outside the " + std::to_string(limit) +
                              " stored records");
}

}  // namespace relive
