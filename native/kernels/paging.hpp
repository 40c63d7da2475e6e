// Reading scattered bytes of a mapped file that is not all in the page cache.
#pragma once

#include <algorithm>

#include "kernels/os.hpp"

namespace relive {

// Asks for ranges of pages without waiting for them. Neighbours make one request.
class PageRequests {
 public:
  ~PageRequests() { send(); }

  void add(const char* start, int64_t bytes) {
    uintptr_t first = reinterpret_cast<uintptr_t>(start), begin = first - first % page_;
    if (begin < begin_ || begin > end_ + page_ - 1 || end_ - begin_ >= kLongest) {
      send();
      begin_ = end_ = begin;
    }
    end_ = std::max<uintptr_t>(end_, first + bytes);
  }

 private:
  static constexpr uintptr_t kLongest = 64 << 10;  // Linux cuts a request at the disk's read-ahead

  void send() const {
    if (end_ > begin_) posix_madvise(reinterpret_cast<void*>(begin_), end_ - begin_, POSIX_MADV_WILLNEED);
  }

  uintptr_t page_ = os::page_size(), begin_ = 0, end_ = 0;
};

}  // namespace relive
