// Modules that only arrange other modules or shapes.
#pragma once

#include <halftone/core/module.h>

namespace halftone {

namespace detail {

std::size_t layer_position(std::size_t index, std::size_t count);

template <class T>
constexpr bool kIsLayer = std::is_base_of_v<Module, T>;
template <class T>
constexpr bool kIsLayer<std::unique_ptr<T>> = std::is_base_of_v<Module, T>;

}  // namespace detail

/// Modules named 0, 1, 2 and so on, for a forward pass that loops over them. Name their type if they have calls or
/// members of their own.
template <class Item = Module>
class ModuleList : public Module {
 public:
  /// Takes a module, or a unique_ptr to one.
  template <class Layer>
  auto& append(Layer layer) {
    auto& added = add(std::to_string(items_.size()), std::move(layer));
    items_.emplace_back(added);
    return added;
  }
  std::size_t size() const { return items_.size(); }
  /// A negative number counts from the end.
  Item& operator[](std::size_t index) const { return items_[detail::layer_position(index, size())]; }
  // For `for (Item& item : list)`.
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

 private:
  std::vector<std::reference_wrapper<Item>> items_;
};

/// Runs its layers in order.
class Sequential : public ModuleList<> {
 public:
  Sequential() = default;
  template <class... Layers, std::enable_if_t<(detail::kIsLayer<Layers> && ...), int> = 0>
  explicit Sequential(Layers&&... layers) {
    (append(std::forward<Layers>(layers)), ...);
  }

 protected:
  Tensor forward(const Tensor& input) override;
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

class Permute : public Module {
 public:
  explicit Permute(Shape order) : order_(std::move(order)) {}

 protected:
  Tensor forward(const Tensor& input) override { return input.permute(order_); }

 private:
  Shape order_;
};

class Identity : public Module {
 protected:
  Tensor forward(const Tensor& input) override { return input; }
};

}  // namespace halftone
