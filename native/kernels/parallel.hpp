// Threads that last for one call. Starting one costs far less than the copies that use them, and
// without a pool nothing spins, outlives the interpreter, or is missing after a fork.
#pragma once

#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace relive {

// Calls `task(0)` to `task(count - 1)`, which must not throw, on up to `threads` threads including
// this one. Each takes the next task when it is free, so one that starts late holds nobody up.
template <class Task>
void parallel_for(int64_t count, int64_t threads, Task&& task) noexcept {
  std::atomic<int64_t> next = 0;
  auto work = [&] {
    for (int64_t number; (number = next.fetch_add(1, std::memory_order_relaxed)) < count;) task(number);
  };
  std::vector<std::thread> helpers;
  if ((threads = std::min(threads, count)) > 1) {
    // Helpers inherit the mask, so signals go to threads that expect them. Faults cannot be put off.
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    try {
      while (static_cast<int64_t>(helpers.size()) + 1 < threads) helpers.emplace_back(work);
    } catch (const std::exception&) {  // the process may have no more threads
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }
  work();
  for (std::thread& helper : helpers) helper.join();
}

}  // namespace relive
