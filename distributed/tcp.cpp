#include "distributed/tcp.h"

#include <fmt/core.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <memory>

namespace halftone::detail::tcp {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

bool wait_for(const Socket& socket, short event, Deadline deadline) {
  while (true) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Deadline::clock::now());
    if (left.count() <= 0) return false;
    pollfd awaited{socket.descriptor(), event, 0};
    if (poll(&awaited, 1, static_cast<int>(left.count())) > 0) return true;
  }
}

void set_option(const Socket& socket, int level, int option, int value) {
  setsockopt(socket.descriptor(), level, option, &value, sizeof(value));
}

template <class Address>
Attempt listen_at(Socket socket, const Address& address) {
  // Otherwise the last job's closed connections would hold the port for a minute.
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (bind(socket.descriptor(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0 ||
      ::listen(socket.descriptor(), SOMAXCONN) != 0) {
    return {Socket(), std::strerror(errno)};
  }
  return {std::move(socket), {}};
}

/// An errno, or 0.
int connect_to(const Socket& socket, const addrinfo& address, Deadline deadline) {
  if (!socket) return errno;
  if (::connect(socket.descriptor(), address.ai_addr, address.ai_addrlen) == 0) return 0;
  if (errno != EINPROGRESS) return errno;
  if (!wait_for(socket, POLLOUT, deadline)) return ETIMEDOUT;
  int error = 0;
  socklen_t size = sizeof(error);
  getsockopt(socket.descriptor(), SOL_SOCKET, SO_ERROR, &error, &size);
  return error;
}

}  // namespace

Socket::~Socket() {
  if (descriptor_ >= 0) close(descriptor_);
}

int Socket::local_port() const {
  // An IPv4 address has its port in the same place.
  sockaddr_in6 address{};
  socklen_t size = sizeof(address);
  getsockname(descriptor_, reinterpret_cast<sockaddr*>(&address), &size);
  return ntohs(address.sin6_port);
}

Socket Socket::accept() const { return Socket(accept4(descriptor_, nullptr, nullptr, kSocketFlags)); }

void Socket::send(std::string_view bytes) const { ::send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL); }

bool Socket::receive_some(std::string& bytes, std::size_t size) const {
  std::string arrived(size - bytes.size(), 0);
  const ssize_t count = recv(descriptor_, arrived.data(), arrived.size(), 0);
  if (count <= 0) return count < 0 && (errno == EAGAIN || errno == EINTR);
  bytes.append(arrived, 0, count);
  return true;
}

std::string Socket::receive(std::size_t size, Deadline deadline) const {
  std::string bytes;
  while (bytes.size() < size && wait_for(*this, POLLIN, deadline) && receive_some(bytes, size)) {
  }
  return bytes;
}

Attempt listen(int port, bool is_loopback_only) {
  // A machine without IPv6 cannot make this socket.
  if (Socket both(is_loopback_only ? -1 : socket(AF_INET6, SOCK_STREAM | kSocketFlags, 0)); both) {
    set_option(both, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    sockaddr_in6 address{};
    address.sin6_family = AF_INET6;
    address.sin6_port = htons(port);
    return listen_at(std::move(both), address);
  }
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  address.sin_addr.s_addr = htonl(is_loopback_only ? INADDR_LOOPBACK : INADDR_ANY);
  return listen_at(Socket(socket(AF_INET, SOCK_STREAM | kSocketFlags, 0)), address);
}

Attempt connect(const std::string& host, int port, Deadline deadline) {
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int status = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &found); status != 0) {
    return {Socket(), gai_strerror(status)};
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  int untried = 0;
  for (const addrinfo* address = found; address != nullptr; address = address->ai_next) ++untried;
  std::string problem;
  for (const addrinfo* address = found; address != nullptr; address = address->ai_next, --untried) {
    Socket made(socket(address->ai_family, SOCK_STREAM | kSocketFlags, 0));
    // An address that never answers must leave time for the others.
    const Deadline now = Deadline::clock::now();
    const int error = connect_to(made, *address, now + (deadline - now) / untried);
    if (error == 0) return {std::move(made), {}};
    char number[NI_MAXHOST] = {};
    getnameinfo(address->ai_addr, address->ai_addrlen, number, sizeof(number), nullptr, 0, NI_NUMERICHOST);
    problem += fmt::format("{}{} at {}", problem.empty() ? "" : ", and ", std::strerror(error), number);
  }
  return {Socket(), problem};
}

}  // namespace halftone::detail::tcp
