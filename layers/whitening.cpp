#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>
#include <halftone/layers/init.h>

#include <Eigen/Eigenvalues>

#include "core/base/check.h"
#include "core/ops/matmul.h"
#include "core/tensor/tensor_impl.h"

namespace halftone::init {
namespace {

using detail::fail;
using detail::text_of;
using std::int64_t;

constexpr std::string_view kWhiten = "whiten_";
constexpr int64_t kLargestPatch = 4096;

/// A patch's values are in the order [C, H, W].
std::vector<double> patch_covariance(const Tensor& images, int64_t height, int64_t width) {
  const int64_t rows = images.size(2) - height + 1;
  const int64_t columns = images.size(3) - width + 1;
  const Tensor patches =
      empty({images.size(0), images.size(1), height, width, rows, columns}, {.device = images.device()});
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      patches.select(2, y).select(2, x).copy_(images.slice(2, y, y + rows).slice(3, x, x + columns));
    }
  }
  // Image by image: a single product with so small a result would leave most of a GPU idle.
  const Tensor by_image = patches.reshape({images.size(0), -1, rows * columns});
  const Tensor products = detail::gemm(kWhiten, by_image, by_image.transpose(1, 2), DType::Float32);
  return (mean(products, {0}) / (rows * columns)).to_vector<double>();
}

}  // namespace

void whiten_(const Tensor& weight, const Tensor& images, double eps) {
  detail::require_floating(kWhiten, "weight", weight);
  detail::require_floating(kWhiten, "images", images);
  if (weight.dim() != 4 || images.dim() != 4 || weight.numel() == 0 || images.size(0) == 0 ||
      images.size(1) != weight.size(1) || images.size(2) < weight.size(2) || images.size(3) < weight.size(3)) {
    fail(kWhiten, "the weight {} has no patches in the images {}", text_of(weight.shape()), text_of(images.shape()));
  }
  const int64_t size = weight.numel() / weight.size(0);
  if (size > kLargestPatch) fail(kWhiten, "a patch has {} values, and the limit is {}", size, kLargestPatch);
  if (weight.size(0) != size && weight.size(0) != 2 * size) {
    fail(kWhiten, "the weight {} must have {} or {} filters", text_of(weight.shape()), size, 2 * size);
  }
  if (!(eps > 0)) fail(kWhiten, "eps must be positive, but is {}", eps);

  const NoGrad no_grad;
  const std::vector<double> values = patch_covariance(images, weight.size(2), weight.size(3));
  const Eigen::MatrixXd covariance = Eigen::Map<const Eigen::MatrixXd>(values.data(), size, size);
  if (!covariance.allFinite()) fail(kWhiten, "the images are not finite");
  const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver(covariance);
  std::vector<double> filters;
  for (int64_t filter = 0; filter < weight.size(0); ++filter) {
    const double deviation = std::sqrt(std::max(solver.eigenvalues()[filter % size], 0.0) + eps);
    for (const double value : solver.eigenvectors().col(filter % size))
      filters.push_back((filter < size ? value : -value) / deviation);
  }
  weight.copy_(tensor(filters, {.device = weight.device()}).reshape(weight.shape()));
}

}  // namespace halftone::init
