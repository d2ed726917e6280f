#include "layers/conv/route.h"

#include <algorithm>
#include <map>

#include "core/autotune/autotune.h"
#include "core/autotune/sequences.h"
#include "core/base/check.h"

namespace halftone::detail {
namespace {

/// For FP8 operands where no kernel multiplies them: see ConvOperands::run_library().
constexpr const char* kDequantizedRoute = "dequantized";

const char* tuning_key_of(ConvKernels kernels) {
  switch (kernels) {
    case ConvKernels::Auto: return "auto";
    case ConvKernels::Own: return "own";
    case ConvKernels::Cudnn: return "cudnn";
  }
  __builtin_unreachable();
}

/// A norm by moments has asked may_use_own_kernels() in forward, and its backward has no other route.
bool takes_own_kernels(const RouteRequest& request) {
  return request.serves_moments || may_use_own_kernels(request.problem, request.device);
}

template <class Tiling>
std::vector<NamedTiling<Tiling>> tilings_for(const RouteRequest& request, bool has_prologue, const OwnCard& card) {
  if constexpr (std::is_same_v<Tiling, ConvTiling>) {
    auto tilings = request.is_fp8 ? fp8_conv_tilings(request.problem, request.pass, card)
                                  : conv_tilings(request.problem, request.pass, has_prologue, card);
    // In FP8 the widest tile is compiled only with the statistics.
    if (request.is_fp8 && !request.takes_statistics)
      std::erase_if(tilings, [](const auto& each) { return each.tiling.width == 256; });
    if (request.serves_moments)
      std::erase_if(tilings, [](const auto& each) { return !each.tiling.takes_joined_operands(); });
    return tilings;
  } else {
    if (!request.is_fp8) return weight_tilings(request.problem, has_prologue, card);
    auto tilings = fp8_weight_tilings(request.problem, card);
    std::erase_if(tilings,
                  [&](const auto& each) { return request.needs_exact_sums && !each.tiling.promotes_every_step(); });
    return tilings;
  }
}

/// In order of their forecast time.
template <class Tiling>
std::vector<Route<Tiling>> own_routes(const RouteRequest& request) {
  const Card& target = *target_card(request.device);
  const OwnCard card{target.multiprocessors, target.runs_sm90a};
  std::multimap<double, Route<Tiling>> by_cycles;
  const auto cycles_of_pass = [&](int64_t elements) {
    constexpr double kElementsPerCycle = 3;  // That a multiprocessor reads from memory and writes back.
    return static_cast<double>(elements) / card.multiprocessors / kElementsPerCycle;
  };
  const ConvProblem& problem = request.problem;
  const double prologue_cycles = cycles_of_pass(problem.input_count());
  const double epilogue_cycles =
      cycles_of_pass(request.pass == ConvPass::Forward ? problem.output_count() : problem.input_count());
  const auto add = [&](bool fuses_prologue, bool defers_epilogue) {
    const bool loads_smoothly = fuses_prologue && request.has_smooth_prologue;
    const bool is_smooth = loads_smoothly || (request.has_smooth_epilogue && !defers_epilogue);
    const bool follows_prologue = request.has_prologue && !fuses_prologue;
    // Every tile of channels repeats a smooth prologue, so only a timing can show that it pays.
    const double added_cycles = (loads_smoothly     ? 2
                                 : follows_prologue ? 1
                                                    : 0) *
                                    prologue_cycles +
                                (defers_epilogue ? epilogue_cycles : 0);
    for (const auto& each : tilings_for<Tiling>(request, fuses_prologue, card)) {
      if (is_smooth && !each.tiling.takes_smooth_steps()) continue;
      const std::string name =
          each.name + (follows_prologue ? " after its prologue" : "") + (defers_epilogue ? " before its epilogue" : "");
      by_cycles.emplace(each.cycles + added_cycles,
                        Route<Tiling>{name, each.tiling, fuses_prologue, false, defers_epilogue});
    }
  };
  for (const bool defers_epilogue : {false, true}) {
    if (defers_epilogue && !request.has_smooth_epilogue) continue;
    if (request.has_prologue) add(true, defers_epilogue);
    add(false, defers_epilogue);
  }
  std::vector<Route<Tiling>> routes;
  routes.reserve(by_cycles.size());
  for (auto& [cycles, route] : by_cycles) routes.push_back(std::move(route));
  return routes;
}

/// These take every prologue and epilogue.
template <>
std::vector<Route<DepthwiseTiling>> own_routes(const RouteRequest& request) {
  const DepthwiseRequest wanted{request.problem, request.pass, request.has_prologue, request.side_inputs};
  std::vector<Route<DepthwiseTiling>> routes;
  for (const auto& each : depthwise_tilings(wanted, *target_card(request.device)))
    routes.push_back({each.name, each.tiling, request.has_prologue});
  return routes;
}

/// Whether the route is likely to beat the library. The portable implicit GEMMs are not.
bool is_fast(const TileShape& tiling) { return tiling.on_hopper; }
bool is_fast(const DepthwiseTiling& /*tiling*/) { return true; }

template <class Tiling>
std::vector<Route<Tiling>> gpu_routes(const RouteRequest& request) {
  std::vector<Route<Tiling>> routes;
  if (takes_own_kernels(request)) routes = own_routes<Tiling>(request);
  const auto is_fast_route = [](const Route<Tiling>& route) { return route.tiling && is_fast(*route.tiling); };
  const bool has_fast_route = std::any_of(routes.begin(), routes.end(), is_fast_route);
  const bool is_forced = !settings().conv_route.empty();
  if (has_fast_route && !is_forced) std::erase_if(routes, std::not_fn(is_fast_route));

  const bool may_use_library =
      routes.empty() || (settings().conv_kernels != ConvKernels::Own && !request.serves_moments);
  if (request.is_fp8) {
    if (routes.empty() || (is_forced && !request.serves_moments)) routes.push_back({kDequantizedRoute, std::nullopt});
  } else if (may_use_library && request.problem.is_linear) {
    // Untimed, cuBLASLt is the better guess: it has kernels for few rows, and for few columns.
    routes.insert(routes.begin(), {"cublas", std::nullopt});
    if (request.library_can_fuse) routes.insert(routes.begin(), {"cublas fused", std::nullopt, false, true});
  } else if (may_use_library) {
    // Untimed, cuDNN is a better guess than the portable kernels.
    routes.insert(has_fast_route ? routes.end() : routes.begin(), {"cudnn", std::nullopt});
    if (request.library_can_fuse) routes.push_back({"cudnn fused", std::nullopt, false, true});
  }
  if (is_forced) {
    std::stable_partition(routes.begin(), routes.end(),
                          [](const auto& route) { return route.name == settings().conv_route; });
    routes.resize(1);
  }
  return routes;
}

}  // namespace

bool may_use_own_kernels(const ConvProblem& problem, Device device) {
  if (settings().conv_kernels == ConvKernels::Cudnn || problem.flops() == 0 || !has_gatherable_groups(problem) ||
      problem.in_channels % kPack != 0 || problem.out_channels % kPack != 0) {
    return false;
  }
  const Card* card = target_card(device);
  return card == nullptr || card->capability >= tensor_core_capability(problem.dtype);
}

template <class Tiling>
const Route<Tiling>& choose_route(const RouteRequest& request,
                                  const std::function<void(const Route<Tiling>&)>& submit_trial) {
  const Card* card = target_card(request.device);
  if (card == nullptr) {
    static const Route<Tiling> library{"eigen", std::nullopt};
    static const Route<Tiling> own[] = {{"eigen", Tiling{}, false}, {"eigen", Tiling{}, true}};
    return takes_own_kernels(request) ? own[request.has_prologue ? 1 : 0] : library;
  }
  // All that decides which routes there are must be in the key.
  const std::string key =
      fmt::format("{} {}{} {} sm{}", key_of(request.problem, request.pass), request.fusions,
                  request.library_can_fuse ? " fusable" : "", tuning_key_of(settings().conv_kernels), card->capability);
  return choose_once(key + settings().conv_route, [&] {
    const std::vector<Route<Tiling>> routes = gpu_routes<Tiling>(request);
    std::vector<Sequence> sequences;
    sequences.reserve(routes.size());
    for (const Route<Tiling>& route : routes) sequences.push_back({route.name, [&] { submit_trial(route); }});
    return routes[autotune_sequences(key, request.problem.flops(), sequences)];
  });
}

template const Route<ConvTiling>& choose_route(const RouteRequest&,
                                               const std::function<void(const Route<ConvTiling>&)>&);
template const Route<DepthwiseTiling>& choose_route(const RouteRequest&,
                                                    const std::function<void(const Route<DepthwiseTiling>&)>&);
template const Route<WeightTiling>& choose_route(const RouteRequest&,
                                                 const std::function<void(const Route<WeightTiling>&)>&);

}  // namespace halftone::detail
