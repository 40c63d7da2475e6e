// Frames of one size, each kept once: finding those that are stored, storing the rest, decoding.
#include <nanobind/stl/vector.h>
#define XXH_INLINE_ALL
#include <xxhash/xxhash.h>

#include <atomic>
#include <thread>
#include <unordered_map>

#include "kernels/codec.hpp"
#include "kernels/copy.hpp"
#include "bindings/heap.hpp"
#include "bindings/paging.hpp"
#include "bindings/rows.hpp"

namespace relive {
namespace {

constexpr int64_t kBytesPerThread = 2 << 20;  // less is decoded before a thread has started
constexpr size_t kDictionaryHead = 8;         // zeros, so that no frame passes for zstd's own format

// Only a hint, since bytes are always compared. So a file may hold those of another hash.
uint64_t fingerprint(const char* data, int64_t bytes) { return XXH3_64bits(data, bytes); }

// `copying`, for work that may throw.
template <class Work>
void working(int64_t bytes, Work&& work) {
  std::exception_ptr failure;
  copying(bytes, [&] {
    try {
      work();
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

// The frames of one write, before any is stored.
struct Encoded {
  struct Distinct {
    uint64_t fingerprint;
    const char* source;
    Reference stored;        // zero if it is new
    int64_t offset, length;  // of a new one, in `compressed`; at its full length it is not there
  };
  std::vector<nb::object> owners;
  std::vector<Distinct> distinct;
  std::vector<int64_t> choices;  // for each frame, its number in `distinct`, or -1 for zeros
  std::vector<char> compressed;
  int64_t new_bytes = 0;
};

class Frames {
 public:
  // `recent` holds pairs of (fingerprint, reference), two to a set with the latest first.
  // `dictionary` has room for the first frame, and then a flag that it is there.
  Frames(const Heap& heap, int64_t frame_bytes, Array<uint64_t> recent, Array<uint8_t> dictionary, bool compresses,
         bool on_disk)
      : heap_(heap), pager_(on_disk), bytes_(frame_bytes), recent_(recent), dictionary_(dictionary), compresses_(compresses) {
    if (bytes_ < 1 || bytes_ >> Reference::kLengthBits || recent.size() < 4 || recent.size() % 4 ||
        int64_t(dictionary.size()) != dictionary_bytes(bytes_))
      throw std::invalid_argument("the frames' arrays have the wrong size");
  }

  static int64_t dictionary_bytes(int64_t frame_bytes) { return kDictionaryHead + frame_bytes + 1; }

  // Each array is dense and holds whole frames.
  Encoded encode(nb::list arrays) {
    Encoded encoded;
    std::vector<const char*> sources;
    for (nb::handle array : arrays) {
      View view;
      if (!borrow(array, view) || !view.is_dense_from(0)) throw nb::type_error("expected dense CPU frames");
      encoded.owners.push_back(nb::borrow(array));
      for (int64_t at = 0; at + bytes_ <= view.shape.count() * view.type.bytes(); at += bytes_)
        sources.push_back(view.data + at);
    }
    auto first = std::find_if_not(sources.begin(), sources.end(), [&](const char* s) { return is_zero(s); });
    if (compresses_ && first != sources.end()) digest(*first);
    working(sources.size() * bytes_, [&] {
      std::unordered_multimap<uint64_t, int64_t> met;
      std::vector<char> scratch(bytes_);
      for (const char* source : sources)
        encoded.choices.push_back(is_zero(source) ? -1 : number_of(source, encoded, met, scratch.data()));
    });
    return encoded;
  }

  // Stores the new frames and returns every frame's reference, each counted once. If there is no
  // room it returns None, and the counts are as they were.
  nb::object store(const Encoded& encoded, bool cannot_grow) {
    Output output = new_tensor(kInt64, Shape(encoded.choices.size()));
    std::vector<Reference> held;
    bool fits = true;
    working(encoded.new_bytes, [&] {
      for (const auto& frame : encoded.distinct) heap_.count(held.emplace_back(frame.stored), 1);
      for (size_t n = 0; n < held.size() && fits; ++n) {
        const auto& frame = encoded.distinct[n];
        if (!held[n].bits && (fits = (held[n] = heap_.allocate(frame.length, cannot_grow)).bits)) {
          heap_.count(held[n], 1);
          const char* bytes = frame.length == bytes_ ? frame.source : encoded.compressed.data() + frame.offset;
          std::memcpy(heap_.find(held[n]), bytes, frame.length);
        }
      }
      for (size_t i = 0; i < encoded.choices.size() && fits; ++i) {
        int64_t n = encoded.choices[i];
        heap_.count(output.as<Reference>()[i] = n < 0 ? Reference{} : held[n], 1);
        if (n >= 0) remember(encoded.distinct[n].fingerprint, held[n]);
      }
      for (Reference frame : held) heap_.count(frame, -1);
    });
    return fits ? output.tensor : nb::none();
  }

  void count(nb::handle reference_array, int change) {
    View view = borrow_dense(reference_array, kInt64);
    const Reference* references = reinterpret_cast<const Reference*>(view.data);
    for (int64_t i = 0, count = view.shape.count(); i < count; ++i) heap_.count(references[i], change);
  }

  void reset() { heap_.reset(); }

  // Turns each `[..., stack]` array of references into a `[..., *shape]` tensor like `model`, in
  // which a stack's frames alternate every `run` bytes. A frame that recurs is decoded once.
  nb::list decode(nb::list reference_arrays, nb::handle model_array, int64_t run, int threads) {
    View model;
    if (!borrow(model_array, model) || run < 1 || bytes_ % run) throw std::invalid_argument("not a stack of these frames");
    int64_t stack_bytes = model.shape.count() * model.type.bytes(), stack = stack_bytes / bytes_;
    nb::list tensors;
    std::vector<Task> tasks;
    for (nb::handle array : reference_arrays) {
      View view = borrow_dense(array, kInt64);
      Shape shape = view.shape;
      if (!shape.ndim || shape.sizes[--shape.ndim] != stack || stack * bytes_ != stack_bytes)
        throw std::invalid_argument("not a stack of these frames");
      for (int d = 0; d < model.shape.ndim; ++d) shape.push(model.shape.sizes[d]);
      Output output = new_tensor(model.type, shape);
      tensors.append(output.tensor);
      for (int64_t i = 0, count = view.shape.count(); i < count; ++i)
        tasks.push_back({reinterpret_cast<const Reference*>(view.data)[i], output.data + i / stack * stack_bytes + i % stack * run});
    }
    if (compresses_) digest(nullptr);
    int64_t bytes = tasks.size() * bytes_;
    std::sort(tasks.begin(), tasks.end(), [](const Task& a, const Task& b) { return a.frame.bits < b.frame.bits; });
    auto request = [&](PageRequests&& pages) {
      for (const Task& task : tasks)
        if (const char* stored = heap_.find(task.frame)) pages.add(stored, task.frame.length());
    };
    int64_t parts = std::clamp<int64_t>(bytes / kBytesPerThread, 1, std::max(threads, 1));
    bool whole = false;
    pager_.reading(bytes, request, [&] { whole = decode_all(tasks, run, stack, parts); });
    if (!whole) throw std::invalid_argument("a stored frame is damaged");
    return tensors;
  }

 private:
  struct Task {
    Reference frame;
    char* output;
  };

  bool is_zero(const char* frame) const { return !frame[0] && !std::memcmp(frame, frame + 1, bytes_ - 1); }
  uint64_t* set_of(uint64_t print) const { return recent_.data() + print % (recent_.size() / 4) * 4; }

  void remember(uint64_t print, Reference frame) {
    uint64_t* set = set_of(print);
    if (set[0] != print) set[2] = set[0], set[3] = set[1];
    set[0] = print, set[1] = frame.bits;
  }

  // The first frame ever is the dictionary: later ones share its background. With the GIL held,
  // so that threads which decode never see a digest half made.
  void digest(const char* first) {
    uint8_t *dictionary = dictionary_.data(), &present = dictionary[kDictionaryHead + bytes_];
    if (!present && first) {
      std::memcpy(dictionary + kDictionaryHead, first, bytes_);
      std::atomic_thread_fence(std::memory_order_release);
      present = 1;
    }
    if (present && !reading_) reading_ = codec::own(ZSTD_createDDict(dictionary, kDictionaryHead + bytes_));
    if (first && !writing_) writing_ = codec::own(ZSTD_createCDict(dictionary, kDictionaryHead + bytes_, codec::kLevel));
  }

  int64_t number_of(const char* source, Encoded& encoded, std::unordered_multimap<uint64_t, int64_t>& met, char* scratch) const {
    uint64_t print = fingerprint(source, bytes_);
    for (auto [at, end] = met.equal_range(print); at != end; ++at)
      if (!std::memcmp(encoded.distinct[at->second].source, source, bytes_)) return at->second;
    Encoded::Distinct frame{print, source, {}, int64_t(encoded.compressed.size()), bytes_};
    for (const uint64_t* entry : {set_of(print), set_of(print) + 2}) {
      Reference candidate{entry[1]};
      if (frame.stored.bits || entry[0] != print || !heap_.find(candidate) || !heap_.is_settled(candidate)) continue;
      const char* bytes = bytes_of(candidate, scratch);
      if (bytes && !std::memcmp(bytes, source, bytes_)) frame.stored = candidate;
    }
    if (!frame.stored.bits && compresses_) {
      size_t length = codec::compress(scratch, bytes_ - 1, source, bytes_, writing_.get());
      if (length < size_t(bytes_)) encoded.compressed.insert(encoded.compressed.end(), scratch, scratch + (frame.length = length));
    }
    encoded.new_bytes += frame.stored.bits ? 0 : frame.length;
    encoded.distinct.push_back(frame);
    return met.emplace(print, encoded.distinct.size() - 1)->second;
  }

  // The frame where it is stored, or else decoded into `room`. Null if it is damaged.
  const char* bytes_of(Reference frame, char* room) const {
    if (!frame.bits) return static_cast<char*>(std::memset(room, 0, bytes_));
    const char* stored = heap_.find(frame);
    if (!stored || frame.length() == bytes_) return stored;
    if (!reading_) return nullptr;
    return codec::decompress(room, bytes_, stored, frame.length(), reading_.get()) == size_t(bytes_) ? room : nullptr;
  }

  bool decode_all(const std::vector<Task>& tasks, int64_t run, int64_t stack, int64_t threads) const {
    std::atomic<bool> whole = true;
    auto part = [&](int64_t number) {
      try {
        if (!decode_some(tasks.data() + tasks.size() * number / threads, tasks.data() + tasks.size() * (number + 1) / threads, run, stack))
          whole = false;
      } catch (const std::bad_alloc&) {
        whole = false;
      }
    };
    std::vector<std::thread> helpers;
    for (int64_t number = 1; number < threads; ++number) {
      try {
        helpers.emplace_back(part, number);
      } catch (const std::exception&) {  // the process may have no more threads
        part(number);
      }
    }
    part(0);
    for (std::thread& helper : helpers) helper.join();
    return whole;
  }

  bool decode_some(const Task* begin, const Task* end, int64_t run, int64_t stack) const {
    std::vector<char> scratch(run == bytes_ ? 0 : bytes_);
    for (const Task *task = begin, *later; task != end; task = later) {
      later = std::find_if(task, end, [&](const Task& other) { return other.frame.bits != task->frame.bits; });
      const char* next = later == end ? nullptr : heap_.find(later->frame);
      __builtin_prefetch(next);
      const char* frame = bytes_of(task->frame, run == bytes_ ? task->output : scratch.data());
      if (!frame) return false;
      if (run == bytes_) {
        if (frame != task->output) copy_cold(task->output, frame, bytes_, next ? next : frame);
        ++task;
      }
      for (; task != later; ++task) {
        with_copier(run, [frame, run, stack, bytes = bytes_, output = task->output](auto copy) {
          for (int64_t at = 0; at < bytes; at += run) copy(output + at * stack, frame + at);
        });
      }
    }
    return true;
  }

  Heap heap_;
  Pager pager_;
  int64_t bytes_;
  Array<uint64_t> recent_;
  Array<uint8_t> dictionary_;
  bool compresses_;
  codec::Owned<ZSTD_DDict> reading_;
  codec::Owned<ZSTD_CDict> writing_;
};

}  // namespace

void bind_frames(nb::module_& module) {
  nb::class_<Heap>(module, "Heap").def(nb::init<Array<int64_t>, Array<uint32_t>, std::vector<Array<uint8_t>>, int64_t>());
  nb::class_<Encoded>(module, "Encoded").def_ro("new_bytes", &Encoded::new_bytes);
  nb::class_<Frames>(module, "Frames")
      .def(nb::init<const Heap&, int64_t, Array<uint64_t>, Array<uint8_t>, bool, bool>())
      .def_static("dictionary_bytes", &Frames::dictionary_bytes)
      .def("encode", &Frames::encode)
      .def("store", &Frames::store)
      .def("count", &Frames::count)
      .def("reset", &Frames::reset)
      .def("decode", &Frames::decode);
}

}  // namespace relive
