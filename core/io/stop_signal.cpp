#include <halftone/core/checkpoint.h>

#include <atomic>
#include <csignal>

namespace halftone {
namespace {

/// Any thread may run the handler.
std::atomic<int> noted_signal = 0;

void note_signal(int number) { noted_signal = number; }

}  // namespace

struct StopSignal::Previous {
  struct sigaction interrupt {};
  struct sigaction terminate {};
};

StopSignal::StopSignal() : previous_(std::make_unique<Previous>()) {
  noted_signal = 0;
  struct sigaction action {};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART | SA_RESETHAND;
  sigaction(SIGINT, &action, &previous_->interrupt);
  sigaction(SIGTERM, &action, &previous_->terminate);
}

StopSignal::~StopSignal() {
  sigaction(SIGINT, &previous_->interrupt, nullptr);
  sigaction(SIGTERM, &previous_->terminate, nullptr);
}

int StopSignal::received() const { return noted_signal; }

}  // namespace halftone
