// The format: a little-endian 64-bit length, that many bytes of JSON that give each tensor's type, shape and byte
// range, and then the row-major data.
#include <halftone/core/ops.h>
#include <halftone/core/safetensors.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/base/check.h"
#include "core/base/files.h"
#include "core/io/safetensors_codec.h"
#include "core/ops/copy.h"
#include "core/tensor/tensor_impl.h"

namespace halftone {
namespace {

using detail::fail;
using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little);

constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);
constexpr std::uint64_t kMostHeaderBytes = 100'000'000;
constexpr int kMostNesting = 8;
constexpr const char* kMetadata = "__metadata__";
/// Null for a number that is no type, which ends a search through them all.
const char* safetensors_name(DType dtype) {
  switch (dtype) {
    case DType::Float32: return "F32";
    case DType::Float16: return "F16";
    case DType::BFloat16: return "BF16";
    case DType::Int64: return "I64";
    case DType::Int32: return "I32";
    case DType::UInt8: return "U8";
    case DType::Bool: return "BOOL";
  }
  return nullptr;
}

Json parse_header(const std::string& path, std::string_view text) {
  const auto limit_nesting = [&](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    if (depth > kMostNesting) fail(path, "the safetensors header nests deeper than {} levels", kMostNesting);
    return true;
  };
  try {
    Json header = Json::parse(text, limit_nesting);
    if (!header.is_object()) fail(path, "the safetensors header is not a JSON object");
    return header;
  } catch (const Json::exception& error) {
    fail(path, "the safetensors header is not valid JSON: {}", error.what());
  }
}

Shape sizes_in(const std::string& path, const std::string& name, const Json& entry, const char* key) {
  const auto list = entry.find(key);
  const auto is_size = [](const Json& value) { return value.is_number_unsigned() && value.get<std::int64_t>() >= 0; };
  if (list == entry.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_size)) {
    fail(path, "tensor \"{}\" has no valid \"{}\"", name, key);
  }
  return list->get<Shape>();
}

Tensor read_tensor(const std::string& path, const std::string& name, const Json& entry, std::string_view data) {
  const Shape shape = sizes_in(path, name, entry, "shape");
  const Shape range = sizes_in(path, name, entry, "data_offsets");
  // NumPy makes doubles by default. No DType holds them, so they are rounded.
  const bool is_double = entry.value("dtype", Json()) == "F64";
  const Json type_name = is_double ? Json("F32") : entry.value("dtype", Json());
  DType dtype{};
  while (safetensors_name(dtype) != nullptr && type_name != safetensors_name(dtype))
    dtype = DType(static_cast<int>(dtype) + 1);
  if (safetensors_name(dtype) == nullptr)
    fail(path, "tensor \"{}\" has the unsupported type {}. Save it as F64, F32, F16, BF16, I64, I32, U8 or BOOL", name,
         type_name.dump());

  if (range.size() != 2 || range[0] > range[1] || range[1] > std::ssize(data)) {
    fail(path, "tensor \"{}\" lies at bytes {} of only {}: the file is truncated or damaged", name,
         detail::text_of(range), data.size());
  }
  double bytes = is_double ? sizeof(double) : size_of(dtype);  // A double, which no shape can overflow into a match.
  for (const std::int64_t size : shape) bytes *= static_cast<double>(size);
  if (shape.size() > detail::kMaxDims || bytes != static_cast<double>(range[1] - range[0])) {
    fail(path, "tensor \"{}\" has shape {}, which does not fit its {} bytes or has more than {} dimensions", name,
         detail::text_of(shape), range[1] - range[0], detail::kMaxDims);
  }
  const char* next = data.data() + range[0];
  if (!is_double) return from_memory(next, dtype, shape, {.device = Device::CPU});
  std::vector<float> floats((range[1] - range[0]) / sizeof(double));
  for (float& each : floats) {
    double value = 0;
    std::memcpy(&value, next, sizeof(value));  // The file need not be aligned.
    each = static_cast<float>(value);
    next += sizeof(value);
  }
  return from_memory(floats.data(), dtype, shape, {.device = Device::CPU});
}

}  // namespace

std::string detail::encode_safetensors(const Safetensors& file) {
  // Widest types first, which aligns every tensor for readers that map the file.
  std::vector<NamedTensor> ordered;
  for (const auto& [name, tensor] : file.tensors) {
    detail::require_defined("save_safetensors", name, tensor);
    if (name == kMetadata) fail("save_safetensors", "the name {} is reserved by the format", name);
    ordered.push_back({name, tensor});
  }
  std::stable_sort(ordered.begin(), ordered.end(), [](const NamedTensor& a, const NamedTensor& b) {
    return size_of(a.tensor.dtype()) > size_of(b.tensor.dtype());
  });

  Json header{{kMetadata, file.metadata}};
  std::int64_t data_bytes = 0;
  for (const auto& [name, tensor] : ordered) {
    const std::int64_t begin = std::exchange(data_bytes, data_bytes + detail::byte_count(tensor));
    header[name] = {
        {"dtype", safetensors_name(tensor.dtype())}, {"shape", tensor.shape()}, {"data_offsets", {begin, data_bytes}}};
  }
  std::string text = header.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.resize(detail::ceil_div(text.size(), kLengthBytes) * kLengthBytes, ' ');

  const std::uint64_t length = text.size();
  std::string contents(kLengthBytes + length + data_bytes, '\0');
  std::memcpy(contents.data(), &length, kLengthBytes);
  char* next = std::copy(text.begin(), text.end(), contents.data() + kLengthBytes);
  for (const auto& [name, tensor] : ordered) {
    detail::read_to_host(tensor, tensor.dtype(), next);
    next += detail::byte_count(tensor);
  }
  return contents;
}

detail::Safetensors detail::decode_safetensors(const std::string& path, std::string_view contents) {
  if (contents.starts_with("PK\3\4") && contents.size() > kLengthBytes && contents[kLengthBytes] != '{') {
    fail(path, "is a zip archive, such as a PyTorch .pth file. scripts/convert_pth.py turns one into safetensors");
  }
  if (contents.size() < kLengthBytes) fail(path, "{} bytes are too few for a safetensors file", contents.size());
  std::uint64_t length = 0;
  std::memcpy(&length, contents.data(), kLengthBytes);
  if (length > kMostHeaderBytes || length > contents.size() - kLengthBytes) {
    fail(path, "truncated or not a safetensors file: it has {} bytes and claims a header of {} (the limit is 100 MB)",
         contents.size(), length);
  }
  const std::string_view rest = contents.substr(kLengthBytes);
  const Json header = parse_header(path, rest.substr(0, length));
  Safetensors file;
  for (const auto& [name, entry] : header.items()) {
    if (name != kMetadata) {
      file.tensors[name] = read_tensor(path, name, entry, rest.substr(length));
      continue;
    }
    for (const auto& [key, value] : entry.items()) {
      if (value.is_string()) file.metadata[key] = value;
    }
  }
  return file;
}

void save_safetensors(const std::string& path, const StateDict& tensors) {
  // Hugging Face's loaders ask for this entry.
  detail::write_file_atomically(path, detail::encode_safetensors({tensors, {{"format", "pt"}}}));
}

StateDict load_safetensors(const std::string& path) {
  return detail::decode_safetensors(path, detail::read_file(path)).tensors;
}

}  // namespace halftone
