// What a native object keeps of other Python objects.
#pragma once

#include "bindings/array.hpp"
#include "kernels/lock.hpp"

namespace relive {

// A native object, kept alive by its Python one.
template <class T>
class Ref {
 public:
  Ref() = default;
  explicit Ref(nb::handle object) : owner_(nb::borrow(object)), value_(&nb::cast<T&>(object)) {}
  T* operator->() const { return value_; }
  T& operator*() const { return *value_; }
  explicit operator bool() const { return value_; }

 private:
  nb::object owner_;
  T* value_ = nullptr;
};

// Words of the arena, likewise.
struct Words : Span<int64_t> {
  nb::object owner;

  Words() = default;
  Words(nb::handle array, int64_t least) : Span(span_of<int64_t>(array)), owner(nb::borrow(array)) {
    require(size >= least, "expected more words");
  }
};

// Those of the arena's header. Only for use with its lock held.
struct HeaderWords : Words {
  explicit HeaderWords(nb::handle array) : Words(array, kHeaderWords) {}
  Header& header() const { return *reinterpret_cast<Header*>(data); }
};

}  // namespace relive
