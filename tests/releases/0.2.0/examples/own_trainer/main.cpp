#include <halftone/halftone.h>
#include <halftone/train/trainer.h>

namespace ht = halftone;

struct Residual : ht::Module {
  ht::Conv2d& conv = add("conv", ht::Conv2d(32, 32, 3, {.padding = 1, .bias = false}));
  ht::BatchNorm2d& bn = add("bn", ht::BatchNorm2d(32));
  ht::Tensor forward(const ht::Tensor& x) override { return relu(bn(conv(x)) + x); }
};

ht::Sequential my_net(const ht::DataShape& data) {
  return ht::Sequential(ht::Conv2d(data.channels, 32, 3), ht::BatchNorm2d(32), ht::ReLU(), Residual(),
                        ht::AdaptiveAvgPool2d(1), ht::Flatten(), ht::Linear(32, data.classes));
}

int main(int argc, char** argv) {
  ht::register_classifier("my_net", my_net);
  return ht::main(argc, argv);
}
