#include "kernels/links.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

namespace relive {
namespace {

constexpr int64_t kAhead = 32;  // records whose links are fetched before they are needed
constexpr int32_t kToCopy = -2;

}  // namespace

Links::Links(Heap heap, Column values, Column links, int64_t lanes)
    : heap_(std::move(heap)), values_(values), links_(links), lanes_(lanes), capacity_(values.capacity),
      bytes_(values.bytes), zeros_(values.bytes) {
  require(links.capacity == capacity_ && links.bytes == sizeof(int32_t) && heap_.line() == bytes_ && lanes > 0 &&
              capacity_ % lanes == 0 && !(bytes_ >> Reference::kLengthBits),
          "the links do not fit their values");
}

Reference Links::reference(int32_t link, int64_t line) {
  require(link >= kFollowing, "a record refers to a value that is not stored");
  return link > 0 ? Reference::to((link - 1) * line, line) : Reference{};
}

const char* Links::copy_of(int32_t link) const {
  const char* copy = link ? heap_.find(reference(link, bytes_)) : zeros_.data();
  require(copy, "a record refers to a value that is not stored");
  return copy;
}

int32_t Links::add_copy(const char* value, bool cannot_grow) {
  Reference copy = heap_.add({value, bytes_}, cannot_grow);
  require(copy.offset() / bytes_ < std::numeric_limits<int32_t>::max(), "too many next values differ from their following");
  return copy.bits ? int32_t(copy.offset() / bytes_ + 1) : 0;
}

void Links::locate(SlotSpan slots, const char** rows) const {
  check_slots(slots, capacity_);
  for (int64_t i = 0; i < slots.size; ++i) {
    __builtin_prefetch(link_at(slots[std::min(i + kAhead, slots.size - 1)]));
    int32_t link = __atomic_load_n(link_at(slots[i]), __ATOMIC_ACQUIRE);
    rows[i] = link == kFollowing ? value_at(following(slots[i])) : copy_of(link);
  }
}

int64_t Links::detach(SlotSpan slots, const char* values, bool relinks, bool cannot_grow) {
  check_slots(slots, capacity_, /*skipped=*/true);
  int64_t needed = 0;
  for (int64_t i = 0; i < slots.size; ++i) {
    if (slots[i] < 0) continue;
    int64_t earlier = before(slots[i]);
    if ((relinks && i >= lanes_ && slots[i - lanes_] == earlier) || *link_at(earlier) != kFollowing) continue;
    if (values && !std::memcmp(values + i * bytes_, value_at(slots[i]), bytes_)) continue;
    if (int32_t copy = needed ? 0 : add_copy(value_at(slots[i]), cannot_grow))
      __atomic_store_n(link_at(earlier), copy, __ATOMIC_RELEASE);
    else
      needed += bytes_;
  }
  return needed;
}

int64_t Links::link(SlotSpan slots, const char* values, const char* nexts, int64_t stored, bool cannot_grow,
                    int32_t* links) {
  check_slots(slots, capacity_, /*skipped=*/true);
  int64_t copies = 0;
  for (int64_t i = 0; i < slots.size; ++i) {
    links[i] = 0;
    if (slots[i] < 0) continue;
    int64_t later = following(slots[i]);
    const char* value = !values && later < stored ? value_at(later) : nullptr;
    if (values && i + lanes_ < slots.size && slots[i + lanes_] == later) value = values + (i + lanes_) * bytes_;
    links[i] = value && !std::memcmp(value, nexts + i * bytes_, bytes_) ? kFollowing : kToCopy;
    copies += links[i] == kToCopy;
  }
  for (int64_t i = 0; i < slots.size; ++i) {
    if (links[i] != kToCopy || (links[i] = add_copy(nexts + i * bytes_, cannot_grow))) continue;
    while (i--) heap_.count(reference(links[i], bytes_), -1);
    return copies * bytes_;
  }
  return 0;
}

void Links::share(SlotSpan slots, int64_t stored) {
  check_slots(slots, capacity_, /*skipped=*/true);
  for (int64_t written : slots) {
    if (written < 0) continue;
    for (int64_t slot : {before(written), written}) {
      int32_t link = *link_at(slot);
      if (link <= 0 || following(slot) >= stored || std::memcmp(copy_of(link), value_at(following(slot)), bytes_)) continue;
      __atomic_store_n(link_at(slot), kFollowing, __ATOMIC_RELEASE);
      heap_.count(reference(link, bytes_), -1);
    }
  }
}

}  // namespace relive
