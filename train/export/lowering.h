// Turning traced ops into ONNX nodes. Each op's name has a form, which reads its arguments by position, in the order
// in which the op gave them to traced().
#pragma once

#include "train/export/free_sizes.h"
#include "train/export/sizes.h"

namespace halftone::train::onnx {

class Lowering;

/// One op, over all the traces.
class Call {
 public:
  Call(Lowering& lowering, std::size_t index);

  Graph& graph() const;
  std::size_t arguments() const { return op().arguments.size(); }
  /// The type that the op's result has in the graph. The driver converts what a form returns to it.
  DType dtype() const;
  [[noreturn]] void refuse(const std::string& reason) const;

  // Tensors.
  bool is_tensor(std::size_t argument) const { return !op().arguments[argument].values.empty(); }
  /// Undefined for an absent one.
  Value tensor(std::size_t argument, std::size_t item = 0) const;
  Values tensors(std::size_t argument) const;
  /// A tensor or a number, in this type.
  Value as(std::size_t argument, DType dtype) const;
  Value as_result(std::size_t argument) const { return as(argument, dtype()); }
  std::int64_t rank(std::size_t argument) const;
  Series dimension(std::size_t argument, std::int64_t dim) const;
  Series result_dimension(std::int64_t dim) const;
  /// Whether each argument from `first` to before `end` is a constant, or absent.
  bool has_constants(std::size_t first, std::size_t end) const;
  bool have_same_shape(std::size_t a, std::size_t b) const;

  // Numbers that the operator takes as attributes. They throw SizeError if they vary with the free sizes.
  std::int64_t integer(std::size_t argument) const { return integers(argument).front(); }
  Shape integers(std::size_t argument) const;
  double number(std::size_t argument) const { return numbers(argument).front(); }
  std::vector<double> numbers(std::size_t argument) const;
  const std::string& text(std::size_t argument) const { return op().arguments[argument].text; }
  /// A dimension's number, counted from the first of argument 0.
  std::int64_t axis(std::size_t argument) const;
  std::int64_t fixed(const Series& series) const;

  // Integers that may vary. The Values are Int64 with one dimension.
  std::vector<Series> series(std::size_t argument) const;
  Value explained(const Series& series) const;
  Value joined(const std::vector<Series>& all) const;
  Value sizes(std::size_t argument) const { return joined(series(argument)); }
  /// Undefined where explained() would throw.
  Value try_to_explain(const Series& series) const;
  /// Whether a number is the same at all sizes, and FP16 holds it with all of its digits.
  bool suits_half(std::size_t argument) const;

  /// The op that alone reads this one's result, as its first argument, if it has this name.
  std::optional<Call> only_reader(std::string_view name) const;
  /// Makes that op pass its first argument on, since this one has done its work.
  void absorb(const Call& reader) const;

 private:
  const Trace::Op& op(std::size_t trace = 0) const;
  Value varying_number(std::size_t argument) const;
  [[noreturn]] void refuse_size() const;

  Lowering& lowering_;
  std::size_t index_;
};

using Form = std::function<Values(const Call&)>;

class Forms {
 public:
  template <class Function>
  void add(const std::string& name, Function function) {
    forms_[name] = [function](const Call& call) { return Values{function(call)}; };
  }
  /// Null if the op has none.
  const Form* find(const std::string& name) const;

 private:
  std::map<std::string, Form> forms_;
};

void add_arithmetic_forms(Forms& forms);
void add_shaping_forms(Forms& forms);
void add_layer_forms(Forms& forms);
void add_image_forms(Forms& forms);
void add_box_forms(Forms& forms);

class Lowering {
 public:
  /// `half` is the type that half values take. `names` has those of the model's parameters and buffers.
  Lowering(Graph& graph, std::vector<Trace> traces, DType half, const std::vector<NamedTensor>& names);

  /// Adds the nodes that the outputs need, and no others.
  void run(const std::vector<std::string>& input_names, const std::vector<std::string>& output_names,
           const std::vector<Axis>& axes);

 private:
  friend class Call;

  DType dtype_of(int value) const;
  Series dimension(int value, std::int64_t dim) const;
  Value value(int index);
  void define(int index, const Value& value);
  /// Marks the ops that the outputs depend on, and notes each value's readers among them.
  std::vector<bool> find_live_ops();
  void lower(std::size_t index);

  Graph& graph_;
  std::vector<Trace> traces_;
  DType half_;
  std::map<const void*, std::string> constant_names_;
  Forms forms_;
  Sizes sizes_;
  Values values_;
  std::vector<std::vector<std::size_t>> readers_;
  std::vector<bool> is_absorbed_;
};

}  // namespace halftone::train::onnx
