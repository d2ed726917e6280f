#pragma once

#include <halftone/core/module.h>

#include <optional>

#include "core/base/check.h"
#include "core/module/cast_policy.h"
#include "core/tensor/claim.h"

namespace halftone::detail {

class Communicator;

/// A module's state, which stays in place when the module is moved.
struct ModuleImpl : std::enable_shared_from_this<ModuleImpl> {
  using Hooks = std::map<std::uint64_t, ForwardHook>;  ///< By the order of registering.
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
  std::shared_ptr<const Hooks>
      hooks;  ///< Null for none. It is replaced and never changed, so that plans can observe it.

  static ModuleImpl& of(const Module& module);

  /// Claims this module and all below it.
  Claim claim_all(std::string_view op, Access access);

  /// Also renames all below it.
  void set_path(const std::string& new_path);

  /// Calls `visit` on this module and all below it, parents first. The prefix is the path from here, with a final dot.
  void visit(const std::function<void(ModuleImpl&, const std::string& prefix)>& visit, const std::string& prefix = "");
};

/// A call of a module that this thread is in.
class ModuleFrame {
 public:
  explicit ModuleFrame(const std::shared_ptr<ModuleImpl>& module);
  ~ModuleFrame();
  ModuleFrame(const ModuleFrame&) = delete;
  ModuleFrame& operator=(const ModuleFrame&) = delete;

  static const ModuleFrame*& innermost();
  /// Whether the module was called from one of its own methods.
  bool is_nested_in_itself() const { return outer_ != nullptr && outer_->module_ == module_; }

  std::shared_ptr<const CastPolicy> policy;  ///< The module's own, or else that of the frame around it.
  bool began_with_grad;

 private:
  const ModuleImpl* module_;
  const ModuleFrame* outer_ = innermost();
  Claim reading_;
  std::optional<Claim> training_;
  ScopedValue<std::string> layer_;
  ScopedValue<std::uint64_t> segment_;
};

/// While one is active, it is shown the result of every module that this thread calls with one tensor.
struct OutputTap {
  static OutputTap*& active();

  std::function<void(const Module&, const Tensor& output)> take;
  bool runs_hooks = true;
};

}  // namespace halftone::detail
