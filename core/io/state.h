// Numbers and text in state dicts. Readers name `owner` and the entry if it is missing or malformed.
#pragma once

#include <halftone/core/module.h>

#include <string_view>

namespace halftone::detail {

Tensor integer_entry(std::int64_t value);
Tensor text_entry(std::string_view text);

const Tensor& read_entry(std::string_view owner, const StateDict& state, const std::string& name);
const Tensor& read_entry(std::string_view owner, const StateDict& state, const std::string& name, const Shape& shape);
/// Must not be negative.
std::int64_t read_count(std::string_view owner, const StateDict& state, const std::string& name);
std::string read_text(std::string_view owner, const StateDict& state, const std::string& name);

}  // namespace halftone::detail
