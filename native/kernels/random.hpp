// Expands one seed, drawn from a torch generator, into a batch of random numbers (SplitMix64).
#pragma once

#include <cstdint>

namespace relive {

inline uint64_t mix(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t bits() { return mix(state_ += 0x9e3779b97f4a7c15); }
  // Biased by at most limit / 2^64.
  int64_t below(int64_t limit) { return static_cast<int64_t>((static_cast<__uint128_t>(bits()) * limit) >> 64); }
  double fraction() { return static_cast<double>(bits() >> 11) * 0x1p-53; }

 private:
  uint64_t state_;
};

}  // namespace relive
