// Modules that only arrange other modules or shapes.
#pragma once

#include <halftone/core/module.h>

namespace halftone {

/// Runs its children in order. They are named "0", "1", ...
class Sequential : public Module {
 public:
  Sequential() = default;
  template <class... Layers, std::enable_if_t<(std::is_base_of_v<Module, Layers> && ...), int> = 0>
  explicit Sequential(Layers&&... layers) {
    (append(std::forward<Layers>(layers)), ...);
  }

  template <class Layer>
  Layer& append(Layer layer) {
    Layer& added = add(std::to_string(layers_.size()), std::move(layer));
    layers_.push_back(&added);
    return added;
  }
  std::size_t size() const { return layers_.size(); }
  Module& operator[](std::size_t index) const;

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  std::vector<Module*> layers_;
};

class Flatten : public Module {
 public:
  explicit Flatten(std::int64_t first = 1, std::int64_t last = -1) : first_(first), last_(last) {}

 protected:
  Tensor forward(const Tensor& input) override { return input.flatten(first_, last_); }

 private:
  std::int64_t first_;
  std::int64_t last_;
};

class Identity : public Module {
 protected:
  Tensor forward(const Tensor& input) override { return input; }
};

}  // namespace halftone
