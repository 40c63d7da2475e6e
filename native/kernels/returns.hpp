// N-step returns, straight from the stored rewards.
#pragma once

#include "kernels/episodes.hpp"
#include "kernels/gather.hpp"
#include "kernels/parallel.hpp"

namespace relive {

// For each anchor, over the next `n` steps of its episode or as many as are stored.
template <class Real>
struct Returns {
  Real* sums;       // of the discounted rewards, as wide as one reward
  Real* discounts;  // gamma to the power of `steps`
  int64_t* steps;
  int64_t* last;  // the slot of the last step
};

constexpr int64_t kAnchorsPerThread = 8192;

// Adds in the same order as `sum_discounted`, so that both give the same bits.
template <class Real>
void sum_returns(const Episodes& episodes, const Column& rewards, SlotSpan anchors, int64_t n, double gamma,
                 Returns<Real> returns, int64_t threads) {
  constexpr int64_t kAhead = 8, kHintedSteps = 8, kAnchorsPerTask = 1024;
  require(n >= 1 && rewards.capacity == episodes.capacity(), "expected a step, and a reward for each slot");
  episodes.stored(anchors);
  int64_t hinted = std::min({n, kHintedSteps, episodes.rows()}), width = rewards.bytes / sizeof(Real);
  int64_t tasks = (anchors.size + kAnchorsPerTask - 1) / kAnchorsPerTask;
  parallel_for(tasks, std::min(threads, anchors.size / kAnchorsPerThread), [&, rewards, returns](int64_t task) {
    int64_t begin = task * kAnchorsPerTask, end = std::min(anchors.size, begin + kAnchorsPerTask);
    for (int64_t i = begin - kAhead; i < end; ++i) {
      if (i + kAhead < end) {
        int64_t coming = anchors[i + kAhead];
        episodes.prefetch(coming);
        for (int64_t k = 0; k < hinted; ++k) __builtin_prefetch(rewards.base + episodes.moved(coming, k) * rewards.stride);
      }
      if (i < begin) continue;
      int64_t anchor = anchors[i], steps = std::min(n, episodes.steps_from(anchor));
      for (int64_t entry = 0; entry < width; ++entry) {
        double sum = 0;
        for (int64_t k = steps - 1; k >= 0; --k) {
          Real reward;
          std::memcpy(&reward, rewards.base + episodes.moved(anchor, k) * rewards.stride + entry * sizeof(Real), sizeof(Real));
          sum = reward + gamma * sum;
        }
        returns.sums[i * width + entry] = static_cast<Real>(sum);
      }
      double discount = 1;
      for (int64_t k = 0; k < steps; ++k) discount *= gamma;
      returns.discounts[i] = static_cast<Real>(discount);
      returns.steps[i] = steps;
      returns.last[i] = episodes.moved(anchor, steps - 1);
    }
  });
}

}  // namespace relive
