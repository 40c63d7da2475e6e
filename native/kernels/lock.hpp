// The arena's mutex: re-entrant, shared between processes, and freed by the OS if its holder dies.
#pragma once

#include <pthread.h>

#include <cerrno>

#include "kernels/os.hpp"

namespace relive {

// Lives in the arena's first page. Python reads and writes the first two words.
struct Header {
  int64_t manifest;    // where the current manifest lies; changes with each new one
  int64_t unfinished;  // non-zero while a change is under way
  std::atomic<uint32_t> signal;
  uint32_t has_sleepers;
  alignas(64) pthread_mutex_t mutex;
};

// What may be unfinished, as in `engine/header.py`.
constexpr int64_t kAppend = 1, kUpdateIndex = 5;
// Two more of its words, counted from the header's start.
constexpr int kReplacedWord = 32, kPrioritizedWord = 35, kHeaderWords = 36;

// A process that is killed leaves its stores in program order, provided the compiler kept it.
inline void set_unfinished(Header& header, int64_t operation) {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  header.unfinished = operation;
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

inline void initialise(Header* header) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&header->mutex, &attributes);
  pthread_mutexattr_destroy(&attributes);
}

// Gives up soon, so that the caller can look at signals and deadlines.
inline int wait_briefly(pthread_mutex_t* mutex) {
  constexpr int kSpins = 400;
  constexpr long kCheckNanoseconds = 20'000'000;
  // Holders stay for microseconds, less than it takes to fall asleep and be woken.
  for (int spin = 0; spin < kSpins; ++spin) {
    os::relax();
    if (int status = pthread_mutex_trylock(mutex); status != EBUSY) return status;
  }
  timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_nsec += kCheckNanoseconds;
  deadline.tv_sec += deadline.tv_nsec / 1'000'000'000;
  deadline.tv_nsec %= 1'000'000'000;
  return pthread_mutex_timedlock(mutex, &deadline);
}

// With the mutex held.
inline void wake_sleepers(Header* header) {
  if (!header->has_sleepers) return;
  ++header->signal;
  os::wake_all(header->signal);
  header->has_sleepers = 0;
}

}  // namespace relive
