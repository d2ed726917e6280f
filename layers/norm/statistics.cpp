#include "layers/norm/statistics.h"

#include "core/base/check.h"
#include "core/launch/recorder.h"
#include "core/ops/concatenation.h"
#include "core/ops/copy.h"
#include "layers/chain/calls.h"
#include "layers/chain/finish.h"

namespace halftone::detail {
namespace {

Tensor new_table(int64_t channels, Device device) {
  return new_contiguous({channels, sizeof(Moments) / sizeof(float)}, DType::Float32, device);
}

/// Grows the buffer that a series of concatenations shares (DenseNet's). The capacity doubles, as a vector's does, so
/// all its buffers add up to a few times the last result.
void make_room(JoinedSeries& series, const Tensor& x) {
  if (series.buffer.defined() && series.buffer.size(1) >= x.size(1)) return;
  Shape shape = x.shape();
  shape[1] *= series.buffer.defined() ? 2 : 1;
  const Tensor buffer = new_channels_last(shape, x.dtype(), x.device());
  TensorImpl::of(buffer).storage->is_append_only = true;
  const Tensor moments = new_table(shape[1], x.device());
  if (const int64_t kept = series.stored_channels; kept > 0) {
    Chain plain;
    plain.source = series.buffer.slice(1, 0, kept);
    ForwardCall move = forward_call(plain, buffer.slice(1, 0, kept));
    run_alone(move);
  }
  if (const int64_t kept = series.measured_channels; kept > 0) {
    copy_into(moments.slice(0, 0, kept), series.moments.slice(0, 0, kept));
  }
  may_outlive_step(buffer);
  may_outlive_step(moments);
  series.buffer = buffer;
  series.moments = moments;
}

/// Copies the parts that the buffer lacks into it and, if `measures`, takes their moments in the same pass.
Measurements bring_up_to_date(JoinedSeries& series, const std::vector<Tensor>& parts, bool measures) {
  Measurements measured{series.moments, series.measured_channels, {}};
  int64_t end = 0;
  for (const Tensor& part : parts) {
    const int64_t first = std::exchange(end, end + part.size(1));
    if (end <= (measures ? series.measured_channels : series.stored_channels)) continue;
    const int64_t rows = part.numel() / part.size(1);
    if (measured.partials.defined()) merge_moments(measured, static_cast<float>(rows));
    StatisticsCall call{{measures ? "join_statistics" : "join", {}, as_rows(part, part.dtype()), true, measures, {}}};
    if (end > series.stored_channels) call.copy = series.buffer.slice(1, first, end);
    run_pass(call);
    measured = {series.moments, first, call.partials};
  }
  series.stored_channels = greater(series.stored_channels, end);
  if (measures) series.measured_channels = greater(series.measured_channels, end);
  measured.known_channels = lesser(measured.known_channels, end);
  return measured;
}

}  // namespace

Measurements measure(const Chain& chain) {
  StatisticsCall call{{"norm_statistics", chain, chain.source, true, true, {}}};
  call.chain.source = {};
  run_pass(call);
  return {{}, 0, call.partials};
}

Tensor merge_moments(const Measurements& measured, float rows) {
  const Tensor& partials = measured.partials;
  if (!partials.defined()) return measured.table.slice(0, 0, measured.known_channels);
  const int64_t channels = measured.known_channels + partials.size(0);
  const Tensor table = measured.table.defined() ? measured.table : new_table(channels, partials.device());
  Launch<MergeMoments> launch("merge_moments", {partials.size(0), partials.size(1), rows});
  launch.read(launch->moments, partials);
  launch.write(launch->merged, table.slice(0, measured.known_channels, channels));
  launch.run();
  return table.slice(0, 0, channels);
}

std::optional<JoinedInput> take_joined(const Tensor& x, bool measures) {
  const auto pending = own_concatenation(x);
  const auto has_whole_packs = [](const Tensor& part) { return part.size(1) % kPack == 0; };
  if (!pending || !std::all_of(pending->parts.begin(), pending->parts.end(), has_whole_packs) ||
      2 * x.numel() / kPack > kMostPacks) {
    return std::nullopt;
  }
  JoinedSeries& series = *pending->series;
  Measurements measured;
  {
    const NoGrad no_grad;
    make_room(series, x);
    measured = bring_up_to_date(series, pending->parts, measures);
  }
  return JoinedInput{with_backward("cat", series.buffer.slice(1, 0, x.size(1)), {x}, {},
                                   [](const Backward& context) { return std::vector{context.grad}; }),
                     measured};
}

}  // namespace halftone::detail
