// Discounted sums over windows of rewards.
#include "array.hpp"

namespace relive {
namespace {

template <class Real>
nb::tuple discount_as(const View& rewards, const Slots& slots, const char* real, int64_t n, double gamma) {
  int64_t windows = slots.size() / n, width = windows ? rewards.shape.count() / slots.size() : 0;
  Shape shape = rewards.shape;
  shape.sizes[0] = windows;
  Output sums = new_tensor(rewards.type, shape), discounts = new_tensor(rewards.type, Shape(windows));
  Output steps = new_tensor(kInt64, Shape(windows)), last = new_tensor(kInt64, Shape(windows));
  const Real* values = reinterpret_cast<const Real*>(rewards.data);
  for (int64_t window = 0, first = 0; window < windows; ++window, first += n) {
    int64_t taken = 0;
    double discount = 1;
    for (; taken < n && real[first + taken]; ++taken) discount *= gamma;
    for (int64_t entry = 0; entry < width; ++entry) {
      double sum = 0;
      for (int64_t k = taken - 1; k >= 0; --k) sum = values[(first + k) * width + entry] + gamma * sum;
      sums.as<Real>()[window * width + entry] = static_cast<Real>(sum);
    }
    discounts.as<Real>()[window] = static_cast<Real>(discount);
    steps.as<int64_t>()[window] = taken;
    last.as<int64_t>()[window] = slots.values[first + n - 1];
  }
  return nb::make_tuple(sums.tensor, discounts.tensor, steps.tensor, last.tensor);
}

// For padded windows of `n` slots laid end to end: the discounted sum of each one's real rewards,
// gamma to the power of their number, that number, and the window's last slot.
nb::tuple discount(nb::handle reward_array, nb::handle slot_array, nb::handle real_array, int64_t n, double gamma) {
  Slots slots(slot_array, INT64_MAX);
  View rewards, real = borrow_dense(real_array, kBool);
  bool single = borrow(reward_array, rewards) && rewards.type == kFloat32;
  rewards = borrow_dense(reward_array, single ? kFloat32 : kFloat64);
  if (n < 1 || slots.size() % n || real.shape.count() != slots.size() || rewards.shape.ndim < 1 ||
      rewards.shape.sizes[0] != slots.size())
    throw std::invalid_argument("expected a reward for each slot of whole windows");
  return (single ? discount_as<float> : discount_as<double>)(rewards, slots, real.data, n, gamma);
}

}  // namespace

void bind_returns(nb::module_& module) { module.def("discount", discount); }

}  // namespace relive
