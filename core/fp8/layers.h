// The state of FP8 training: for each convolution and linear layer, whether it runs in FP8, and the scales of its
// tensors. The layers read it, and amp/fp8 updates it between steps. docs/architecture.md gives the design.
#pragma once

#include <halftone/core/module.h>

#include <bitset>
#include <optional>
#include <unordered_map>

#include "core/fp8/records.h"
#include "core/tensor/tensor_impl.h"

namespace halftone::detail {

/// What one tensor is quantised with. Without a scale, it stays in FP16.
struct Fp8Site {
  Tensor scale{};  ///< An Fp8Scale, as floats.
  Tensor frame{};
  Fp8Format format = Fp8Format::E4M3;

  explicit operator bool() const { return scale.defined(); }
};

/// The numbers are those of checkpoints.
enum class Fp8Choice : std::uint8_t { Undecided = 0, Fp8 = 1, Inaccurate = 2, Slower = 3, Unused = 4 };

/// The milliseconds of a layer's passes and those of the chains around it, over all its calls.
struct Fp8Times {
  double fp16 = 0;
  double fp8 = 0;

  Fp8Times operator+(const Fp8Times& other) const { return {fp16 + other.fp16, fp8 + other.fp8}; }
};

struct Fp8Layer {
  std::string name;  ///< Its weight's.
  Tensor weight;
  Fp8Choice choice = Fp8Choice::Undecided;
  /// The roles that the calibration has seen a kernel read which can take codes. The others stay in FP16.
  std::bitset<kFp8Roles> roles{};
  // Views of the tables of Fp8Layers.
  Tensor scales{};
  Tensor frame{};
  Tensor next_frame{};
  Tensor comparison{};

  /// What an undecided layer measures with: its frame is the one that its norm has just found.
  Fp8Site site(Fp8Role role) const;
  /// Empty unless the layer runs in FP8 and stores this role so.
  Fp8Site storing_site(Fp8Role role) const;
};

/// The frame that changes nothing.
std::vector<float> identity_frame(int64_t channels);

class Fp8Layers : public std::enable_shared_from_this<Fp8Layers> {
 public:
  /// Takes those of the parameters that are the weights of layers with a multiple of 16 channels, from 32 up.
  Fp8Layers(const std::vector<NamedTensor>& parameters, Device device);

  /// Those of the Amp whose backward() this thread is in, or null.
  static const Fp8Layers*& being_trained();

  // A plan that is recorded with either of the first two holds until the third is called.
  /// The index of the layer that has this weight.
  std::optional<std::size_t> find(const Tensor& weight);
  /// After the first calibration, only a layer that has come to be trained gets one.
  bool is_to_be_calibrated(const Fp8Layer& layer);
  void note_new_choices(bool has_calibrated);

  std::vector<Fp8Layer> all;
  Tensor scales;       ///< Fp8Scale [layers, roles], as floats.
  Tensor frames;       ///< Each layer's in turn. Nothing changes these or the scales during a step in FP8.
  Tensor next_frames;  ///< What the norms have found since.
  Tensor comparisons;  ///< Fp8Comparison [layers], as floats.

  std::vector<std::optional<Fp8Times>> times;  ///< Each layer's, while it is calibrated with timing.
  /// While this is set, the layers in FP8 run as they did to be calibrated.
  bool is_inspected = false;

 private:
  void guard_recording();

  bool has_calibrated_ = false;
  std::unordered_map<const TensorImpl*, std::size_t> index_of_;
  std::atomic<std::uint64_t> generation_ = 0;
};

}  // namespace halftone::detail
