#pragma once

#include "analysis/sweep.h"
#include "schedule/tile/tile_schedule.h"

namespace warploom {

/// A sweep as two forms that share their batch and rows, so that operands are moved as a contraction's are.
struct SweepForm {
  Sweep sweep;
  TileForm scores;  ///< Its columns are the sweep's.
  TileForm values;  ///< Its columns are the width, and its depth the sweep's columns. It has only the right operands.
  std::vector<std::size_t> factors;  ///< By fold: which of those its factor is, if it has one.
};
std::optional<SweepForm> form_of(Sweep sweep, const Facts& facts, const Integers& values);

/// The choices that the cost model compares.
struct SweepChoice {
  Atom first;   ///< For the scores.
  Atom second;  ///< For the folds that are products, if there are any.
  int m = 0;    ///< The tile, along the rows, the columns, the depth and the width.
  int n = 0;
  int k = 0;
  int width = 0;
  int warps = 1;  ///< Each holds whole rows.
  int split = 1;  ///< Blocks that share a row's columns.

  // What follows from those.
  bool swapped = false;         ///< The atoms' columns run along the sweep's rows.
  bool through_shared = false;  ///< A score is not held where the second product needs it.
  bool streams = false;         ///< The depth takes several steps, so the rows' operands are read again for each tile.
  int stages = 0;
  int row_stages = 1;
  int chunk = 0;  ///< Of the width, stored at a time.
  double microseconds = 0;
};

/// Every choice for a sweep on a GPU.
struct SweepSchedule {
  SweepForm form;
  SweepChoice choice;
  Boxes row_boxes;
  Boxes depth_boxes;
  std::vector<Fetch> score_fetches;  ///< By operand.
  std::vector<Fetch> value_fetches;
  bool bulk_stores = false;
  bool dependent = false;
  Integers values;  ///< For scheduling the launches that repack.
  std::vector<Decision> decisions;
  std::vector<Settings> alternatives;
};

struct GatheredSweeps {
  Kernel kernel;
  std::set<std::string> declined;  ///< The results of products that could have begun a sweep, and do not.
};
/// Puts each run of nests that is better done as one sweep into a `Launch`, with the temporaries that it makes
/// needless.
GatheredSweeps gather_sweeps(Kernel kernel, const Facts& facts, const Integers& values, const Settings& settings,
                             Names& names);

/// Empty if the nests are no sweep, its tiles do not fit on chip, or they are faster apart.
std::optional<SweepSchedule> choose_sweep(const Block& nests, const Facts& facts, const Integers& values,
                                          const Settings& settings);
inline std::vector<Decision> decisions_of(const SweepSchedule& schedule) { return schedule.decisions; }
/// What decides the code beyond the decisions and the facts.
std::string details_of(const SweepSchedule& schedule);
/// Host statements: checks, workspace, the launches that repack, and a launch called `name`.
Block apply_sweep(const SweepSchedule& schedule, const Facts& facts, const std::string& name, Names& names);

}  // namespace warploom
