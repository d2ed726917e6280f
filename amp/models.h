#pragma once

#include <halftone/core/module.h>

namespace halftone::detail {

/// The models under one precision level. Where there are several, their layers' paths start with model0, model1, ...
class Models {
 public:
  Models() = default;
  explicit Models(const std::vector<std::reference_wrapper<Module>>& models);

  /// Every module of every model that is still alive, parents first.
  void visit(const std::function<void(ModuleImpl&)>& visit) const;
  /// Null if no layer has this path.
  ModuleImpl* find(const std::string& path) const;
  std::vector<NamedTensor> named(bool with_buffers) const;

 private:
  std::vector<std::weak_ptr<ModuleImpl>> roots_;
};

}  // namespace halftone::detail
