// Each connection carries four messages of known lengths:
//
//     rank 0: the greeting    other: the job's key and its rank    rank 0: the bytes    other: one byte, as a receipt
//
// Rank 0 speaks first, so a rank that reaches some other program's port sends it nothing.
#include "distributed/rendezvous.h"

#include <fmt/ranges.h>
#include <poll.h>

#include <charconv>
#include <deque>
#include <set>
#include <thread>

#include "core/base/check.h"
#include "core/comm/collective.h"
#include "distributed/status_board.h"
#include "distributed/tcp.h"

namespace halftone::detail {
namespace {

constexpr std::string_view kGreeting = "halftone rendezvous 1\n";
/// The key in 16 hexadecimal digits, and the rank in 8 decimal ones.
constexpr std::size_t kRequestBytes = 24;
constexpr auto kTimeForOneVisit = std::chrono::seconds(3);
constexpr auto kTimeBetweenVisits = std::chrono::milliseconds(100);
/// Past this the oldest connection is dropped, so that silent strangers cannot use up the descriptors. A rank that is
/// dropped comes again.
constexpr std::size_t kMostVisitors = 256;

std::string key_of_job(const MeetingPlace& place) { return fmt::format("{:016x}", agenda_of(place.job).hash); }

std::string ports_text(const MeetingPlace& place) {
  return place.ports == 1 ? fmt::format("port {}", place.first_port)
                          : fmt::format("ports {} to {}", place.first_port, place.first_port + place.ports - 1);
}

/// Rank 0's side.
class RendezvousServer {
 public:
  RendezvousServer(const MeetingPlace& place, const Placement& placement, std::string_view bytes)
      : place_(place), ranks_(placement.size), bytes_(bytes) {
    for (int rank = 1; rank < ranks_; ++rank) absent_.insert(rank);
    // Across machines the name's own address will not do: Debian gives a machine's name 127.0.1.1.
    const bool is_loopback_only = placement.is_on_one_machine() && place.host == "127.0.0.1";
    tcp::Attempt attempt;
    for (int i = 0; i < place.ports && !attempt.socket; ++i)
      attempt = tcp::listen(place.first_port + i, is_loopback_only);
    if (!attempt.socket) {
      fail("join_job", "rank 0 cannot listen on {} of {}: {}. Give this job another {}", ports_text(place), host_name(),
           attempt.problem, place.ports == 1 ? "port" : "one, as NCCL_COMM_ID=HOST:PORT");
    }
    listener_ = std::move(attempt.socket);
  }

  /// Whether every rank came in time.
  bool serve(tcp::Deadline deadline) {
    while (!absent_.empty() && tcp::Deadline::clock::now() < deadline) {
      std::vector<pollfd> awaited{{listener_.descriptor(), POLLIN, 0}};
      for (const Visitor& visitor : visitors_) awaited.push_back({visitor.socket.descriptor(), POLLIN, 0});
      poll(awaited.data(), awaited.size(), kTimeBetweenVisits.count());
      for (Visitor& visitor : visitors_) {
        if (!attend_to(visitor)) visitor.socket = tcp::Socket();
      }
      std::erase_if(visitors_, [](const Visitor& visitor) { return !visitor.socket; });
      if (tcp::Socket arrived = listener_.accept()) {
        arrived.send(kGreeting);
        visitors_.push_back({std::move(arrived), {}});
        if (visitors_.size() > kMostVisitors) visitors_.pop_front();
      }
    }
    return absent_.empty();
  }

  std::string complaint() const {
    constexpr std::size_t kMostNamed = 8;
    std::vector<int> named(absent_.begin(), absent_.end());
    named.resize(std::min(named.size(), kMostNamed));
    return fmt::format(
        "{} of {} ranks have not come to port {} of {}: rank {}{}. Check that they started, that they know this "
        "machine as {}, and that no firewall is between{}",
        absent_.size(), ranks_, listener_.local_port(), host_name(), fmt::join(named, ", "),
        named.size() < absent_.size() ? " and more" : "", place_.host,
        has_met_strangers_ ? fmt::format(". A process that is not of this job ({}) was turned away", place_.job) : "");
  }

 private:
  struct Visitor {
    tcp::Socket socket;
    std::string said;
    int rank = 0;  ///< 0 until its request has been answered.
  };

  /// False when the connection is of no more use.
  bool attend_to(Visitor& visitor) {
    const std::size_t expected = kRequestBytes + (visitor.rank != 0 ? 1 : 0);
    if (!visitor.socket.receive_some(visitor.said, expected)) return false;
    if (visitor.said.size() < expected) return true;
    if (visitor.rank != 0) {
      absent_.erase(visitor.rank);
      return false;
    }
    const std::string key = key_of_job(place_);
    std::from_chars(visitor.said.data() + key.size(), visitor.said.data() + kRequestBytes, visitor.rank);
    if (!visitor.said.starts_with(key) || !absent_.contains(visitor.rank)) {
      has_met_strangers_ = true;
      return false;
    }
    visitor.socket.send(bytes_);
    return true;
  }

  const MeetingPlace& place_;
  int ranks_;
  std::string_view bytes_;
  tcp::Socket listener_;
  std::deque<Visitor> visitors_;
  std::set<int> absent_;
  bool has_met_strangers_ = false;
};

/// Fills `bytes` from that port. Returns what went wrong, or nothing.
std::string visit_port(const MeetingPlace& place, int port, int rank, std::string& bytes) {
  const tcp::Deadline deadline = tcp::Deadline::clock::now() + kTimeForOneVisit;
  const auto [socket, problem] = tcp::connect(place.host, port, deadline);
  if (!socket) return problem;
  if (socket.receive(kGreeting.size(), deadline) != kGreeting) return "another program listens there";
  socket.send(fmt::format("{}{:08}", key_of_job(place), rank));
  std::string answer = socket.receive(bytes.size(), deadline + kTimeForOneVisit);
  if (answer.size() < bytes.size()) {
    return fmt::format("the job that waits there is not this one ({}), or has a rank {} already", place.job, rank);
  }
  socket.send("\n");
  bytes = std::move(answer);
  return {};
}

}  // namespace

std::string broadcast_at(const MeetingPlace& place, const Placement& placement, std::string bytes,
                         double timeout_seconds) {
  using Timer = tcp::Deadline::clock;
  // Longer timeouts, up to an infinite one, would overflow the clock.
  const std::chrono::duration<double> timeout(std::min(timeout_seconds, 1e9));
  const tcp::Deadline deadline = Timer::now() + std::chrono::duration_cast<Timer::duration>(timeout);
  if (placement.rank == 0) {
    RendezvousServer server(place, placement, bytes);
    if (!server.serve(deadline)) fail("join_job", "after {:.0f} s, {}", timeout_seconds, server.complaint());
    return bytes;
  }
  // That of the first port, which rank 0 takes if it can.
  std::string first_problem;
  do {
    for (int i = 0; i < place.ports && (i == 0 || Timer::now() < deadline); ++i) {
      std::string problem = visit_port(place, place.first_port + i, placement.rank, bytes);
      if (problem.empty()) return bytes;
      if (i == 0) first_problem = std::move(problem);
    }
    std::this_thread::sleep_for(kTimeBetweenVisits);
  } while (Timer::now() < deadline);
  fail("join_job",
       "after {:.0f} s, rank {} on {} has not found rank 0 on {} of {}: {}. Check that rank 0 started, that this is "
       "its machine's name here, and that no firewall is between. NCCL_COMM_ID=HOST:PORT chooses another place",
       timeout_seconds, placement.rank, host_name(), ports_text(place), place.host, first_problem);
}

}  // namespace halftone::detail
