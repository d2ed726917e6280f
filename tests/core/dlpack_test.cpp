#include <dlpack/dlpack.h>

#include "tests/support/compare.h"

namespace halftone::test {
namespace {

/// Another library's 2x3 matrix, which starts at its second float and is stored by columns.
struct ForeignMatrix {
  std::array<float, 7> values{-1, 0, 1, 2, 3, 4, 5};
  std::array<std::int64_t, 2> shape{2, 3};
  std::array<std::int64_t, 2> strides{1, 2};
  int releases = 0;
  DLManagedTensor managed{{values.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), strides.data(), 4},
                          this,
                          [](DLManagedTensor* self) { ++static_cast<ForeignMatrix*>(self->manager_ctx)->releases; }};
};

}  // namespace

TEST_CASE("An imported tensor shares its memory, and gives it back once", "[core][host]") {
  ForeignMatrix foreign;
  Tensor row;
  {
    const Tensor matrix = from_dlpack(&foreign.managed);
    require_values(matrix, {0, 2, 4, 1, 3, 5});
    const Tensor sums = linear(matrix, ones({1, 3}), ones({1}));
    foreign.values[1] = 10;
    require_values(sums, {7, 10});
    require_values(matrix.select(0, 0), {10, 2, 4});
    row = matrix.select(0, 1);
  }
  row.fill_(7);
  CHECK(foreign.values == std::array<float, 7>{-1, 10, 7, 2, 7, 4, 7});
  CHECK(foreign.releases == 0);
  row = {};
  CHECK(foreign.releases == 1);

  foreign.managed.dl_tensor.strides = nullptr;
  require_values(from_dlpack(&foreign.managed), {10, 7, 2, 7, 4, 7});
}

TEST_CASE("A tensor that cannot be imported stays with its owner", "[core][host]") {
  const auto refuses = [](const std::function<void(DLTensor&)>& change, const std::string& cause) {
    ForeignMatrix foreign;
    change(foreign.managed.dl_tensor);
    throws_with([&] { from_dlpack(&foreign.managed); }, {"from_dlpack", cause});
    CHECK(foreign.releases == 0);
  };
  refuses([](DLTensor& given) { given.dtype.bits = 64; }, "64 bits");
  refuses([](DLTensor& given) { given.device.device_type = kDLVulkan; }, "device type 7");
  refuses([](DLTensor& given) { given.strides[0] = -1; }, "negative");
  refuses([](DLTensor& given) { given.byte_offset = 2; }, "aligned");
  refuses([](DLTensor& given) { given.ndim = 9; }, "9 dimensions");
}

TEST_CASE("An exported tensor is computed, described, and outlives its handle", "[core][device]") {
  const Tensor x = randn({2, 8, 3, 3}).to(DType::BFloat16);
  const Tensor weight = randn({16, 8, 1, 1}).to(DType::BFloat16);
  DLManagedTensor* const managed = to_dlpack(relu(conv2d(x, weight)).slice(1, 3, 11));
  const DLTensor& seen = managed->dl_tensor;
  CHECK(seen.device.device_type == (default_device() == Device::CUDA ? kDLCUDA : kDLCPU));
  CHECK((seen.dtype.code == kDLBfloat && seen.dtype.bits == 16 && seen.dtype.lanes == 1));
  CHECK(Shape(seen.shape, seen.shape + seen.ndim) == Shape{2, 8, 3, 3});
  CHECK(Shape(seen.strides, seen.strides + seen.ndim) == Shape{144, 1, 48, 16});

  const Tensor again = from_dlpack(managed);
  const Tensor expected = relu(conv2d(x, weight)).slice(1, 3, 11);
  require_equal(again, expected);
  // Its first element is not aligned for any pack.
  require_equal(conv2d(again, weight), conv2d(expected, weight));
  auto step = capture([&](const Tensor& input) { return input + again; });
  require_equal(step(again), expected * 2);

  auto exports = capture([](const Tensor& input) { to_dlpack(input); });
  throws_with([&] { exports(x); }, {"to_dlpack", "capture"});
}

}  // namespace halftone::test
