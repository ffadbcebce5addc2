#include <algorithm>
#include <bit>
#include <numeric>

#include "analysis/dependence.h"
#include "analysis/loop_forms.h"
#include "common/loops.h"
#include "schedule/cpu/bands.h"
#include "schedule/cpu/lanes.h"

namespace warploom {
namespace {

using Lanes = BandPlan::Lanes;

constexpr std::int64_t widest_strip = 1024;  ///< Its accumulators stay in the first cache, and it reads whole pages.
constexpr std::int64_t narrowest_strip = 16;
constexpr std::int64_t tile_side = 64;
constexpr std::size_t most_transposed = 4;
/// Threads finish together if each has about so many pieces of work.
constexpr std::int64_t pieces_per_thread = 8;
// In the units of `Costs::along`.
constexpr double scalar_cost = 6;
constexpr double loop_start_cost = 24;
constexpr double jumps = 4;

std::vector<const For*> band_of(const Stmt& stmt) {
  const std::vector<const For*> loops = perfect_nest(stmt);
  const LoopKind kind = loops.front()->kind;
  std::vector<const For*> band = {loops.front()};
  // Other reductions keep their order: a float scatter-add promises that.
  if (kind != LoopKind::map && (kind != LoopKind::reduction || !plain_accumulators(stmt))) return band;
  std::set<std::string> indices;
  for (const For* loop : loops) {
    if (loop->kind != kind || !as_integer(loop->step) || bounds_load(*loop) || bounds_mention(*loop, indices)) break;
    if (loop != loops.front()) band.push_back(loop);
    indices.insert(loop->index->name);
  }
  return band;
}

bool has_private_array(const Block& block) {
  return any_statement(block, [](const Stmt& stmt) { return as<Decl>(stmt) && !as<Decl>(stmt)->buffer.shape.empty(); });
}

class Planner {
 public:
  explicit Planner(const Costs& costs) : costs_(costs) {}

  void plan(const Block& block, const Team& team) {
    for (const Stmt& stmt : block) {
      if (as<For>(stmt) != nullptr) {
        plan_band(stmt, team);
        continue;
      }
      for (const Block* inner : blocks_of(stmt)) plan(*inner, team);
    }
  }

  BandPlans take() { return std::move(plans_); }

 private:
  void plan_band(const Stmt& stmt, const Team& team) {
    const std::vector<const For*> band = band_of(stmt);
    const Block& body = band.back()->body;
    const bool is_map = band.front()->kind == LoopKind::map;
    const bool is_free = is_map || (band.front()->kind == LoopKind::reduction && plain_accumulators(stmt));
    BandPlan chosen{.order = by_cost(band)};
    const For& last = *band[chosen.order.back()];
    if (is_free && std::abs(as_integer(last.step).value_or(0)) == 1 && !has_private_array(body)) {
      if (!has_loop(body)) {
        chosen.lanes = Lanes::innermost;
        if (is_map) tile_transposes(band, chosen);
      } else if (is_map && is_better_in_step(last, body)) {
        chosen.lanes = Lanes::in_step;
        chosen.strip = std::clamp(power_of_two_above(costs_.trips(last)), narrowest_strip, widest_strip);
      }
    }
    if (is_free && as_integer(band.front()->step) && team.is_worth(costs_.work({stmt}))) share(band, team, chosen);
    for (const std::size_t depth : chosen.order) chosen.indices.push_back(band[depth]->index->name);
    chosen.loops = explain_band(stmt, chosen, is_free);
    plans_.push_back(chosen);
    if (chosen.lanes != Lanes::in_step) plan(body, chosen.shared > 0 ? Team() : team);
  }

  static std::int64_t power_of_two_above(std::int64_t count) {
    return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(count)));
  }

  /// What an iteration of the band costs with `loop` as its SIMD loop.
  [[nodiscard]] double cost_on_lanes(const For& loop, const Block& body) const {
    double total = costs_.along(body, loop.index->name) + loop_start_cost / static_cast<double>(costs_.trips(loop));
    for_each_inner_loop(body, [&](const For& inner) {
      total += static_cast<double>(costs_.trips(inner)) * cost_on_lanes(loop, inner.body);
    });
    return total;
  }

  /// The same with the innermost loops of the body as SIMD loops.
  [[nodiscard]] double cost_as_written(const Block& body) const {
    double total = scalar_cost;
    for_each_inner_loop(body, [&](const For& inner) {
      const double each = has_loop(inner.body)
                              ? cost_as_written(inner.body)
                              : costs_.along(inner.body, inner.index->name) + (is_parallel(inner) ? 0 : scalar_cost);
      total += loop_start_cost + static_cast<double>(costs_.trips(inner)) * each;
    });
    return total;
  }

  static void for_each_inner_loop(const Block& block, const std::function<void(const For&)>& visitor) {
    for (const Stmt& stmt : block) {
      if (const auto* loop = as<For>(stmt)) {
        visitor(*loop);
        continue;
      }
      for (const Block* inner : blocks_of(stmt)) for_each_inner_loop(*inner, visitor);
    }
  }

  [[nodiscard]] bool is_better_in_step(const For& loop, const Block& body) const {
    return as_integer(loop.step) == 1 && !bounds_load(loop) && can_run_in_step(body, loop.index->name) &&
           cost_on_lanes(loop, body) < cost_as_written(body);
  }

  /// The loop that is best on lanes goes last. The others go by how far they stride, and else stay as written.
  [[nodiscard]] std::vector<std::size_t> by_cost(const std::vector<const For*>& band) const {
    std::vector<std::size_t> order(band.size());
    std::iota(order.begin(), order.end(), 0);
    const Block& body = band.back()->body;
    std::vector<double> cost;
    std::vector<std::int64_t> reach(band.size());
    for (std::size_t depth = 0; depth < band.size(); ++depth) {
      cost.push_back(cost_on_lanes(*band[depth], body));
      visit_expressions(body, [&](const Expr& node) {
        if (node->op == Op::load) reach[depth] += costs_.stride(node, band[depth]->index->name);
      });
    }
    std::ranges::sort(order, {}, [&](std::size_t depth) { return std::pair(-reach[depth], depth); });
    const auto best =
        std::ranges::min_element(order.rbegin(), order.rend(), {}, [&](std::size_t depth) { return cost[depth]; });
    std::rotate(best.base() - 1, best.base(), order.end());
    return order;
  }

  /// The loads that a statement of the body always makes, of arrays that it does not write, placed by outer indices.
  static std::vector<Expr> stageable_loads(const Block& body) {
    std::set<std::string> changing = effects_of(body).writes;
    std::vector<Expr> loads;
    const std::function<void(const Expr&)> search = [&](const Expr& expr) {
      if (expr->op == Op::load) {
        const bool fixed = !mentions_any(expr, changing) && std::ranges::none_of(expr->args, has_load);
        if (fixed && std::ranges::count(loads, expr) == 0) loads.push_back(expr);
      } else if (expr->op != Op::select && expr->op != Op::logical_and && expr->op != Op::logical_or) {
        std::ranges::for_each(expr->args, search);
      }
    };
    for (const Stmt& stmt : body) {
      for (const Expr* expr : expressions_of(stmt)) search(*expr);
      changing.merge(definitions_in(stmt));
    }
    return loads;
  }

  void tile_transposes(const std::vector<const For*>& band, BandPlan& plan) const {
    const For& last = *band[plan.order.back()];
    const Block& body = band.back()->body;
    if (as_integer(last.step) != 1 || costs_.trips(last) < narrowest_strip) return;
    for (auto depth = plan.order.begin(); depth + 1 != plan.order.end(); ++depth) {
      const For& other = *band[*depth];
      if (as_integer(other.step) != 1 || static_cast<double>(costs_.trips(other)) < jumps) continue;
      std::vector<Expr> loads = stageable_loads(body);
      std::erase_if(loads, [&](const Expr& element) {
        return costs_.along(element, last.index->name) <= jumps || costs_.stride(element, other.index->name) != 1;
      });
      if (loads.empty()) continue;
      loads.resize(std::min(loads.size(), most_transposed));
      std::rotate(depth, depth + 1, plan.order.end() - 1);
      plan = {.order = plan.order, .lanes = Lanes::tiles, .strip = tile_side, .transposed = loads};
      return;
    }
  }

  /// Shares outer loops until the threads have enough pieces, unless the loops inside would give them more.
  void share(const std::vector<const For*>& band, const Team& team, BandPlan& plan) const {
    const bool is_map = band.front()->kind == LoopKind::map;
    const std::size_t cut = plan.lanes == Lanes::tiles ? 2 : plan.lanes == Lanes::none ? 0 : 1;
    std::int64_t pieces = 1;
    for (std::size_t position = 0; position < band.size() && pieces < pieces_per_thread * team.threads; ++position) {
      const For& loop = *band[plan.order[position]];
      std::int64_t trips = costs_.trips(loop);
      if (is_map && position + cut >= band.size()) {
        if (as_integer(loop.step) != 1 || bounds_load(loop)) break;
        if (plan.lanes == Lanes::innermost) plan.strip = widest_strip;
        while (plan.lanes != Lanes::tiles && plan.strip > narrowest_strip &&
               pieces * divide_up(trips, plan.strip) < team.threads) {
          plan.strip /= 2;
        }
        trips = divide_up(trips, plan.strip);
      }
      pieces *= trips;
      ++plan.shared;
      if (!is_map) break;
    }
    const Block& body = band.back()->body;
    const bool better_inside =
        plan.lanes == Lanes::none && any_loop(body, is_parallel) && costs_.work(body) >= least_shared_work;
    if (pieces < team.threads && (pieces == 1 || better_inside)) plan.shared = 0;
  }

  const Costs& costs_;
  BandPlans plans_;
};

void add_updates(const Block& block, bool conditional, std::vector<std::pair<Store, bool>>& updates) {
  for (const Stmt& stmt : block) {
    if (const auto* store = as<Store>(stmt)) updates.emplace_back(*store, conditional);
    for (const Block* inner : blocks_of(stmt)) add_updates(*inner, true, updates);
  }
}

}  // namespace

std::optional<std::vector<Store>> plain_accumulators(const Stmt& loop) {
  const Carried carried = carried_by(loop);
  if (carried.kind == LoopKind::sequential) return std::nullopt;
  const std::set<std::string> own = definitions_in(loop);
  std::vector<std::pair<Store, bool>> stores;
  add_updates(as<For>(loop)->body, false, stores);
  std::vector<Store> accumulators;
  for (const Access& access : carried.reductions) {
    const Expr& element = access.element;
    if (mentions_any(element, own) || std::ranges::any_of(element->args, has_load)) return std::nullopt;
    // Only an update that is sure to happen has had its bounds checked for this purpose.
    const auto is_sure = [&](const auto& entry) { return entry.first.target == element && !entry.second; };
    if (!element->args.empty() && std::ranges::none_of(stores, is_sure)) return std::nullopt;
    if (std::ranges::count(accumulators, element, &Store::target) == 0) {
      accumulators.push_back({element, identity_of(*access.combine, element->type), access.combine});
    }
  }
  return accumulators;
}

BandPlans plan_bands(const Block& nest, const Costs& costs, const Team& team) {
  Planner planner(costs);
  planner.plan(nest, team);
  return planner.take();
}

bool uses_threads(const BandPlans& plans) {
  return std::ranges::any_of(plans, [](const BandPlan& plan) { return plan.shared > 0; });
}

}  // namespace warploom
