// Tests tagged [device] run on whichever device is chosen, [host] only with the CPU, and [gpu] only with the GPU.
#define CATCH_CONFIG_RUNNER
#include <iostream>

#include "tests/support/compare.h"

int main(int argc, char** argv) try {
  constexpr int kBadUsage = 2;
  std::string device = "cpu";
  std::vector<const char*> for_catch;
  for (int i = 0; i < argc; ++i) {
    const std::string argument = argv[i];
    const bool has_value = i + 1 < argc;
    if (argument == "--device" && has_value) {
      device = argv[++i];
    } else if (argument == "--fixtures" && has_value) {
      halftone::test::fixture_folder = argv[++i];
    } else {
      for_catch.push_back(argv[i]);
    }
  }
  if (device != "cpu" && device != "cuda") {
    std::cerr << "--device takes cpu or cuda, not " << device << '\n';
    return kBadUsage;
  }
  const bool on_gpu = device == "cuda";
  if (on_gpu && !halftone::cuda_available()) {
    std::cerr << "Skipped: no GPU is available.\n";
    return halftone::test::kSkippedStatus;
  }
  halftone::set_default_device(on_gpu ? halftone::Device::CUDA : halftone::Device::CPU);
  halftone::detail::settings().poison = true;

  // Catch joins separate filters with "and", so this also narrows one that was given.
  for_catch.push_back(on_gpu ? "~[host]" : "~[gpu]");
  return Catch::Session().run(static_cast<int>(for_catch.size()), for_catch.data());
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
