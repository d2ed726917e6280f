// Five PyTorch training loops, ported line for line from scripts/fixtures/ports.py. Each step can be captured.
// tests/amp/ports_test.cpp checks that they follow PyTorch's losses.
#pragma once

#include <halftone/halftone.h>

namespace ports {

namespace ht = halftone;

/// How a port is started: its weights, and its precision.
struct Start {
  ht::StateDict weights;
  ht::Level level = ht::Level::O2;
  ht::AmpOptions options{};
};

template <class Model>
Model loaded(Model model, const Start& start) {
  model.load_state_dict(start.weights);
  return model;
}

struct Gan : ht::Module {
  ht::Sequential& generator =
      add("generator",
          ht::Sequential(ht::ConvTranspose2d(8, 16, 4, {.bias = false}), ht::BatchNorm2d(16), ht::ReLU(),
                         ht::ConvTranspose2d(16, 1, 4, {.stride = 2, .padding = 1, .bias = false}), ht::Tanh()));
  ht::Sequential& critic =
      add("critic", ht::Sequential(ht::Conv2d(1, 16, 4, {.stride = 2, .padding = 1, .bias = false}),
                                   ht::BatchNorm2d(16), ht::LeakyReLU(0.2), ht::Conv2d(16, 1, 4), ht::Flatten(0)));
};

struct Dcgan {
  explicit Dcgan(Start given) : start(std::move(given)) {}

  ht::Tensor judge(const ht::Tensor& images, double label) {
    const ht::Tensor scores = gan.critic(images);
    return binary_cross_entropy_with_logits(scores, ht::full(scores.shape(), label));
  }

  ht::Tensor step(const ht::Tensor& real, const ht::Tensor& noise) {
    gan.critic.zero_grad();
    const ht::Tensor on_real = critic_amp.backward(as_sum(judge(real, 1)));
    const ht::Tensor fake = gan.generator(noise);
    const ht::Tensor on_fake = critic_amp.backward(as_sum(judge(fake.detach(), 0)));
    for_critic.step();
    gan.generator.zero_grad();
    const ht::Tensor fooling = generator_amp.backward(judge(fake, 1));
    for_generator.step();
    return ht::stack({on_real, on_fake, fooling});
  }

  Start start;
  Gan gan = loaded(Gan(), start);
  ht::Adam for_critic{gan.critic.parameters(), {.lr = 2e-3, .beta1 = 0.5}};
  ht::Adam for_generator{gan.generator.parameters(), {.lr = 2e-3, .beta1 = 0.5}};
  ht::Amp critic_amp{gan.critic, for_critic, start.level, start.options};
  ht::Amp generator_amp{gan.generator, for_generator, start.level, start.options};
};

inline ht::Sequential classifier(const Start& start) {
  return loaded(ht::Sequential(ht::Conv2d(1, 8, 3, {.stride = 2, .bias = false}), ht::BatchNorm2d(8), ht::SiLU(),
                               ht::Flatten(), ht::Linear(72, 4)),
                start);
}

struct Distillation {
  explicit Distillation(const Start& start)
      : student(classifier(start)), teacher(classifier(start)), amp(student, optimizer, start.level, start.options) {
    set_precision(teacher, start.level, start.options);
    for (const ht::Tensor& parameter : averages) parameter.set_requires_grad(false);
  }

  ht::Tensor step(const ht::Tensor& images, const ht::Tensor& labels) {
    const ht::Tensor logits = student(images);
    const ht::Tensor taught = softmax(teacher(images) / 2, 1);
    ht::Tensor loss =
        cross_entropy(logits, labels) + 4 * kl_div(log_softmax(logits / 2, 1), taught, {.batchmean = true});
    optimizer.zero_grad();
    amp.backward(loss);
    optimizer.step();
    const ht::NoGrad no_grad;
    for (std::size_t i = 0; i < averages.size(); ++i) averages[i].mul_(0.9).add_(current[i] * 0.1);
    return loss;
  }

  ht::Sequential student;
  ht::Sequential teacher;
  std::vector<ht::Tensor> current = student.parameters();
  std::vector<ht::Tensor> averages = teacher.parameters();
  ht::SGD optimizer{current, {.lr = 0.05, .momentum = 0.9}};
  ht::Amp amp;
};

/// Sharpness-aware minimisation (Foret and others, 2021).
struct Sam {
  explicit Sam(const Start& start) : model(classifier(start)), amp(model, optimizer, start.level, start.options) {}

  ht::Tensor step(const ht::Tensor& images, const ht::Tensor& labels) {
    amp.backward(cross_entropy(model(images), labels));
    amp.unscale();
    std::vector<ht::Tensor> before;
    {
      const ht::NoGrad no_grad;
      std::vector<ht::Tensor> norms;
      for (const ht::Tensor& p : parameters) {
        norms.push_back(norm(p.grad()));
        before.push_back(p.clone());
      }
      const ht::Tensor scale = 0.05 / (norm(stack(norms)) + 1e-12);
      for (const ht::Tensor& p : parameters) p += p.grad() * scale;
    }
    optimizer.zero_grad();
    ht::Tensor loss = amp.backward(cross_entropy(model(images), labels));
    const ht::NoGrad no_grad;
    for (std::size_t i = 0; i < parameters.size(); ++i) parameters[i].copy_(before[i]);
    optimizer.step();
    return loss;
  }

  ht::Sequential model;
  std::vector<ht::Tensor> parameters = model.parameters();
  ht::SGD optimizer{parameters, {.lr = 0.05, .momentum = 0.9}};
  ht::Amp amp;
};

struct Pruning {
  explicit Pruning(const Start& start) : model(classifier(start)), amp(model, optimizer, start.level, start.options) {
    const ht::NoGrad no_grad;
    mask = abs(weight) > sort(abs(weight).flatten()).values[weight.numel() / 2];
  }

  ht::Tensor step(const ht::Tensor& images, const ht::Tensor& labels) {
    ht::Tensor loss = cross_entropy(model(images), labels);
    optimizer.zero_grad();
    amp.backward(loss);
    optimizer.step();
    const ht::NoGrad no_grad;
    weight.mul_(mask);
    return loss;
  }

  ht::Sequential model;
  ht::Tensor weight = model[4].parameters().front();
  ht::Tensor mask;
  ht::AdamW optimizer{model.parameters(), {.lr = 0.01}};
  ht::Amp amp;
};

struct LanguageModel : ht::Module {
  ht::Embedding& embedding = add("embedding", ht::Embedding(6, 8));
  ht::LSTM& lstm = add("lstm", ht::LSTM(8, 16));
  ht::Linear& head = add("head", ht::Linear(16, 6));
};

struct StatefulLstm {
  explicit StatefulLstm(const Start& start)
      : model(loaded(LanguageModel(), start)), amp(model, optimizer, start.level, start.options) {
    optimizer.set_max_grad_norm(0.25);
  }

  ht::Tensor step(const ht::Tensor& tokens, const ht::Tensor& following) {
    const auto [output, next] = model.lstm(model.embedding(tokens), state);
    ht::Tensor loss = cross_entropy(model.head(output).flatten(0, 1), following.flatten());
    optimizer.zero_grad();
    amp.backward(loss);
    optimizer.step();
    state.hidden.copy_(next.hidden.detach());
    state.cell.copy_(next.cell.detach());
    return loss;
  }

  LanguageModel model;
  ht::LSTMState state{ht::zeros({1, 3, 16}), ht::zeros({1, 3, 16})};
  ht::RMSprop optimizer{model.parameters(), {.lr = 0.003}};
  ht::Amp amp;
};

}  // namespace ports
