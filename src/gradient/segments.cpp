#include "gradient/segments.h"

#include <algorithm>

#include "gradient/definitions.h"

namespace warploom::gradient {
namespace {

Expr row_of(const Guard& bound) { return bound.test->args[bound.test->op == Op::less ? 0 : 1]; }

}  // namespace

Guards without_owner_tests(Guards guards) {
  for (const Guard& bound : Guards(guards)) {
    if (bound.kind != Guard::Kind::segment) continue;
    std::erase_if(guards, [&](const Guard& guard) { return guard.test == is_owned(bound.owner, row_of(bound)); });
  }
  return guards;
}

std::optional<Rows> rows_of(const Step& step) {
  if (step.kind != Step::Kind::define || step.combine != Op::add) return std::nullopt;
  Rows rows;
  for (const Guard& guard : without_owner_tests(step.guards)) {
    if (guard.kind != Guard::Kind::segment) {
      rows.others.push_back(guard);
      continue;
    }
    if (rows.row && (rows.owner != guard.owner || rows.row != row_of(guard))) return std::nullopt;
    rows.row = row_of(guard);
    rows.owner = guard.owner;
    (guard.test->op == Op::less ? rows.end : rows.begin) = guard.test->args[guard.test->op == Op::less ? 1 : 0];
  }
  if (!rows.begin || !rows.end || std::ranges::count(step.target->args, rows.row) != 1) return std::nullopt;
  const std::vector<Index> segments = indices_in(bundle({rows.begin, rows.end}), step.indices);
  if (segments.size() != 1 || mentions(step.target, segments)) return std::nullopt;
  rows.segment = segments[0];
  return rows;
}

Expr value_inside(const Step& step, const Rows& rows) {
  const Expr owner = cast(Type::i64, load(rows.owner, Type::i32, {rows.row}));
  return rewrite(assuming(step.value, {is_owned(rows.owner, rows.row)}),
                 [&](const Expr& part) { return part == owner ? variable(rows.segment.name) : part; });
}

Expr value_outside(const Step& step, const Rows& rows) {
  const Expr value = simplify(assuming(step.value, {negation_of(is_owned(rows.owner, rows.row))}));
  const bool is_zero = value->op == Op::cast && value->args[0] == constant(value->args[0]->type, 0);
  return is_zero ? constant(value->type, 0) : value;
}

Steps take_epilogue(Steps& steps, std::size_t position, const Rows& rows) {
  const Step sum = steps[position];
  const std::vector<Index> points = indices_in(sum.target, sum.indices);
  const Expr is_inside = is_owned(rows.owner, rows.row);
  NameSet own = {sum.target->name};
  Effects passed;
  Steps epilogue;
  for (auto next = steps.begin() + static_cast<std::ptrdiff_t>(position) + 1; next != steps.end();) {
    Step step = *next;
    const auto is_like = [&](const Expr& subscript, const Expr& theirs) {
      return subscript->op == Op::variable && std::ranges::count(step.indices, subscript->name, &Index::name) > 0 &&
             same_extent(indices_in(subscript, step.indices)[0].extent, indices_in(theirs, points)[0].extent);
    };
    bool joins = step.kind == Step::Kind::define && !step.combine && meet(reads_of(step), own) &&
                 !meet(reads_of(step), passed.writes) && !passed.reads.contains(step.target->name) &&
                 !passed.writes.contains(step.target->name) &&
                 std::ranges::equal(step.target->args, sum.target->args, is_like);
    if (joins) {
      const Substitution point = indices_at(step.target, sum.target);
      map_reads(step, [&](const Expr& expr) { return substitute(expr, point); });
      visit(step.value,
            [&](const Expr& part) { joins = joins && (!own.contains(part->name) || part->args == sum.target->args); });
      // The sum has no value in the other rows, so what reads it there has none either.
      const Expr elsewhere = value_outside(step, rows);
      joins = joins && (step.guards.empty() ? elsewhere->op == Op::constant || unwidened(elsewhere) == sum.target ||
                                                  elsewhere == cast(elsewhere->type, sum.target)
                                            : test_of(step.guards) == is_inside);
    }
    if (joins) {
      own.insert(step.target->name);
      epilogue.push_back(std::move(step));
      next = steps.erase(next);
    } else {
      passed.reads.merge(reads_of(*next));
      passed.writes.merge(writes_of(*next));
      ++next;
    }
  }
  return epilogue;
}

}  // namespace warploom::gradient
