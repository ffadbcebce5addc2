#include "schedule/cpu/lanes.h"

#include <algorithm>
#include <utility>

#include "analysis/loop_forms.h"
#include "common/loops.h"

namespace warploom {
namespace {

/// A dearer term takes longer than its load.
constexpr int most_grouped_cost = 12;

bool holds_loop(const Stmt& stmt) {
  return as<For>(stmt) != nullptr ||
         std::ranges::any_of(blocks_of(stmt), [](const Block* each) { return has_loop(*each); });
}

/// Turns into arrays the lets and scalars of the block that are used past the next loop.
Block with_lasting_scalars_widened(Block block, const Expr& lane, std::int64_t width, Names& names,
                                   Block& declarations) {
  std::map<std::string, std::size_t> last_use;
  for (std::size_t position = 0; position < block.size(); ++position) {
    for (const std::string& name : names_in(block[position])) last_use[name] = position;
  }
  std::map<std::string, std::string> widened;
  Block result;
  std::size_t next_loop = 0;
  for (std::size_t position = 0; position < block.size(); ++position) {
    while (next_loop < block.size() && (next_loop < position || !holds_loop(block[next_loop]))) ++next_loop;
    Stmt& stmt = block[position];
    rewrite_expressions(stmt, [&](const Expr& node) {
      return node->op != Op::call && widened.contains(node->name) ? load(widened[node->name], node->type, {lane})
                                                                  : node;
    });
    const auto* decl = as<Decl>(stmt);
    const auto* value = as<Let>(stmt);
    const std::string name = decl != nullptr ? decl->buffer.name : value != nullptr ? value->name : "";
    if (name.empty() || !last_use.contains(name) || last_use[name] < next_loop) {
      result.push_back(std::move(stmt));
      continue;
    }
    const Type type = decl != nullptr ? decl->buffer.type : value->value->type;
    const std::string& array = widened[name] = names.fresh(name + "_lanes");
    declarations.push_back(declare(array, type, {width}));
    if (value != nullptr) result.push_back(assign(load(array, type, {lane}), value->value));
  }
  return result;
}

/// Has a plain sum down columns take several rows at a time, in the same order. A strip is too short for the processor
/// to fetch far ahead in it, so only several together keep memory busy.
Block in_groups_of_rows(Stmt stmt, const For& lanes) {
  constexpr int rows_together = 8;
  const auto* loop = as<For>(stmt);
  const Store* sum = loop != nullptr && loop->body.size() == 1 ? as<Store>(loop->body[0]) : nullptr;
  const auto is_matrix = [&](const Expr& node) {
    return node->op == Op::load && node->args.size() > 1 && node->args.back() == lanes.index &&
           std::ranges::count(node->args, loop->index) > 0;
  };
  if (sum == nullptr || loop->kind != LoopKind::reduction || as_integer(loop->step) != 1 ||
      as_integer(trip_count(*loop, {})).value_or(2 * rows_together) < 2 * rows_together ||
      cost_of(sum->value) > most_grouped_cost || !contains(sum->value, is_matrix)) {
    return {std::move(stmt)};
  }
  For whole = *loop;
  For rest = *loop;
  whole.end = rest.begin = simplify(loop->begin + udiv(trip_count(*loop, {}), rows_together) * rows_together);
  whole.step = constant(loop->index->type, rows_together);
  for (int row = 1; row < rows_together; ++row)
    append(whole.body, substitute(loop->body, {{loop->index->name, loop->index + row}}));
  return {{std::move(whole), stmt.span}, {std::move(rest), stmt.span}};
}

Block in_step(const For& loop, const Block& body, std::int64_t width, Names& names) {
  Block result;
  Block run;
  const auto end_run = [&] {
    if (run.empty()) return;
    For lanes = loop_over(loop.index, loop.begin, loop.end, 1, std::exchange(run, {}));
    lanes.kind = LoopKind::map;
    lanes.level = Level::lane;
    result.push_back({std::move(lanes)});
  };
  for (Stmt& stmt : with_lasting_scalars_widened(body, loop.index - loop.begin, width, names, result)) {
    if (!holds_loop(stmt)) {
      run.push_back(std::move(stmt));
      continue;
    }
    end_run();
    for (Stmt& part : in_groups_of_rows(std::move(stmt), loop)) {
      for (Block* inner : blocks_of(part)) *inner = in_step(loop, *inner, width, names);
      result.push_back(std::move(part));
    }
  }
  end_run();
  return result;
}

}  // namespace

bool can_run_in_step(const Block& body, const std::string& index) {
  std::set<std::string> varying = effects_of(body).writes;
  varying.insert(index);
  bool possible = true;
  visit(body, [&](const Stmt& stmt) {
    if (const auto* value = as<Let>(stmt)) varying.insert(value->name);
    if (const auto* decl = as<Decl>(stmt)) possible = possible && decl->buffer.shape.empty();
    if (!holds_loop(stmt)) return;
    for (const Expr* control : expressions_of(stmt)) possible = possible && !mentions_any(*control, varying);
  });
  return possible;
}

Block run_in_step(const For& loop, std::int64_t width, Names& names) { return in_step(loop, loop.body, width, names); }

}  // namespace warploom
