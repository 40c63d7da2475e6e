// Outputs for decoded images.
#include <nanobind/stl/vector.h>

#include "bindings/array.hpp"
#include "kernels/planes.hpp"

namespace relive {
namespace {

constexpr Type kUint8{kDLUInt, 8, 1};

nb::object new_bytes(const std::vector<int64_t>& sizes) {
  Shape shape;
  for (int64_t size : sizes) {
    require(size >= 0, "a size is negative");
    shape.push(size);
  }
  return new_tensor(kUint8, shape).tensor;
}

void copy_to_planes(nb::handle output_array, nb::handle image_array) {
  View output = borrow_dense(output_array, kUint8), image;
  require(borrow(image_array, image) && image.type == kUint8 && image.shape.ndim == 3 && image.is_dense_from(1),
          "expected an image of uint8 whose rows are dense");
  int64_t height = image.shape.sizes[0], width = image.shape.sizes[1], channels = image.shape.sizes[2];
  const int64_t* sizes = output.shape.sizes;
  require(output.shape.ndim == 3 && sizes[0] == channels && sizes[1] == height && sizes[2] == width,
          "the image has another size than its place");
  copying(output.shape.count(),
          [&] { to_planes(image.as<uint8_t>(), image.strides[0], height, width, channels, output.as<uint8_t>()); });
}

}  // namespace

void bind_pixels(nb::module_& module) {
  module.def("new_bytes", new_bytes);
  module.def("to_planes", copy_to_planes);
}

}  // namespace relive
