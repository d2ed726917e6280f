#pragma once

#include <halftone/core/module.h>

#include "core/module/cast_policy.h"

namespace halftone::detail {

class Communicator;

/// A module's state, which stays in place when the module is moved.
struct ModuleImpl : std::enable_shared_from_this<ModuleImpl> {
  struct Child {
    std::string name;
    std::unique_ptr<Module> module;
  };

  std::string path;  ///< From the outermost module; empty for that one.
  std::vector<NamedTensor> parameters;
  std::vector<NamedTensor> buffers;
  std::vector<Child> children;
  bool training = true;
  bool frozen = false;
  bool checkpointed = false;
  bool is_norm = false;
  Communicator* norm_ranks = nullptr;  ///< Those over which a batch norm takes its statistics, if it is synchronised.
  std::shared_ptr<const CastPolicy> policy;

  static ModuleImpl& of(const Module& module);
  /// The innermost running module that has a policy.
  static const ModuleImpl*& governing();

  /// Also renames all below it.
  void set_path(const std::string& new_path);

  /// Calls `visit` on this module and all below it, parents first. The prefix is the path from here, with a final dot.
  void visit(const std::function<void(ModuleImpl&, const std::string& prefix)>& visit, const std::string& prefix = "");
};

/// A parameter's value in FP32, with the precision of its master where it has one. Always a copy, and a collective
/// if the master is sharded.
Tensor full_precision_copy(const Tensor& parameter);

}  // namespace halftone::detail
