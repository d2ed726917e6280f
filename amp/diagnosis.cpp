#include "amp/diagnosis.h"

#include <halftone/amp/amp.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "core/tensor/tensor_impl.h"

namespace halftone::detail {

namespace {

using Cause = Finding::Cause;

std::string describe(const Finding& finding, const std::string& state_name, DType dtype, const ValueRange& output,
                     const ValueRange& inputs) {
  const std::string& layer = finding.layer;
  std::string remedy;
  switch (finding.cause) {
    case Cause::Overflow:
      remedy = fmt::format(
          "The values outgrew FP16, whose largest is 65504. {}use BF16, or lower the learning rate",
          layer.empty()
              ? "Compute this part in FP32, "
              : "Keep this layer in FP32 (float_layers or pin_overflows; --float-layer or --pin-overflows), ");
      break;
    case Cause::Arithmetic:
      remedy =
          "Half precision is not the cause. Look for a division by zero, the log or root of a negative number, or a "
          "learning rate that is too high";
      break;
    case Cause::Data: remedy = "Its input was not finite already. Check the data and how it is normalised"; break;
    case Cause::State:
      remedy = fmt::format(
          "{} was not finite already. Go back to earlier weights, or keep it in FP32 if it is too large for FP16",
          state_name);
      break;
    case Cause::Mask:
      remedy =
          "They come from a mask's infinities. Look for a row that is masked entirely, such as a sample that is all "
          "padding, or mask with a finite number";
      break;
    case Cause::OtherRank: remedy = "They came from another rank"; break;
  }
  const auto span_of = [](const char* what, const ValueRange& range) {
    return range.count > range.not_finite ? fmt::format("; {} span {:.4g} to {:.4g}", what, range.lowest, range.highest)
                                          : "";
  };
  return fmt::format(
      "The {} pass is at fault: {} {} is the first op to give values that are not finite ({} of {} in {}{}{}). {}",
      finding.in_backward ? "backward" : "forward", finding.op,
      layer.empty() ? "outside the layers" : "in layer " + layer, output.not_finite, output.count, name_of(dtype),
      span_of("the others", output), span_of("its inputs", inputs), remedy);
}

/// For a launch whose inputs are finite. One that only selects or fills was given its infinities to write, and
/// attention gives NaN only for a query that sees no key.
bool comes_from_mask(const LaunchRecord& record, const Measurement& output) {
  if (record.name == "where" || record.name == "fill" || record.name == "attention_mask")
    return output.infinite == output.not_finite;
  return record.name.starts_with("attention") && !record.in_backward && output.infinite == 0;
}

/// Fields are separated by null characters. Empty for none, and for one that another rank knows better.
std::string to_fields(const std::optional<Finding>& finding) {
  if (!finding || finding->cause == Cause::OtherRank) return {};
  return fmt::format("{1:d}{0}{2}{0}{3}{0}{4}{0}{5}", '\0', finding->in_backward, static_cast<int>(finding->cause),
                     finding->op, finding->layer, finding->text);
}

Finding from_fields(const std::string& text, int rank) {
  std::istringstream stream(text);
  std::array<std::string, 5> fields;
  for (std::string& field : fields) std::getline(stream, field, '\0');
  return {fields[2], fields[3], fields[0] == "1", static_cast<Cause>(std::stoi(fields[1])), fields[4], rank};
}

}  // namespace

std::optional<Finding> agree_on_finding(Communicator& ranks, const std::optional<Finding>& own) {
  std::vector<Finding> findings;
  const std::vector<std::string> texts = gather_texts(ranks, "the diagnosis", to_fields(own));
  for (int rank = 0; rank < ranks.size; ++rank) {
    if (!texts[rank].empty()) findings.push_back(from_fields(texts[rank], rank));
  }
  if (findings.empty()) return std::nullopt;
  Finding first = *std::min_element(findings.begin(), findings.end(),
                                    [](const Finding& a, const Finding& b) { return a.in_backward < b.in_backward; });
  const auto others = std::count_if(findings.begin(), findings.end(), [&](const Finding& each) {
    return each.rank != first.rank && each.op == first.op && each.layer == first.layer;
  });
  first.text =
      fmt::format("On rank {}{}: {}", first.rank, others > 0 ? fmt::format(" and {} more", others) : "", first.text);
  return first;
}

Diagnosis::Diagnosis(const std::vector<NamedTensor>& state) {
  for (const auto& [name, tensor] : state) state_names_[TensorImpl::of(tensor).storage] = name;
}

void Diagnosis::set_checking(bool checking) {
  const std::scoped_lock lock(mutex_);
  checked_thread_ = checking ? &Context::current() : nullptr;
}

void Diagnosis::after_launch(const LaunchRecord& record, const std::vector<Declared>& declared) {
  const std::scoped_lock lock(mutex_);
  if (checked_thread_ != &Context::current()) return;
  std::optional<std::size_t> origin;
  for (const Declared& each : declared) {
    if (each.access != Access::Write || !is_floating(each.tensor.dtype())) continue;
    const Measurement output = measure(each.tensor);
    if (output.not_finite == 0) continue;
    if (!origin) origin = explain(record, declared, each.tensor.dtype(), output);
    origins_[each.storage] = *origin;
  }
  follow_branches(record, declared, !origin);
}

void Diagnosis::follow_branches(const LaunchRecord& record, const std::vector<Declared>& declared, bool is_finite) {
  const auto written = std::ranges::find(declared, Access::Write, &Declared::access);
  if (written == declared.end()) return;
  const auto is_masked = [&](const Declared& each) {
    return masked_gradients_.contains(each.storage) && each.tensor.shape() == written->tensor.shape();
  };
  if (record.in_backward && (record.name == "where" || std::ranges::any_of(declared, is_masked))) {
    masked_gradients_.insert(written->storage);
    // A zero gradient times an infinite derivative, as of sqrt at 0.
    Finding* finding = is_finite ? nullptr : &findings_[origins_[written->storage]];
    if (finding != nullptr && finding->op == record.name && finding->cause == Cause::Arithmetic)
      finding->is_in_unused_branch = true;
  } else if (record.name == "where" && is_finite) {
    for (const Declared& each : declared) {
      const auto origin = origins_.find(each.storage);
      if (origin != origins_.end()) findings_[origin->second].is_in_unused_branch = true;
    }
  }
}

std::size_t Diagnosis::explain(const LaunchRecord& record, const std::vector<Declared>& declared, DType dtype,
                               const Measurement& output) {
  const bool overflowed = dtype == DType::Float16 && output.infinite > 0;
  const Cause own_cause = comes_from_mask(record, output) ? Cause::Mask
                          : overflowed                    ? Cause::Overflow
                                                          : Cause::Arithmetic;
  Finding finding{record.name, record.layer, record.in_backward, record.collective ? Cause::OtherRank : own_cause, {}};
  std::string state_name;
  ValueRange inputs;
  // The likeliest culprit is a NaN, then an infinity that this step computed, and last one that may be a mask's. Among
  // equals, a later finding is likelier than an earlier one.
  std::optional<std::pair<int, std::size_t>> culprit;
  for (const Declared& each : declared) {
    const auto known = origins_.find(each.storage);
    // A launch may also read what it writes.
    if (!is_floating(each.tensor.dtype()) || (each.access == Access::Write && known == origins_.end())) continue;
    const Measurement input = measure(each.tensor);
    merge(inputs, input);
    if (input.not_finite == 0) continue;
    const Cause source = known != origins_.end() ? findings_[known->second].cause : Cause::Data;
    const bool is_computed = source == Cause::Overflow || source == Cause::Arithmetic;
    const std::pair rank{input.not_finite > input.infinite ? 2
                         : is_computed                     ? 1
                                                           : 0,
                         known != origins_.end() ? known->second : findings_.size()};
    if (culprit && rank < *culprit) continue;
    culprit = rank;
    const auto state = state_names_.find(each.storage);
    finding.cause = state != state_names_.end() ? Cause::State : Cause::Data;
    if (state != state_names_.end()) state_name = state->second;
  }
  if (culprit && culprit->second < findings_.size()) return culprit->second;
  finding.text = describe(finding, state_name, dtype, output, inputs);
  findings_.push_back(std::move(finding));
  return findings_.size() - 1;
}

void Diagnosis::suspect(const Tensor& tensor, bool is_loss) {
  if (!tensor.defined()) return;
  const std::scoped_lock lock(mutex_);
  const auto origin = origins_.find(TensorImpl::of(tensor).storage);
  const ScopedValue<Observer*> unobserved(active(), nullptr);
  if (origin == origins_.end() || measure(tensor).not_finite == 0) return;
  verdict_ = lesser(origin->second, verdict_.value_or(SIZE_MAX));
  has_bad_loss_ |= is_loss;
}

std::optional<Finding> Diagnosis::verdict() const {
  const std::scoped_lock lock(mutex_);
  if (!verdict_) return std::nullopt;
  Finding finding = findings_[*verdict_];
  if (finding.is_in_unused_branch && !has_bad_loss_) {
    finding.in_backward = true;
    finding.text = fmt::format(
        "The backward pass is at fault: the loss is finite, but the gradient of the branch not taken by where() is "
        "not. "
        "It comes from {} {}, and zero times NaN or infinity is NaN. Make that op's input safe first, as in "
        "where(x > 0, sqrt(where(x > 0, x, 1)), 0)",
        finding.op, finding.layer.empty() ? "outside the layers" : "in layer " + finding.layer);
  }
  return finding;
}

void Diagnosis::on_out_of_memory() {
  const std::scoped_lock lock(mutex_);
  if (findings_.empty()) {
    fail("Amp::step",
         "many steps in a row were not finite, and checking one op by op needs more memory than is left. "
         "Try again with a smaller batch");
  }
  const Finding& first = findings_.front();
  throw NotFinite("Amp::step: many steps in a row were skipped. " + first.text, first.op, first.layer,
                  first.in_backward, joined_rank());
}

}  // namespace halftone::detail
