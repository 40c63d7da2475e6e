// Keeps a record's next value only where it differs from the following record's value, which is
// the one a row later in the same lane. In its place a record holds a link: kFollowing, 0 for
// zeros, or one more than the number of a line of the heap.
//
// Outside a write's own rows, a link only ever changes to another that gives the same bytes, in one
// store. So a kill at any point can leave only the heap's counts wrong.
#pragma once

#include "kernels/gather.hpp"
#include "kernels/heap.hpp"

namespace relive {

class Links : public Indirection {
 public:
  static constexpr int32_t kFollowing = -1;

  // A line of the heap holds one value.
  Links(Heap heap, Column values, Column links, int64_t lanes);

  static Reference reference(int32_t link, int64_t line);

  void locate(SlotSpan slots, const char** rows) const override;

  // The next two come before a write to `slots`, which are distinct or negative. They return 0, or
  // if the heap has no room, the bytes that they need.

  // Copies to the heap the values that are about to become `values` (unknown, if null), where the
  // record before links to them. Not for a record that the write gives a new link, if it `relinks`.
  int64_t detach(SlotSpan slots, const char* values, bool relinks, bool cannot_grow);
  // Sets the `links` to write for `nexts`, each counted once. `values` is null if they stay.
  int64_t link(SlotSpan slots, const char* values, const char* nexts, int64_t stored, bool cannot_grow, int32_t* links);

  // After a write: frees the copies, in `slots` and the records before, that equal what follows.
  void share(SlotSpan slots, int64_t stored);

 private:
  int64_t following(int64_t slot) const { return slot + lanes_ - (slot + lanes_ < capacity_ ? 0 : capacity_); }
  int64_t before(int64_t slot) const { return slot - lanes_ + (slot < lanes_ ? capacity_ : 0); }
  const char* value_at(int64_t slot) const { return values_.base + slot * values_.stride; }
  int32_t* link_at(int64_t slot) const { return reinterpret_cast<int32_t*>(links_.base + slot * links_.stride); }
  const char* copy_of(int32_t link) const;
  int32_t add_copy(const char* value, bool cannot_grow);  // 0 if there is no room

  Heap heap_;
  Column values_, links_;
  int64_t lanes_, capacity_, bytes_;
  std::vector<char> zeros_;
};

}  // namespace relive
