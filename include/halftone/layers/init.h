// Initialisers, as in torch.nn.init. They write in place, also to parameters.
#pragma once

#include <halftone/core/tensor.h>

namespace halftone::init {

enum class Fan : std::uint8_t { In, Out };

struct KaimingOptions {
  double negative_slope = 0;  ///< Of the leaky ReLU that follows; 0 for a ReLU.
  Fan mode = Fan::In;
};

void constant_(const Tensor& tensor, double value);
void uniform_(const Tensor& tensor, double low = 0, double high = 1);
void normal_(const Tensor& tensor, double mean = 0, double std = 1);
void xavier_uniform_(const Tensor& tensor, double gain = 1);
void xavier_normal_(const Tensor& tensor, double gain = 1);
void kaiming_uniform_(const Tensor& tensor, const KaimingOptions& options = {});
void kaiming_normal_(const Tensor& tensor, const KaimingOptions& options = {});
/// Makes a convolution's weight [out, in, H, W] pass its first channels through, and gives 0 in any others.
void dirac_(const Tensor& weight);

/// Makes a convolution's weight [out, C, H, W] whiten the patches of `images` [N, C, ...], which should have mean 0.
/// Its filters become the eigenvectors of the patches' covariance, the smallest eigenvalue's first, each divided by
/// sqrt(eigenvalue + eps). `out` is C * H * W, or twice that for their negatives too. Waits for the device.
void whiten_(const Tensor& weight, const Tensor& images, double eps = 5e-4);

}  // namespace halftone::init
