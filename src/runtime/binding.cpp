#include "runtime/binding.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "ir/linear.h"
#include "ir/number.h"
#include "ir/print.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// Far above any memory, and low enough that a shape's arithmetic cannot wrap unnoticed.
constexpr std::int64_t largest_size = std::int64_t{1} << 40U;

std::string declared(const Buffer& buffer) { return std::string(name_of(buffer.type)) + describe(buffer.shape); }

std::vector<std::string> unknowns_in(const Expr& expr, const Integers& values) {
  std::vector<std::string> names;
  visit(expr, [&](const Expr& node) {
    if (node->op == Op::variable && !values.contains(node->name) && std::ranges::count(names, node->name) == 0) {
      names.push_back(node->name);
    }
  });
  return names;
}

/// Binds the one unknown in `expr`, if `expr` is linear in it. A remainder shows up when the value is checked.
bool solve(const Expr& expr, std::int64_t value, Integers& values) {
  const std::vector<std::string> unknowns = unknowns_in(expr, values);
  if (unknowns.size() != 1) return false;
  const Linear form = linear_form(rewrite(expr, [&](const Expr& node) {
    const auto known = evaluate(node, values);
    return known ? constant(node->type, *known) : node;
  }));
  const std::int64_t slope = coefficient_of(form, unknowns[0]);
  if (slope == 0 || form.terms.size() != 1) return false;
  values[unknowns[0]] = (value - form.constant) / slope;
  return true;
}

void bind_scalar(const Buffer& scalar, const Argument& argument, Integers& values) {
  const auto* integer = std::get_if<std::int64_t>(&argument);
  if (integer == nullptr && !std::holds_alternative<double>(argument)) {
    throw Error(fmt::format("'{}' is a scalar of type {}, so it takes a number", scalar.name, name_of(scalar.type)));
  }
  if (is_float(scalar.type)) {
    const double value = integer != nullptr ? static_cast<double>(*integer) : std::get<double>(argument);
    if (!overflows(scalar.type, value)) return;
    throw Error(fmt::format("'{}' is of type {}, which cannot hold {}", scalar.name, name_of(scalar.type), value));
  }
  if (integer == nullptr) {
    throw Error(fmt::format("'{}' is of type {}, so it takes a whole number, not the float {}", scalar.name,
                            name_of(scalar.type), std::get<double>(argument)));
  }
  if (wrap_to(scalar.type, *integer) != *integer) {
    throw Error(fmt::format("'{}' is of type {}, which cannot hold {}", scalar.name, name_of(scalar.type), *integer));
  }
  const auto [entry, added] = values.emplace(scalar.name, *integer);
  if (entry->second != *integer) {
    throw Error(fmt::format("'{}' is given as both {} and {}", scalar.name, entry->second, *integer));
  }
}

void check_argument(const Parameter& parameter, const Argument& argument, Integers& values) {
  const Buffer& buffer = parameter.buffer;
  if (parameter.passing == Passing::value) {
    bind_scalar(buffer, argument, values);
    return;
  }
  const auto* tensor = std::get_if<Tensor>(&argument);
  if (tensor == nullptr) throw Error(fmt::format("'{}' takes an array, {}", buffer.name, declared(buffer)));
  const bool same_type = tensor->type == buffer.type || (buffer.type == Type::tf32 && tensor->type == Type::f32);
  if (!same_type || tensor->shape.size() != buffer.shape.size()) {
    throw Error(fmt::format("'{}' must be {}, but it is {}", buffer.name, declared(buffer),
                            describe(tensor->type, tensor->shape)));
  }
  if (byte_count(tensor->type, tensor->shape) > 0 &&
      reinterpret_cast<std::uintptr_t>(tensor->data) % bytes_of(tensor->type) != 0) {
    throw Error(
        fmt::format("'{}' is not aligned to its {}-byte elements; copy it", buffer.name, bytes_of(buffer.type)));
  }
}

/// Sizes, each with the argument that decided it.
class SizeBinder {
 public:
  explicit SizeBinder(Integers& values) : values_(values) {}

  /// Bare names go first, since they give the plainest messages.
  void solve_shapes(const Kernel& kernel, std::span<const Argument> arguments) {
    pass(kernel, arguments, true);
    while (pass(kernel, arguments, false)) {
    }
  }

  void check_shape(const Buffer& buffer, const Tensor& tensor) const {
    for (std::size_t axis = 0; axis < buffer.shape.size(); ++axis) {
      const Expr& extent = buffer.shape[axis];
      const auto expected = evaluate(extent, values_);
      std::vector<std::string> reasons;
      bool possible = true;
      for (const std::string& name : unknowns_in(extent, {})) {
        const auto origin = origins_.find(name);
        if (origin != origins_.end() && origin->second == std::pair(buffer.name, axis)) {
          possible = expected == tensor.shape[axis] && values_.at(name) >= 0;
        } else if (values_.contains(name)) {
          const std::string source = origin == origins_.end() ? "as given" : "from '" + origin->second.first + "'";
          reasons.push_back(fmt::format("{} = {} {}", name, values_.at(name), source));
        }
      }
      if (possible && expected.value_or(tensor.shape[axis]) == tensor.shape[axis]) continue;
      if (!possible) reasons.push_back(fmt::format("no size makes {} equal {}", print(extent), tensor.shape[axis]));
      throw Error(fmt::format("'{}' must be {}, but it is {}{}{}", buffer.name, declared(buffer),
                              describe(tensor.type, tensor.shape), reasons.empty() ? "" : ": ",
                              fmt::join(reasons, ", ")));
    }
  }

 private:
  bool pass(const Kernel& kernel, std::span<const Argument> arguments, bool bare_only) {
    bool progress = false;
    for (std::size_t index = 0; index < arguments.size(); ++index) {
      const Buffer& buffer = kernel.parameters[index].buffer;
      const auto* tensor = std::get_if<Tensor>(&arguments[index]);
      for (std::size_t axis = 0; tensor != nullptr && axis < buffer.shape.size(); ++axis) {
        const Expr& extent = buffer.shape[axis];
        if (bare_only && extent->op != Op::variable) continue;
        const std::vector<std::string> unknowns = unknowns_in(extent, values_);
        if (!solve(extent, tensor->shape[axis], values_)) continue;
        origins_[unknowns[0]] = {buffer.name, axis};
        progress = true;
      }
    }
    return progress;
  }

  Integers& values_;
  std::map<std::string, std::pair<std::string, std::size_t>> origins_;
};

void check_range(const std::string& name, std::int64_t value) {
  if (value < 0 || value >= largest_size) {
    throw Error(fmt::format("size {} must be at least 0 and below 2^40, not {}", name, value));
  }
}

/// One array of a call, beside what a scheduled kernel states about it.
struct PlacedArray {
  const Buffer* stated;
  Extents shape;
  ArrayPlacement placement;

  bool stride_matters(std::size_t axis) const { return shape[axis] > 1 && element_count(shape) > 0; }
};

void check_placement(const PlacedArray& array, const Integers& values) {
  const Buffer& buffer = *array.stated;
  if (const Extents stated = shape_of(buffer, values); stated != array.shape) {
    throw Error(fmt::format("'{}' is {}, but this code was made for {}", buffer.name,
                            describe(buffer.type, array.shape), describe(buffer.type, stated)));
  }
  const std::vector<Expr> strides = strides_of(buffer);
  const int alignment = std::max(buffer.alignment, 1);
  bool aligned = element_count(array.shape) == 0 || array.placement.address_alignment % alignment == 0;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (!array.stride_matters(axis)) continue;
    const std::int64_t stride = array.placement.strides[axis];
    if (evaluate(strides[axis], values) != stride) {
      throw Error(fmt::format("'{}' has stride {} on axis {}, but this code was made for stride {}", buffer.name,
                              stride, axis, spell(strides[axis])));
    }
    aligned = aligned && (as_integer(strides[axis]) == 1 || stride * bytes_of(buffer.type) % alignment == 0);
  }
  if (!aligned) {
    throw Error(fmt::format("this code needs the address and the strides of '{}' to be multiples of {} bytes",
                            buffer.name, alignment));
  }
}

}  // namespace

std::string spell(const Expr& expr) {
  const auto value = as_integer(expr);
  return value ? std::to_string(*value) : print(expr);
}

std::string describe(const std::vector<Expr>& extents) {
  std::vector<std::string> words;
  words.reserve(extents.size());
  for (const Expr& extent : extents) words.push_back(spell(extent));
  return fmt::format("[{}]", fmt::join(words, ", "));
}

void check_size_names(const Kernel& kernel, const Integers& given) {
  for (const auto& entry : given) {
    if (std::ranges::count(kernel.sizes, entry.first) > 0) {
      check_range(entry.first, entry.second);
      continue;
    }
    const auto is_that_scalar = [&](const Parameter& parameter) {
      return parameter.passing == Passing::value && parameter.buffer.name == entry.first &&
             !is_float(parameter.buffer.type);
    };
    if (std::ranges::any_of(kernel.parameters, is_that_scalar)) continue;
    throw Error(fmt::format(
        "{} has no size {}; {}", kernel.name, entry.first,
        kernel.sizes.empty() ? "it has none" : fmt::format("its sizes are {}", fmt::join(kernel.sizes, ", "))));
  }
}

Integers bind_known_sizes(const Kernel& kernel, std::span<const Argument> arguments, const Integers& given) {
  check_size_names(kernel, given);
  Integers values = given;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    if (!std::holds_alternative<std::monostate>(arguments[index])) {
      check_argument(kernel.parameters[index], arguments[index], values);
    }
  }
  SizeBinder binder(values);
  binder.solve_shapes(kernel, arguments);
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    if (const auto* tensor = std::get_if<Tensor>(&arguments[index])) {
      binder.check_shape(kernel.parameters[index].buffer, *tensor);
    }
  }
  return values;
}

Integers bind_sizes(const Kernel& kernel, std::span<const Argument> arguments, const Integers& given) {
  if (arguments.size() != kernel.parameters.size()) {
    throw Error(fmt::format("{} takes {} arguments, counting its results, but got {}", kernel.name,
                            kernel.parameters.size(), arguments.size()));
  }
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const Parameter& parameter = kernel.parameters[index];
    if (parameter.passing != Passing::out && std::holds_alternative<std::monostate>(arguments[index])) {
      throw Error(fmt::format("'{}' needs an argument", parameter.buffer.name));
    }
  }
  Integers values = bind_known_sizes(kernel, arguments, given);
  for (const std::string& size : kernel.sizes) {
    if (!values.contains(size)) {
      throw Error(fmt::format("no argument decides size {0}; give it with --size {0}=... or sizes=", size));
    }
    check_range(size, values.at(size));
  }
  return values;
}

Extents shape_of(const Buffer& buffer, const Integers& values) {
  Extents shape;
  for (const Expr& extent : buffer.shape) {
    const auto value = evaluate(extent, values);
    if (!value) throw Error(fmt::format("the extent {} of '{}' has no value", print(extent), buffer.name));
    if (*value < 0) {
      throw Error(fmt::format("'{}' is {}, and {} comes to {}", buffer.name, declared(buffer), print(extent), *value));
    }
    shape.push_back(*value);
  }
  byte_count(buffer.type, shape);  // Refuses a shape whose size overflows.
  return shape;
}

Location location_of(const Kernel& kernel, std::span<const Argument> arguments) {
  std::optional<std::size_t> first;
  const auto place = [&](std::size_t index) { return std::get<Tensor>(arguments[index]).location; };
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    if (!std::holds_alternative<Tensor>(arguments[index])) continue;
    if (!first) first = index;
    if (place(index) == place(*first)) continue;
    throw Error(fmt::format("'{}' is on {} and '{}' is on {}; all arrays must be on one device",
                            kernel.parameters[*first].buffer.name, describe(place(*first)),
                            kernel.parameters[index].buffer.name, describe(place(index))));
  }
  return first ? place(*first) : Location();
}

Problem problem_of(const Kernel& kernel, std::span<const Argument> arguments, const Integers& values) {
  Problem problem = {.sizes = values};
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const auto* tensor = std::get_if<Tensor>(&arguments[index]);
    if (tensor == nullptr || element_count(tensor->shape) == 0) continue;
    const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(tensor->data) | 16U;
    const auto alignment = static_cast<int>(address & (0 - address));
    if (alignment == 16 && is_dense(*tensor)) continue;
    problem.arrays[kernel.parameters[index].buffer.name] = {{tensor->strides.begin(), tensor->strides.end()},
                                                            alignment};
  }
  return problem;
}

Integers bind_placements(const Kernel& scheduled, const Kernel& original, const Problem& problem) {
  Integers values = problem.sizes;
  std::vector<PlacedArray> arrays;
  for (std::size_t index = 0; index < scheduled.parameters.size(); ++index) {
    const Parameter& parameter = scheduled.parameters[index];
    if (parameter.passing == Passing::value) continue;
    const Extents shape = shape_of(original.parameters.at(index).buffer, values);
    const Extents dense = dense_strides(shape);
    const auto found = problem.arrays.find(parameter.buffer.name);
    arrays.push_back({&parameter.buffer, shape,
                      found != problem.arrays.end() ? found->second : ArrayPlacement{{dense.begin(), dense.end()}}});
  }
  // A stride that does not matter comes last, and is 0, which meets every alignment and every limit.
  for (const bool matters : {true, true, false}) {
    for (const PlacedArray& array : arrays) {
      for (std::size_t axis = 0; axis < array.stated->strides.size(); ++axis) {
        if (array.stride_matters(axis) != matters) continue;
        solve(array.stated->strides[axis], matters ? array.placement.strides[axis] : 0, values);
      }
    }
  }
  for (const PlacedArray& array : arrays) check_placement(array, values);
  return values;
}

}  // namespace warploom
