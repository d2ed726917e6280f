#include "core/fusion/describe.h"

#include <algorithm>

#include "core/device/settings.h"
#include "core/launch/recorder.h"

namespace halftone::detail {
namespace {

/// Null unless launches are going to a recording that will be fused.
Recorder* fusing_recorder() {
  return settings().fusion && LaunchCollector::active() == nullptr ? Recorder::active() : nullptr;
}

}  // namespace

void ProgramBuilder::begin(const Shape& shape) { description_.programs.push_back({shape, {}, {}}); }

fusion::View ProgramBuilder::view_of(const Tensor& tensor, Access access) {
  const BufferUse use = Recorder::active()->use_of({TensorImpl::of(tensor).storage, region_of(tensor), access, tensor});
  return {use.buffer, use.region, tensor.dtype(), broadcast_strides("fusion", tensor, program().sizes)};
}

Term ProgramBuilder::load(const Tensor& tensor) {
  return add({.opcode = fusion::Opcode::Load, .dtype = tensor.dtype(), .view = view_of(tensor, Access::Read)});
}

void ProgramBuilder::store(const Tensor& tensor, Term value) {
  if (!tensor.defined()) return;
  program().stores.push_back({view_of(tensor, Access::Write), convert(value, tensor.dtype()).number});
}

Term ProgramBuilder::constant(float value) { return add({.bits = same_bits<std::uint32_t>(value)}); }

Term ProgramBuilder::constant(int64_t value) { return add({.dtype = DType::Int64, .bits = value}); }

Term ProgramBuilder::random_half_word(const Tensor& state, const Shape& strides) {
  const Tensor words = reinterpret(state, DType::Int64);
  const Term seed = load(words.select(0, 0));
  const Term stream = load(words.select(0, 1));
  return add({.opcode = fusion::Opcode::Random,
              .dtype = DType::Int32,
              .inputs = {seed.number, stream.number, fusion::Instruction::kNone},
              .view = {.buffer = SIZE_MAX, .region = {}, .dtype = DType::Float16, .strides = strides}});
}

Term ProgramBuilder::convert(Term value, DType dtype) {
  const DType from = program().instructions[value.number].dtype;
  if (from == dtype || dtype == (is_floating(from) ? DType::Float32 : DType::Int64)) return value;
  fusion::Instruction rounding{.opcode = fusion::Opcode::Convert, .dtype = dtype};
  rounding.inputs[0] = value.number;
  return add(rounding);
}

Term ProgramBuilder::apply(fusion::Function function, const std::vector<Term>& operands, DType dtype) {
  if (function == fusion::Function{Arithmetic::Copy}) return convert(operands[0], dtype);
  fusion::Instruction applied{.opcode = fusion::Opcode::Apply, .dtype = dtype, .function = function};
  for (std::size_t index = 0; index < operands.size(); ++index) {
    applied.inputs[index] = convert(operands[index], dtype).number;
  }
  return add(applied);
}

Term ProgramBuilder::reduce(Reducer reducer, Term value, const Shape& dims) {
  fusion::Instruction reduction{.opcode = fusion::Opcode::Reduce, .reducer = reducer};
  reduction.dtype = program().instructions[value.number].is_integer() ? DType::Int64 : DType::Float32;
  reduction.inputs[0] = value.number;
  for (const int64_t dim : dims) reduction.reduced |= program().sizes[dim] > 1 ? fusion::Dims{1} << dim : 0;
  return reduction.reduced == 0 ? value : add(reduction);
}

bool comes_from_program(const Tensor& tensor) {
  constexpr std::size_t kLatest = 16;
  Recorder* recorder = fusing_recorder();
  if (recorder == nullptr || !tensor.defined()) return false;
  const BufferUse read = recorder->use_of({TensorImpl::of(tensor).storage, region_of(tensor), Access::Read, tensor});
  return std::ranges::any_of(recorder->launches().last(std::min(recorded_launches(), kLatest)),
                             [&](const RecordedLaunch& launch) {
                               const auto writes_it = [&](const BufferUse& use) {
                                 return use.buffer == read.buffer && use.access == Access::Write;
                               };
                               const auto& description = launch.record.description;
                               return description && description->precompiled != fusion::Precompiled::Tuned &&
                                      std::ranges::any_of(launch.uses, writes_it);
                             });
}

std::size_t recorded_launches() { return Recorder::active() != nullptr ? Recorder::active()->launches().size() : 0; }

void describe_launches(std::size_t first, std::string_view name, const std::function<void(ProgramBuilder&)>& build) {
  Recorder* recorder = fusing_recorder();
  if (recorder == nullptr || first >= recorded_launches()) return;
  ProgramBuilder builder;
  builder.description_.name = name;
  build(builder);
  const auto is_large = [](const fusion::Program& program) { return program.points() > fusion::kMostExactPoints; };
  const bool is_exact = builder.description_.precompiled == fusion::Precompiled::Exact;
  if (!is_exact && std::ranges::none_of(builder.description_.programs, is_large)) return;
  for (fusion::Program& program : builder.description_.programs) {
    if (program.points() == 0) return;
    program.simplify();
    if (!program.is_race_free()) return;
  }
  const std::span<RecordedLaunch> launches = recorder->launches().subspan(first);
  builder.description_.launches = launches.size();
  const auto description = std::make_shared<const fusion::Description>(std::move(builder.description_));
  for (RecordedLaunch& launch : launches) launch.record.description = description;
}

void describe_launch(const std::function<void(ProgramBuilder&)>& build) {
  if (Recorder* recorder = fusing_recorder()) {
    describe_launches(recorded_launches() - 1, recorder->launches().back().record.name, build);
  }
}

}  // namespace halftone::detail
