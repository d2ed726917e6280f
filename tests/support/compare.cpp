#include "tests/support/compare.h"

#include <cstdlib>
#include <filesystem>
#include <sstream>

namespace halftone::test {
namespace {

std::string describe(const Caller& caller) {
  return "called from " + std::string(caller.file) + ":" + std::to_string(caller.line);
}

std::vector<double> elements_of(const Tensor& tensor) {
  if (is_floating(tensor.dtype())) return tensor.to_vector<double>();
  const std::vector<std::int64_t> integers = tensor.to_vector<std::int64_t>();
  return {integers.begin(), integers.end()};
}

double finite_rms(const std::vector<double>& values) {
  double squares = 0;
  double count = 0;
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    squares += value * value;
    ++count;
  }
  return count > 0 ? std::sqrt(squares / count) : 0;
}

void require_elements(const std::vector<double>& actual, const std::vector<double>& expected, Tolerance tolerance) {
  constexpr std::size_t kMostShown = 6;
  REQUIRE(actual.size() == expected.size());
  const double typical = finite_rms(expected);
  std::size_t mismatches = 0;
  double worst_error = 0;
  std::ostringstream report;
  report.precision(9);
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double got = actual[i];
    const double wanted = expected[i];
    if (got == wanted || (std::isnan(got) && std::isnan(wanted))) continue;
    const double allowed = tolerance.relative * (std::abs(wanted) + typical) + tolerance.absolute;
    if (std::isfinite(wanted) && std::abs(got - wanted) <= allowed) continue;
    worst_error = std::max(worst_error, std::abs(got - wanted));
    if (++mismatches <= kMostShown) {
      report << "element " << i << ": " << got << ", expected " << wanted << " +- " << allowed << '\n';
    }
  }
  INFO(report.str() << "of " << actual.size() << " elements, with rms " << typical << "; worst error " << worst_error);
  REQUIRE(mismatches == 0);
}

void require_same_shape(const Tensor& actual, const Tensor& expected) {
  REQUIRE(actual.defined());
  REQUIRE(expected.defined());
  REQUIRE(actual.shape() == expected.shape());
}

std::vector<std::string> names_of(const StateDict& tensors) {
  std::vector<std::string> names;
  for (const auto& entry : tensors) names.push_back(entry.first);
  return names;
}

}  // namespace

double rounding_error(DType dtype) {
  if (dtype == DType::Float16) return 0x1p-11;
  if (dtype == DType::BFloat16) return 0x1p-8;
  return dtype == DType::Float32 ? 0x1p-24 : 0;
}

void require_close(const Tensor& actual, const Tensor& expected, Tolerance tolerance, Caller caller) {
  INFO(describe(caller));
  require_same_shape(actual, expected);
  require_elements(elements_of(actual), elements_of(expected), tolerance);
}

void require_values(const Tensor& actual, const std::vector<double>& expected, Tolerance tolerance, Caller caller) {
  INFO(describe(caller));
  REQUIRE(actual.defined());
  require_elements(elements_of(actual), expected, tolerance);
}

void require_equal(const Tensor& actual, const Tensor& expected, Caller caller) {
  require_close(actual, expected, {}, caller);
}

void require_equal(const StateDict& actual, const StateDict& expected, Caller caller) {
  require_close(actual, expected, {}, caller);
}

void require_close(const StateDict& actual, const StateDict& expected, Tolerance tolerance, Caller caller) {
  INFO(describe(caller));
  REQUIRE(names_of(actual) == names_of(expected));
  for (const auto& entry : expected) {
    INFO(entry.first);
    require_close(actual.at(entry.first), entry.second, tolerance, caller);
  }
}

void require_close_in_norm(const Tensor& actual, const Tensor& expected, double relative, Caller caller) {
  INFO(describe(caller));
  require_same_shape(actual, expected);
  const std::vector<double> got = elements_of(actual);
  const std::vector<double> wanted = elements_of(expected);
  double error_squared = 0;
  double norm_squared = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    error_squared += (got[i] - wanted[i]) * (got[i] - wanted[i]);
    norm_squared += wanted[i] * wanted[i];
  }
  REQUIRE(std::sqrt(error_squared) <= relative * std::sqrt(norm_squared));
}

void throws_with(const std::function<void()>& action, const std::vector<std::string>& parts, Caller caller) {
  INFO(describe(caller));
  try {
    action();
    FAIL_CHECK("nothing was thrown");
  } catch (const Error& error) {
    SUCCEED();
    for (const std::string& part : parts) CHECK_THAT(error.what(), Contains(part));
  }
}

Moments moments_of(const Tensor& tensor) {
  const std::vector<double> values = elements_of(tensor);
  REQUIRE_FALSE(values.empty());
  const auto count = static_cast<double>(values.size());
  Moments moments{.lowest = std::ranges::min(values), .highest = std::ranges::max(values)};
  for (const double value : values) moments.mean += value / count;
  double squares = 0;
  for (const double value : values) squares += (value - moments.mean) * (value - moments.mean);
  moments.deviation = std::sqrt(squares / count);
  return moments;
}

const StateDict& fixture(const std::string& name) {
  // Never destroyed: at exit the library's allocator may be gone before these tensors are.
  static auto* const loaded = new std::map<std::string, StateDict>;
  if (!loaded->contains(name)) loaded->emplace(name, load_safetensors(fixture_folder + "/" + name + ".safetensors"));
  return loaded->at(name);
}

StateDict with_prefix(const StateDict& tensors, const std::string& prefix) {
  StateDict found;
  for (auto entry = tensors.lower_bound(prefix); entry != tensors.end() && entry->first.starts_with(prefix); ++entry) {
    found.emplace(entry->first.substr(prefix.size()), entry->second);
  }
  return found;
}

Tensor copy_of(const Tensor& source, DType dtype) {
  return empty(source.shape(), {.dtype = dtype}).copy_(source.detach());
}

TemporaryFolder::TemporaryFolder() : path_(std::filesystem::temp_directory_path() / "halftone-test-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot create " + path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace halftone::test
