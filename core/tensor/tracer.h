// Tracing a forward pass as a list of ops with their arguments, for export. An op that can be exported starts with
//
//     if (is_tracing()) return traced("name", {its, arguments}, [&] { return the_op(its, arguments); });
//
// and train/export has its ONNX form under that name. An op that is built from such ops needs neither. Any other launch
// makes its results opaque, which is an error only if an output depends on them.
#pragma once

#include <halftone/core/tensor.h>

#include <map>
#include <string_view>

#include "core/base/check.h"

namespace halftone::detail {

class Storage;

/// In single-assignment form: a write in place gives a new value.
struct Trace {
  static constexpr int kAbsent = -1;

  struct Value {
    Shape shape;
    DType dtype;
    Tensor constant{};  ///< Defined if it came from outside the trace, as a weight does.
  };
  /// One of these is filled.
  struct Argument {
    std::vector<int> values{};
    Shape integers{};
    std::vector<double> numbers{};
    std::string text{};
  };
  struct Op {
    std::string name;
    std::string layer;
    std::vector<Argument> arguments{};
    std::vector<int> results{};
    bool is_opaque = false;
  };

  std::vector<Value> values;
  std::vector<Op> ops;
  std::vector<int> inputs;
  std::vector<int> outputs;
};

/// An op's argument of any type.
struct TracedArgument {
  // NOLINTBEGIN(google-explicit-constructor)
  TracedArgument(Tensor tensor) : tensors{std::move(tensor)} {}
  TracedArgument(std::vector<Tensor> list) : tensors(std::move(list)) {}
  TracedArgument(const Operand& operand);
  TracedArgument(Shape integers) : plain{.integers = std::move(integers)} {}
  TracedArgument(double number) : plain{.numbers = {number}} {}
  TracedArgument(std::vector<double> numbers) : plain{.numbers = std::move(numbers)} {}
  TracedArgument(std::string text) : plain{.text = std::move(text)} {}
  template <class T, std::enable_if_t<std::is_integral_v<T> || std::is_enum_v<T>, int> = 0>
  TracedArgument(T integer) : plain{.integers = {static_cast<std::int64_t>(integer)}} {}
  template <class Size, class = decltype(Size::height)>
  TracedArgument(const Size& size) : plain{.integers = {size.height, size.width}} {}
  // NOLINTEND(google-explicit-constructor)

  std::vector<Tensor> tensors{};
  Trace::Argument plain{};
};
using TracedArguments = std::vector<TracedArgument>;

/// Traces this thread's ops while it is alive. A Recorder must keep their launches from running.
class Tracer {
 public:
  explicit Tracer(bool wants_half);
  ~Tracer();
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  /// Null inside a traced op.
  static Tracer*& active();
  static Tracer*& under_way();

  /// Layers outside mixed precision are to run as at O1.
  bool wants_half() const { return wants_half_; }
  Tensor new_input(const Shape& shape, DType dtype, Device device);
  Trace finish(const std::vector<Tensor>& outputs);

  /// `results` are handles that the tracer has not seen. With `is_view`, a result that shares the storage of the first
  /// argument follows the writes to that, and passes its own on.
  void add(std::string_view name, const TracedArguments& arguments, const std::vector<Tensor>& results,
           bool is_view = false);
  /// The same values under a new handle, which may share their memory or be a copy.
  void add_alias(const Tensor& alias, const Tensor& source);
  /// `target.copy_(source)`
  void assign(const Tensor& target, const Operand& source);
  /// A launch outside any traced op writes `target`.
  void add_opaque(std::string_view launch, const Tensor& target);

 private:
  /// The elements that a tensor and its views share.
  struct Memory {
    int whole;  ///< Their latest value, in the shape of the tensor that was made first.
    int writes = 0;
    bool is_constant = false;
  };
  struct Entry {
    std::shared_ptr<Memory> memory;
    int value;
    int writes_seen = 0;
    std::vector<std::size_t> views{};  ///< The ops that lead from the whole to this tensor.
  };
  template <class Key, class Mapped>
  using WeakMap = std::map<std::weak_ptr<Key>, Mapped, std::owner_less<>>;

  Entry& entry_of(const Tensor& tensor);
  Entry& add_entry(const Tensor& tensor, int value);
  int value_of(const Tensor& tensor);
  int new_value(Shape shape, DType dtype);
  /// An op whose one result has the shape of the value `like`.
  int add_op(Trace::Op op, int like, DType dtype);
  int through_views(int whole, const std::vector<std::size_t>& views);
  Trace::Argument argument_of(const TracedArgument& given);

  bool wants_half_;
  Trace trace_;
  WeakMap<TensorImpl, Entry> entries_;
  WeakMap<Storage, std::vector<std::shared_ptr<Memory>>> memories_;
  WeakMap<Storage, std::string> opaque_writers_;
};

inline bool is_tracing() { return Tracer::active() != nullptr; }

template <class Call>
auto untraced(const Call& call) {
  const ScopedValue<Tracer*> inside(Tracer::active(), nullptr);
  return call();
}

// These make the call without tracing what happens inside it.
std::vector<Tensor> traced_all(std::string_view name, const TracedArguments& arguments,
                               const std::function<std::vector<Tensor>()>& call);
Tensor traced(std::string_view name, const TracedArguments& arguments, const std::function<Tensor()>& call);
/// The first argument is what is viewed.
Tensor traced_view(std::string_view name, const TracedArguments& arguments, const std::function<Tensor()>& call);
Tensor traced_alias(const Tensor& source, const std::function<Tensor()>& call);

}  // namespace halftone::detail
