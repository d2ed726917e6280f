#pragma once

#include <halftone/core/tensor.h>

#include <map>
#include <utility>

namespace halftone {

namespace detail {
class ModuleFrame;
struct ModuleImpl;
}  // namespace detail

class Module;

struct NamedTensor {
  std::string name;  ///< The path from the module that was asked, such as "layer1.0.conv1.weight".
  Tensor tensor;
};

using StateDict = std::map<std::string, Tensor>;

/// What Module::load_state_dict() left out, by name.
struct LoadReport {
  std::vector<std::string> missing;     ///< In the module, but not in the state.
  std::vector<std::string> unexpected;  ///< In the state, but not in the module.
  std::vector<std::string> mismatched;  ///< In both, with different shapes.
};

/// Sees a module's input and output, and returns a replacement for the output or an undefined tensor.
using ForwardHook = std::function<Tensor(Module& module, const Tensor& input, const Tensor& output)>;

/// A hook stays when its handle is dropped.
class HookHandle {
 public:
  HookHandle() = default;
  void remove() const;

 private:
  friend class Module;
  HookHandle(std::weak_ptr<detail::ModuleImpl> module, std::uint64_t number)
      : module_(std::move(module)), number_(number) {}

  std::weak_ptr<detail::ModuleImpl> module_;
  std::uint64_t number_ = 0;
};

/// A part of a network. A module owns its children, and can be moved but not copied:
///
///     struct Block : ht::Module {
///       ht::Conv2d& conv = add("conv", ht::Conv2d(64, 64, 3, {.padding = 1, .bias = false}));
///       ht::BatchNorm2d& bn = add("bn", ht::BatchNorm2d(64));
///       ht::Tensor forward(const ht::Tensor& x) override { return relu(bn(conv(x)) + x); }
///     };
class Module {
 public:
  Module();
  virtual ~Module();
  Module(Module&&) noexcept;
  Module& operator=(Module&&) = delete;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  /// Runs forward() at this module's precision.
  Tensor operator()(const Tensor& input);
  /// The outputs of the layers at these paths, which makes any model a backbone. It runs only until it has them all.
  std::vector<Tensor> features(const Tensor& input, const std::vector<std::string>& layers);
  /// Runs after each call of this module with one tensor. In a captured step its C++ runs only while recording.
  HookHandle register_forward_hook(ForwardHook hook);

  // This module's own tensors come first, then each child's, in the order they were added.
  std::vector<Tensor> parameters() const;
  std::vector<NamedTensor> named_parameters() const;
  std::vector<NamedTensor> named_buffers() const;

  /// Copies of the parameters and buffers, floating ones in FP32 (the master weights, where there are any).
  StateDict state_dict() const;
  /// Throws, changing nothing, if a tensor is missing, left over or of another shape. Unless it is `strict`, it loads
  /// the others instead, which is how a pretrained network gets a new head.
  LoadReport load_state_dict(const StateDict& state, bool strict = true);

  /// The module at a path below this one, such as "layer1.0.conv1".
  Module& at(const std::string& path);
  /// Those directly below this one, in the order they were added.
  std::vector<std::reference_wrapper<Module>> children();
  /// Calls `function` on every module below this one and then on this one, children first.
  void apply(const std::function<void(Module&)>& function);
  /// Drops the parameters' gradients, as Optimizer::zero_grad() does.
  void zero_grad();
  /// Stops training the parameters here and below, and keeps those norms on their running statistics in every mode.
  void freeze(bool frozen = true);

  /// Sets the mode of this module and all below it. A new module is training.
  void train(bool training = true);
  void eval() { train(false); }
  bool is_training() const;

  /// A captured step then keeps only this module's inputs and outputs for backward, and computes the rest again.
  /// Results, random numbers and running statistics do not change.
  void set_checkpointed(bool checkpointed = true);

  /// Moves the parameters and buffers. Do it before building an optimizer on them.
  void to(Device device);

 protected:
  virtual Tensor forward(const Tensor& input);

  /// Takes ownership of `child`. The reference stays valid when this module is moved.
  template <class Child>
  Child& add(const std::string& name, Child child) {
    static_assert(std::is_base_of_v<Module, Child>, "only modules can be added as children");
    return static_cast<Child&>(adopt(name, std::make_unique<Child>(std::move(child))));
  }
  /// The same for a module that a function made, such as models::resnet18().
  template <class Child>
  Child& add(const std::string& name, std::unique_ptr<Child> child) {
    return static_cast<Child&>(adopt(name, std::move(child)));
  }
  /// Change the result in place, with copy_(): the module does not follow an assignment to its variable, which warns.
  Tensor add_parameter(const std::string& name, const Tensor& value);
  /// State that is saved but not trained. A skipped step leaves it as it was.
  Tensor add_buffer(const std::string& name, const Tensor& value);
  /// Marks this module as a norm layer, whose own parameters stay FP32 at O2.
  void mark_as_norm();

  /// Applies the module's precision, and names it in errors, while alive. A module with other arguments than one
  /// tensor defines its own operator() and starts it with `const Scope scope(*this);`.
  class Scope {
   public:
    explicit Scope(const Module& module);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    std::unique_ptr<detail::ModuleFrame> frame_;
  };

 private:
  friend struct detail::ModuleImpl;

  Module& adopt(const std::string& name, std::unique_ptr<Module> child);

  std::shared_ptr<detail::ModuleImpl> impl_;
};

/// A table of the layers, with their types and counts of parameters. Given an input, of which only the shape and type
/// matter, it also has their outputs' shapes and types. Nothing is run, and nothing in the model changes.
std::string summary(Module& model, const Tensor& input = {});

}  // namespace halftone
