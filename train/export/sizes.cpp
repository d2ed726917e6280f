#include "train/export/sizes.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

namespace halftone::train::onnx {
namespace {

using std::int64_t;

/// The largest stride, patch or window by which a model is expected to divide a size.
constexpr int64_t kLargestDivisor = 4096;

/// a * x + b, kept between its bounds.
struct Line {
  int64_t a;
  int64_t b;
  std::optional<int64_t> least{};
  std::optional<int64_t> most{};

  Value of(const Value& x) const {
    Value y = x * static_cast<double>(a) + static_cast<double>(b);
    if (least) y = node("Max", {y, like(y, *least)});
    return most ? node("Min", {y, like(y, *most)}) : y;
  }
};

/// The line, if there is one, that gives the series from term(i) in every trace.
template <class Term>
std::optional<Line> fit(const Wanted& wanted, const Term& term) {
  const Series& series = wanted.series;
  const int64_t run = term(wanted.highest) - term(wanted.lowest);
  const int64_t rise = series[wanted.highest] - series[wanted.lowest];
  if (run == 0 || rise % run != 0) return {};
  Line line{rise / run, 0};
  // In a type that no product overflows.
  const auto scaled = [&](std::size_t i) { return static_cast<long double>(line.a) * term(i); };
  if (std::abs(scaled(wanted.lowest)) > 0x1p53) return {};
  line.b = series[wanted.lowest] - line.a * term(wanted.lowest);
  for (std::size_t i = 0; i < series.size(); ++i) {
    const long double miss = scaled(i) + line.b - series[i];
    if (miss == 0) continue;
    if (miss < 0 ? series[i] >= series[wanted.lowest] : series[i] <= series[wanted.highest]) return {};
    (miss < 0 ? line.least : line.most) = series[i];
  }
  return line;
}

/// The s from 0 to divisor - 1 for which (x + s) / divisor rises by 1 wherever the series changes by `unit`.
std::optional<int64_t> shift_for(const Wanted& wanted, const Series& x, int64_t unit, int64_t divisor) {
  int64_t from = INT64_MIN;
  int64_t to = INT64_MAX;
  for (const std::size_t i : wanted.exact) {
    const int64_t start = (wanted.series[i] - wanted.series[wanted.lowest]) / unit * divisor - x[i];
    from = std::max(from, start);
    to = std::min(to, start + divisor - 1);
    if (from > to) return {};
  }
  return (from % divisor + divisor) % divisor;
}

struct Binary {
  int64_t (*of_numbers)(int64_t, int64_t);
  Value (*of_values)(const Value&, const Value&);
};

// Division rounds toward zero on both sides.
constexpr Binary kBinaries[] = {
    {[](int64_t x, int64_t y) { return __builtin_mul_overflow(x, y, &x) || std::abs(x) > int64_t{1} << 60 ? -1 : x; },
     [](const Value& x, const Value& y) { return x * y; }},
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

Wanted::Wanted(const Series& all, bool is_clamped) : series(all) {
  const auto [least, most] = std::ranges::minmax(series);
  std::set<int64_t> values;
  for (std::size_t i = 0; i < series.size(); ++i) {
    if (is_clamped && (series[i] == least || series[i] == most)) continue;
    if (exact.empty() || series[i] < series[lowest]) lowest = i;
    if (exact.empty() || series[i] > series[highest]) highest = i;
    exact.push_back(i);
    values.insert(series[i]);
    unit = std::gcd(unit, series[i] - series[exact.front()]);
  }
  // Some line goes through any two values.
  if (is_clamped && values.size() < 3) exact.clear();
}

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
  for (const bool is_clamped : {false, true}) {
    const Wanted wanted(series, is_clamped);
    // The smaller families of formulas come first, since they are the less likely to fit by chance.
    for (const auto search :
         {&Sizes::by_one, &Sizes::by_pairs, &Sizes::by_quotient, &Sizes::by_remainder, &Sizes::by_three_factors}) {
      if (!value.defined() && !wanted.exact.empty()) value = (this->*search)(wanted);
    }
  }
  if (!value.defined()) return {};
  places_[series] = known_.size();
  known_.push_back({.series = series, .value = value});
  return value;
}

Value Sizes::by_one(const Wanted& wanted) {
  for (std::size_t x = 0; x < known_.size(); ++x) {
    if (const auto line = fit(wanted, [&](std::size_t i) { return known_[x].series[i]; })) return line->of(value_of(x));
  }
  return {};
}

Value Sizes::by_pairs(const Wanted& wanted) {
  for (const Binary& binary : kBinaries) {
    for (std::size_t x = 0; x < known_.size(); ++x) {
      for (std::size_t y = 0; y < known_.size(); ++y) {
        const auto term = [&](std::size_t i) { return binary.of_numbers(known_[x].series[i], known_[y].series[i]); };
        if (const auto line = fit(wanted, term)) return line->of(binary.of_values(value_of(x), value_of(y)));
      }
    }
  }
  return {};
}

Value Sizes::by_quotient(const Wanted& wanted) {
  const int64_t steps = (wanted.series[wanted.highest] - wanted.series[wanted.lowest]) / wanted.unit;
  for (std::size_t x = 0; x < known_.size(); ++x) {
    const Series& sizes = known_[x].series;
    const int64_t run = sizes[wanted.highest] - sizes[wanted.lowest];
    const int64_t most = steps > 1 ? std::min(std::abs(run) / (steps - 1), kLargestDivisor) : kLargestDivisor;
    for (int64_t divisor = std::max<int64_t>(std::abs(run) / (steps + 1), 2); divisor <= most; ++divisor) {
      const auto shift = shift_for(wanted, sizes, run > 0 ? wanted.unit : -wanted.unit, divisor);
      if (!shift) continue;
      if (const auto line = fit(wanted, [&](std::size_t i) { return (sizes[i] + *shift) / divisor; }))
        return line->of((value_of(x) + static_cast<double>(*shift)) / static_cast<double>(divisor));
    }
  }
  return {};
}

// Only if the series has both the smallest and the largest remainder is it known where it wraps.
Value Sizes::by_remainder(const Wanted& wanted) {
  const int64_t divisor = (wanted.series[wanted.highest] - wanted.series[wanted.lowest]) / wanted.unit + 1;
  for (std::size_t x = 0; x < known_.size() && divisor <= kLargestDivisor; ++x) {
    const Series& sizes = known_[x].series;
    for (const std::size_t at_zero : {wanted.lowest, wanted.highest}) {
      const int64_t shift = divisor - sizes[at_zero] % divisor;
      if (const auto line = fit(wanted, [&](std::size_t i) { return (sizes[i] + shift) % divisor; }))
        return line->of(node("Mod", {value_of(x) + static_cast<double>(shift), graph_.list({divisor})}));
    }
  }
  return {};
}

Value Sizes::by_three_factors(const Wanted& wanted) {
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
        if (const auto line = fit(wanted, term)) return line->of(value_of(x) * value_of(y) * value_of(z));
      }
    }
  }
  return {};
}

}  // namespace halftone::train::onnx
