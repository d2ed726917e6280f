// Convolution through cuDNN's graph API: the one file that talks to it.
#include <cudnn.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>

#include "core/check.h"
#include "core/gpu.h"
#include "core/search.h"
#include "layers/conv/problem.h"

namespace halftone::detail {
namespace {

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  char detail[512] = {};
  cudnnGetLastErrorString(detail, sizeof(detail));
  fail("conv2d", "cuDNN error {}: {}", cudnnGetErrorString(status), detail);
}

/// One for each stream, so that convolutions that run side by side share no state.
cudnnHandle_t handle_for(GpuStream stream) {
  static std::map<GpuStream, cudnnHandle_t> handles;
  cudnnHandle_t& handle = handles[stream];
  if (handle == nullptr) {
    check(cudnnCreate(&handle));
    check(cudnnSetStream(handle, stream));
  }
  return handle;
}

class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    check(cudnnBackendCreateDescriptor(type, &made));
    handle_.reset(made, cudnnBackendDestroyDescriptor);
  }

  cudnnBackendDescriptor_t get() const { return handle_.get(); }

  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const std::vector<T>& values) {
    check(cudnnBackendSetAttribute(get(), name, type, std::ssize(values), values.data()));
    return *this;
  }
  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    return set(name, type, std::vector<T>{value});
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const std::vector<int64_t>& values) {
    return set(name, CUDNN_TYPE_INT64, values);
  }
  /// Keeps `part` alive, since cuDNN may hold on to it.
  Descriptor& attach(cudnnBackendAttributeName_t name, const Descriptor& part) {
    parts_.push_back(part);
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, part.get());
  }

  bool try_finalize() const { return cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }
  Descriptor& finalize() {
    check(cudnnBackendFinalize(get()));
    return *this;
  }

  /// Empty if cuDNN has no answer.
  template <class T>
  std::vector<T> read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t most) const {
    std::vector<T> values(most);
    int64_t count = 0;
    if (cudnnBackendGetAttribute(get(), name, type, most, &count, values.data()) != CUDNN_STATUS_SUCCESS) count = 0;
    values.resize(std::min(count, most));
    return values;
  }
  int64_t read_integer(cudnnBackendAttributeName_t name) const {
    return read<int64_t>(name, CUDNN_TYPE_INT64, 1).at(0);
  }

  std::vector<Descriptor> read_parts(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                                     int64_t most) const {
    std::vector<Descriptor> parts;
    std::vector<cudnnBackendDescriptor_t> handles;
    for (int64_t i = 0; i < most; ++i) handles.push_back(parts.emplace_back(type).get());
    int64_t count = 0;
    if (cudnnBackendGetAttribute(get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, &count, handles.data()) !=
        CUDNN_STATUS_SUCCESS) {
      count = 0;
    }
    parts.erase(parts.begin() + std::min(count, most), parts.end());
    for (Descriptor& part : parts) part.parts_.push_back(*this);
    return parts;
  }

 private:
  std::vector<Descriptor> parts_;
  std::shared_ptr<void> handle_;
};

/// The tensors' ids, and for each pass the order in which LibraryConv holds them.
enum Role : std::uint8_t { kInput, kWeight, kOutput };
constexpr Role kRolesOfPass[3][3] = {
    {kInput, kWeight, kOutput}, {kWeight, kOutput, kInput}, {kInput, kOutput, kWeight}};

struct PassAttributes {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t alpha;
  cudnnBackendAttributeName_t beta;
  cudnnBackendAttributeName_t convolution;
  cudnnBackendAttributeName_t tensors[3];  ///< By Role.
};

constexpr PassAttributes kAttributesOfPass[3] = {
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY}}};

Descriptor describe_tensor(Role role, DType dtype, int64_t n, int64_t c, int64_t h, int64_t w) {
  const cudnnDataType_t half = dtype == DType::Float16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, is_half(dtype) ? half : CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, {n, c, h, w})
      .set(CUDNN_ATTR_TENSOR_STRIDES, {h * w * c, 1, w * c, c})
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {role})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {16})
      .finalize();
}

Descriptor describe_graph(const ConvProblem& p, ConvPass pass) {
  const PassAttributes& attributes = kAttributesOfPass[static_cast<int>(pass)];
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
          .attach(attributes.tensors[kInput],
                  describe_tensor(kInput, p.dtype, p.batch, p.in_channels, p.height.input, p.width.input))
          .attach(attributes.tensors[kWeight],
                  describe_tensor(kWeight, p.dtype, p.out_channels, p.in_channels / p.groups, p.height.kernel,
                                  p.width.kernel))
          .attach(attributes.tensors[kOutput],
                  describe_tensor(kOutput, p.dtype, p.batch, p.out_channels, p.height.output, p.width.output))
          .attach(attributes.convolution, convolution)
          .set(attributes.alpha, CUDNN_TYPE_FLOAT, 1.0F)
          .set(attributes.beta, CUDNN_TYPE_FLOAT, 0.0F)
          .finalize();
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .attach(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle_for(gpu::stream()))
      .finalize();
}

/// Leaves out engines that compute with less than the problem's precision, or that compile for seconds first.
bool is_acceptable(const Descriptor& engine, const ConvProblem& p) {
  for (const auto note : engine.read<cudnnBackendNumericalNote_t>(
           CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT)) {
    if (note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS || note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
        (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && p.dtype == DType::Float32 && !p.tf32) ||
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
};

std::vector<Configuration> suggestions(const Descriptor& graph, const ConvProblem& p) {
  constexpr int64_t kMostAsked = 64;
  std::vector<Configuration> found;
  for (const auto& [mode, most] : {std::pair{CUDNN_HEUR_MODE_A, 20}, std::pair{CUDNN_HEUR_MODE_FALLBACK, 4}}) {
    Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristics.attach(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (!heuristics.try_finalize()) continue;
    int taken = 0;
    for (const Descriptor& each :
         heuristics.read_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMostAsked)) {
      const auto engine = each.read_parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1);
      if (taken == most || engine.empty() || !is_acceptable(engine[0], p)) continue;
      // The suggestions depend only on the problem, the card and the library, so a rank names one.
      found.push_back(
          {fmt::format("cudnn {} engine {}", found.size(), engine[0].read_integer(CUDNN_ATTR_ENGINE_GLOBAL_INDEX)),
           each});
      ++taken;
    }
  }
  return found;
}

/// `operands` are in LibraryConv's order.
cudnnStatus_t execute_plan(const Descriptor& plan, ConvPass pass, const std::array<const void*, 3>& operands,
                           void* workspace, GpuStream stream) {
  const Role* roles = kRolesOfPass[static_cast<int>(pass)];
  const Descriptor pointers = Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
                                  .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, {roles[0], roles[1], roles[2]})
                                  .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
                                       std::vector(operands.begin(), operands.end()))
                                  .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
                                  .finalize();
  return cudnnBackendExecute(handle_for(stream), plan.get(), pointers.get());
}

}  // namespace

struct CudnnEngine {
  Descriptor plan;
  int64_t workspace_bytes;
};

namespace {

std::optional<CudnnEngine> build_engine(const Descriptor& configuration) {
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle_for(gpu::stream()))
      .attach(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
  if (!plan.try_finalize()) return std::nullopt;
  return CudnnEngine{plan, plan.read_integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)};
}

CudnnEngine search(const ConvProblem& p, ConvPass pass, const std::string& key) {
  // Made now, because a handle cannot be made while a graph is being captured.
  handle_for(gpu::stream(Lane::Side));
  const std::vector<Configuration> configurations = suggestions(describe_graph(p, pass), p);
  std::vector<std::optional<CudnnEngine>> engines(configurations.size());
  std::vector<Candidate> candidates;
  for (const Configuration& configuration : configurations) {
    std::optional<CudnnEngine>& engine = engines[candidates.size()];
    candidates.push_back(
        {configuration.name,
         [&] {
           engine = build_engine(configuration.descriptor);
           return engine ? std::optional(engine->workspace_bytes) : std::nullopt;
         },
         [&](const LaunchContext& context) {
           return execute_plan(engine->plan, pass, {context.reads[0], context.reads[1], context.writes[0]},
                               context.writes[1], static_cast<GpuStream>(context.stream)) == CUDNN_STATUS_SUCCESS;
         }});
  }
  const int64_t counts[] = {p.input_count(), p.weight_count(), p.output_count()};
  const auto operand = [&](int position) {
    return SearchProblem::Operand{counts[kRolesOfPass[static_cast<int>(pass)][position]], p.dtype};
  };
  const auto winner = search_fastest({key, p.flops(), {operand(0), operand(1)}, {operand(2)}}, candidates);
  if (!winner) fail("conv2d", "cuDNN has no engine for {}", key);
  return *engines[*winner];
}

}  // namespace

ConvChoice choose_cudnn_engine(const ConvProblem& problem, ConvPass pass) {
  // Never destroyed, because cuDNN may be unloaded first.
  static auto& engines = *new std::map<std::string, CudnnEngine>;
  const std::string key = key_of(problem, pass);
  auto entry = engines.find(key);
  if (entry == engines.end()) entry = engines.emplace(key, search(problem, pass, key)).first;
  return {&entry->second, entry->second.workspace_bytes};
}

void LibraryConv::gpu(GpuStream stream) const {
  check(execute_plan(engine->plan, pass, {first.data, second.data, result.data}, workspace, stream));
}

}  // namespace halftone::detail
