// Amp's part in FP8 training: it updates the scales after each step, ends the calibration, and saves and reports both.
#pragma once

#include <halftone/amp/amp.h>

#include "amp/fp8/choice.h"
#include "amp/models.h"
#include "amp/scaler.h"
#include "core/comm/collective.h"

namespace halftone::detail {

class Fp8Control : public std::enable_shared_from_this<Fp8Control> {
 public:
  /// `scaler` must outlive it.
  Fp8Control(const std::vector<NamedTensor>& parameters, const LossScaler& scaler, Device device);

  const std::shared_ptr<Fp8Layers>& layers() const { return layers_; }

  /// After a backward pass from the FP32 `loss`.
  void note_loss(const Tensor& loss);
  /// After an update, of which `decision` is the StepDecision if it was an optimizer's. The layers of `waiting_weights`
  /// may have their first backward pass still to come. Only a calibration's step waits for the device.
  void end_step(const Tensor& decision, const std::vector<Tensor>& waiting_weights, Communicator* ranks);

  /// The layers whose saturation has become lasting since the last call.
  std::vector<AmpEvent> take_events();
  /// Runs `steps` with every FP8 layer compared with FP16.
  std::vector<NumericsReport::Fp8Layer> inspect(const Models& models, const std::function<void()>& steps);

  void save(StateDict& state) const;
  /// Comes after the scaler's own state. Layers that `state` lacks are calibrated anew.
  void load(const StateDict& state);

 private:
  void update_scales(const Tensor& decision, Communicator* ranks) const;
  void conclude(const Tensor& decision, const std::vector<bool>& is_due, Communicator* ranks);
  void heed_alarms();

  std::shared_ptr<Fp8Layers> layers_;
  const LossScaler& scaler_;
  std::vector<Fp8Errors> errors_;  ///< Each layer's, from its calibration.
  std::shared_ptr<volatile int[]> alarms_;
  std::vector<AmpEvent> events_;
};

}  // namespace halftone::detail
