#pragma once

#include "ir/traverse.h"
#include "schedule/plan/plan.h"

namespace warploom {

/// Host statements. With a plan they are one launch, and only say what it computes.
struct Piece {
  Block statements;
  std::shared_ptr<const LaunchPlan> plan;
};

struct Pieces {
  std::vector<Piece> list;
  double microseconds = 0;
};

/// The graph's tiling; empty if no one launch can compute it on the matrix units.
std::optional<Tiling> tile_graph(const Graph& graph, const Facts& facts, const Integers& values, const Names& names);
/// Likewise, but if that has few rows, heads that share an operand become rows too. The graph then says so.
std::optional<Tiling> tile_with_most_rows(Graph& graph, const Facts& facts, const Integers& values, const Names& names);
/// Whether a plan has more to offer a lone product than its own schedule has.
bool gains_from_masks(const Tiling& tiling);

/// The fastest way found to compute the graph in several launches, by storing a few of its values and computing others
/// twice. It is for a graph that fits no one plan, or only a wasteful one.
std::optional<Pieces> cut_into_pieces(const Graph& graph, const Block& statements, const Facts& facts,
                                      const Integers& values, const Settings& settings, Names& names);
/// Whether the plan computes nothing twice and shares all its batches out, so that several launches cannot beat it.
bool needs_no_cut(const LaunchPlan& plan);

}  // namespace warploom
