// The TCP connections of the rendezvous. None of them blocks past its deadline.
#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <utility>

namespace halftone::detail::tcp {

using Deadline = std::chrono::steady_clock::time_point;

class Socket {
 public:
  explicit Socket(int descriptor = -1) : descriptor_(descriptor) {}
  ~Socket();
  Socket(Socket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Socket& operator=(Socket&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }

  explicit operator bool() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }
  int local_port() const;

  /// For a listening socket. Closed if no connection is waiting.
  Socket accept() const;
  /// For a message that fits the system's buffer. A failure shows as a missing answer.
  void send(std::string_view bytes) const;
  /// Appends what has arrived, until `bytes` holds `size`. False once the connection has ended.
  bool receive_some(std::string& bytes, std::size_t size) const;
  /// Fewer than `size` bytes if the connection ends or the deadline passes.
  std::string receive(std::size_t size, Deadline deadline) const;

 private:
  int descriptor_;
};

/// A closed socket comes with the reason for it.
struct Attempt {
  Socket socket;
  std::string problem;
};

/// On 127.0.0.1, or on every IPv4 and IPv6 address of this machine. Port 0 takes a free one.
Attempt listen(int port, bool is_loopback_only);
/// Tries each address that the name has now.
Attempt connect(const std::string& host, int port, Deadline deadline);

}  // namespace halftone::detail::tcp
