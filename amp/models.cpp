#include "amp/models.h"

#include "core/base/check.h"
#include "core/module/module_impl.h"

namespace halftone::detail {

Models::Models(const std::vector<std::reference_wrapper<Module>>& models) {
  for (const Module& model : models) {
    ModuleImpl& root = ModuleImpl::of(model);
    if (models.size() > 1 && root.path.empty()) root.set_path(fmt::format("model{}", roots_.size()));
    roots_.push_back(root.weak_from_this());
  }
}

void Models::visit(const std::function<void(ModuleImpl&)>& visit) const {
  for (const auto& root : roots_) {
    if (const auto alive = root.lock())
      alive->visit([&](ModuleImpl& module, const std::string& /*prefix*/) { visit(module); });
  }
}

ModuleImpl* Models::find(const std::string& path) const {
  ModuleImpl* found = nullptr;
  visit([&](ModuleImpl& module) {
    if (module.path == path) found = &module;
  });
  return found;
}

std::vector<NamedTensor> Models::named(bool with_buffers) const {
  std::vector<NamedTensor> all;
  visit([&](const ModuleImpl& module) {
    const std::string prefix = module.path.empty() ? "" : module.path + ".";
    for (const auto& [name, tensor] : module.parameters) all.push_back({prefix + name, tensor});
    if (!with_buffers) return;
    for (const auto& [name, tensor] : module.buffers) all.push_back({prefix + name, tensor});
  });
  return all;
}

}  // namespace halftone::detail
