// Arithmetic over windows of steps, laid end to end.
#include "kernels/windows.hpp"

#include "bindings/array.hpp"

namespace relive {
namespace {

View borrow_reals(nb::handle array) {
  View view;
  bool single = borrow(array, view) && view.type == kFloat32;
  return borrow_dense(array, single ? kFloat32 : kFloat64);
}

// For padded windows of `n` slots laid end to end: the discounted sum of each one's real rewards,
// gamma to the power of their number, that number, and the window's last slot.
nb::tuple discount(nb::handle reward_array, nb::handle slot_array, nb::handle real_array, int64_t n, double gamma) {
  Slots slots(slot_array, INT64_MAX);
  View rewards = borrow_reals(reward_array), real = borrow_dense(real_array, kBool);
  if (n < 1 || slots.size() % n || real.shape.count() != slots.size() || rewards.shape.ndim < 1 ||
      rewards.shape.sizes[0] != slots.size())
    throw std::invalid_argument("expected a reward for each slot of whole windows");
  int64_t windows = slots.size() / n, width = windows ? rewards.shape.count() / slots.size() : 0;
  Shape shape = rewards.shape;
  shape.sizes[0] = windows;
  Output sums = new_tensor(rewards.type, shape), discounts = new_tensor(rewards.type, Shape(windows));
  Output steps = new_tensor(kInt64, Shape(windows)), last = new_tensor(kInt64, Shape(windows));
  for (int64_t window = 0; window < windows; ++window) {
    const char* first = real.data + window * n;
    steps.as<int64_t>()[window] = std::find(first, first + n, 0) - first;
    last.as<int64_t>()[window] = slots.values[window * n + n - 1];
  }
  with_real(rewards.type, [&](auto zero) {
    using Real = decltype(zero);
    sum_discounted(rewards.as<Real>(), steps.span<int64_t>(), n, width, gamma, sums.as<Real>());
    powers(gamma, steps.span<int64_t>(), discounts.as<Real>());
  });
  return nb::make_tuple(sums.tensor, discounts.tensor, steps.tensor, last.tensor);
}

// A copy of `flags` in which all those of each marked step are set.
nb::object either(nb::handle flag_array, nb::handle mark_array) {
  View flags = borrow_dense(flag_array, kBool), marks = borrow_dense(mark_array, kBool);
  int64_t steps = marks.shape.count(), width = steps ? flags.shape.count() / steps : 0;
  require(flags.shape.ndim >= 1 && flags.shape.sizes[0] == steps, "expected flags for each step");
  Output output = new_tensor(kBool, flags.shape);
  std::copy_n(flags.data, steps * width, output.data);
  set_marked(marks.span<char>(), width, output.data);
  return output.tensor;
}

nb::object repeated(nb::handle value_array, nb::handle start_array) {
  View values = borrow_reals(value_array), starts = borrow_dense(start_array, kBool);
  Output output = new_tensor(values.type, Shape(starts.shape.count()));
  with_real(values.type, [&](auto zero) {
    using Real = decltype(zero);
    repeat_over<Real>(values.span<Real>(), starts.span<char>(), output.as<Real>());
  });
  return output.tensor;
}

}  // namespace

void bind_windows(nb::module_& module) {
  module.def("discount", discount);
  module.def("either", either);
  module.def("repeat_over", repeated);
}

}  // namespace relive
