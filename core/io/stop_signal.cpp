#include "core/io/stop_signal.h"

#include <atomic>
#include <csignal>
#include <mutex>

namespace halftone {
namespace {

/// Any thread may run the handler.
std::atomic<int> noted_signal = 0;

void note_signal(int number) { noted_signal = number; }

/// The handlers are the process's, so the first StopSignal sets them and the last one puts the earlier ones back.
struct SignalHandlers {
  std::mutex mutex;
  int users = 0;
  struct sigaction interrupt {};
  struct sigaction terminate {};
  struct sigaction hang_up {};
  // The same for BatchStopSignals.
  int batch_users = 0;
  struct sigaction single_terminate {};
  struct sigaction warning {};
} handlers;

}  // namespace

StopSignal::StopSignal() {
  const std::scoped_lock lock(handlers.mutex);
  if (++handlers.users > 1) return;
  noted_signal = 0;
  struct sigaction action {};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART | SA_RESETHAND;
  sigaction(SIGINT, &action, &handlers.interrupt);
  sigaction(SIGTERM, &action, &handlers.terminate);
  // A closing terminal sends SIGHUP twice, so that handler stays. Under nohup the signal remains ignored.
  action.sa_flags = SA_RESTART;
  sigaction(SIGHUP, nullptr, &handlers.hang_up);
  if (handlers.hang_up.sa_handler == SIG_DFL) sigaction(SIGHUP, &action, nullptr);
}

StopSignal::~StopSignal() {
  const std::scoped_lock lock(handlers.mutex);
  if (--handlers.users > 0) return;
  sigaction(SIGINT, &handlers.interrupt, nullptr);
  sigaction(SIGTERM, &handlers.terminate, nullptr);
  sigaction(SIGHUP, &handlers.hang_up, nullptr);
}

int StopSignal::received() const { return noted_signal; }

detail::BatchStopSignal::BatchStopSignal() {
  const std::scoped_lock lock(handlers.mutex);
  if (++handlers.batch_users > 1) return;
  struct sigaction action {};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART;
  sigaction(SIGTERM, &action, &handlers.single_terminate);
  sigaction(SIGUSR1, nullptr, &handlers.warning);
  if (handlers.warning.sa_handler == SIG_DFL) sigaction(SIGUSR1, &action, nullptr);
}

detail::BatchStopSignal::~BatchStopSignal() {
  const std::scoped_lock lock(handlers.mutex);
  if (--handlers.batch_users > 0) return;
  sigaction(SIGTERM, &handlers.single_terminate, nullptr);
  sigaction(SIGUSR1, &handlers.warning, nullptr);
}

}  // namespace halftone
