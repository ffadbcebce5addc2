#include "schedule/plan/pieces.h"

#include <algorithm>

#include "analysis/graph/cuts.h"
#include "analysis/graph/nests.h"
#include "analysis/graph/nodes.h"
#include "schedule/estimate/counts.h"
#include "schedule/plan/apart.h"
#include "schedule/plan/masks.h"
#include "schedule/regions.h"

namespace warploom {
namespace {

/// This bounds the time that choosing takes.
constexpr int most_graphs = 24;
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

class PieceSearch {
 public:
  PieceSearch(Facts facts, Integers values, const Settings& settings, Names& names)
      : facts_(std::move(facts)), values_(std::move(values)), settings_(settings), names_(names) {}

  std::optional<Pieces> by_cuts(const Graph& graph) {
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

    std::optional<Pieces> best = by_results(graph);
    if (graph.results.size() > 1) return best;
    keep_faster(best, storing_factors(graph, live));
    if (last.size() == 1) keep_faster(best, storing_terms(graph, last[0]));
    if (!best && graph.results[0].value->name != last.at(0)) best = storing(graph, last);
    return best;
  }

 private:
  std::optional<Pieces> fastest(const Graph& graph) {
    if (++graphs_ > most_graphs) return std::nullopt;
    Pieces nests = {{{nests_for(graph, facts_.buffers, facts_.ranges, names_)}}};
    const Block& statements = nests.list[0].statements;
    Facts inside = facts_;
    for (const Stmt& stmt : statements) {
      learn_from(stmt, inside, values_);
      if (as<For>(stmt) != nullptr) nests.microseconds += microseconds_alone(stmt, inside, values_);
    }
    const auto multiplies = [&](const std::string& name) { return is_product(graph.nodes.at(name)); };
    if (std::ranges::none_of(live_nodes(graph), multiplies)) return nests;

    std::optional<Tiling> tiling = tile_graph(graph, facts_, values_, names_);
    if (statements.size() == 1 && is_matrix_product(statements[0]) && !(tiling && gains_from_masks(*tiling)))
      return nests;
    std::optional<LaunchPlan> plan =
        tiling ? choose_plan(graph, std::move(*tiling), facts_, values_, settings_) : std::nullopt;
    std::optional<Pieces> best = plan && repeats_no_product(*plan) ? std::nullopt : by_cuts(graph);
    if (!plan) return best;
    const double microseconds = plan->choice.microseconds;
    keep_faster(best, Pieces{{{statements, std::make_shared<const LaunchPlan>(std::move(*plan))}}, microseconds});
    return best;
  }

  /// Computes the nodes first, into arrays.
  std::optional<Pieces> storing(Graph graph, const std::vector<std::string>& nodes) {
    std::optional<Pieces> pieces = Pieces();
    for (const std::string& name : live_nodes(graph)) {
      if (std::ranges::count(nodes, name) == 0) continue;
      const Node& node = graph.nodes.at(name);
      const Stmt decl = {Decl{array_over(node.dims, names_.fresh("stored"), node.body->type)}, graph.results[0].span};
      const Buffer& array = as<Decl>(decl)->buffer;
      if (bytes_in(array, values_) > largest_cut_bytes) return std::nullopt;
      learn_from(decl, facts_, values_);
      const Result result = replace_by_array(graph, name, array.name);
      pieces->list.push_back({{decl}});
      pieces = in_sequence(std::move(pieces), fastest({graph.nodes, {result}}));
      if (!pieces) return pieces;
    }
    return in_sequence(std::move(pieces), fastest(graph));
  }

  /// Each result computes for itself what it needs.
  std::optional<Pieces> by_results(const Graph& graph) {
    if (graph.results.size() < 2) return std::nullopt;
    std::optional<Pieces> pieces = Pieces();
    for (const Result& result : graph.results) {
      if (pieces) pieces = in_sequence(std::move(pieces), fastest({graph.nodes, {result}}));
    }
    return pieces;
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
  std::optional<Pieces> storing_terms(const Graph& graph, const std::string& name) {
    std::optional<Pieces> best;
    const Node& node = graph.nodes.at(name);
    for (const Index& kept : is_product(node) ? std::vector<Index>() : node.over) {
      Graph own = graph;
      const std::string terms = separate_terms(own, name, kept);
      keep_faster(best, storing(std::move(own), {terms}));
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

bool gains_from_masks(const Tiling& tiling) {
  return as_integer(demand_of(tiling)) != 1 || std::ranges::any_of(tiling.products, [&](const TiledProduct& product) {
           return product.masks[0] || product.masks[1] || as_integer(support_of(tiling, product.value)) != 1;
         });
}

bool repeats_no_product(const LaunchPlan& plan) {
  return std::ranges::all_of(plan.tiling.products, [&](const TiledProduct& product) {
    return (plan.nesting.grid & ~plan.tiling.tasks[product.value].axes) == 0;
  });
}

std::optional<Pieces> cut_into_pieces(const Graph& graph, const Facts& facts, const Integers& values,
                                      const Settings& settings, Names& names) {
  const auto multiplies = [&](const std::string& name) { return is_product(graph.nodes.at(name)); };
  if (!may_be_cut(graph) || std::ranges::none_of(live_nodes(graph), multiplies)) return std::nullopt;
  return PieceSearch(facts, values, settings, names).by_cuts(graph);
}

}  // namespace warploom
