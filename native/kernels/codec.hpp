// zstd with a dictionary, on frames of a known size.
#pragma once

#include <zstd.h>

#include <memory>
#include <new>

namespace relive::codec {

constexpr int kLevel = 1;  // higher levels gain nothing on game frames, and are not compiled in

struct Free {
  void operator()(ZSTD_CCtx* context) const { ZSTD_freeCCtx(context); }
  void operator()(ZSTD_DCtx* context) const { ZSTD_freeDCtx(context); }
  void operator()(ZSTD_CDict* digest) const { ZSTD_freeCDict(digest); }
  void operator()(ZSTD_DDict* digest) const { ZSTD_freeDDict(digest); }
};

template <class T>
using Owned = std::unique_ptr<T, Free>;

template <class T>
Owned<T> own(T* made) {
  if (!made) throw std::bad_alloc();
  return Owned<T>(made);
}

// These two return the bytes written. An error is a number larger than any room.
inline size_t compress(void* output, size_t room, const void* input, size_t bytes, const ZSTD_CDict* digest) {
  thread_local Owned<ZSTD_CCtx> context = own(ZSTD_createCCtx());
  return ZSTD_compress_usingCDict(context.get(), output, room, input, bytes, digest);
}

inline size_t decompress(void* output, size_t room, const void* input, size_t bytes, const ZSTD_DDict* digest) {
  thread_local Owned<ZSTD_DCtx> context = own(ZSTD_createDCtx());
  return ZSTD_decompress_usingDDict(context.get(), output, room, input, bytes, digest);
}

}  // namespace relive::codec
