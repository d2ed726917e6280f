// A program says what a launch computes, in a form that can be merged with other programs and turned into a kernel.
//
// It is a list of scalar instructions, evaluated at every point of an iteration space. Memory is seen through views,
// which give a stride for each dimension of that space; a stride of 0 broadcasts. A reduction's result is the same at
// all points that it reduced over, and later instructions may use it. Every load happens before every store.
//
// Floating values are held as FP32 and the others as 64-bit integers. Where the unfused ops would have stored a value
// in a narrower type, an instruction rounds it, so merging changes no result but by the order of long sums.
#pragma once

#include <array>
#include <variant>
#include <vector>

#include "core/kernels/functions.h"
#include "core/kernels/reduce.h"
#include "core/tensor/layout.h"
#include "core/tensor/storage.h"

namespace halftone::detail::fusion {

/// A set of dimensions, as bits.
using Dims = std::uint32_t;
constexpr int kMostDims = 16;

constexpr bool has(Dims dims, std::size_t dim) { return (dims >> dim & 1) != 0; }

/// An op over at most this many points gives the same bits captured as it does eagerly. Its sums are taken in FP64, in
/// which their order hardly ever shows, and it keeps its own kernel if its program would round differently.
constexpr int64_t kMostExactPoints = 8192;

struct View {
  std::size_t buffer = 0;  ///< Among the recording's.
  Region region;           ///< It begins at the first element.
  DType dtype = DType::Float32;
  Shape strides;

  /// Those along which it varies.
  Dims dims() const;
  bool starts_with(const View& other) const {
    return buffer == other.buffer && region.begin == other.region.begin && dtype == other.dtype;
  }
  /// Whether both name the same element at every point.
  bool operator==(const View& other) const { return starts_with(other) && strides == other.strides; }
};

using Function = std::variant<Arithmetic, Transcendental>;

enum class Opcode : std::uint8_t {
  Load,
  Constant,
  /// The 16 random bits of the element at the view's offset, for a generator's seed and stream. The view has no buffer.
  Random,
  Convert,  ///< Rounds as storing in `dtype` does.
  Apply,
  Reduce,
};

struct Instruction {
  static constexpr int kNone = -1;

  Opcode opcode = Opcode::Constant;
  DType dtype = DType::Float32;                    ///< A type that holds every value that it can give.
  std::array<int, 3> inputs{kNone, kNone, kNone};  ///< Earlier instructions.
  Function function{};                             ///< For Apply. The inputs are held as the result is.
  Reducer reducer = Reducer::Sum;
  Dims reduced = 0;
  int64_t bits = 0;  ///< A constant: the integer, or a float's bits.
  View view{};       ///< For Load and Random.

  float number() const { return same_bits<float>(static_cast<std::uint32_t>(bits)); }
  bool is_integer() const { return !is_floating(dtype); }
  bool operator==(const Instruction&) const = default;
};

struct Store {
  View view;
  int value = 0;
};

struct Program {
  Shape sizes;
  std::vector<Instruction> instructions;
  std::vector<Store> stores;

  /// Returns the instruction's number, which is an earlier one's if that is the same.
  int add(const Instruction& instruction);

  Dims all_dims() const { return (Dims{1} << sizes.size()) - 1; }
  int64_t points(Dims dims) const;
  int64_t points() const { return points(all_dims()); }
  int64_t bytes(const View& view) const { return points(view.dims()) * size_of(view.dtype); }
  std::size_t length() const { return instructions.size() + stores.size(); }
  bool has(Opcode opcode) const;
  /// For each instruction, the dimensions along which its value may vary.
  std::vector<Dims> variation() const;

  /// The views of the loads, in order.
  std::vector<const View*> loads() const;
  /// Those and then the stores'. A kernel gets its pointers in this order.
  std::vector<const View*> operands() const;

  /// False if the views have no element in common, also where they interleave, as the halves of each row do.
  bool may_collide(const View& a, const View& b) const;
  /// Whether threads may take the points in any order: what is both loaded and stored is so by one point alone.
  bool is_race_free() const;

  /// Cuts a dimension in two. It keeps the size `inner`, and the rest becomes a new last dimension.
  void split(std::size_t dim, int64_t inner);
  /// Dimension i becomes what was `order[i]`, or a new one that nothing varies along if that is past the last.
  void rearrange(const std::vector<std::size_t>& order, const Shape& new_sizes);
  void remove_dead_instructions();
  /// Does that, orders the dimensions as the largest operand lies in memory, innermost first, joins those that
  /// everything steps through evenly, and drops those that nothing uses.
  void simplify();
};

/// How recorded launches compare with their programs, which decides when they run as they are.
enum class Precompiled : std::uint8_t {
  /// They give the same bits, and run if they are small and nothing has joined them.
  Exact,
  /// They round differently and are slower, so they never run.
  Inexact,
  /// They may round differently, but are as fast, and run if nothing has joined them.
  Tuned,
};

/// What some consecutive launches compute together: these programs, one after another.
struct Description {
  std::string name;
  std::size_t launches = 0;
  std::vector<Program> programs;
  Precompiled precompiled = Precompiled::Exact;

  bool may_run_as_recorded() const { return precompiled != Precompiled::Inexact && programs.size() == 1; }
};

}  // namespace halftone::detail::fusion
