// Collects the launches of a step without running them, along with the host state that shaped the step (guards) and
// the host state that the step changed (effects), so that a replay can check the one and repeat the other.
#pragma once

#include <set>
#include <unordered_map>

#include "core/base/check.h"
#include "core/launch/launch_record.h"
#include "core/launch/outer_handles.h"
#include "core/tensor/tensor_impl.h"

namespace halftone::detail {

/// A storage that a step touches.
struct Buffer {
  std::shared_ptr<Storage> outside;  ///< Set if it outlives the step; otherwise it lives in the arena.
  Device device = Device::CPU;
  int64_t bytes = 0;
  std::uint64_t segment = 0;  ///< See Storage::segment().
  Use use = Use::Other;
  bool written = false;
  bool holds_fp8 = false;
};

struct BufferUse {
  std::size_t buffer = 0;
  Region region;
  Access access = Access::Read;
};

struct RecordedLaunch {
  LaunchRecord record;
  std::vector<BufferUse> uses;
};

enum class Guard : std::uint8_t {
  Holds,
  Differs,
  Expired,  ///< Can never hold again.
};

struct Recording {
  std::vector<Buffer> buffers;
  std::vector<RecordedLaunch> launches;
  std::vector<std::function<Guard()>> guards;
  std::vector<Claim::Item> guarded;  ///< The objects that the guards read.
  /// Run before a replay. They may activate an observer, and the step then runs eagerly instead.
  std::vector<std::function<void()>> preludes;
  std::vector<std::function<void()>> effects;
  OuterHandles handles;
  /// The step keeps tensors where a replay cannot put them again, such as in a growing list.
  bool is_single_use = false;
  /// The step calibrates FP8 in 16 bits. It gets the lean memory mode, so that it fits where the later steps do.
  bool is_calibration = false;
};

class Recorder {
 public:
  /// Takes a host variable's present value, and returns what sets the variable to it.
  using Snapshot = std::function<std::function<void()>()>;

  /// Recording lasts until finish(). Destroying an unfinished recorder undoes the step's assignments.
  Recorder();
  ~Recorder();
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  /// The one that takes this thread's launches.
  static Recorder*& active();
  /// The same, but also while RunNow suspends it.
  static Recorder*& under_way();
  /// Its id, or 0.
  static std::uint64_t id_under_way() { return under_way() != nullptr ? under_way()->id() : 0; }
  std::uint64_t id() const { return id_; }

  void add(LaunchRecord record, const std::vector<Declared>& declared);
  /// Declares one more tensor for a launch that has been added. The caller answers for the launches since then.
  void add_to_launch(std::size_t index, const Tensor& tensor, Access access);
  std::span<RecordedLaunch> launches() { return recording_.launches; }
  BufferUse use_of(const Declared& declared);
  void note_use(const Storage& storage);
  /// See may_outlive_step().
  void expect_to_last(const std::shared_ptr<Storage>& storage) { expected_to_last_.insert(storage); }
  void note_calibration() { recording_.is_calibration = true; }
  OuterHandles& handles() { return recording_.handles; }
  /// The values that were left pending during this recording, oldest first.
  std::vector<std::weak_ptr<Pending>> deferred;
  void before_replay(std::function<void()> prelude) { recording_.preludes.push_back(std::move(prelude)); }
  void after_replay(std::function<void()> effect) { recording_.effects.push_back(std::move(effect)); }

  /// The plan holds only while `tensor` lives, with the same revision and need for a gradient.
  void depend_on(const std::shared_ptr<TensorImpl>& tensor);
  // See observe() and assign().
  bool knows(const void* variable) const { return variables_.contains(variable); }
  void note_read(const void* variable, const std::shared_ptr<const void>& owner, std::function<Guard()> guard);
  void note_assignment(const void* variable, const std::shared_ptr<const void>& owner, const Snapshot& snapshot,
                       bool changes);

  /// Storages still alive now outlive the step, and need memory of their own. The step's assignments are undone,
  /// until a replay applies its effects.
  Recording finish();

 private:
  struct Variable {
    std::weak_ptr<const void> owner;  ///< Also keeps the variable's address from being reused.
    std::function<Guard()> guard;
    Snapshot snapshot;
    std::function<void()> undo;
    std::unique_ptr<Claim> claim;  ///< Keeps other threads from seeing a value that will be undone.
  };

  void undo_assignments();

  std::uint64_t id_;
  Recording recording_;
  std::vector<std::weak_ptr<Storage>> storages_;  ///< For each buffer. They keep the keys below unique.
  std::unordered_map<const Storage*, std::size_t> buffer_of_;
  std::unordered_map<const void*, Variable> variables_;
  std::set<std::weak_ptr<Storage>, std::owner_less<>> expected_to_last_;
  bool is_finished_ = false;
};

/// While one is alive, launches run at once even inside capture: for constants, lasting state and autotuning.
/// They must not touch what the recorded launches write.
class RunNow {
 public:
  RunNow()
      : suspended_(Recorder::active(), nullptr),
        uncollected_(LaunchCollector::active(), nullptr),
        stream_(current_stream(), StreamId::Main) {}

 private:
  ScopedValue<Recorder*> suspended_;
  ScopedValue<LaunchCollector*> uncollected_;
  ScopedValue<StreamId> stream_;
};

/// Tells a recording that the library itself may keep this tensor after the step, and a replay may overwrite it.
void may_outlive_step(const Tensor& tensor);

void forbid_in_capture(std::string_view op, std::string_view action);

template <class T>
std::function<Guard()> guard_of(const T& variable) {
  return [&variable, seen = variable] { return variable == seen ? Guard::Holds : Guard::Differs; };
}
std::function<Guard()> guard_of(const Tensor& variable);

/// A claim on the object that a host variable lives in.
inline Claim::Item claim_on_owner(const void* owner, Access access) {
  return {owner, access, "this model, optimizer or gradient"};
}

/// Reads a host variable that lives in `owner`. A plan recorded now is replayed only when the variable has, on
/// entry, the value that it had on entry this time.
template <class Owner, class T>
T observe(const std::shared_ptr<Owner>& owner, const T& variable) {
  const Claim claim(Claim::kEnclosingCall, {claim_on_owner(owner.get(), Access::Read)});
  Recorder* recorder = Recorder::active();
  if (recorder != nullptr && !recorder->knows(&variable)) recorder->note_read(&variable, owner, guard_of(variable));
  return variable;
}

/// Sets a host variable that lives in `owner`. Replaying a plan recorded now leaves it as the recording left it.
/// Giving it the value that it has counts as reading it, so that threads can each call eval() on the model they share.
template <class Owner, class T>
void assign(const std::shared_ptr<Owner>& owner, T& variable, const std::type_identity_t<T>& value) {
  const auto differs = [&variable](const T& other) {
    if constexpr (std::is_same_v<T, Tensor>) {
      return TensorImpl::handle(variable) != TensorImpl::handle(other);
    } else {
      return variable != other;
    }
  };
  const auto set = [&variable, differs, object = owner.get()](const T& other) {
    const Claim reading(Claim::kEnclosingCall, {claim_on_owner(object, Access::Read)});
    if (!differs(other)) return;
    const Claim writing(Claim::kEnclosingCall, {claim_on_owner(object, Access::Write)});
    variable = other;
  };
  if (Recorder* recorder = Recorder::active()) {
    const Claim reading(Claim::kEnclosingCall, {claim_on_owner(owner.get(), Access::Read)});
    recorder->note_assignment(
        &variable, owner, [&variable, set] { return [set, kept = variable] { set(kept); }; }, differs(value));
    if constexpr (std::is_same_v<T, Tensor>) may_outlive_step(value);
  }
  set(value);
}

}  // namespace halftone::detail
