// `_native.Episodes`: the index, and the stored tensors that hold the ids and end flags.
#pragma once

#include <nanobind/stl/vector.h>

#include "bindings/array.hpp"
#include "kernels/episodes.hpp"

namespace relive {

class TensorEpisodes : public Episodes {
 public:
  TensorEpisodes(nb::handle lengths, nb::handle words, nb::handle ages, nb::handle counters, nb::handle stamps,
                 int64_t lanes, nb::list ids, nb::list ends, std::vector<int64_t> groups);

  // Looked up each time, since torch may move a tensor that the user owns.
  Boundaries boundaries() const;

 private:
  nb::tuple arrays_;
  nb::list ids_, ends_;
  std::vector<int64_t> groups_;
};

}  // namespace relive

NB_MAKE_OPAQUE(std::vector<relive::Slice>)
