#include "schedule/plan/small_nests.h"

#include <algorithm>
#include <ranges>

#include "analysis/graph/conditions.h"
#include "analysis/loop_forms.h"
#include "analysis/terms.h"
#include "common/facts.h"
#include "schedule/nest/costs.h"
#include "schedule/plan/checks.h"

namespace warploom {
namespace {

/// So many threads fill a row together.
constexpr int row_fillers = 16;

Expr wide_constant(std::int64_t value) { return constant(Type::i64, value); }

/// The maps from 0 that the statement starts with.
std::vector<const For*> box_around(const Stmt& stmt) {
  std::vector<const For*> loops = as<For>(stmt) != nullptr ? perfect_nest(stmt) : std::vector<const For*>();
  const auto is_plain = [](const For* loop) {
    return loop->kind == LoopKind::map && as_integer(loop->begin) == 0 && as_integer(loop->step) == 1 &&
           !has_load(loop->end);
  };
  loops.erase(std::ranges::find_if_not(loops, is_plain), loops.end());
  return loops;
}

/// The store of a nest that sets a matrix to a constant, row by row; null for any other.
const Store* fill_in(const Stmt& stmt) {
  const std::vector<const For*> loops = box_around(stmt);
  const Store* store = loops.size() > 1 && loops.back()->body.size() == 1 ? as<Store>(loops.back()->body[0]) : nullptr;
  const bool fills = store != nullptr && !store->combine && store->value->op == Op::constant &&
                     std::ranges::equal(store->target->args, loops, {}, {}, &For::index);
  return fills ? store : nullptr;
}

/// Whether the block is sure to store all of a row, given the indices and ends of the loops around it.
bool stores_row(const Block& block, const std::string& array, const std::vector<const For*>& fill, const Expr& row,
                Substitution ends) {
  return std::ranges::any_of(block, [&](const Stmt& stmt) {
    if (const auto* store = as<Store>(stmt)) {
      const std::vector<Expr>& subscripts = store->target->args;
      if (store->target->name != array || store->combine || subscripts[0] != row) return false;
      Substitution left = ends;
      for (std::size_t axis = 1; axis < subscripts.size(); ++axis) {
        const auto loop = left.extract(subscripts[axis]->name);
        if (!loop || subscripts[axis]->op != Op::variable || loop.mapped() != fill[axis]->end) return false;
      }
      return left.empty();
    }
    const auto* loop = as<For>(stmt);
    if (loop == nullptr || as_integer(loop->begin) != 0 || as_integer(loop->step) != 1) return false;
    Substitution inside = ends;
    inside[loop->index->name] = loop->end;
    return stores_row(loop->body, array, fill, row, std::move(inside));
  });
}

/// That row `fill[0]` is one which the rounds store before anything reads it. Absent if that cannot be said.
Expr is_overwritten(const Stmt& stmt, const std::string& array, const std::vector<const For*>& fill) {
  const auto* rounds = as<For>(stmt);
  if (rounds == nullptr || as_integer(rounds->begin) != 0 || as_integer(rounds->step) != 1) return {};
  const For* first = nullptr;
  for (const Stmt& inner : rounds->body) {
    const Effects effects = effects_of(inner);
    if (!effects.reads.contains(array) && !effects.writes.contains(array)) continue;
    const auto* rows = as<For>(inner);
    if (rows == nullptr || as_integer(rows->step) != 1) return {};
    const auto reads_elsewhere = [&](const Expr& node) {
      return node->op == Op::load && node->name == array && node->args[0] != rows->index;
    };
    if (first == nullptr
            ? effects.reads.contains(array) || !stores_row(rows->body, array, fill, rows->index, {})
            : rows->begin != first->begin || rows->end != first->end || any_node(rows->body, reads_elsewhere)) {
      return {};
    }
    first = first == nullptr ? rows : first;
  }
  if (first == nullptr) return {};
  const Expr begin =
      first->begin->op == Op::max && as_integer(first->begin->args[1]) == 0 ? first->begin->args[0] : first->begin;
  const Expr end = first->end->op == Op::min && first->end->args[1] == fill[0]->end ? first->end->args[0] : first->end;
  const auto in_round = [&](const Expr& bound, const Expr& round) {
    return simplify(substitute(bound, {{rounds->index->name, round}}));
  };
  if (!has_load(begin) || may_fault(begin) || in_round(begin, rounds->index + 1) != simplify(end) ||
      mentions_any(begin, definitions_in(rounds->body)) || mentions_any(begin, effects_of(stmt).writes)) {
    return {};
  }
  const Expr& row = fill[0]->index;
  return both(less(0, rounds->end),
              both(less_equal(in_round(begin, wide_constant(0)), row), less(row, in_round(begin, rounds->end))));
}

Stmt fill_rows_unless(const Stmt& fill, const Expr& is_skipped, Names& names) {
  const std::vector<const For*> loops = box_around(fill);
  const Expr filler = variable(names.fresh("filler"));
  Block body = loops.back()->body;
  for (const For* loop : loops | std::views::drop(1) | std::views::reverse) {
    const bool is_shared = loop == loops.back();
    body = {{For{loop->index, is_shared ? filler : loop->begin, loop->end,
                 is_shared ? wide_constant(row_fillers) : loop->step, std::move(body), LoopKind::sequential},
             fill.span}};
  }
  body = {{If{negation_of(is_skipped), std::move(body)}, fill.span}};
  body = {{For{filler, wide_constant(0), wide_constant(row_fillers), wide_constant(1), std::move(body), LoopKind::map},
           fill.span}};
  return {For{loops[0]->index, loops[0]->begin, loops[0]->end, loops[0]->step, std::move(body), LoopKind::map},
          fill.span};
}

bool is_rare(const Stmt& stmt) {
  const std::vector<const For*> loops = box_around(stmt);
  const If* branch = !loops.empty() && loops.back()->body.size() == 1 ? as<If>(loops.back()->body[0]) : nullptr;
  const auto does_more = [](const Stmt& inner) {
    return as<Store>(inner) != nullptr && as<Store>(inner)->value->op != Op::constant;
  };
  const auto is_boxed = [&](const For* loop) { return !mentions_any(loop->end, definitions_in({stmt})); };
  return branch != nullptr && branch->otherwise.empty() && !any_statement({stmt}, does_more) &&
         std::ranges::all_of(loops, is_boxed) && (any_node({stmt}, may_fault) || has_loop(branch->then));
}

/// Whether a map has so few points, and so little to do at each, that its launch takes longer than it does.
bool is_tiny(const Stmt& stmt, const Integers& values) {
  constexpr double most_points = 65536;
  constexpr std::int64_t most_trips = 2;
  const std::vector<const For*> loops = box_around(stmt);
  double points = 1;
  for (const For* loop : loops)
    points *= mentions_any(loop->end, definitions_in(stmt)) ? most_points + 1
                                                            : static_cast<double>(estimate(loop->end, values));
  const auto is_long = [&](const For& loop) {
    return loop.kind != LoopKind::sequential || as_integer(loop.begin) != 0 ||
           evaluate(loop.end, values).value_or(most_trips + 1) > most_trips;
  };
  return !loops.empty() && points <= most_points && !has_binding(stmt) && !any_loop(loops.back()->body, is_long);
}

/// Past the last of the passes that start at `first`: reductions to scalars, and maps that use those. `first` if none.
Block::const_iterator end_of_single_row(Block::const_iterator first, const Block& block, const Integers& values) {
  constexpr double most_work = 1 << 15;
  std::set<std::string> scalars;
  std::set<std::string> totals;
  std::set<std::string> mapped;
  auto end = first;
  for (auto at = first; at != block.end(); ++at) {
    const auto* loop = as<For>(*at);
    const auto* store = as<Store>(*at);
    if (store != nullptr && store->target->args.empty()) scalars.insert(store->target->name);
    if (scalars.empty()) break;
    if (as<Decl>(*at) != nullptr) continue;
    if (loop == nullptr && store == nullptr) break;
    const auto is_irregular = [&](const For& own) {
      return !is_parallel(own) || own.kind != loop->kind || !evaluate(own.end - own.begin, values);
    };
    const Effects effects = effects_of(*at);
    if (has_binding(*at) || any_loop({*at}, is_irregular) || work_in({*at}, values) > most_work ||
        meet(effects.reads, mapped) || meet(effects.writes, mapped)) {
      break;
    }
    if (loop != nullptr && loop->kind == LoopKind::map) {
      if (!meet(effects.reads, totals)) break;
      mapped.insert(effects.writes.begin(), effects.writes.end());
      end = at + 1;
    } else if (!std::ranges::includes(scalars, effects.writes)) {
      break;
    } else if (loop != nullptr || meet(effects.reads, totals)) {
      totals.insert(effects.writes.begin(), effects.writes.end());
    }
  }
  // The scalars then live in registers, so nothing else may know of them.
  const auto is_private = [&](const std::string& name) {
    const auto is_declaration = [&](const Stmt& stmt) { return as<Decl>(stmt) && as<Decl>(stmt)->buffer.name == name; };
    const auto uses_it = [&](const Stmt& stmt) { return !is_declaration(stmt) && mentions(Block{stmt}, name); };
    return std::any_of(block.begin(), end, is_declaration) && std::none_of(block.begin(), first, uses_it) &&
           std::none_of(end, block.end(), uses_it);
  };
  const auto is_outside = [&](const std::string& name) { return !mentions(Block(first, end), name); };
  std::erase_if(scalars, is_outside);
  return std::ranges::all_of(scalars, is_private) ? end : first;
}

/// Where the producer only stores each element of an array, the reader works those out for itself.
Stmt recomputing(const Stmt& producer, const Stmt& reader, const Facts& facts) {
  const std::vector<const For*> loops = box_around(producer);
  const Store* store = loops.back()->body.size() == 1 ? as<Store>(loops.back()->body[0]) : nullptr;
  if (store == nullptr || store->combine || may_fault(store->value) || mentions(store->value, store->target->name) ||
      effects_of(reader).writes.contains(store->target->name) ||
      !std::ranges::equal(store->target->args, loops, {}, {}, &For::index)) {
    return reader;
  }
  const auto array = facts.buffers.find(store->target->name);
  if (array == facts.buffers.end() || !std::ranges::equal(array->second.shape, loops, {}, {}, &For::end)) return reader;
  return map_expressions({reader}, [&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) {
      if (node->op != Op::load || node->name != store->target->name) return node;
      Substitution point;
      for (std::size_t axis = 0; axis < loops.size(); ++axis) point[loops[axis]->index->name] = node->args[axis];
      return substitute(store->value, point);
    });
  })[0];
}

/// One loop that numbers the points of each nest.
Stmt joined(const Block& nests, const Ranges& ranges, Names& names) {
  if (nests.size() == 1) return nests[0];
  For all = {variable(names.fresh("point")), wide_constant(0), wide_constant(0), wide_constant(1), {}, LoopKind::map};
  for (const Stmt& nest : nests) {
    const std::vector<const For*> loops = box_around(nest);
    Expr points = wide_constant(1);
    Substitution digits;
    for (const For* loop : loops | std::views::reverse) {
      const Expr rest = udiv(all.index, maximum(points, 1));
      digits[loop->index->name] = simplify(loop == loops[0] ? rest : umod(rest, maximum(loop->end, 1)), ranges);
      points = simplify(points * maximum(loop->end, 0), ranges);
    }
    all.end = simplify(maximum(all.end, points), ranges);
    all.body.push_back({If{less(all.index, points), substitute(loops.back()->body, digits)}, nest.span});
  }
  return {std::move(all), nests[0].span};
}

}  // namespace

Block trim_fills(Block block, Names& names) {
  for (auto fill = block.begin(); fill != block.end(); ++fill) {
    const Store* store = fill_in(*fill);
    if (store == nullptr) continue;
    const std::string array = store->target->name;
    const auto next = std::find_if(fill + 1, block.end(), [&](const Stmt& stmt) {
      const Effects effects = effects_of(stmt);
      return effects.reads.contains(array) || effects.writes.contains(array);
    });
    const Expr is_skipped = next == block.end() ? Expr() : is_overwritten(*next, array, box_around(*fill));
    const Block between(fill + 1, next);
    if (is_skipped && !mentions_any(is_skipped, effects_of(between).writes) &&
        !mentions_any(is_skipped, definitions_in(between)) &&
        std::ranges::none_of(between, [](const Stmt& stmt) { return as<Check>(stmt) != nullptr; }))
      *fill = fill_rows_unless(*fill, is_skipped, names);
  }
  return block;
}

Block join_single_rows(const Block& block, const Integers& values, Names& names) {
  Block result;
  for (auto first = block.begin(); first != block.end();) {
    const auto end = end_of_single_row(first, block, values);
    if (end == first) {
      result.push_back(*first++);
      continue;
    }
    Block row;
    for (; first != end; ++first) (as<Decl>(*first) != nullptr ? result : row).push_back(*first);
    const std::set<std::string> written = effects_of(row).writes;
    for (std::size_t at = result.size(); at-- > 0;) {
      auto* decl = as<Decl>(result[at]);
      if (decl == nullptr || !decl->buffer.shape.empty() || !written.contains(decl->buffer.name)) continue;
      decl->buffer.space = Space::registers;
      row.insert(row.begin(), result[at]);
      result.erase(result.begin() + static_cast<std::ptrdiff_t>(at));
    }
    const SourceSpan span = row.back().span;
    const Expr once = variable(names.fresh("once"));
    result.push_back(
        {For{once, wide_constant(0), wide_constant(1), wide_constant(1), std::move(row), LoopKind::map}, span});
  }
  return result;
}

Block join_small_nests(const Block& block, const Facts& facts, const Integers& values, Names& names) {
  Block result;
  Block waiting;
  const auto flush = [&] {
    if (!waiting.empty()) result.push_back(joined(waiting, facts.ranges, names));
    waiting.clear();
  };
  for (const Stmt& stmt : block) {
    if (!is_rare(stmt) && !is_tiny(stmt, values)) {
      if (as<Decl>(stmt) == nullptr) flush();
      result.push_back(stmt);
      continue;
    }
    Stmt own = stmt;
    for (const Stmt& before : waiting | std::views::reverse) own = recomputing(before, own, facts);
    // Reports may come in any order.
    const std::set<std::string> writes = effects_of(without_reports({own})).writes;
    const std::set<std::string> written = effects_of(without_reports(waiting)).writes;
    const bool must_wait =
        meet(writes, written) || meet(writes, effects_of(waiting).reads) || meet(effects_of(own).reads, written);
    if (must_wait) flush();
    waiting.push_back(must_wait ? stmt : own);
  }
  flush();
  return result;
}

}  // namespace warploom
