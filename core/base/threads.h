// Variables that belong to one thread, and small ones that all threads share.
#pragma once

#include <atomic>
#include <utility>

namespace halftone::detail {

/// The calling thread's `T`, made at first use. A plain thread_local would be dead when the destructors of static
/// objects run, which may still use tensors; this one is then made again.
template <class T>
T& per_thread() {
  thread_local T* value = nullptr;
  struct Reaper {
    ~Reaper() { delete std::exchange(value, nullptr); }
  };
  if (value == nullptr) {
    thread_local const Reaper reaper;
    value = new T;
  }
  return *value;
}

/// An atomic that can be copied, so that it can be a member of a plain struct.
template <class T>
class Atomic {
 public:
  Atomic(T value = {}) : value_(value) {}  // NOLINT(google-explicit-constructor): it stands in for a T
  Atomic(const Atomic& other) : value_(other.value_.load()) {}
  Atomic& operator=(const Atomic& other) {  // NOLINT(bugprone-unhandled-self-assignment,cert-oop54-cpp)
    value_ = other.value_.load();
    return *this;
  }
  ~Atomic() = default;

  operator T() const { return value_; }  // NOLINT(google-explicit-constructor)
  T operator->() const { return value_; }

 private:
  std::atomic<T> value_;
};

}  // namespace halftone::detail
