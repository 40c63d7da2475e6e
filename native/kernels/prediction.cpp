#include "kernels/prediction.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <vector>

#include "kernels/planes.hpp"

namespace relive {
namespace {

enum Predictor : char { kSmooth = 1, kEdges = 2 };  // the first averages noise out; the second is JPEG-LS's
using Weights = std::array<int8_t, 2>;              // in sixteenths, of the last plane and the one before
constexpr int64_t kSampledRow = 8;

template <class T>
using Wide = std::conditional_t<sizeof(T) == 4, int64_t, int32_t>;

template <class T>
Wide<T> signed_of(T value) { return std::make_signed_t<T>(value); }

// Turns a row of samples into their rests, or of rests into samples. The first row has no `above`.
template <bool kToSamples, class T>
void convert_row(Predictor predictor, const T* __restrict given, const T* __restrict above, int64_t width,
                 T* __restrict made) {
  Wide<T> last = 0;
  auto left = [&](int64_t x) -> Wide<T> { return kToSamples ? last : given[x - 1]; };
  auto put = [&](int64_t x, Wide<T> prediction) { last = made[x] = T(kToSamples ? given[x] + prediction : given[x] - prediction); };
  put(0, above ? above[0] : 0);
  int64_t x = 1;
  if (above && predictor == kSmooth) {
    for (; x < width - 1; ++x) put(x, (2 * left(x) + (2 * Wide<T>(above[x]) - above[x - 1] + above[x + 1] + 2)) >> 2);
  } else if (above) {
    for (; x < width; ++x) {
      // The median of left, up and left + up - corner, without a branch that noise would defeat.
      Wide<T> rise = Wide<T>(above[x]) - above[x - 1], gap = above[x] - left(x);
      Wide<T> least = gap & gap >> (8 * sizeof gap - 1), most = gap - least;
      put(x, left(x) + std::min(std::max(rise, least), most));
    }
  }
  for (; x < width; ++x) put(x, left(x));
}

template <class T>
void rests_of_row(Predictor predictor, const T* plane, int64_t y, int64_t width, T* rests) {
  const T* row = plane + y * width;
  convert_row<false>(predictor, row, y ? row - width : nullptr, width, rests);
}

template <class T>
Predictor best_predictor(const T* plane, int64_t height, int64_t width) {
  std::vector<T> rests(width);
  auto bits = [&](Predictor predictor) {
    int64_t sum = 0;
    for (int64_t y = 1; y < height; y += kSampledRow) {
      rests_of_row(predictor, plane, y, width, rests.data());
      for (T rest : rests) sum += 64 - __builtin_clzll(2 * std::abs(int64_t(signed_of(rest))) + 1);
    }
    return sum;
  };
  return 1.02 * bits(kEdges) < bits(kSmooth) ? kEdges : kSmooth;  // which decodes faster
}

// By least squares, with a little damping for planes that are equal or flat.
template <class T>
Weights best_weights(const T* rests, const T* last, const T* before, int64_t count) {
  double aa = 1, ab = 0, bb = 1, ar = 0, br = 0;
  for (int64_t i = 0; i < count; i += kSampledRow - 1) {
    double a = signed_of(last[i]), b = before == last ? 0 : signed_of(before[i]), r = signed_of(rests[i]);
    aa += a * a, ab += a * b, bb += b * b, ar += a * r, br += b * r;
  }
  double determinant = std::max(aa * bb - ab * ab, 1.0);
  auto sixteenths = [&](double value) { return int8_t(std::clamp(std::round(16 * value / determinant), -32.0, 32.0)); };
  return {sixteenths(ar * bb - br * ab), sixteenths(br * aa - ar * ab)};
}

template <class T>
void add_weighted(T* __restrict rests, const T* last, const T* before, int64_t count, Weights weights, int sign) {
  for (int64_t i = 0; i < count; ++i)
    rests[i] += sign * ((weights[0] * signed_of(last[i]) + weights[1] * signed_of(before[i]) + 8) >> 4);
}

// Small rests of either sign get high bytes of zero.
template <class T>
T folded(T rest) { return T(rest << 1) ^ T(signed_of(rest) >> (8 * sizeof(T) - 1)); }

template <class T>
T unfolded(T code) { return T(code >> 1) ^ T(-(code & 1)); }

template <class T>
std::string encode(const Geometry& geometry, const char* frame) {
  const int64_t planes = geometry.planes, width = geometry.width, area = geometry.height * width, count = planes * area;
  std::vector<T> samples(count), rests(count);
  if (!geometry.interleaved) {
    std::memcpy(samples.data(), frame, geometry.bytes());
  } else {
    T* __restrict into = samples.data();
    for (int64_t p = 0; p < planes; ++p)
      for (int64_t i = 0; i < area; ++i) std::memcpy(into++, frame + (i * planes + p) * sizeof(T), sizeof(T));
  }
  Predictor predictor = best_predictor(samples.data(), geometry.height, width);
  for (int64_t p = 0; p < planes; ++p)
    for (int64_t y = 0; y < geometry.height; ++y)
      rests_of_row(predictor, &samples[p * area], y, width, &rests[p * area + y * width]);
  std::string coded(1 + 2 * planes, '\0');
  coded[0] = predictor;
  for (int64_t p = planes - 1; p > 0; --p) {
    T *own = &rests[p * area], *last = own - area, *before = p > 1 ? last - area : last;
    Weights weights = best_weights(own, last, before, area);
    add_weighted(own, last, before, area, weights, -1);
    std::memcpy(&coded[1 + 2 * p], weights.data(), 2);
  }
  std::vector<char> bytes(count);
  for (size_t byte = 0; byte < sizeof(T); ++byte) {
    std::transform(rests.begin(), rests.end(), bytes.begin(), [=](T rest) { return char(folded(rest) >> 8 * byte); });
    Zstd::append_compressed(coded, bytes);
  }
  return coded;
}

template <class T>
bool decode(const Geometry& geometry, Span<const char> coded, char* frame) {
  const int64_t planes = geometry.planes, width = geometry.width, area = geometry.height * width, count = planes * area;
  const int64_t head = 1 + 2 * planes;
  std::unique_ptr<T[]> memory(new T[count]);
  T* __restrict samples = memory.get();
  // `frame` holds the bytes of the rests until it gets the samples.
  if (coded.size < head || Zstd::decompress_plain({frame, geometry.bytes()}, {coded.data + head, coded.size - head}) !=
                               size_t(geometry.bytes()))
    return false;
  for (int64_t i = 0; i < count; ++i) {
    T code = 0;
    for (size_t byte = 0; byte < sizeof(T); ++byte) code |= T(uint8_t(frame[byte * count + i])) << 8 * byte;
    samples[i] = unfolded(code);
  }
  for (int64_t p = 1; p < planes; ++p) {
    T *own = samples + p * area, *last = own - area;
    add_weighted(own, last, p > 1 ? last - area : last, area, {int8_t(coded[1 + 2 * p]), int8_t(coded[2 + 2 * p])}, 1);
  }
  const Predictor predictor = coded[0] == kEdges ? kEdges : kSmooth;
  std::vector<T> rests(width);
  for (int64_t y = 0; y < planes * geometry.height; ++y) {
    T* row = samples + y * width;
    std::copy_n(row, width, rests.data());
    convert_row<true, T>(predictor, rests.data(), y % geometry.height ? row - width : nullptr, width, row);
  }
  if (!geometry.interleaved) {
    std::memcpy(frame, samples, geometry.bytes());
  } else if (const uint8_t* red = reinterpret_cast<uint8_t*>(samples); planes == 3 && sizeof(T) == 1) {
    join_three(red, red + area, red + 2 * area, area, reinterpret_cast<uint8_t*>(frame));
  } else {
    for (int64_t p = 0; p < planes; ++p)
      for (int64_t i = 0; i < area; ++i) std::memcpy(frame + (i * planes + p) * sizeof(T), &samples[p * area + i], sizeof(T));
  }
  return true;
}

template <class Work>
auto with_sample(const Geometry& geometry, Work work) {
  return geometry.sample_bytes == 1 ? work(uint8_t()) : geometry.sample_bytes == 2 ? work(uint16_t()) : work(uint32_t());
}

}  // namespace

bool is_predicted(Span<const char> coded) { return coded.size && (coded[0] == kSmooth || coded[0] == kEdges); }

std::string encode_predicted(const Geometry& geometry, const char* frame) {
  return with_sample(geometry, [&](auto zero) { return encode<decltype(zero)>(geometry, frame); });
}

bool decode_predicted(const Geometry& geometry, Span<const char> coded, char* frame) {
  return with_sample(geometry, [&](auto zero) { return decode<decltype(zero)>(geometry, coded, frame); });
}

}  // namespace relive
