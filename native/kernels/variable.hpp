// Values of varying length: telling the repeated ones of a write, and laying a batch end to end.
#pragma once

#include <unordered_map>

#include "kernels/heap.hpp"

namespace relive {

// Fills `Blobs` with borrowed values. Each call gives the value's choice.
class BlobCollector {
 public:
  explicit BlobCollector(Blobs& blobs) : blobs_(blobs) {}

  int64_t add(Span<const char> bytes);
  // For a value that may recur, in this write or in a later one.
  int64_t add_once(Span<const char> bytes);

 private:
  Blobs& blobs_;
  std::unordered_multimap<uint64_t, int64_t> met_;
};

// Where each value starts once they lie end to end, in items of `item_bytes`, and then their total.
std::vector<int64_t> offsets_of(const Heap& heap, Span<const Reference> values, int64_t item_bytes);

// Copies values whose `offsets_of` were found.
void pack_values(const Heap& heap, Span<const Reference> values, char* output);

}  // namespace relive
