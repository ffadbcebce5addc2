#pragma once

#include "common/geometry.h"
#include "common/loops.h"
#include "schedule/nest/nest.h"

namespace warploom {

/// A launch while it is being built, and the host's statements that go before it.
class Draft {
 public:
  Draft(const Block& nest, const NestSchedule& chosen, Facts known, Names& taken);

  const NestSchedule& schedule;
  Facts facts;
  Names& names;
  Launch launch;
  Block host;

  const Target& target() const { return *facts.target; }
  Geometry geometry() const { return {launch, target().lanes}; }
  Expr fresh(const std::string& stem, Type type = Type::i64) { return variable(names.fresh(stem), type); }
  bool is_for_host(const Expr& expr) const;
  /// Has the host compute a count, if it can, and check that it is small, if the schedule says so.
  Expr on_host(const std::string& stem, const Expr& count);
  /// Binds `body` to `blocks` values of `index` along a level of the grid, and launches as many as are allowed.
  Stmt over_grid(Level level, const Expr& index, const Expr& blocks, Block body);

 private:
  std::set<std::string> host_variables_;
  std::vector<std::pair<Expr, Expr>> computed_;
};

/// The nest as `choose_nest` and `apply_nest` both see it: simplified, with products marked and windows unrolled, and
/// with temporaries private and of bounded size.
Block prepared(const Block& nest, const Facts& facts);

/// A map loop that the user left outside bindings within a block takes the grid.
Block with_outer_map_on_grid(Block nest);

// Each form sets the draft's launch: its shape and its body.
void build_points(const Block& nest, Draft& draft);
void build_rows(const Block& nest, Draft& draft);
void build_tiles(const Block& nest, Draft& draft);
void build_bound(const Block& nest, Draft& draft);

}  // namespace warploom
