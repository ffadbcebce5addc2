#include <algorithm>
#include <bit>

#include "analysis/dependence.h"
#include "common/facts.h"
#include "schedule/nest/reductions.h"
#include "schedule/restructure/events.h"
#include "schedule/restructure/passes.h"

namespace warploom {
namespace {

/// `for r in 0..R { for p in offset(r)..offset(r + 1) { body } }`
struct Rows {
  const For* loop = nullptr;
  For entries;  ///< With the row's lets in place of their names.
  Expr room;    ///< The extent of an axis that the entries walk.

  Expr offset(const Expr& row) const { return substitute(entries.begin, {{loop->index->name, row}}); }
};

std::optional<Rows> rows_in(const Stmt& stmt, const std::vector<const For*>& maps, const Restructuring& context) {
  const For& loop = *as<For>(stmt);
  if (loop.body.empty() || as<For>(loop.body.back()) == nullptr || !spans(loop, loop.end) ||
      !context.is_counted(loop) || context.value_of(loop.end) >= small_limit / 2)
    return std::nullopt;
  Block inner = {loop.body.back()};
  for (auto before = loop.body.rbegin() + 1; before != loop.body.rend(); ++before) {
    if (as<Let>(*before) == nullptr) return std::nullopt;
    inner = substitute(inner, {{as<Let>(*before)->name, as<Let>(*before)->value}});
  }
  Rows rows = {&loop, *as<For>(inner[0])};
  const For& entries = rows.entries;
  const auto is_outer = [&](const Expr& node) {
    return node->op == Op::variable && !context.value_of(node) && node != loop.index;
  };
  if (as_integer(entries.step) != 1 || !has_load(entries.begin) || may_fault(entries.begin) ||
      contains(entries.begin, is_outer) || simplify(rows.offset(loop.index + 1)) != simplify(entries.end) ||
      !context.facts.buffers.contains(unwidened(entries.begin)->name)) {
    return std::nullopt;
  }
  const std::set<std::string> written = arrays_written_by(stmt);
  bool reads_back = false;
  visit({stmt}, [&](const Stmt& each) {
    visit_loads(each, [&](const Expr& node) { reads_back = reads_back || written.contains(node->name); });
  });
  const auto has_kind = [&](LoopKind kind) {
    return any_loop(entries.body, [&](const For& each) { return each.kind == kind; });
  };
  // A plan gives each range of a grouped product tiles of its own.
  const bool may_be_grouped =
      has_kind(LoopKind::reduction) && (!maps.empty() || has_kind(LoopKind::map)) && multiplies_matrices(stmt);
  const auto is_global = [&](const std::string& name) { return context.facts.buffers.contains(name); };
  if (reads_back || may_be_grouped || !std::ranges::all_of(written, is_global)) return std::nullopt;
  visit_expressions(entries.body, [&](const Expr& node) {
    const auto axis = std::ranges::find(node->args, entries.index);
    if (node->op == Op::load && axis != node->args.end() && context.facts.buffers.contains(node->name))
      rows.room = context.facts.buffers.at(node->name).shape[static_cast<std::size_t>(axis - node->args.begin())];
  });
  return rows.room && context.value_of(rows.room) ? std::optional(rows) : std::nullopt;
}

/// Adds a nest that looks for offsets which go down or leave the room. Returns what is 0 if there are none.
Expr find_disorder(const Rows& rows, Restructuring& context, Block& host) {
  Expr found = load(context.add_workspace("disorder", Type::i32, {constant(Type::i64, 1)}, host), Type::i32,
                    {constant(Type::i64, 0)});
  const For& entries = rows.entries;
  const Expr is_in_order = both(both(less_equal(0, entries.begin), less_equal(entries.begin, entries.end)),
                                less_equal(entries.end, cast(Type::i64, rows.room)));
  const Expr any = load(context.names.fresh("any"), Type::i32);
  host.push_back(
      as_own_nest({},
                  {declare(any->name, any->type), assign(any, 0),
                   across(Level::none, rows.loop->index, rows.loop->end,
                          {assign(any, select(is_in_order, constant(Type::i32, 0), 1), Op::max)}, LoopKind::reduction),
                   assign(found, any)},
                  {}, context.names));
  return found;
}

/// Adds a nest that finds the row of each entry, or -1, and returns that for the entry at the loop's index.
Expr find_owners(const Rows& rows, const Expr& is_in_order, Restructuring& context, Block& host) {
  const Expr& entry = rows.entries.index;
  const Expr& count = rows.loop->end;
  Expr owner = load(context.add_workspace("row_of", Type::i32, {rows.room}, host), Type::i32, {entry});
  const Expr below = load(context.names.fresh("below"), Type::i64);
  const Expr bit = context.fresh("bit");
  const Expr probe = context.fresh("probe");
  Block step = {let(probe, below + binary(Op::shift_left, constant(Type::i64, 1), bit))};
  append(step, guarded(both(less(probe, count), less_equal(rows.offset(probe), entry)), {assign(below, probe)}));
  const auto row_bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(context.value_of(count).value())));
  host.push_back(require_of_sizes(less_equal(count, std::int64_t{1} << row_bits)));
  For search = loop_over(bit, row_bits - 1, -1, -1, std::move(step));
  search.kind = LoopKind::sequential;
  search.reason = "it is a binary search";
  const Expr is_held = both(both(is_in_order, less(0, count)),
                            both(less_equal(rows.offset(below), entry), less(entry, rows.offset(below + 1))));
  host.push_back(map_over(entry, rows.room,
                          {declare(below->name, below->type),
                           assign(below, 0),
                           {std::move(search)},
                           assign(owner, select(is_held, below, -1))}));
  return owner;
}

Block over_entries(const Stmt& nest, Restructuring& context) {
  std::vector<const For*> maps;
  const Stmt* inner = &nest;
  for (; as<For>(*inner)->kind == LoopKind::map; inner = as<For>(*inner)->body.data()) maps.push_back(as<For>(*inner));
  const Rows rows = rows_in(*inner, maps, context).value();
  Block host;
  // The offsets are known to exist only if the loops would read them.
  for (const For* map : maps) host.push_back(require_of_sizes(less(0, trip_count(*map, context.facts.ranges))));
  const Expr is_in_order = equal(find_disorder(rows, context, host), 0);
  const Expr owner = find_owners(rows, is_in_order, context, host);
  const Block body = substitute(rows.entries.body, {{rows.loop->index->name, cast(Type::i64, owner)}});
  const For flat = loop_over(rows.entries.index, 0, rows.room, 1, guarded(less_equal(0, owner), body));
  Block shared = simplify(wrap(maps, {{flat, nest.span}}, nest.span), context.facts.ranges);
  mark_loops(shared, context.facts.premises);
  append(host, std::move(shared));
  For as_written = *rows.loop;
  as_written.end = select(is_in_order, constant(as_written.end->type, 0), as_written.end);
  append(host, wrap(maps, {{std::move(as_written), nest.span}}, nest.span));
  return or_in_order(std::move(host), {nest}, context.facts.ranges);
}

}  // namespace

Block run_over_entries(Block host, Restructuring& context) {
  if (!is_gpu(*context.facts.target)) return host;
  const NestSchedule options = {.deterministic = true};
  const auto find = [&](const Block& block, std::size_t position, const std::vector<const For*>& maps) {
    const Stmt& loop = block[position];
    const bool is_found = as<For>(loop)->kind != LoopKind::map && any_loop(as<For>(loop)->body, bounds_load) &&
                          obstacle_to_sharing(*as<For>(loop), options) && is_worth_sharing(loop, maps, context) &&
                          rows_in(loop, maps, context);
    return is_found ? std::optional(Stretch{position, position + 1}) : std::nullopt;
  };
  return change_isolated(std::move(host), find, [&](const Stmt& nest) { return over_entries(nest, context); }, context);
}

}  // namespace warploom
