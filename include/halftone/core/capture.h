#pragma once

#include <halftone/core/memory_report.h>
#include <halftone/core/tensor.h>

#include <tuple>
#include <utility>

namespace halftone {

/// What one recording of a captured step does.
struct PlanSummary {
  std::vector<std::string> launches;  ///< Names, in order.
  std::int64_t arena_bytes = 0;       ///< Inputs, activations, gradients and workspaces, packed by lifetime.
  MemoryReport memory;
};

namespace detail {

/// The plans of one captured function.
class PlanCache {
 public:
  using Body = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

  PlanCache();
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, const Body& body);
  static MemoryReport estimate(const std::vector<Tensor>& inputs, const Body& body);
  static std::int64_t largest_batch(std::int64_t bytes, const std::vector<Tensor>& inputs, const Body& body);
  PlanSummary last_plan() const;
  std::int64_t recordings() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

template <class Result>
std::vector<Tensor> to_tensor_list(const Result& result) {
  if constexpr (std::is_same_v<Result, Tensor>) {
    return {result};
  } else if constexpr (std::is_base_of_v<std::vector<Tensor>, Result>) {
    return result;
  } else {
    return std::apply([](const auto&... parts) { return std::vector<Tensor>{parts...}; }, result);
  }
}

template <class Result>
Result from_tensor_list(std::vector<Tensor> list) {
  if constexpr (std::is_same_v<Result, Tensor>) {
    return list.front();
  } else if constexpr (std::is_base_of_v<std::vector<Tensor>, Result>) {
    return Result{std::move(list)};
  } else {
    Result result;
    std::size_t next = 0;
    std::apply([&](auto&... parts) { ((parts = list[next++]), ...); }, result);
    return result;
  }
}

}  // namespace detail

/// See capture().
template <class Function>
class Captured {
 public:
  explicit Captured(Function function) : function_(std::move(function)) {}

  template <class... Tensors>
  auto operator()(const Tensors&... inputs) {
    using Returned = std::decay_t<decltype(function_(inputs...))>;
    std::vector<Tensor> outputs = plans_.run({inputs...}, body<Tensors...>());
    if constexpr (!std::is_void_v<Returned>) return detail::from_tensor_list<Returned>(std::move(outputs));
  }

  /// What the step would hold on a GPU, without running it, and also where the tensors are on the CPU. Only the inputs'
  /// shapes and types matter, so they can be `empty`.
  template <class... Tensors>
  MemoryReport memory(const Tensors&... inputs) {
    return detail::PlanCache::estimate({inputs...}, body<Tensors...>());
  }
  /// The largest first dimension of the inputs for which that is at most `bytes`; 0 if none is.
  template <class... Tensors>
  std::int64_t largest_batch(std::int64_t bytes, const Tensors&... inputs) {
    return detail::PlanCache::largest_batch(bytes, {inputs...}, body<Tensors...>());
  }

  /// The plan that the latest call replayed.
  PlanSummary last_plan() const { return plans_.last_plan(); }
  /// How often the function itself has run. If this keeps growing, something changes on every call.
  std::int64_t recordings() const { return plans_.recordings(); }

 private:
  template <class... Tensors>
  detail::PlanCache::Body body() {
    static_assert((std::is_same_v<Tensors, Tensor> && ...), "a captured step takes only tensors");
    return [this](const std::vector<Tensor>& inputs) { return call(std::index_sequence_for<Tensors...>{}, inputs); };
  }

  template <std::size_t... I>
  std::vector<Tensor> call(std::index_sequence<I...> /*positions*/,
                           [[maybe_unused]] const std::vector<Tensor>& inputs) {
    using Returned = std::decay_t<decltype(function_(inputs[I]...))>;
    if constexpr (std::is_void_v<Returned>) {
      function_(inputs[I]...);
      return {};
    } else {
      return detail::to_tensor_list<Returned>(function_(inputs[I]...));
    }
  }

  Function function_;
  detail::PlanCache plans_;
};

/// Wraps a function of tensors so that its launches are recorded once, given planned memory, and replayed: as one
/// CUDA graph on a GPU. It may return nothing, a Tensor, or a vector, pair, tuple or array of them; those come back
/// detached, and later calls do not overwrite them.
///
/// It is recorded again when the inputs' shapes or types, a module's mode or precision, the set of trainable
/// parameters or the accumulation phase differ. Its own host code runs only while recording (and while Amp checks a
/// step op by op), so plain C++ values are baked in, and reading a tensor's value inside it is an error.
///
/// Tensor variables are not baked in. If one that the step reads is assigned another tensor, inside the step or
/// outside, the step is recorded again, with a warning, since that is slow: write into the tensor with copy_() instead.
template <class Function>
Captured<Function> capture(Function function) {
  return Captured<Function>(std::move(function));
}

}  // namespace halftone
