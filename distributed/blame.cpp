#include "distributed/blame.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>

namespace halftone::detail {
namespace {

using State = RankStatus::State;

/// The first rank that is guilty, and how many others are. Empty if none is.
std::string accuse(const Statuses& all, std::string_view charge,
                   const std::function<bool(std::size_t, const RankStatus&)>& is_guilty) {
  std::string text;
  int others = -1;
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    const std::optional<RankStatus>& status = all[rank];
    if (!status || !is_guilty(rank, *status) || ++others > 0) continue;
    text = fmt::format("rank {} (process {} on {}) {}; {}", rank, status->process, status->host,
                       fmt::format(fmt::runtime(charge), status->exit_status), status->last_call());
  }
  return others > 0 ? fmt::format("{}. So for {} more rank(s)", text, others) : text;
}

}  // namespace

std::string blame_the_departed(const Statuses& now) {
  for (const auto& [state, charge] :
       {std::pair{State::Died, "has died"}, {State::Exited, "has exited with status {}"}}) {
    std::string text =
        accuse(now, charge, [wanted = state](std::size_t, const RankStatus& each) { return each.state == wanted; });
    if (!text.empty()) return text;
  }
  for (const std::optional<RankStatus>& status : now) {
    if (status && status->state == State::GaveUp) return status->cause;
  }
  return {};
}

std::string blame_the_stuck(const Statuses& earlier, const Statuses& now) {
  std::string text = accuse(now, "does not respond", [&](std::size_t rank, const RankStatus& status) {
    const std::optional<RankStatus>& before = earlier[rank];
    return before && before->beats == status.beats;
  });
  if (!text.empty()) return text;

  std::int64_t fewest = INT64_MAX;
  std::int64_t most = 0;
  for (const std::optional<RankStatus>& status : now) {
    fewest = std::min(fewest, status ? status->calls : fewest);
    most = std::max(most, status ? status->calls : most);
  }
  text = accuse(now, "is stuck",
                [&](std::size_t, const RankStatus& status) { return status.calls == fewest && fewest < most; });
  if (!text.empty()) return text;

  const auto unseen = std::find(now.begin(), now.end(), std::nullopt);
  if (unseen == now.end()) return "all ranks are waiting, so the network between them may be down";
  return fmt::format(
      "rank {} and {} more have posted no status: they never joined, or HALFTONE_JOB_FOLDER is not shared with them",
      unseen - now.begin(), std::count(unseen + 1, now.end(), std::nullopt));
}

}  // namespace halftone::detail
