// Arithmetic over windows of steps, laid end to end.
#include <algorithm>

#include "bindings/array.hpp"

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

// A copy of `flags` in which all those of each marked step are set.
nb::object either(nb::handle flag_array, nb::handle mark_array) {
  View flags = borrow_dense(flag_array, kBool), marks = borrow_dense(mark_array, kBool);
  int64_t steps = marks.shape.count(), width = steps ? flags.shape.count() / steps : 0;
  if (flags.shape.ndim < 1 || flags.shape.sizes[0] != steps) throw std::invalid_argument("expected flags for each step");
  Output output = new_tensor(kBool, flags.shape);
  std::copy_n(flags.data, steps * width, output.data);
  for (int64_t step = 0; step < steps; ++step)
    if (marks.data[step]) std::fill_n(output.data + step * width, width, 1);
  return output.tensor;
}

// Each window's value, once for each of its steps. `starts` marks their first steps.
nb::object repeat_over(nb::handle value_array, nb::handle start_array) {
  View values, starts = borrow_dense(start_array, kBool);
  bool single = borrow(value_array, values) && values.type == kFloat32;
  values = borrow_dense(value_array, single ? kFloat32 : kFloat64);
  int64_t steps = starts.shape.count(), windows = values.shape.count();
  Output output = new_tensor(values.type, Shape(steps));
  for (int64_t step = 0, window = -1; step < steps; ++step) {
    window += starts.data[step] != 0;
    if (window < 0 || window >= windows) throw std::invalid_argument("expected a value for each window");
    if (single) output.as<float>()[step] = values.as<float>()[window];
    else output.as<double>()[step] = values.as<double>()[window];
  }
  return output.tensor;
}

}  // namespace

void bind_windows(nb::module_& module) {
  module.def("discount", discount);
  module.def("either", either);
  module.def("repeat_over", repeat_over);
}

}  // namespace relive
