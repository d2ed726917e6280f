#pragma once

#include <halftone/core/module.h>

#include <string_view>

namespace halftone::detail {

struct Safetensors {
  StateDict tensors;
  std::map<std::string, std::string> metadata;
};

std::string encode_safetensors(const Safetensors& file);
/// `path` is for messages.
Safetensors decode_safetensors(const std::string& path, std::string_view contents);

}  // namespace halftone::detail
