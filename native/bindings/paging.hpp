// When a read of a mapped file asks for its pages first, and gives up the GIL.
#pragma once

#include "bindings/array.hpp"
#include "kernels/paging.hpp"

namespace relive {

// Page faults wait for the disk one at a time, and each reads far more than its record. Asking for
// cached pages is a waste too, so a batch asks for its pages only if the last one went to the disk.
class Pager {
 public:
  explicit Pager(bool on_disk) : on_disk_(on_disk) {}

  bool is_on_disk() const { return on_disk_; }

  // `copying`, where `request(pages)` names the bytes that `work` reads.
  template <class Request, class Work>
  void reading(int64_t bytes, Request&& request, Work&& work) {
    if (!on_disk_) return copying(bytes, work);
    int64_t before = os::disk_reads();
    if (cold_) {
      without_gil([&] {
        request(PageRequests());
        work();
      });
    } else {
      copying(bytes, work);
    }
    cold_ = os::disk_reads() != before;
  }

 private:
  bool on_disk_, cold_ = false;  // used with the GIL held
};

}  // namespace relive
