// zstd, from the system's own library. It is loaded when first needed, so that building Relive
// takes no headers and a buffer without frames takes no library.
#pragma once

#include <dlfcn.h>

#include <memory>
#include <stdexcept>
#include <string>

namespace relive {

class Zstd {
 public:
  using Handle = std::unique_ptr<void, size_t (*)(void*)>;

  explicit Zstd(const std::string& path) : library_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (!library_) throw std::runtime_error(dlerror());
    find("ZSTD_createCCtx", new_compressor_), find("ZSTD_freeCCtx", free_compressor_);
    find("ZSTD_createDCtx", new_decompressor_), find("ZSTD_freeDCtx", free_decompressor_);
    find("ZSTD_createCDict", digest_for_compressor_), find("ZSTD_freeCDict", free_compressor_digest_);
    find("ZSTD_createDDict", digest_for_decompressor_), find("ZSTD_freeDDict", free_decompressor_digest_);
    find("ZSTD_compress_usingCDict", compress), find("ZSTD_decompress_usingDDict", decompress);
  }

  Handle compressor() const { return own(new_compressor_(), free_compressor_); }
  Handle decompressor() const { return own(new_decompressor_(), free_decompressor_); }
  Handle compressor_digest(const void* dictionary, size_t bytes) const {
    return own(digest_for_compressor_(dictionary, bytes, kLevel), free_compressor_digest_);
  }
  Handle decompressor_digest(const void* dictionary, size_t bytes) const {
    return own(digest_for_decompressor_(dictionary, bytes), free_decompressor_digest_);
  }

  // (context, output, its room, input, its bytes, digest) -> bytes written. An error is a number
  // larger than any room.
  using Run = size_t (*)(void*, void*, size_t, const void*, size_t, const void*);
  Run compress, decompress;

 private:
  static constexpr int kLevel = 1;  // higher levels gain nothing on game frames
  using Free = size_t (*)(void*);

  template <class Function>
  void find(const char* name, Function& function) const {
    function = reinterpret_cast<Function>(dlsym(library_, name));
    if (!function) throw std::runtime_error(std::string("this zstd library lacks ") + name);
  }

  static Handle own(void* made, Free free) {
    if (!made) throw std::bad_alloc();
    return {made, free};
  }

  void* library_;  // never closed, since threads keep contexts
  void *(*new_compressor_)(), *(*new_decompressor_)();
  void* (*digest_for_compressor_)(const void*, size_t, int);
  void* (*digest_for_decompressor_)(const void*, size_t);
  Free free_compressor_, free_decompressor_, free_compressor_digest_, free_decompressor_digest_;
};

}  // namespace relive
