// NVRTC needs no GPU, so these compile the generated CUDA wherever the build has CUDA.
#include "core/fusion/kernel_cache.h"

#include <fstream>

#include "core/base/files.h"
#include "core/build_config.h"
#include "core/fusion/cuda_source.h"
#include "tests/support/steps.h"
#include "tests/support/warnings.h"

namespace halftone::test {
namespace {

namespace fusion = detail::fusion;

/// One program that applies every elementwise function, and converts to and from every type.
fusion::Program program_of_everything() {
  fusion::Program program{{4096}, {}, {}};
  const auto view = [&](DType dtype) { return fusion::View{program.length(), {0, 4096 * size_of(dtype)}, dtype, {1}}; };
  int last = program.add({.opcode = fusion::Opcode::Load, .view = view(DType::Float32)});
  const auto apply = [&](fusion::Function function, DType dtype) {
    last = program.add(
        {.opcode = fusion::Opcode::Apply, .dtype = dtype, .inputs = {last, last, last}, .function = function});
  };
  const auto convert = [&](DType dtype) {
    last = program.add({.opcode = fusion::Opcode::Convert, .dtype = dtype, .inputs = {last, -1, -1}});
    program.stores.push_back({view(dtype), last});
    last = program.add({.opcode = fusion::Opcode::Load, .dtype = dtype, .view = view(dtype)});
  };
#define HT_APPLY(name, ...) apply(Which::name, held);
  for (const DType held : {DType::Int64, DType::Float32}) {
    using Which = detail::Arithmetic;
    convert(held);
    HT_ARITHMETIC_FUNCTIONS(HT_APPLY)
  }
  using Which = detail::Transcendental;
  const DType held = DType::Float32;
  HT_TRANSCENDENTAL_FUNCTIONS(HT_APPLY)
#undef HT_APPLY
  for (const DType dtype : {DType::Float16, DType::BFloat16, DType::Int32, DType::UInt8, DType::Bool}) convert(dtype);
  return program;
}

/// Keeps a test's kernels out of the user's cache.
class OwnCacheFolder : public TemporaryFolder {
 public:
  OwnCacheFolder() { setenv(kVariable, path().c_str(), 1); }
  ~OwnCacheFolder() { setenv(kVariable, previous_.c_str(), 1); }
  OwnCacheFolder(const OwnCacheFolder&) = delete;
  OwnCacheFolder& operator=(const OwnCacheFolder&) = delete;

  std::vector<std::string> kernels() const {
    std::vector<std::string> files;
    for (const auto& entry : std::filesystem::directory_iterator(file("kernels"))) files.push_back(entry.path());
    return files;
  }

 private:
  static constexpr const char* kVariable = "HALFTONE_CACHE_DIR";
  std::string previous_ = detail::cache_folder();
};

TEST_CASE("Every function, type and schedule compiles for old and new cards", "[fusion]") {
  if constexpr (detail::kCudaBuilt) {
    const int capability = GENERATE(75, 90);
    const fusion::Scheduled everything{program_of_everything(), {.columns = 1, .lanes = fusion::kThreads, .tiles = 16}};
    CHECK(fusion::compile(fusion::cuda_source({&everything, 1}).text, capability).starts_with("\177ELF"));

    const ScopedDevice cpu(Device::CPU);
    const OwnCacheFolder cache;
    const Warnings warnings;
    const detail::ScopedValue compiling(detail::settings().compile_for, capability);
    const Tensor x = randn({4, 1400, 192}, {DType::BFloat16}).set_requires_grad();
    const Tensor weight = randn({192}).set_requires_grad();
    const auto step = [&] {
      const Tensor y = dropout(layer_norm(x, {192}, weight, {}), 0.5).transpose(1, 2).contiguous();
      return grad({mean(y * y) + sum(amax(y, {0}))}, {x, weight});
    };
    plan_of(step);
    warnings.require_none();
    CHECK(cache.kernels().size() >= 4);
  }
}

TEST_CASE("A damaged or unwritable kernel cache costs only time", "[fusion]") {
  if constexpr (detail::kCudaBuilt) {
    const OwnCacheFolder cache;
    const auto cubin_in = [](const std::string& folder, int value) {
      return fusion::cached_cubin(folder, fmt::format("extern \"C\" __global__ void k(int* p) {{ *p = {}; }}", value),
                                  90);
    };
    const std::string cubin = cubin_in(cache.file("kernels"), 1);
    const std::string path = cache.kernels().at(0);
    const std::string intact = detail::read_file(path);
    REQUIRE(intact.ends_with(cubin));

    const auto long_ago = std::filesystem::last_write_time(path) - std::chrono::hours(1);
    std::filesystem::last_write_time(path, long_ago);
    CHECK(cubin_in(cache.file("kernels"), 1) == cubin);
    CHECK(std::filesystem::last_write_time(path) == long_ago);

    REQUIRE(cubin_in(cache.file("other"), 2) != cubin);
    std::string flipped = intact;
    flipped[flipped.size() - 100] ^= 1;
    const std::string of_another = detail::read_file(std::filesystem::directory_iterator(cache.file("other"))->path());
    for (const std::string& damaged : {std::string(), intact.substr(0, intact.size() - 1), flipped, of_another}) {
      std::ofstream(path, std::ios::binary) << damaged;
      CHECK(cubin_in(cache.file("kernels"), 1) == cubin);
      CHECK(detail::read_file(path) == intact);
    }
    CHECK(cubin_in(path + "/below_a_file", 1) == cubin);
  }
}

TEST_CASE("A step whose kernels cannot be compiled runs unfused, with a warning", "[fusion]") {
  const Warnings warnings;
  const detail::ScopedValue unknown_card(detail::settings().compile_for, 1);
  const Tensor x = randn({300, 40});
  const auto body = [&] { return softmax(x * 2 + 1, 1); };
  auto step = capture(body);
  require_equal(step(), body());
  CHECK(step.last_plan().launches == Names{"mul", "add", "softmax"});
  warnings.require_one("runs unfused");
}

}  // namespace
}  // namespace halftone::test
