#include "train/tasks/head.h"

#include "train/tasks/foreign_names.h"

namespace halftone::train {
namespace {

using NamedShapes = std::vector<std::pair<std::string, Shape>>;

NamedShapes parameter_shapes(const Module& model) {
  NamedShapes shapes;
  for (const auto& [name, parameter] : model.named_parameters()) shapes.emplace_back(name, parameter.shape());
  return shapes;
}

NamedShapes parameter_shapes(const Recipe& recipe, RunDescription run, std::int64_t classes) {
  run.class_names = detail::numbered_classes(classes);
  return parameter_shapes(*recipe.model_for(run));
}

std::set<std::string> head_among(const NamedShapes& own, const Recipe& recipe, const RunDescription& run) {
  std::set<std::string> head;
  const NamedShapes wider = parameter_shapes(recipe, run, run.shape().classes + 1);
  for (const auto& each : own) {
    if (std::find(wider.begin(), wider.end(), each) == wider.end()) head.insert(each.first);
  }
  if (!head.empty()) return head;
  const auto layer_of = [](const std::string& name) { return name.substr(0, name.rfind('.') + 1); };
  for (const auto& [name, shape] : own) {
    if (layer_of(name) == layer_of(own.back().first)) head.insert(name);
  }
  return head;
}

}  // namespace

std::set<std::string> tensor_names(const Module& model) {
  std::set<std::string> names;
  for (const auto& list : {model.named_parameters(), model.named_buffers()}) {
    for (const NamedTensor& each : list) names.insert(each.name);
  }
  return names;
}

std::set<std::string> head_parameters(const Recipe& recipe, const RunDescription& run) {
  return head_among(parameter_shapes(recipe, run, run.shape().classes), recipe, run);
}

std::set<std::string> backbone_parameters(const Recipe& recipe, const RunDescription& run) {
  const NamedShapes own = parameter_shapes(recipe, run, run.shape().classes);
  std::set<std::string> backbone;
  for (const std::string& child : recipe.backbone_prefixes) {
    for (const auto& [name, shape] : own) {
      if (name.starts_with(child)) backbone.insert(name);
    }
    if (!backbone.empty() && backbone.size() < own.size()) return backbone;
    backbone.clear();
  }
  const std::set<std::string> head = head_among(own, recipe, run);
  for (const auto& [name, shape] : own) {
    if (!head.contains(name)) backbone.insert(name);
  }
  return backbone;
}

std::vector<std::string> classes_in(const Recipe& recipe, RunDescription run, const StateDict& given_weights,
                                    const std::string& path) {
  constexpr std::int64_t kTrialClasses = 2;
  run.class_names = detail::numbered_classes(kTrialClasses);
  const std::unique_ptr<Module> model = recipe.model_for(run);
  const StateDict weights = from_foreign_names(given_weights, *model);
  const NamedShapes own = parameter_shapes(*model);
  const std::set<std::string> head = head_among(own, recipe, run);
  for (const auto& [name, shape] : own) {
    const auto given = weights.find(name);
    if (head.contains(name) && given != weights.end() && given->second.dim() > 0 && shape.at(0) == kTrialClasses)
      return detail::numbered_classes(given->second.size(0));
  }
  detail::fail(path, "has no {}, so it holds no whole {}", head.empty() ? "head" : *head.begin(), recipe.model);
}

}  // namespace halftone::train
