// What the launches of a recorded, distributed step wait for.
#include "core/comm/collective.h"
#include "core/plan/record_plan.h"
#include "tests/distributed/ranks.h"

namespace halftone::test {
namespace {

using detail::Access;
using detail::BufferUse;
using detail::RecordedLaunch;
using detail::StreamId;

constexpr std::int64_t kBucketBytes = 64 << 10;

/// A step of a classifier with `passes` backward passes, planned as for a GPU and never run.
class RecordedStep {
 public:
  explicit RecordedStep(DistributeOptions options, int passes = 1, std::unique_ptr<Module> model = models::resnet8(),
                        std::int64_t images = 4)
      : model_(std::move(model)) {
    if (options.bucket_bytes == DistributeOptions().bucket_bytes) options.bucket_bytes = kBucketBytes;
    distribute(*model_, options);
    const detail::ScopedValue unpoisoned(detail::settings().poison, false);
    const detail::ScopedValue as_on_gpu(detail::assumed_card(), &detail::kAbsentH100);
    const std::vector inputs{empty({images, 3, 16, 16}), empty({images}, {.dtype = DType::Int64})};
    plan_ = detail::record(detail::key_of(inputs), inputs, [&](const std::vector<Tensor>& batch) {
      for (int pass = 0; pass < passes; ++pass) rig_.amp.backward(cross_entropy((*model_)(batch[0]), batch[1]));
      rig_.amp.step();
      return std::vector<Tensor>();
    });
    arenas_ = plan_->reserve_memory();
    find_predecessors();
  }

  std::size_t size() const { return plan_->launches().size(); }
  const RecordedLaunch& operator[](std::size_t index) const { return plan_->launches().at(index); }
  bool waits_for(std::size_t later, std::size_t earlier) const { return predecessors_[later].contains(earlier); }

  /// By address. `b`'s or `a`'s use must be a write.
  bool conflict(std::size_t a, std::size_t b) const {
    for (const BufferUse& first : (*this)[a].uses) {
      for (const BufferUse& second : (*this)[b].uses) {
        const bool writes = first.access == Access::Write || second.access == Access::Write;
        if (writes && plan_->placed(first, arenas_).overlaps(plan_->placed(second, arenas_))) return true;
      }
    }
    return false;
  }

  std::vector<std::size_t> collectives(const std::string& purpose = "") const {
    std::vector<std::size_t> found;
    for (std::size_t index = 0; index < size(); ++index) {
      const auto& call = (*this)[index].record.collective;
      if (call && call->text.find(purpose) != std::string::npos) found.push_back(index);
    }
    return found;
  }

  /// The layers of each bucket's parameters, from the last parameter on.
  std::vector<std::multiset<std::string>> expected_buckets() const {
    std::vector<std::multiset<std::string>> buckets;
    const std::vector<NamedTensor> parameters = model_->named_parameters();
    std::int64_t bytes = kBucketBytes;
    for (auto each = parameters.rbegin(); each != parameters.rend(); ++each) {
      if (bytes >= kBucketBytes) {
        buckets.emplace_back();
        bytes = 0;
      }
      bytes += 4 * each->tensor.numel();
      buckets.back().insert(each->name.substr(0, each->name.rfind('.')));
    }
    return buckets;
  }

  /// The latest launch before `index` that writes the buffer.
  std::size_t writer_of(std::size_t buffer, std::size_t index) const {
    while (index-- > 0) {
      for (const BufferUse& use : (*this)[index].uses) {
        if (use.buffer == buffer && use.access == Access::Write) return index;
      }
    }
    FAIL("nothing writes buffer " << buffer);
    return 0;
  }

 private:
  void find_predecessors() {
    std::map<StreamId, std::size_t> latest;
    for (std::vector<std::size_t> direct : plan_->waits(arenas_)) {
      const StreamId stream = (*this)[predecessors_.size()].record.stream;
      for (const StreamId followed : {stream, StreamId::Main}) {
        if (latest.contains(followed)) direct.push_back(latest[followed]);
      }
      std::set<std::size_t> all(direct.begin(), direct.end());
      for (const std::size_t each : direct) all.insert(predecessors_[each].begin(), predecessors_[each].end());
      latest[stream] = predecessors_.size();
      predecessors_.push_back(std::move(all));
    }
  }

  std::unique_ptr<Module> model_;
  Rig<Module&> rig_{{Level::O2}, *model_, {.momentum = 0.9}};
  std::shared_ptr<detail::Plan> plan_;
  detail::Plan::Arenas arenas_;
  std::vector<std::set<std::size_t>> predecessors_;  ///< All that a launch waits for, directly or not.
};

}  // namespace

TEST_CASE("A bucket's reduction waits for its own gradients, and for no later ones", "[.][two-ranks]") {
  const bool synchronises = GENERATE(false, true);
  const RecordedStep step({.sync_batch_norm = synchronises});
  const std::vector<std::size_t> reductions = step.collectives("gradient bucket");
  const std::vector<std::multiset<std::string>> expected = step.expected_buckets();
  REQUIRE(expected.size() >= 3);
  REQUIRE(reductions.size() == expected.size());
  // One forward and one backward for each of the 9 norms, of which the two shortcuts' share their blocks' last.
  CHECK(step.collectives("batch_norm").size() == (synchronises ? 14 : 0));

  std::size_t ready = 0;
  for (std::size_t bucket = 0; bucket < reductions.size(); ++bucket) {
    CAPTURE(bucket);
    const std::size_t reduction = reductions[bucket];
    REQUIRE(step[reduction].uses.size() == 1);
    const std::size_t pack = step.writer_of(step[reduction].uses[0].buffer, reduction);
    std::multiset<std::string> layers;
    for (const BufferUse& use : step[pack].uses) {
      if (use.access == Access::Write) continue;
      const std::size_t gradient = step.writer_of(use.buffer, pack);
      layers.insert(step[gradient].record.layer);
      ready = std::max(ready, gradient);
      CHECK(step.waits_for(reduction, gradient));
    }
    CHECK(layers == expected[bucket]);

    int beside = 0;
    for (std::size_t later = ready + 1; later < step.size(); ++later) {
      if (!step[later].record.in_backward) continue;
      CHECK_FALSE(step.waits_for(reduction, later));
      beside += step.waits_for(later, reduction) ? 0 : 1;
      // Only the next norm's collective, which must keep its place in the order, holds backward up.
      CHECK((synchronises || !step.waits_for(later, reduction)));
    }
    CHECK((beside > 0 || bucket + 1 == reductions.size()));
  }
}

TEST_CASE("Nothing touches a bucket's memory before its reduction ends", "[.][two-ranks]") {
  const RecordedStep step({.sync_batch_norm = GENERATE(false, true), .shard_optimizer = true}, GENERATE(1, 2));
  const std::vector<std::size_t> reductions = step.collectives("gradient bucket");
  // However many backward passes there were.
  REQUIRE(reductions.size() == step.expected_buckets().size());
  for (const std::size_t reduction : reductions) {
    int users = 0;
    for (std::size_t other = 0; other < step.size(); ++other) {
      if (other == reduction || !step.conflict(other, reduction)) continue;
      CHECK(step.waits_for(std::max(other, reduction), std::min(other, reduction)));
      if (other > reduction && users++ == 0) CHECK(step[other].record.name == "gradient_squares");
    }
    CHECK(users >= 2);
  }
  const std::vector<std::size_t> all = step.collectives();
  for (std::size_t i = 1; i < all.size(); ++i) CHECK(step.waits_for(all[i], all[i - 1]));
}

TEST_CASE("A norm waits for a piece of a bucket, and all ranks cut alike whatever their batches", "[.][two-ranks]") {
  const DistributeOptions options{.sync_batch_norm = true, .bucket_bytes = 4 << 20};
  const RecordedStep step(options, 1, std::make_unique<BranchedNet>());
  const std::vector<std::size_t> all = step.collectives();
  std::map<std::size_t, std::int64_t> reduced_up_to;  // By the bucket's buffer.
  int pieces_before_norms = 0;
  for (std::size_t i = 1; i < all.size(); ++i) {
    CHECK(step.waits_for(all[i], all[i - 1]));
    const RecordedLaunch& earlier = step[all[i - 1]];
    const std::string& text = earlier.record.collective->text;
    if (text.find("gradient bucket") == std::string::npos) continue;
    const BufferUse& use = earlier.uses.at(0);
    CHECK(std::exchange(reduced_up_to[use.buffer], use.region.end) == use.region.begin);
    if (step[all[i]].record.early) continue;
    CAPTURE(text);
    CHECK(earlier.record.bytes <= options.bucket_bytes / 2);
    // Backward goes on beside it.
    CHECK_FALSE(step.waits_for(all[i - 1] + 1, all[i - 1]));
    ++pieces_before_norms;
  }
  CHECK(pieces_before_norms >= 2);
  // The three branches share a collective each way, and so there are 5 for 7 norms.
  CHECK(step.collectives("batch_norm").size() == 10);

  const auto texts_of = [](const RecordedStep& recorded) {
    std::vector<std::string> texts;
    for (const std::size_t index : recorded.collectives()) texts.push_back(recorded[index].record.collective->text);
    return texts;
  };
  for (const std::int64_t batch : {0, 1, 64}) {
    CHECK(texts_of(RecordedStep(options, 1, std::make_unique<BranchedNet>(), batch)) == texts_of(step));
    CHECK(texts_of(RecordedStep({.sync_batch_norm = true}, 1, models::resnet8(), batch)) ==
          texts_of(RecordedStep({.sync_batch_norm = true})));
  }
}

TEST_CASE("An LSTM whose blocks wait for the whole grid never runs beside a collective", "[.][two-ranks]") {
  const std::string reach = GENERATE("grid", "cluster");
  const detail::ScopedValue forced(detail::settings().lstm_route, reach);
  const RecordedStep step({}, 1, std::make_unique<Reader>());
  int side_by_side = 0;
  for (std::size_t index = 0; index < step.size(); ++index) {
    if (!step[index].record.route.starts_with(reach)) continue;
    for (const std::size_t other : step.collectives()) {
      side_by_side += step.waits_for(std::max(index, other), std::min(index, other)) ? 0 : 1;
    }
  }
  // A cluster's blocks start together or not at all, so there the overlap stays.
  CHECK((side_by_side == 0) == (reach == "grid"));
}

TEST_CASE("Without overlap the buckets follow the whole of backward, and no norms share", "[.][two-ranks]") {
  const RecordedStep step({.sync_batch_norm = true, .overlap = false});
  CHECK(step.collectives("batch_norm").size() == 18);
  for (std::size_t later = step.collectives("gradient bucket").at(0); later < step.size(); ++later) {
    CHECK_FALSE(step[later].record.in_backward);
  }
}

}  // namespace halftone::test
