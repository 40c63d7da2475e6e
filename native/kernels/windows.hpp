// Arithmetic over windows of steps, laid end to end.
#pragma once

#include <algorithm>

#include "kernels/span.hpp"

namespace relive {

// For windows of `n` steps, of which the first `taken` count: the discounted sums of their
// rewards, which are `width` numbers a step.
template <class Real>
void sum_discounted(const Real* rewards, Span<const int64_t> taken, int64_t n, int64_t width, double gamma, Real* sums) {
  for (int64_t window = 0; window < taken.size; ++window) {
    for (int64_t entry = 0; entry < width; ++entry) {
      double sum = 0;
      for (int64_t k = std::min(taken[window], n) - 1; k >= 0; --k)
        sum = rewards[(window * n + k) * width + entry] + gamma * sum;
      sums[window * width + entry] = static_cast<Real>(sum);
    }
  }
}

template <class Real>
void powers(double gamma, Span<const int64_t> exponents, Real* results) {
  for (int64_t i = 0; i < exponents.size; ++i) {
    double power = 1;
    for (int64_t k = 0; k < exponents[i]; ++k) power *= gamma;
    results[i] = static_cast<Real>(power);
  }
}

// Sets all `width` flags of each marked step.
inline void set_marked(Span<const char> marks, int64_t width, char* flags) {
  for (int64_t step = 0; step < marks.size; ++step)
    if (marks[step]) std::fill_n(flags + step * width, width, 1);
}

// The same for the first or last of every `steps` records, of which `flags` holds `records`.
inline void mark_edges(int64_t records, int64_t steps, bool starts, bool ends, Span<char> flags) {
  int64_t width = records ? flags.size / records : 0;
  for (int64_t first = 0; first + steps <= records; first += steps) {
    if (starts) std::fill_n(flags.data + first * width, width, 1);
    if (ends) std::fill_n(flags.data + (first + steps - 1) * width, width, 1);
  }
}

// Each window's value, once for each of its steps. `starts` marks their first steps.
template <class Real>
void repeat_over(Span<const Real> values, Span<const char> starts, Real* repeated) {
  for (int64_t step = 0, window = -1; step < starts.size; ++step) {
    window += starts[step] != 0;
    require(window >= 0 && window < values.size, "expected a value for each window");
    repeated[step] = values[window];
  }
}

}  // namespace relive
