// A checkpoint is a safetensors file whose tensors are named PART/NAME. Its metadata holds the format's version, the
// parts, and the CRC-32 of the whole file, taken with zeros in place of that checksum's eight digits.
#include <halftone/core/checkpoint.h>
#include <zlib.h>

#include "core/base/check.h"
#include "core/base/files.h"
#include "core/io/safetensors_codec.h"

namespace halftone {
namespace {

using detail::fail;

constexpr const char* kVersionKey = "halftone_checkpoint";
constexpr const char* kFormatVersion = "1";
constexpr const char* kChecksumKey = "halftone_crc32";
constexpr std::string_view kBlank = "00000000";
/// A key for each part, which keeps the empty ones.
constexpr std::string_view kPartPrefix = "part/";

/// Quotes inside a JSON string are escaped, so no name can match.
std::size_t checksum_position(const std::string& contents) {
  const std::string key = fmt::format("\"{}\":\"", kChecksumKey);
  const std::size_t found = contents.find(key);
  const bool is_whole = found != std::string::npos && found + key.size() + kBlank.size() <= contents.size();
  return is_whole ? found + key.size() : std::string::npos;
}

std::string checksum(const std::string& contents) {
  return fmt::format("{:08x}", crc32_z(0, reinterpret_cast<const Bytef*>(contents.data()), contents.size()));
}

}  // namespace

void save_checkpoint(const std::string& path, const Checkpoint& checkpoint) {
  detail::Safetensors file{{}, {{kVersionKey, kFormatVersion}, {kChecksumKey, std::string(kBlank)}}};
  for (const auto& [part, state] : checkpoint) {
    if (part.find('/') != std::string::npos) fail("save_checkpoint", "the part's name \"{}\" has a slash", part);
    file.metadata[std::string(kPartPrefix) + part] = "";
    for (const auto& [name, tensor] : state) file.tensors[fmt::format("{}/{}", part, name)] = tensor;
  }
  std::string contents = detail::encode_safetensors(file);
  contents.replace(checksum_position(contents), kBlank.size(), checksum(contents));
  detail::write_file_atomically(path, contents);
}

Checkpoint load_checkpoint(const std::string& path) {
  std::string contents = detail::read_file(path);
  detail::Safetensors file = detail::decode_safetensors(path, contents);
  const std::size_t position = checksum_position(contents);
  if (!file.metadata.contains(kVersionKey) || position == std::string::npos) {
    fail(path, "is not a Halftone checkpoint, or its header is damaged");
  }
  if (file.metadata[kVersionKey] != kFormatVersion) {
    fail(path, "has checkpoint format {}, and this version of Halftone reads format {}", file.metadata[kVersionKey],
         kFormatVersion);
  }
  const std::string stored = contents.substr(position, kBlank.size());
  contents.replace(position, kBlank.size(), kBlank);
  if (checksum(contents) != stored) fail(path, "is damaged: its checksum does not match its contents");

  Checkpoint checkpoint;
  for (const auto& [key, value] : file.metadata) {
    if (key.starts_with(kPartPrefix)) checkpoint.try_emplace(key.substr(kPartPrefix.size()));
  }
  for (const auto& [name, tensor] : file.tensors) {
    const std::size_t slash = name.find('/');
    checkpoint[name.substr(0, slash)][name.substr(slash + 1)] = tensor;
  }
  return checkpoint;
}

}  // namespace halftone
