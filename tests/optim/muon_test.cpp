#include <halftone/halftone.h>

#include <cmath>
#include <numeric>

#include "tests/support/steps.h"

namespace halftone::test {
namespace {

using std::int64_t;
using Values = std::vector<double>;

/// The iteration runs in BF16, whose errors it amplifies along with the small singular values.
constexpr double kIterationError = 0.04;

double norm_of(const Values& x) { return std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0)); }

/// X X^T Y, for matrices of one shape.
Values times_gram(const Values& x, const Values& y, int64_t rows) {
  const int64_t columns = std::ssize(x) / rows;
  Values product(x.size());
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < rows; ++j) {
      const double gram = std::inner_product(&x[i * columns], &x[i * columns] + columns, &x[j * columns], 0.0);
      for (int64_t k = 0; k < columns; ++k) product[i * columns + k] += gram * y[j * columns + k];
    }
  }
  return product;
}

/// One matrix's Muon in FP64.
struct MuonReference {
  int64_t rows;
  Values weights;
  Values velocity = Values(weights.size());

  /// Returns the orthogonalised part of the step.
  Values step(Values x, const MuonOptions& options) {
    for (std::size_t i = 0; i < x.size(); ++i) {
      velocity[i] = options.momentum * velocity[i] + x[i];
      x[i] = options.nesterov ? x[i] + options.momentum * velocity[i] : velocity[i];
    }
    const double norm = norm_of(x);
    for (double& value : x) value /= norm;
    for (int64_t round = 0; round < options.ns_steps; ++round) {
      const Values cubic = times_gram(x, x, rows);
      const Values quintic = times_gram(x, cubic, rows);
      for (std::size_t i = 0; i < x.size(); ++i) x[i] = 3.4445 * x[i] - 4.775 * cubic[i] + 2.0315 * quintic[i];
    }
    const auto height = static_cast<double>(rows);
    const double rescale = options.normalize ? std::sqrt(height) / norm_of(weights) : 1;
    const double stride = options.lr * std::sqrt(std::max(1.0, height * height / static_cast<double>(x.size())));
    for (std::size_t i = 0; i < x.size(); ++i) {
      x[i] *= stride;
      weights[i] = rescale * (1 - options.lr * options.weight_decay) * weights[i] - x[i];
    }
    return x;
  }

  void follow(const Tensor& parameter, const Tensor& gradient, const MuonOptions& options) {
    const double stride = norm_of(step(gradient.to_vector<double>(), options));
    const Values actual = parameter.to_vector<double>();
    for (std::size_t i = 0; i < actual.size(); ++i) weights[i] -= actual[i];
    CHECK(norm_of(weights) < kIterationError * stride);
    weights = actual;
  }
};

TEST_CASE("Muon follows PyTorch's", "[optim][device]") {
  const StateDict recorded = with_prefix(fixture("optimizers"), "muon/");
  for (const std::string name : {"wide", "tall"}) {
    const Tensor start = copy_of(recorded.at(name + "/start"), DType::Float32);
    const Tensor gradients = copy_of(recorded.at(name + "/gradients"), DType::Float32);
    const Tensor parameter = start.clone().set_requires_grad();
    Muon muon({parameter}, {.lr = 0.1});
    for (int64_t step = 0; step < gradients.size(0); ++step) {
      give_gradient(parameter, gradients.select(0, step));
      muon.step();
    }
    require_close_in_norm(parameter.detach() - start, recorded.at(name + "/change"), kIterationError);
  }
}

TEST_CASE("Muon updates matrices of mixed shapes as a plain FP64 loop does", "[optim][device]") {
  const MuonOptions options = GENERATE(MuonOptions{.lr = 0.1, .momentum = 0.7, .ns_steps = 3, .normalize = true},
                                       MuonOptions{.lr = 0.05, .weight_decay = 2, .nesterov = false, .ns_steps = 2});
  const bool captured = GENERATE(false, true);
  manual_seed(3);
  std::vector<Tensor> parameters{randn({19, 3, 3, 5}).permute({0, 3, 1, 2}), randn({65, 9}), randn({8, 2500})};
  // More than one batch holds.
  for (int64_t i = 0; i < 34; ++i) parameters.push_back(randn({3 + i % 7, 20 + i}));
  std::vector<MuonReference> references;
  std::vector<Tensor> gradients;
  for (const Tensor& parameter : parameters) {
    references.push_back({parameter.size(0), parameter.set_requires_grad().to_vector<double>()});
    gradients.push_back(empty(parameter.shape()));
  }
  Muon muon(parameters, options);
  const std::function<void()> body = [&] {
    for (std::size_t i = 0; i < parameters.size(); ++i) give_gradient(parameters[i], gradients[i]);
    muon.step();
  };
  auto replay = capture([&] { body(); });
  for (int step = 0; step < 3; ++step) {
    for (const Tensor& gradient : gradients) gradient.copy_(randn(gradient.shape()) * (1 + step));
    captured ? replay() : body();
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      CAPTURE(step, i);
      references[i].follow(parameters[i], gradients[i], options);
    }
  }
}

TEST_CASE("Muon works at every level, and an overflow leaves no trace", "[optim][device]") {
  for_each_setup([](const Setup& setup) {
    const MuonOptions options{.lr = 0.5, .momentum = 0.8, .ns_steps = 3};
    Linear layer(24, 6);
    Muon muon({layer.weight()}, options);
    muon.add_sgd_group({layer.bias()}, {.lr = 0.25});
    Amp amp(layer, muon, setup.level, setup.options());
    const Step step = setup.wrap([&](const Tensor& x, const Tensor& factor) {
      // The weight's gradient is x.
      Tensor loss = sum(gather(layer(x), 1, arange(6).unsqueeze(1)));
      amp.backward(amplify_gradient(loss, factor));
      amp.step();
      return loss;
    });
    const Tensor bias = layer.state_dict().at("bias");
    MuonReference reference{6, weights_of(layer).to_vector<double>()};
    for (int round = 0; round < 2; ++round) {
      const Tensor x = randn({6, 24});
      step(x, scalar(INFINITY));
      step(x, scalar(1));
      reference.follow(weights_of(layer), x, options);
    }
    CHECK(amp.status().skipped_steps == 2);
    require_close(layer.state_dict().at("bias"), bias - 0.5, setup.tolerance());
  });
}

TEST_CASE("Muon's other groups are SGD's and AdamW's", "[optim][device]") {
  const Tensor start = randn({5});
  std::vector<Tensor> copies;
  for (int i = 0; i < 4; ++i) copies.push_back(start.clone().set_requires_grad());
  const SgdOptions sgd{.lr = 0.1, .momentum = 0.9, .weight_decay = 0.1};
  Muon muon({randn({2, 2}).set_requires_grad()});
  muon.add_sgd_group({copies[0]}, sgd);
  muon.add_adamw_group({copies[1]}, {.lr = 0.1});
  std::vector<Optimizer> optimizers{muon, SGD({copies[2]}, sgd), AdamW({copies[3]}, {.lr = 0.1})};
  for (int step = 0; step < 3; ++step) {
    const Tensor gradient = randn({5});
    for (const Tensor& copy : copies) give_gradient(copy, gradient);
    for (Optimizer& optimizer : optimizers) optimizer.step();
  }
  require_equal(copies[0], copies[2]);
  require_equal(copies[1], copies[3]);
}

TEST_CASE("Muon refuses what is no matrix", "[optim][device]") {
  throws_with([] { Muon({randn({7}).set_requires_grad()}); }, {"Muon", "[7]", "add_sgd_group"});
  throws_with([] { Muon({randn({3, 4}).transpose(0, 1).set_requires_grad()}); }, {"Muon", "rows"});
  throws_with([] { Muon({randn({3, 4}).set_requires_grad()}, {.ns_steps = -1}); }, {"Muon", "ns_steps"});
}

}  // namespace
}  // namespace halftone::test
