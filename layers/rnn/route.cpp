#include "layers/rnn/route.h"

#include <algorithm>
#include <bit>

#include "core/autotune/autotune.h"
#include "core/autotune/sequences.h"
#include "core/base/check.h"
#include "core/tensor/tensor_impl.h"

namespace halftone::detail {
namespace {

constexpr const char* kStepByStep = "steps";
/// Enough to tell the routes apart. Longer sequences share one choice, so that each new length is not tuned again.
constexpr unsigned kMostTimedSteps = 32;

/// On the scale of the teams' forecasts.
double cycles_step_by_step(const LstmShape& shape) {
  constexpr double kTwoLaunches = 11'000;
  constexpr double kWeightsPerCycle = 1200;
  constexpr double kFlopsPerCycle = 300'000;
  const double weights = static_cast<double>(kGates) * shape.hidden * shape.hidden;
  return (kTwoLaunches + weights / kWeightsPerCycle) * shape.steps * shape.directions + shape.flops() / kFlopsPerCycle;
}

/// In order of their forecast time.
std::vector<NamedTeams> gpu_routes(const LstmShape& shape, bool is_backward, const Card& card) {
  std::vector<NamedTeams> routes;
  if (card.capability >= tensor_core_capability(shape.dtype)) routes = ways_to_divide(shape, is_backward, card);
  routes.push_back({kStepByStep, {}, cycles_step_by_step(shape)});
  std::stable_sort(routes.begin(), routes.end(), [](const auto& a, const auto& b) { return a.cycles < b.cycles; });
  if (const std::string& forced = settings().lstm_route; !forced.empty()) {
    std::stable_partition(routes.begin(), routes.end(),
                          [&](const auto& route) { return route.name.starts_with(forced); });
    routes.resize(1);
  }
  return routes;
}

template <class Pass>
void submit(const NamedTeams& route, const LstmShape& shape, Device device, const Tensor& lengths,
            const std::function<void(Launch<Recurrence<Pass>>&)>& bind) {
  Launch<Recurrence<Pass>> launch(Pass::kIsBackward ? "lstm_backward" : "lstm");
  static_cast<LstmShape&>(launch->pass) = shape;
  launch->teams = route.teams;
  int64_t scratch_bytes = route.teams.workspace_bytes();
  if (!launch->is_persistent()) {
    const GemmProblem& problem = launch->product.problem = step_product(shape, Pass::kIsBackward);
    scratch_bytes = step_scratch_bytes(problem);
    if constexpr (kCudaBuilt) {
      if (runs_on_gpu(device) && shape.flops() > 0) {
        const GemmChoice choice = choose_gemm_engine(problem);
        launch->product.engine = choice.engine;
        launch.write(launch->product.workspace, new_contiguous({choice.workspace_bytes}, DType::UInt8, device));
      }
    }
  }
  if (scratch_bytes > 0) launch.write(launch->scratch, new_contiguous({scratch_bytes}, DType::UInt8, device));
  launch.read(launch->pass.lengths, lengths);
  bind(launch);
  launch.set_flops(shape.flops());
  launch.set_route(route.name);
  if (route.teams.scope == TeamScope::Grid) launch.set_needs_all_blocks_running();
  launch.run();
}

}  // namespace

template <class Pass>
void run_recurrence(const LstmShape& shape, Device device, const Tensor& lengths,
                    const std::function<void(Launch<Recurrence<Pass>>&)>& bind) {
  const Card* card = target_card(device);
  if (card == nullptr || shape.flops() == 0) return submit({kStepByStep, {}}, shape, device, lengths, bind);

  LstmShape timed = shape;
  timed.steps = static_cast<int>(std::bit_floor(std::min<unsigned>(shape.steps, kMostTimedSteps)));
  const std::string key = fmt::format("lstm {} {}x{}x{}x{} {}", Pass::kIsBackward ? "backward" : "forward", timed.steps,
                                      shape.batch, shape.directions, shape.hidden, name_of(shape.dtype));
  const NamedTeams& winner = choose_once(key + settings().lstm_route, [&] {
    const std::vector<NamedTeams> routes = gpu_routes(timed, Pass::kIsBackward, *card);
    std::vector<Sequence> sequences;
    // A trial's inputs are random bytes, which are not valid sequence lengths, so it runs without lengths.
    for (const NamedTeams& route : routes)
      sequences.push_back({route.name, [&] { submit(route, timed, device, {}, bind); }});
    return routes[autotune_sequences(key, timed.flops(), sequences)];
  });
  submit(winner, shape, device, lengths, bind);
}

template void run_recurrence(const LstmShape&, Device, const Tensor&,
                             const std::function<void(Launch<Recurrence<LstmForward>>&)>&);
template void run_recurrence(const LstmShape&, Device, const Tensor&,
                             const std::function<void(Launch<Recurrence<LstmBackward>>&)>&);

}  // namespace halftone::detail
