// Copying scattered records into a batch's dense arrays.
#pragma once

#include <vector>

#include "kernels/paging.hpp"
#include "kernels/span.hpp"

namespace relive {

// One field of every record: that of slot `s` is the `bytes` bytes at `base + s * stride`.
struct Column {
  char* base;
  int64_t stride, bytes, capacity;
};

// The 16-bit floats that a column holds, if they are to be read as float32.
enum class Widen { kNo, kBfloat16, kFloat16 };

// Finds values that do not lie at their record's slot.
class Indirection {
 public:
  virtual ~Indirection() = default;
  // Sets `rows[i]` to where the value of `slots[i]` lies. Throws if that is nowhere.
  virtual void locate(SlotSpan slots, const char** rows) const = 0;
};

// A list of copies, which may throw while it is made and cannot when it is run. Slots and outputs
// are borrowed. Columns that share rows and slots are copied together, so that a row is fetched once.
class Gather {
 public:
  explicit Gather(size_t columns) : columns_(columns) {}

  void add(SlotSpan slots, const Column& column, Widen widen, char* output);
  // `bytes` bytes for each slot, from wherever `indirection` says.
  void add(SlotSpan slots, const Indirection& indirection, int64_t bytes, Widen widen, char* output);

  int64_t bytes() const { return bytes_; }  // of all outputs
  int64_t useful_threads() const;
  void request(PageRequests& pages);
  void run(int64_t threads) noexcept;

 private:
  struct Target {
    Column column;
    Widen widen;
    char* output;
  };

  // Targets that lie in one stretch of each row. Row `i` is that of `slots[i]`, or else at `rows[i]`.
  struct Pass {
    SlotSpan slots;
    std::vector<const char*> rows;
    Column stretch;
    std::vector<Target> targets;
  };

  void order_passes();
  void add(Pass& pass, const Target& target);
  void copy(const Pass& pass, int64_t first, int64_t last) const;
  template <class Locate>
  void copy(const Pass& pass, int64_t first, int64_t last, Locate locate) const;

  std::vector<Pass> passes_;
  size_t columns_;
  int64_t bytes_ = 0;
};

}  // namespace relive
