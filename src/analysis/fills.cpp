#include <algorithm>
#include <span>

#include "analysis/integer_sets.h"
#include "analysis/passes.h"
#include "ir/simplify.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// Testing more would cost as much as the stores that it saves.
constexpr int largest_condition = 24;
constexpr std::size_t farthest_writer = 16;
constexpr std::size_t most_writes = 8;

/// The conditions under which each sure write in `later`, before any read of the buffer, lands on `element`.
/// Adds to `indices` the loops that they range over.
std::vector<std::vector<Expr>> overwrites_of(const Expr& element, std::span<const Stmt> later,
                                             std::set<std::string>& indices) {
  std::vector<std::vector<Expr>> writes;
  std::set<std::string> unknown;
  for (const Stmt& stmt : later.first(std::min(later.size(), farthest_writer))) {
    if (const auto* let = as<Let>(stmt)) unknown.insert(let->name);
    if (!names_in(stmt).contains(element->name)) continue;
    if (effects_of(stmt).reads.contains(element->name)) break;
    const AccessSet touched = accesses_of(stmt);
    visit(Block{stmt}, [&](const Stmt& each) {
      if (const auto* loop = as<For>(each)) indices.insert(loop->index->name);
    });
    std::ranges::set_difference(touched.locals, indices, std::inserter(unknown, unknown.end()));
    for (const Access& access : touched.by_buffer.at(element->name)) {
      std::vector<Expr> lands = access.when;
      for (std::size_t axis = 0; axis < element->args.size(); ++axis) {
        lands.push_back(equal(access.subscripts[axis], element->args[axis]));
      }
      if (writes.size() < most_writes && !mentions_any(all_of(lands), unknown)) writes.push_back(std::move(lands));
    }
  }
  return writes;
}

/// Under which the fill of `element` still matters.
Expr condition_to_fill(const Stmt& fill, const Expr& element, std::span<const Stmt> later, Premises known) {
  std::set<std::string> indices;
  const std::vector<std::vector<Expr>> writes = overwrites_of(element, later, indices);
  for (const For* loop : perfect_nest(fill))
    std::ranges::remove_copy_if(range_conditions(*loop), std::back_inserter(known), has_load);
  Expr needed = boolean(true);
  for (const std::vector<Expr>& lands : writes) {
    std::set<std::string> parameters;
    visit(both(all_of(known), all_of(lands)), [&](const Expr& node) {
      if (node->op == Op::variable && !indices.contains(node->name)) parameters.insert(node->name);
    });
    const Expr missed = condition_for_never(lands, known, parameters);
    if (!missed) continue;
    needed = both(needed, missed);
    known.push_back(missed);
    if (may_hold(known) == Verdict::never) return boolean(false);
  }
  return cost_of(needed) <= largest_condition ? simplify(needed) : boolean(true);
}

}  // namespace

Kernel trim_fills(Kernel kernel) {
  outermost_first(kernel.body, {premises_of(kernel)}, [](Block& block, const Site& site) {
    Block result;
    for (auto stmt = block.begin(); stmt != block.end(); ++stmt) {
      const Store* fill = fill_of(*stmt);
      const Expr needed = fill != nullptr
                              ? condition_to_fill(*stmt, fill->target, {stmt + 1, block.end()}, site.premises)
                              : boolean(true);
      if (as_integer(needed) == 1) {
        result.push_back(std::move(*stmt));
      } else if (as_integer(needed) != 0) {
        append(result, wrap(perfect_nest(*stmt), {{If{needed, {{*fill, stmt->span}}}, stmt->span}}, stmt->span));
      }
    }
    block = std::move(result);
  });
  return kernel;
}

}  // namespace warploom
