#include "schedule/nest/draft.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/facts.h"
#include "ir/print.h"
#include "schedule/nest/streams.h"
#include "schedule/nest/windows.h"
#include "schedule/sums.h"
#include "schedule/temporaries.h"

namespace warploom {

Draft::Draft(const Block& nest, const NestSchedule& chosen, Facts known, Names& taken)
    : schedule(chosen), facts(std::move(known)), names(taken) {
  const std::set<std::string> inner = definitions_in(nest);
  for (const std::string& name : inner) {
    facts.buffers.erase(name);
    facts.ranges.erase(name);
  }
  visit_expressions(nest, [&](const Expr& node) {
    if (node->op == Op::variable && !inner.contains(node->name)) host_variables_.insert(node->name);
  });
}

bool Draft::is_for_host(const Expr& expr) const {
  return !contains(expr, [&](const Expr& node) {
    if (node->op == Op::variable && !host_variables_.contains(node->name)) return true;
    return node->op == Op::load || node->op == Op::call || is_float(node->type);
  });
}

Expr Draft::on_host(const std::string& stem, const Expr& count) {
  Expr value = simplify(cast(Type::i64, count), facts.ranges);
  if (value->args.empty() || !is_for_host(value)) return value;
  const auto known = std::ranges::find(computed_, value, &std::pair<Expr, Expr>::first);
  if (known != computed_.end()) return known->second;
  const Expr name = fresh(stem);
  host.push_back(let(name, value));
  host_variables_.insert(name->name);
  computed_.emplace_back(value, name);
  const Range range = facts.ranges[name->name] = range_of(value, facts.ranges);
  if (schedule.small && (range.low < 0 || range.high >= small_limit)) {
    const Expr fits = both(less_equal(0, name), less(name, small_limit));
    host.push_back({Check{fits, fmt::format("this kernel was compiled for {} below 2^30", print(value))}});
    assume(fits, facts.ranges);
  }
  return name;
}

Stmt Draft::over_grid(Level level, const Expr& index, const Expr& blocks, Block body) {
  const Expr wanted = on_host("blocks", blocks);
  launch.grid.at(grid_axis(level)) = schedule.most_blocks == 0 ? wanted : minimum(wanted, schedule.most_blocks);
  return across(level, index, wanted, std::move(body));
}

Block prepared(const Block& nest, const Facts& facts) {
  const Block simple = rewrite(simplify(with_windows_unrolled(with_products_marked(nest), facts).nest, facts.ranges),
                               [](Stmt stmt) -> Block {
                                 if (auto* decl = as<Decl>(stmt)) decl->buffer.space = Space::registers;
                                 return {std::move(stmt)};
                               });
  return with_loads_unconditional(with_bounded_temporaries(simple, facts.ranges), facts);
}

}  // namespace warploom
