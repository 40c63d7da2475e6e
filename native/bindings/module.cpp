// relive._native: loops and the lock. `src/relive/_native.pyi` lists what it offers.
#include "bindings/array.hpp"

namespace relive {
void bind_allocator(nb::module_&);
void bind_appender(nb::module_&);
void bind_episodes(nb::module_&);
void bind_heap(nb::module_&);
void bind_interrupts(nb::module_&);
void bind_ledger(nb::module_&);
void bind_lock(nb::module_&);
void bind_memory(nb::module_&);
void bind_pixels(nb::module_&);
void bind_replicas(nb::module_&);
void bind_sampler(nb::module_&);
void bind_slots(nb::module_&);
void bind_table(nb::module_&);
void bind_trees(nb::module_&);
void bind_variable(nb::module_&);
void bind_windows(nb::module_&);
}  // namespace relive

NB_MODULE(_native, module) {
  nanobind::set_leak_warnings(false);  // buffers held by daemon threads outlive the module
  relive::find_array_types();
  relive::bind_table(module);  // first, since others derive from its classes
  relive::bind_allocator(module);
  relive::bind_appender(module);
  relive::bind_episodes(module);
  relive::bind_heap(module);
  relive::bind_interrupts(module);
  relive::bind_ledger(module);
  relive::bind_lock(module);
  relive::bind_memory(module);
  relive::bind_pixels(module);
  relive::bind_replicas(module);
  relive::bind_sampler(module);
  relive::bind_slots(module);
  relive::bind_trees(module);
  relive::bind_variable(module);
  relive::bind_windows(module);
}
