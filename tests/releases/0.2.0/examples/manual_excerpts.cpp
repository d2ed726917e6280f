// The excerpts of docs/ that are part of no whole example. They are compiled, and not run.
#include <halftone/halftone.h>
#include <halftone/train/export.h>
#include <halftone/train/inference.h>
#include <halftone/train/trainer.h>

#include <future>
#include <iostream>
#include <mutex>
#include <shared_mutex>

namespace ht = halftone;

using Step = std::function<void(const ht::Tensor&, const ht::Tensor&)>;
using In = const ht::Tensor&;

void load_images(const Step& step) {
  ht::DataSplits data = ht::open_dataset("cifar10");
  ht::DataLoader loader(data.train, {.batch_size = 512,
                                     .shuffle = true,
                                     .normalization = ht::measure_normalization(data.train),
                                     .flip = true,
                                     .shift = 4});
  for (auto [images, labels] : loader) step(images, labels);  // one epoch
}

void load_masks(const ht::DataSplits& data, ht::Module& model) {
  ht::DataLoader loader(
      data.train, {.batch_size = 8,
                   .shuffle = true,
                   .flip = true,
                   .crop = {.height = 512, .width = 1024, .min_scale = 0.5, .max_scale = 2, .color_jitter = 0.4}});
  for (auto [images, masks] : loader) ht::cross_entropy(model(images), masks, {.ignore_index = ht::kIgnoredLabel});
}

void augment_photographs(ht::Module& model) {
  ht::DataSplits data = ht::open_dataset("photos", {.image_size = 224});
  ht::DataLoader loader(data.train,
                        {.batch_size = 256,
                         .shuffle = true,
                         .flip = true,
                         .augment = {.min_area = 0.08, .policy = ht::AugmentPolicy::Trivial, .mixup = 0.2}});
  for (auto [images, probabilities] : loader) ht::cross_entropy(model(images), probabilities).backward();
}

void transform_batches(ht::Module& model, ht::Optimizer& optimizer, const ht::DataSplits& data) {
  const auto add_noise = [](std::vector<ht::Tensor> batch) {
    batch[0] = batch[0] + 0.1 * ht::randn(batch[0].shape());
    return batch;
  };
  ht::fit(model, optimizer, data, {.augment = {.min_area = 0.25}, .transform = add_noise});
}

void train_a_detector() {
  ht::DataSplits data = ht::open_dataset("coco");
  ht::SceneLoader loader(data.train, {.batch_size = 2,
                                      .shuffle = true,
                                      .flip = true,
                                      .normalization = {{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}}});
  auto model = ht::models::mask_rcnn({.classes = std::ssize(data.train.class_names())});
  ht::Adam adam(model->parameters(), {.lr = 1e-4});
  ht::Amp amp(*model, adam, ht::Level::O2);
  auto step = ht::capture([&](const ht::Tensor& images, const ht::Tensor& sizes, const ht::Tensor& boxes,
                              const ht::Tensor& labels, const ht::Tensor& masks) {
    amp.backward(model->losses(images, sizes, {boxes, labels, masks}).total());
    amp.step();
  });
  for (std::int64_t i = 0; i < loader.size(); ++i) {
    const ht::SceneBatch batch = loader.batch(0, i);
    step(batch.images, batch.sizes, batch.boxes, batch.labels, batch.masks);
  }
}

void inspect(ht::Amp& amp, const Step& step, In images, In labels) {
  std::cout << to_string(amp.inspect([&] {
    for (int i = 0; i < 3; ++i) step(images, labels);
  }));
}

void distribute(ht::Module& model) { ht::distribute(model, {.sync_batch_norm = true}); }

void train_on_episodes() {
  ht::DataSplits data = ht::open_dataset("omniglot", {.image_size = 28, .separate_classes = true});
  ht::EpisodeLoader loader(data.train, {.ways = 5, .shots = 1, .batch_size = 32, .rotations = true});
  ht::models::MatchingNetwork model;
  ht::Adam adam(model.parameters(), {.lr = 1e-3});
  ht::Amp amp(model, adam, ht::Level::O2);
  auto step = ht::capture([&](const ht::Tensor& episodes, const ht::Tensor& labels) {
    amp.backward(ht::cross_entropy(model(episodes).flatten(0, 1), labels.flatten()));
    amp.step();
  });
  for (int i = 0; i < 2000; ++i) {
    const auto [episodes, labels] = loader.batch(i);
    step(episodes, labels);
  }
}

void replace_apex(ht::Module& model, ht::Optimizer& optimizer) {
  ht::Amp amp(model, optimizer, ht::Level::O2);
  auto step = ht::capture([&](const ht::Tensor& images, const ht::Tensor& labels) {
    amp.backward(ht::cross_entropy(model(images), labels));
    amp.step();
  });
}

void run_an_lstm(In input, In more, In lengths) {
  ht::LSTM lstm(64, 256, {.num_layers = 2, .batch_first = true, .dropout = 0.1, .bidirectional = true});
  auto [output, state] = lstm(input);      // input is [batch, steps, 64]
  auto next = lstm(more, state.detach());  // truncated backpropagation
  auto padded = lstm(input, {}, lengths);  // lengths is [batch]
}

void save_memory(ht::Module& model) {
  ht::set_memory_mode(ht::MemoryMode::Lean);
  model.at("encoder").set_checkpointed();
}

void choose_a_level(ht::Module& model, ht::Optimizer& optimizer) {
  ht::Amp amp(model, optimizer, ht::Level::O2, {.half = ht::DType::BFloat16});
}

void train_a_gan(ht::Module& generator, ht::Module& critic, ht::Optimizer& for_generator, ht::Optimizer& for_critic,
                 In generator_loss, In critic_loss) {
  ht::Amp amp({generator, critic}, {for_generator, for_critic}, ht::Level::O2);
  amp.backward(critic_loss);
  amp.step(for_critic);
  amp.backward(generator_loss);
  amp.step(for_generator);
}

void save_on_a_signal(ht::Module& model, ht::Adam& adam, ht::Amp& amp, ht::DataLoader& loader, const Step& step,
                      int epochs, const std::string& path) {
  const ht::StopSignal stop;
  while (loader.next_epoch() < epochs) {
    for (auto [images, labels] : loader) {
      step(images, labels);
      if (stop.received() == 0) continue;
      ht::save_checkpoint(path, {{"amp", amp.state_dict()},
                                 {"model", model.state_dict()},
                                 {"optimizer", adam.state_dict()},
                                 {"loader", loader.state_dict()},
                                 {"random", ht::random_state_dict()}});
      return;
    }
  }
}

void use_muon(const std::vector<ht::Tensor>& matrices, const std::vector<ht::Tensor>& biases_and_head) {
  ht::Muon muon(matrices, {.lr = 0.02, .momentum = 0.95});
  muon.add_adamw_group(biases_and_head, {.lr = 1e-3});  // or add_sgd_group
}

ht::Tensor share(DLManagedTensor* theirs, void (*give_away)(DLManagedTensor*)) {
  ht::Tensor x = ht::from_dlpack(theirs);
  give_away(ht::to_dlpack(relu(x)));
  return x;
}

void serve(ht::Module& model, const std::vector<ht::Tensor>& requests) {
  model.eval();
  auto infer = ht::capture([&](const ht::Tensor& images) {
    const ht::NoGrad no_grad;
    return argmax(model(images), 1);
  });
  std::vector<std::future<ht::Tensor>> answers;
  answers.reserve(requests.size());
  for (const ht::Tensor& images : requests) answers.push_back(std::async(std::launch::async, std::ref(infer), images));
}

std::future<void> log_in_background(const ht::Tensor& loss, const ht::Optimizer& optimizer) {
  auto logging = std::async(std::launch::async, [loss = loss.detach(), norm = optimizer.grad_norm()] {
    std::cout << loss.item() << ' ' << norm.item() << '\n';
  });
  return logging;
}

void save_in_background(std::future<void>& saving, const std::string& path, const ht::Module& model,
                        const ht::Optimizer& optimizer, const ht::Amp& amp) {
  ht::Checkpoint state{{"model", model.state_dict()}, {"optimizer", optimizer.state_dict()}, {"amp", amp.state_dict()}};
  if (saving.valid()) saving.get();  // Waits for the previous one, and throws its error.
  saving = std::async(std::launch::async, ht::save_checkpoint, path, std::move(state));
}

void serve_and_reload(ht::Module& model, const std::function<ht::Tensor(In)>& infer, In request,
                      const std::string& file) {
  std::shared_mutex weights;
  const auto answer = [&](const ht::Tensor& images) {
    const std::shared_lock serving(weights);
    return infer(images);
  };
  const auto reload = [&](const std::string& path) {
    const ht::StateDict state = ht::load_safetensors(path);
    const std::scoped_lock alone(weights);
    model.load_state_dict(state);
  };
  auto reloading = std::async(std::launch::async, reload, file);
  answer(request);
  reloading.get();
}

ht::Tensor attend(ht::Linear& projection, In x, In memory, In padding, std::int64_t heads) {
  const std::int64_t batch = x.size(0);
  const std::int64_t tokens = x.size(1);
  const auto qkv = unbind(projection(x).reshape({batch, tokens, 3, heads, -1}).permute({2, 0, 3, 1, 4}), 0);
  ht::Tensor y = ht::scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], {.is_causal = true});
  y = y.transpose(1, 2).flatten(2);

  ht::MultiheadAttention attention(512, 8, {.dropout = 0.1, .batch_first = true});
  auto [output, weights] = attention(x, memory, memory, {.key_padding_mask = padding});
  return y + output;
}

ht::Tensor attend_in_ops(In q, In k, In v, In bias, In hidden, double scale) {
  ht::Tensor scores = matmul(q, k.transpose(-1, -2)) * scale + bias;
  ht::Tensor weights = ht::dropout(softmax(masked_fill(scores, hidden, -1e9), -1), 0.1);
  return matmul(weights, v);
}

void profile_a_step(const Step& step, In images, In labels) {
  std::cout << to_string(ht::profile([&] { step(images, labels); }));
}

ht::Shape export_a_module(ht::Module& model) {
  ht::Shape shape = ht::export_onnx(model, ht::empty({1, 3, 224, 224}), "model.onnx");  // -1 where a size is free
  return shape;
}

void export_with_two_inputs(ht::Module& model) {
  const auto forward = [&](const std::vector<ht::Tensor>& inputs) {
    return std::vector{softmax(model(inputs[0] * inputs[1]), 1)};
  };
  ht::export_onnx(
      model, forward, {ht::empty({2, 16}), ht::empty({2, 1})}, "model.onnx",
      {.dtype = ht::DType::Float16, .input_names = {"features", "gain"}, .output_names = {"probabilities"}});
}

ht::Tensor serve_a_run(const std::string& run, In images) {
  const ht::Inference model(run);
  const ht::Tensor logits = model(images);
  return argmax(logits, 1);
}

ht::Tensor compute_softsign(const ht::Tensor& x);
ht::Tensor softsign(const ht::Tensor& x) { return ht::with_onnx(compute_softsign(x), {"Softsign", {x}}); }

struct Lion : ht::Optimizer {
  Lion(const std::vector<ht::Tensor>& parameters, double lr, double weight_decay)
      : Optimizer("Lion", parameters, {.lr = lr, .weight_decay = weight_decay}, [](ht::ParameterUpdate& u) {
          ht::Tensor& average = u.state("average");
          u.weight -= u.lr * (sign(0.9 * average + 0.1 * u.grad) + u.weight_decay * u.weight);
          average.lerp_(u.grad, 0.01);
        }) {}
};

void calibrate_fp8_again(ht::Module& model, ht::Optimizer& optimizer) {
  ht::Amp amp(model, optimizer, ht::Level::O2, {.fp8 = true});
  ht::StateDict state = amp.state_dict();
  std::erase_if(state, [](const auto& entry) { return entry.first.starts_with("fp8."); });
  amp.load_state_dict(state);
}
