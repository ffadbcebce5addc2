#include <algorithm>

#include "ir/linear.h"
#include "lower/tile/rings.h"
#include "lower/tile/transfer.h"

namespace warploom {
namespace {

/// One iteration's copies. Those that pass through registers start early and land late.
struct StepCopies {
  Block declarations;
  Block loads;
  Block landings;
  bool is_async = false;
};

StepCopies fetch_of(TileLaunch& tiles, const Block& body, const Ring& ring) {
  StepCopies fetch;
  Substitution lets;
  for (const Stmt& stmt : body) {
    if (const auto* let = as<Let>(stmt)) lets[let->name] = substitute(let->value, lets);
    if (!fills(stmt, ring)) continue;
    Copy copy = *as<Copy>(substitute({stmt}, lets).front());
    std::vector<Expr> subscripts = copy.target.element->args;
    subscripts[0] = slot_of(ring, ring.depth - 1);
    copy.target.element = with_args(copy.target.element, subscripts);
    if (copy.engine == Engine::async) {
      fetch.is_async = true;
      fetch.landings.push_back({copy, stmt.span});
      continue;
    }
    const Spread spread = spread_for_memory(tiles, copy.target.element, copy.source);
    Buffer held = {.name = copy.target.element->name + "_next",
                   .type = copy.target.element->type,
                   .shape = {tiles.scope.axes.at(spread.axes[0]), tiles.scope.axes.at(spread.axes[1])},
                   .space = Space::registers,
                   .layout = spread.layout};
    fetch.declarations.push_back(declare(tiles, held));
    const View view = {
        load(held.name, held.type, {variable(spread.axes[0], Type::i32), variable(spread.axes[1], Type::i32)})};
    fetch.loads.push_back({Copy{view, copy.source}, stmt.span});
    fetch.landings.push_back({Copy{copy.target, view}, stmt.span});
  }
  return fetch;
}

/// The first iteration whose copies may be clipped; absent if that cannot be worked out.
Expr first_clipped(const TileLaunch& tiles, const For& loop, const StepCopies& fetch) {
  Expr end = loop.end;
  Expr possible = boolean(true);
  for (const Block* copies : {&fetch.loads, &fetch.landings}) {
    for (const Stmt& stmt : *copies) {
      const Expr inside = holds_everywhere(as<Copy>(stmt)->source.where, tiles.scope);
      if (!inside) return {};
      for (const Expr& condition : conjuncts(inside)) {
        if (!mentions(condition, loop.index->name)) {
          possible = both(possible, condition);
          continue;
        }
        const Expr margin =
            cast(Type::i32, condition->args[1] - condition->args[0] + (condition->op == Op::less ? 0 : 1));
        const std::int64_t fall = -coefficient_of(linear_form(margin), loop.index->name);
        const Expr at_zero = simplify(margin + loop.index * fall, tiles.scope.ranges);
        if (fall <= 0 || mentions(at_zero, loop.index->name)) return {};
        end = minimum(end, binary(Op::floor_div, at_zero + (fall - 1), fall));
      }
    }
  }
  return simplify(select(possible, end, loop.begin), tiles.scope.ranges);
}

/// The copies for one iteration. Unless they are `sure`, it may lie past the loop's end, and they may be clipped.
Block copies_at(const For& loop, const Expr& iteration, Block copies, bool sure, bool commits) {
  for (Stmt& stmt : copies) {
    if (sure) as<Copy>(stmt)->source.where = {};
  }
  Block block =
      guarded(sure ? boolean(true) : less(iteration, loop.end), substitute(copies, {{loop.index->name, iteration}}));
  if (commits) block.push_back(effect("copy_async_commit"));
  return block;
}

/// Copies land in the slot that the iteration before read, so they come after the barrier that this one's reads need:
/// asynchronous ones once the first product is under way, and the others last.
Block skewed_body(const For& loop, const StepCopies& fetch, const Ring& ring, bool sure) {
  const Expr next = loop.index + (ring.depth - 1);
  Block body = copies_at(loop, next, fetch.loads, sure, false);
  const auto is_product = [](const Stmt& stmt) { return as<Mma>(stmt) != nullptr; };
  auto place = std::ranges::find_if(loop.body, [&](const Stmt& stmt) { return counts_use(stmt, ring); });
  if (fetch.loads.empty()) {
    const auto product = std::ranges::find_if(loop.body, is_product);
    place = product != loop.body.end() ? product + 1 : ring.depth == 2 ? loop.body.begin() : place;
  }
  for (auto stmt = loop.body.begin(); stmt != loop.body.end(); ++stmt) {
    // Past the end, registers land in a slot that nobody reads. A branch around that would let the products sink
    // below it, with all their operands held at once.
    if (stmt == place) append(body, copies_at(loop, next, fetch.landings, sure || !fetch.is_async, fetch.is_async));
    if (!fills(*stmt, ring)) body.push_back(*stmt);
  }
  return body;
}

/// before: for s in 0..steps { copy xs <- x(s) depth 3; read xs }
/// after:  for p in 0..2 { if p < steps { copy xs <- x(p) } }
///         for s in 0..whole { read xs; copy xs <- x(s + 2), unclipped }
///         for s in whole..steps { read xs; if s + 2 < steps { copy xs <- x(s + 2) } }
Block skew(TileLaunch& tiles, const For& loop, const Ring& ring) {
  if (as_integer(loop.step) != 1) throw Error("a loop whose copies run ahead counts by 1");
  const StepCopies fetch = fetch_of(tiles, loop.body, ring);
  Block result = fetch.declarations;
  result.push_back({Note{"Fill the pipeline."}});
  result.push_back({Store{ring.uses, 1}});
  append(result, unrolled(tiles, "stage", ring.depth - 1, [&](const Expr& stage) {
           Block block = copies_at(loop, loop.begin + stage, fetch.loads, false, false);
           append(block, copies_at(loop, loop.begin + stage, fetch.landings, false, fetch.is_async));
           block.push_back(count_use(ring));
           return block;
         }));
  if (auto* stages = as<For>(result.back())) stages->unrolled = false;
  Expr rest = loop.begin;
  if (const Expr clipped = first_clipped(tiles, loop, fetch)) {
    rest = fresh_variable(tiles, "whole_steps",
                          {range_of(loop.begin, tiles.scope.ranges).low, range_of(loop.end, tiles.scope.ranges).high});
    result.push_back({Let{rest->name, maximum(loop.begin, clipped - (ring.depth - 1))}});
    result.push_back({Note{"The steps that fetch a whole tile."}});
    result.push_back({For{loop.index, loop.begin, rest, 1, skewed_body(loop, fetch, ring, true)}});
    result.push_back({Note{"The steps at the edges."}});
  }
  result.push_back({For{loop.index, rest, loop.end, 1, skewed_body(loop, fetch, ring, false)}});
  return result;
}

/// Outer loops are looked at first, since filling a pipeline puts copies into the loop around it.
Block skew_loops(TileLaunch& tiles, Block block, const Ring& ring) {
  Block result;
  for (Stmt& stmt : block) {
    const auto* loop = as<For>(stmt);
    if (loop != nullptr && std::ranges::any_of(loop->body, [&](const Stmt& inner) { return fills(inner, ring); })) {
      append(result, skew(tiles, *loop, ring));
      continue;
    }
    for (Block* inner : blocks_of(stmt)) *inner = skew_loops(tiles, std::move(*inner), ring);
    result.push_back(std::move(stmt));
  }
  return result;
}

}  // namespace

void run_ahead(TileLaunch& tiles, const Ring& ring) { tiles.launch.body = skew_loops(tiles, tiles.launch.body, ring); }

}  // namespace warploom
