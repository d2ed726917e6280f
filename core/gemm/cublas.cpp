// Matrix products through cuBLASLt. It is column-major, so it computes the transposed product: c' = b' a'.
#include <cublasLt.h>

#include "core/autotune/autotune.h"
#include "core/base/check.h"
#include "core/device/gpu.h"
#include "core/gemm/gemm.h"

namespace halftone::detail {

struct GemmEngine {
  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t a{};
  cublasLtMatrixLayoutOpaque_t b{};
  cublasLtMatrixLayoutOpaque_t c{};
  cublasLtMatmulHeuristicResult_t choice{};
};

namespace {

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("matmul", "cuBLASLt error: {}", cublasLtGetStatusString(status));
}

cublasLtHandle_t handle() {
  // All threads can share it, because the stream and the workspace come with each call.
  static auto* const shared = [] {
    cublasLtHandle_t made = nullptr;
    gpu::between_captures([&] { check(cublasLtCreate(&made)); });
    return made;
  }();
  return shared;
}

cudaDataType_t cuda_type(DType dtype) {
  switch (dtype) {
    case DType::Float32: return CUDA_R_32F;
    case DType::Float16: return CUDA_R_16F;
    case DType::BFloat16: return CUDA_R_16BF;
    case HT_INTEGRAL_DTYPES: break;
  }
  fail_to_dispatch(dtype);
}

/// `rows` and `columns` are the row-major matrix's.
void describe(cublasLtMatrixLayout_t target, DType dtype, int64_t batches, int64_t rows, int64_t columns,
              const MatrixLayout& layout) {
  check(cublasLtMatrixLayoutInit(target, cuda_type(dtype), layout.transposed ? rows : columns,
                                 layout.transposed ? columns : rows, layout.pitch));
  const auto count = static_cast<std::int32_t>(batches);
  check(cublasLtMatrixLayoutSetAttribute(target, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count, sizeof(count)));
  check(cublasLtMatrixLayoutSetAttribute(target, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &layout.batch_stride,
                                         sizeof(layout.batch_stride)));
}

constexpr std::uint32_t kEpilogueAlignment = 16;

void set_bias(GemmEngine& engine, const void* bias) {
  check(cublasLtMatmulDescSetAttribute(&engine.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                       static_cast<const void*>(&bias), sizeof(bias)));
}

void describe(GemmEngine& engine, const GemmProblem& p) {
  check(cublasLtMatmulDescInit(&engine.operation, p.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                               CUDA_R_32F));
  for (const auto& [attribute, layout] :
       {std::pair{CUBLASLT_MATMUL_DESC_TRANSA, p.b}, std::pair{CUBLASLT_MATMUL_DESC_TRANSB, p.a}}) {
    const cublasOperation_t operation = layout.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    check(cublasLtMatmulDescSetAttribute(&engine.operation, attribute, &operation, sizeof(operation)));
  }
  if (p.has_bias) {
    const cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_BIAS;
    check(
        cublasLtMatmulDescSetAttribute(&engine.operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof(epilogue)));
    // The heuristic looks only at the address's alignment.
    alignas(2 * kEpilogueAlignment) static const char stand_in[2 * kEpilogueAlignment] = {};
    set_bias(engine, stand_in + kEpilogueAlignment);
  }
  describe(&engine.a, p.input_dtype, p.batches, p.m, p.k, p.a);
  describe(&engine.b, p.input_dtype, p.batches, p.k, p.n, p.b);
  describe(&engine.c, p.output_dtype, p.batches, p.m, p.n, {false, p.n, p.m * p.n, 0});
}

std::vector<cublasLtMatmulHeuristicResult_t> suggestions(GemmEngine& engine, const GemmProblem& p) {
  cublasLtMatmulPreferenceOpaque_t preference{};
  check(cublasLtMatmulPreferenceInit(&preference));
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)));
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{32} << 20);
  // The other schemes add split-K's partial results in the output's type, or with atomics.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, static_cast<std::uint32_t>(p.b.alignment));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, static_cast<std::uint32_t>(p.a.alignment));
  if (p.has_addend) prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, kEpilogueAlignment);

  constexpr int kMostSuggestions = 8;
  std::vector<cublasLtMatmulHeuristicResult_t> results(kMostSuggestions);
  int found = 0;
  const cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(handle(), &engine.operation, &engine.b, &engine.a, &engine.c, &engine.c,
                                     &preference, kMostSuggestions, results.data(), &found);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
  check(status);
  results.resize(found);
  return results;
}

cublasStatus_t multiply(GemmEngine engine, const Gemm& on, GpuStream stream) {
  const float one = 1;
  const float addend_factor = on.problem.has_addend ? 1 : 0;
  if (on.problem.has_bias) set_bias(engine, on.bias.data);
  return cublasLtMatmul(handle(), &engine.operation, &one, on.b.data, &engine.b, on.a.data, &engine.a, &addend_factor,
                        on.problem.has_addend ? on.addend.data : on.c.data, &engine.c, on.c.data, &engine.c,
                        &engine.choice.algo, on.workspace, engine.choice.workspaceSize, stream);
}

std::string key_of(const GemmProblem& p) {
  const auto text = [](const MatrixLayout& layout) {
    return fmt::format("{}{}/{}@{}", layout.transposed ? 't' : 'n', layout.pitch, layout.batch_stride,
                       layout.alignment);
  };
  return fmt::format("gemm {}x{}x{}x{} {} {} {}>{}{}{}", p.batches, p.m, p.n, p.k, text(p.a), text(p.b),
                     p.tf32 ? "tf32" : name_of(p.input_dtype), name_of(p.output_dtype), p.has_bias ? " bias" : "",
                     p.has_addend ? " add" : "");
}

std::optional<GemmEngine> autotune_engine(const GemmProblem& p, const std::string& key) {
  GemmEngine engine;
  describe(engine, p);
  const auto results = suggestions(engine, p);
  std::vector<Candidate> candidates;
  for (const cublasLtMatmulHeuristicResult_t& result : results) {
    engine.choice = result;
    // The suggestions depend only on the problem, the card and the library, so an index identifies one.
    candidates.push_back({fmt::format("cublas {}", candidates.size()),
                          [bytes = static_cast<int64_t>(result.workspaceSize)] { return bytes; },
                          [engine, p](const LaunchContext& context) {
                            const Gemm on{p,
                                          nullptr,
                                          {context.reads[0]},
                                          {context.reads[1]},
                                          {context.writes[0]},
                                          context.writes[1],
                                          {context.reads[2]},
                                          {context.reads[3]}};
                            return multiply(engine, on, static_cast<GpuStream>(context.stream)) ==
                                   CUBLAS_STATUS_SUCCESS;
                          }});
  }
  const auto operand = [&](const MatrixLayout& layout, int64_t rows, int64_t columns) {
    return TuningProblem::Operand{
        (p.batches - 1) * layout.batch_stride + (layout.transposed ? columns : rows) * layout.pitch, p.input_dtype};
  };
  const auto winner = autotune({key,
                                p.flops(),
                                {operand(p.a, p.m, p.k),
                                 operand(p.b, p.k, p.n),
                                 {p.has_bias ? p.n : 1, p.output_dtype},
                                 {p.has_addend ? p.batches * p.m * p.n : 1, p.output_dtype}},
                                {{p.batches * p.m * p.n, p.output_dtype}}},
                               candidates);
  if (!winner && (p.has_bias || p.has_addend)) return std::nullopt;
  if (!winner) fail("matmul", "cuBLASLt has no algorithm for {}", key);
  engine.choice = results[*winner];
  return engine;
}

}  // namespace

GemmChoice choose_gemm_engine(const GemmProblem& problem) {
  const std::string key = tuning_mode_prefix() + key_of(problem);
  const std::optional<GemmEngine>& engine = choose_once(key, [&] { return autotune_engine(problem, key); });
  return engine ? GemmChoice{&*engine, static_cast<int64_t>(engine->choice.workspaceSize)} : GemmChoice{};
}

void Gemm::gpu(GpuStream stream) const { check(multiply(*engine, *this, stream)); }

}  // namespace halftone::detail
