#include <algorithm>

#include "analysis/graph/conditions.h"
#include "analysis/loop_forms.h"
#include "analysis/terms.h"
#include "schedule/plan/apart.h"
#include "schedule/plan/partition.h"
#include "schedule/restructure/passes.h"
#include "schedule/restructure/trial.h"

namespace warploom {
namespace {

/// A block gets through less than this in the time that another launch takes.
constexpr double fewest_heavy_trips = 1 << 15;

/// More rows than this fill the chip as they are.
bool are_few(double rows, const Restructuring& context) { return rows < 16.0 * context.facts.target->multiprocessors; }

/// A loop's end, as what data says and the size that it cannot pass.
struct PaddedEnd {
  Expr length;
  Expr room;
};

std::optional<PaddedEnd> padded_end(const Expr& end, const Restructuring& context) {
  const Expr plain = unwidened(end);
  for (std::size_t side = 0; plain->op == Op::min && side < 2; ++side) {
    const Expr room = cast(end->type, plain->args[side]);
    if (context.value_of(room).value_or(0) <= 0) continue;
    const Expr length = cast(end->type, plain->args[1 - side]);
    const auto inner = padded_end(length, context);
    return inner && inner->room == room ? inner : PaddedEnd{length, room};
  }
  return std::nullopt;
}

bool is_padded(const For& loop, const Restructuring& context) {
  const auto is_changed = [&](const Expr& part) {
    return part->op == Op::load && effects_of(loop.body).writes.contains(part->name);
  };
  return is_parallel(loop) && has_load(loop.end) && as_integer(loop.begin) == 0 && as_integer(loop.step) == 1 &&
         padded_end(loop.end, context) && !contains(loop.end, is_changed);
}

/// Whether too few rows to fill the chip have a padded loop, and much work that they could share out with it or beside
/// it.
bool has_few_heavy_rows(const Block& block, double rows, const Restructuring& context) {
  if (!are_few(rows, context)) return false;
  const auto is_padded_here = [&](const For& loop) { return is_padded(loop, context); };
  return std::ranges::any_of(block, [&](const Stmt& stmt) {
    const auto* loop = as<For>(stmt);
    if (loop == nullptr || !is_parallel(*loop)) return false;
    if (is_padded(*loop, context)) return has_loop(loop->body);
    if (!context.is_counted(*loop)) return false;
    const auto is_beside = [&](const Stmt& other) { return &other != &stmt && any_loop({other}, is_padded_here); };
    const bool is_heavy =
        loop->kind == LoopKind::map && has_loop(loop->body) && innermost_trips(stmt, context) >= fewest_heavy_trips;
    return (is_heavy && std::ranges::any_of(block, is_beside)) ||
           has_few_heavy_rows(loop->body, rows * context.iterations_of({loop}), context);
  });
}

/// Whether a plan takes the statement as it is. One splits the rows by their true lengths, as in decoding attention.
bool is_planned(const Stmt& stmt, const Block& host, const Restructuring& context) {
  if (!may_hold_product(stmt)) return false;
  Names names = context.names;
  Partition partition;
  const Block cut = partition_block(host, context.facts, context.values, context.settings, "trial", names, partition);
  return std::ranges::any_of(cut, [&](const Stmt& each) {
    return as<Launch>(each) != nullptr && meet(effects_of(each).writes, effects_of(stmt).writes);
  });
}

Block where(const Expr& test, Block body) {
  auto* store = body.size() == 1 ? as<Store>(body[0]) : nullptr;
  if (store == nullptr || !store->combine || !store->target->args.empty()) return {{If{test, std::move(body)}}};
  store->value = select(test, store->value, identity_of(*store->combine, store->value->type));
  return body;
}

/// A loop can join the rows' maps only where it is alone in them.
Block with_heavy_loops_apart(Block nest, Restructuring& context) {
  const auto find = [&](const Block& block, std::size_t position, const std::vector<const For*>& maps) {
    const For& loop = *as<For>(block[position]);
    const bool is_heavy = block.size() > 1 && !maps.empty() && loop.kind == LoopKind::map && has_loop(loop.body) &&
                          are_few(context.iterations_of(maps), context) &&
                          innermost_trips(block[position], context) >= fewest_heavy_trips;
    return is_heavy ? std::optional(Stretch{position, position + 1}) : std::nullopt;
  };
  return change_isolated(std::move(nest), find, [](const Stmt& own) { return Block{own}; }, context);
}

}  // namespace

Block run_over_padding(Block host, Restructuring& context) {
  if (!is_gpu(*context.facts.target)) return host;
  Block result;
  for (const Stmt& stmt : host) {
    if (!has_few_heavy_rows({stmt}, 1, context) || has_binding(stmt) || multiplies_matrices(stmt) ||
        is_near_product(stmt, host) || is_planned(stmt, host, context)) {
      result.push_back(stmt);
      continue;
    }
    Block padded = rewrite(Block{stmt}, [&](Stmt inner) -> Block {
      auto* loop = as<For>(inner);
      const auto end = loop != nullptr && is_padded(*loop, context) ? padded_end(loop->end, context) : std::nullopt;
      // A length that is too large is reported where it is read, so some iteration must read it.
      if (end && may_fault(end->length)) result.push_back(require_of_sizes(less(loop->begin, end->room)));
      if (end)
        std::tie(loop->end, loop->body) = std::pair(end->room, where(less(loop->index, end->length), loop->body));
      return {std::move(inner)};
    });
    append(result, with_heavy_loops_apart(std::move(padded), context));
  }
  return result;
}

}  // namespace warploom
