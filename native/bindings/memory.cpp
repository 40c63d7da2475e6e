// Mapped memory as NumPy bytes. Unlike Python's mmap, a mapping holds no file descriptor.
#include "bindings/array.hpp"
#include "kernels/os.hpp"

namespace relive {
namespace {

struct Mapping {
  void* start;
  size_t bytes;
};

// A negative `fd` gives zeroed memory that is private to this process.
nb::ndarray<nb::numpy, uint8_t, nb::ndim<1>> map_memory(int fd, size_t offset, size_t bytes) {
  size_t lead = fd < 0 ? 0 : offset % os::page_size();
  size_t length = lead + (bytes ? bytes : 1);
  if (fd < 0) length = os::in_whole_huge_pages(length);
  int flags = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
  void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, flags, fd, fd < 0 ? 0 : offset - lead);
  if (start == MAP_FAILED) {
    PyErr_SetFromErrno(PyExc_OSError);
    throw nb::python_error();
  }
  if (fd < 0) os::prefer_huge_pages(start, length);
  nb::capsule owner(new Mapping{start, length}, [](void* pointer) noexcept {
    Mapping* mapping = static_cast<Mapping*>(pointer);
    munmap(mapping->start, mapping->bytes);
    delete mapping;
  });
  return {static_cast<uint8_t*>(start) + lead, {bytes}, owner};
}

}  // namespace

void bind_memory(nb::module_& module) {
  module.def("map_memory", map_memory);
  module.def("punch_hole", os::punch_hole);
}

}  // namespace relive
