#include "kernels/variable.hpp"

#define XXH_INLINE_ALL
#include <xxhash/xxhash.h>

#include <cstring>

#include "kernels/copy.hpp"

namespace relive {

int64_t BlobCollector::add(Span<const char> bytes) {
  if (!bytes.size) return -1;
  blobs_.distinct.push_back({Blobs::kUnique, bytes, {}});
  return blobs_.distinct.size() - 1;
}

int64_t BlobCollector::add_once(Span<const char> bytes) {
  if (!bytes.size) return -1;
  uint64_t fingerprint = XXH3_64bits(bytes.data, bytes.size);
  for (auto [at, end] = met_.equal_range(fingerprint); at != end; ++at) {
    Span<const char> known = blobs_.distinct[at->second].source;
    if (known.size == bytes.size && !std::memcmp(known.data, bytes.data, bytes.size)) return at->second;
  }
  blobs_.distinct.push_back({fingerprint, bytes, {}});
  return met_.emplace(fingerprint, blobs_.distinct.size() - 1)->second;
}

std::vector<int64_t> offsets_of(const Heap& heap, Span<const Reference> values, int64_t item_bytes) {
  require(item_bytes > 0, "an item needs a byte");
  std::vector<int64_t> offsets(values.size + 1);
  for (int64_t i = 0; i < values.size; ++i) {
    Reference value = values[i];
    require(!value.bits || (heap.find(value) && value.length() % item_bytes == 0),
            "a record refers to a value that is not stored");
    offsets[i + 1] = offsets[i] + value.length() / item_bytes;
  }
  return offsets;
}

void pack_values(const Heap& heap, Span<const Reference> values, char* output) {
  const char* next = values.size ? heap.find(values[0]) : nullptr;
  for (int64_t i = 0; i < values.size; ++i) {
    const char* stored = std::exchange(next, i + 1 < values.size ? heap.find(values[i + 1]) : nullptr);
    if (stored) copy_cold(output, stored, values[i].length(), next ? next : stored);
    output += values[i].length();
  }
}

}  // namespace relive
