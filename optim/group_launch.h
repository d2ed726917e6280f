// Binding an optimizer's group and its members to the kernels that update them.
#pragma once

#include "core/autograd/tape.h"
#include "core/comm/replicas.h"
#include "core/launch/kernel_launch.h"
#include "core/module/master.h"
#include "optim/kernels.h"

namespace halftone::detail {

struct GroupUpdate {
  UpdateRule rule;
  std::size_t index = 0;
  Tensor decision;
  Tensor lr;
  Tensor used;

  template <class Kernel>
  void bind(Launch<Kernel>& launch) const {
    launch->rule = rule;
    launch->group = index;
    launch.read(launch->decision, decision);
    launch.read(launch->lr, lr);
    launch.read(launch->used, used);
  }
};

struct UpdatedMember {
  std::int32_t number = 0;
  Tensor parameter;
  Tensor moments[2];

  /// `entry` is part of the launch's kernel.
  template <class Kernel>
  void bind(Launch<Kernel>& launch, UpdatedTensor& entry) const {
    const Tensor weights = own_part(parameter, parameter);
    entry.elements = weights.numel();
    entry.number = number;
    const Tensor master = master_of(parameter);
    master.defined() ? launch.write(entry.parameter, weights) : launch.update(entry.parameter, weights);
    launch.read(entry.grad, own_part(parameter, leaf_gradient(parameter)));
    launch.update(entry.master, master);
    for (int i = 0; i < 2; ++i) launch.update(entry.moments[i], moments[i]);
  }
};

}  // namespace halftone::detail
