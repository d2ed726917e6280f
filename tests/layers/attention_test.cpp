// Attention against naive FP64 and PyTorch's module, and what it launches. tests/ops has the small cases.
#include "core/attention/flash_block.h"
#include "tests/support/emulated_gpu.h"
#include "tests/support/steps.h"

namespace halftone::test {
namespace {

enum class Masking : std::uint8_t { None, Padding, Bias, HugeBias };

struct AttentionCase {
  const char* name;
  int64_t batch;
  int64_t heads;
  int64_t queries;
  int64_t keys;
  int64_t features;
  int64_t value_features;
  Masking masking = Masking::None;
  bool is_causal = false;
  double dropout = 0;
  double scale = 0.15;
};

/// The output, then the gradients of the query, the key, the value and the scores.
std::array<std::vector<double>, 5> naive_attention(const AttentionCase& c, const std::vector<Tensor>& tensors) {
  std::vector<std::vector<double>> given;
  given.reserve(tensors.size());
  for (const Tensor& each : tensors) given.push_back(each.to_vector<double>());
  const double *q = given[0].data(), *k = given[1].data(), *v = given[2].data(), *upstream = given[3].data();
  const double *bias = given[4].data(), *kept = given[5].data();
  std::array<std::vector<double>, 5> results;
  for (const auto& [result, like] : {std::pair{0, 3}, {1, 0}, {2, 1}, {3, 2}, {4, 4}})
    results[result].resize(given[like].size());
  double *out = results[0].data(), *dq = results[1].data(), *dk = results[2].data(), *dv = results[3].data();
  for (int64_t row = 0; row < c.batch * c.heads * c.queries; ++row) {
    const int64_t first_key = row / c.queries * c.keys;
    const int64_t keys = c.is_causal ? std::min(c.keys, row % c.queries + 1) : c.keys;
    std::vector<double> p(keys);
    std::vector<double> dp(keys);
    for (int64_t j = 0; j < keys; ++j) {
      double dot = 0;
      for (int64_t d = 0; d < c.features; ++d) dot += q[row * c.features + d] * k[(first_key + j) * c.features + d];
      // In FP32, as in any framework, a huge bias leaves nothing of the product.
      p[j] = static_cast<float>(dot * c.scale + bias[row * c.keys + j]);
    }
    const double top = std::ranges::max(p);
    if (top == -INFINITY) continue;
    double total = 0;
    for (double& each : p) total += each = std::exp(each - top);
    double delta = 0;
    for (int64_t j = 0; j < keys; ++j) {
      const double weight = (p[j] /= total) * kept[row * c.keys + j];
      double dot = 0;
      for (int64_t d = 0, at = (first_key + j) * c.value_features; d < c.value_features; ++d) {
        out[row * c.value_features + d] += weight * v[at + d];
        dv[at + d] += weight * upstream[row * c.value_features + d];
        dot += upstream[row * c.value_features + d] * v[at + d];
      }
      dp[j] = dot * kept[row * c.keys + j];
      delta += p[j] * dp[j];
    }
    for (int64_t j = 0; j < keys; ++j) {
      const double ds = results[4][row * c.keys + j] = p[j] * (dp[j] - delta);
      for (int64_t d = 0, at = (first_key + j) * c.features; d < c.features; ++d) {
        dq[row * c.features + d] += ds * c.scale * k[at + d];
        dk[at + d] += ds * c.scale * q[row * c.features + d];
      }
    }
  }
  return results;
}

void require_naive_attention(const AttentionCase& c, DType dtype) {
  INFO(c.name << " in " << name_of(dtype));
  manual_seed(1);
  const auto tokens = [&](int64_t count, int64_t features) {
    return randn({c.batch, count, c.heads, features}, {.dtype = dtype}).transpose(1, 2).set_requires_grad();
  };
  const Tensor q = tokens(c.queries, c.features);
  const Tensor k = tokens(c.keys, c.features);
  const Tensor v = tokens(c.keys, c.value_features);
  const Tensor upstream = tokens(c.queries, c.value_features).detach();
  const Shape scores{c.batch, c.heads, c.queries, c.keys};
  Tensor mask;
  Tensor bias = zeros({});
  if (c.masking == Masking::Padding) {
    // The last batch entry has no key at all.
    mask = (arange(c.keys) < (c.batch - 1 - arange(c.batch).unsqueeze(1)) * (c.keys - 3) / (c.batch - 1))
               .reshape({c.batch, 1, 1, c.keys});
    bias = where(mask, bias, -INFINITY);
  } else if (c.masking != Masking::None) {
    bias = randn({c.heads, c.queries, c.keys});
    if (c.masking == Masking::HugeBias) bias = masked_fill(bias, rand({c.queries, 1}) < 0.3, -3e38);
    mask = bias.detach().set_requires_grad();
  }
  manual_seed(2);
  const auto expected = naive_attention(c, {q, k, v, upstream, bias.expand(scores), dropout(ones(scores), c.dropout)});
  manual_seed(2);
  const Tensor output = scaled_dot_product_attention(q, k, v, {mask, c.dropout, c.is_causal, c.scale});
  output.backward(upstream);

  REQUIRE(output.dtype() == dtype);
  const auto require_result = [&](const char* role, const Tensor& actual, const Tensor& wanted) {
    INFO(role);
    require_close_in_norm(actual, wanted.reshape(actual.shape()), 1.5 * rounding_error(dtype) + 2e-6);
    require_close(actual, wanted.reshape(actual.shape()), 16 * rounding_error(dtype) + 5e-5);
  };
  require_result("output", output, tensor(expected[0]));
  require_result("query's gradient", q.grad(), tensor(expected[1]));
  require_result("key's gradient", k.grad(), tensor(expected[2]));
  require_result("value's gradient", v.grad(), tensor(expected[3]));
  if (!mask.defined() || !mask.requires_grad()) return;
  // Only in norm: under causality the first rows' terms, and so their rounding errors, are far above the others.
  require_close_in_norm(mask.grad(), sum(tensor(expected[4]).reshape(scores), {0}), 1.5 * rounding_error(dtype) + 2e-6);
}

// Between them: each head size plain and not, full, short and partial last tiles, more tiles than stages, and split
// queries.
constexpr AttentionCase kAttentionCases[] = {
    {"a class token", 1, 2, 133, 133, 64, 64},
    {"few keys", 1, 1, 1100, 20, 32, 32},
    {"wide causal", 1, 1, 70, 130, 128, 72, Masking::None, true},
    {"narrow causal", 1, 1, 300, 200, 16, 24, Masking::None, true},
    {"padding", 3, 1, 30, 70, 64, 40, Masking::Padding},
    {"windows with a bias", 2, 2, 49, 49, 32, 32, Masking::Bias},
    {"everything", 1, 1, 130, 77, 20, 20, Masking::Bias, true, 0.25},
    {"wide dropout", 1, 1, 65, 67, 80, 128, Masking::HugeBias, false, 0.5},
    {"two warpgroups", 1, 1, 520, 70, 72, 72, Masking::None, true},
    {"a negative scale", 1, 1, 9, 64, 48, 48, Masking::None, false, 0, -0.2},
};

TEST_CASE("Attention agrees with naive FP64", "[layers][attention][device][shared-memory]") {
  for (const AttentionCase& c : kAttentionCases) {
    for (const DType dtype : kFloatTypes) require_naive_attention(c, dtype);
  }
  require_naive_attention({"a very wide head", 2, 1, 33, 40, 200, 264, Masking::Padding, true, 0.1}, DType::Float16);
}

TEST_CASE("Attention in several chunks agrees with naive FP64", "[layers][attention][host]") {
  require_naive_attention({"chunks of queries", 2, 1, 701, 401, 3, 5, Masking::Bias, true, 0.1}, DType::Float32);
  require_naive_attention({"chunks of the batch", 3, 2, 255, 257, 3, 5, Masking::Padding}, DType::Float32);
}

TEST_CASE("Large attention agrees with naive FP64", "[layers][attention-large][gpu]") {
  require_naive_attention({"ViT", 6, 6, 197, 197, 64, 64}, DType::Float16);
  require_naive_attention({"SegFormer", 2, 1, 2048, 512, 32, 32}, DType::Float16);
  require_naive_attention({"long causal", 1, 1, 1030, 1030, 128, 128, Masking::Bias, true, 0.1}, DType::BFloat16);
}

template <class Data>
std::span<const char> extent_of(const detail::FlashMatrices<Data>& matrices, int batches, int64_t element_bytes) {
  if (matrices.data == nullptr) return {};
  const int64_t elements = matrices.batch.offset(batches - 1) + (matrices.rows - 1) * matrices.pitch + matrices.width;
  return {static_cast<const char*>(matrices.data), static_cast<std::size_t>(elements * element_bytes)};
}

void emulate_flash(const detail::Flash& flash) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  const Scoring& scoring = flash.scoring;
  const int splits = flash.tiling.splits.value();
  EmulatedLaunch launch{flash.blocks(), flash.tiling.groups * kScoreTileThreads, 1, flash.tiling.shared_bytes, {}, 1};
  auto& memory = launch.global_memory;
  for (const auto* each : {&flash.query, &flash.key, &flash.value, &flash.output, &flash.output_grad})
    memory.push_back(extent_of(*each, flash.batches, 2));
  for (const auto* each : {&flash.result, &flash.value_grad, &flash.score_grad})
    memory.push_back(extent_of(*each, flash.batches * splits, splits > 1 ? 4 : 2));
  const auto allow = [&]<class T>(const T* first, int64_t count) {
    if (first != nullptr) memory.emplace_back(reinterpret_cast<const char*>(first), count * sizeof(T));
  };
  const int64_t rows = int64_t{flash.batches} * scoring.queries;
  allow(flash.sums != nullptr ? flash.sums : flash.new_sums, rows * 2);
  allow(flash.statistics != nullptr ? flash.statistics : flash.new_statistics,
        flash.statistics_index(flash.batches, 0));
  allow(scoring.kept, rows * scoring.kept_row_words());
  const int query_tile = (scoring.queries - 1) / kScoreTile;
  const int key_tile = (scoring.keys - 1) / kScoreTile;
  for (const TiledMask& mask : std::span(scoring.masks, scoring.mask_count)) {
    const float* last = scoring.masks_are_transposed ? mask.tile(flash.batches - 1, key_tile, query_tile)
                                                     : mask.tile(flash.batches - 1, query_tile, key_tile);
    allow(mask.tiles, last - mask.tiles + int64_t{kScoreTile} * kScoreTile);
  }
  visit_flash_variant(flash, [&]<class Variant>(Variant /*variant*/) {
    using Copies = ThreadCopies<EmulatedGpu, Float16, Variant::kPass, Variant::kHead>;
    using Products = WarpProducts<EmulatedGpu, Float16, Variant::kHead>;
    EmulatedGpu::run(launch, [&] { FlashBlock<EmulatedGpu, Copies, Products, Float16, Variant>(flash).run({flash}); });
  });
}

TEST_CASE("The flash kernels' own source agrees with naive FP64 in an emulator", "[layers][attention][host]") {
  int most_splits = 0;
  const detail::ScopedValue emulating(detail::flash_emulator(), [&](const detail::Flash& flash) {
    most_splits = std::max(most_splits, flash.tiling.splits.value());
    emulate_flash(flash);
  });
  for (const AttentionCase& c : kAttentionCases) require_naive_attention(c, DType::Float16);
  REQUIRE(most_splits > 1);
}

Tensor half_leaf(const Shape& shape) { return randn(shape, {.dtype = DType::Float16, .requires_grad = true}); }

TEST_CASE("Attention on a packed projection copies nothing, forward or backward", "[layers][attention][device]") {
  using Parts = std::vector<Tensor>;
  const auto by_part = [](const Tensor& x) { return x.reshape({2, 9, 3, 2, 8}).permute({2, 0, 3, 1, 4}); };
  const std::function<Parts(const Tensor&)> ways[] = {
      [&](const Tensor& x) { return unbind(by_part(x), 0); },
      [&](const Tensor& x) {
        const Tensor all = by_part(x);
        return Parts{all.select(0, 2), all.select(0, 0), all.select(0, 1)};
      },
      [](const Tensor& x) {
        Parts parts = chunk(x, 3, -1);
        for (Tensor& part : parts) part = part.reshape({2, 9, 2, 8}).transpose(1, 2);
        return parts;
      }};
  const Tensor x = half_leaf({2, 9, 48});
  const Tensor upstream = half_leaf({2, 9, 16}).detach();
  for (const auto& split_up : ways) {
    Tensor expected;
    const auto step = [&](bool copies) {
      Parts parts = split_up(x);
      for (Tensor& part : parts) part = copies ? part.clone() : part;
      const Tensor output = scaled_dot_product_attention(parts[0], parts[1], parts[2]).transpose(1, 2).flatten(2);
      x.clear_grad();
      output.backward(upstream);
    };
    step(true);
    expected = x.grad();
    REQUIRE(plan_of([&] { step(false); }).launches ==
            Names{"attention", "attention_query_gradient", "attention_key_gradient"});
    require_equal(x.grad(), expected);
  }
}

TEST_CASE("One tensor as query and key gets both gradients", "[layers][attention][device]") {
  const Tensor x = half_leaf({3, 2, 9, 8});
  const auto gradient = [&](const std::function<Tensor(const Tensor&)>& pass) {
    const Tensor first = x.select(0, 0);
    return grad({sum(pow(scaled_dot_product_attention(pass(first), pass(first), pass(x.select(0, 2))), 2))}, {x})[0];
  };
  require_close(gradient([](const Tensor& part) { return part; }),
                gradient([](const Tensor& part) { return part.clone(); }), 1e-3);
}

TEST_CASE("Attention's memory does not grow with the scores", "[layers][attention][host]") {
  constexpr int64_t kTokens = 16384;
  for (const DType dtype : {DType::Float16, DType::Float32}) {
    const Tensor x = empty({1, 2, kTokens, 32}, {.dtype = dtype, .requires_grad = true});
    auto direct = capture([&] { sum(scaled_dot_product_attention(x, x, x, {.is_causal = true})).backward(); });
    auto written = capture([&] { sum(matmul(softmax(matmul(x, x.transpose(2, 3)) / 8, 3).to(dtype), x)).backward(); });
    const int64_t scores_bytes = 2 * kTokens * kTokens * size_of(dtype);
    REQUIRE(direct.memory().peak_bytes < scores_bytes / 5);
    REQUIRE(written.memory().peak_bytes < scores_bytes / 5);
  }
}

/// Attention in separate ops, which keeps its intermediate results where a test can use them.
struct WrittenOut {
  explicit WrittenOut(DType dtype) {
    manual_seed(0);
    for (const Shape& shape : {Shape{4, 2, 9, 8}, {4, 2, 11, 8}, {4, 2, 11, 8}, {2, 9, 11}}) {
      leaves.push_back(randn(shape, {.dtype = dtype, .requires_grad = true}));
    }
    // The first query sees no key, so a finite fill gives it uniform weights.
    visible = logical_and(rand({9, 11}) < 0.7, arange(9).unsqueeze(1) > 0);
    shift = randn({2, 1, 9, 11});
  }

  /// Swin's form, with a fill and dropout besides. `use` sees the scores and the weights, and may add to the loss.
  std::vector<Tensor> results(
      const std::function<Tensor(Tensor& scores, Tensor& weights, const std::function<Tensor()>& attend)>& use) const {
    Tensor scores = 0.3 * matmul(leaves[0], leaves[1].transpose(-1, -2)) + leaves[3];
    scores = where(visible, (scores.reshape({2, 2, 2, 9, 11}) - shift).reshape({4, 2, 9, 11}), -1e9) / 2;
    Tensor weights = dropout(softmax(scores, -1), 0.2);
    const Tensor loss =
        use(scores, weights, [&] { return sum(sin(matmul(weights.to(leaves[2].dtype()), leaves[2]))); });
    std::vector<Tensor> all = grad({loss}, leaves, {.allow_unused = true});
    all.push_back(loss.detach());
    return all;
  }

  std::vector<Tensor> leaves;
  Tensor visible;
  Tensor shift;
};

TEST_CASE("Attention that is written out is fused, and its scores stay usable", "[layers][attention][device]") {
  using Attend = const std::function<Tensor()>&;
  struct Use {
    const char* name;
    bool is_fused;
    bool computes_softmax;
    Tensor (*loss)(Tensor& scores, Tensor& weights, Attend attend);
  };
  const Use uses[] = {
      {"nothing else", true, false, [](Tensor&, Tensor&, Attend attend) { return attend(); }},
      {"twice", true, false, [](Tensor&, Tensor&, Attend attend) { return attend() * attend(); }},
      {"weights afterwards", true, true,
       [](Tensor&, Tensor& weights, Attend attend) {
         const Tensor first = attend();
         return first + sum(weights * weights);
       }},
      {"weights before", false, true,
       [](Tensor&, Tensor& weights, Attend attend) {
         const Tensor first = sum(weights * weights);
         return first + attend();
       }},
      {"scores afterwards", true, false,
       [](Tensor& scores, Tensor&, Attend attend) {
         const Tensor first = attend();
         return first + sum(sigmoid(scores));
       }},
      {"a late hook", true, true,
       [](Tensor& scores, Tensor&, Attend attend) {
         Tensor loss = attend();
         scores.register_hook([](const Tensor& gradient) { return gradient * 3; });
         return loss;
       }},
      {"the weights' gradient", true, true,
       [](Tensor&, Tensor& weights, Attend attend) {
         const Tensor loss = attend();
         return loss * mean(abs(grad({loss}, {weights}, {.retain_graph = true})[0]));
       }},
      {"detached weights", true, false,
       [](Tensor&, Tensor& weights, Attend attend) {
         weights = weights.detach();
         return attend();
       }},
      {"weights written in place", false, true,
       [](Tensor&, Tensor& weights, Attend attend) {
         weights = weights.detach();
         weights.mul_(2);
         return attend();
       }},
  };
  for (const DType dtype : {DType::Float32, DType::Float16}) {
    const WrittenOut written(dtype);
    for (const Use& use : uses) {
      INFO(use.name << " in " << name_of(dtype));
      auto step = capture([&] { return written.results(use.loss); });
      const auto run = [&](bool fusion, bool captured) {
        const detail::ScopedValue fusing(detail::settings().fusion, fusion);
        manual_seed(3);
        return captured ? step() : written.results(use.loss);
      };
      const std::vector<Tensor> expected = run(false, false);
      for (const bool captured : {false, true}) {
        const std::vector<Tensor> actual = run(true, captured);
        for (std::size_t index = 0; index < expected.size(); ++index) {
          REQUIRE(actual[index].defined() == expected[index].defined());
          if (actual[index].defined()) require_close(actual[index], expected[index], 16 * rounding_error(dtype) + 2e-5);
        }
      }
      const Names launches = step.last_plan().launches;
      REQUIRE((std::ranges::count(launches, "attention") > 0) == use.is_fused);
      REQUIRE((launches_with(step.last_plan(), "softmax") > launches_with(step.last_plan(), "attention_softmax")) ==
              use.computes_softmax);
    }
  }
}

TEST_CASE("Written-out attention keeps the meaning of its ops", "[layers][attention][device]") {
  const Tensor q = half_leaf({2, 3, 9, 8}).detach();
  const Tensor k = half_leaf({2, 3, 9, 8}).detach();
  const auto scores = [&] { return matmul(q, k.transpose(2, 3)); };
  const auto times_k = [&](const Tensor& weights) { return matmul(weights.to(DType::Float16), k); };
  const auto require_unfused_result = [](const std::function<Tensor()>& body, int64_t fused) {
    REQUIRE(launches_with(plan_of(body), "attention") == fused);
    const Tensor actual = body();
    const detail::ScopedValue unfused(detail::settings().fusion, false);
    require_close(actual.to(DType::Float32), body().to(DType::Float32), 1e-2);
  };
  require_unfused_result([&] { return times_k(softmax(scores(), 2)); }, 0);
  require_unfused_result([&] { return times_k(softmax(scores().transpose(2, 3), 3)); }, 0);
  require_unfused_result([&] { return times_k(softmax(scores(), 3) * 2); }, 0);
  require_unfused_result([&] { return times_k(softmax(2 - scores(), 3)); }, 0);
  require_unfused_result([&] { return times_k(softmax(scores() * -0.3, 3)); }, 1);
  require_unfused_result(
      [&] {
        const Tensor weights = softmax(einsum("bhid,bhjd->bhij", {q, k}) * 0.3, -1).to(DType::Float16);
        return einsum("bhij,bhjd->bhid", {weights, k});
      },
      1);

  SECTION("a query that sees nothing gives NaN") {
    const Tensor output = times_k(softmax(masked_fill(scores(), arange(9).unsqueeze(1) == 4, -INFINITY), -1));
    require_equal(isfinite(output), (arange(9).unsqueeze(1) != 4).expand(output.shape()));
  }
  SECTION("a write to an operand comes too late") {
    const Tensor expected = scaled_dot_product_attention(q, k, k, {.scale = 0.25});
    const Tensor weights = softmax(scores() / 4, -1);
    q.fill_(0);
    require_close(times_k(weights), expected, 1e-2);
  }
}

TEST_CASE("MultiheadAttention gives PyTorch's results", "[layers][attention][device]") {
  const auto check = [](const std::string& name, MultiheadAttention layer) {
    const StateDict recorded = with_prefix(fixture("attention"), name + "/");
    layer.load_state_dict(with_prefix(recorded, "state."));
    const auto given = [&](const std::string& role) {
      return recorded.contains(role) ? copy_of(recorded.at(role), recorded.at(role).dtype()) : Tensor();
    };
    for (const int way : {0, 1, 2}) {
      INFO(name << ", way " << way);
      std::vector<Tensor> inputs;
      StateDict leaves;
      for (const char* role : {"in0", "in1", "in2"}) {
        inputs.push_back(recorded.contains(role) ? leaves[role] = given(role).set_requires_grad() : inputs.back());
      }
      const bool is_causal = name == "self" && way > 0;
      layer.zero_grad();
      const auto [output, weights] = layer(
          inputs[0], inputs[1], inputs[2],
          {given("key_padding_mask"), way == 2, is_causal ? Tensor() : given("attn_mask"), name != "cross", is_causal});
      output.backward(given("upstream"));
      require_close(output, recorded.at("output"), 2e-5);
      REQUIRE(weights.defined() == (way == 2));
      if (way == 2) require_close(weights, recorded.at("weights"), 2e-5);
      for (const auto& [path, parameter] : layer.named_parameters()) leaves[path] = parameter;
      for (auto& [path, leaf] : leaves) leaf = leaf.grad();
      require_close(leaves, with_prefix(recorded, "grad."), 5e-5);
    }
  };
  check("self", MultiheadAttention(16, 2));
  check("cross", MultiheadAttention(16, 4, {.batch_first = true}));
  check("unbatched", MultiheadAttention(12, 3, {.bias = false, .kdim = 5, .vdim = 9}));
}

TEST_CASE("Asking for the weights leaves a sample that is all padding finite", "[layers][attention][device]") {
  MultiheadAttention layer(8, 2, {.batch_first = true});
  const Tensor x = randn({2, 3, 8}).set_requires_grad();
  const Tensor padding = arange(3) >= tensor({2, 0}).reshape({2, 1});
  const Tensor fused = layer(x, x, x, {padding}).output;
  const auto [output, weights] = layer(x, x, x, {padding, true});
  require_close(output, fused, 1e-5);
  require_close(grad({sum(output * output)}, {x})[0], grad({sum(fused * fused)}, {x})[0], 1e-5);
  require_values(sum(weights, {2}), {1, 1, 1, 0, 0, 0}, 1e-6);
}

TEST_CASE("MultiheadAttention trains at every level", "[layers][attention][device]") {
  for_each_setup([](const Setup& setup) {
    MultiheadAttention layer(16, 2, {.dropout = 0.1, .batch_first = true});
    layer.set_checkpointed();
    Adam adam(layer.parameters(), {.lr = 0.02});
    Amp amp(layer, adam, setup.level, setup.options());
    // Every token is to give the mean of all, which no layer can without attention.
    const Step step =
        setup.wrap([&](const Tensor& x, const Tensor& target) { return take_step(amp, mse_loss(layer(x), target)); });
    const Tensor x = randn({8, 6, 16});
    const Tensor target = mean(x, {1}, true).expand(x.shape());
    const double first = step(x, target).item();
    for (int i = 0; i < 30; ++i) step(x, target);
    REQUIRE(step(x, target).item() < first / 4);
    layer.eval();
    require_equal(layer(x), layer(x, x, x).output);
  });
}

TEST_CASE("Attention refuses what does not fit", "[layers][attention][device]") {
  const Tensor x = randn({2, 5, 8});
  const auto attend = [&](const Tensor& key, const Tensor& value, const AttentionOptions& options = {}) {
    return [=] { scaled_dot_product_attention(x, key, value, options); };
  };
  throws_with(attend(randn({2, 5, 7}), x), {"scaled_dot_product_attention", "[2, 5, 7]"});
  throws_with(attend(x, randn({2, 4, 8})), {"[2, 4, 8]", "keys"});
  throws_with(attend(randn({3, 5, 8}), x), {"[3, 5, 8]", "broadcast"});
  throws_with(attend(randn({8}), x), {"[8]"});
  throws_with(attend(x, {}), {"value"});
  throws_with(attend(x, x, {randn({3, 5, 5})}), {"attn_mask", "[3, 5, 5]", "[2, 5, 5]"});
  throws_with(attend(x, x, {arange(5)}), {"attn_mask", "bool or floating"});
  throws_with(attend(x, x, {.dropout_p = 1.5}), {"1.5"});
  throws_with(attend(x, x, {.scale = NAN}), {"scale"});

  throws_with([] { MultiheadAttention(10, 4); }, {"MultiheadAttention", "10", "4"});
  MultiheadAttention layer(8, 2);
  throws_with([&] { layer(x, randn({2, 4, 8}), randn({2, 4, 8})); }, {"MultiheadAttention", "[2, 4, 8]", "tokens, N"});
  throws_with(
      [&] {
        layer(x, x, x, {.key_padding_mask = randn({2, 5})});
      },
      {"key_padding_mask", "[5, 2]", "batch_first"});
  throws_with([&] { masked_fill(x, randn({2, 5}) > 0, 0); }, {"masked_fill", "[2, 5, 8]"});
  throws_with([&] { layer(x, x, x, {.attn_mask = randn({5, 5})}); }, {"attn_mask", "[10, 2, 2]"});
}

TEST_CASE("A profile lists a step's launches with their layers, bytes and floors", "[layers][profile][device]") {
  Sequential model(Linear(16, 32, {.bias = false}), MultiheadAttention(32, 2));
  auto step = capture([&](const Tensor& x) { return model(x); });
  const Tensor x = randn({24, 16});
  const Profile found = profile([&] { step(x); });
  const auto first = std::ranges::find(found.launches, "0", &Profile::Launch::layer);
  REQUIRE(first != found.launches.end());
  REQUIRE(first->flops == 2 * 24 * 16 * 32);
  REQUIRE(first->bytes >= 4 * (24 * 16 + 16 * 32 + 24 * 32));
  REQUIRE(first->milliseconds > 0);
  REQUIRE((first->floor_milliseconds > 0) == (default_device() == Device::CUDA));
  REQUIRE(first->floor_milliseconds < first->milliseconds);
  for (const std::string& name : step.last_plan().launches) {
    REQUIRE(std::ranges::count(found.launches, name, &Profile::Launch::name) > 0);
    REQUIRE(to_string(found).find("  " + name + " ") != std::string::npos);
  }
  REQUIRE(to_string(found).find("1.out_proj") != std::string::npos);
  REQUIRE(step.recordings() == 1);
  throws_with([] { capture([] { profile([] {}); })(); }, {"profile"});
}

TEST_CASE("A profile includes the work behind a result that nothing reads", "[layers][profile][device]") {
  Sequential model(Linear(16, 32), ReLU(), Linear(32, 8));
  const Tensor x = randn({24, 16});
  Tensor y;
  const Profile kept = profile([&] { y = model(x); });
  const auto flops = [](double total, const Profile::Launch& launch) { return total + launch.flops; };
  CHECK(std::accumulate(kept.launches.begin(), kept.launches.end(), 0.0, flops) == 2 * 24 * (16 * 32 + 32 * 8));
  // Reading the result adds only its copy to the host.
  CHECK(kept.launches.size() <= profile([&] { model(x).to_vector<float>(); }).launches.size());
}

}  // namespace
}  // namespace halftone::test
