// A whole sample in one call, with the lock held. It gives what the general path in Python would,
// and declines whatever is out of the ordinary.
#include <nanobind/stl/optional.h>

#include "bindings/builder.hpp"
#include "bindings/episodes.hpp"
#include "bindings/references.hpp"
#include "bindings/table.hpp"
#include "kernels/returns.hpp"
#include "kernels/slots.hpp"
#include "kernels/trees.hpp"
#include "kernels/windows.hpp"

namespace relive {
namespace {

struct ReturnTensors {
  Output sums, discounts, steps, last;
};

// Whether `n_step_returns` can read the column in place. Cold pages are for a gather to ask for.
bool can_sum(const TensorTable& table, size_t column) {
  Type type = table.fields().at(column).type;
  return table.is_plain(column) && !table.is_on_disk() && (type == kFloat32 || type == kFloat64);
}

ReturnTensors n_step_returns(const Episodes& episodes, TensorTable& table, size_t column, SlotSpan anchors, int64_t n,
                             double gamma) {
  require(can_sum(table, column), "these rewards cannot be summed in place");
  const Field& field = table.fields()[column];
  Shape flat(anchors.size), shape = flat;
  for (int d = 0; d < field.shape.ndim; ++d) shape.push(field.shape.sizes[d]);
  ReturnTensors made{new_tensor(field.type, shape), new_tensor(field.type, flat), new_tensor(kInt64, flat),
                     new_tensor(kInt64, flat)};
  int64_t threads = anchors.size >= 2 * kAnchorsPerThread ? torch_threads() : 1;
  Column rewards = table.kernel().columns()[column];
  with_real(field.type, [&](auto zero) {
    using Real = decltype(zero);
    Returns<Real> returns{made.sums.as<Real>(), made.discounts.as<Real>(), made.steps.as<int64_t>(), made.last.as<int64_t>()};
    sum_returns(episodes, rewards, anchors, n, gamma, returns, threads);
  });
  return made;
}

// Draws and reads batches of one size. Each method that adds an output returns its number, for
// the layouts to name.
class Sampler {
 public:
  // `counts` starts with the numbers of batches and of records that were served.
  Sampler(nb::handle table, nb::handle ring, nb::handle counts, std::vector<int64_t> shape)
      : table_(table), ring_(ring), counts_(counts, 2) {
    require(!shape.empty(), "a batch needs a dimension");
    for (int64_t size : shape) lead_.push(size);
  }

  // Declines from when these words change.
  void guard(nb::handle words) {
    Words watched(words, 0);
    guards_.emplace_back(watched, std::vector<int64_t>(watched.begin(), watched.end()));
  }

  size_t by_priority(nb::handle tree, bool double_weights) {
    tree_ = Ref<SumTree>(tree);
    weight_type_ = double_weights ? kFloat64 : kFloat32;
    return weights_ = outputs_++;
  }

  // Whole slices of `steps`, of episodes that have that many.
  void in_slices(nb::handle episodes, int64_t steps) {
    require(steps > 0 && lead_.count() % steps == 0 && !n_step_, "expected whole slices");
    episodes_ = Ref<TensorEpisodes>(episodes);
    slice_steps_ = steps;
  }

  // The sums, the discounts and the numbers of steps.
  nb::tuple n_step(nb::handle episodes, size_t rewards, int64_t n, double gamma) {
    require(lead_.ndim == 1 && !slice_steps_ && can_sum(*table_, rewards), "cannot sum these rewards");
    episodes_ = Ref<TensorEpisodes>(episodes);
    n_step_ = {rewards, n, gamma, outputs_};
    outputs_ += 3;
    return nb::make_tuple(outputs_ - 3, outputs_ - 2, outputs_ - 1);
  }

  // A column, read at the slots or at the `last` of each one's n steps.
  size_t column(size_t column, bool last) {
    require(column < table_->fields().size() && (!last || n_step_), "there is no such column");
    reads_.push_back({column, last, outputs_});
    return outputs_++;
  }

  // A column of flags, or else one unset flag a record, with those at the slices' edges set too.
  size_t flags(std::optional<size_t> column, bool at_starts, bool at_ends) {
    require(slice_steps_, "only slices have edges");
    if (column) require(table_->is_plain(*column) && table_->fields()[*column].type == kBool, "expected flags");
    flags_.push_back({column, at_starts, at_ends, outputs_});
    return outputs_++;
  }

  size_t generations() { return generations_ ? generations_ : generations_ = outputs_++; }

  // The slots' coordinates side by side; and then each one by itself, under the next numbers.
  size_t coordinates(std::vector<int64_t> lane_shape) {
    lane_shape_ = std::move(lane_shape);
    coordinates_ = outputs_;
    outputs_ += 2 + lane_shape_.size();
    return coordinates_;
  }

  void lay_out(nb::handle data, nb::handle info) {
    data_.emplace(data);
    info_.emplace(info);
  }

  // The slots, the info, the ring's moment and the data. Takes no seed if it declines.
  nb::object draw(nb::handle next_seed) {
    if (!is_ready()) return nb::none();
    uint64_t seed = nb::cast<uint64_t>(checked(call_python(next_seed.ptr(), nullptr, 0)));
    std::vector<nb::object> values(outputs_);
    Output slot_tensor = new_tensor(kInt64, lead_);
    values[0] = slot_tensor.tensor;
    Span<int64_t> slots = slot_tensor.span<int64_t>();  // which nobody else has yet
    if (!select(seed, slots, values)) return nb::none();
    check_slots(slots, ring_->stored());
    if (generations_) {
      Output generations = new_tensor(kInt64, lead_);
      ring_->generations(slots, generations.as<int64_t>());
      values[generations_] = std::move(generations.tensor);
    }
    if (coordinates_) add_coordinates(slots, values);
    read(slots, values);
    const Counters& counters = ring_->counters();
    nb::object drawn = nb::make_tuple(values[0], info_->build(values),
                                      nb::make_tuple(counters.head, counters.edits, counters.clears), data_->build(values));
    counts_[0] += 1;
    counts_[1] += slots.size;
    return drawn;
  }

 private:
  static constexpr int64_t kWeighed = 16;

  struct Read {
    size_t column;
    bool last;
    size_t output;
  };
  struct Flags {
    std::optional<size_t> column;
    bool at_starts, at_ends;
    size_t output;
  };
  struct NStep {
    size_t rewards;
    int64_t n;
    double gamma;
    size_t first_output;
  };

  bool is_ready() const {
    if (!data_ || !ring_->stored() || (tree_ && !(tree_->total() > 0))) return false;
    // An edit through a view shows only in the records, which the general path compares.
    if (episodes_ && ring_->counters().viewed) return false;
    if (slice_steps_ && (episodes_->least() != slice_steps_ || !episodes_->count())) return false;
    return std::all_of(guards_.begin(), guards_.end(), [](const auto& guard) {
      return std::equal(guard.second.begin(), guard.second.end(), guard.first.begin());
    });
  }

  bool select(uint64_t seed, Span<int64_t> slots, std::vector<nb::object>& values) const {
    int64_t each = std::max<int64_t>(slice_steps_, 1);
    Span<int64_t> drawn(slots.data, slots.size / each);  // records, or else a start or a rank for each slice
    if (tree_) {
      tree_->draw(seed, drawn);
      Output weights = new_tensor(weight_type_, lead_);
      with_real(weight_type_, [&](auto zero) {
        auto* weight = weights.as<decltype(zero)>();
        // A few at a time, so that their stamps arrive during the arithmetic.
        for (int64_t first = 0; first < drawn.size; first += kWeighed) {
          SlotSpan some(drawn.data + first, std::min(kWeighed, drawn.size - first));
          ring_->prefetch_generations(some);
          tree_->weigh(some, weight + first);
        }
        for (int64_t i = drawn.size - 1; each > 1 && i >= 0; --i) std::fill_n(weight + i * each, each, +weight[i]);
      });
      values[weights_] = std::move(weights.tensor);
    } else {
      draw_uniform(slice_steps_ ? episodes_->count() : ring_->stored(), seed, drawn);
    }
    if (!slice_steps_) return true;
    std::vector<Slice> slices = tree_ ? episodes_->starting_at(drawn, each) : episodes_->draw(drawn, each, 0, each, seed);
    for (size_t i = 0; i < slices.size(); ++i) {
      if (slices[i].steps != each) return false;
      episodes_->walk(slices[i], slots.data + i * each);
    }
    return true;
  }

  void add_coordinates(SlotSpan slots, std::vector<nb::object>& values) const {
    int64_t dims = 1 + lane_shape_.size();
    Shape shape = lead_;
    shape.push(dims);
    Output together = new_tensor(kInt64, shape);
    std::vector<int64_t*> apart;
    for (int64_t d = 0; d < dims; ++d) {
      Output one = dims == 1 ? Output{values[0], reinterpret_cast<char*>(const_cast<int64_t*>(slots.data)), 0}
                             : new_tensor(kInt64, lead_);
      apart.push_back(one.as<int64_t>());
      values[coordinates_ + 1 + d] = std::move(one.tensor);
    }
    if (dims > 1) unravel(slots, lane_shape_, apart.data(), 1);
    for (int64_t d = 0; d < dims; ++d)
      for (int64_t i = 0; i < slots.size; ++i) together.as<int64_t>()[i * dims + d] = apart[d][i];
    values[coordinates_] = std::move(together.tensor);
  }

  void read(SlotSpan slots, std::vector<nb::object>& values) const {
    Output last{};
    if (n_step_) {
      ReturnTensors returns = n_step_returns(*episodes_, *table_, n_step_->rewards, slots, n_step_->n, n_step_->gamma);
      size_t output = n_step_->first_output;
      for (Output* made : {&returns.sums, &returns.discounts, &returns.steps}) values[output++] = std::move(made->tensor);
      last = std::move(returns.last);
    }
    table_->kernel();
    Gather gather(reads_.size() + flags_.size());
    for (const Read& read : reads_)
      values[read.output] = table_->add(gather, read.last ? last.span<const int64_t>() : slots, lead_, read.column).tensor;
    std::vector<Span<char>> marked;
    for (const Flags& flags : flags_) {
      Shape column = lead_;
      column.push(1);
      Output output = flags.column ? table_->add(gather, slots, lead_, *flags.column) : new_tensor(kBool, column);
      if (!flags.column) std::fill_n(output.data, output.bytes, 0);
      marked.push_back(output.span<char>());
      values[flags.output] = std::move(output.tensor);
    }
    table_->run(gather);
    for (size_t i = 0; i < flags_.size(); ++i)
      mark_edges(slots.size, slice_steps_, flags_[i].at_starts, flags_[i].at_ends, marked[i]);
  }

  Ref<TensorTable> table_;
  Ref<Ring> ring_;
  Ref<SumTree> tree_;
  Ref<TensorEpisodes> episodes_;
  Words counts_;
  std::vector<std::pair<Words, std::vector<int64_t>>> guards_;
  Shape lead_;
  Type weight_type_ = kFloat32;
  int64_t slice_steps_ = 0;
  std::optional<NStep> n_step_;
  std::vector<Read> reads_;
  std::vector<Flags> flags_;
  std::vector<int64_t> lane_shape_;
  size_t outputs_ = 1;  // the slots are number 0
  size_t weights_ = 0, generations_ = 0, coordinates_ = 0;
  std::optional<Builder> data_, info_;
};

}  // namespace

void bind_sampler(nb::module_& module) {
  module.def("can_sum", can_sum);
  module.def("n_step_returns", [](const TensorEpisodes& episodes, TensorTable& table, size_t column, nb::handle anchors,
                                  int64_t n, double gamma) {
    ReturnTensors made = n_step_returns(episodes, table, column, Slots(anchors), n, gamma);
    return nb::make_tuple(made.sums.tensor, made.discounts.tensor, made.steps.tensor, made.last.tensor);
  });
  nb::class_<Holder>(module, "Holder").def(nb::init<nb::type_object, nb::str, nb::dict, nb::dict>());
  nb::class_<Sampler>(module, "Sampler")
      .def(nb::init<nb::handle, nb::handle, nb::handle, std::vector<int64_t>>())
      .def("guard", &Sampler::guard)
      .def("by_priority", &Sampler::by_priority)
      .def("in_slices", &Sampler::in_slices)
      .def("n_step", &Sampler::n_step)
      .def("column", &Sampler::column)
      .def("flags", &Sampler::flags, nb::arg().none(), nb::arg(), nb::arg())
      .def("generations", &Sampler::generations)
      .def("coordinates", &Sampler::coordinates)
      .def("lay_out", &Sampler::lay_out)
      .def("draw", &Sampler::draw);
}

}  // namespace relive
