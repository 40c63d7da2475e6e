#include "kernels/heap.hpp"

#include <algorithm>
#include <cstring>
#include <functional>

namespace relive {

Heap::Heap(Span<int64_t> words, Span<uint32_t> counts, std::vector<Span<char>> chunks, int64_t line,
           Span<uint64_t> recent)
    : words_(reinterpret_cast<Words*>(words.data)), counts_(counts), chunks_(std::move(chunks)), line_(line),
      recent_(recent) {
  bool fits = line > 0 && words.bytes() == sizeof(Words) && recent.size >= 4 && recent.size % 4 == 0;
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

void Heap::count(Reference value, int change) {
  if (!value.bits) return;
  require(find(value), "a record refers to a frame or a value that is not stored");
  int64_t end = lines_to(value.offset() + value.length());
  words_->end = std::max(words_->end, end);
  for (int64_t line = value.offset() / line_; line < end; ++line) {
    words_->used -= counts_[line] != 0;
    words_->used += (counts_[line] += change) != 0;
  }
}

void Heap::reset() {
  words_->end = std::clamp<int64_t>(words_->end, 0, counts_.size);
  std::fill_n(counts_.data, words_->end, 0);
  words_->used = words_->cursor = words_->since_wrap = 0;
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
  count(value, 1);
  if (value.bits) std::memcpy(find(value), bytes.data, bytes.size);
  return value;
}

// Only bytes that nothing can overwrite once they are counted: in lines that are taken, and not in
// the rest of the cursor's line.
Reference Heap::find_equal(const Blobs::Blob& blob) const {
  Span<const char> bytes = blob.bytes();
  for (Reference value : recall(blob.fingerprint)) {
    const char* stored = find(value);
    int64_t cursor = words_->cursor, end = value.offset() + value.length();
    if (!stored || value.length() != bytes.size || (end > cursor && value.offset() < lines_to(cursor) * line_)) continue;
    bool taken = !std::count(counts_.data + value.offset() / line_, counts_.data + lines_to(end), 0u);
    if (taken && !std::memcmp(stored, bytes.data, bytes.size)) return value;
  }
  return {};
}

int64_t Heap::store(const Blobs& blobs, bool cannot_grow, Reference* references) {
  std::vector<Reference> held;
  int64_t new_bytes = 0;
  for (const Blobs::Blob& blob : blobs.distinct) {
    count(held.emplace_back(find_equal(blob)), 1);
    new_bytes += held.back().bits ? 0 : blob.bytes().size;
  }
  bool fits = true;
  for (size_t n = 0; n < held.size() && fits; ++n)
    if (!held[n].bits) fits = (held[n] = add(blobs.distinct[n].bytes(), cannot_grow)).bits;
  for (size_t i = 0; i < blobs.choices.size() && fits; ++i) {
    int64_t n = blobs.choices[i];
    count(references[i] = n < 0 ? Reference{} : held[n], 1);
    if (n >= 0) remember(blobs.distinct[n].fingerprint, held[n]);
  }
  for (Reference value : held) count(value, -1);
  return fits ? 0 : new_bytes;
}

}  // namespace relive
