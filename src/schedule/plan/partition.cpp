#include "schedule/plan/partition.h"

#include <algorithm>
#include <cmath>

#include "analysis/graph/conditions.h"
#include "analysis/graph/lone_product.h"
#include "analysis/graph/masked.h"
#include "analysis/loop_forms.h"
#include "common/facts.h"
#include "ir/traverse.h"
#include "schedule/estimate/counts.h"
#include "schedule/plan/apart.h"
#include "schedule/plan/checks.h"
#include "schedule/plan/pieces.h"
#include "schedule/plan/rounds.h"
#include "schedule/plan/single_rows.h"
#include "schedule/plan/small_nests.h"
#include "schedule/regions.h"
#include "schedule/settings.h"
#include "schedule/tile/gathers.h"

namespace warploom {
namespace {

/// These keep the search linear in the length of the program.
constexpr std::size_t most_statements = 40;
constexpr std::size_t farthest_neighbour = 16;
/// Arrays within this factor of each other's size are first tried together.
constexpr double like_size = 4.5;
/// The estimate for separate launches is a floor that they do not quite reach.
constexpr double benefit_of_the_doubt = 1.1;
/// A plan that computes a product twice must win clearly, since it counts on the cache to fetch the operands once.
constexpr double worth_repeating = 0.85;
/// Beyond its traffic, a stored array counts as this share of a pass over it, since users want their memory too.
constexpr double price_of_workspace = 0.75;
/// Cutting a graph anew must gain this much, since the estimates are rough.
constexpr double worth_cutting = 1.03;

/// One of the host's statements, or several that have become a plan.
struct Unit {
  Block statements;
  Effects effects;
  bool follows_product = false;  ///< It holds a product, or touches what such a unit wrote.
  std::size_t cluster = 0;       ///< Units that were tried together share this, whatever came of it.
  std::optional<double> microseconds;
  std::vector<Piece> pieces;  ///< What runs in place of the statements, if anything.
};

void include(Effects& all, const Effects& more) {
  all.reads.insert(more.reads.begin(), more.reads.end());
  all.writes.insert(more.writes.begin(), more.writes.end());
}

/// Whether a plan and its neighbour read the same two arrays, and so may compute the same product.
bool may_share_product(const Unit& a, const Unit& b) {
  const auto is_common = [&](const std::string& name) { return b.effects.reads.contains(name); };
  return a.follows_product && b.follows_product && !(a.pieces.empty() && b.pieces.empty()) &&
         std::ranges::count_if(a.effects.reads, is_common) > 1;
}

bool has_choice(const Stmt& nest) {
  return any_statement({nest}, [](const Stmt& stmt) {
    const auto* store = as<Store>(stmt);
    const auto is_mask = [](const Expr& node) {
      return node->op == Op::select || (node->op == Op::cast && node->args[0]->type == Type::boolean);
    };
    return store != nullptr && contains(store->value, is_mask);
  });
}

/// Whether the product pools or clips its results, which a plan can do only by repeating or storing it.
bool must_run_alone(const Stmt& nest) {
  const auto product = may_hold_product(nest) ? lone_product_in(nest) : std::nullopt;
  const auto is_spread = [](const Expr& subscript) {
    return subscript->op != Op::variable && !subscript->args.empty();
  };
  return product && (!product->pool.empty() ||
                     (product->stored && std::ranges::any_of(product->results[0].target->args, is_spread)));
}

/// Whether the product's masks only choose its rounds or pad a convolution's edges, so that a plan with masks would
/// skip no more tiles.
bool skips_no_more_tiles(const Stmt& nest, const Integers& values) {
  constexpr std::int64_t most_taps = 32;
  const std::optional<LoneProduct> product = lone_product_in(nest);
  if (product && product->rounds) return true;
  if (!product || product->products.size() != 1) return false;
  std::vector<Expr> guards = guards_of_term(product->products[0].a);
  std::ranges::copy(guards_of_term(product->products[0].b), std::back_inserter(guards));
  const auto is_long_and_masked = [&](const Index& index) {
    return mentions(all_of(guards), index.name) && estimate(index.extent, values) > most_taps;
  };
  return !guards.empty() && std::ranges::none_of(guards, has_load) &&
         std::ranges::none_of(product->depth, is_long_and_masked);
}

/// A weighted sum of gathered rows does not, and so keeps its checks in its own launch.
bool gains_by_tiles(const Block& nest, const Facts& facts) {
  const std::optional<Graph> graph = lift(nest, facts.buffers, facts.ranges);
  if (!graph || graph->nodes.size() != 1) return graph.has_value();
  const std::optional<LoneProduct> product = lone_product_in(nest[0]);
  if (product && !product->rows.empty() && !product->columns.empty()) return true;
  return contains(graph->nodes.begin()->second.body, [](const Expr& node) {
    const auto is_narrow_read = [](const Expr& part) { return part->op == Op::load && is_narrow_or_packed(part); };
    return node->op == Op::mul && is_float(node->type) && contains(node->args[0], is_narrow_read) &&
           contains(node->args[1], is_narrow_read);
  });
}

/// Whether some term multiplies a gather whose rows the sum runs along, or many of whose rows it runs across.
bool gathers_factor(const Block& block, const Integers& values) {
  constexpr double many_rows = 128;
  return any_loop(block, [&](const For& loop) {
    double rows = static_cast<double>(estimate(trip_count(loop), values));
    for (const For* inner : loop.body.size() == 1 ? perfect_nest(loop.body[0]) : std::vector<const For*>())
      rows *= inner->kind == LoopKind::reduction ? static_cast<double>(estimate(trip_count(*inner), values)) : 1;
    const auto is_factor = [&](const Expr& node) {
      if (!is_gather(node) || !is_narrow_or_packed(node) || !mentions(node, loop.index->name)) return false;
      return std::ranges::count(node->args, loop.index) > 0 || rows >= many_rows;
    };
    return loop.kind == LoopKind::reduction && any_node(loop.body, is_factor);
  });
}

/// A nest that cannot be lifted as it is may be without its reports, or with a loop over rounds for each product. A
/// gathered factor needs no copy without them.
std::optional<Block> as_liftable_nests(const Stmt& nest, const Facts& facts, const Integers& values, Names& names) {
  const auto lifts = [&](const Block& block) { return lift(block, facts.buffers, facts.ranges).has_value(); };
  if (!may_hold_product(nest) || !(has_reports(nest) || any_loop({nest}, bounds_load))) return std::nullopt;
  const auto checks_range = [](const For& loop) { return may_fault(loop.begin) || may_fault(loop.end); };
  Names trial = names;
  const Block quiet = without_reports({nest});
  std::optional<Block> nests = as<For>(quiet[0])->body.size() > 1 ? split_rounds(quiet[0], trial) : std::nullopt;
  if (!nests && has_reports(nest) &&
      (gathers_factor(quiet, values) || any_loop({nest}, checks_range) || !lifts({nest})) &&
      gains_by_tiles(quiet, facts))
    nests = quiet;
  std::optional<Block> checks = nests ? checks_of(nest, facts, trial) : std::nullopt;
  if (!checks) return std::nullopt;
  append(*checks, std::move(*nests));
  names = std::move(trial);
  return checks;
}

class Partitioner {
 public:
  Partitioner(const Block& block, const Facts& facts, const Integers& values, const Settings& settings, Names& names)
      : facts_(facts), values_(values), settings_(settings), names_(names), wanted_(switch_setting(settings, "sweep")) {
    std::set<std::string> from_products;
    for (const Stmt& stmt : block) {
      Unit unit = {{stmt}, effects_of(stmt), false, units_.size()};
      for (std::set<std::string>* touched : {&unit.effects.reads, &unit.effects.writes})
        std::erase_if(*touched, [&](const std::string& name) { return !facts.buffers.contains(name); });
      unit.follows_product = as<For>(stmt) != nullptr && !has_binding(stmt) && !must_run_alone(stmt) &&
                             (may_hold_product(stmt) || meet(unit.effects.reads, from_products) ||
                              meet(unit.effects.writes, from_products));
      if (unit.follows_product) from_products.insert(unit.effects.writes.begin(), unit.effects.writes.end());
      units_.push_back(std::move(unit));
    }
    for (const std::string& name : from_products) arrays_.emplace_back(bytes_in(facts.buffers.at(name), values), name);
    std::ranges::sort(arrays_, std::greater());
  }

  /// Tries to keep the largest arrays on chip first, since those have the most to gain.
  void merge_all() {
    for (std::size_t at = 0; at < units_.size(); ++at) {
      const Stmt& stmt = units_[at].statements[0];
      if (units_[at].follows_product && may_hold_product(stmt) &&
          (!is_matrix_product(stmt) || (has_choice(stmt) && !skips_no_more_tiles(stmt, values_))))
        try_merging({at});
    }
    for (auto first = arrays_.begin(); first != arrays_.end();) {
      const auto end =
          std::find_if(first, arrays_.end(), [&](const auto& array) { return array.first * like_size < first->first; });
      for (auto array = first; array != end; ++array) join_clusters(users_of(array->second));
      for (; first != end; ++first) {
        const std::vector<std::size_t> users = users_of(first->second);
        if (users.size() > 1 && !try_merging(cluster_of(users[0]))) try_merging(users);
      }
    }
    for (std::size_t at = 1; at < units_.size(); ++at) {
      for (std::size_t before = at - std::min(at, farthest_neighbour); before < at; ++before) {
        if (!may_share_product(units_[before], units_[at]) || !try_merging({before, at})) continue;
        at = before;
        break;
      }
    }
  }

  double microseconds() {
    double total = 0;
    for (Unit& unit : units_) total += microseconds_of(unit);
    return total;
  }

  [[nodiscard]] const std::vector<Unit>& units() const { return units_; }
  std::set<std::string> declined;

 private:
  [[nodiscard]] std::vector<std::size_t> users_of(const std::string& array) const {
    std::vector<std::size_t> users;
    for (std::size_t at = 0; at < units_.size(); ++at) {
      const Unit& unit = units_[at];
      if (unit.follows_product &&
          (unit.effects.writes.contains(array) || (!users.empty() && unit.effects.reads.contains(array))))
        users.push_back(at);
    }
    return users;
  }

  [[nodiscard]] std::vector<std::size_t> cluster_of(std::size_t unit) const {
    std::vector<std::size_t> members;
    for (std::size_t at = 0; at < units_.size(); ++at) {
      if (units_[at].cluster == units_[unit].cluster) members.push_back(at);
    }
    return members;
  }

  void join_clusters(const std::vector<std::size_t>& users) {
    for (const std::size_t user : users) {
      for (const std::size_t at : cluster_of(user)) units_[at].cluster = units_[users[0]].cluster;
    }
  }

  /// A loop in order costs its trips of the best that its body can do.
  double microseconds_of(Unit& unit) {
    if (unit.microseconds) return *unit.microseconds;
    const auto* loop = as<For>(unit.statements[0]);
    if (loop == nullptr) return 0;
    if (is_parallel(*loop) || bounds_load(*loop) || loop_over_rounds(unit.statements[0]) != nullptr ||
        as_integer(loop->step).value_or(0) == 0)
      return *(unit.microseconds = microseconds_alone(unit.statements[0], facts_, values_));
    Facts inside = facts_;
    inside.ranges[loop->index->name] = range_of(*loop, facts_.ranges);
    const Settings none;
    Names names = names_;
    Partitioner body(loop->body, inside, values_, none, names);
    body.merge_all();
    return *(unit.microseconds = static_cast<double>(estimate(trip_count(*loop), values_)) * body.microseconds());
  }

  /// The units between the members that must run after them. Empty if a member needs one of those in turn.
  [[nodiscard]] std::optional<std::vector<std::size_t>> deferred_by(const std::vector<std::size_t>& members) const {
    std::vector<std::size_t> deferred;
    Effects own;
    Effects later;
    for (std::size_t at = members.front(); at <= members.back(); ++at) {
      const Effects& effects = units_[at].effects;
      if (std::ranges::count(members, at) > 0) {
        if (conflict(effects, later)) return std::nullopt;
        include(own, effects);
      } else if (conflict(effects, own) || conflict(effects, later)) {
        deferred.push_back(at);
        include(later, effects);
      }
    }
    return deferred;
  }

  /// The members as one unit. `absorbed` receives the declarations that it takes in, and `unneeded` the other
  /// temporaries that nothing reads after it.
  Unit joined(const std::vector<std::size_t>& members, const std::vector<std::size_t>& deferred,
              std::vector<std::size_t>& absorbed, std::set<std::string>& unneeded) const {
    Unit unit = {.follows_product = true, .cluster = units_[members[0]].cluster};
    for (const std::size_t at : members) include(unit.effects, units_[at].effects);
    for (std::size_t position = 0; position < members.back(); ++position) {
      const auto* decl = !units_[position].pieces.empty() ? nullptr : as<Decl>(units_[position].statements[0]);
      if (decl == nullptr || !unit.effects.writes.contains(decl->buffer.name)) continue;
      const std::string& name = decl->buffer.name;
      bool before = false;
      bool after = false;
      for (std::size_t at = 0; at < units_.size(); ++at) {
        const Effects& effects = units_[at].effects;
        if (std::ranges::count(members, at) > 0 || !(effects.reads.contains(name) || effects.writes.contains(name)))
          continue;
        (at > members.back() || std::ranges::count(deferred, at) > 0 ? after : before) = true;
      }
      if (!after && before) unneeded.insert(name);
      if (after || before) continue;
      absorbed.push_back(position);
      unit.statements.push_back(units_[position].statements[0]);
    }
    for (const std::size_t at : members) append(unit.statements, units_[at].statements);
    return unit;
  }

  /// What should replace launches that take `apart` microseconds, if anything.
  std::optional<Pieces> pieces_for(const Unit& unit, const std::set<std::string>& unneeded,
                                   const std::function<double()>& apart) {
    const std::optional<Graph> graph = lift(unit.statements, facts_.buffers, facts_.ranges, unneeded);
    if (!graph) return std::nullopt;
    Graph tiled = *graph;
    const std::optional<Tiling> tiling = tile_with_most_rows(tiled, facts_, values_, names_);
    const bool is_lone_product = unit.statements.size() == 1 && is_matrix_product(unit.statements[0]);
    if (is_lone_product && !(tiling && gains_from_masks(*tiling))) return std::nullopt;
    const auto choose = [&](const Settings& settings) {
      return tiling ? choose_plan(tiled, *tiling, facts_, values_, settings) : std::nullopt;
    };
    std::optional<LaunchPlan> plan = wanted_ == false ? std::nullopt : choose(settings_);
    const auto whole = [&] {
      const double microseconds = plan->choice.microseconds;
      return Pieces{{{unit.statements, std::make_shared<const LaunchPlan>(std::move(*plan))}}, microseconds};
    };
    // Settings that only a lone product has say that the tile is meant for one.
    const auto is_set = [&](const char* key) { return settings_.contains(key); };
    const bool asks_by_tile =
        is_set("tile") && std::ranges::none_of(std::array{"swap", "stream_k", "finish", "resident"}, is_set);
    const bool is_lean = plan && needs_no_cut(*plan);
    if (plan && (wanted_ == true || (asks_by_tile && is_lean))) return whole();
    // Separate launches have a `split_k` too, so passing theirs back must not turn them into a plan.
    Settings unsplit = settings_;
    const std::optional<LaunchPlan> fair = plan && unsplit.erase("split_k") > 0 ? choose(unsplit) : std::nullopt;
    const double alone = plan ? (fair ? fair : plan)->choice.microseconds : INFINITY;
    // Without a plan, the host would launch each round, and one block would take all its rows.
    const bool needs_plan = graph->rounds && !is_lone_product;
    const auto without_plan = [&] { return needs_plan ? INFINITY : apart(); };
    if (!is_lean && !is_lone_product && wanted_ != false) {
      Names names = names_;
      std::optional<Pieces> pieces = cut_into_pieces(*graph, unit.statements, facts_, values_, settings_, names);
      if (pieces && (wanted_ == true || pieces->microseconds * worth_cutting < std::min(alone, without_plan()))) {
        names_ = std::move(names);
        return pieces;
      }
    }
    const bool repeats_more =
        plan && !is_lean && count_products(plan->tiling, plan->nesting) > count_products(unit.statements);
    const double margin = repeats_more ? worth_repeating : is_lone_product ? 1 : benefit_of_the_doubt;
    if (plan && alone < without_plan() * margin) return whole();
    if (plan || (!settings_.empty() && choose({})))
      declined.insert(unit.effects.writes.begin(), unit.effects.writes.end());
    return std::nullopt;
  }

  bool try_merging(const std::vector<std::size_t>& members) {
    std::size_t statements = 0;
    for (const std::size_t at : members)
      statements +=
          std::ranges::count_if(units_[at].statements, [](const Stmt& stmt) { return as<For>(stmt) != nullptr; });
    const auto deferred = statements <= most_statements ? deferred_by(members) : std::nullopt;
    if (!deferred || !tried_.emplace(units_.size(), members).second) return false;
    std::vector<std::size_t> absorbed;
    std::set<std::string> unneeded;
    Unit unit = joined(members, *deferred, absorbed, unneeded);
    const auto apart = [&] {
      double total = 0;
      for (const std::size_t at : members) total += microseconds_of(units_[at]);
      for (const std::size_t at : absorbed) {
        const double bytes = bytes_in(as<Decl>(units_[at].statements[0])->buffer, values_);
        total += price_of_workspace * bytes / facts_.target->memory_bytes_per_us;
      }
      return total;
    };
    std::optional<Pieces> pieces = pieces_for(unit, unneeded, apart);
    if (!pieces) return false;
    unit.microseconds = pieces->microseconds;
    unit.pieces = std::move(pieces->list);

    std::vector<Unit> units;
    const auto is_in = [](const std::vector<std::size_t>& list, std::size_t at) {
      return std::ranges::count(list, at) > 0;
    };
    for (std::size_t at = 0; at < units_.size(); ++at) {
      if (!is_in(members, at) && !is_in(absorbed, at) && !is_in(*deferred, at)) units.push_back(std::move(units_[at]));
      if (at != members.back()) continue;
      units.push_back(unit);
      for (const std::size_t later : *deferred) units.push_back(std::move(units_[later]));
    }
    units_ = std::move(units);
    return true;
  }

  const Facts& facts_;
  const Integers& values_;
  const Settings& settings_;
  Names& names_;
  std::optional<bool> wanted_;
  std::vector<Unit> units_;
  std::vector<std::pair<double, std::string>> arrays_;                ///< That follow from products, largest first.
  std::set<std::pair<std::size_t, std::vector<std::size_t>>> tried_;  ///< With the number of units at the time.
};

}  // namespace

Block partition_block(const Block& block, const Facts& facts, const Integers& values, const Settings& settings,
                      const std::string& stem, Names& names, Partition& partition) {
  if (!is_gpu(*facts.target)) return block;
  Facts inside = facts;
  Integers known = values;
  const auto with_rows_joined = [&](const Block& nests) {
    return join_rows_to_products(join_single_rows(nests, known, names), inside, known, settings, names);
  };
  if (std::ranges::none_of(block, may_hold_product)) return with_rows_joined(block);
  Block prepared;
  for (const Stmt& stmt : trim_fills(block, names)) {
    const std::optional<Block> nests = as_liftable_nests(stmt, facts, values, names);
    for (const Stmt& made : nests.value_or(Block())) learn_from(made, inside, known);
    append(prepared, nests.value_or(Block{stmt}));
  }
  Partitioner partitioner(prepared, inside, values, settings, names);
  partitioner.merge_all();
  Block result;
  for (const Unit& unit : partitioner.units()) {
    if (unit.pieces.empty()) append(result, unit.statements);
    for (const auto& [statements, plan] : unit.pieces) {
      if (!plan) {
        append(result, statements);
        continue;
      }
      const std::string name = names.fresh(stem);
      partition.plans[name] = plan;
      const SourceSpan& span = std::ranges::find_if(unit.statements, may_hold_product)->span;
      result.push_back({Launch{.name = name, .body = statements}, span});
    }
  }
  partition.declined.merge(partitioner.declined);
  return join_small_nests(with_rows_joined(result), inside, known, names);
}

}  // namespace warploom
