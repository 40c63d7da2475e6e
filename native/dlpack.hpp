// The part of the DLPack 1.x ABI that lets us read and create torch tensors without libtorch.
#pragma once

#include <cstdint>

namespace dlpack {

constexpr uint32_t kMajorVersion = 1;
constexpr int32_t kCpu = 1;

enum Code : uint8_t { kInt = 0, kUInt = 1, kFloat = 2, kBfloat = 4, kComplex = 5, kBool = 6 };

struct Type {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;

  int64_t bytes() const { return bits / 8 * lanes; }
  bool operator==(Type other) const {
    return code == other.code && bits == other.bits && lanes == other.lanes;
  }
  bool operator!=(Type other) const { return !(*this == other); }
};

struct Version {
  uint32_t major, minor;
};

struct Tensor {
  void* data;
  int32_t device_type, device_id;
  int32_t ndim;
  Type type;
  int64_t* shape;
  int64_t* strides;  // in elements
  uint64_t byte_offset;
};

struct Managed {
  Version version;
  void* context;
  void (*deleter)(Managed*);
  uint64_t flags;
  Tensor tensor;
};

struct Unversioned {
  Tensor tensor;
  void* context;
  void (*deleter)(Unversioned*);
};

// The table behind `torch.Tensor.__dlpack_c_exchange_api__`. Its functions return 0 on success,
// and otherwise leave a Python error set.
struct Exchange {
  Version version;
  void* older_table;
  void* allocate;
  void* export_managed;
  int (*import_managed)(Managed* tensor, void** object);
  int (*borrow)(void* object, Tensor* tensor);
};

}  // namespace dlpack
