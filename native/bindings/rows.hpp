// Columns, and the rows that are about to be copied into them.
#pragma once

#include <algorithm>
#include <cstring>

#include "bindings/array.hpp"

namespace relive {

struct Column {
  nb::object tensor;  // [slots, *shape], each record's values dense
  bool optional;
  Type type;
  Shape shape;
  int64_t bytes;  // of one record
  char* base;
  int64_t stride;
};

// Where one field's new values lie: record (step, lane) is at data + step and lane strides.
struct Source {
  enum Mode : int64_t { kZero, kKeep, kCopy } mode = kZero;
  nb::object owner;
  const char* data = nullptr;
  int64_t step_stride = 0, lane_stride = 0;
  alignas(8) char scalar[8];  // the value, when it came as a Python number
};

struct Rows {
  int64_t steps = -1, lanes = 1;
  std::vector<Source> sources;  // one per column; never resized, as `data` may point inside
  uint64_t table;               // the table whose columns these were checked against

  Rows(size_t columns, uint64_t table) : sources(columns), table(table) {}
  Rows(const Rows&) = delete;
  Rows(Rows&&) = default;
  int64_t records() const { return steps * lanes; }
};

// Calls `loop` with a function that copies `bytes` bytes. Small records dominate, and two
// overlapping moves of a fixed width beat a call to memcpy several times over.
template <int64_t kBytes = 1, class Loop>
void with_copier(int64_t bytes, Loop&& loop) {
  if constexpr (kBytes > 128) {
    loop([bytes](char* to, const char* from) { std::memcpy(to, from, bytes); });
  } else if (constexpr int64_t kTail = std::min<int64_t>(kBytes, 16); bytes >= kBytes + kTail) {
    with_copier<kBytes + kTail>(bytes, loop);
  } else if (bytes == kBytes) {
    loop([](char* to, const char* from) { std::memcpy(to, from, kBytes); });
  } else if (bytes > 0) {
    loop([tail = bytes - kTail](char* to, const char* from) {
      std::memcpy(to, from, kBytes);
      std::memcpy(to + tail, from + tail, kTail);
    });
  }
}

}  // namespace relive
