// An event file is a sequence of TFRecords. Each holds a length (8 bytes), its checksum, a protobuf Event message, and
// that message's checksum.
#include "train/run/tensorboard.h"

#include <protozero/pbf_writer.hpp>

#include <ctime>
#include <map>

#include "data/files/utf8.h"
#include "train/tasks/scores.h"

namespace halftone::train {
namespace {

// Field numbers, from TensorBoard's event.proto and summary.proto.
enum EventField : std::uint8_t { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5 };
enum SummaryField : std::uint8_t { kValue = 1 };
enum ValueField : std::uint8_t { kTag = 1, kSimpleValue = 2 };

template <class T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

/// CRC-32C, rotated and offset as TFRecord specifies.
std::string masked_checksum(const std::string& bytes) {
  std::uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ ((crc & 1) != 0 ? 0x82F63B78 : 0);
  }
  crc = ~crc;
  return bytes_of<std::uint32_t>((crc >> 15 | crc << 17) + 0xA282EAD8);
}

std::string framed(const std::string& message) {
  const std::string length = bytes_of<std::uint64_t>(message.size());
  return length + masked_checksum(length) + message + masked_checksum(message);
}

using Scalars = std::vector<std::pair<std::string, double>>;

/// Tags each value with `prefix` and its key. Keys that the record lacks are left out.
Scalars scalars_in(const Record& record, const std::string& prefix, const std::vector<const char*>& keys) {
  Scalars found;
  for (const char* key : keys) {
    if (record.contains(key)) found.emplace_back(prefix + key, number_in(record, key));
  }
  return found;
}

std::string event_of(const Record& record, const Scalars& scalars) {
  std::string message;
  protozero::pbf_writer event(message);
  event.add_double(kWallTime, number_in(record, "time"));
  event.add_int64(kStep, record.at("steps").get<std::int64_t>());
  {  // A nested writer fills in its length when it is destroyed.
    protozero::pbf_writer summary(event, kSummary);
    for (const auto& [tag, number] : scalars) {
      protozero::pbf_writer value(summary, kValue);
      value.add_string(kTag, detail::as_utf8(tag));
      value.add_float(kSimpleValue, static_cast<float>(number));
    }
  }
  return framed(message);
}

}  // namespace

std::string tensorboard_header() {
  std::string message;
  protozero::pbf_writer event(message);
  event.add_double(kWallTime, static_cast<double>(std::time(nullptr)));
  event.add_string(kFileVersion, "brain.Event:2");
  return framed(message);
}

std::string tensorboard_events(std::span<const Record> points, std::span<const Record> epochs) {
  std::multimap<std::int64_t, std::string> by_step;
  for (const Record& point : points) {
    Scalars scalars = scalars_in(point, "train/", {"lr", "loss_scale"});
    scalars.emplace(scalars.begin(), "train/loss", number_in(point, "train_loss"));
    by_step.emplace(point.at("steps"), event_of(point, scalars));
  }
  for (const Record& epoch : epochs) {
    Scalars scalars;
    for (const auto& [key, value] : epoch.items()) {
      const bool is_val = key.starts_with("val_");
      const std::string name = key.substr(is_val ? 4 : 0);
      if (!value.is_structured() && !is_bookkeeping(name))
        scalars.emplace_back((is_val ? "val/" : "eval/") + name, number_in(epoch, key.c_str()));
    }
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
