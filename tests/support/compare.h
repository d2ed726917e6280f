// What every test needs: the library, Catch2, assertions about tensors and errors, fixtures, and scoped settings.
#pragma once

#include <halftone/halftone.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "core/base/check.h"
#include "core/device/settings.h"
#include "tests/support/catch.h"

namespace halftone::test {

using std::int64_t;
using Names = std::vector<std::string>;

constexpr std::array<DType, 3> kFloatTypes = {DType::Float32, DType::Float16, DType::BFloat16};

/// The largest relative error of rounding once to a floating type; 0 for the others.
double rounding_error(DType dtype);

/// An element passes if |actual - expected| <= relative * (|expected| + rms(expected)) + absolute. The root mean
/// square stands for the size of the terms that cancelled to give an element near zero.
struct Tolerance {
  Tolerance(double relative_part = 0, double absolute_part = 0)  // NOLINT(google-explicit-constructor)
      : relative(relative_part), absolute(absolute_part) {}

  double relative;
  double absolute;
};

/// Where an assertion was called from. Clang 14 has no std::source_location.
struct Caller {
  static Caller current(const char* in_file = __builtin_FILE(), int at_line = __builtin_LINE()) {
    return {in_file, at_line};
  }

  const char* file;
  int line;
};

// In these, NaN and infinities match only themselves. Types and devices may differ; the shapes of two tensors may
// not. Lists are compared with a tensor's elements in logical order.
void require_close(const Tensor& actual, const Tensor& expected, Tolerance tolerance,
                   Caller caller = Caller::current());
void require_close(const StateDict& actual, const StateDict& expected, Tolerance tolerance,
                   Caller caller = Caller::current());
void require_values(const Tensor& actual, const std::vector<double>& expected, Tolerance tolerance = {},
                    Caller caller = Caller::current());
void require_equal(const Tensor& actual, const Tensor& expected, Caller caller = Caller::current());
void require_equal(const StateDict& actual, const StateDict& expected, Caller caller = Caller::current());
/// |actual - expected| <= relative * |expected| in the Euclidean norm, for results in which rounding may flip a few
/// ReLUs or maxima.
void require_close_in_norm(const Tensor& actual, const Tensor& expected, double relative,
                           Caller caller = Caller::current());

/// Requires that `action` throws a halftone::Error whose message holds every one of `parts`.
void throws_with(const std::function<void()>& action, const std::vector<std::string>& parts,
                 Caller caller = Caller::current());

struct Moments {
  double mean = 0;
  double deviation = 0;
  double lowest = 0;
  double highest = 0;
};
/// Computed on the host in FP64, without any op under test.
Moments moments_of(const Tensor& tensor);

/// SKIP_RETURN_CODE in CMakeLists.txt.
constexpr int kSkippedStatus = 77;

/// Set by --fixtures.
inline std::string fixture_folder = "tests/fixtures";
/// The tensors of `name`.safetensors in that folder, on the CPU. They are read once and shared: do not write them.
const StateDict& fixture(const std::string& name);
/// The entries whose names start with `prefix`, under the rest of their names.
StateDict with_prefix(const StateDict& tensors, const std::string& prefix);
/// A new leaf on the default device with the values of `source`.
Tensor copy_of(const Tensor& source, DType dtype);

class ScopedDevice {
 public:
  explicit ScopedDevice(Device device) { set_default_device(device); }
  ~ScopedDevice() { set_default_device(previous_); }
  ScopedDevice(const ScopedDevice&) = delete;
  ScopedDevice& operator=(const ScopedDevice&) = delete;

 private:
  Device previous_ = default_device();
};

/// A new, empty folder, which is removed with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::string& path() const { return path_; }
  std::string file(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

}  // namespace halftone::test
