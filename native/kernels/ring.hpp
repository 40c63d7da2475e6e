// The layout of the ring's arrays, which `engine/ring.py` names.
#pragma once

#include <cstdint>

namespace relive {

struct Counters {
  int64_t head, written, touched, edits, clears, viewed, writer, many_writers;
  int64_t appended, next_head, next_written, next_writer, next_breaks;  // the write under way
};

// A row's stamp is its generation plus one, so that untouched memory means "never written". This
// bit says that the row does not continue the one before, because another writer appended it.
constexpr int64_t kBreak = int64_t{1} << 62;

// Many processors divide 32-bit numbers several times as fast as 64-bit ones.
inline int64_t quotient(int64_t number, int64_t divisor) {
  if (divisor == 1) return number;
  return (number | divisor) >> 32 ? number / divisor : static_cast<uint32_t>(number) / static_cast<uint32_t>(divisor);
}

}  // namespace relive
