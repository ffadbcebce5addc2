#include "schedule/plan/pieces.h"

#include <algorithm>

#include "analysis/graph/conditions.h"
#include "analysis/graph/cuts.h"
#include "analysis/graph/nests.h"
#include "analysis/graph/nodes.h"
#include "analysis/terms.h"
#include "schedule/estimate/counts.h"
#include "schedule/plan/apart.h"
#include "schedule/plan/lone.h"
#include "schedule/plan/masks.h"
#include "schedule/plan/rounds.h"
#include "schedule/plan/shared_sums.h"
#include "schedule/regions.h"
#include "schedule/settings.h"
#include "schedule/tile/gathers.h"

namespace warploom {
namespace {

/// This bounds the time that choosing takes.
constexpr int most_graphs = 24;
constexpr double nest_microseconds = 2;
/// A slow kernel is better than one that runs out of memory.
constexpr double largest_cut_bytes = 2e9;

std::optional<Pieces> in_sequence(std::optional<Pieces> first, const std::optional<Pieces>& second) {
  if (!first || !second) return std::nullopt;
  first->list.insert(first->list.end(), second->list.begin(), second->list.end());
  first->microseconds += second->microseconds;
  return first;
}

void keep_faster(std::optional<Pieces>& best, std::optional<Pieces> other) {
  if (other && (!best || other->microseconds < best->microseconds)) best = std::move(other);
}

bool has_live_product(const Graph& graph) {
  return std::ranges::any_of(live_nodes(graph),
                             [&](const std::string& name) { return is_product(graph.nodes.at(name)); });
}

/// Whether each block would walk a batch that only some of the results have, such as the query heads beside the
/// gradient of shared keys.
bool walks_batch(const Tiling& tiling) {
  Bits stored = 0;
  Bits carried = 0;
  for (std::size_t at = 0; at < tiling.tasks.size(); ++at) {
    if (is_output(tiling, at)) stored |= tiling.tasks[at].axes;
    if (is_kind(tiling, at, TileValue::Kind::state)) carried |= tiling.tasks[at].over;
  }
  return std::ranges::any_of(members_of(stored & ~tiled_axes(tiling) & ~carried), [&](std::size_t axis) {
    return !tiling.axes[axis].is_parallel && size_of(tiling.axes[axis].dims) > 1;
  });
}

/// Whether blocks can share out the rows, and every batch that a result has.
bool keeps_blocks_apart(const Tiling& tiling) {
  Bits stored = 0;
  Bits reduced = 0;
  for (std::size_t at = 0; at < tiling.tasks.size(); ++at) {
    if (is_output(tiling, at)) stored |= tiling.tasks[at].axes;
    if (!is_kind(tiling, at, TileValue::Kind::state)) reduced |= tiling.tasks[at].over;
  }
  return tiling.axes[main_rows(tiling)].is_parallel && (stored & reduced & ~tiled_axes(tiling)) == 0 &&
         !walks_batch(tiling);
}

/// A loop nest multiplies by a vector as fast as a plan does, unless the matrix is gathered or a softmax follows.
bool gains_from_one_row(const Graph& graph) {
  return !graph.rounds && std::ranges::any_of(live_nodes(graph), [&](const std::string& name) {
    const Node& node = graph.nodes.at(name);
    return contains(node.body, [&](const Expr& part) {
      return is_node(graph, part) ? node.op == Op::max && !node.over.empty()
                                  : is_gather(part) && is_narrow_or_packed(part);
    });
  });
}

/// The sums that another adds up along their diagonals, which no tile holds.
std::vector<std::string> sums_read_aslant(const Graph& graph) {
  std::vector<std::string> sums;
  for (const std::string& name : live_nodes(graph)) {
    const Node& reader = graph.nodes.at(name);
    const auto is_aslant = [&](const Expr& subscript) {
      return mentions(subscript, reader.dims) && mentions(subscript, reader.over);
    };
    if (is_product(reader) || reader.initial || reader.op != Op::add) continue;
    visit(reader.body, [&](const Expr& part) {
      if (is_node(graph, part) && !is_product(graph.nodes.at(part->name)) && !graph.nodes.at(part->name).initial &&
          std::ranges::any_of(part->args, is_aslant))
        sums.push_back(part->name);
    });
  }
  return sums;
}

class PieceSearch {
 public:
  PieceSearch(Facts facts, Integers values, const Settings& settings, Names& names)
      : facts_(std::move(facts)), values_(std::move(values)), settings_(settings), names_(names) {}

  std::optional<Pieces> by_cuts(const Graph& graph) {
    std::optional<Pieces> best = by_lookup(graph);
    if (has_live_product(graph)) keep_faster(best, by_storing(graph));
    return best;
  }

 private:
  std::optional<Pieces> by_lookup(Graph graph) {
    for (const std::string& name : live_nodes(graph)) {
      if (const auto all = separate_lookup(graph, name, facts_.buffers, facts_.ranges))
        return storing(std::move(graph), {*all});
    }
    return std::nullopt;
  }

  std::optional<Pieces> by_storing(const Graph& graph) {
    const std::vector<std::string> live = live_nodes(graph);
    std::vector<std::string> plain;
    std::vector<std::string> last;
    const auto sort_reads = [&](const Expr& expr, std::vector<std::string>* with_products) {
      for (const std::string& name : nodes_read_by(graph, expr)) {
        std::vector<std::string>* list = holds_product(graph, name) ? with_products : &plain;
        if (list != nullptr && std::ranges::count(*list, name) == 0) list->push_back(name);
      }
    };
    for (const Result& result : graph.results) sort_reads(whole_of(result), &last);
    for (const std::string& name : live) {
      if (holds_product(graph, name)) sort_reads(graph.nodes.at(name).body, nullptr);
    }
    if (!plain.empty()) return storing(graph, plain);
    if (const std::vector<std::string> sums = sums_read_aslant(graph); !sums.empty()) return storing(graph, sums);

    std::vector<std::string> states = live;
    std::erase_if(states, [&](const std::string& name) { return !graph.nodes.at(name).initial; });
    if (!states.empty()) {
      const auto is_a_state = [&](const Result& result) { return std::ranges::count(states, result.value->name) > 0; };
      return std::ranges::all_of(graph.results, is_a_state) ? std::nullopt : storing(graph, states);
    }
    Graph own = graph;
    if (const std::vector<std::string> statistics = separate_statistics(own); !statistics.empty()) {
      if (auto pieces = storing(std::move(own), statistics)) return pieces;
    }
    std::optional<Pieces> best = storing_terms(graph, last);
    if (graph.results.size() > 1) {
      keep_faster(best, storing_beside_results(graph));
      keep_faster(best, by_results(graph));
      return best;
    }
    keep_faster(best, storing_factors(graph, live));
    if (!best && graph.results[0].value->name != last.at(0)) best = storing(graph, last);
    return best;
  }

  /// The statements, each as a launch of its own.
  Pieces as_nests(const Block& statements) {
    Pieces nests = {{{statements}}};
    Facts inside = facts_;
    for (const Stmt& stmt : statements) {
      learn_from(stmt, inside, values_);
      if (as<For>(stmt) != nullptr) nests.microseconds += microseconds_alone(stmt, inside, values_);
    }
    return nests;
  }

  std::optional<Pieces> fastest(const Graph& graph) {
    if (++graphs_ > most_graphs) return std::nullopt;
    const Block statements = nests_for(graph, facts_.buffers, facts_.ranges, names_);
    if (!has_live_product(graph)) return may_store_in_turn(graph) ? std::optional(as_nests(statements)) : std::nullopt;

    Graph tiled = graph;
    std::optional<Tiling> tiling = tile_with_most_rows(tiled, facts_, values_, names_);
    if (statements.size() == 1 && may_store_in_turn(graph) && is_matrix_product(statements[0]) &&
        !(tiling && gains_from_masks(*tiling)))
      return as_nests(statements);
    std::optional<LaunchPlan> plan =
        tiling ? choose_plan(std::move(tiled), std::move(*tiling), facts_, values_, settings_) : std::nullopt;
    std::optional<Pieces> best = plan && needs_no_cut(*plan) ? std::nullopt : by_cuts(graph);
    if (!plan) return best;
    const double microseconds = plan->choice.microseconds;
    keep_faster(best, Pieces{{{statements, std::make_shared<const LaunchPlan>(std::move(*plan))}}, microseconds});
    return best;
  }

  /// Computes the nodes first, into arrays.
  std::optional<Pieces> storing(Graph graph, const std::vector<std::string>& nodes) {
    std::optional<Pieces> pieces = Pieces();
    std::vector<Result> together;
    const auto flush = [&] {
      if (pieces && !together.empty()) pieces = in_sequence(std::move(pieces), fastest({graph.nodes, together}));
      together.clear();
    };
    for (const std::string& name : live_nodes(graph)) {
      if (std::ranges::count(nodes, name) == 0) continue;
      // A state reads itself, so it must be computed as it was before its readers took the array.
      const bool is_state = static_cast<bool>(graph.nodes.at(name).initial);
      if (is_state) flush();
      const Graph before = is_state ? graph : Graph();
      const Result result = replace_by_array(graph, name, names_.fresh("stored"));
      const Stmt decl = {Decl{array_over(result.indices, result.target->name, result.target->type)}, result.span};
      if (!pieces || bytes_in(as<Decl>(decl)->buffer, values_) > largest_cut_bytes) return std::nullopt;
      learn_from(decl, facts_, values_);
      pieces->list.push_back({{decl}});
      if (is_state) {
        pieces = in_sequence(std::move(pieces), fastest({before.nodes, {result}}));
        continue;
      }
      // Those that multiply may share their products, unless one reads another.
      Graph joint = {graph.nodes, together};
      joint.results.push_back(result);
      const bool may_share = holds_product(graph, name);
      if (!may_share || !may_store_in_turn(joint)) flush();
      together.push_back(result);
      if (!may_share) flush();
    }
    flush();
    return pieces ? in_sequence(std::move(pieces), fastest(graph)) : pieces;
  }

  /// Stores the sums along products' rows in the launches that compute those products for other results anyway.
  std::optional<Pieces> storing_beside_results(Graph graph) {
    if (!may_store_in_turn(graph)) return std::nullopt;
    const auto reads_product = [&](const Expr& expr) {
      return std::ranges::any_of(nodes_read_by(graph, expr),
                                 [&](const std::string& name) { return is_product(graph.nodes.at(name)); });
    };
    std::vector<Result> early;
    std::vector<Result> late;
    for (const Result& result : graph.results)
      (reads_product(whole_of(result)) || is_node(graph, result.value) ? early : late).push_back(result);
    const std::vector<std::string> computed = live_nodes({graph.nodes, early});
    graph.results = late;
    std::vector<std::string> sums = live_nodes(graph);
    std::erase_if(sums, [&](const std::string& name) {
      const Node& node = graph.nodes.at(name);
      const auto is_new = [&](const std::string& read) { return std::ranges::count(computed, read) == 0; };
      return is_product(node) || node.initial || !is_new(name) || !reads_product(node.body) ||
             std::ranges::any_of(nodes_read_by(graph, node.body), is_new);
    });
    if (sums.empty()) return std::nullopt;
    Pieces declarations;
    for (const std::string& name : sums) {
      early.push_back(replace_by_array(graph, name, names_.fresh("stored")));
      const Result& result = early.back();
      const Stmt decl = {Decl{array_over(result.indices, result.target->name, result.target->type)}, result.span};
      learn_from(decl, facts_, values_);
      declarations.list.push_back({{decl}});
    }
    std::optional<Pieces> first = in_sequence(std::move(declarations), fastest({graph.nodes, early}));
    return first ? in_sequence(std::move(first), fastest(graph)) : first;
  }

  /// Results that can have one plan stay together. Each such group computes for itself what it needs.
  std::optional<Pieces> by_results(const Graph& graph) {
    if (!may_store_in_turn(graph)) return std::nullopt;
    std::vector<Graph> groups;
    for (const Result& result : graph.results) {
      const auto joins = [&](Graph group) {
        group.results.push_back(result);
        const auto tiling =
            group.results.size() < graph.results.size() ? tile_graph(group, facts_, values_, names_) : std::nullopt;
        return tiling && keeps_blocks_apart(*tiling);
      };
      auto group = std::ranges::find_if(groups, joins);
      if (group == groups.end()) group = groups.insert(group, {graph.nodes});
      group->results.push_back(result);
    }
    const bool always_joins = switch_setting(settings_, "sweep").value_or(false);
    std::vector<std::optional<Pieces>> each;
    for (const Graph& group : groups) each.push_back(fastest(group));
    for (std::size_t lone = groups.size(); lone-- > 0;) {
      for (std::size_t other = 0; other < groups.size() && groups[lone].results.size() == 1; ++other) {
        if (other == lone || groups[other].results.empty()) continue;
        const std::optional<Pieces> apart = in_sequence(each[lone], each[other]);
        std::optional<Pieces> together = sharing_sum(groups[other], groups[lone].results[0]);
        if (!together || (apart && apart->microseconds <= together->microseconds && !always_joins)) continue;
        std::tie(each[other], each[lone]) = std::pair(std::move(together), Pieces());
        groups[lone].results.clear();
        groups[other].results.clear();
      }
    }
    std::optional<Pieces> pieces = Pieces();
    for (const std::optional<Pieces>& own : each) pieces = in_sequence(std::move(pieces), own);
    return pieces;
  }

  /// One plan for the graph and for a result whose product its blocks add up together.
  std::optional<Pieces> sharing_sum(Graph graph, const Result& result) {
    // The bulk engine adds subnormal numbers as zeros.
    if (std::ranges::none_of(facts_.target->atoms, &Atom::reads_shared) || !facts_.approximate) return std::nullopt;
    const std::optional<SharedSum> shared = share_sum(graph, result, facts_.buffers, facts_.ranges, names_);
    if (!shared) return std::nullopt;
    const Stmt decl = {Decl{shared->sums}, result.span};
    learn_from(decl, facts_, values_);
    graph.results.push_back(shared->adds);
    std::optional<Tiling> tiling = tile_graph(graph, facts_, values_, names_);
    std::optional<LaunchPlan> plan =
        tiling ? choose_plan(graph, std::move(*tiling), facts_, values_, settings_) : std::nullopt;
    if (!plan) return std::nullopt;
    // The sums are written, read again, and stored at half their width.
    const double passes =
        2.5 * bytes_in(shared->sums, values_) / facts_.target->memory_bytes_per_us + 2 * nest_microseconds;
    const double microseconds = plan->choice.microseconds + passes;
    return Pieces{{{{decl}},
                   {shared->before},
                   {nests_for(graph, facts_.buffers, facts_.ranges, names_),
                    std::make_shared<const LaunchPlan>(std::move(*plan))},
                   {shared->after}},
                  microseconds};
  }

  /// Stores the factors of the last product that is fed by others.
  std::optional<Pieces> storing_factors(Graph graph, const std::vector<std::string>& live) {
    for (auto name = live.rbegin(); name != live.rend(); ++name) {
      if (!is_product(graph.nodes.at(*name))) continue;
      const std::vector<std::string> factors = separate_factors(graph, *name);
      if (!factors.empty()) return storing(std::move(graph), factors);
    }
    return std::nullopt;
  }

  /// A reduction over every index that blocks could share out is finished by a launch of its own.
  std::optional<Pieces> storing_terms(const Graph& graph, const std::vector<std::string>& last) {
    std::optional<Pieces> best;
    for (const Index& kept : graph.nodes.at(last.at(0)).over) {
      Graph own = graph;
      std::vector<std::string> terms;
      for (const std::string& name : last) {
        const Node& node = graph.nodes.at(name);
        auto same = std::ranges::find(node.over, kept.name, &Index::name);
        if (same == node.over.end()) same = std::ranges::find(node.over, kept.extent, &Index::extent);
        if (is_product(node) || same == node.over.end()) return best;
        terms.push_back(separate_terms(own, name, *same));
      }
      keep_faster(best, storing(std::move(own), terms));
    }
    return best;
  }

  Facts facts_;  ///< With every array that any cut has made.
  Integers values_;
  const Settings& settings_;
  Names& names_;
  int graphs_ = 0;
};

}  // namespace

std::optional<Tiling> tile_graph(const Graph& graph, const Facts& facts, const Integers& values, const Names& names) {
  std::optional<Flow> flow = graph.results.empty() ? std::nullopt : bind_graph(graph, facts, values, names);
  return flow ? tile_flow(std::move(*flow), facts, values) : std::nullopt;
}

std::optional<Tiling> tile_with_most_rows(Graph& graph, const Facts& facts, const Integers& values,
                                          const Names& names) {
  constexpr std::int64_t ample_rows = 64;
  const auto rows_of = [](const std::optional<Tiling>& tiling) {
    return tiling ? size_of(tiling->axes[main_rows(*tiling)].dims) : 0;
  };
  std::optional<Tiling> tiling = tile_graph(graph, facts, values, names);
  if (rows_of(tiling) >= ample_rows) return tiling;
  Graph grouped = graph;
  bool has_groups = false;
  for (Result& result : grouped.results) {
    const std::optional<Result> apart = with_groups_apart(graph, result, facts.ranges);
    has_groups = has_groups || apart;
    result = apart.value_or(result);
  }
  if (!has_groups && !tiling && gains_from_one_row(graph)) {
    for (Result& result : grouped.results) result = with_one_row(std::move(result));
    has_groups = true;
  }
  std::optional<Tiling> other = has_groups ? tile_graph(grouped, facts, values, names) : std::nullopt;
  if (rows_of(other) <= rows_of(tiling)) return tiling;
  graph = std::move(grouped);
  return other;
}

bool needs_no_cut(const LaunchPlan& plan) {
  return repeats_no_product(plan.tiling, plan.nesting) && !walks_batch(plan.tiling);
}

bool gains_from_masks(const Tiling& tiling) {
  return as_integer(demand_of(tiling)) != 1 || std::ranges::any_of(tiling.products, [&](const TiledProduct& product) {
           return product.masks[0] || product.masks[1] || as_integer(support_of(tiling, product.value)) != 1;
         });
}

std::optional<Pieces> cut_into_pieces(const Graph& graph, const Block& statements, const Facts& facts,
                                      const Integers& values, const Settings& settings, Names& names) {
  if (!graph.rounds) return PieceSearch(facts, values, settings, names).by_cuts(graph);
  const std::optional<Block> nests = split_rounds(statements.at(0), names);
  if (!nests) return std::nullopt;
  Pieces pieces = {{{*nests}}};
  Facts inside = facts;
  Integers known = values;
  for (const Stmt& stmt : *nests) {
    learn_from(stmt, inside, known);
    if (as<For>(stmt) == nullptr) continue;
    const std::optional<LaunchPlan> plan = plan_lone_product(stmt, inside, known, {});
    if (!plan) return std::nullopt;
    pieces.microseconds += plan->choice.microseconds;
  }
  return pieces;
}

}  // namespace warploom
