#include "core/io/state.h"

#include <halftone/core/ops.h>

#include "core/base/check.h"
#include "core/ops/copy.h"
#include "core/tensor/layout.h"

namespace halftone::detail {

Tensor integer_entry(std::int64_t value) { return from_memory(&value, DType::Int64, {}, {.device = Device::CPU}); }

Tensor text_entry(std::string_view text) {
  return from_memory(text.data(), DType::UInt8, {std::ssize(text)}, {.device = Device::CPU});
}

const Tensor& read_entry(std::string_view owner, const StateDict& state, const std::string& name) {
  const auto entry = state.find(name);
  if (entry == state.end() || !entry->second.defined()) fail(owner, "the state has no entry \"{}\"", name);
  return entry->second;
}

const Tensor& read_entry(std::string_view owner, const StateDict& state, const std::string& name, const Shape& shape) {
  const Tensor& entry = read_entry(owner, state, name);
  if (entry.shape() != shape) {
    fail(owner, "the state's \"{}\" has shape {} where {} is needed", name, text_of(entry.shape()), text_of(shape));
  }
  return entry;
}

std::int64_t read_count(std::string_view owner, const StateDict& state, const std::string& name) {
  const auto count = read_entry(owner, state, name, {}).item<std::int64_t>();
  if (count < 0) fail(owner, "the state's \"{}\" is negative: {}", name, count);
  return count;
}

std::string read_text(std::string_view owner, const StateDict& state, const std::string& name) {
  const Tensor& entry = read_entry(owner, state, name);
  std::string text(entry.numel(), '\0');
  read_to_host(entry, DType::UInt8, text.data());
  return text;
}

}  // namespace halftone::detail
