// zstd with a dictionary. It never changes, so any thread may use it.
#pragma once

#include <zstd.h>

#include <memory>
#include <new>
#include <string>

#include "kernels/span.hpp"

namespace relive {

class Zstd {
 public:
  explicit Zstd(Span<const char> dictionary)
      : writing_(own(ZSTD_createCDict(dictionary.data, dictionary.size, kLevel))),
        reading_(own(ZSTD_createDDict(dictionary.data, dictionary.size))) {}

  // These two return the bytes written. An error is a number larger than any room.
  size_t compress(Span<char> output, Span<const char> input) const {
    return ZSTD_compress_usingCDict(writer(), output.data, output.size, input.data, input.size, writing_.get());
  }

  size_t decompress(Span<char> output, Span<const char> input) const {
    return ZSTD_decompress_usingDDict(reader(), output.data, output.size, input.data, input.size, reading_.get());
  }

  // These two use no dictionary.
  static void append_compressed(std::string& output, Span<const char> input) {
    size_t start = output.size(), room = ZSTD_compressBound(input.size);
    output.resize(start + room);
    // Noise has chance repeats, which cost more than they save. A tiny table finds only real runs.
    ZSTD_CCtx_reset(writer(), ZSTD_reset_session_and_parameters);
    ZSTD_CCtx_setParameter(writer(), ZSTD_c_compressionLevel, kLevel);
    ZSTD_CCtx_setParameter(writer(), ZSTD_c_hashLog, 6);
    ZSTD_CCtx_setParameter(writer(), ZSTD_c_minMatch, 7);
    size_t length = ZSTD_compress2(writer(), &output[start], room, input.data, input.size);
    if (ZSTD_isError(length)) throw std::bad_alloc();
    output.resize(start + length);
  }

  static size_t decompress_plain(Span<char> output, Span<const char> input) {
    return ZSTD_decompressDCtx(reader(), output.data, output.size, input.data, input.size);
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

  static ZSTD_CCtx* writer() {
    thread_local Owned<ZSTD_CCtx> context = own(ZSTD_createCCtx());
    return context.get();
  }

  static ZSTD_DCtx* reader() {
    thread_local Owned<ZSTD_DCtx> context = own(ZSTD_createDCtx());
    return context.get();
  }

  Owned<ZSTD_CDict> writing_;
  Owned<ZSTD_DDict> reading_;
};

}  // namespace relive
