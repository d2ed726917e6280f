// einsum as a chain of batched matrix products, from left to right.
#include <halftone/core/ops.h>

#include <algorithm>
#include <map>

#include "core/base/check.h"
#include "core/tensor/tensor_impl.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

/// A label for each dimension. Those under an ellipsis are digits, counted down to '0' at its right end, so that they
/// line up as in broadcasting.
struct Labelled {
  Tensor tensor;
  std::string labels;
};

bool has_label(const std::string& labels, char label) { return labels.find(label) != std::string::npos; }

std::string with_ellipsis_spelt(std::string term, int64_t covered) {
  std::string digits;
  for (int64_t digit = covered - 1; digit >= 0; --digit) digits += static_cast<char>('0' + digit);
  const std::size_t dots = term.find("...");
  return dots == std::string::npos ? term : term.replace(dots, 3, digits);
}

class Einsum {
 public:
  Einsum(const std::string& equation, const std::vector<Tensor>& operands) : equation_(equation) {
    std::string text = equation;
    std::erase(text, ' ');
    const std::size_t arrow = text.find("->");
    const std::string left = text.substr(0, arrow) + ",";
    if (std::ranges::count(left, ',') != std::ssize(operands))
      refuse(fmt::format("it is given {} operands", operands.size()));
    int64_t most_covered = 0;
    std::size_t start = 0;
    for (const Tensor& operand : operands) {
      require_floating("einsum", "operand", operand);
      const std::string term = left.substr(start, left.find(',', start) - start);
      start += term.size() + 1;
      const int64_t covered = greater<int64_t>(operand.dim() - std::ssize(letters_of(term)), 0);
      most_covered = greater(most_covered, covered);
      add_operand({operand, with_ellipsis_spelt(term, covered)});
    }
    std::string output = arrow != std::string::npos ? text.substr(arrow + 2) : "...";
    for (const auto& [label, size] : sizes_) {
      if (arrow == std::string::npos && std::ranges::count(left, label) == 1) output += label;
    }
    for (const char label : letters_of(output)) {
      if (!sizes_.contains(label)) refuse(fmt::format("no operand has the result's label {}", label));
    }
    output_ = with_ellipsis_spelt(output, most_covered);
  }

  Tensor run() const {
    Labelled result = terms_.front();
    for (std::size_t next = 1; next < terms_.size(); ++next) {
      std::string needed = output_;
      for (std::size_t later = next + 1; later < terms_.size(); ++later) needed += terms_[later].labels;
      result =
          product(summed(result, needed + terms_[next].labels), summed(terms_[next], needed + result.labels), needed);
    }
    return arranged(summed(result, output_), {output_}).reshape(shape_of(output_));
  }

 private:
  [[noreturn]] void refuse(const std::string& reason) const { fail("einsum", "\"{}\": {}", equation_, reason); }

  std::string letters_of(const std::string& term) const {
    const std::string letters = with_ellipsis_spelt(term, 0);
    for (const char label : letters) {
      if (std::isalpha(static_cast<unsigned char>(label)) == 0) refuse("labels must be letters, with one ... at most");
      if (std::ranges::count(letters, label) > 1) {
        refuse(fmt::format("{} is twice in one term. Only products are supported, and no diagonal or trace", label));
      }
    }
    return letters;
  }

  void add_operand(const Labelled& term) {
    if (std::ssize(term.labels) != term.tensor.dim()) {
      refuse(fmt::format("term {} does not fit shape {}", terms_.size(), text_of(term.tensor.shape())));
    }
    for (int64_t dim = 0; dim < term.tensor.dim(); ++dim) {
      const int64_t own = term.tensor.size(dim);
      int64_t& size = sizes_.try_emplace(term.labels[dim], own).first->second;
      if (size != own && size != 1 && own != 1) {
        refuse(fmt::format("dimension {} of shape {} does not broadcast with {}", dim, text_of(term.tensor.shape()),
                           size));
      }
      if (size == 1) size = own;
    }
    terms_.push_back(term);
  }

  Shape shape_of(const std::string& labels) const {
    Shape shape;
    for (const char label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  /// Sums over the labels that nothing else uses.
  static Labelled summed(const Labelled& term, const std::string& needed) {
    Labelled kept{term.tensor, ""};
    Shape dims;
    for (int64_t dim = 0; dim < term.tensor.dim(); ++dim) {
      has_label(needed, term.labels[dim]) ? kept.labels.push_back(term.labels[dim]) : dims.push_back(dim);
    }
    if (!dims.empty()) kept.tensor = sum(term.tensor, dims);
    return kept;
  }

  /// With one dimension for each group of labels.
  Tensor arranged(const Labelled& term, const std::vector<std::string>& groups) const {
    Shape order;
    Shape shape;
    for (const std::string& group : groups) {
      for (const char label : group) order.push_back(static_cast<int64_t>(term.labels.find(label)));
      shape.push_back(element_count(shape_of(group)));
    }
    const Shape whole = shape_of(term.labels);
    const Tensor ordered = (term.tensor.shape() == whole ? term.tensor : term.tensor.expand(whole)).permute(order);
    return groups.size() == 1 ? ordered : ordered.reshape(shape);
  }

  Labelled product(const Labelled& a, const Labelled& b, const std::string& needed) const {
    std::string batch;
    std::string rows;
    std::string inner;
    std::string columns;
    for (const char label : a.labels)
      (!has_label(b.labels, label) ? rows : has_label(needed, label) ? batch : inner) += label;
    for (const char label : b.labels) {
      if (!has_label(a.labels, label)) columns += label;
    }
    const std::string labels = batch + rows + columns;
    return {matmul(arranged(a, {batch, rows, inner}), arranged(b, {batch, inner, columns})).reshape(shape_of(labels)),
            labels};
  }

  std::string equation_;
  std::vector<Labelled> terms_;
  std::map<char, int64_t> sizes_;
  std::string output_;
};

}  // namespace

Tensor einsum(const std::string& equation, const std::vector<Tensor>& operands) {
  return Einsum(equation, operands).run();
}

}  // namespace halftone
