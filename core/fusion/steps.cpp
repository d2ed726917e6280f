#include "core/fusion/steps.h"

#include <algorithm>
#include <map>

namespace halftone::detail::fusion {
namespace {

/// Whether the programs can stand in for the launches: whatever else those write is a temporary of their own.
/// `uses_of` counts each buffer's uses in the whole recording.
bool can_replace(std::span<const RecordedLaunch> launches, const Description& description, const Steps& steps,
                 const std::vector<int>& uses_of) {
  std::map<std::size_t, int> uses_here;
  for (const RecordedLaunch& launch : launches) {
    if (launch.record.description.get() != &description) return false;
    for (const BufferUse& use : launch.uses) ++uses_here[use.buffer];
  }
  const auto is_accounted_for = [&](const BufferUse& use) {
    if (!steps.is_kept[use.buffer] && uses_here[use.buffer] == uses_of[use.buffer]) return true;
    return std::ranges::any_of(description.programs, [&](const Program& program) {
      const auto is_used = [&](const View* view) { return view->buffer == use.buffer; };
      return use.access == Access::Read ? std::ranges::any_of(program.operands(), is_used)
                                        : std::ranges::any_of(program.stores, is_used, [](auto& s) { return &s.view; });
    });
  };
  // Launches that may run as they are must also find all that they read, which the passes keep only for programs.
  const bool may_run = description.may_run_as_recorded();
  return std::ranges::all_of(description.programs, [](const Program& each) { return schedule_of(each).has_value(); }) &&
         std::ranges::all_of(launches, [&](const RecordedLaunch& launch) {
           return std::ranges::all_of(launch.uses, [&](const BufferUse& use) {
             return (use.access == Access::Read && !may_run) || is_accounted_for(use);
           });
         });
}

}  // namespace

std::vector<BufferUse> Step::uses() const {
  if (!program) return recorded.empty() ? std::vector<BufferUse>() : recorded.front().uses;
  std::vector<BufferUse> all;
  for (const View* view : program->loads()) all.push_back({view->buffer, view->region, Access::Read});
  for (const Store& store : program->stores) all.push_back({store.view.buffer, store.view.region, Access::Write});
  return all;
}

bool Step::runs_like(const Step& other) const {
  const LaunchRecord& a = *like;
  const LaunchRecord& b = *other.like;
  return a.device == b.device && a.stream == b.stream && a.in_backward == b.in_backward && segment == other.segment;
}

void Step::add_names(const Step& other) {
  for (const std::string_view name : other.names) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
}

Steps::Steps(Recording& recording, const std::vector<bool>& pinned) : buffers(recording.buffers), is_kept(pinned) {
  for (std::size_t buffer = 0; buffer < buffers.size(); ++buffer) {
    if (buffers[buffer].outside) is_kept[buffer] = true;
  }
  std::vector<int> uses_of(buffers.size());
  for (const RecordedLaunch& launch : recording.launches) {
    for (const BufferUse& use : launch.uses) ++uses_of[use.buffer];
  }
  for (std::span<const RecordedLaunch> rest = recording.launches; !rest.empty();) {
    const LaunchRecord& record = rest.front().record;
    const Description* description = record.description.get();
    if (description == nullptr || description->launches > rest.size() ||
        !can_replace(rest.first(description->launches), *description, *this, uses_of)) {
      all.push_back({rest.first(1), &record, {}, {}, {}});
      rest = rest.subspan(1);
      continue;
    }
    const bool may_run = description->may_run_as_recorded();
    for (const Program& program : description->programs) {
      all.push_back({rest.first(may_run ? description->launches : 0),
                     &record,
                     {description->name},
                     std::make_unique<Program>(program),
                     {},
                     buffers[program.stores.front().view.buffer].segment});
    }
    rest = rest.subspan(description->launches);
  }
}

std::size_t Steps::add_temporary(Device device, int64_t bytes, std::uint64_t segment) {
  buffers.push_back({nullptr, device, bytes, segment, Use::Workspace, true});
  is_kept.push_back(false);
  return buffers.size() - 1;
}

void remove_dead_stores(Steps& steps) {
  std::vector<bool> is_read_later = steps.is_kept;
  for (auto step = steps.all.rbegin(); step != steps.all.rend(); ++step) {
    const auto is_dead = [&](const Store& store) { return !is_read_later[store.view.buffer]; };
    if (step->is_open() && std::erase_if(step->program->stores, is_dead) > 0) {
      step->recorded = {};
      step->program->simplify();
      if (step->program->stores.empty()) step->program.reset();
    }
    // An opaque launch may read what it declares as written.
    for (const BufferUse& use : step->uses()) {
      if (use.access == Access::Read || !step->program) is_read_later[use.buffer] = true;
    }
  }
  std::erase_if(steps.all, [](const Step& step) { return step.is_removed(); });
}

bool add_finishers(Steps& steps) {
  std::vector<Step> extended;
  for (Step& step : steps.all) {
    std::vector<Program> finishers;
    // A very small reduction that nothing has joined runs as it was recorded.
    constexpr int64_t kMostRecordedPoints = 1024;
    if (step.is_open() && step.program->has(Opcode::Reduce) &&
        (step.recorded.empty() || step.program->points() > kMostRecordedPoints)) {
      const Schedule schedule = required_schedule(*step.program);
      finishers = split_reductions(*step.program, schedule, [&](int64_t bytes) {
        return steps.add_temporary(step.like->device, bytes, step.segment);
      });
      step.recorded = {};
      if (!finishers.empty()) step.fixed_schedule = schedule;
    }
    const LaunchRecord* like = step.like;
    const std::uint64_t segment = step.segment;
    extended.push_back(std::move(step));
    for (Program& program : finishers)
      extended.push_back({{}, like, {"finish_reduction"}, std::make_unique<Program>(std::move(program)), {}, segment});
  }
  const bool has_grown = extended.size() > steps.all.size();
  steps.all = std::move(extended);
  return has_grown;
}

}  // namespace halftone::detail::fusion
