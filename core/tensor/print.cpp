#include <halftone/core/autograd.h>

#include <algorithm>
#include <ostream>

#include "core/base/check.h"
#include "core/tensor/layout.h"

namespace halftone {
namespace {

constexpr std::int64_t kMostShownInFull = 1000;
constexpr std::int64_t kShownAtEachEnd = 3;
constexpr std::string_view kOpening = "tensor(";

std::string element_text(const Tensor& element) {
  if (element.dtype() == DType::Bool) return element.item<int>() != 0 ? "true" : "false";
  if (is_floating(element.dtype())) return fmt::format("{:.5g}", element.item<float>());
  return std::to_string(element.item<std::int64_t>());
}

/// Visits the elements that are shown, and joins their texts with brackets, commas and line breaks.
std::string nested_text(const Tensor& part, std::size_t indent, bool abridged,
                        const std::function<std::string(const Tensor&)>& text_of_element) {
  if (part.dim() == 0) return text_of_element(part);
  const std::string separator =
      part.dim() == 1 ? ", " : "," + std::string(part.dim() - 1, '\n') + std::string(indent + 1, ' ');
  const std::int64_t size = part.size(0);
  std::string text = "[";
  for (std::int64_t index = 0; index < size; ++index) {
    if (index > 0) text += separator;
    if (abridged && index == kShownAtEachEnd && size > 2 * kShownAtEachEnd) {
      text += "..." + separator;
      index = size - kShownAtEachEnd;
    }
    text += nested_text(part.select(0, index), indent + 1, abridged, text_of_element);
  }
  return text + "]";
}

std::string values_text(const Tensor& tensor) {
  if (tensor.numel() == 0) return "[]";
  const NoGrad no_grad;
  const Tensor host = tensor.to(Device::CPU);
  const bool abridged = tensor.numel() > kMostShownInFull;
  std::size_t width = 0;
  nested_text(host, 0, abridged, [&](const Tensor& element) {
    width = std::max(width, element_text(element).size());
    return std::string();
  });
  if (tensor.dim() < 2) width = 0;  // There are no columns to line up.
  return nested_text(host, kOpening.size(), abridged, [&](const Tensor& element) {
    const std::string text = element_text(element);
    return std::string(std::max(width, text.size()) - text.size(), ' ') + text;
  });
}

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "tensor(undefined)";
  return fmt::format("{}{}, shape={}, {}, {}{})", kOpening, values_text(tensor), detail::text_of(tensor.shape()),
                     name_of(tensor.dtype()), name_of(tensor.device()),
                     tensor.requires_grad() ? ", requires_grad" : "");
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) { return stream << to_string(tensor); }

}  // namespace halftone
