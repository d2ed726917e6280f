// What the training loop needs in order to run on several ranks.
#pragma once

#include <halftone/distributed/distributed.h>

#include <exception>
#include <optional>

namespace halftone::train {

/// How the ranks share a model. With one rank none of it matters.
struct Sharing {
  bool sync_bn = false;
  std::optional<std::int64_t> sync_bn_group;  ///< Implies `sync_bn`.
  bool half_reduction = false;
  bool shard_optimizer = false;
  bool is_off = false;  ///< Each rank trains a model of its own, as the yardstick for scaling.

  /// Distributes the model, if the process has joined a job and that has not been done yet.
  void apply_to(Module& model) const;
};

/// Whether this is the one rank that prints and writes.
bool is_leader();

/// Concatenates every rank's numbers, in rank order. With several ranks it waits for the device.
std::vector<std::int64_t> all_gather(const std::vector<std::int64_t>& own);

/// The same for bytes, of which each rank may have another number. `purpose` is for messages.
std::string all_gather_bytes(const char* purpose, std::string own);

/// One rank's error, which all ranks throw together.
class SharedError : public Error {
 public:
  using Error::Error;
};

/// Every rank calls it, with its own failure or with none. If any has one, all throw, and so stay in step.
void rethrow_on_all_ranks(const std::exception_ptr& own);

/// all_gather() for lists of trivially copyable entries.
template <class List>
List from_all_ranks(const char* purpose, const List& own) {
  using Entry = typename List::value_type;
  const std::string bytes =
      all_gather_bytes(purpose, {reinterpret_cast<const char*>(own.data()), own.size() * sizeof(Entry)});
  List all(bytes.size() / sizeof(Entry), Entry());
  bytes.copy(reinterpret_cast<char*>(all.data()), bytes.size());
  return all;
}

}  // namespace halftone::train
