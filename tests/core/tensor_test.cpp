#include <filesystem>
#include <fstream>
#include <sstream>

#include "core/kernels/philox.h"
#include "tests/support/compare.h"

namespace halftone::test {
namespace {

using Integers = std::vector<std::int64_t>;

Tensor counting(std::int64_t rows, std::int64_t columns) {
  return arange(rows * columns, {.dtype = DType::Float32}).reshape({rows, columns});
}

TEST_CASE("New tensors have the asked shape, type and values", "[core][device]") {
  const DType dtype =
      GENERATE(DType::Float32, DType::Float16, DType::BFloat16, DType::Int64, DType::Int32, DType::UInt8);
  INFO(name_of(dtype));
  const Tensor sevens = full({2, 3}, 7, {.dtype = dtype});
  CHECK(sevens.dtype() == dtype);
  CHECK(sevens.device() == default_device());
  CHECK(sevens.strides() == Shape{3, 1});
  CHECK(sevens.size(-1) == 3);
  require_values(sevens, {7, 7, 7, 7, 7, 7});
  require_values(zeros({3}, {.dtype = dtype}), {0, 0, 0});
  require_values(ones({}, {.dtype = dtype}), {1});
  require_values(arange(4, {.dtype = dtype}), {0, 1, 2, 3});
  require_values(tensor({5, 2}, {.dtype = dtype}), {5, 2});
  CHECK(empty({2, 0, 3}, {.dtype = dtype}).numel() == 0);
  CHECK(arange(0, {.dtype = dtype}).shape() == Shape{0});
}

TEST_CASE("Types default to FP32 and Int64, and host memory is copied", "[core][device]") {
  CHECK_FALSE(Tensor().defined());
  CHECK(ones({1}).dtype() == DType::Float32);
  CHECK(tensor({1.5}).dtype() == DType::Float32);
  CHECK(arange(2).dtype() == DType::Int64);
  CHECK(randint(0, 2, {1}).dtype() == DType::Int64);
  constexpr std::int64_t kBeyondDouble = (std::int64_t{1} << 60) + 1;
  CHECK(tensor({kBeyondDouble}).item<std::int64_t>() == kBeyondDouble);

  std::array<std::uint8_t, 4> bytes = {0, 1, 128, 255};
  const Tensor stored = from_memory(bytes.data(), DType::UInt8, {2, 2});
  const Tensor converted = from_memory(bytes.data(), DType::UInt8, {4}, {.dtype = DType::Float16});
  bytes.fill(9);
  CHECK(stored.dtype() == DType::UInt8);
  CHECK(converted.dtype() == DType::Float16);
  require_values(stored, {0, 1, 128, 255});
  require_values(converted, {0, 1, 128, 255});
}

TEST_CASE("Types are promoted as in PyTorch", "[core][device]") {
  const auto of = [](DType dtype) { return ones({2}, {.dtype = dtype}); };
  CHECK((of(DType::Float16) + of(DType::BFloat16)).dtype() == DType::Float32);
  CHECK((of(DType::BFloat16) * of(DType::Int64)).dtype() == DType::BFloat16);
  CHECK((of(DType::Int32) + of(DType::Int64)).dtype() == DType::Int64);
  CHECK((of(DType::Bool) + of(DType::UInt8)).dtype() == DType::UInt8);
  CHECK((of(DType::Int32) + 1).dtype() == DType::Int32);
  CHECK((of(DType::Bool) + 1).dtype() == DType::Int64);
  CHECK((of(DType::UInt8) * 0.5).dtype() == DType::Float32);
}

TEST_CASE("Half tensors are computed and summed in FP32", "[core][device]") {
  const Tensor many = ones({70001}, {.dtype = DType::Float16});
  require_values(sum(many), {70001});
  require_values(sum(many.to(DType::BFloat16)), {70001});
  require_values(matmul(many.slice(0, 0, 6000), many.slice(0, 0, 6000)), {6000});
  // The factor itself is beyond FP16.
  require_values(tensor({0x1p-10}, {.dtype = DType::Float16}) * 0x1p20, {1024});
}

TEST_CASE("Views share their elements", "[core][device]") {
  const Tensor base = counting(2, 3);
  SECTION("slice") {
    base.slice(1, 0, 3, 2).fill_(9);
    require_values(base, {9, 1, 9, 9, 4, 9});
  }
  SECTION("select and transpose") {
    base.transpose(0, 1).select(0, 1).mul_(10);
    require_values(base, {0, 10, 2, 3, 40, 5});
  }
  SECTION("reshape, flatten, squeeze and unsqueeze") {
    base.reshape({3, -1}).unsqueeze(1).squeeze(1).flatten().slice(0, 4, 6).add_(tensor({10.0, 20.0}));
    require_values(base, {0, 1, 2, 3, 14, 25});
  }
  SECTION("detach and expand") {
    const Tensor repeated = base.select(0, 1).expand({2, 3});
    CHECK(repeated.strides() == Shape{0, 1});
    base.detach().mul_(2);
    require_values(repeated, {6, 8, 10, 6, 8, 10});
  }
  SECTION("copies do not") {
    base.clone().fill_(9);
    base.transpose(0, 1).contiguous().fill_(9);
    base.transpose(0, 1).flatten().fill_(9);
    require_values(base, {0, 1, 2, 3, 4, 5});
  }
  SECTION("a conversion with nothing to do gives the tensor itself") {
    CHECK(base.to(DType::Float32).is_same(base));
    CHECK(base.to(default_device()).is_same(base));
    CHECK(base.contiguous().is_same(base));
    CHECK_FALSE(base.transpose(0, 1).is_contiguous());
  }
}

TEST_CASE("A result does not change when its input is written later", "[core][device]") {
  const Tensor x = tensor({-1.0, 2.0});
  const Tensor y = relu(x + x);
  x.fill_(100);
  require_values(y, {0, 4});
}

TEST_CASE("Copies cross devices, layouts and types", "[core][gpu]") {
  const Tensor on_cpu = counting(2, 3).transpose(0, 1).to(Device::CPU);
  CHECK(on_cpu.device() == Device::CPU);
  require_values(on_cpu, {0, 3, 1, 4, 2, 5});
  const Tensor target = ones({2, 4}, {.dtype = DType::Float16});
  target.slice(1, 0, 4, 2).copy_(on_cpu.select(0, 2));
  require_values(target, {2, 1, 5, 1, 2, 1, 5, 1});

  const Tensor leaf = tensor({1.0, 2.0}, {.device = Device::CPU, .requires_grad = true});
  sum(leaf.to(Device::CUDA) * tensor({3.0, 4.0})).backward();
  CHECK(leaf.grad().device() == Device::CPU);
  require_values(leaf.grad(), {3, 4});
}

TEST_CASE("Printing shows values, shape, type and device", "[core][device]") {
  const Tensor small = tensor({1.5, -2.25, 7.0, 0.125, 40.0, 6.0}, {.dtype = DType::Float16}).reshape({2, 3});
  const std::string text = to_string(small);
  for (const char* part : {"1.5", "-2.25", "0.125", "[2, 3]", "fp16", name_of(default_device())}) {
    CHECK_THAT(text, Contains(part));
  }
  const std::string transposed = to_string(small.transpose(0, 1));
  CHECK(transposed.find("0.125") < transposed.find("-2.25"));
  std::ostringstream stream;
  stream << small;
  CHECK(stream.str() == text);

  const std::string abridged = to_string(arange(100000));
  CHECK_THAT(abridged, Contains("...") && Contains("99999") && !Contains("54321"));
  CHECK_THAT(to_string(ones({0, 3})), Contains("[0, 3]"));
  CHECK_THAT(to_string(Tensor()), Contains("undefined"));
}

TEST_CASE("Conversion to half rounds as PyTorch does", "[core][device]") {
  const StateDict& recorded = fixture("conversions");
  const Tensor values = recorded.at("values").to(default_device());
  require_equal(values.to(DType::Float16), recorded.at("rounded/fp16"));
  require_equal(values.to(DType::BFloat16), recorded.at("rounded/bf16"));
}

TEST_CASE("Every FP16 bit pattern converts to its value and back", "[core][device]") {
  std::vector<std::uint16_t> patterns(1 << 16);
  std::iota(patterns.begin(), patterns.end(), 0);
  std::vector<double> expected;
  for (const std::uint16_t bits : patterns) {
    const int exponent = (bits >> 10) & 31;
    const int fraction = bits & 1023;
    double magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
    if (exponent == 31) magnitude = fraction == 0 ? HUGE_VAL : std::nan("");
    expected.push_back(bits >> 15 == 0 ? magnitude : -magnitude);
  }
  const Tensor widened = from_memory(patterns.data(), DType::Float16, {1 << 16}).to(DType::Float32);
  require_values(widened, expected);
  require_values(widened.to(DType::Float16), expected);
}

TEST_CASE("Safetensors files keep every type, in logical order", "[core][device]") {
  StateDict saved;
  for (const auto& entry : with_prefix(fixture("conversions"), "counting/")) {
    INFO(entry.first);
    CHECK(name_of(entry.second.dtype()) == entry.first);
    const bool is_bool = entry.second.dtype() == DType::Bool;
    CHECK(entry.second.to_vector<std::int64_t>() ==
          (is_bool ? Integers{0, 1, 1, 1, 1, 1} : Integers{0, 1, 2, 3, 4, 5}));
    saved[entry.first] = entry.second.to(default_device()).transpose(0, 1);
  }
  REQUIRE(saved.size() == 7);
  saved["a \"quoted\" scalar"] = full({}, 2.5);
  saved["empty"] = ones({0, 3});

  const TemporaryFolder folder;
  const std::string path = folder.file("model.safetensors");
  save_safetensors(path, {{"replaced", ones({1000})}});
  save_safetensors(path, saved);
  const StateDict loaded = load_safetensors(path);
  require_equal(loaded, saved);
  for (const auto& entry : loaded) {
    CHECK(entry.second.dtype() == saved.at(entry.first).dtype());
    CHECK(entry.second.device() == Device::CPU);
  }
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
}

std::string file_bytes(const std::string& header, std::size_t data_bytes, std::uint64_t claimed_length = 0) {
  const std::uint64_t length = claimed_length > 0 ? claimed_length : header.size();
  std::string bytes;
  for (int shift = 0; shift < 64; shift += 8) bytes.push_back(static_cast<char>(length >> shift));
  return bytes + header + std::string(data_bytes, '\1');
}

std::string header_of(const std::string& dtype, const std::string& shape, const std::string& offsets) {
  return R"({"__metadata__":{"format":"pt"},"w":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" +
         offsets + "}}";
}

TEST_CASE("Damaged safetensors files are refused by name", "[core][host]") {
  const TemporaryFolder folder;
  const std::string path = folder.file("weights.safetensors");
  const auto load = [&](const std::string& bytes) {
    std::ofstream(path, std::ios::binary) << bytes;
    return load_safetensors(path);
  };
  const std::string good = header_of("U8", "[2,2]", "[0,4]");
  require_values(load(file_bytes(good, 4)).at("w"), {1, 1, 1, 1});

  const std::map<std::string, std::string> damaged = {
      {"empty", ""},
      {"cut in the length", "abc"},
      {"cut in the header", file_bytes(good, 0).substr(0, 20)},
      {"cut in the data", file_bytes(good, 3)},
      {"huge header", file_bytes(good, 4, ~std::uint64_t{0})},
      {"not JSON", file_bytes("{w:", 4)},
      {"not an object", file_bytes("[1,2]", 4)},
      {"missing field", file_bytes(R"({"w":{"dtype":"U8"}})", 4)},
      {"unknown type", file_bytes(header_of("Q4", "[2,2]", "[0,4]"), 4)},
      {"shape is text", file_bytes(header_of("U8", R"("4")", "[0,4]"), 4)},
      {"shape and bytes differ", file_bytes(header_of("F32", "[2,2]", "[0,4]"), 4)},
      {"negative sizes", file_bytes(header_of("U8", "[-2,-2]", "[0,4]"), 4)},
      {"overflowing sizes", file_bytes(header_of("U8", "[4294967296,4294967296]", "[0,0]"), 0)},
      {"reversed offsets", file_bytes(header_of("U8", "[2,2]", "[4,0]"), 4)},
      {"negative offset", file_bytes(header_of("U8", "[2,2]", "[-4,0]"), 4)},
  };
  for (const auto& entry : damaged) {
    INFO(entry.first);
    throws_with([&] { load(entry.second); }, {path});
  }
  throws_with([&] { load_safetensors(folder.file("absent")); }, {folder.file("absent")});
  throws_with([&] { save_safetensors(folder.file("absent/w"), {{"w", ones({1})}}); }, {folder.file("absent/w")});
}

TEST_CASE("Philox gives the published known answers", "[core][host]") {
  using Words = std::vector<std::uint32_t>;
  const auto words = [](std::uint64_t key, std::uint64_t stream, std::uint64_t index) {
    const detail::RandomBits bits = detail::philox(key, stream, index);
    return Words(std::begin(bits.word), std::end(bits.word));
  };
  constexpr std::uint64_t kOnes = ~std::uint64_t{0};
  CHECK(words(0, 0, 0) == Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(words(kOnes, kOnes, kOnes) == Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
  CHECK(words(0x299f31d0a4093822, 0x0370734413198a2e, 0x85a308d3243f6a88) ==
        Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

// Margins are about five standard errors.
TEST_CASE("Random numbers have their distributions' moments", "[core][device]") {
  constexpr std::int64_t kCount = 100001;
  const DType dtype = GENERATE(from_range(kFloatTypes));
  INFO(name_of(dtype));
  manual_seed(1);
  const Moments uniform = moments_of(rand({kCount}, {.dtype = dtype}));
  CHECK(uniform.mean == Approx(0.5).margin(0.005 + rounding_error(dtype)));
  CHECK(uniform.deviation == Approx(std::sqrt(1.0 / 12)).margin(0.003));
  CHECK(uniform.lowest >= 0);
  CHECK(uniform.highest < 1);

  const Tensor normal = randn({kCount}, {.dtype = dtype}).to(DType::Float32);
  CHECK(moments_of(normal).mean == Approx(0).margin(0.016));
  CHECK(moments_of(normal).deviation == Approx(1).margin(0.012));
  CHECK(moments_of(pow(normal, 4)).mean == Approx(3).margin(0.16));
  for (const std::int64_t lag : {1, 2, 4, 8}) {
    CHECK(moments_of(normal.slice(0, lag, kCount) * normal.slice(0, 0, -lag)).mean == Approx(0).margin(0.016));
  }
}

TEST_CASE("Random integers cover their range evenly", "[core][device]") {
  manual_seed(2);
  std::map<std::int64_t, int> counts;
  for (const std::int64_t value : randint(-3, 4, {70000}).to_vector<std::int64_t>()) ++counts[value];
  REQUIRE(counts.size() == 7);
  for (std::int64_t value = -3; value < 4; ++value) CHECK(counts[value] == Approx(10000).margin(500));
  CHECK(moments_of(randint(0, std::int64_t{1} << 40, {10000})).mean == Approx(0x1p39).epsilon(0.03));
}

TEST_CASE("A seed repeats its numbers, and calls and replays draw new ones", "[core][device]") {
  auto replayed = capture([] { return rand({19}); });
  const auto draws = [&](std::uint64_t seed) {
    manual_seed(seed);
    return std::vector{rand({19}).to_vector(), rand({19}).to_vector(), replayed().to_vector(), replayed().to_vector()};
  };
  const auto first = draws(7);
  CHECK(std::set(first.begin(), first.end()).size() == 4);
  CHECK(draws(7) == first);
  CHECK(draws(8) != first);
  CHECK(draws((std::uint64_t{1} << 32) + 7) != first);
}

TEST_CASE("Both devices draw the same numbers", "[core][gpu]") {
  const auto draws = [](Device device) {
    const ScopedDevice scope(device);
    manual_seed(3);
    return std::vector{rand({1001}), randint(-5, 1000, {1001}), dropout(ones({1001})), randn({1001})};
  };
  const std::vector<Tensor> on_cpu = draws(Device::CPU);
  const std::vector<Tensor> on_gpu = draws(Device::CUDA);
  for (std::size_t i = 0; i < 3; ++i) require_equal(on_gpu[i], on_cpu[i]);
  require_close(on_gpu[3], on_cpu[3], 1e-5);  // The devices' logarithms and sines differ in their last bits.
}

}  // namespace
}  // namespace halftone::test
