#include "kernels/gather.hpp"

#include "kernels/copy.hpp"
#include "kernels/parallel.hpp"
#include "kernels/widen.hpp"

namespace relive {
namespace {

constexpr int64_t kTile = 32;              // records copied field by field while in the L1 cache
constexpr int64_t kPrefetchedBytes = 512;  // past this, the hardware prefetcher has caught on
constexpr int64_t kBytesPerThread = 2 << 20, kMostThreads = 16;
constexpr int64_t kBytesPerTask = 512 << 10;

// Makes `stretch` cover `column` too, if they are close together in one row.
bool join(Column& stretch, const Column& column) {
  auto first = reinterpret_cast<intptr_t>(stretch.base), other = reinterpret_cast<intptr_t>(column.base);
  int64_t begin = std::min<int64_t>(other - first, 0);
  int64_t bytes = std::max<int64_t>(stretch.bytes, other - first + column.bytes) - begin;
  if (stretch.stride != column.stride || bytes > column.stride) return false;
  if (bytes > stretch.bytes + column.bytes + 4 * kCacheLine) return false;
  stretch.base += begin;
  stretch.bytes = bytes;
  return true;
}

}  // namespace

void Gather::add(SlotSpan slots, const Column& column, Widen widen, char* output) {
  const Pass* last = passes_.empty() ? nullptr : &passes_.back();
  if (!last || !last->rows.empty() || last->slots.data != slots.data || last->slots.size != slots.size)
    passes_.push_back({slots, {}, targets_.size(), targets_.size(), INT64_MAX, {}});
  Pass& pass = passes_.back();
  if (column.capacity < pass.checked) check_slots(slots, column.capacity);
  pass.checked = std::min(pass.checked, column.capacity);
  add_target(pass, {column, widen, output});
}

void Gather::add(SlotSpan slots, const Indirection& indirection, int64_t bytes, Widen widen, char* output) {
  std::vector<const char*> rows(slots.size);
  indirection.locate(slots, rows.data());
  passes_.push_back({slots, std::move(rows), targets_.size(), targets_.size(), INT64_MAX, {}});
  add_target(passes_.back(), {{nullptr, 0, bytes, 0}, widen, output});
}

void Gather::add_target(Pass& pass, const Target& target) {
  if (target.column.bytes == 0) return;
  targets_.push_back(target);
  pass.last = targets_.size();
  bytes_ += pass.slots.size * target.column.bytes * (target.widen == Widen::kNo ? 1 : 2);
  for (Column& stretch : pass.stretches)
    if (join(stretch, target.column)) return;
  pass.stretches.push_back(target.column);
}

int64_t Gather::useful_threads() const { return std::clamp<int64_t>(bytes_ / kBytesPerThread, 1, kMostThreads); }

void Gather::request(PageRequests& pages) const {
  for (const Pass& pass : passes_)
    for (const Column& stretch : pass.stretches)
      for (int64_t i = 0; i < pass.slots.size; ++i)
        pages.add(pass.rows.empty() ? stretch.base + pass.slots[i] * stretch.stride : pass.rows[i], stretch.bytes);
}

void Gather::run(int64_t threads) const noexcept {
  if ((threads = std::min(threads, useful_threads())) <= 1) {
    for (const Pass& pass : passes_) copy(pass, 0, pass.slots.size);
    return;
  }
  int64_t tasks = bytes_ / kBytesPerTask;
  parallel_for(tasks, threads, [&](int64_t task) {
    for (const Pass& pass : passes_) copy(pass, pass.slots.size * task / tasks, pass.slots.size * (task + 1) / tasks);
  });
}

void Gather::copy(const Pass& pass, int64_t begin, int64_t end) const {
  if (!pass.rows.empty()) return copy(pass, begin, end, [rows = pass.rows.data()](Column, int64_t i) { return rows[i]; });
  copy(pass, begin, end,
       [slots = pass.slots.data](Column column, int64_t i) -> const char* { return column.base + slots[i] * column.stride; });
}

template <class Locate>
void Gather::copy(const Pass& pass, int64_t first, int64_t last, Locate locate) const {
  for (int64_t begin = first - kTile; begin < last; begin += kTile) {
    int64_t end = std::min(last, begin + kTile);
    // A fixed number of hints per stretch, as a branch on each record's alignment costs more than
    // a repeated hint.
    for (Column stretch : pass.stretches) {
      int64_t reach = std::min(stretch.bytes, kPrefetchedBytes) - 1;
      for (int64_t i = end; i < std::min(last, end + kTile); ++i) {
        const char* record = locate(stretch, i);
        for (int64_t offset = 0; offset < reach; offset += kCacheLine) __builtin_prefetch(record + offset);
        __builtin_prefetch(record + reach);
      }
    }
    if (begin < first) continue;
    for (size_t number = pass.first; number < pass.last; ++number) {
      Column column = targets_[number].column;
      char* output = targets_[number].output;
      int64_t bytes = column.bytes;
      if (Widen widen = targets_[number].widen; widen != Widen::kNo) {
        for (int64_t i = begin; i < end; ++i)
          (widen == Widen::kBfloat16 ? widen_bfloat16 : widen_float16)(output + 2 * i * bytes, locate(column, i), bytes);
      } else if (bytes < kColdCopyBytes) {
        with_copier(bytes, [=](auto copy) {
          for (int64_t i = begin; i < end; ++i) copy(output + i * bytes, locate(column, i));
        });
      } else {
        for (int64_t i = begin; i < end; ++i)
          copy_cold(output + i * bytes, locate(column, i), bytes, locate(column, std::min(i + 1, last - 1)));
      }
    }
  }
}

}  // namespace relive
