#pragma once

#include <halftone/core/module.h>

#include "core/module/cast_policy.h"
#include "core/tensor/claim.h"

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
  /// The innermost module that this thread is running and that has a policy.
  static const ModuleImpl*& governing();

  /// Claims this module and all below it.
  Claim claim_all(std::string_view op, Access access);

  /// Also renames all below it.
  void set_path(const std::string& new_path);

  /// Calls `visit` on this module and all below it, parents first. The prefix is the path from here, with a final dot.
  void visit(const std::function<void(ModuleImpl&, const std::string& prefix)>& visit, const std::string& prefix = "");
};

}  // namespace halftone::detail
