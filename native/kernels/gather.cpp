#include "kernels/gather.hpp"

#include "kernels/copy.hpp"
#include "kernels/parallel.hpp"
#include "kernels/widen.hpp"

namespace relive {
namespace {

constexpr int64_t kTile = 8;    // rows copied field by field, few enough that memory never goes idle
constexpr int64_t kAhead = 12;  // rows that are on their way
constexpr int64_t kAheadBytes = 6 << 10;
constexpr int64_t kBytesPerThread = 2 << 20, kMostThreads = 16;
constexpr int64_t kBytesPerTask = 1 << 20;

// Makes `stretch` cover `column` too, if they are close together in one row.
bool join(Column& stretch, const Column& column) {
  auto first = reinterpret_cast<intptr_t>(stretch.base), other = reinterpret_cast<intptr_t>(column.base);
  int64_t begin = std::min<int64_t>(other - first, 0);
  int64_t bytes = std::max<int64_t>(stretch.bytes, other - first + column.bytes) - begin;
  if (stretch.stride != column.stride || stretch.capacity != column.capacity || bytes > column.stride) return false;
  if (bytes > stretch.bytes + column.bytes + 4 * kCacheLine || bytes >= kColdCopyBytes) return false;
  stretch.base += begin;
  stretch.bytes = bytes;
  return true;
}

}  // namespace

void Gather::add(SlotSpan slots, const Column& column, Widen widen, char* output) {
  if (column.bytes == 0) return;
  for (Pass& pass : passes_)
    if (pass.slots.data == slots.data && pass.slots.size == slots.size && join(pass.stretch, column))
      return add(pass, {column, widen, output});
  check_slots(slots, column.capacity);
  add(passes_.emplace_back(Pass{slots, {}, column, {}}), {column, widen, output});
}

void Gather::add(SlotSpan slots, const Indirection& indirection, int64_t bytes, Widen widen, char* output) {
  if (bytes == 0) return;
  std::vector<const char*> rows(slots.size);
  indirection.locate(slots, rows.data());
  Column nowhere{nullptr, 0, bytes, 0};
  add(passes_.emplace_back(Pass{slots, std::move(rows), nowhere, {}}), {nowhere, widen, output});
}

void Gather::add(Pass& pass, const Target& target) {
  pass.targets.reserve(columns_);
  pass.targets.push_back(target);
  bytes_ += pass.slots.size * target.column.bytes * (target.widen == Widen::kNo ? 1 : 2);
}

int64_t Gather::useful_threads() const { return std::clamp<int64_t>(bytes_ / kBytesPerThread, 1, kMostThreads); }

// Narrow rows first: whoever chose the slots may have left those in the cache.
void Gather::order_passes() {
  if (bytes_ < kBytesPerThread) return;
  std::stable_sort(passes_.begin(), passes_.end(), [](const Pass& a, const Pass& b) { return a.stretch.bytes < b.stretch.bytes; });
}

void Gather::request(PageRequests& pages) {
  order_passes();  // so that the pages come in the order in which they are copied
  for (const Pass& pass : passes_)
    for (int64_t i = 0; i < pass.slots.size; ++i)
      pages.add(pass.rows.empty() ? pass.stretch.base + pass.slots[i] * pass.stretch.stride : pass.rows[i], pass.stretch.bytes);
}

void Gather::run(int64_t threads) noexcept {
  if (bytes_ < kBytesPerThread) {
    for (const Pass& pass : passes_) copy(pass, 0, pass.slots.size);
    return;
  }
  order_passes();
  int64_t parts = (threads = std::min(threads, useful_threads())) > 1 ? bytes_ / kBytesPerTask : 1;
  parallel_for(parts * static_cast<int64_t>(passes_.size()), threads, [&](int64_t task) {
    const Pass& pass = passes_[task / parts];
    int64_t part = task % parts;
    copy(pass, pass.slots.size * part / parts, pass.slots.size * (part + 1) / parts);
  });
}

void Gather::copy(const Pass& pass, int64_t first, int64_t last) const {
  if (!pass.rows.empty()) return copy(pass, first, last, [rows = pass.rows.data()](Column, int64_t i) { return rows[i]; });
  copy(pass, first, last,
       [slots = pass.slots.data](Column column, int64_t i) -> const char* { return column.base + slots[i] * column.stride; });
}

template <class Locate>
void Gather::copy(const Pass& pass, int64_t first, int64_t last, Locate locate) const {
  Column stretch = pass.stretch;
  auto row = [=](int64_t i) { return locate(stretch, std::min(i, last - 1)); };
  int64_t ahead = std::clamp<int64_t>(kAheadBytes / stretch.bytes, 1, kAhead);
  bool is_alone = pass.targets.size() == 1;
  if (const Target& only = pass.targets[0]; is_alone && only.widen == Widen::kNo && stretch.bytes >= kColdCopyBytes) {
    for (int64_t i = first; i < last; ++i) copy_cold(only.output + i * stretch.bytes, row(i), stretch.bytes, row(i + 1));
    return;
  }
  int64_t hinted = std::min(stretch.bytes, kColdCopyBytes), tile = is_alone ? last - first : kTile;
  for (int64_t i = first; i < std::min(last, first + ahead); ++i) prefetch(row(i), hinted);
  for (int64_t begin = first; begin < last; begin += tile) {
    int64_t end = std::min(last, begin + tile);
    for (const Target& target : pass.targets) {
      // The first field's loop asks for the coming rows, one for each that it copies.
      auto each = [=, column = target.column, output = target.output, leads = &target == pass.targets.data()](
                      int64_t width, auto copy) {
        for (int64_t i = begin; i < end; ++i) {
          if (leads) prefetch(row(i + ahead), hinted);
          copy(output + i * width, locate(column, i));
        }
      };
      int64_t bytes = target.column.bytes;
      if (target.widen == Widen::kNo) {
        with_copier(bytes, [&](auto copy) { each(bytes, copy); });
      } else {
        auto widen = target.widen == Widen::kBfloat16 ? widen_bfloat16 : widen_float16;
        each(2 * bytes, [=](char* to, const char* from) { widen(to, from, bytes); });
      }
    }
  }
}

}  // namespace relive
