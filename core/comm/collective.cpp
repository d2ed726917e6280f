#include "core/comm/collective.h"

#include <halftone/core/ops.h>

#include <algorithm>
#include <numeric>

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
                       const Tensor& output, int root = 0, std::uint64_t siblings = 0) {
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
  call->siblings = siblings;

  LaunchBuilder builder(name);
  builder.record().collective = call;
  if (!input.is_same(output)) builder.declare(input, Access::Read);
  builder.declare(output, Access::Write);
  builder.submit(launch_function_of(call));
}

}  // namespace

int64_t Collective::last_count() const { return count - std::reduce(earlier_counts.begin(), earlier_counts.end()); }

std::function<void(const Binding&)> launch_function_of(std::shared_ptr<const Collective> call) {
  return [call = std::move(call)](const Binding& binding) {
    std::vector<Message> messages(call->earlier_counts.size() + 1);
    const std::size_t each = binding.pointers.size() / messages.size();
    for (std::size_t i = 0; i < messages.size(); ++i) {
      const std::span pointers = binding.pointers.subspan(i * each, each);
      messages[i] = {pointers.front(), pointers.back(),
                     i + 1 < messages.size() ? call->earlier_counts[i] : call->last_count()};
    }
    call->ranks->run(*call, messages, binding.stream);
  };
}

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

Tensor sum_over(Communicator& ranks, std::string_view purpose, const Tensor& part, std::uint64_t siblings) {
  Tensor total = new_like(part, part.dtype());
  launch_collective(ranks, Exchange::Sum, purpose, part, total, 0, siblings);
  return total;
}

Tensor gather_over(Communicator& ranks, std::string_view purpose, const Tensor& part, std::uint64_t siblings) {
  Tensor all = new_contiguous({ranks.size, part.numel()}, part.dtype(), part.device());
  launch_collective(ranks, Exchange::Gather, purpose, part, all, 0, siblings);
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
