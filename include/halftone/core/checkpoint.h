#pragma once

#include <halftone/core/module.h>

namespace halftone {

/// The state dicts of a run's parts, under names of your choice that have no slash:
///
///     ht::save_checkpoint(path, {{"model", model.state_dict()}, {"optimizer", adam.state_dict()},
///                                {"amp", amp.state_dict()}, {"loader", loader.state_dict()},
///                                {"random", ht::random_state_dict()}});
using Checkpoint = std::map<std::string, StateDict>;

/// The file is replaced whole or not at all, and is on the disk when this returns.
void save_checkpoint(const std::string& path, const Checkpoint& checkpoint);
/// Reads onto the CPU. A file in which any byte has changed is refused.
Checkpoint load_checkpoint(const std::string& path);

/// The random numbers' position. That of the default device is loaded into the default device, whichever that is then.
StateDict random_state_dict();
void load_random_state_dict(const StateDict& state);

/// While one is alive, the first SIGINT and the first SIGTERM are only noted, so that a loop can save and leave. So is
/// SIGHUP, unless the program ignores or handles it. All that are alive, on any thread, receive it.
class StopSignal {
 public:
  StopSignal();
  ~StopSignal();
  StopSignal(const StopSignal&) = delete;
  StopSignal& operator=(const StopSignal&) = delete;

  /// The signal's number, or 0.
  int received() const;
};

}  // namespace halftone
