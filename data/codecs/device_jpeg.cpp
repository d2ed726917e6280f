#include "data/codecs/device_jpeg.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>

#include "core/base/check.h"
#include "core/device/gpu.h"
#include "data/codecs/image_file.h"
#include "data/codecs/jpeg_file.h"

namespace halftone::detail {
namespace {

constexpr const char* kQueuesVariable = "CUDA_DEVICE_MAX_CONNECTIONS";

/// What is needed of nvjpeg.h, whose binary interface is the same in CUDA 12 and 13. Some toolkits lack the header and
/// the library, so the library is loaded when the program runs. Every call returns 0 for success.
struct NvjpegLibrary {
  static constexpr int kHardwareBackend = 3;
  static constexpr int kSubsampling444 = 0;
  static constexpr int kInterleavedRgb = 5;
  static constexpr unsigned kInterpolatedUpsampling = 1U << 5;

  struct Target {
    std::array<std::uint8_t*, 4> planes;
    std::array<std::size_t, 4> pitches;
  };

  NvjpegLibrary() {
    const char* given = std::getenv("HALFTONE_NVJPEG");
    if (given != nullptr && given == std::string_view("off")) throw Error("HALFTONE_NVJPEG is off");
    if (!gpu::unavailable_reason().empty()) throw Error("there is no GPU");
    const std::string runtime = gpu::versions().runtime;
    const std::string name =
        given != nullptr && *given != '\0' ? given : "libnvjpeg.so." + runtime.substr(0, runtime.find('.'));
    // It stays loaded, as CUDA's libraries must.
    void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) throw Error(dlerror());
    const auto find = [&]<class Function>(Function*& function, const char* symbol) {
      function = reinterpret_cast<Function*>(dlsym(library, symbol));
      if (function == nullptr) throw Error(fmt::format("{} lacks {}", name, symbol));
    };
    find(create, "nvjpegCreateEx");
    find(destroy, "nvjpegDestroy");
    find(create_state, "nvjpegJpegStateCreate");
    find(destroy_state, "nvjpegJpegStateDestroy");
    find(preallocate, "nvjpegDecodeBatchedPreAllocate");
    find(begin_batch, "nvjpegDecodeBatchedInitialize");
    find(decode_batch, "nvjpegDecodeBatched");
  }

  int (*create)(int backend, void* device_allocator, void* pinned_allocator, unsigned flags, void** handle) = nullptr;
  int (*destroy)(void* handle) = nullptr;
  int (*create_state)(void* handle, void** state) = nullptr;
  int (*destroy_state)(void* state) = nullptr;
  int (*preallocate)(void* handle, void* state, int images, int width, int height, int subsampling,
                     int format) = nullptr;
  int (*begin_batch)(void* handle, void* state, int images, int threads, int format) = nullptr;
  int (*decode_batch)(void* handle, void* state, const std::uint8_t* const* files, const std::size_t* lengths,
                      Target* targets, GpuStream stream) = nullptr;
};

class Nvjpeg final : public DeviceJpegDecoder {
 public:
  /// Throws with the reason why it cannot be used.
  explicit Nvjpeg(Chroma chroma) {
    gpu::properties();  // Selects this rank's card.
    const unsigned flags = chroma == Chroma::Interpolated ? NvjpegLibrary::kInterpolatedUpsampling : 0;
    if (library_.create(NvjpegLibrary::kHardwareBackend, nullptr, nullptr, flags, &handle_) != 0)
      throw Error("nvJPEG finds no JPEG hardware in this card");
    if (const int status = library_.create_state(handle_, &state_); status != 0) {
      library_.destroy(handle_);
      throw Error(fmt::format("nvJPEG failed to start, with status {}", status));
    }
    // Whatever the size, this makes the decoder pool its memory instead of allocating for each batch.
    library_.preallocate(handle_, state_, 1, 1, 1, NvjpegLibrary::kSubsampling444, NvjpegLibrary::kInterleavedRgb);
  }
  ~Nvjpeg() override {
    gpu::between_captures([this] {
      library_.destroy_state(state_);
      library_.destroy(handle_);
    });
  }
  Nvjpeg(const Nvjpeg&) = delete;
  Nvjpeg& operator=(const Nvjpeg&) = delete;

 private:
  bool try_decode(std::span<const EncodedImage> images, std::uint8_t* pixels, GpuStream stream) override {
    std::vector<const std::uint8_t*> files;
    std::vector<std::size_t> lengths;
    std::vector<NvjpegLibrary::Target> targets;
    // When it interpolates, the library stalls at each change of sampling within a batch.
    std::vector<std::reference_wrapper<const EncodedImage>> sorted(images.begin(), images.end());
    std::ranges::stable_sort(sorted, {}, &EncodedImage::sampling);
    for (const EncodedImage& image : sorted) {
      files.push_back(image.bytes.data());
      lengths.push_back(image.bytes.size());
      targets.push_back({{pixels + image.offset}, {static_cast<std::size_t>(3 * image.shape.width)}});
    }
    // The hardware writes at once, whatever the stream is waiting for. This also frees the state of the previous batch.
    gpu::Event(stream).wait();
    bool is_queued = false;
    // The library may free memory, which spoils another thread's capture.
    gpu::between_captures([&] {
      is_queued = library_.begin_batch(handle_, state_, static_cast<int>(images.size()), 1,
                                       NvjpegLibrary::kInterleavedRgb) == 0 &&
                  library_.decode_batch(handle_, state_, files.data(), lengths.data(), targets.data(), stream) == 0;
    });
    return is_queued;
  }

  NvjpegLibrary library_;
  void* handle_ = nullptr;
  void* state_ = nullptr;
};

}  // namespace

void DeviceJpegDecoder::decode(std::span<const EncodedImage> images, std::uint8_t* pixels, GpuStream stream) {
  if (images.empty() || try_decode(images, pixels, stream)) return;
  if (images.size() > 1) {
    // Halving finds the files at fault, so which decoder a file gets never depends on its batch.
    decode(images.first(images.size() / 2), pixels, stream);
    return decode(images.subspan(images.size() / 2), pixels, stream);
  }
  const EncodedImage& image = images.front();
  std::vector<std::uint8_t> rgb(image.shape.bytes());
  copy_pixels(with_skip_hint([&] { return JpegFile(image.path, image.bytes).decode(); }), 3, rgb.data());
  copy_bytes(pixels + image.offset, rgb.data(), image.shape.bytes(), stream);
}

std::unique_ptr<DeviceJpegDecoder> open_nvjpeg(Chroma chroma) try {
  return std::make_unique<Nvjpeg>(chroma);
} catch (const Error&) {
  return nullptr;
}

void ask_for_more_queues() { setenv(kQueuesVariable, "32", 0); }

void warn_of_few_queues() {
  if (std::getenv(kQueuesVariable) != nullptr) return;
  warn("DataLoader",
       fmt::format("nvJPEG may wait for each step to end before it decodes. For both to run at once, start "
                   "the program with {}=32",
                   kQueuesVariable));
}

std::string describe_jpeg_decoder() try {
  const Nvjpeg decoder(Chroma::Repeated);
  return "nvJPEG, on the card's JPEG hardware";
} catch (const Error& reason) {
  return fmt::format("libjpeg-turbo, on the CPU ({})", reason.what());
}

}  // namespace halftone::detail
