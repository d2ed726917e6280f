// The table of a model's layers. Shapes come from recording a forward pass that never runs, so nothing changes.
#include <cxxabi.h>
#include <halftone/core/autograd.h>
#include <halftone/core/capture.h>

#include <regex>

#include "core/module/module_impl.h"
#include "core/tensor/layout.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

/// The name of the alias that wraps a function in a module: max_pool2d is MaxPool2d.
std::string alias_of(const std::string& function) {
  std::string name;
  for (std::size_t index = 0; index < function.size(); ++index) {
    const bool starts_word = index == 0 || function[index - 1] == '_';
    if (function[index] != '_')
      name += starts_word ? static_cast<char>(std::toupper(function[index])) : function[index];
  }
  for (const auto& [plain, spelt] : {std::pair{"Relu", "ReLU"}, {"Gelu", "GELU"}, {"Silu", "SiLU"}}) {
    if (name.starts_with(plain)) name.replace(0, 4, spelt);
  }
  return name;
}

/// Without namespaces. A module that only wraps a function, such as Apply<relu>, goes by its alias.
std::string type_name_of(const Module& module) {
  const std::unique_ptr<char, decltype(&std::free)> full(
      abi::__cxa_demangle(typeid(module).name(), nullptr, nullptr, nullptr), std::free);
  static const std::regex scopes(R"((\w+(\(\))?|\(anonymous namespace\))::)");
  static const std::regex wrapper(R"(\w+<&\(?(\w+).*>)");
  const std::string name = std::regex_replace(full ? full.get() : "Module", scopes, "");
  std::smatch wrapped;
  return std::regex_match(name, wrapped, wrapper) ? alias_of(wrapped[1]) : name;
}

int64_t count_elements(const std::vector<Tensor>& tensors, bool only_trainable) {
  int64_t count = 0;
  for (const Tensor& tensor : tensors) count += only_trainable && !tensor.requires_grad() ? 0 : tensor.numel();
  return count;
}

}  // namespace

std::string summary(Module& model, const Tensor& input) {
  std::map<const Module*, std::string> outputs;
  if (input.defined()) {
    OutputTap tap{[&](const Module& module, const Tensor& output) { outputs[&module] = text_of(output); }, false};
    const ScopedValue listening(OutputTap::active(), &tap);
    const NoGrad no_grad;
    PlanCache::estimate({input.detach()},
                        [&](const std::vector<Tensor>& inputs) { return std::vector{model(inputs[0])}; });
  }

  std::vector<std::array<std::string, 4>> rows{{"layer", "type", "output", "parameters"}};
  const std::function<void(Module&, const std::string&, std::size_t)> add_rows =
      [&](Module& module, const std::string& name, std::size_t depth) {
        rows.push_back({std::string(2 * depth, ' ') + name, type_name_of(module), outputs[&module],
                        std::to_string(count_elements(module.parameters(), false))});
        for (const auto& child : ModuleImpl::of(module).children) add_rows(*child.module, child.name, depth + 1);
      };
  add_rows(model, "(model)", 0);
  std::array<std::size_t, 4> widths{};
  for (const auto& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column)
      widths[column] = greater(widths[column], row[column].size());
  }
  std::string text;
  for (const auto& [layer, type, output, count] : rows) {
    text += fmt::format("{:<{}}  {:<{}}  {:<{}}  {:>{}}\n", layer, widths[0], type, widths[1], output, widths[2], count,
                        widths[3]);
  }
  const std::vector<Tensor> all = model.parameters();
  return text + fmt::format("{} parameters, of which {} are trainable\n", count_elements(all, false),
                            count_elements(all, true));
}

}  // namespace halftone
