// The implementation of a Dataset whose samples are tensors of any shape and type. A frame holds a sample's input and
// then its targets, each dense and without padding between them.
#pragma once

#include "data/sources/frame_source.h"

namespace halftone::detail {

/// One of a sample's tensors.
struct Field {
  Shape shape;
  DType dtype = DType::Float32;

  std::int64_t elements() const;
  std::int64_t bytes() const { return elements() * static_cast<std::int64_t>(size_of(dtype)); }
  /// The shape of `count` of them, stacked.
  Shape stacked(std::int64_t count) const;
  /// Such an input is scaled to [0, 1], as pixels from files are.
  bool is_image() const { return dtype == DType::UInt8 && shape.size() == 3; }
  /// "fp32 [13, 64, 64]".
  std::string text() const;
  bool operator==(const Field&) const = default;
};

enum class Targets : std::uint8_t {
  Labels,  ///< One Int64 scalar.
  Masks,   ///< One UInt8 [H, W].
  Any,
};

struct SampleLayout {
  std::vector<Field> fields;
  Targets targets = Targets::Any;
  /// The least and the greatest target of a set of 8-bit images, if they are known without decoding those.
  std::optional<std::pair<float, float>> target_range{};

  std::int64_t bytes() const;
};

class TensorSource final : public ImageSource {
 public:
  /// `reader` fills in a frame. Several threads may call it at once.
  TensorSource(std::int64_t size, SampleLayout layout, DatasetSource::Reader reader, std::vector<std::string> names,
               std::vector<std::int64_t> labels);

  /// Null for any other kind of set.
  static std::shared_ptr<const TensorSource> of(const Dataset& dataset) {
    return std::dynamic_pointer_cast<const TensorSource>(ImageSource::of(dataset));
  }

  const SampleLayout& layout() const { return layout_; }
  /// The classes, or else the size of the first target's first dimension, which is 1 for a scalar.
  std::int64_t outputs() const;

  /// Throws unless the inputs are 8-bit images.
  void read(std::int64_t index, std::uint8_t* pixels) const override;
  /// From a frame's planes to H, W, C order.
  void interleave(const std::uint8_t* frame, std::uint8_t* pixels) const;
  void read_frame(std::int64_t index, std::uint8_t* frame) const { reader_(index, std::span(frame, layout_.bytes())); }

 private:
  SampleLayout layout_;
  DatasetSource::Reader reader_;
};

enum class Expected : std::uint8_t { FiniteInputs, FiniteTargets, TargetsFromZeroToOne };

/// Names the first sample with another value, as in "sample 7 has nan in its input". Empty if there is none, or if the
/// set is not one of tensors. Of a set that is read afresh each time, only a few hundred samples are looked at.
std::string first_unexpected(const Dataset& dataset, Expected expected);

/// From the inputs and then the targets, each [N, ...]. `classes` is as in SampleSource.
std::shared_ptr<const TensorSource> tensors_in_memory(const std::vector<Tensor>& tensors, std::int64_t classes);
std::shared_ptr<const TensorSource> tensors_from(const SampleSource& source);

}  // namespace halftone::detail
