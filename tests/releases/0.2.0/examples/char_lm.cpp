// A character-level language model. It trains on a text file, with backpropagation truncated to windows between which
// the LSTM's state is carried, and then writes some text of its own.
//
//     char_lm TEXT_FILE [STEPS [HIDDEN_SIZE]]
#include <halftone/halftone.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>

namespace ht = halftone;
using std::int64_t;

namespace {

constexpr int64_t kWindow = 64;
constexpr int64_t kMostStreams = 64;
constexpr int64_t kSampleLength = 400;
constexpr double kTemperature = 0.7;

/// The bytes of the UTF-8 character that `text` starts with; 0 if it starts with none.
std::size_t character_length(std::string_view text) {
  const auto byte = [&](std::size_t i) { return i < text.size() ? static_cast<unsigned char>(text[i]) : 0; };
  if (byte(0) < 0x80) return 1;
  if (byte(0) < 0xC2 || byte(0) > 0xF4) return 0;
  const std::size_t length = byte(0) < 0xE0 ? 2 : byte(0) < 0xF0 ? 3 : 4;
  for (std::size_t i = 1; i < length; ++i) {
    if (byte(i) < 0x80 || byte(i) > 0xBF) return 0;
  }
  // Longer forms than needed, surrogates, and what lies past Unicode's end.
  const int start = byte(0) << 8 | byte(1);
  const bool is_barred = (start >= 0xE080 && start < 0xE0A0) || (start >= 0xEDA0 && start < 0xEE00) ||
                         (start >= 0xF080 && start < 0xF090) || start >= 0xF490;
  return is_barred ? 0 : length;
}

struct Text {
  std::vector<std::string> alphabet;
  std::vector<int64_t> tokens;  ///< Places in the alphabet.
};

Text read_text(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file || std::filesystem::is_directory(path)) throw ht::Error(path + ": is not a file that can be read");
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  if (bytes.find('\0') != std::string::npos) {
    throw ht::Error(path + ": has a zero byte, as UTF-16 and binary files do. Save it as UTF-8");
  }
  std::string_view rest = bytes;
  if (rest.starts_with("\xEF\xBB\xBF")) rest.remove_prefix(3);

  Text text;
  std::map<std::string_view, int64_t> places;
  int64_t invalid = 0;
  while (!rest.empty()) {
    if (rest.starts_with("\r\n")) rest.remove_prefix(1);
    const std::size_t length = character_length(rest);
    const std::string_view character = length == 0 ? "\xEF\xBF\xBD" : rest[0] == '\r' ? "\n" : rest.substr(0, length);
    const auto [entry, is_new] = places.emplace(character, std::ssize(places));
    if (is_new) text.alphabet.emplace_back(character);
    text.tokens.push_back(entry->second);
    invalid += length == 0 ? 1 : 0;
    rest.remove_prefix(std::max<std::size_t>(length, 1));
  }
  if (invalid > 0) std::cerr << path << ": " << invalid << " byte(s) are not UTF-8, and are read as U+FFFD\n";
  if (std::ssize(text.tokens) <= kWindow) {
    throw ht::Error(path + ": has " + std::to_string(text.tokens.size()) + " characters, and training needs at least " +
                    std::to_string(kWindow + 1));
  }
  return text;
}

class LanguageModel : public ht::Module {
 public:
  static constexpr int64_t kLayers = 2;

  LanguageModel(int64_t characters, int64_t hidden)
      : embed_(add("embed", ht::Embedding(characters, 64))),
        lstm_(add("lstm", ht::LSTM(64, hidden, {.num_layers = kLayers, .dropout = 0.1}))),
        head_(add("head", ht::Linear(hidden, characters))) {}

  /// For tokens [steps, streams], the logits [steps * streams, characters] of those that follow. Moves `state` on.
  ht::Tensor operator()(const ht::Tensor& tokens, ht::LSTMState& state) {
    const Scope scope(*this);
    const ht::LSTMResult result = lstm_(embed_(tokens), state);
    state = result.state.detach();
    return head_(result.output.flatten(0, 1));
  }

 private:
  ht::Embedding& embed_;
  ht::LSTM& lstm_;
  ht::Linear& head_;
};

void train(LanguageModel& model, const Text& text, int64_t steps, int64_t hidden) {
  // The text is cut into streams that are read side by side, a window at a time.
  const int64_t pairs = std::ssize(text.tokens) - 1;
  const int64_t streams = std::clamp<int64_t>(pairs / (8 * kWindow), 1, kMostStreams);
  const int64_t length = pairs / streams;
  const ht::Tensor tokens = ht::tensor(text.tokens);
  const auto in_streams = [&](int64_t first) {
    return tokens.slice(0, first, first + streams * length).reshape({streams, length}).transpose(0, 1).contiguous();
  };
  const ht::Tensor inputs = in_streams(0);
  const ht::Tensor targets = in_streams(1);

  ht::Adam adam(model.parameters(), {.lr = 1e-2});
  adam.set_schedule(ht::Schedule::linear(steps, steps / 10));
  adam.set_max_grad_norm(1);
  ht::Amp amp(model, adam, ht::default_device() == ht::Device::CUDA ? ht::Level::O2 : ht::Level::O0);

  // A replay reads and writes the same tensors, so the state is carried in place.
  const ht::Shape shape{LanguageModel::kLayers, streams, hidden};
  const ht::LSTMState carried{ht::zeros(shape), ht::zeros(shape)};
  auto step = ht::capture([&](const ht::Tensor& window, const ht::Tensor& next) {
    ht::LSTMState state = carried;
    ht::Tensor loss = ht::cross_entropy(model(window, state), next.flatten());
    amp.backward(loss);
    amp.step();
    carried.hidden.copy_(state.hidden);
    carried.cell.copy_(state.cell);
    return loss;
  });

  for (int64_t done = 1; done <= steps; ++done) {
    const int64_t first = (done - 1) % (length / kWindow) * kWindow;
    if (first == 0) {
      carried.hidden.fill_(0);
      carried.cell.fill_(0);
    }
    const ht::Tensor loss = step(inputs.slice(0, first, first + kWindow), targets.slice(0, first, first + kWindow));
    if (done % 100 == 0 || done == steps) std::cerr << "step " << done << "  loss " << loss.item() << '\n';
  }
}

std::string sample(LanguageModel& model, const Text& text) {
  const ht::NoGrad no_grad;
  model.eval();
  ht::LSTMState state;
  std::vector<ht::Tensor> written{ht::tensor({text.tokens.front()})};
  while (std::ssize(written) < kSampleLength) {
    const ht::Tensor logits = model(written.back().unsqueeze(0), state);
    // The largest logit after adding Gumbel noise is a draw from their softmax.
    written.push_back(argmax(logits / kTemperature - log(-log(ht::rand(logits.shape()))), 1));
  }
  std::string result;
  for (const int64_t token : cat(written).to_vector<int64_t>()) result += text.alphabet[token];
  return result;
}

int64_t positive_number(const std::string& word) {
  int64_t number = 0;
  const char* end = word.data() + word.size();
  if (std::from_chars(word.data(), end, number).ptr != end || number < 1) {
    throw ht::Error(word + ": is not a positive whole number");
  }
  return number;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2 || argc > 4) throw ht::Error("usage: char_lm TEXT_FILE [STEPS [HIDDEN_SIZE]]");
  const int64_t steps = argc > 2 ? positive_number(argv[2]) : 2000;
  const int64_t hidden = argc > 3 ? positive_number(argv[3]) : 256;
  const Text text = read_text(argv[1]);
  std::cerr << text.tokens.size() << " characters, " << text.alphabet.size() << " different\n";
  LanguageModel model(std::ssize(text.alphabet), hidden);
  train(model, text, steps, hidden);
  std::cout << sample(model, text) << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
