#include "core/fusion/kernel_cache.h"

#include <zlib.h>

#include "core/base/check.h"
#include "core/base/files.h"
#include "core/base/preparation.h"
#include "core/build_config.h"
#include "core/fusion/cuda_source.h"

namespace halftone::detail::fusion {
namespace {

constexpr std::size_t kCrcLength = 8;
/// Far above any kernel's. A larger file is not read.
constexpr std::size_t kMostFileBytes = 64 << 20;

std::string crc_of(std::string_view bytes) {
  return fmt::format("{:08x}", crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

/// Empty unless the file is intact and was made from `key`.
[[maybe_unused]] std::string saved_cubin(const std::string& path, const std::string& key) try {
  const std::string file = read_file(path, kMostFileBytes);
  const std::string_view contents = std::string_view(file).substr(std::min(kCrcLength, file.size()));
  const bool is_intact = file.starts_with(crc_of(contents)) && contents.starts_with(key);
  return is_intact ? std::string(contents.substr(key.size())) : "";
} catch (const Error&) {
  return {};
}

}  // namespace

std::string cached_cubin(const std::filesystem::path& folder, const std::string& source, int capability) {
  if constexpr (!kCudaBuilt) {
    fail("fusion", "this build has no CUDA support");
  } else {
    const std::string key = fmt::format("\nHalftone {} with library {}, NVRTC {}, sm_{}\n{}\n", kVersion,
                                        crc_of(device_library()), compiler_version(), capability, source);
    const std::string path = folder / fmt::format("{:016x}.kernel", std::hash<std::string>{}(key));
    if (std::string saved = saved_cubin(path, key); !saved.empty()) return saved;
    const Preparation compiling(folder, key);
    if (std::string saved = saved_cubin(path, key); !saved.empty()) return saved;
    std::string cubin = compile(source, capability);
    try {
      write_file_atomically(path, crc_of(key + cubin) + key + cubin);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next process compiles it again.
    }
    return cubin;
  }
}

}  // namespace halftone::detail::fusion
