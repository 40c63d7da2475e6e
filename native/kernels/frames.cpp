#include "kernels/frames.hpp"

#define XXH_INLINE_ALL
#include <xxhash/xxhash.h>

#include <cstring>
#include <unordered_map>

#include "kernels/copy.hpp"
#include "kernels/parallel.hpp"

namespace relive {
namespace {

// Less than this is done before a thread has started.
constexpr int64_t kDecodedPerThread = 2 << 20, kCompressedPerThread = 256 << 10;

// Calls `work(begin, end)` on equal parts of `count` items, and throws what it threw.
template <class Work>
void in_parts(int64_t count, int64_t useful, int64_t threads, Work work) {
  int64_t parts = std::clamp<int64_t>(useful, 1, std::max<int64_t>(threads, 1));
  std::vector<std::exception_ptr> failures(parts);
  parallel_for(parts, parts, [&](int64_t part) {
    try {
      work(count * part / parts, count * (part + 1) / parts);
    } catch (const std::exception&) {
      failures[part] = std::current_exception();
    }
  });
  for (const std::exception_ptr& failure : failures)
    if (failure) std::rethrow_exception(failure);
}

bool is_zero(const char* frame, int64_t bytes) { return !frame[0] && !std::memcmp(frame, frame + 1, bytes - 1); }

// Takes the encoding of an equal frame in the heap. It is copied before it is checked, since a
// writer may be changing it.
bool reuse_encoding(Blobs::Blob& blob, const Lossless& codec, const Heap& heap, Span<char> scratch) {
  for (Reference known : heap.recall(blob.fingerprint)) {
    const char* stored = heap.find(known);
    if (!stored || known.length() > scratch.size) continue;
    if (known.length() == scratch.size) return true;  // it did not compress
    std::string copy(stored, known.length());
    if (!codec.decode(copy, scratch)) continue;
    if (std::memcmp(scratch.data, blob.source.data, scratch.size)) continue;
    blob.encoded = std::move(copy);
    return true;
  }
  return false;
}

// The frame where it is stored, or else decoded into `room`.
const char* bytes_of(const Heap& heap, const Lossless* codec, Reference frame, Span<char> room) {
  if (!frame.bits) return static_cast<char*>(std::memset(room.data, 0, room.size));
  const char* stored = heap.find(frame);
  if (stored && frame.length() == room.size) return stored;
  require(stored && codec && codec->decode({stored, frame.length()}, room), "a stored frame is damaged");
  return room.data;
}

void decode_some(const Heap& heap, const Lossless* codec, const FrameTask* begin, const FrameTask* end, StackLayout layout) {
  const int64_t bytes = layout.frame_bytes, depth = layout.depth, run = layout.run;
  std::vector<char> scratch(run == bytes ? 0 : bytes);
  for (const FrameTask *task = begin, *later; task != end; task = later) {
    later = std::find_if(task, end, [&](const FrameTask& other) { return other.frame.bits != task->frame.bits; });
    const char* next = later == end ? nullptr : heap.find(later->frame);
    __builtin_prefetch(next);
    const char* frame = bytes_of(heap, codec, task->frame, {run == bytes ? task->output : scratch.data(), bytes});
    if (run == bytes) {
      if (frame != task->output) copy_cold(task->output, frame, bytes, next ? next : frame);
      ++task;
    }
    for (; task != later; ++task) {
      with_copier(run, [=, output = task->output](auto copy) {
        for (int64_t at = 0; at < bytes; at += run) copy(output + at * depth, frame + at);
      });
    }
  }
}

}  // namespace

std::string Lossless::encode(Span<const char> frame, bool may_predict, Span<char> scratch) const {
  size_t whole = frame.size, length = std::min(zstd.compress({scratch.data, frame.size - 1}, frame), whole);
  // Prediction is slower both ways, so it is not tried on a frame that shrank well, and must gain.
  if (may_predict && length > whole / 8 && geometry.bytes() == frame.size) {
    if (std::string coded = encode_predicted(geometry, frame.data); coded.size() < length - length / 10) return coded;
  }
  return {scratch.data, length < whole ? length : 0};
}

bool Lossless::decode(Span<const char> coded, Span<char> frame) const {
  if (is_predicted(coded)) return geometry.bytes() == frame.size && decode_predicted(geometry, coded, frame.data);
  return zstd.decompress(frame, coded) == size_t(frame.size);
}

void split_frames(const std::vector<Span<const char>>& arrays, int64_t bytes, int64_t depth, Blobs& blobs) {
  require(bytes > 0 && depth > 0, "a stack needs a frame, and a frame a byte");
  std::unordered_multimap<uint64_t, int64_t> met;
  auto equals = [&](int64_t number, const char* frame) {
    if (number < 0 || number >= int64_t(blobs.distinct.size())) return false;
    const char* known = blobs.distinct[number].source.data;
    return known == frame || !std::memcmp(known, frame, bytes);
  };
  auto number_of = [&](const char* frame, int64_t guess) -> int64_t {
    if (equals(guess, frame)) return guess;  // which saves hashing it
    if (is_zero(frame, bytes)) return -1;
    uint64_t fingerprint = XXH3_64bits(frame, bytes);
    for (auto [at, end] = met.equal_range(fingerprint); at != end; ++at)
      if (equals(at->second, frame)) return at->second;
    blobs.distinct.push_back({fingerprint, {frame, bytes}, {}});
    return met.emplace(fingerprint, blobs.distinct.size() - 1)->second;
  };
  // Stack by stack through all arrays, so that an equal frame was met lately and is in the cache.
  int64_t frames = arrays.empty() ? 0 : arrays[0].size / bytes;
  for (Span<const char> array : arrays)
    require(array.size == frames * bytes && frames % depth == 0, "expected equally many whole stacks");
  blobs.choices.resize(frames * arrays.size());
  const int64_t* last = nullptr;  // the choices of the stack before, which this one repeats or follows
  for (int64_t first = 0; first < frames; first += depth) {
    for (size_t a = 0; a < arrays.size(); ++a) {
      int64_t *choices = &blobs.choices[a * frames + first], shift = a > 0 || arrays.size() == 1;
      for (int64_t f = 0; f < depth; ++f)
        choices[f] = number_of(arrays[a].data + (first + f) * bytes, last && f + shift < depth ? last[f + shift] : -1);
      last = choices;
    }
  }
}

void compress_frames(Blobs& blobs, const Lossless& codec, bool may_predict, const Heap* heap, int64_t threads) {
  if (blobs.distinct.empty()) return;
  int64_t count = blobs.distinct.size(), bytes = blobs.distinct[0].source.size;
  in_parts(count, std::min(count, count * bytes / kCompressedPerThread), threads, [&](int64_t begin, int64_t end) {
    std::vector<char> scratch(bytes);
    for (int64_t n = begin; n < end; ++n) {
      Blobs::Blob& blob = blobs.distinct[n];
      blob.encoded.clear();
      if (!heap || !reuse_encoding(blob, codec, *heap, scratch)) blob.encoded = codec.encode(blob.source, may_predict, scratch);
    }
  });
}

void decode_frames(const Heap& heap, const Lossless* codec, Span<const FrameTask> tasks, StackLayout layout, int64_t threads) {
  in_parts(tasks.size, tasks.size * layout.frame_bytes / kDecodedPerThread, threads,
           [&](int64_t begin, int64_t end) { decode_some(heap, codec, tasks.data + begin, tasks.data + end, layout); });
}

}  // namespace relive
