#include <algorithm>

#include "lower/tile/rings.h"
#include "lower/tile/transfer.h"

namespace warploom {
namespace {

/// One iteration's copies. Those that pass through registers start early and land late.
struct Fetch {
  Block declarations;
  Block loads;
  Block landings;
  bool is_async = false;
};

Fetch fetch_of(TileLaunch& tiles, const Block& body, const Ring& ring) {
  Fetch fetch;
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

/// before: for s in 0..steps { copy xs <- x(s) depth 3; read xs }
/// after:  for p in 0..2 { if p < steps { copy xs <- x(p) } }
///         for s in 0..steps { read xs; if s + 2 < steps { copy xs <- x(s + 2) } }
///
/// A copy lands after the reads, in the slot that the iteration before read, so one barrier serves both.
Block skew(TileLaunch& tiles, Stmt stmt, const Ring& ring) {
  For& loop = *as<For>(stmt);
  const Fetch fetch = fetch_of(tiles, loop.body, ring);
  const auto at = [&](const Expr& iteration, const Block& copies, bool commits) {
    Block block;
    if (!copies.empty())
      block = {only_if(less(iteration, loop.end), substitute(copies, {{loop.index->name, iteration}}))};
    if (commits) block.push_back(effect("copy_async_commit"));
    return block;
  };

  Block result = fetch.declarations;
  result.push_back({Note{"Fill the pipeline."}});
  result.push_back({Store{ring.uses, 1}});
  append(result, unrolled(tiles, "stage", ring.depth - 1, [&](const Expr& stage) {
           Block block = at(loop.begin + stage * loop.step, fetch.loads, false);
           append(block, at(loop.begin + stage * loop.step, fetch.landings, fetch.is_async));
           block.push_back(count_use(ring));
           return block;
         }));

  const Expr next = loop.index + loop.step * (ring.depth - 1);
  const bool starts_early = fetch.is_async && ring.depth == 2 && fetch.loads.empty();
  Block body = starts_early ? at(next, fetch.landings, true) : at(next, fetch.loads, false);
  for (Stmt& inner : loop.body) {
    if (counts_use(inner, ring) && !starts_early) append(body, at(next, fetch.landings, fetch.is_async));
    if (!fills(inner, ring)) body.push_back(std::move(inner));
  }
  loop.body = std::move(body);
  result.push_back(std::move(stmt));
  return result;
}

}  // namespace

void run_ahead(TileLaunch& tiles, const Ring& ring) {
  tiles.launch.body = rewrite(tiles.launch.body, [&](Stmt stmt) {
    const auto* loop = as<For>(stmt);
    const auto is_fill = [&](const Stmt& inner) { return fills(inner, ring); };
    if (loop == nullptr || std::ranges::none_of(loop->body, is_fill)) return Block{std::move(stmt)};
    return skew(tiles, std::move(stmt), ring);
  });
}

}  // namespace warploom
