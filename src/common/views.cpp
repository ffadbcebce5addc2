#include "common/views.h"

#include <algorithm>
#include <numeric>

#include "common/builders.h"
#include "ir/linear.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// A swizzle repeats after so many lines, so a box starts at a multiple of them.
constexpr std::int64_t lines_together = 8;

/// Data may vary with anything.
bool varies_with(const Expr& expr, const auto& names) {
  return contains(expr, [&](const Expr& node) {
    return node->op == Op::load || node->op == Op::call || (node->op == Op::variable && names.contains(node->name));
  });
}

/// `expr` with the axis at `width * run + within`, as its value at `within = 0` and its slope in `within`.
struct AlongRun {
  Expr first;
  std::int64_t slope = 0;
  std::int64_t multiple = 1;  ///< Divides `first`.
};

std::optional<AlongRun> along_run(const Expr& expr, const std::string& axis, std::int64_t width,
                                  const TileScope& scope) {
  // No user's name holds a space.
  const Expr run = variable("the run", Type::i32);
  const Expr within = variable("within it", Type::i32);
  Ranges ranges = scope.ranges;
  ranges[run->name] = {0, (scope.axes.at(axis) - 1) / width};
  ranges[within->name] = {0, width - 1};
  const Expr split = simplify(cast(Type::i32, substitute(expr, {{axis, run * width + within}})), ranges);
  const std::int64_t slope = coefficient_of(linear_form(split), within->name);
  const Expr first = simplify(split - within * slope, ranges);
  if (mentions(first, within->name)) return std::nullopt;
  return AlongRun{first, slope, range_of(first, ranges).multiple};
}

/// The condition as `margin > 0`; absent if it is no inequality on integers.
Expr margin_of(const Expr& condition) {
  if (condition->op != Op::less && condition->op != Op::less_equal) return {};
  if (!is_integer(condition->args[0]->type)) return {};
  return cast(Type::i32, condition->args[1] - condition->args[0] + (condition->op == Op::less ? 0 : 1));
}

/// Reads `axis`, `axis / divisor`, `axis % size` or `axis / divisor % size`.
bool read_digit(Expr factor, const TileScope& scope, BulkDimension& dimension) {
  std::int64_t size = 0;
  const auto peel = [&](Op op, std::int64_t& operand) {
    if (factor->op != op || !as_integer(factor->args[1])) return;
    operand = factor->args[1]->integer;
    factor = Expr(factor->args[0]);
  };
  peel(Op::umod, size);
  peel(Op::udiv, dimension.divisor);
  if (factor->op != Op::variable) return false;
  dimension.axis = factor->name;
  dimension.size = size != 0 ? size : scope.axes.at(factor->name) / dimension.divisor;
  return true;
}

/// A subscript that is data may be the same for the whole tile, or change between groups of lines.
std::optional<BulkDimension> read_lookup(const Expr& subscript, const TileScope& scope) {
  BulkDimension dimension = {subscript};
  const Expr rest = rewrite(subscript, [&](const Expr& node) {
    BulkDimension digit = {subscript};
    const bool is_page = node->op == Op::udiv && node->args[0]->op == Op::variable &&
                         scope.axes.contains(node->args[0]->name) && read_digit(node, scope, digit) &&
                         digit.divisor % lines_together == 0;
    if (!is_page || (dimension.is_looked_up && (digit.axis != dimension.axis || digit.divisor != dimension.divisor)))
      return node;
    dimension = digit;
    dimension.is_looked_up = true;
    return constant(node->type, 0);
  });
  const auto is_axis = [&](const Expr& node) { return node->op == Op::variable && scope.axes.contains(node->name); };
  return contains(rest, is_axis) ? std::nullopt : std::optional(dimension);
}

std::optional<BulkDimension> read_subscript(const Expr& subscript, const TileScope& scope) {
  if (has_load(subscript)) return read_lookup(subscript, scope);
  BulkDimension dimension;
  Linear origin = linear_form(subscript);
  const auto boxed = [&](const Linear::Term& term) { return varies_with(term.factor, scope.axes); };
  for (const Linear::Term& term : origin.terms) {
    if (!boxed(term)) continue;
    if (!dimension.axis.empty() || term.coefficient < 1 || term.coefficient > bulk_largest_step) return std::nullopt;
    if (varies_with(term.factor, std::set<std::string>()) || !read_digit(term.factor, scope, dimension)) {
      return std::nullopt;
    }
    dimension.step = term.coefficient;
  }
  std::erase_if(origin.terms, boxed);
  dimension.origin = to_expr(origin, Type::i32);
  return dimension;
}

/// Whether the first is an outer digit of the axis that the second is a digit of, with a group of lines in each value.
bool lies_outside(const Expr& outer, const Expr& inner, const TileScope& scope) {
  BulkDimension high;
  BulkDimension low;
  return read_digit(outer, scope, high) && read_digit(inner, scope, low) && high.axis == low.axis &&
         high.divisor > low.divisor && high.divisor % lines_together == 0;
}

/// Takes the data out of a subscript such as `16 * table[j / 16] + j % 16`, where it says where each page starts.
std::optional<BulkDimension> take_page_start(Expr& subscript, const TileScope& scope) {
  Linear within = linear_form(subscript);
  Linear start = within;
  std::erase_if(within.terms, [](const Linear::Term& term) { return has_load(term.factor); });
  std::erase_if(start.terms, [](const Linear::Term& term) { return !has_load(term.factor); });
  start.constant = 0;
  const Expr rest = to_expr(within, Type::i32);
  std::optional<BulkDimension> shift = read_lookup(to_expr(start, Type::i32), scope);
  if (!shift || !varies_with(rest, scope.axes)) return std::nullopt;
  subscript = rest;
  return shift;
}

/// Where a subscript has two digits, or one whose step the engine lacks, takes out one that a box can end before. That
/// is a digit of `inner`, the axis that the tile is contiguous along, since in shared memory it lies outside all rows.
/// Or it is the outer of one axis's two.
std::optional<BulkDimension> take_shift(Expr& subscript, const std::string& inner, const TileScope& scope) {
  if (has_load(subscript)) return take_page_start(subscript, scope);
  Linear form = linear_form(subscript);
  const auto boxed = [&](const Linear::Term& term) { return varies_with(term.factor, scope.axes); };
  const auto digits = std::ranges::count_if(form.terms, boxed);
  if (digits > 2) return std::nullopt;
  for (auto term = form.terms.begin(); term != form.terms.end(); ++term) {
    BulkDimension shift = {.step = term->coefficient};
    if (!boxed(*term) || varies_with(term->factor, std::set<std::string>()) ||
        !read_digit(term->factor, scope, shift) || shift.divisor == 1) {
      continue;
    }
    if (digits == 1 && shift.step >= 1 && shift.step <= bulk_largest_step) return std::nullopt;
    const auto is_inside = [&](const Linear::Term& other) {
      return boxed(other) && !has_load(other.factor) && lies_outside(term->factor, other.factor, scope);
    };
    if (shift.axis != inner && std::ranges::none_of(form.terms, is_inside)) continue;
    form.terms.erase(term);
    subscript = to_expr(form, Type::i32);
    return shift;
  }
  return std::nullopt;
}

/// A subscript `32 * g + k` of which a clip bounds only `k` becomes two dimensions. Returns the one for `g`.
std::optional<BulkDimension> split_at_clip(const Expr& condition, const Expr& subscript, BulkDimension& dimension,
                                           const Expr& length, const TileScope& scope) {
  const Expr margin = margin_of(condition);
  if (!margin || dimension.axis.empty() || dimension.step != 1) return std::nullopt;
  Linear rest = linear_form(simplify(margin + subscript, scope.ranges));
  const Linear all = rest;
  std::erase_if(rest.terms, [&](const Linear::Term& term) { return !varies_with(term.factor, scope.locals); });
  std::int64_t unit = 0;
  for (const Linear::Term& term : rest.terms) unit = std::gcd(unit, term.coefficient);
  if (unit == 0) return std::nullopt;
  rest.constant = 0;
  const Expr above = to_expr(rest, Type::i32);
  const Expr origin = simplify(dimension.origin - above, scope.ranges);
  const auto counts_up = [&](const Linear& form) {
    return form.constant >= 0 && std::ranges::all_of(form.terms, [&](const Linear::Term& term) {
             return term.coefficient > 0 && range_of(term.factor, scope.ranges).low >= 0;
           });
  };
  if (varies_with(above, scope.axes) || !counts_up(rest) || !counts_up(linear_form(origin))) return std::nullopt;
  for (Linear::Term& term : rest.terms) term.coefficient /= unit;
  const Expr extent = simplify(to_expr(all, Type::i32) - above, scope.ranges);
  // A bound on the whole subscript can move to `g` only if it falls between two of its values.
  const Expr whole = dimension.extent;
  if (whole && (range_of(whole, scope.ranges).multiple % unit != 0 || range_of(extent, scope.ranges).high > unit))
    return std::nullopt;
  dimension.origin = origin;
  dimension.extent = extent;
  return BulkDimension{to_expr(rest, Type::i32), ceil_div(whole ? whole : length, unit), dimension.stride * unit};
}

/// Turns one condition of a clip into a bound of the subscript that it is about.
bool absorb(const Expr& condition, const std::vector<Expr>& subscripts, std::vector<BulkDimension>& dimensions,
            const TileScope& scope) {
  const Expr margin = margin_of(condition);
  for (std::size_t at = 0; margin && at < subscripts.size(); ++at) {
    const auto is_missed = [&](const Expr& node) {
      return node->op == Op::variable && scope.locals.contains(node->name) && !mentions(margin, node->name);
    };
    if (contains(subscripts[at], is_missed)) continue;
    if (as_integer(simplify(margin - subscripts[at], scope.ranges)) == 1) return true;
    const Expr bound = simplify(margin + subscripts[at], scope.ranges);
    if (varies_with(bound, scope.locals)) continue;
    Expr& extent = dimensions[at].extent;
    extent = extent ? simplify(minimum(extent, bound), scope.ranges) : bound;
    return true;
  }
  return false;
}

}  // namespace

void add_axis(TileScope& scope, const Axis& axis) {
  scope.axes[axis.name] = axis.extent;
  scope.locals.insert(axis.name);
  scope.ranges[axis.name] = {0, axis.extent - 1};
}

void add_locals(TileScope& scope, const Block& block) {
  visit(block, [&](const Stmt& stmt) {
    if (const auto* decl = as<Decl>(stmt)) scope.locals.insert(decl->buffer.name);
    if (const auto* let = as<Let>(stmt)) {
      scope.locals.insert(let->name);
      if (is_integer(let->value->type)) scope.ranges[let->name] = range_of(let->value, scope.ranges);
    }
    if (const auto* loop = as<For>(stmt)) {
      scope.locals.insert(loop->index->name);
      scope.ranges[loop->index->name] = range_of(*loop, scope.ranges);
    }
  });
}

std::string axis_in(const Expr& expr, const TileScope& scope) {
  std::set<std::string> found;
  visit(expr, [&](const Expr& node) {
    if (node->op == Op::variable && scope.axes.contains(node->name)) found.insert(node->name);
  });
  return found.size() == 1 ? *found.begin() : std::string();
}

bool is_aligned_run(const Expr& element, const Buffer& buffer, const std::string& axis, std::int64_t width,
                    const TileScope& scope) {
  if (width == 1) return true;
  if (buffer.alignment % (width * bytes_of(buffer.type)) != 0 || buffer.alignment == 0) return false;
  const std::vector<Expr> strides = strides_of(buffer);
  std::int64_t slope = 0;
  for (std::size_t at = 0; at < strides.size(); ++at) {
    const auto along = along_run(element->args[at], axis, width, scope);
    const std::int64_t stride = as_integer(strides[at]).value_or(width);
    if (!along || (stride != 1 && along->slope != 0)) return false;
    if ((stride == 1 || stride == -1) && along->multiple % width != 0) return false;
    slope += along->slope;
  }
  return slope == 1;
}

std::optional<RunClip> clip_of_run(const Expr& where, const std::string& axis, std::int64_t width,
                                   const TileScope& scope) {
  RunClip clip{boolean(true)};
  for (const Expr& condition : conjuncts(where)) {
    if (width == 1 || !mentions(condition, axis)) {
      clip.whole = both(clip.whole, condition);
      continue;
    }
    const Expr margin = margin_of(condition);
    const auto along = margin ? along_run(margin, axis, width, scope) : std::nullopt;
    if (!along) return std::nullopt;
    const bool rises_on_a_boundary =
        along->slope == 1 && along_run(margin - 1, axis, width, scope)->multiple % width == 0;
    if (along->slope == 0 || rises_on_a_boundary || (along->slope == -1 && along->multiple % width == 0)) {
      clip.whole = both(clip.whole, condition);
    } else if (along->slope == -1) {
      clip.count = clip.count ? minimum(clip.count, margin) : margin;
    } else {
      return std::nullopt;
    }
  }
  return clip;
}

std::optional<RunClip> clip_of_row(const View& view, const Buffer& buffer, const std::string& axis,
                                   const TileScope& scope) {
  const std::vector<Expr>& subscripts = view.element->args;
  const auto moves = [&](const Expr& subscript) { return mentions(subscript, axis); };
  const auto inner = std::ranges::find_if(subscripts, moves);
  if (std::ranges::count_if(subscripts, moves) != 1 ||
      as_integer(strides_of(buffer)[inner - subscripts.begin()]) != 1 ||
      moves(simplify(*inner - variable(axis, Type::i32), scope.ranges))) {
    return std::nullopt;
  }
  return clip_of_run(view.where, axis, scope.axes.at(axis), scope);
}

bool is_grid(const Expr& element, const TileScope& scope) {
  return std::ranges::all_of(element->args, [&](const Expr& subscript) {
    return std::ranges::all_of(linear_form(subscript).terms, [&](const Linear::Term& term) {
      return term.factor->op == Op::variable || !varies_with(term.factor, scope.axes);
    });
  });
}

Expr holds_everywhere(const Expr& where, const TileScope& scope) {
  Expr everywhere = boolean(true);
  for (const Expr& condition : conjuncts(where)) {
    const bool is_inequality = condition->op == Op::less || condition->op == Op::less_equal;
    if (!is_inequality || !is_integer(condition->args[0]->type)) return {};
    const Linear margin = linear_form(cast(Type::i32, condition->args[1] - condition->args[0]));
    Substitution worst;
    for (const Linear::Term& term : margin.terms) {
      const bool is_axis = term.factor->op == Op::variable && scope.axes.contains(term.factor->name);
      if (is_axis) worst[term.factor->name] = term.coefficient < 0 ? scope.axes.at(term.factor->name) - 1 : 0;
    }
    everywhere = both(everywhere, substitute(condition, worst));
  }
  const auto is_axis = [&](const Expr& node) { return node->op == Op::variable && scope.axes.contains(node->name); };
  return contains(everywhere, is_axis) ? Expr() : simplify(everywhere, scope.ranges);
}

std::optional<std::vector<BulkDimension>> bulk_dimensions(const View& view, const Buffer& buffer,
                                                          const TileScope& scope) {
  if (buffer.alignment < bulk_alignment) return std::nullopt;
  const std::vector<Expr> strides = strides_of(buffer);
  std::vector<Expr> subscripts;
  std::string inner_axis;
  for (std::size_t at = 0; at < strides.size(); ++at) {
    subscripts.push_back(simplify(cast(Type::i32, view.element->args[at]), scope.ranges));
    if (as_integer(strides[at]) == 1) inner_axis = axis_in(subscripts.back(), scope);
  }
  std::vector<BulkDimension> all;
  std::vector<std::optional<BulkDimension>> shifts;
  for (std::size_t at = 0; at < strides.size(); ++at) {
    Expr subscript = subscripts[at];
    shifts.push_back(take_shift(subscript, inner_axis, scope));
    const auto dimension = read_subscript(subscript, scope);
    if (!dimension) return std::nullopt;
    all.push_back(*dimension);
    all.back().stride = strides[at];
  }
  const std::int64_t aligned = bulk_alignment / bytes_of(buffer.type);
  std::vector<Expr> left = conjuncts(view.where);
  std::erase_if(left, [&](const Expr& condition) { return absorb(condition, subscripts, all, scope); });
  std::vector<bool> is_split(all.size());
  for (const Expr& condition : left) {
    std::optional<BulkDimension> above;
    for (std::size_t at = 0; !above && at < subscripts.size(); ++at) {
      if (is_split[at] || shifts[at]) continue;
      above = split_at_clip(condition, subscripts[at], all[at], buffer.shape[at], scope);
      is_split[at] = above.has_value();
    }
    if (!above || range_of(above->stride, scope.ranges).multiple % aligned != 0) return std::nullopt;
    all.push_back(*above);
  }

  std::vector<BulkDimension> dimensions;
  std::vector<BulkDimension> kept;
  for (std::size_t at = 0; at < all.size(); ++at) {
    BulkDimension& dimension = all[at];
    const bool is_shifted = at < shifts.size() && shifts[at];
    if (dimension.axis.empty() && !dimension.extent && as_integer(dimension.origin) == 0 && !is_shifted) continue;
    if (!dimension.extent) dimension.extent = buffer.shape[at];
    const auto known = as_integer(dimension.stride);
    if (known == 0 && as_integer(dimension.extent) != 1) return std::nullopt;
    if (known == 0) dimension.stride = aligned;  // Only its first element is ever addressed.
    if (known.value_or(0) < 0 || (known == 1 && !dimensions.empty() && as_integer(dimensions[0].stride) == 1)) {
      return std::nullopt;
    }
    dimensions.insert(known == 1 ? dimensions.begin() : dimensions.end(), dimension);
    for (BulkDimension& shift : kept) *shift.shifts += known == 1 ? 1 : 0;
    if (!is_shifted) continue;
    if (known == 1) return std::nullopt;
    kept.push_back(*shifts[at]);
    kept.back().shifts = dimensions.size() - 1;
  }
  if (dimensions.empty() || dimensions.size() > bulk_rank) return std::nullopt;
  const BulkDimension& inner = dimensions[0];
  const bool contiguous = as_integer(inner.stride) == 1 && !inner.axis.empty() && inner.step == 1 && inner.divisor == 1;
  if (!contiguous || inner.size % aligned != 0 || range_of(inner.origin, scope.ranges).multiple % aligned != 0) {
    return std::nullopt;
  }
  dimensions.insert(dimensions.end(), kept.begin(), kept.end());
  return dimensions;
}

Expr before_aligned(const Expr& element) {
  const int bytes = bytes_of(element->type);
  const Expr excess = misalignment(element, bulk_alignment);
  return binary(Op::floor_mod, bulk_alignment / bytes - udiv(excess, bytes), bulk_alignment / bytes);
}

std::optional<std::vector<BulkDimension>> bulk_class_dimensions(const View& view, const Buffer& buffer,
                                                                const TileScope& scope) {
  const std::int64_t run = bulk_alignment / bytes_of(buffer.type);
  const std::vector<Expr> strides = strides_of(buffer);
  Expr head;
  for (std::size_t at = 0; at < strides.size(); ++at) {
    if (as_integer(strides[at]) != 1) continue;
    for (const Linear::Term& term : linear_form(cast(Type::i32, view.element->args[at])).terms) {
      const Range range = range_of(term.factor, scope.ranges);
      const bool is_local = term.factor->op == Op::variable && !scope.axes.contains(term.factor->name);
      if (is_local && term.coefficient == 1 && range.low == 0 && range.high == run - 1) head = term.factor;
    }
  }
  if (!head) return std::nullopt;
  Buffer aligned = buffer;
  aligned.alignment = bulk_alignment;
  const Substitution headless = {{head->name, 0}};
  auto dimensions =
      bulk_dimensions({substitute(view.element, headless), substitute(view.where, headless)}, aligned, scope);
  if (!dimensions || dimensions->size() != 2) return std::nullopt;
  BulkDimension& columns = dimensions->front();
  const BulkDimension& rows = dimensions->back();
  if (range_of(columns.origin, scope.ranges).low < 0 || rows.axis.empty() ||
      range_of(rows.stride * rows.step, scope.ranges).multiple % run != 0) {
    return std::nullopt;
  }
  columns.origin = columns.origin + head;
  return dimensions;
}

std::optional<std::vector<BulkDimension>> bulk_store_dimensions(const View& view, const Buffer& buffer,
                                                                const TileScope& scope) {
  auto dimensions = bulk_dimensions(view, buffer, scope);
  if (!dimensions || dimensions->back().shifts) return std::nullopt;
  const std::int64_t row_bytes = range_of(dimensions->front().extent, scope.ranges).multiple * bytes_of(buffer.type);
  return row_bytes % bulk_alignment == 0 ? dimensions : std::nullopt;
}

}  // namespace warploom
