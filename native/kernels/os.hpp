// Every call that differs between operating systems. Linux is tested; the rest is plain POSIX.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdint>

#ifdef __linux__
#include <linux/futex.h>
#include <sys/syscall.h>
#endif

namespace relive::os {

constexpr size_t kHugePage = 2 << 20;

inline size_t page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

// The length to map for a large array. Recent kernels then align it too, so that its ends, where a
// tree keeps its busiest nodes, lie on huge pages as well.
inline size_t in_whole_huge_pages(size_t bytes) {
  return bytes < 2 * kHugePage || bytes > SIZE_MAX / 2 ? bytes : (bytes + kHugePage - 1) / kHugePage * kHugePage;
}

// Random reads of a large array otherwise miss the TLB on every row.
inline void prefer_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes < 2 * kHugePage) return;
  size_t skipped = -reinterpret_cast<uintptr_t>(start) % kHugePage;
  madvise(static_cast<char*>(start) + skipped, (bytes - skipped) / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

// A count that grows whenever this thread reads from a disk.
inline int64_t disk_reads() {
  rusage usage{};
#ifdef RUSAGE_THREAD
  getrusage(RUSAGE_THREAD, &usage);
#else
  getrusage(RUSAGE_SELF, &usage);
#endif
  return usage.ru_majflt + usage.ru_inblock;
}

// Gives part of a file back to its file system, and tells whether that was possible.
inline bool punch_hole([[maybe_unused]] int fd, [[maybe_unused]] int64_t offset,
                       [[maybe_unused]] int64_t bytes) {
#ifdef FALLOC_FL_PUNCH_HOLE
  return fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, bytes) == 0;
#else
  return false;
#endif
}

// Sleeps while `word` holds `seen`, for at most `seconds`. May return early.
inline void sleep_on(std::atomic<uint32_t>& word, uint32_t seen, double seconds) {
#ifdef __linux__
  time_t whole = static_cast<time_t>(seconds);
  timespec timeout{whole, static_cast<long>((seconds - whole) * 1e9)};
  syscall(SYS_futex, &word, FUTEX_WAIT, seen, &timeout, nullptr, 0);
#else
  timespec nap{0, static_cast<long>((seconds < 1e-3 ? seconds : 1e-3) * 1e9)};
  if (word == seen) nanosleep(&nap, nullptr);
#endif
}

inline void wake_all([[maybe_unused]] std::atomic<uint32_t>& word) {
#ifdef __linux__
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
#endif
}

inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace relive::os
