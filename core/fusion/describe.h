// How an op gives its launches a program, which lets a captured step fuse them with their neighbours:
//
//     launch.run();
//     describe_launch([&](ProgramBuilder& program) {
//       program.begin(x.shape());
//       const Term value = program.load(x);
//       program.store(y, value - program.reduce(Reducer::Max, value, {1}));
//     });
//
// Outside a recording the function is not called.
#pragma once

#include <halftone/core/tensor.h>

#include <functional>

#include "core/fusion/program.h"

namespace halftone::detail {

class ProgramBuilder;

/// A value of the program that is being built.
struct Term {
  ProgramBuilder* builder;
  int number;
};

class ProgramBuilder {
 public:
  /// Starts a program, which may load what the ones before it stored. Their terms are no longer valid.
  void begin(const Shape& shape);
  void set_precompiled(fusion::Precompiled kind) { description_.precompiled = kind; }

  // Tensors are broadcast to the program's shape.
  Term load(const Tensor& tensor);
  /// `absent` stands in for an undefined tensor.
  Term load(const Tensor& tensor, float absent) { return tensor.defined() ? load(tensor) : constant(absent); }
  /// Rounds the value to the tensor's type. It must not vary where the tensor is broadcast. Does nothing for an
  /// undefined tensor.
  void store(const Tensor& tensor, Term value);

  Term constant(float value);
  Term constant(int64_t value);
  /// The 16 bits that RandomBits::half_word() gives for each element of a dense tensor with these strides.
  Term random_half_word(const Tensor& state, const Shape& strides);
  Term convert(Term value, DType dtype);
  /// Computes in `dtype`, which is Float32 or Int64.
  Term apply(fusion::Function function, const std::vector<Term>& operands, DType dtype = DType::Float32);
  Term reduce(Reducer reducer, Term value, const Shape& dims);
  Term sum(Term value, const Shape& dims) { return reduce(Reducer::Sum, value, dims); }

 private:
  friend void describe_launches(std::size_t, std::string_view, const std::function<void(ProgramBuilder&)>&);

  fusion::Program& program() { return description_.programs.back(); }
  Term add(const fusion::Instruction& instruction) { return {this, program().add(instruction)}; }
  fusion::View view_of(const Tensor& tensor, Access access);

  fusion::Description description_;
};

inline Term operator+(Term a, Term b) { return a.builder->apply(Arithmetic::Add, {a, b}); }
inline Term operator-(Term a, Term b) { return a.builder->apply(Arithmetic::Sub, {a, b}); }
inline Term operator*(Term a, Term b) { return a.builder->apply(Arithmetic::Mul, {a, b}); }
inline Term operator/(Term a, Term b) { return a.builder->apply(Transcendental::Div, {a, b}); }

inline Term multiply_add(Term a, Term b, Term c) { return a.builder->apply(Arithmetic::MultiplyAdd, {a, b, c}); }

/// Whether one of the latest launches wrote `tensor`, and would gain by fusing with a launch that reads it.
bool comes_from_program(const Tensor& tensor);

/// How many launches the active recording has; 0 without one.
std::size_t recorded_launches();

/// Describes those from `first` on, under one name. They may also write temporaries that nothing else uses. Force
/// their inputs before taking `first`: a pending value that is computed among them leaves them all undescribed.
void describe_launches(std::size_t first, std::string_view name, const std::function<void(ProgramBuilder&)>& build);

/// Describes the latest one.
void describe_launch(const std::function<void(ProgramBuilder&)>& build);

}  // namespace halftone::detail
