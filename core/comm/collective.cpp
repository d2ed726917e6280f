#include "core/comm/collective.h"

#include <halftone/core/ops.h>

#include <algorithm>

#include "core/base/check.h"
#include "core/launch/launch_record.h"
#include "core/ops/copy.h"
#include "core/tensor/layout.h"
#include "core/tensor/tensor_impl.h"

namespace halftone::detail {
namespace {

const char* collective_name(Exchange exchange) {
  switch (exchange) {
    case Exchange::Sum: return "all_reduce";
    case Exchange::Gather: return "all_gather";
    case Exchange::Broadcast: return "broadcast";
  }
  __builtin_unreachable();
}

void launch_collective(Communicator& ranks, Exchange exchange, std::string_view purpose, const Tensor& input,
                       const Tensor& output, int root = 0) {
  const char* name = collective_name(exchange);
  if (input.device() != ranks.device) {
    fail(name, "{} is on {}, but this job's ranks work on {}", text_of(input), name_of(input.device()),
         name_of(ranks.device));
  }
  std::string text = fmt::format("{} of {} {}", name, input.numel(), name_of(input.dtype()));
  if (exchange == Exchange::Broadcast) text += fmt::format(" from rank {}", root);
  if (!purpose.empty()) text += fmt::format(" ({})", purpose);
  if (!current_layer().empty()) text += " in layer " + current_layer();
  const auto call = std::make_shared<Collective>(
      Collective{&ranks, exchange, input.dtype(), input.numel(), root, text, agenda_of(text)});

  LaunchBuilder builder(name);
  builder.record().collective = call;
  if (!input.is_same(output)) builder.declare(input, Access::Read);
  builder.declare(output, Access::Write);
  builder.submit([call](const Binding& binding) {
    call->ranks->run(*call, binding.pointers.front(), binding.pointers.back(), binding.stream);
  });
}

}  // namespace

Atomic<Communicator*>& world() {
  static Atomic<Communicator*> all;
  return all;
}

Agenda agenda_of(std::string_view text, std::uint64_t hash) {
  for (const unsigned char letter : text) hash = (hash ^ letter) * 0x100000001B3;
  return {hash, std::string(text)};
}

void sum_over(Communicator& ranks, std::string_view purpose, const Tensor& part, const Tensor& total) {
  launch_collective(ranks, Exchange::Sum, purpose, part, total);
}

Tensor sum_over(Communicator& ranks, std::string_view purpose, const Tensor& part) {
  Tensor total = new_like(part, part.dtype());
  sum_over(ranks, purpose, part, total);
  return total;
}

Tensor gather_over(Communicator& ranks, std::string_view purpose, const Tensor& part) {
  Tensor all = new_contiguous({ranks.size, part.numel()}, part.dtype(), part.device());
  launch_collective(ranks, Exchange::Gather, purpose, part, all);
  return all;
}

void broadcast_over(Communicator& ranks, std::string_view purpose, const Tensor& tensor, int root) {
  launch_collective(ranks, Exchange::Broadcast, purpose, tensor, tensor, root);
}

std::vector<std::string> gather_texts(Communicator& ranks, std::string_view purpose, const std::string& text) {
  const Tensor own_length = tensor({std::ssize(text)}, {.device = ranks.device});
  const std::vector<int64_t> lengths = gather_over(ranks, purpose, own_length).to_vector<int64_t>();
  const int64_t longest = *std::max_element(lengths.begin(), lengths.end());
  std::string padded = text;
  padded.resize(longest);
  std::string all(longest * ranks.size, 0);
  read_to_host(gather_over(ranks, purpose, device_bytes(padded.data(), longest, ranks.device)), DType::UInt8,
               all.data());
  std::vector<std::string> texts;
  for (const int64_t length : lengths) texts.push_back(all.substr(texts.size() * longest, length));
  return texts;
}

}  // namespace halftone::detail
