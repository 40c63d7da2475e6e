// A heap, and the values of a write, with the Python objects that they point into.
#pragma once

#include "bindings/paging.hpp"
#include "kernels/heap.hpp"

namespace relive {

struct OwnedHeap {
  Heap heap;
  Pager pager;
  nb::object arrays;
};

struct OwnedBlobs {
  Blobs blobs;
  nb::object arrays;
  int64_t bytes = 0;  // of the distinct sources
};

}  // namespace relive
