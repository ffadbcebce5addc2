#include "gradient/nests.h"

#include <algorithm>

#include "analysis/integer_sets.h"
#include "gradient/segments.h"

namespace warploom::gradient {
namespace {

/// A loop with a constant extent below this keeps that extent, so that it can be unrolled.
constexpr std::int64_t most_taps = 32;

Block only_where(const Expr& test, Block body, const SourceSpan& span) {
  return as_integer(test) == 1 ? body : Block{{If{test, std::move(body)}, span}};
}

/// The guard as a bound on the index: it holds from that value on, or if `is_upper` before it.
struct Limit {
  Expr bound;
  bool is_upper = false;
};

std::optional<Limit> limit_on(const Index& index, const Guard& guard) {
  const std::optional<Linear> margin = guard.is_range() ? margin_in(guard.test) : std::nullopt;
  if (!margin) return std::nullopt;
  const Expr gap = to_expr(*margin, Type::i64);
  const std::int64_t slope = slope_along(gap, index.name).value_or(0);
  if (slope == -1) return Limit{simplify(gap + variable(index.name)), true};
  if (slope == 1) return Limit{simplify(variable(index.name) - gap + 1), false};
  return std::nullopt;
}

/// The target's indices in its order, and then the others. One that data bounds follows those that pick the data.
std::vector<Index> in_loop_order(const Step& step) {
  std::vector<Index> order = step.indices;
  if (!step.target) return order;
  std::ranges::stable_sort(order, {}, [&](const Index& index) {
    const auto has_index = [&](const Expr& subscript) { return mentions(subscript, index.name); };
    return std::ranges::find_if(step.target->args, has_index) - step.target->args.begin();
  });
  for (const Index& index : step.indices) {
    std::vector<Expr> bounds;
    for (const Guard& guard : step.guards) {
      if (const auto limit = limit_on(index, guard); limit && has_load(limit->bound)) bounds.push_back(limit->bound);
    }
    // A product with one such bound is a masked one, whose tiles can be skipped in either order.
    if (bounds.size() < (is_matrix_product(step) ? 2 : 1)) continue;
    const auto place = std::ranges::find(order, index.name, &Index::name);
    std::stable_partition(place, order.end(), [&](const Index& other) { return mentions(bundle(bounds), other.name); });
  }
  return order;
}

class NestBuilder {
 public:
  explicit NestBuilder(Symbols& symbols) : symbols_(symbols) {}

  Block block_of(Steps steps, NameSet pending) {
    Block block;
    for (std::size_t at = 0; at < steps.size(); ++at) {
      const Step step = steps[at];
      const std::optional<Rows> rows = rows_of(step);
      const Steps epilogue = rows ? take_epilogue(steps, at, *rows) : Steps();
      NameSet used = reads_of(step);
      used.merge(writes_of(step));
      used.merge(writes_of(epilogue));
      for (const std::string& name : used) {
        if (pending.erase(name) > 0) block.push_back({Decl{symbols_.arrays.at(name)}, step.span});
      }
      append(block, rows                            ? segments_of(step, *rows, epilogue)
                    : step.kind == Step::Kind::loop ? loop_of(step)
                                                    : nest_of(step));
    }
    return block;
  }

 private:
  /// A sum that takes each row's terms from its segment.
  ///
  ///   for e in 0..E { for m in starts[e]..starts[e + 1] { z[m, n] = sum(...); y[m, n] = silu(z[m, n]) } }
  Block segments_of(const Step& sum, const Rows& rows, const Steps& epilogue) {
    Block block;
    const Expr total = load(symbols_.names.fresh("acc"), sum.target->type);
    Step terms = {.indices = indices_not_in(bundle({sum.target, variable(rows.segment.name)}), sum.indices),
                  .guards = rows.others};
    std::vector<For> inner = loops_of(terms, 0, 0);
    const Expr zero = constant(total->type, 0);
    Block body = {{Decl{{total->name, total->type, {}, Space::registers}}, sum.span}, {Store{total, zero}, sum.span}};
    append(body, inside(inner, 0, {{Store{total, select(test_of(terms.guards), sum.value, zero), Op::add}, sum.span}},
                        sum.span));
    body.push_back({Store{sum.target, total}, sum.span});
    for (const Step& step : epilogue) {
      const Expr elsewhere = value_outside(step, rows);
      if (elsewhere->op == Op::constant)
        append(
            block,
            nest_of(
                {Step::Kind::define, indices_in(sum.target, sum.indices), {}, step.target, elsewhere, {}, step.span}));
      body.push_back({Store{step.target, value_inside(step, rows)}, step.span});
    }
    Step points = {.indices = indices_not_in(rows.row, indices_in(sum.target, sum.indices))};
    points.indices.insert(points.indices.begin(), {rows.segment, indices_in(rows.row, sum.indices)[0]});
    std::vector<For> outer = loops_of(points, 0, 0);
    outer[1].begin = rows.begin;
    outer[1].end = rows.end;
    append(block, inside(outer, 0, std::move(body), sum.span));
    return block;
  }
  Block loop_of(const Step& step) {
    const InsideLoop inside(symbols_, step);
    const Expr& trips = step.counter.extent;
    For loop = {variable(step.counter.name), constant(Type::i64, 0), trips, constant(Type::i64, 1)};
    if (step.backwards) loop = {loop.index, simplify(trips - 1), constant(Type::i64, -1), constant(Type::i64, -1)};
    loop.body = block_of(step.body, step.locals);
    return {{std::move(loop), step.span}};
  }

  /// A loop for each of the step's indices. The guards that become their bounds leave the step.
  std::vector<For> loops_of(Step& step, std::size_t fixed_depth, std::size_t leading) {
    std::vector<For> loops;
    for (const Index& index : step.indices)
      loops.push_back({variable(index.name), constant(Type::i64, 0), index.extent, constant(Type::i64, 1)});
    Guards left;
    std::size_t deepest = 0;
    for (std::size_t at = 0; at < step.guards.size(); ++at) {
      const Guard& guard = step.guards[at];
      std::size_t depth = loops.size();
      while (depth > 0 && !mentions(guard.test, step.indices[depth - 1].name)) --depth;
      const std::optional<Limit> limit = depth > 0 ? limit_on(step.indices[depth - 1], guard) : std::nullopt;
      const bool is_short = limit && as_integer(step.indices[depth - 1].extent).value_or(most_taps) < most_taps;
      const bool may_move = limit && (depth > fixed_depth || at < leading) && (!is_short || guard.is_exact()) &&
                            ((left.empty() && depth >= deepest) || is_safe(limit->bound, {}, step.indices, symbols_));
      if (!may_move) {
        left.push_back(guard);
        continue;
      }
      deepest = std::max(deepest, depth);
      const std::vector<Index> outer(step.indices.begin(),
                                     step.indices.begin() + static_cast<std::ptrdiff_t>(depth) - 1);
      narrow(loops[depth - 1], *limit, guard.is_exact(), step.indices[depth - 1], premises_over(outer, symbols_));
    }
    step.guards = std::move(left);
    return loops;
  }

  static void narrow(For& loop, const Limit& limit, bool is_exact, const Index& index, const Premises& known) {
    Expr& bound = limit.is_upper ? loop.end : loop.begin;
    const bool is_box = limit.is_upper ? bound == index.extent : as_integer(bound) == 0;
    const Expr is_tighter = limit.is_upper ? less_equal(limit.bound, bound) : less_equal(bound, limit.bound);
    if ((is_box && is_exact) || implies(known, is_tighter)) {
      bound = limit.bound;
    } else {
      bound = binary(limit.is_upper ? Op::min : Op::max, limit.bound, bound);
    }
  }

  static Block inside(std::vector<For>& loops, std::size_t depth, Block body, const SourceSpan& span) {
    for (; loops.size() > depth; loops.pop_back()) {
      loops.back().body = std::move(body);
      body = {{std::move(loops.back()), span}};
    }
    return body;
  }

  Block nest_of(Step step) {
    step.guards = without_owner_tests(std::move(step.guards));
    const bool defines = step.kind == Step::Kind::define;
    if (defines && step.combine && !is_gathered(step)) {
      const std::string& array = step.target->name;
      const Expr identity = identity_of(*step.combine, step.target->type);
      Block block = nest_of(
          {Step::Kind::define, symbols_.axes_of(array), {}, symbols_.element_of(array), identity, {}, step.span});
      step.kind = Step::Kind::update;
      append(block, nest_of(std::move(step)));
      return block;
    }
    if (step.kind == Step::Kind::update) {
      const Substitution values = eliminate_equalities(step.guards, step.indices);
      map_reads(step, [&](const Expr& expr) { return simplify(substitute(expr, values)); });
    }
    step.indices = in_loop_order(step);
    if (defines && step.combine) return reduction_of(std::move(step));
    const std::optional<Guards> guards = needed_guards(step.guards, step.indices, symbols_);
    if (!guards) return {};
    step.guards = *guards;
    std::vector<For> loops = loops_of(step, 0, 0);
    const Expr test = test_of(step.guards);
    Block body = step.verbatim;
    if (defines) {
      body = {{Store{step.target, select(test, step.value, constant(step.value->type, 0))}, step.span}};
    } else if (step.target) {
      body = {{Store{step.target, step.value, step.combine}, step.span}};
    }
    return inside(loops, 0, defines ? std::move(body) : only_where(test, std::move(body), step.span), step.span);
  }

  /// Whether each element of a reduction's target can gather its own terms.
  [[nodiscard]] bool is_gathered(const Step& step) const {
    std::vector<Index> order = in_loop_order(step);
    order.resize(std::min(order.size(), step.target->args.size()));
    return covers_array(step.target, order, symbols_);
  }

  Block reduction_of(Step step) {
    const std::size_t rank = step.target->args.size();
    const Guards leading(step.guards.begin(), step.guards.begin() + static_cast<std::ptrdiff_t>(leading_guards(step)));
    std::vector<For> loops = loops_of(step, rank, leading.size());
    const auto inner = std::ranges::find_if(
        step.guards, [&](const Guard& guard) { return std::ranges::count(leading, guard.test, &Guard::test) == 0; });
    const Expr total = load(symbols_.names.fresh("acc"), step.target->type);
    const Expr identity = identity_of(*step.combine, total->type);
    const Expr term = select(test_of({inner, step.guards.end()}), step.value, identity);
    Block body = {{Decl{{total->name, total->type, {}, Space::registers}}, step.span},
                  {Store{total, identity}, step.span}};
    append(body, inside(loops, rank, {{Store{total, term, step.combine}, step.span}}, step.span));
    body.push_back({Store{step.target, total}, step.span});
    return inside(loops, 0, only_where(test_of({step.guards.begin(), inner}), std::move(body), step.span), step.span);
  }

  Symbols& symbols_;
};

}  // namespace

Substitution eliminate_equalities(Guards& guards, std::vector<Index>& free) {
  Substitution values;
  for (std::size_t at = 0; at < guards.size(); ++at) {
    const Expr test = guards[at].test;
    if (!guards[at].is_range() || test->op != Op::equal) continue;
    const auto index = std::ranges::find(free, test->args[0]->name, &Index::name);
    const Expr& value = test->args[1];
    const auto place = guards.begin() + static_cast<std::ptrdiff_t>(at);
    if (index == free.end() || mentions(value, index->name)) continue;
    // An earlier guard may be what makes the value safe to load.
    if (has_load(value) && mentions(test_of({guards.begin(), place}), index->name)) continue;
    const Substitution one = {{index->name, value}};
    const Guards within = {{less_equal(0, value), Guard::Kind::edge}, {less(value, index->extent), Guard::Kind::edge}};
    const auto after = guards.erase(place);
    guards.insert(has_load(value) ? after : guards.begin(), within.begin(), within.end());
    for (Guard& guard : guards) guard.test = simplify(substitute(guard.test, one));
    for (auto& [name, earlier] : values) earlier = substitute(earlier, one);
    values[index->name] = value;
    free.erase(index);
  }
  return values;
}

Block nests_of(const Steps& steps, const NameSet& declared, Symbols& symbols) {
  NameSet temporaries;
  for (const Step& step : steps) {
    temporaries.merge(reads_of(step));
    temporaries.merge(writes_of(step));
  }
  for (const std::string& name : declared) temporaries.erase(name);
  return NestBuilder(symbols).block_of(steps, std::move(temporaries));
}

}  // namespace warploom::gradient
