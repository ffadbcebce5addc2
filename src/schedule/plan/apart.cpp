#include "schedule/plan/apart.h"

#include <algorithm>

#include "analysis/graph/conditions.h"
#include "analysis/graph/lone_product.h"
#include "analysis/loop_forms.h"
#include "common/facts.h"
#include "ir/traverse.h"
#include "schedule/estimate/counts.h"

namespace warploom {
namespace {

constexpr double lone_launch_microseconds = 3;
/// The shares of the peak that a product alone reaches, and that plain loops do.
constexpr double product_efficiency = 0.8;
constexpr double scalar_efficiency = 0.25;
constexpr double scalar_operations_per_cycle = 128;
/// One block waits for memory between its loops, with no other to fill the gap.
constexpr double confined_slowdown = 3;
/// A range from data is taken to be at least this long.
constexpr double typical_trips = 256;

std::size_t products_in(const Block& block, int depth) {
  std::size_t count = 0;
  for (const Stmt& stmt : block) {
    const auto* store = as<Store>(stmt);
    if (store != nullptr && depth >= 3 && store->combine == Op::add &&
        contains(store->value, [](const Expr& node) { return node->op == Op::mul; }))
      ++count;
    for (const Block* inner : blocks_of(stmt)) count += products_in(*inner, depth + (as<For>(stmt) != nullptr ? 1 : 0));
  }
  return count;
}

struct Tally {
  void add(const Stmt& stmt, double trips) {
    for (const Expr* expr : expressions_of(stmt)) {
      operations += trips * cost_of(*expr);
      visit(*expr, [&](const Expr& node) { touch(node); });
    }
    if (const auto* store = as<Store>(stmt); store != nullptr && store->combine) terms += trips;
    const auto* loop = as<For>(stmt);
    if (loop != nullptr) {
      loops.emplace_back(loop->index->name, mean_trips(*loop));
      box.push_back({loop->index->name, has_load(loop->end) ? constant(Type::i64, 1) : loop->end});
    }
    for (const Block* block : blocks_of(stmt)) {
      for (const Stmt& inner : *block) add(inner, loop != nullptr ? trips * loops.back().second : trips);
    }
    if (loop == nullptr) return;
    loops.pop_back();
    box.pop_back();
  }

  /// A range that moves with an outer index is taken to be half as long as it gets.
  [[nodiscard]] double mean_trips(const For& loop) const {
    if (as_integer(loop.step).value_or(0) == 0) return typical_trips;
    if (bounds_load(loop)) return std::max(typical_trips, share_of_axis(loop));
    const Expr trips = simplify(trip_count(loop));
    const Expr most = mentions(trips, box) ? bound_over(trips, box, Extreme::greatest) : Expr();
    return std::max(1.0, static_cast<double>(estimate(most ? most : trips, values)) / (most ? 2 : 1));
  }

  /// As in a plan's estimate, ranges that have data at both ends are taken to divide their axis among them.
  [[nodiscard]] double share_of_axis(const For& loop) const {
    const Expr end = has_load(loop.begin) && has_load(loop.end) ? bound_over(loop.end, box, Extreme::greatest) : Expr();
    double trips = end ? static_cast<double>(evaluate(end, values).value_or(0)) : 0;
    for (const auto& [index, count] : loops) trips /= bounds_mention(loop, {index}) ? count : 1;
    return trips;
  }

  void touch(const Expr& node) {
    const auto buffer = node->op == Op::load ? facts.buffers.find(node->name) : facts.buffers.end();
    if (buffer == facts.buffers.end()) return;
    double reached = 1;
    for (const auto& [index, trips] : loops) reached *= mentions(node, index) ? trips : 1;
    double& own = bytes[node->name];
    own = std::max(own, std::min(reached * bytes_of(node->type), bytes_in(buffer->second, values)));
  }

  const Facts& facts;
  const Integers& values;
  std::vector<std::pair<std::string, double>> loops;
  std::vector<Index> box;
  std::map<std::string, double> bytes;  ///< By array.
  double operations = 0;
  double terms = 0;
};

}  // namespace

bool may_hold_product(const Stmt& stmt) { return as<For>(stmt) != nullptr && products_in({stmt}, 0) > 0; }

std::size_t count_products(const Block& block) { return products_in(block, 0); }

double microseconds_alone(const Stmt& nest, const Facts& facts, const Integers& values) {
  const Target& target = *facts.target;
  Tally tally = {facts, values};
  tally.add(nest, 1);
  double cycles = tally.operations / scalar_operations_per_cycle / scalar_efficiency;
  const std::optional<LoneProduct> product = may_hold_product(nest) ? lone_product_in(nest) : std::nullopt;
  // Tiles would cover the whole box of a range that varies, so such a nest counts as plain loops.
  const bool fills_box = product && (!product->is_guarded || product->masks_terms);
  if (fills_box && !product->rows.empty() && !product->columns.empty()) {
    // A factor that is only widened or scaled still reaches the narrow instructions.
    Type type = product->products[0].a->type;
    visit(product->products[0].a, [&](const Expr& node) {
      if (type == Type::f32 && node->op == Op::load && bytes_of(node->type) == 1) type = Type::f16;
    });
    const auto atom = std::ranges::find(target.atoms, type, &Atom::operand);
    if (atom != target.atoms.end()) cycles = tally.terms / atom->products_per_cycle / product_efficiency;
  }
  double bytes = 0;
  for (const auto& [name, count] : tally.bytes) bytes += count;
  // A loop in order, or several nests in turn, keep to one block for each point of the maps around them.
  double blocks = 1;
  for (const For* loop : perfect_nest(nest)) {
    if (loop->kind != LoopKind::map) break;
    blocks *= tally.mean_trips(*loop);
  }
  const auto has_order = [](const For& loop) { return loop.kind == LoopKind::sequential && has_loop(loop.body); };
  const auto is_deep = [](const Stmt& stmt) { return as<For>(stmt) != nullptr && has_loop(as<For>(stmt)->body); };
  const bool is_confined =
      as<For>(nest)->kind == LoopKind::map &&
      (any_loop({nest}, has_order) || std::ranges::count_if(perfect_nest(nest).back()->body, is_deep) > 1);
  const double busy = is_confined ? std::min<double>(blocks, target.multiprocessors) : target.multiprocessors;
  const double compute = cycles * (is_confined ? confined_slowdown : 1) / busy / target.cycles_per_us;
  const double memory = bytes / target.memory_bytes_per_us;
  return lone_launch_microseconds + std::max(compute, memory) + 0.25 * std::min(compute, memory);
}

}  // namespace warploom
