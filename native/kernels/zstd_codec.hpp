// zstd with a dictionary. It never changes, so any thread may use it.
#pragma once

#include <zstd.h>

#include <memory>
#include <new>

#include "kernels/span.hpp"

namespace relive {

class Zstd {
 public:
  explicit Zstd(Span<const char> dictionary)
      : writing_(own(ZSTD_createCDict(dictionary.data, dictionary.size, kLevel))),
        reading_(own(ZSTD_createDDict(dictionary.data, dictionary.size))) {}

  // These two return the bytes written. An error is a number larger than any room.
  size_t compress(Span<char> output, Span<const char> input) const {
    thread_local Owned<ZSTD_CCtx> context = own(ZSTD_createCCtx());
    return ZSTD_compress_usingCDict(context.get(), output.data, output.size, input.data, input.size, writing_.get());
  }

  size_t decompress(Span<char> output, Span<const char> input) const {
    thread_local Owned<ZSTD_DCtx> context = own(ZSTD_createDCtx());
    return ZSTD_decompress_usingDDict(context.get(), output.data, output.size, input.data, input.size, reading_.get());
  }

 private:
  static constexpr int kLevel = 1;  // higher levels gain nothing on game frames, and are not compiled in

  struct Free {
    void operator()(ZSTD_CCtx* context) const { ZSTD_freeCCtx(context); }
    void operator()(ZSTD_DCtx* context) const { ZSTD_freeDCtx(context); }
    void operator()(ZSTD_CDict* digest) const { ZSTD_freeCDict(digest); }
    void operator()(ZSTD_DDict* digest) const { ZSTD_freeDDict(digest); }
  };

  template <class T>
  using Owned = std::unique_ptr<T, Free>;

  template <class T>
  static Owned<T> own(T* made) {
    if (!made) throw std::bad_alloc();
    return Owned<T>(made);
  }

  Owned<ZSTD_CDict> writing_;
  Owned<ZSTD_DDict> reading_;
};

}  // namespace relive
