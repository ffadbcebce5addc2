#include "schedule/tile/gathers.h"

#include <algorithm>

#include "analysis/graph/conditions.h"
#include "ir/linear.h"
#include "schedule/tile/factors.h"

namespace warploom {
namespace {

constexpr int largest_page = 1 << 16;

/// Whether the condition says only that the subscript lies inside its axis.
bool is_bound_of(const Expr& condition, const Expr& subscript, const Expr& extent) {
  const Expr wide = cast(Type::i64, subscript);
  const Expr own = simplify(condition);
  return own == simplify(less_equal(0, wide)) || own == simplify(less(wide, extent));
}

/// A subscript such as `16 * table[j // 16] + j % 16`, as the start of a page and the place within that.
std::pair<Expr, Expr> start_and_offset(const Expr& subscript, const TileForm& form, Ranges ranges) {
  for (const Group* group : {&form.batch, form.sides.data(), &form.sides[1], &form.depth}) {
    for (const FormIndex& index : *group) ranges[index.name] = {0, range_of(index.extent, ranges).high - 1};
  }
  Linear offset = linear_form(cast(Type::i64, subscript));
  Linear start = offset;
  std::erase_if(offset.terms, [](const Linear::Term& term) { return has_load(term.factor); });
  std::erase_if(start.terms, [](const Linear::Term& term) { return !has_load(term.factor); });
  offset.constant = 0;
  const Expr within = to_expr(offset, Type::i64);
  const Range range = range_of(within, ranges);
  if (offset.terms.empty() || range.low < 0 || range.high >= largest_page) return {subscript, {}};
  return {to_expr(start, Type::i64), within};
}

}  // namespace

bool is_narrow_or_packed(const Expr& element) {
  constexpr std::int64_t most_packed = 8;
  const auto is_shared = [](const Expr& subscript) {
    return is_quotient(subscript) && subscript->args[1]->integer <= most_packed;
  };
  return is_narrow(element->type) || (is_integer(element->type) && std::ranges::any_of(element->args, is_shared));
}

View gather_in(const Expr& expr) {
  const auto [term, conditions] = unmasked(expr, constant(expr->type, 0));
  return is_gather(term) && !may_fault(expr) ? View{term, all_of(conditions)} : View();
}

void find_gather(Operand& operand) {
  const auto [term, conditions] = unmasked(operand.factor, constant(operand.factor->type, 0));
  Expr inner = term;
  while (inner->op == Op::cast) inner = Expr(inner->args[0]);
  const Expr guarded = select(all_of(conditions), inner, constant(inner->type, 0));
  const View gather = gather_in(guarded);
  if (!gather.element || inner->type == Type::boolean) return;
  operand.factor = rewrite(term, [&](const Expr& node) { return node == inner ? guarded : node; });
  std::tie(operand.source, operand.raw) = term == inner ? std::pair(gather, Expr()) : std::pair(View(), guarded);
  operand.packing = operand.side_packing = 1;
}

std::vector<Expr> sure_gathers_in(const Expr& expr) {
  if (gather_in(expr).element) return {expr};
  std::vector<Expr> found;
  if (expr->op == Op::select) {
    const std::vector<Expr> other = sure_gathers_in(expr->args[2]);
    std::ranges::copy_if(sure_gathers_in(expr->args[1]), std::back_inserter(found),
                         [&](const Expr& own) { return std::ranges::count(other, own) > 0; });
  }
  const bool is_lazy = expr->op == Op::select || expr->op == Op::logical_and || expr->op == Op::logical_or;
  for (std::size_t at = 0; at < (is_lazy ? 1 : expr->args.size()); ++at) {
    std::ranges::copy_if(sure_gathers_in(expr->args[at]), std::back_inserter(found),
                         [&](const Expr& own) { return std::ranges::count(found, own) == 0; });
  }
  return found;
}

View gathered_view(const View& source, const Buffer& array, const TileForm& form, const Frame& frame,
                   const Ranges& ranges) {
  Group clipped;
  for (const Group* group : {&form.batch, form.sides.data(), &form.sides[1], &form.depth}) {
    std::ranges::copy_if(*group, std::back_inserter(clipped), [&](const FormIndex& index) {
      return frame.clips.contains(index.name) &&
             (mentions(source.element, index.name) || mentions(source.where, index.name));
    });
  }
  std::vector<Expr> others = conjuncts(source.where);
  std::vector<Expr> subscripts;
  std::vector<Expr> bounds;
  std::set<std::string> settled;
  for (std::size_t at = 0; at < array.shape.size(); ++at) {
    Expr subscript = source.element->args[at];
    if (!has_load(subscript)) {
      subscripts.push_back(simplify(cast(Type::i32, in_frame(subscript, frame, ranges)), ranges));
      continue;
    }
    std::erase_if(others, [&](const Expr& condition) { return is_bound_of(condition, subscript, array.shape[at]); });
    Expr offset;
    std::tie(subscript, offset) = start_and_offset(subscript, form, ranges);
    const int nowhere = offset ? -2 * largest_page : -1;
    if (range_of(subscript, ranges).high > std::numeric_limits<std::int32_t>::max() || offset)
      subscript = maximum(minimum(subscript, array.shape[at]), nowhere);
    // A test of whole pages lets the bulk engine take a page at a time.
    std::vector<Expr> exists;
    for (const FormIndex& index : clipped) {
      const std::int64_t page = period_along(subscript, index.name);
      const TilePlace& own = frame.places.at(index.name);
      if (page == 0 && offset && mentions(offset, index.name) && range_of(own.origin, ranges).multiple % own.box == 0 &&
          range_of(index.extent, ranges).multiple % own.box == 0)
        settled.insert(index.name);
      if (page == 0) continue;
      const bool is_whole = page > 1 && range_of(index.extent, ranges).multiple % page == 0;
      const Expr place = in_frame(udiv(variable(index.name), page), frame, ranges);
      exists.push_back(is_whole ? less(cast(Type::i32, place), cast(Type::i32, udiv(index.extent, page)))
                                : frame.clips.at(index.name));
      settled.insert(index.name);
    }
    Expr place = select(all_of(exists), cast(Type::i32, in_frame(subscript, frame, ranges)), nowhere);
    if (offset) place = place + cast(Type::i32, in_frame(offset, frame, ranges));
    subscripts.push_back(simplify(place, ranges));
    bounds.insert(bounds.end(),
                  {less_equal(0, subscripts.back()), less(subscripts.back(), cast(Type::i32, array.shape[at]))});
  }
  std::erase_if(clipped, [&](const FormIndex& index) { return settled.contains(index.name); });
  std::vector<Expr> conditions = conjuncts(clip_of({&clipped}, frame));
  conditions.insert(conditions.end(), bounds.begin(), bounds.end());
  for (const Expr& condition : others) conditions.push_back(in_frame(condition, frame, ranges));
  return {with_args(source.element, std::move(subscripts)), all_of(conditions)};
}

}  // namespace warploom
