// Stands in for libFuzzer: prints whether the target accepts each file.
#include <iostream>

#include "core/base/files.h"
#include "tests/fuzz/targets.h"

int main(int argc, char** argv) try {
  for (int i = 1; i < argc; ++i)
    std::cout << (halftone::fuzz::accepts(halftone::detail::read_file(argv[i])) ? "accepted\n" : "refused\n");
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
