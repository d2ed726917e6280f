#include "optim/muon.h"

#include <algorithm>
#include <span>

#include "core/base/check.h"
#include "core/device/card.h"
#include "core/ops/matmul.h"
#include "core/ops/reduce.h"
#include "optim/muon_kernels.h"

namespace halftone::detail {
namespace {

struct Sides {
  int64_t rows = 0;
  int64_t columns = 0;

  static Sides of(const UpdatedMember& member) {
    return {member.parameter.size(0), member.parameter.numel() / member.parameter.size(0)};
  }
  /// Whole packs both ways keep the products on tensor cores.
  Sides around(const Sides& other) const {
    const auto packed = [](int64_t a, int64_t b) { return ceil_div<int64_t>(greater(a, b), kPack) * kPack; };
    return {packed(rows, other.rows), packed(columns, other.columns)};
  }
  int64_t elements() const { return rows * columns; }
};

DType product_dtype(Device device) {
  const Card* card = target_card(device);
  return card != nullptr && card->capability < 80 ? DType::Float32 : DType::BFloat16;
}

Tensor orthogonalized(Tensor x, int steps) {
  const bool is_tall = x.size(1) > x.size(2);
  const auto times = [](const Tensor& a, const Tensor& b) { return gemm("muon_product", a, b, a.dtype()); };
  for (int step = 0; step < steps; ++step) {
    const Tensor gram = is_tall ? times(x.transpose(1, 2), x) : times(x, x.transpose(1, 2));
    const Tensor factor = new_like(gram, gram.dtype());
    Launch<NewtonSchulzFactor> launch("muon_factor", {gram.numel(), gram.size(1), {}, {}, {}});
    launch.read(launch->gram, gram);
    launch.read(launch->squared, times(gram, gram));
    launch.write(launch->factor, factor);
    launch.run();
    x = is_tall ? times(x, factor) : times(factor, x);
  }
  return x;
}

template <class Kernel>
Launch<Kernel> start(std::string_view name, const GroupUpdate& group, std::span<const UpdatedMember> members,
                     const Sides& padded) {
  Launch<Kernel> launch(name);
  group.bind(launch);
  launch->rows = static_cast<int>(padded.rows);
  launch->columns = static_cast<int>(padded.columns);
  launch->count = std::ssize(members) * (RowKernel<Kernel> ? padded.rows : padded.elements() / kPack);
  for (std::size_t index = 0; index < members.size(); ++index) {
    MatrixBatch::Matrix& matrix = launch->matrices[index];
    members[index].bind(launch, matrix);
    matrix.rows = static_cast<int>(Sides::of(members[index]).rows);
    matrix.columns = static_cast<int>(Sides::of(members[index]).columns);
  }
  return launch;
}

void update_batch(const GroupUpdate& group, std::span<const UpdatedMember> members, const Sides& padded) {
  const Device device = group.lr.device();
  const int64_t size = std::ssize(members);
  const Tensor row_squares = new_contiguous({size, 2, padded.rows}, DType::Float32, device);
  auto advance = start<AdvanceVelocity>("muon_velocity", group, members, padded);
  advance->length = padded.columns / kPack;
  advance.write(advance->squares, row_squares);
  advance.run();
  const Tensor squares = sum_to(row_squares, {size, 2, 1});

  const Tensor directions = new_contiguous({size, padded.rows, padded.columns}, product_dtype(device), device);
  auto gather = start<GatherDirections>("muon_directions", group, members, padded);
  gather.read(gather->squares, squares);
  gather.write(gather->directions, directions);
  gather.run();

  const Tensor steps = orthogonalized(directions, group.rule.orthogonalizing_steps);
  auto apply = start<ApplyDirections>("muon", group, members, padded);
  apply.read(apply->squares, squares);
  apply.read(apply->directions, steps);
  apply.run();
}

}  // namespace

void require_matrix(const Tensor& parameter) {
  require_floating("Muon", "parameter", parameter);
  if (parameter.dim() < 2 || parameter.numel() == 0 || parameter.numel() > INT32_MAX / 2) {
    fail("Muon", "the parameter {} is no matrix of 1 to 2^30 elements. Give it to add_sgd_group or add_adamw_group",
         text_of(parameter));
  }
  if (parameter.size(0) > 1 && parameter.strides()[0] != parameter.numel() / parameter.size(0))
    fail("Muon", "the rows of the parameter {} do not follow each other in memory", text_of(parameter));
}

void update_with_muon(const GroupUpdate& group, std::vector<UpdatedMember> members) {
  // So much padding costs a GPU about what one more batch's launches do.
  constexpr int64_t kMostPadding = int64_t{1} << 20;
  for (const UpdatedMember& member : members) {
    if (is_sharded(member.parameter)) fail("Muon", "needs whole matrices, so its state cannot be sharded");
  }
  std::stable_sort(members.begin(), members.end(), [](const UpdatedMember& a, const UpdatedMember& b) {
    return std::pair{a.parameter.numel(), a.parameter.size(0)} > std::pair{b.parameter.numel(), b.parameter.size(0)};
  });
  for (auto first = members.begin(); first != members.end();) {
    Sides padded = Sides::of(*first).around({});
    auto end = first + 1;
    for (; end != members.end() && end - first < MatrixBatch::kCapacity; ++end) {
      const Sides wider = padded.around(Sides::of(*end));
      if (wider.elements() - end->parameter.numel() > kMostPadding) break;
      padded = wider;
    }
    update_batch(group, {first, end}, padded);
    first = end;
  }
}

}  // namespace halftone::detail
