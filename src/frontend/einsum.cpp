#include "frontend/einsum.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "frontend/einsum/order.h"
#include "frontend/einsum/subscripts.h"
#include "frontend/language/numbers.h"

namespace warploom {
namespace {

using frontend::Label;
using frontend::Labels;

/// As `numpy.result_type`, rounded up to a type that the language has.
Type promote(Type a, Type b) {
  const auto [low, high] = std::minmax(a, b);
  if (low == high || low == Type::boolean) return high;
  if (!is_float(high)) {
    if (is_unsigned(low) == is_unsigned(high)) return high;
    const auto [whole, natural] = is_unsigned(low) ? std::pair(high, low) : std::pair(low, high);
    if (natural == Type::u64) return Type::f64;
    return std::max(whole, natural == Type::u8 ? Type::i16 : natural == Type::u16 ? Type::i32 : Type::i64);
  }
  if (!is_float(low))
    return std::max(high, bytes_of(low) == 1 ? Type::f16 : bytes_of(low) == 2 ? Type::f32 : Type::f64);
  return bytes_of(low) == bytes_of(high) ? wide(high) : high;
}

/// `f8` is too coarse to hold a sum.
Type fit_for_sums(Type type) { return is_float(type) && bytes_of(type) == 1 ? Type::bf16 : type; }

std::string size_name(Label label) {
  if (label == frontend::broadcast) return "1";
  if (label >= frontend::first_ellipsis_axis) return fmt::format("dots{}", label - frontend::first_ellipsis_axis);
  return label == 'y' ? "y_" : fmt::format("{:c}", label);
}

std::string index_name(Label label) {
  if (label == frontend::broadcast) return "0";
  if (label >= frontend::first_ellipsis_axis) return fmt::format("d{}", label - frontend::first_ellipsis_axis);
  return fmt::format("{0:c}{0:c}", label);
}

std::string listed(const std::vector<Label>& labels, std::string (*name)(Label)) {
  std::vector<std::string> names(labels.size());
  std::ranges::transform(labels, names.begin(), name);
  return fmt::format("{}", fmt::join(names, ", "));
}

Labels set_of(const std::vector<Label>& labels) {
  Labels set;
  for (const Label label : labels) {
    if (label != frontend::broadcast) set.set(static_cast<std::size_t>(label));
  }
  return set;
}

/// An operand or an intermediate result.
struct Factor {
  std::string name;
  Type type;
  std::vector<Label> labels;
  std::optional<std::string> definition;  ///< Of an intermediate result that is not yet written.
  std::optional<Type> cast;               ///< What each read of it is converted to.
  bool complex = false;
};

/// Whether matrix units can multiply the two: a label is summed, and each side keeps one that the other lacks.
bool is_matrix_product(const Labels& a, const Labels& b, const Labels& kept) {
  return (a & b & ~kept).any() && (a & ~b & kept).any() && (b & ~a & kept).any();
}

/// The factors' labels that are in `wanted`, each once, in order of appearance.
std::vector<Label> labels_among(const std::vector<Factor>& factors, Labels wanted) {
  std::vector<Label> result;
  for (const Factor& factor : factors) {
    for (const Label label : factor.labels) {
      if ((set_of({label}) & wanted).none()) continue;
      result.push_back(label);
      wanted &= ~set_of({label});
    }
  }
  return result;
}

/// Writes the statements, and keeps track of the factors that are still to be multiplied.
class Writer {
 public:
  Writer(std::vector<Factor> operands, std::vector<Label> output, Type working)
      : output_(std::move(output)), working_(working) {
    for (Factor& operand : operands) {
      if (frontend::widened(operand.type) != frontend::widened(working)) operand.cast = working;
      pending_.emplace_back(std::move(operand));
    }
  }

  std::string statements(const frontend::LabelExtents& extents) {
    const Labels summed = needed_besides(std::nullopt) & ~set_of(output_);
    std::vector<Labels> operands;
    for (std::size_t n = 0; n < pending_.size(); ++n) {
      // What only one operand has is summed before any product.
      if (pending_.size() > 1 && (set_of(pending_[n]->labels) & ~needed_besides(n)).any())
        pending_[n] = define({take(n)});
      operands.push_back(set_of(pending_[n]->labels));
    }
    std::vector<Factor> last;
    Labels lengthy;
    for (std::size_t label = 0; label < extents.size(); ++label) lengthy.set(label, extents.at(label) > 1);
    for (const auto& [left, right] : frontend::contraction_order(operands, set_of(output_), extents)) {
      last = {take(left), take(right)};
      const bool on_matrix_units = is_matrix_product(set_of(last[0].labels) & lengthy, set_of(last[1].labels) & lengthy,
                                                     needed_besides(std::nullopt));
      write_definitions(last, on_matrix_units);
      if (pending_.size() + 2 < 2 * operands.size()) pending_.emplace_back(define(last));
    }
    if (last.empty()) last = {take(0)};
    std::string value = contraction(last, set_of(output_));
    // An empty sum stays 0, though what multiplies it may be infinite.
    std::vector<std::string> tests;
    for (std::size_t label = 0; label < extents.size() && is_float(working_) && temporaries_ > 0; ++label) {
      const bool is_last = std::ranges::any_of(last, [&](const Factor& own) { return set_of(own.labels).test(label); });
      if (summed.test(label) && !is_last) tests.push_back(size_name(static_cast<Label>(label)) + " > 0");
    }
    if (!tests.empty()) value += fmt::format(" if {} else 0", fmt::join(tests, " and "));
    return text_ + fmt::format("  y[{}] = {}\n", listed(output_, index_name), value);
  }

 private:
  Factor take(std::size_t n) { return *std::exchange(pending_[n], std::nullopt); }

  Labels needed_besides(std::optional<std::size_t> skipped) const {
    Labels needed = set_of(output_);
    for (std::size_t n = 0; n < pending_.size(); ++n) {
      if (pending_[n] && n != skipped) needed |= set_of(pending_[n]->labels);
    }
    return needed;
  }

  std::string contraction(const std::vector<Factor>& factors, const Labels& kept) const {
    std::vector<std::string> elements;
    for (const Factor& factor : factors) {
      const std::string element = fmt::format("{}[{}]", factor.name, listed(factor.labels, index_name));
      elements.push_back(factor.cast
                             ? fmt::format("{}({})", frontend::element_name({*factor.cast, factor.complex}), element)
                             : element);
    }
    // As in NumPy, a sum of booleans is an `or`.
    const bool logical = working_ == Type::boolean;
    std::string product = fmt::format("{}", fmt::join(elements, logical ? " and " : " * "));
    const std::string summed = listed(labels_among(factors, ~kept), index_name);
    if (summed.empty()) return product;
    return logical ? fmt::format("max({} for {}) > 0", product, summed)
                   : fmt::format("sum({} for {})", product, summed);
  }

  /// Contracts factors that have been taken into a temporary.
  Factor define(const std::vector<Factor>& factors) {
    const Labels kept = needed_besides(std::nullopt);
    return {fmt::format("t{}", temporaries_++), working_, labels_among(factors, kept), contraction(factors, kept)};
  }

  /// Writes the temporaries among two factors that are about to be multiplied. They stay wide unless matrix units read
  /// them. An `f16` would overflow or underflow where the result does not, so those products take `tf32`, which has the
  /// same digits and the range of `f32`. Integers wrap alike at any width.
  void write_definitions(std::vector<Factor>& factors, bool on_matrix_units) {
    const bool has_temporary =
        std::ranges::any_of(factors, [](const Factor& factor) { return factor.definition.has_value(); });
    const bool takes_tf32 = on_matrix_units && has_temporary && working_ == Type::f16;
    const bool narrows = working_ != wide(working_) && (!is_float(working_) || (on_matrix_units && !takes_tf32));
    for (Factor& factor : factors) {
      if (takes_tf32) factor.cast = Type::tf32;
      if (!factor.definition) continue;
      text_ += fmt::format("  let {}[{}] = {}\n", factor.name, listed(factor.labels, index_name),
                           narrows ? fmt::format("{}({})", name_of(working_), *factor.definition) : *factor.definition);
    }
  }

  std::vector<std::optional<Factor>> pending_;
  std::vector<Label> output_;
  Type working_;  ///< What matrix units multiply.
  std::string text_;
  int temporaries_ = 0;
};

frontend::LabelExtents likely_extents(const frontend::Equation& equation, const Integers& sizes) {
  constexpr double unknown = 256;
  frontend::LabelExtents extents;
  extents.fill(unknown);
  for (const std::vector<Label>& input : equation.inputs) {
    for (const Label label : input) {
      if (label == frontend::broadcast) continue;
      double& extent = extents.at(static_cast<std::size_t>(label));
      if (const auto size = sizes.find(size_name(label)); size != sizes.end())
        extent = static_cast<double>(size->second);
      if (equation.extents.contains(label)) extent = static_cast<double>(equation.extents.at(label));
    }
  }
  return extents;
}

}  // namespace

EinsumOperand einsum_operand(std::string_view type) {
  const auto element = frontend::element_named(type);
  if (!element) throw Error(fmt::format("'{}' is not a type", type));
  return {.type = element->type, .complex = element->complex};
}

std::size_t count_einsum_operands(std::string_view subscripts) {
  return 1 + static_cast<std::size_t>(std::ranges::count(subscripts.substr(0, subscripts.find("->")), ','));
}

std::string einsum_source(std::string_view subscripts, std::span<const EinsumOperand> operands,
                          const std::optional<EinsumOperand>& result, const Integers& sizes) {
  const frontend::Equation equation = frontend::read_equation(subscripts, operands);
  std::vector<Factor> factors;
  std::vector<std::string> parameters;
  Type common = operands[0].type;
  bool is_complex = false;
  for (std::size_t n = 0; n < operands.size(); ++n) {
    factors.push_back({.name = fmt::format("x{}", n),
                       .type = operands[n].type,
                       .labels = equation.inputs[n],
                       .complex = operands[n].complex});
    is_complex = is_complex || operands[n].complex;
    parameters.push_back(fmt::format("x{}: {}[{}]", n, frontend::element_name({operands[n].type, operands[n].complex}),
                                     listed(equation.inputs[n], size_name)));
    common = promote(common, operands[n].type);
  }
  if (is_complex && result && !result->complex)
    throw Error("einsum: the operands are complex, so the result must be too");
  const Type result_type = result ? result->type : fit_for_sums(common);
  const Type working = fit_for_sums(std::max(common, result_type));
  // A narrow float cannot hold a wide integer.
  Writer writer(std::move(factors), equation.output,
                is_integer(common) && bytes_of(common) > 1 && is_float(working) ? wide(working) : working);
  return fmt::format("kernel einsum({}) -> (y: {}[{}]) {{\n{}}}\n", fmt::join(parameters, ", "),
                     frontend::element_name({result_type, result ? result->complex : is_complex}),
                     listed(equation.output, size_name), writer.statements(likely_extents(equation, sizes)));
}

}  // namespace warploom
