// The programs of examples/ports against their PyTorch originals.
#include "examples/ports/ports.h"

#include "tests/support/steps.h"
#include "tests/support/warnings.h"

namespace halftone::test {
namespace {

/// Returns the losses of all steps.
template <class Port>
Tensor run_port(const std::string& name, bool captured, Port& port) {
  const StateDict recorded = with_prefix(fixture("ports"), name + "/");
  const Tensor first =
      recorded.contains("first") ? recorded.at("first") : fixture("ports").at("images").to(DType::Float32);
  const auto body = [&](const Tensor& a, const Tensor& b) { return port.step(a, b); };
  auto replay = capture(body);
  std::vector<Tensor> losses;
  for (std::int64_t index = 0; index < first.size(0); ++index) {
    const Tensor a = first[index].to(default_device());
    const Tensor b = recorded.at("second")[index].to(default_device());
    losses.push_back(captured ? replay(a, b) : body(a, b).detach());
  }
  CHECK(replay.recordings() <= 2);
  return stack(losses);
}

ports::Start start_of(const std::string& name, Level level, double scale) {
  return {with_prefix(fixture("ports"), name + "/start/"), level, {.initial_scale = scale}};
}

template <class Port>
void follow_pytorch(const std::string& name) {
  const Level level = GENERATE(Level::O0, Level::O2);
  const bool captured = GENERATE(false, true);
  CAPTURE(name, level, captured);
  const Warnings warnings;
  Port port(start_of(name, level, 1024));
  require_close(run_port(name, captured, port), fixture("ports").at(name + "/losses"),
                level == Level::O0 ? 1e-4 : 5e-3);
  warnings.require_none();
}

}  // namespace

TEST_CASE("DCGAN follows PyTorch", "[amp][device]") { follow_pytorch<ports::Dcgan>("dcgan"); }
TEST_CASE("Distillation from an averaged teacher follows PyTorch", "[amp][device]") {
  follow_pytorch<ports::Distillation>("distillation");
}
TEST_CASE("SAM follows PyTorch", "[amp][device]") { follow_pytorch<ports::Sam>("sam"); }
TEST_CASE("Training under a pruning mask follows PyTorch", "[amp][device]") {
  follow_pytorch<ports::Pruning>("pruning");
}
TEST_CASE("An LSTM that carries its state follows PyTorch", "[amp][device]") {
  follow_pytorch<ports::StatefulLstm>("stateful_lstm");
}

TEST_CASE("SAM finds its loss scale, though only its dropped gradients overflow", "[amp][device]") {
  ports::Sam port(start_of("sam", Level::O2, 0x1p24));
  const Tensor losses = run_port("sam", GENERATE(false, true), port);
  CHECK(port.amp.status().skipped_steps >= 4);
  CHECK(port.amp.status().steps >= 10);
  CHECK(losses[-1].item() < 1);
}

}  // namespace halftone::test
