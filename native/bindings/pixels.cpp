// Images on their way to and from codecs.
#include <nanobind/stl/vector.h>

#include "bindings/array.hpp"
#include "kernels/planes.hpp"
#include "kernels/yuv.hpp"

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

Picture picture_of(nb::handle array) {
  View view;
  require(borrow(array, view) && view.type == kUint8 && view.shape.ndim == 3 && view.shape.count(), "expected an image of uint8");
  const int64_t *sizes = view.shape.sizes, *strides = view.strides;
  require(sizes[2] == 1 || sizes[2] == 3, "expected 1 or 3 channels");
  return {view.as<uint8_t>(), sizes[0], sizes[1], sizes[2], strides[0], strides[1], strides[2]};
}

template <bool kToYuv>
void convert(nb::handle image, nb::handle y, nb::handle u, nb::handle v) {
  Picture picture = picture_of(image);
  Yuv yuv{picture_of(y), picture_of(u), picture_of(v)};
  bool fits = picture.height <= yuv.y.height && picture.width <= yuv.y.width && yuv.y.column == 1;
  for (const Picture& half : {yuv.u, yuv.v})
    fits = fits && 2 * half.height == yuv.y.height && 2 * half.width == yuv.y.width && (half.column == 1 || half.width == 1);
  require(fits, "a stored frame has another size than its place");
  copying(4 * picture.height * picture.width * picture.channels, [&] { kToYuv ? to_yuv(picture, yuv) : from_yuv(yuv, picture); });
}

}  // namespace

void bind_pixels(nb::module_& module) {
  module.def("new_bytes", new_bytes);
  module.def("to_planes", copy_to_planes);
  module.def("to_yuv", convert<true>);
  module.def("from_yuv", convert<false>);
}

}  // namespace relive
