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

// The bytes of one of PyAV's planes, for as long as this lives.
class Plane {
 public:
  Plane(nb::handle plane, bool writable) {
    height_ = nb::cast<int64_t>(plane.attr("height")), width_ = nb::cast<int64_t>(plane.attr("width"));
    row_ = nb::cast<int64_t>(plane.attr("line_size"));
    if (PyObject_GetBuffer(plane.ptr(), &buffer_, writable ? PyBUF_WRITABLE : PyBUF_SIMPLE)) throw nb::python_error();
  }
  Plane(const Plane&) = delete;
  ~Plane() { PyBuffer_Release(&buffer_); }

  Picture picture() const {
    require(height_ > 0 && width_ > 0 && row_ >= width_ && height_ <= buffer_.len / row_, "a plane is larger than its bytes");
    return {static_cast<uint8_t*>(buffer_.buf), height_, width_, 1, row_, 1, 1};
  }

 private:
  int64_t height_, width_, row_;
  Py_buffer buffer_;
};

enum Conversion { kToYuv, kFromYuv, kFromStudioYuv };

template <Conversion kConversion>
void convert(nb::handle image, nb::handle y, nb::handle u, nb::handle v) {
  Picture picture = picture_of(image);
  const Plane luma(y, kConversion == kToYuv), blue(u, kConversion == kToYuv), red(v, kConversion == kToYuv);
  Yuv yuv{luma.picture(), blue.picture(), red.picture()};
  bool fits = picture.height <= yuv.y.height && picture.width <= yuv.y.width;
  for (const Picture& half : {yuv.u, yuv.v}) fits = fits && 2 * half.height == yuv.y.height && 2 * half.width == yuv.y.width;
  require(fits, "a stored frame is damaged: it has another size than its place");
  copying(4 * picture.height * picture.width * picture.channels, [&] {
    if (kConversion == kToYuv) to_yuv(picture, yuv);
    else (kConversion == kFromYuv ? from_yuv : from_studio_yuv)(yuv, picture);
  });
}

}  // namespace

void bind_pixels(nb::module_& module) {
  module.def("new_bytes", new_bytes);
  module.def("to_planes", copy_to_planes);
  module.def("to_yuv", convert<kToYuv>);
  module.def("from_yuv", convert<kFromYuv>);
  module.def("from_studio_yuv", convert<kFromStudioYuv>);
}

}  // namespace relive
