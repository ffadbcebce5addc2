#include "sim/check.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "ir/number.h"
#include "ir/traverse.h"
#include "schedule/precision.h"
#include "sim/reference.h"

namespace warploom {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr std::int64_t smallest_sample = 16;
/// A running bound multiplies worst cases, so through a longer chain of stores it may come to allow anything.
constexpr int trusted_depth = 4;
/// A shorter row says little about the size of its terms, so it is joined with its neighbours.
constexpr std::int64_t shortest_row = 4;
/// Another order of operations may err so many times more than the program's own.
constexpr double other_orders = 16;
/// A row whose terms cancel has no size of its own, and may hold this share of the row tolerance at its array's size.
constexpr double share_left_by_cancelling = 0x1p-8;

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

/// As a share of a row's size: that of the narrowest float type in the kernel.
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

/// Of a value that an array of `type` holds.
Difference difference(Type type, const sim::Value& actual, const sim::Value& expected) {
  if (!is_float(type)) {
    const auto reference = static_cast<double>(expected.integer);
    if (actual.integer == expected.integer) return {0, reference};
    return {std::max(std::abs(static_cast<double>(actual.integer) - reference), 1.0), reference};
  }
  const double stored = round_to(type, expected.real);
  if (actual.real == stored || (std::isnan(actual.real) && std::isnan(stored))) return {0, stored};
  if (!std::isfinite(actual.real) || !std::isfinite(stored)) return {infinity, stored};
  return {std::abs(actual.real - expected.real), expected.real};
}

sim::Value value_at(const Tensor& tensor, const Extents& subscripts) {
  const std::byte* element = address_of(tensor, subscripts);
  return {read_real(tensor.type, element), read_integer(tensor.type, element)};
}

/// The root mean square of each row's finite elements, computed when it is first asked for.
class RowSizes {
 public:
  RowSizes(const Tensor& tensor, std::int64_t shortest) : tensor_(tensor) {
    for (std::size_t axis = tensor.shape.size(); axis-- > 0 && length_ < shortest;) length_ *= tensor.shape[axis];
  }

  double around(std::int64_t ordinal) {
    const auto [found, is_new] = sizes_.try_emplace(ordinal / length_, 0);
    if (!is_new) return found->second;
    for (std::int64_t at = found->first * length_; at < (found->first + 1) * length_; ++at) {
      const double element = value_at(tensor_, subscripts_of(at, tensor_.shape)).real;
      if (std::isfinite(element)) found->second = std::hypot(found->second, element);
    }
    return found->second /= std::sqrt(static_cast<double>(length_));
  }

 private:
  const Tensor& tensor_;
  std::int64_t length_ = 1;
  std::map<std::int64_t, double> sizes_;
};

class Checker {
 public:
  Checker(const Kernel& kernel, std::span<const Argument> before, const Integers& sizes, const CheckOptions& options)
      : wide_(kernel, before, sizes, sim::Precision::f64,
              {.tf32 = options.tf32, .approximate = !options.precise && choose_precision(kernel, {}).approximate}),
        declared_(kernel, before, sizes, sim::Precision::declared),
        row_tolerance_(tolerance_of(kernel, options)),
        operations_(options.operations) {}

  Comparison compare(const std::string& name, const Tensor& actual) {
    Comparison result{.name = name, .elements = element_count(actual.shape)};
    if (result.elements == 0) return result;
    const std::vector<std::int64_t> ordinals = sample(name, actual);
    result.checked = std::ssize(ordinals);
    RowSizes rows(actual, shortest_row);
    RowSizes whole(actual, result.elements);
    std::optional<double> own_error;
    double largest_share = 0;
    for (const std::int64_t ordinal : ordinals) {
      const Extents at = subscripts_of(ordinal, actual.shape);
      const sim::Value found = value_at(actual, at);
      const sim::Value expected = wide_.element(name, at);
      const auto [error, reference] = difference(actual.type, found, expected);
      if (error == 0) continue;
      // A value on the edge between two exact results may fall the other way in the program's own precision.
      if (actual.type < Type::f16 && difference(actual.type, found, declared_.element(name, at)).error == 0) continue;

      double tolerance = std::isinf(error) ? 0 : expected.bound.error;
      if (expected.bound.depth > trusted_depth || std::isinf(tolerance)) {
        double ceiling = row_tolerance_ * std::max(std::abs(reference), 2 * rows.around(ordinal));
        if (actual.type < Type::f16) ceiling = std::max(ceiling, step_at(actual.type, reference));
        if (error > ceiling && error <= tolerance) {
          if (!own_error) own_error = largest_own_error(name, actual, ordinals);
          ceiling = std::max(ceiling, other_orders * *own_error);
          if (std::abs(reference) < error * share_left_by_cancelling)
            ceiling = std::max(ceiling, share_left_by_cancelling * row_tolerance_ * whole.around(ordinal));
        }
        tolerance = std::min(tolerance, ceiling);
      }
      if (error / tolerance <= largest_share) continue;
      largest_share = error / tolerance;
      result.error = error;
      result.tolerance = tolerance;
      result.worst = fmt::format("{}[{}] is {}, not {}", name, fmt::join(at, ", "), found.real, reference);
    }
    return result;
  }

 private:
  /// At least the distance from `value` to its neighbours in an integer or `f8` type.
  static double step_at(Type type, double value) { return is_float(type) ? std::max(std::abs(value) / 4, 0x1p-9) : 1; }

  /// The ordinals of as many elements as the reference can afford. It keeps them.
  std::vector<std::int64_t> sample(const std::string& name, const Tensor& actual) {
    std::vector<std::int64_t> ordinals;
    const auto take = [&](std::int64_t ordinal) {
      wide_.element(name, subscripts_of(ordinal, actual.shape));
      ordinals.push_back(ordinal);
    };
    const std::set<std::int64_t> suspects = suspects_in(actual);
    std::ranges::for_each(suspects, take);
    const std::int64_t elements = element_count(actual.shape);
    const std::int64_t limit = wide_.stores() + operations_;
    const std::int64_t step = scattering_step(elements);
    for (std::int64_t ordinal = 0; std::ssize(ordinals) < elements; ordinal = (ordinal + step) % elements) {
      if (std::ssize(ordinals) >= smallest_sample && wide_.stores() > limit) break;
      if (!suspects.contains(ordinal)) take(ordinal);
    }
    return ordinals;
  }

  /// What the program loses in its own precision and order, which shows whether it is ill-conditioned.
  double largest_own_error(const std::string& name, const Tensor& actual, std::span<const std::int64_t> ordinals) {
    double largest = 0;
    for (const std::int64_t ordinal : ordinals) {
      const Extents at = subscripts_of(ordinal, actual.shape);
      const double error = difference(actual.type, declared_.element(name, at), wide_.element(name, at)).error;
      if (std::isfinite(error)) largest = std::max(largest, error);
    }
    return largest;
  }

  sim::Reference wide_;
  sim::Reference declared_;
  double row_tolerance_;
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
  const std::string allowed = error == 0 ? "" : fmt::format(" (tolerance there {:.2e})", tolerance);
  const std::string line = fmt::format("{}: error {:.2e}{} over {} elements", name, error, allowed, extent);
  return comparison.passed() ? line + ": ok" : fmt::format("{}: FAILED, {}", line, worst);
}

}  // namespace warploom
