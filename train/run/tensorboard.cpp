// A file is a row of records: the length (8 bytes), its checksum, an Event message in protobuf's wire format, and that
// message's checksum. Scalars need so few fields that they are written here directly.
#include "train/run/tensorboard.h"

#include <ctime>
#include <map>

namespace halftone::train {
namespace {

// Field numbers, from TensorBoard's event.proto and summary.proto.
enum EventField : std::uint8_t { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5 };
enum SummaryField : std::uint8_t { kValue = 1 };
enum ValueField : std::uint8_t { kTag = 1, kSimpleValue = 2 };
enum WireType : std::uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

template <class T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string field(int number, WireType type, const std::string& bytes) {
  return varint(number << 3 | type) + (type == kDelimited ? varint(bytes.size()) : "") + bytes;
}

/// CRC-32C, rotated and offset as the format has it.
std::string masked_checksum(const std::string& bytes) {
  std::uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ ((crc & 1) != 0 ? 0x82F63B78 : 0);
  }
  crc = ~crc;
  return bytes_of<std::uint32_t>((crc >> 15 | crc << 17) + 0xA282EAD8);
}

std::string event(double time, const std::string& fields) {
  const std::string message = field(kWallTime, kFixed64, bytes_of(time)) + fields;
  const std::string length = bytes_of<std::uint64_t>(message.size());
  return length + masked_checksum(length) + message + masked_checksum(message);
}

/// By tag.
using Scalars = std::vector<std::pair<std::string, double>>;

/// Those of the keys that the record has, each under `prefix` and its key.
Scalars scalars_in(const Record& record, const std::string& prefix, const std::vector<const char*>& keys) {
  Scalars found;
  for (const char* key : keys) {
    if (record.contains(key)) found.emplace_back(prefix + key, number_in(record, key));
  }
  return found;
}

std::string event_of(const Record& record, const Scalars& scalars) {
  std::string summary;
  for (const auto& [tag, number] : scalars) {
    const auto value = static_cast<float>(number);
    summary += field(kValue, kDelimited, field(kTag, kDelimited, tag) + field(kSimpleValue, kFixed32, bytes_of(value)));
  }
  return event(number_in(record, "time"),
               field(kStep, kVarint, varint(record.at("steps"))) + field(kSummary, kDelimited, summary));
}

}  // namespace

std::string tensorboard_header() {
  return event(static_cast<double>(std::time(nullptr)), field(kFileVersion, kDelimited, "brain.Event:2"));
}

std::string tensorboard_events(std::span<const Record> points, std::span<const Record> epochs) {
  std::multimap<std::int64_t, std::string> by_step;
  for (const Record& point : points) {
    Scalars scalars = scalars_in(point, "train/", {"lr", "loss_scale"});
    scalars.emplace(scalars.begin(), "train/loss", number_in(point, "train_loss"));
    by_step.emplace(point.at("steps"), event_of(point, scalars));
  }
  for (const Record& epoch : epochs) {
    Scalars scalars = scalars_in(
        epoch, "eval/", {"loss", "accuracy", "miou", "pixel_accuracy", "box_ap", "box_ap50", "mask_ap", "mask_ap50"});
    const Record classes = epoch.value("class_iou", Record::object());
    for (const auto& [name, iou] : classes.items()) {
      if (iou.is_number()) scalars.emplace_back("iou/" + name, iou.get<double>());
    }
    by_step.emplace(epoch.at("steps"), event_of(epoch, scalars));
  }
  std::string bytes;
  for (const auto& [step, record] : by_step) bytes += record;
  return bytes;
}

}  // namespace halftone::train
