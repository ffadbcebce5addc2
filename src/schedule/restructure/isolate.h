#pragma once

#include "common/loops.h"
#include "common/problem.h"

namespace warploom {

/// What the steps of `restructure` share.
struct Restructuring {
  Facts facts;
  const Integers& values;
  const Settings& settings;
  Names names;
  Integers host_indices;  ///< A typical value for each of the host's loops around the block at hand.

  Expr fresh(const std::string& stem, Type type = Type::i64) { return variable(names.fresh(stem), type); }
  /// In this call; absent unless sizes alone decide it.
  std::optional<std::int64_t> value_of(const Expr& expr) const { return evaluate(expr, values); }
  /// Declares workspace at the end of `host`, and returns its name.
  std::string add_workspace(const std::string& stem, Type type, const std::vector<Expr>& shape, Block& host);
  /// Whether the loop's range is the same everywhere in a nest, and known in this call.
  bool is_counted(const For& loop) const;
  /// How often the innermost of these loops runs its body.
  double iterations_of(const std::vector<const For*>& loops) const;
  /// On a CPU: the threads, and whether so many operations are enough for them.
  int cpu_threads() const;
  bool is_worth_cpu_threads(double work) const;
  /// That each of these sizes has the value that it has now.
  Expr as_in_this_call(const std::set<std::string>& sizes) const;
  /// The facts where a condition on sizes holds.
  Facts assuming(const Expr& condition) const;
};

/// Adds the workspace that the block declares to the facts.
void learn_workspace(const Block& host, Facts& facts);
/// Runs `special` where a condition on sizes holds, and else `general`, so that exported code serves those sizes too.
Block for_these_sizes(const Expr& condition, Block special, Block general, const Restructuring& context);
/// Whether a sum in the nest has two factors that tiles could reuse, so that a plan may want the nest as it is.
bool multiplies_matrices(const Stmt& stmt);
/// Whether the block has a loop that must run in order.
bool has_steps(const Block& block);
/// Whether a plan can take the whole nest, and keep its temporaries on chip.
bool is_graph_of_products(const Stmt& nest, const Facts& facts);
/// Whether the statement shares an array with one of the host's matrix products, which a plan may want to join it to.
bool is_near_product(const Stmt& stmt, const Block& host);

/// A copy for trying a rewrite inside these maps, whose temporaries it takes for workspace.
Restructuring with_temporaries_of(const std::vector<const For*>& maps, Restructuring context);

/// `for index in 0..extent map { body }`
Stmt map_over(const Expr& index, const Expr& extent, Block body);
Stmt require_of_sizes(const Expr& condition);
/// `body` inside copies of `maps`, or inside a map of one iteration if there are none: a nest that gets its own launch.
Stmt as_own_nest(const std::vector<const For*>& maps, Block body, const SourceSpan& span, Names& names);

/// Statements of one block, from `first` up to `end`.
struct Stretch {
  std::size_t first = 0;
  std::size_t end = 0;
};

/// Is shown each loop that has only maps around it, as its place in its block. It may ask for a stretch around it.
using StretchFinder = std::function<std::optional<Stretch>(const Block& block, std::size_t position,
                                                           const std::vector<const For*>& maps)>;

/// Cuts each stretch that `find` asks for out of its maps, and replaces the nest that it becomes by what `change` makes
/// of it. What the parts of a map share goes to workspace.
///
///   before: for r map { let m = ...; <stretch>; y[r] = m }
///   after:  for r map { m[r] = ... }; for r map { <stretch> }; for r map { y[r] = m[r] }
Block change_isolated(Block host, const StretchFinder& find, const std::function<Block(const Stmt& nest)>& change,
                      Restructuring& context);

}  // namespace warploom
