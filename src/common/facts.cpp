#include "common/facts.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "analysis/access.h"
#include "analysis/statements.h"
#include "analysis/terms.h"
#include "ir/print.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

constexpr std::int64_t widest_access = 16;
constexpr std::int64_t typical_batch = 64;
constexpr std::int64_t large_limit = std::int64_t{1} << 48;

Expr i64(std::int64_t value) { return constant(Type::i64, value); }

/// The constant in `dividend // constant`; else 1.
std::int64_t divisor_in(const Expr& expr) {
  const bool divides = expr->op == Op::floor_div || expr->op == Op::udiv;
  return divides ? std::max<std::int64_t>(as_integer(expr->args[1]).value_or(1), 1) : 1;
}

/// The largest block that the kernel cuts `size` into, if such blocks fill its `value`. Blocks show in a parameter's
/// shape, as in `scales[K // 128]`, or in a table's subscript, as in `x[table[i // 128]]`.
std::int64_t block_of(const Kernel& kernel, const std::string& size, std::int64_t value) {
  std::set<std::string> names = {size};
  visit(kernel.body, [&](const Stmt& stmt) {
    if (const auto* loop = as<For>(stmt); loop != nullptr && loop->end == variable(size))
      names.insert(loop->index->name);
  });
  std::int64_t block = 1;
  const auto look_at = [&](const Expr& node) {
    const std::int64_t divisor = divisor_in(node);
    if (divisor > block && value % divisor == 0 && node->args[0]->op == Op::variable &&
        names.contains(node->args[0]->name))
      block = divisor;
  };
  for (const Parameter& parameter : kernel.parameters) std::ranges::for_each(parameter.buffer.shape, look_at);
  const auto look_in = [&](const Expr& table) {
    if (table->op == Op::load) std::ranges::for_each(table->args, look_at);
  };
  visit_expressions(kernel.body, [&](const Expr& node) {
    for (const Expr& subscript : node->op == Op::load ? node->args : std::vector<Expr>()) visit(subscript, look_in);
  });
  return block;
}

/// Bounds a size or stride, and says which power of two divides it, and that `block` does.
Stmt describe(const std::string& name, std::int64_t value, std::int64_t block = 1) {
  const Expr known = variable(name);
  const std::int64_t limit = std::abs(value) < small_limit ? small_limit : large_limit;
  std::vector<Expr> terms = {value < 0 ? less(i64(-limit), known) : less_equal(i64(2), known),
                             less(known, i64(value < 0 ? 0 : limit))};
  if (std::abs(value) >= large_limit) terms.clear();
  const std::int64_t factor = std::lcm(std::gcd(value, widest_access), block);
  if (factor > 1) terms.push_back(equal(binary(Op::floor_mod, known, factor), 0));
  return assumption(all_of(terms));
}

std::vector<std::int64_t> extents_of(const Buffer& buffer, const Integers& values) {
  std::vector<std::int64_t> extents;
  extents.reserve(buffer.shape.size());
  for (const Expr& extent : buffer.shape) extents.push_back(evaluate(extent, values).value_or(2));
  return extents;
}

/// Sets the buffer's strides and alignment, and returns the stride variables that it needed. An axis takes no stride if
/// it is `stated` to have one element.
Integers place(Buffer& buffer, const ArrayPlacement& placement, const std::vector<std::int64_t>& extents,
               const std::vector<std::int64_t>& stated, Names& names) {
  const std::vector<std::int64_t>& strides = placement.strides;
  std::vector<std::size_t> axes(extents.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::erase_if(axes, [&](std::size_t axis) { return stated[axis] == 1; });
  std::ranges::sort(axes, {},
                    [&](std::size_t axis) { return std::tuple(std::abs(strides[axis]), extents[axis] != 1, axis); });

  Integers variables;
  buffer.strides.assign(extents.size(), i64(0));
  std::int64_t alignment = placement.address_alignment;
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    const std::int64_t stride = strides[*axis];
    const auto inner = std::find_if(std::make_reverse_iterator(axis), axes.rend(),
                                    [&](auto a) { return strides[a] * extents[a] == stride; });
    if (std::abs(stride) <= 1) {
      buffer.strides[*axis] = i64(stride);
    } else if (inner != axes.rend()) {
      buffer.strides[*axis] = buffer.shape[*inner] * buffer.strides[*inner];
    } else {
      buffer.strides[*axis] = variable(names.fresh(fmt::format("{}_stride{}", buffer.name, *axis)));
      variables[buffer.strides[*axis]->name] = stride;
    }
    if (stride != 1) alignment = std::gcd(alignment, stride * bytes_of(buffer.type));
  }
  buffer.alignment = static_cast<int>(alignment);
  if (std::ranges::none_of(axes, [&](std::size_t axis) { return strides[axis] == 1; })) {
    const auto last = std::find(stated.rbegin(), stated.rend(), 1);
    if (last != stated.rend()) buffer.strides[static_cast<std::size_t>(stated.rend() - last) - 1] = i64(1);
  }
  return variables;
}

/// An array that the problem does not place is dense.
ArrayPlacement placement_of(const Buffer& buffer, const std::vector<std::int64_t>& extents, const Problem& problem) {
  const auto given = problem.arrays.find(buffer.name);
  if (given != problem.arrays.end()) return given->second;
  ArrayPlacement dense = {.strides = std::vector<std::int64_t>(extents.size(), 1)};
  for (std::size_t axis = extents.size(); axis > 1; --axis) {
    dense.strides[axis - 2] = dense.strides[axis - 1] * extents[axis - 1];
  }
  return dense;
}

Kernel with_tiny_sizes_fixed(Kernel kernel, const Integers& sizes) {
  Substitution tiny;
  for (const std::string& size : kernel.sizes) {
    const auto found = sizes.find(size);
    if (found != sizes.end() && found->second <= 1) tiny[size] = i64(found->second);
  }
  if (tiny.empty()) return kernel;
  const auto fix = [&](const Expr& expr) {
    const Expr fixed = substitute(expr, tiny);
    const auto value = fixed == expr ? std::nullopt : evaluate(fixed, {});
    return value ? constant(expr->type, *value) : fixed;
  };
  std::erase_if(kernel.sizes, [&](const std::string& size) { return tiny.contains(size); });
  for (Parameter& parameter : kernel.parameters) {
    for (Expr& extent : parameter.buffer.shape) extent = fix(extent);
  }
  kernel.body = map_expressions(std::move(kernel.body), fix);
  return kernel;
}

/// Drops the choices that the sizes decide, such as whether a sum has terms.
Block with_choices_decided(Block body, const Ranges& ranges) {
  return map_expressions(std::move(body), [&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) {
      if (node->op != Op::select || !is_float(node->type)) return node;
      const auto is_size = [&](const Expr& part) { return part->name.empty() || ranges.contains(part->name); };
      if (contains(node->args[0], std::not_fn(is_size))) return node;
      const auto holds = as_integer(simplify(node->args[0], ranges));
      return holds ? node->args[*holds != 0 ? 1 : 2] : node;
    });
  });
}

/// Drops the checks such as `k // 32 < K // 32` in loops over `0..K`, where blocks of 32 are known to fill `K`.
void drop_checks_of_blocks(Block& body, const Ranges& ranges) {
  for (Stmt& stmt : body) {
    for (Block* inner : blocks_of(stmt)) drop_checks_of_blocks(*inner, ranges);
    auto* loop = as<For>(stmt);
    if (loop == nullptr || as_integer(loop->begin) != 0 || as_integer(loop->step) != 1 || has_load(loop->end)) continue;
    const auto holds = [&](const Expr& test) {
      const std::int64_t block = test->op == Op::less ? divisor_in(test->args[0]) : 1;
      return block > 1 && divisor_in(test->args[1]) == block && test->args[0]->args[0] == loop->index &&
             test->args[1]->args[0] == loop->end && range_of(loop->end, ranges).multiple % block == 0;
    };
    if (!any_node(loop->body, holds)) continue;
    loop->body = map_expressions(std::move(loop->body), [&](const Expr& expr) {
      const Expr decided = rewrite(expr, [&](const Expr& node) { return holds(node) ? boolean(true) : node; });
      return decided == expr ? expr : simplify(decided);
    });
  }
}

/// The parameters that are arrays, and the temporaries that the host's statements share.
std::vector<Buffer> host_buffers(const Kernel& kernel) {
  std::vector<Buffer> buffers;
  for (const Parameter& parameter : kernel.parameters) {
    if (parameter.passing != Passing::value) buffers.push_back(parameter.buffer);
  }
  visit(kernel.body, [&](const Stmt& stmt) {
    const auto* decl = as<Decl>(stmt);
    if (decl != nullptr && decl->buffer.space == Space::global) buffers.push_back(decl->buffer);
  });
  return buffers;
}

bool has_small_span(const Buffer& buffer, const Integers& values) {
  return evaluate(span_of(buffer), values).value_or(small_limit) < small_limit;
}

}  // namespace

Names names_around(const Block& nest, const Facts& facts) {
  Kernel around = {.body = nest};
  for (const auto& [name, buffer] : facts.buffers) around.sizes.push_back(name);
  for (const auto& [name, range] : facts.ranges) around.sizes.push_back(name);
  return Names(around);
}

Stmt assumption(const Expr& condition) {
  return {Check{condition, fmt::format("this kernel was compiled for {}", print(condition))}};
}

Expr span_of(const Buffer& buffer) {
  const std::vector<Expr> strides = strides_of(buffer);
  Expr elements = i64(1);
  std::vector<Expr> pending = strides;
  // Axes that nest densely span the product of their extents, which reads better than the sum below.
  for (std::size_t round = 0; round < strides.size(); ++round) {
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      if (!pending[axis]) continue;
      if (as_integer(buffer.shape[axis]) != 1 && cast(Type::i64, pending[axis]) != elements) continue;
      elements = cast(Type::i64, buffer.shape[axis]) * elements;
      pending[axis] = {};
    }
  }
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (!pending[axis]) continue;
    elements = elements + (cast(Type::i64, buffer.shape[axis]) - 1) * unary(Op::abs, cast(Type::i64, strides[axis]));
  }
  return elements;
}

Stmt check_small(const Buffer& buffer) {
  return {Check{less(span_of(buffer), i64(small_limit)),
                fmt::format("this kernel was compiled for 32-bit offsets into {}", buffer.name)}};
}

bool is_checked_small(const Buffer& buffer, const Kernel& kernel) {
  const Expr wanted = less(span_of(buffer), i64(small_limit));
  return as_integer(wanted) == 1 || std::ranges::any_of(kernel.body, [&](const Stmt& stmt) {
           const auto* check = as<Check>(stmt);
           return check != nullptr && check->condition == wanted;
         });
}

Kernel state_facts(const Kernel& analysed, const Problem& problem, Integers& values, const std::string& batch) {
  const bool hides_batch = problem.sizes.contains(batch) && problem.sizes.at(batch) > 0;
  Integers stated = problem.sizes;
  if (hides_batch) stated[batch] = typical_batch;
  Kernel kernel = with_tiny_sizes_fixed(analysed, stated);
  values = problem.sizes;
  Names names(analysed);
  Block checks;
  for (const std::string& size : kernel.sizes) {
    const Expr any_rows = both(less_equal(i64(1), variable(size)), less(variable(size), i64(small_limit)));
    if (!values.contains(size)) continue;
    checks.push_back(size == batch ? assumption(any_rows)
                                   : describe(size, values.at(size), block_of(kernel, size, values.at(size))));
  }
  for (Parameter& parameter : kernel.parameters) {
    if (parameter.passing == Passing::value) continue;
    Buffer& buffer = parameter.buffer;
    const std::vector<std::int64_t> extents = extents_of(buffer, values);
    std::vector<std::int64_t> own = extents_of(buffer, stated);
    ArrayPlacement placement = placement_of(buffer, extents, problem);
    // An extent such as `H // 8` may be 1 now and more in another call. Its axis gets the stride of a dense array,
    // unless that would cost alignment.
    for (std::size_t axis = own.size(); axis-- > 0;) {
      if (own[axis] != 1 || evaluate(buffer.shape[axis], {})) continue;
      const std::int64_t dense = axis + 1 < own.size() ? placement.strides[axis + 1] * extents[axis + 1] : 1;
      if (dense > 1 && dense * bytes_of(buffer.type) % widest_access == 0) {
        placement.strides[axis] = dense;
        own[axis] = 2;
      } else {
        checks.push_back(assumption(equal(cast(Type::i64, buffer.shape[axis]), 1)));
      }
    }
    for (const auto& [name, stride] : place(buffer, placement, extents, own, names)) {
      values[name] = stride;
      checks.push_back(describe(name, stride));
    }
  }
  const std::vector<Buffer> buffers = host_buffers(kernel);
  std::swap(kernel.body, checks);
  for (const Buffer& buffer : buffers) {
    if (has_small_span(buffer, values) && !is_checked_small(buffer, kernel)) kernel.body.push_back(check_small(buffer));
  }
  const Ranges ranges = stated_ranges(kernel);
  drop_checks_of_blocks(checks, ranges);
  append(kernel.body, with_choices_decided(std::move(checks), ranges));
  if (hides_batch) values[batch] = typical_batch;
  return kernel;
}

bool is_global_access(const Expr& node, const Facts& facts) {
  return (node->op == Op::load || node->op == Op::address) && facts.buffers.contains(node->name);
}

Expr offset_of(const Expr& access, const Facts& facts) {
  const std::vector<Expr> strides = strides_of(facts.buffers.at(access->name));
  Expr offset = constant(Type::i64, 0);
  for (std::size_t axis = 0; axis < strides.size(); ++axis) offset = offset + access->args[axis] * strides[axis];
  return offset;
}

Expr stride_along(const Expr& access, const std::string& index, const Facts& facts) {
  const std::vector<Expr> strides = strides_of(facts.buffers.at(access->name));
  Expr stride = constant(Type::i64, 0);
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    const auto steps = slope_along(access->args[axis], index);
    if (!steps) return {};
    if (*steps != 0) stride = stride + strides[axis] * *steps;
  }
  return stride;
}

int alignment_of(const Buffer& buffer, const Ranges& ranges) {
  if (buffer.alignment != 0) return buffer.alignment;
  std::int64_t alignment = widest_access;
  for (const Expr& stride : strides_of(buffer)) {
    if (as_integer(stride) == 1) continue;
    alignment = std::gcd(alignment, range_of(stride, ranges).multiple * bytes_of(buffer.type));
  }
  return static_cast<int>(alignment);
}

Ranges stated_ranges(const Kernel& stated) {
  Ranges ranges;
  for (const Stmt& stmt : stated.body) {
    const auto* check = as<Check>(stmt);
    if (check == nullptr) break;
    assume(check->condition, ranges);
  }
  return ranges;
}

Facts facts_of(const Kernel& stated, const Target& target) {
  Facts facts = {
      .target = &target, .ranges = stated_ranges(stated), .small_offsets = true, .approximate = stated.approximate};
  facts.premises = premises_of(stated);
  for (auto stmt = stated.body.begin(); stmt != stated.body.end() && as<Check>(*stmt) != nullptr; ++stmt)
    facts.premises.push_back(as<Check>(*stmt)->condition);
  for (const std::string& size : stated.sizes) {
    facts.small_offsets = facts.small_offsets && range_of(variable(size), facts.ranges).high < small_limit;
  }
  for (Buffer& buffer : host_buffers(stated)) {
    facts.small_offsets = facts.small_offsets && is_checked_small(buffer, stated);
    buffer.alignment = alignment_of(buffer, facts.ranges);
    buffer.strides = strides_of(buffer);
    facts.buffers[buffer.name] = buffer;
  }
  return facts;
}

std::int64_t estimate(const Expr& expr, const Integers& values) {
  if (const auto exact = evaluate(expr, values)) return *exact;
  constexpr std::int64_t typical_data = 32;
  if (contains(expr, [](const Expr& node) { return node->op == Op::load; })) return typical_data;
  std::int64_t middle = 0;
  for (const auto& [name, value] : values) {
    if (mentions(expr, name)) middle = middle == 0 ? value / 2 : std::min(middle, value / 2);
  }
  if (middle == 0) {
    for (const auto& [name, value] : values) middle = std::max(middle, value / 2);
  }
  Integers guessed = values;
  visit(expr, [&](const Expr& node) {
    if (node->op == Op::variable) guessed.try_emplace(node->name, middle);
  });
  return evaluate(expr, guessed).value_or(typical_data);
}

}  // namespace warploom
