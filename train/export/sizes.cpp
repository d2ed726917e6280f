#include "train/export/sizes.h"

#include <algorithm>

namespace halftone::train::onnx {
namespace {

using std::int64_t;

/// The largest stride, patch or window by which a model is expected to divide a size.
constexpr int64_t kLargestDivisor = 128;

/// a * x + b
struct Line {
  int64_t a;
  int64_t b;

  Value of(const Value& x) const { return x * static_cast<double>(a) + static_cast<double>(b); }
};

/// The whole a and b, if there are any, for which series[i] = a * term(i) + b in every trace.
template <class Term>
std::optional<Line> fit(const Series& series, const Term& term) {
  std::size_t other = 1;
  while (other < series.size() && series[other] == series[0]) ++other;
  const int64_t run = term(other) - term(0);
  const int64_t rise = series[other] - series[0];
  if (run == 0 || rise % run != 0) return {};
  const Line line{rise / run, series[0] - rise / run * term(0)};
  for (std::size_t i = 1; i < series.size(); ++i) {
    if (series[i] != line.a * term(i) + line.b) return {};
  }
  return line;
}

struct Binary {
  int64_t (*of_numbers)(int64_t, int64_t);
  Value (*of_values)(const Value&, const Value&);
};

// Division rounds toward zero on both sides.
constexpr Binary kBinaries[] = {
    {[](int64_t x, int64_t y) { return x * y; }, [](const Value& x, const Value& y) { return x * y; }},
    {[](int64_t x, int64_t y) { return x - y; }, [](const Value& x, const Value& y) { return x - y; }},
    {[](int64_t x, int64_t y) { return x + y; }, [](const Value& x, const Value& y) { return x + y; }},
    {[](int64_t x, int64_t y) { return (x - y) / 2; }, [](const Value& x, const Value& y) { return (x - y) / 2; }},
    {[](int64_t x, int64_t y) { return x - y - (x - y) / 2; },
     [](const Value& x, const Value& y) { return x - y - (x - y) / 2; }},
    {[](int64_t x, int64_t y) { return y != 0 ? x / y : -1; }, [](const Value& x, const Value& y) { return x / y; }},
    {[](int64_t x, int64_t y) { return std::min(x, y); },
     [](const Value& x, const Value& y) {
       return node("Min", {x, y});
     }},
    {[](int64_t x, int64_t y) { return std::max(x, y); },
     [](const Value& x, const Value& y) {
       return node("Max", {x, y});
     }}};

}  // namespace

bool is_constant(const Series& series) { return std::ranges::count(series, series.front()) == std::ssize(series); }

void Sizes::note_dimension(const Series& series, const Value& tensor, int64_t dim) {
  if (!is_constant(series) && places_.emplace(series, known_.size()).second) known_.push_back({series, tensor, dim});
}

Value Sizes::value_of(std::size_t known) {
  Known& entry = known_[known];
  if (!entry.value.defined()) entry.value = size_of(entry.tensor, entry.dim);
  return entry.value;
}

Value Sizes::explain(const Series& series) {
  if (is_constant(series)) return graph_.list({series.front()});
  if (const auto place = places_.find(series); place != places_.end()) return value_of(place->second);
  Value value;
  for (std::size_t x = 0; x < known_.size() && !value.defined(); ++x) {
    if (const auto line = fit(series, [&](std::size_t i) { return known_[x].series[i]; }))
      value = line->of(value_of(x));
  }
  // The smaller families of formulas come first, since they are the less likely to fit by chance.
  for (const auto search : {&Sizes::by_pairs, &Sizes::by_division, &Sizes::by_three_factors}) {
    if (!value.defined()) value = (this->*search)(series);
  }
  if (!value.defined()) return {};
  places_[series] = known_.size();
  known_.push_back({.series = series, .value = value});
  return value;
}

Value Sizes::by_pairs(const Series& series) {
  for (const Binary& binary : kBinaries) {
    for (std::size_t x = 0; x < known_.size(); ++x) {
      for (std::size_t y = 0; y < known_.size(); ++y) {
        const auto term = [&](std::size_t i) { return binary.of_numbers(known_[x].series[i], known_[y].series[i]); };
        if (const auto line = fit(series, term)) return line->of(binary.of_values(value_of(x), value_of(y)));
      }
    }
  }
  return {};
}

Value Sizes::by_division(const Series& series) {
  for (int64_t divisor = 2; divisor <= kLargestDivisor; ++divisor) {
    for (std::size_t x = 0; x < known_.size(); ++x) {
      // Rounding down, up, and then every other way.
      for (int64_t turn = 0; turn < divisor; ++turn) {
        const int64_t shift = (divisor - turn) % divisor;
        const auto shifted = [&](std::size_t i) { return known_[x].series[i] + shift; };
        const auto input = [&] { return value_of(x) + static_cast<double>(shift); };
        if (const auto line = fit(series, [&](std::size_t i) { return shifted(i) / divisor; }))
          return line->of(input() / static_cast<double>(divisor));
        if (const auto line = fit(series, [&](std::size_t i) { return shifted(i) % divisor; }))
          return line->of(node("Mod", {input(), graph_.list({divisor})}));
      }
    }
  }
  return {};
}

Value Sizes::by_three_factors(const Series& series) {
  std::vector<std::size_t> dimensions;
  for (std::size_t x = 0; x < known_.size(); ++x) {
    // The products of larger ones could overflow.
    if (known_[x].tensor.defined() && std::ranges::max(known_[x].series) < 1 << 20) dimensions.push_back(x);
  }
  for (const std::size_t x : dimensions) {
    for (const std::size_t y : dimensions) {
      for (const std::size_t z : dimensions) {
        const auto term = [&](std::size_t i) {
          return known_[x].series[i] * known_[y].series[i] * known_[z].series[i];
        };
        if (const auto line = fit(series, term)) return line->of(value_of(x) * value_of(y) * value_of(z));
      }
    }
  }
  return {};
}

}  // namespace halftone::train::onnx
