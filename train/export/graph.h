// Building an ONNX graph. Only graph.cpp sees protobuf.
#pragma once

#include <halftone/core/onnx.h>

namespace halftone::train::onnx {

class Graph;

/// An edge of the graph. One without a graph stands for an absent input.
struct Value {
  Graph* graph = nullptr;
  std::string name{};
  DType dtype = DType::Float32;
  /// Defined for an initializer, which is written when a node first reads it, in the type that `dtype` then has.
  Tensor constant{};

  bool defined() const { return graph != nullptr; }
};
using Values = std::vector<Value>;
using Attributes = std::map<std::string, OnnxAttribute>;

/// A size, or the name of a free one.
using Dimension = std::variant<std::int64_t, std::string>;

class Graph {
 public:
  static constexpr int kOpset = 17;

  Graph();
  ~Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  Value add_input(const std::string& name, DType dtype, const std::vector<Dimension>& shape);
  void add_output(const std::string& name, const Value& value, const std::vector<Dimension>& shape);
  /// Starts the names of the nodes that follow.
  void set_scope(std::string scope);

  /// It has a result of each of the types.
  Values add_node(const std::string& op, const Values& inputs, const Attributes& attributes,
                  const std::vector<DType>& results, const std::string& domain = "");
  Value constant(const Tensor& tensor, const std::string& name = "");
  Value scalar(const Operand& number, DType dtype);
  /// Int64, with one dimension.
  Value list(const Shape& integers);

  /// The whole file. Throws if it would be over protobuf's limit.
  std::string serialized(const std::map<std::string, std::string>& metadata);

 private:
  struct State;
  const std::string& name_for_reading(const Value& value);

  std::unique_ptr<State> state_;
};

/// Its type is the first input's unless one is given.
Value node(const std::string& op, const Values& inputs, const Attributes& attributes = {},
           std::optional<DType> dtype = {});
Value cast(const Value& x, DType dtype);
/// A scalar of the same type.
Value like(const Value& x, const Operand& number);

Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);  ///< Integers round toward zero.
Value operator+(const Value& a, double b);
Value operator-(const Value& a, double b);
Value operator*(const Value& a, double b);
Value operator/(const Value& a, double b);
Value less(const Value& a, const Value& b);
/// For any type, where runtimes have Where for only some.
Value where(const Value& condition, const Value& if_true, const Value& if_false);

/// The sizes from `first` to before `end`, as Int64 of one dimension.
Value shape_of(const Value& x, std::int64_t first = 0, std::int64_t end = INT32_MAX);
Value size_of(const Value& x, std::int64_t dim);
Value concat(const Values& parts, std::int64_t axis = 0);
/// As in ONNX, a size of 0 keeps the input's.
Value reshape(const Value& x, const Value& shape);
Value reshape(const Value& x, const Shape& shape);
Value expand(const Value& x, const Value& shape);
Value unsqueeze(const Value& x, const Shape& axes);
Value transpose(const Value& x, const Shape& order);
Value slice(const Value& x, std::int64_t axis, std::int64_t start, std::int64_t stop);
/// 0, 1, ..., count - 1, where `count` has one element.
Value range(const Value& count);

}  // namespace halftone::train::onnx
