#include "kernels/heap.hpp"

#include <algorithm>
#include <cstring>
#include <functional>

namespace relive {

Heap::Heap(Span<int64_t> words, Span<uint32_t> counts, std::vector<Span<char>> chunks, int64_t line,
           Span<uint64_t> recent, bool of_chains)
    : words_(reinterpret_cast<Words*>(words.data)),
      block_(words.bytes() > int64_t(sizeof(Words)) ? reinterpret_cast<Reference*>(words_ + 1) : nullptr), counts_(counts),
      chunks_(std::move(chunks)), line_(line), recent_(recent), of_chains_(of_chains) {
  bool fits = line > 0 && words.bytes() >= int64_t(sizeof(Words)) && recent.size >= 4 && recent.size % 4 == 0;
  for (Span<char> chunk : chunks_) {
    starts_.push_back(starts_.back() + chunk.size);
    fits = fits && chunk.size % line == 0;
  }
  require(fits && starts_.back() / line == counts.size && !(starts_.back() >> (64 - Reference::kLengthBits)),
          "the heap's arrays have the wrong size");
}

size_t Heap::chunk_at(uint64_t offset) const {
  return std::upper_bound(starts_.begin(), starts_.end(), offset, std::less<uint64_t>()) - starts_.begin() - 1;
}

char* Heap::find(Reference value) const {
  size_t chunk = chunk_at(value.offset());
  if (chunk == chunks_.size() || !value.length() || value.offset() + value.length() > starts_[chunk + 1]) return nullptr;
  return chunks_[chunk].data + (value.offset() - starts_[chunk]);
}

std::array<Reference, 2> Heap::recall(uint64_t fingerprint) const {
  const volatile uint64_t* set = set_of(fingerprint);  // read once, as the lock may not be held
  return {Reference{set[0] == fingerprint ? set[1] : 0}, Reference{set[2] == fingerprint ? set[3] : 0}};
}

void Heap::remember(uint64_t fingerprint, Reference value) {
  uint64_t* set = set_of(fingerprint);
  if (set[0] != fingerprint) set[2] = set[0], set[3] = set[1];
  set[0] = fingerprint, set[1] = value.bits;
}

std::vector<std::pair<Reference, Span<const char>>> Heap::chain(Reference last) const {
  std::vector<std::pair<Reference, Span<const char>>> parts;
  constexpr int64_t kLink = sizeof(Reference);
  while (last.bits) {
    const char* stored = find(last);
    require(stored && last.length() >= kLink && parts.size() < kLongestChain,
            "a record refers to a frame or a value that is not stored");
    parts.push_back({last, {stored + kLink, last.length() - kLink}});
    std::memcpy(&last.bits, stored, kLink);
  }
  std::reverse(parts.begin(), parts.end());
  return parts;
}

void Heap::count(Reference value, int change) {
  if (!of_chains_) return count_one(value, change);
  for (const auto& part : chain(value)) count_one(part.first, change);
}

void Heap::count_one(Reference value, int change) {
  if (!value.bits) return;
  require(find(value), "a record refers to a frame or a value that is not stored");
  int64_t end = lines_to(value.offset() + value.length());
  words_->end = std::max(words_->end, end);
  int32_t taken = 0;  // a local, so that the compiler vectorises the loop
  for (uint32_t *count = counts_.data + value.offset() / line_, *last = counts_.data + end; count < last; ++count) {
    taken -= *count != 0;
    taken += (*count += change) != 0;
  }
  words_->used += taken;
}

void Heap::reset() {
  words_->end = std::clamp<int64_t>(words_->end, 0, counts_.size);
  std::fill_n(counts_.data, words_->end, 0);
  words_->used = words_->cursor = words_->since_wrap = 0;
  if (block_ && !find(*block_)) *block_ = {};
  if (block_) count(*block_, 1);
}

Reference Heap::allocate(int64_t length, bool cannot_grow) {
  Words& w = *words_;
  auto is_taken = [](uint32_t count) { return count != 0; };
  for (bool wrapped = false;;) {
    size_t chunk = chunk_at(w.cursor);
    int64_t first = lines_to(w.cursor), last = lines_to(w.cursor + length), slack = w.end / kSlack;
    bool worth_a_lap = w.end - w.used > slack + length / line_ && w.since_wrap >= slack * line_;
    if (!wrapped && ((last > w.end && worth_a_lap) || (chunk == chunks_.size() && cannot_grow))) {
      wrapped = true;
      w.cursor = w.since_wrap = 0;
    } else if (chunk == chunks_.size()) {
      return {};
    } else if (w.cursor + length > starts_[chunk + 1]) {
      w.cursor = starts_[chunk + 1];
    } else if (uint32_t* taken = std::find_if(counts_.data + first, counts_.data + last, is_taken);
               taken != counts_.data + last) {
      w.cursor = (std::find(taken, counts_.end(), 0u) - counts_.data) * line_;
    } else {
      w.cursor += length;
      w.since_wrap += length;
      return Reference::to(w.cursor - length, length);
    }
  }
}

Reference Heap::add(Span<const char> bytes, bool cannot_grow) {
  require(bytes.size > 0 && !(bytes.size >> Reference::kLengthBits), "a value on the heap has from 1 byte to 16 MB");
  Reference value = allocate(bytes.size, cannot_grow);
  count_one(value, 1);
  if (value.bits) std::memcpy(find(value), bytes.data, bytes.size);
  return value;
}

void Heap::set_block(Reference block) {
  count(block, 1);
  count(std::exchange(*block_, block), -1);
}

Reference Heap::add_to_block(Span<const char> bytes, bool cannot_grow) {
  int64_t size = std::min(starts_.back() / kBlocks, kLargestBlock);
  if (bytes.size > size / 4) return add(bytes, cannot_grow);
  if (bytes.size >= block_->length() || !find(*block_)) set_block(allocate(size, cannot_grow));
  if (!block_->bits) return {};
  Reference value = Reference::to(block_->offset(), bytes.size);
  count(value, 1);
  set_block(Reference::to(block_->offset() + bytes.size, block_->length() - bytes.size));
  std::memcpy(find(value), bytes.data, bytes.size);
  return value;
}

// Only bytes that nothing can overwrite once they are counted: in lines that are taken, and not in
// the rest of the cursor's line or of the block.
bool Heap::keeps(Reference value, Span<const char> bytes) const {
  const char* stored = find(value);
  int64_t cursor = words_->cursor, end = value.offset() + value.length();
  if (!stored || value.length() != bytes.size || (end > cursor && value.offset() < lines_to(cursor) * line_)) return false;
  if (block_ && end > block_->offset() && value.offset() < block_->offset() + block_->length()) return false;
  bool taken = !std::count(counts_.data + value.offset() / line_, counts_.data + lines_to(end), 0u);
  return taken && !std::memcmp(stored, bytes.data, bytes.size);
}

Reference Heap::find_equal(const Blobs::Blob& blob) const {
  if (blob.fingerprint == Blobs::kUnique) return {};
  for (Reference value : recall(blob.fingerprint))
    if (keeps(value, blob.bytes())) return value;
  return {};
}

bool Heap::store_chain(const std::vector<Span<const char>>& parts, bool cannot_grow, Reference* references) {
  require(of_chains_ && parts.size() <= kLongestChain, "not a chain for this heap");
  Reference last;
  std::string value;
  for (size_t n = 0; n < parts.size(); ++n) {
    value.assign(reinterpret_cast<const char*>(&last.bits), sizeof last.bits).append(parts[n].data, parts[n].size);
    if (keeps(references[n], value)) {
      count_one(references[n], 1);
    } else if (!(references[n] = add(value, cannot_grow)).bits) {
      count(last, -1);
      return false;
    }
    last = references[n];
  }
  return true;
}

int64_t Heap::store(const Blobs& blobs, bool cannot_grow, Reference* references) {
  std::vector<Reference> held;
  int64_t new_bytes = 0;
  for (const Blobs::Blob& blob : blobs.distinct) {
    count(held.emplace_back(find_equal(blob)), 1);
    new_bytes += held.back().bits ? 0 : blob.bytes().size;
  }
  bool fits = true, uses_block = block_ && new_bytes <= starts_.back() / 4;
  if (block_ && !uses_block) set_block({});  // such a write may need every line
  for (size_t n = 0; n < held.size() && fits; ++n) {
    if (held[n].bits) continue;
    const Blobs::Blob& blob = blobs.distinct[n];
    bool may_recur = uses_block && blob.fingerprint != Blobs::kUnique;
    fits = (held[n] = may_recur ? add_to_block(blob.bytes(), cannot_grow) : add(blob.bytes(), cannot_grow)).bits;
  }
  std::vector<bool> is_chosen(held.size());  // its first choice takes over the count that it has
  for (size_t i = 0; i < blobs.choices.size() && fits; ++i) {
    int64_t n = blobs.choices[i];
    references[i] = n < 0 ? Reference{} : held[n];
    if (n < 0) continue;
    if (is_chosen[n]) count(held[n], 1);
    is_chosen[n] = true;
    if (blobs.distinct[n].fingerprint != Blobs::kUnique) remember(blobs.distinct[n].fingerprint, held[n]);
  }
  for (size_t n = 0; n < held.size(); ++n)
    if (!is_chosen[n]) count(held[n], -1);
  return fits ? 0 : new_bytes;
}

}  // namespace relive
