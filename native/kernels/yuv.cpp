#include "kernels/yuv.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "kernels/planes.hpp"
#include "kernels/span.hpp"

namespace relive {
namespace {

uint8_t clamped(int value) { return uint8_t(std::min(std::max(value, 0), 255)); }

// Row `y` of a chroma plane at full size, less 128 and times 16: each sample lies between four pixels.
RELIVE_SHUFFLES void widen(const Picture& plane, int64_t y, int16_t* __restrict between, int16_t* __restrict row) {
  const int64_t width = plane.width, other = std::clamp<int64_t>(y / 2 + (y % 2 ? 1 : -1), 0, plane.height - 1);
  const uint8_t *near = plane.data + y / 2 * plane.row, *far = plane.data + other * plane.row;
  for (int64_t x = 0; x < width; ++x) between[x + 1] = 3 * near[x] + far[x] - 512;
  between[0] = between[1], between[width + 1] = between[width];
  for (int64_t x = 0; x < width; ++x) {
    row[2 * x] = 3 * between[x + 1] + between[x];
    row[2 * x + 1] = 3 * between[x + 1] + between[x + 2];
  }
}

RELIVE_SHUFFLES void colour(const uint8_t* y, const int16_t* u, const int16_t* v, int64_t width,
                            uint8_t* __restrict red, uint8_t* __restrict green, uint8_t* __restrict blue) {
  for (int64_t x = 0; x < width; ++x) {
    red[x] = clamped(y[x] + ((5743 * v[x] + 32768) >> 16));
    green[x] = clamped(y[x] + ((-1410 * u[x] - 2925 * v[x] + 32768) >> 16));
    blue[x] = clamped(y[x] + ((7258 * u[x] + 32768) >> 16));
  }
}

// The coefficients have 13 bits, and each product is rounded down.
RELIVE_SHUFFLES void studio_colour(const uint8_t* y, const uint8_t* u, const uint8_t* v, int64_t halves,
                                   uint8_t* __restrict red, uint8_t* __restrict green, uint8_t* __restrict blue) {
  auto times = [](int16_t value, int16_t coefficient) { return int16_t(int16_t(8 * value) * coefficient >> 16); };
  auto byte = [](int16_t value) { return uint8_t(std::min<int16_t>(std::max<int16_t>(value, 0), 255)); };
  for (int64_t x = 0; x < halves; ++x) {
    int16_t r = times(v[x] - 128, 13075), g = times(u[x] - 128, -3209) + times(v[x] - 128, -6660), b = times(u[x] - 128, 16525);
    int16_t left = times(y[2 * x] - 16, 9539), right = times(y[2 * x + 1] - 16, 9539);
    red[2 * x] = byte(left + r), green[2 * x] = byte(left + g), blue[2 * x] = byte(left + b);
    red[2 * x + 1] = byte(right + r), green[2 * x + 1] = byte(right + g), blue[2 * x + 1] = byte(right + b);
  }
}

}  // namespace

void from_studio_yuv(const Yuv& yuv, const Picture& picture) {
  require(picture.channels == 3 && picture.column == 1 && picture.width == yuv.y.width, "expected three planes of the frame's width");
  for (int64_t y = 0; y < picture.height; ++y) {
    uint8_t* red = picture.data + y * picture.row;
    studio_colour(yuv.y.data + y * yuv.y.row, yuv.u.data + y / 2 * yuv.u.row, yuv.v.data + y / 2 * yuv.v.row, yuv.u.width, red,
                  red + picture.channel, red + 2 * picture.channel);
  }
}

void to_yuv(const Picture& given, const Yuv& planes) {
  const Picture picture = given;  // copies, which the bytes that are written cannot alias
  const Yuv yuv = planes;
  const int64_t channel = picture.channels == 3 ? picture.channel : 0;
  for (int64_t y = 0; y < yuv.u.height; ++y) {
    for (int64_t x = 0; x < yuv.u.width; ++x) {
      int red = 0, green = 0, blue = 0;
      for (int corner = 0; corner < 4; ++corner) {
        int64_t row = 2 * y + corner / 2, column = 2 * x + corner % 2;
        const uint8_t* pixel = picture.data + std::min(row, picture.height - 1) * picture.row +
                               std::min(column, picture.width - 1) * picture.column;
        int r = pixel[0], g = pixel[channel], b = pixel[2 * channel];
        yuv.y.data[row * yuv.y.row + column] = (19595 * r + 38470 * g + 7471 * b + 32768) >> 16;
        red += r, green += g, blue += b;
      }
      yuv.u.data[y * yuv.u.row + x] = clamped(128 + ((-2765 * red - 5427 * green + 8192 * blue + 32768) >> 16));
      yuv.v.data[y * yuv.v.row + x] = clamped(128 + ((8192 * red - 6860 * green - 1332 * blue + 32768) >> 16));
    }
  }
}

void from_yuv(const Yuv& yuv, const Picture& picture) {
  const int64_t width = picture.width, step = picture.column, halves = yuv.u.width;
  std::vector<int16_t> between(halves + 2), u(2 * halves), v(2 * halves);
  std::vector<uint8_t> rgb(3 * width);
  for (int64_t y = 0; y < picture.height; ++y) {
    const uint8_t* values = yuv.y.data + y * yuv.y.row;
    uint8_t* row = picture.data + y * picture.row;
    if (picture.channels == 3) {
      widen(yuv.u, y, between.data(), u.data());
      widen(yuv.v, y, between.data(), v.data());
      colour(values, u.data(), v.data(), width, &rgb[0], &rgb[width], &rgb[2 * width]);
      values = rgb.data();
    }
    if (step == 3 && picture.channel == 1 && picture.channels == 3) {
      join_three(values, values + width, values + 2 * width, width, row);
      continue;
    }
    for (int64_t c = 0; c < picture.channels; ++c, values += width, row += picture.channel) {
      if (step == 1) std::memcpy(row, values, width);
      else
        for (int64_t x = 0; x < width; ++x) row[x * step] = values[x];
    }
  }
}

}  // namespace relive
