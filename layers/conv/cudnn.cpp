// Convolution through cuDNN's graph API.
#include <algorithm>
#include <array>
#include <map>

#include "core/autotune/autotune.h"
#include "core/base/check.h"
#include "core/device/gpu.h"
#include "core/device/settings.h"
#include "layers/conv/cudnn_descriptor.h"
#include "layers/conv/problem.h"

namespace halftone::detail {
namespace {

using cudnn::check;
using cudnn::Descriptor;

/// One for each of a thread's streams, so that convolutions that run side by side share no state.
cudnnHandle_t handle_for(GpuStream stream) {
  static std::mutex mutex;
  static std::map<GpuStream, cudnnHandle_t> handles;
  std::unique_lock lock(mutex);
  // Only the thread that has the stream touches its entry.
  cudnnHandle_t& handle = handles[stream];
  lock.unlock();
  if (handle == nullptr) {
    gpu::between_captures([&] { check(cudnnCreate(&handle)); });
    check(cudnnSetStream(handle, stream));
  }
  return handle;
}

/// The tensors' ids in cuDNN's graph.
enum Role : std::uint8_t { kInputId, kWeightId, kOutputId, kBiasId, kAddendId, kFirstVirtual };

struct PassAttributes {
  std::array<Role, 3> operands;  ///< Of LibraryConv's first, second and result.
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t alpha;
  cudnnBackendAttributeName_t beta;
  cudnnBackendAttributeName_t convolution;
  cudnnBackendAttributeName_t tensors[3];  ///< By Role.
};

PassAttributes attributes_of(ConvPass pass) {
  switch (pass) {
    case ConvPass::Forward:
      return {{kInputId, kWeightId, kOutputId},
              CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
              {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
               CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y}};
    case ConvPass::DataGradient:
      return {{kWeightId, kOutputId, kInputId},
              CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
              {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY}};
    case ConvPass::WeightGradient:
      return {{kInputId, kOutputId, kWeightId},
              CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
              {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY}};
  }
  __builtin_unreachable();
}

cudnnDataType_t cudnn_type_of(DType dtype) {
  switch (dtype) {
    case DType::Float32: return CUDNN_DATA_FLOAT;
    case DType::Float16: return CUDNN_DATA_HALF;
    case DType::BFloat16: return CUDNN_DATA_BFLOAT16;
    case HT_INTEGRAL_DTYPES: break;
  }
  fail("conv2d", "cuDNN cannot convolve {}", name_of(dtype));
}

/// Ids from kFirstVirtual on are values between fused steps.
Descriptor describe_tensor(int64_t id, DType dtype, int64_t n, int64_t c, int64_t h, int64_t w) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn_type_of(dtype))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, {n, c, h, w})
      .set(CUDNN_ATTR_TENSOR_STRIDES, {h * w * c, 1, w * c, c})
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id})
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, static_cast<char>(id >= kFirstVirtual))
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {16})
      .finalize();
}

Descriptor describe_step(cudnnPointwiseMode_t mode, const Descriptor& input, const std::optional<Descriptor>& other,
                         const Descriptor& output) {
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation
      .attach(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
              Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                  .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
                  .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                  .set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, CUDNN_PROPAGATE_NAN)
                  .finalize())
      .attach(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, input)
      .attach(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, output);
  if (other) operation.attach(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *other);
  return operation.finalize();
}

Descriptor describe_graph(const ConvProblem& p, ConvPass pass, const LibraryEpilogue& epilogue) {
  const auto like_output = [&](int64_t id) {
    return describe_tensor(id, id >= kFirstVirtual ? DType::Float32 : p.dtype, p.batch, p.out_channels, p.height.output,
                           p.width.output);
  };
  std::vector<std::pair<cudnnPointwiseMode_t, std::optional<Descriptor>>> steps;
  if (epilogue.addend) steps.emplace_back(CUDNN_POINTWISE_ADD, like_output(kAddendId));
  if (epilogue.bias)
    steps.emplace_back(CUDNN_POINTWISE_ADD, describe_tensor(kBiasId, p.dtype, 1, p.out_channels, 1, 1));
  if (epilogue.relu) steps.emplace_back(CUDNN_POINTWISE_RELU_FWD, std::nullopt);
  const auto value_after = [&](int64_t done) {
    return like_output(done == std::ssize(steps) ? int64_t{kOutputId} : kFirstVirtual + done);
  };

  const PassAttributes attributes = attributes_of(pass);
  const Descriptor convolution =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2})
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {p.height.padding, p.width.padding})
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {p.height.padding, p.width.padding})
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, {p.height.dilation, p.width.dilation})
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {p.height.stride, p.width.stride})
          .finalize();
  // cuDNN infers the groups from the weight's channels.
  const Descriptor operation =
      Descriptor(attributes.operation)
          .attach(attributes.tensors[kInputId],
                  describe_tensor(kInputId, p.dtype, p.batch, p.in_channels, p.height.input, p.width.input))
          .attach(attributes.tensors[kWeightId],
                  describe_tensor(kWeightId, p.dtype, p.out_channels, p.in_channels / p.groups, p.height.kernel,
                                  p.width.kernel))
          .attach(attributes.tensors[kOutputId], value_after(0))
          .attach(attributes.convolution, convolution)
          .set(attributes.alpha, CUDNN_TYPE_FLOAT, 1.0F)
          .set(attributes.beta, CUDNN_TYPE_FLOAT, 0.0F)
          .finalize();
  std::vector<Descriptor> operations{operation};
  for (const auto& [mode, other] : steps) {
    const int64_t done = std::ssize(operations);
    operations.push_back(describe_step(mode, value_after(done - 1), other, value_after(done)));
  }
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .attach(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle_for(gpu::stream()))
      .finalize();
}

/// Leaves out engines that compute with less than the problem's precision, or that compile for seconds first.
bool is_acceptable(const Descriptor& engine, const ConvProblem& p, ConvPass pass) {
  // A forward pass may be repeated in backward, and must then give the same bits.
  const bool must_repeat = settings().deterministic || pass == ConvPass::Forward;
  for (const auto note : engine.read<cudnnBackendNumericalNote_t>(
           CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT)) {
    if (note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS || note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
        (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && p.dtype == DType::Float32 && !p.tf32) ||
        (note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC && must_repeat) ||
        (note == CUDNN_NUMERICAL_NOTE_WINOGRAD && is_half(p.dtype))) {
      return false;
    }
  }
  const auto behaviour = engine.read<cudnnBackendBehaviorNote_t>(
      CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  return std::count(behaviour.begin(), behaviour.end(), CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
}

struct Configuration {
  std::string name;
  Descriptor descriptor;
  bool is_fallback;
};

std::vector<Configuration> suggestions(const Descriptor& graph, const ConvProblem& p, ConvPass pass) {
  constexpr int64_t kMostAsked = 64;
  std::vector<Configuration> found;
  for (const auto& [mode, most] : {std::pair{CUDNN_HEUR_MODE_A, 12}, std::pair{CUDNN_HEUR_MODE_FALLBACK, 2}}) {
    Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristics.attach(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (!heuristics.try_finalize()) continue;
    int taken = 0;
    for (const Descriptor& each :
         heuristics.read_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMostAsked)) {
      const auto engine = each.read_parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1);
      if (taken == most || engine.empty() || !is_acceptable(engine[0], p, pass)) continue;
      // The suggestions depend only on the problem, the card and the library, so an index identifies one.
      found.push_back(
          {fmt::format("cudnn {} engine {}", found.size(), engine[0].read_integer(CUDNN_ATTR_ENGINE_GLOBAL_INDEX)),
           each, mode == CUDNN_HEUR_MODE_FALLBACK});
      ++taken;
    }
  }
  return found;
}

/// `operands` are in LibraryConv's order, followed by the bias and the addend or null.
cudnnStatus_t execute_plan(const Descriptor& plan, ConvPass pass, std::vector<const void*> operands, void* workspace,
                           GpuStream stream) {
  const auto [first, second, result] = attributes_of(pass).operands;
  std::vector<int64_t> ids{first, second, result, kBiasId, kAddendId};
  std::erase(operands, nullptr);
  ids.resize(operands.size());
  const Descriptor pointers = Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
                                  .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
                                  .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, operands)
                                  .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
                                  .finalize();
  return cudnnBackendExecute(handle_for(stream), plan.get(), pointers.get());
}

}  // namespace

struct CudnnEngine {
  Descriptor plan;
  int64_t workspace_bytes;
  /// cuDNN does not promise that two threads can execute one plan at the same time.
  std::shared_ptr<std::mutex> executing = std::make_shared<std::mutex>();
};

namespace {

std::optional<CudnnEngine> build_engine(const Descriptor& configuration) {
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle_for(gpu::stream()))
      .attach(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
  if (!plan.try_finalize()) return std::nullopt;
  return CudnnEngine{plan, plan.read_integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)};
}

std::optional<CudnnEngine> autotune_engine(const ConvProblem& p, ConvPass pass, const LibraryEpilogue& epilogue,
                                           const std::string& key) {
  // A handle cannot be made while a graph is being captured, and any thread may come to replay this engine.
  gpu::before_each_capture([] {
    for (const StreamId id : {StreamId::Main, StreamId::Side, StreamId::OtherSide}) handle_for(gpu::stream(id));
  });
  const std::vector<Configuration> configurations = suggestions(describe_graph(p, pass, epilogue), p, pass);
  std::vector<std::optional<CudnnEngine>> engines(configurations.size());
  std::vector<Candidate> candidates;
  for (const Configuration& configuration : configurations) {
    std::optional<CudnnEngine>& engine = engines[candidates.size()];
    candidates.push_back({configuration.name,
                          [&] {
                            engine = build_engine(configuration.descriptor);
                            return engine ? std::optional(engine->workspace_bytes) : std::nullopt;
                          },
                          [&](const LaunchContext& context) {
                            std::vector<const void*> operands = context.reads;
                            operands.insert(operands.begin() + 2, context.writes[0]);
                            return execute_plan(engine->plan, pass, operands, context.writes[1],
                                                static_cast<GpuStream>(context.stream)) == CUDNN_STATUS_SUCCESS;
                          },
                          configuration.is_fallback});
  }
  const int64_t counts[] = {p.input_count(), p.weight_count(), p.output_count()};
  const auto operand = [&](int position) {
    return TuningProblem::Operand{counts[attributes_of(pass).operands[position]], p.dtype};
  };
  TuningProblem problem{key, p.flops(), {operand(0), operand(1)}, {operand(2)}};
  if (epilogue.bias) problem.reads.push_back({p.out_channels, p.dtype});
  if (epilogue.addend) problem.reads.push_back(operand(2));
  const auto winner = autotune(problem, candidates);
  return winner ? engines[*winner] : std::nullopt;
}

}  // namespace

ConvChoice choose_cudnn_engine(const ConvProblem& problem, ConvPass pass, const LibraryEpilogue& epilogue) {
  const std::string key = tuning_mode_prefix() + key_of(problem, pass) + (epilogue.bias ? " bias" : "") +
                          (epilogue.addend ? " add" : "") + (epilogue.relu ? " relu" : "");
  const auto& engine = choose_once(key, [&] { return autotune_engine(problem, pass, epilogue, key); });
  return engine ? ConvChoice{&*engine, engine->workspace_bytes} : ConvChoice{};
}

void LibraryConv::gpu(GpuStream stream) const {
  // First, because making a handle waits for other threads' captures, which may need this engine.
  handle_for(stream);
  const std::scoped_lock lock(*engine->executing);
  check(execute_plan(engine->plan, pass, {first.data, second.data, result.data, bias.data, addend.data}, workspace,
                     stream));
}

}  // namespace halftone::detail
