#include "sim/check.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <numeric>
#include <set>

#include "ir/number.h"
#include "ir/traverse.h"
#include "sim/reference.h"

namespace warploom {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr std::int64_t smallest_sample = 16;

double tolerance_of(Type type) {
  switch (type) {
    case Type::f8e4m3:
    case Type::f8e5m2:
    case Type::bf16: return 0x1p-6;
    case Type::f16:
    case Type::tf32: return 0x1p-9;
    case Type::f32: return 0x1p-12;
    default: return 0x1p-40;
  }
}

/// That of the narrowest float type in the kernel.
double tolerance_of(const Kernel& kernel, const CheckOptions& options) {
  double tolerance = 0;
  const auto admit = [&](Type type) {
    tolerance = std::max(tolerance, tolerance_of(options.tf32 && type == Type::f32 ? Type::tf32 : type));
  };
  for (const Parameter& parameter : kernel.parameters) admit(parameter.buffer.type);
  visit_expressions(kernel.body, [&](const Expr& expr) { admit(expr->type); });
  return tolerance;
}

/// The subscripts of the element that comes `ordinal`th in row-major order.
Extents subscripts_of(std::int64_t ordinal, const Extents& shape) {
  Extents subscripts = shape;
  for (std::size_t axis = shape.size(); axis-- > 0; ordinal /= shape[axis]) subscripts[axis] = ordinal % shape[axis];
  return subscripts;
}

const std::byte* address_of(const Tensor& tensor, const Extents& subscripts) {
  const std::int64_t offset =
      std::inner_product(subscripts.begin(), subscripts.end(), tensor.strides.begin(), std::int64_t{0});
  return static_cast<const std::byte*>(tensor.data) + offset * bytes_of(tensor.type);
}

/// What a sample must not miss: the last element, the largest, and the first that is not finite.
std::set<std::int64_t> suspects_in(const Tensor& tensor) {
  std::int64_t ordinal = -1;
  std::pair<double, std::int64_t> largest;
  std::optional<std::int64_t> not_finite;
  const bool is_real = is_float(tensor.type);
  const std::uint64_t without_sign = (std::uint64_t{1} << (8 * bytes_of(tensor.type) - 1)) - 1;
  std::uint64_t largest_bits = 0;
  for_each_element(tensor, [&](const std::byte* element) {
    ++ordinal;
    // Decoding is slow, and a float's pattern grows with its magnitude, so few need it.
    const std::uint64_t bits = read_bits(tensor.type, element) & without_sign;
    if (is_real && bits <= largest_bits) return;
    const double size = std::abs(read_real(tensor.type, element));
    if (std::isfinite(size)) {
      largest = std::max(largest, {size, ordinal});
      largest_bits = bits;
    } else if (!not_finite) {
      not_finite = ordinal;
    }
  });
  return {ordinal, largest.second, not_finite.value_or(0)};
}

/// Steps of this size visit every ordinal below `count` once, and any number of them is spread evenly.
std::int64_t scattering_step(std::int64_t count) {
  auto step = static_cast<std::int64_t>(0.6180339887498949 * static_cast<double>(count));
  while (std::gcd(step, count) != 1) ++step;
  return step;
}

struct Difference {
  double error = 0;
  double reference = 0;
};

Difference difference(Type type, const std::byte* element, sim::Value expected) {
  if (!is_float(type)) {
    const auto reference = static_cast<double>(expected.integer);
    if (read_integer(type, element) == expected.integer) return {0, reference};
    return {std::max(std::abs(read_real(type, element) - reference), 1.0), reference};
  }
  const double actual = read_real(type, element);
  const double stored = round_to(type, expected.real);
  if (std::isfinite(actual) && std::isfinite(stored)) return {std::abs(actual - expected.real), expected.real};
  return {actual == stored || (std::isnan(actual) && std::isnan(stored)) ? 0 : infinity, stored};
}

class Checker {
 public:
  Checker(const Kernel& kernel, std::span<const Argument> before, const Integers& sizes, const CheckOptions& options)
      : wide_(kernel, before, sizes, sim::Precision::f64),
        declared_(kernel, before, sizes, sim::Precision::declared),
        tolerance_(tolerance_of(kernel, options)),
        operations_(options.operations) {}

  Comparison compare(const std::string& name, const Tensor& actual) {
    const bool exact = actual.type < Type::f16;
    Comparison result{.name = name, .elements = element_count(actual.shape), .tolerance = exact ? 0 : tolerance_};
    if (result.elements == 0) return result;
    double scale = 0;
    const auto examine = [&](std::int64_t ordinal) {
      const Extents at = subscripts_of(ordinal, actual.shape);
      const std::byte* element = address_of(actual, at);
      auto [error, reference] = difference(actual.type, element, wide_.element(name, at));
      // A value on the edge between two exact results may fall the other way in the program's own precision.
      if (exact && error > 0 && difference(actual.type, element, declared_.element(name, at)).error == 0) error = 0;
      if (std::isfinite(reference)) scale = std::max(scale, std::abs(reference));
      ++result.checked;
      if (error <= result.error) return;
      result.error = error;
      result.worst =
          fmt::format("{}[{}] is {}, not {}", name, fmt::join(at, ", "), read_real(actual.type, element), reference);
    };

    const std::set<std::int64_t> suspects = suspects_in(actual);
    std::ranges::for_each(suspects, examine);
    const std::int64_t limit = wide_.stores() + operations_;
    const std::int64_t step = scattering_step(result.elements);
    for (std::int64_t ordinal = 0; result.checked < result.elements; ordinal = (ordinal + step) % result.elements) {
      if (result.checked >= smallest_sample && wide_.stores() > limit) break;
      if (!suspects.contains(ordinal)) examine(ordinal);
    }
    if (result.error > 0) result.error = scale > 0 ? result.error / scale : infinity;
    return result;
  }

 private:
  sim::Reference wide_;
  sim::Reference declared_;
  double tolerance_;
  std::int64_t operations_;
};

}  // namespace

std::vector<Comparison> check(const Kernel& kernel, std::span<const Argument> before, std::span<const Argument> after,
                              const Integers& sizes, const CheckOptions& options) {
  Checker checker(kernel, before, sizes, options);
  std::vector<Comparison> comparisons;
  for (std::size_t position = 0; position < kernel.parameters.size(); ++position) {
    const Parameter& parameter = kernel.parameters[position];
    if (!is_written(parameter)) continue;
    comparisons.push_back(checker.compare(parameter.buffer.name, std::get<Tensor>(after[position])));
  }
  return comparisons;
}

std::string describe(const Comparison& comparison) {
  const auto& [name, elements, checked, error, tolerance, worst] = comparison;
  const std::string extent =
      checked == elements ? fmt::format("all {}", elements) : fmt::format("{} of {}", checked, elements);
  const std::string allowed = tolerance == 0 ? "must be exact" : fmt::format("tolerance {:.2e}", tolerance);
  const std::string line = fmt::format("{}: error {:.2e} ({}) over {} elements", name, error, allowed, extent);
  return comparison.passed() ? line + ": ok" : fmt::format("{}: FAILED, {}", line, worst);
}

}  // namespace warploom
