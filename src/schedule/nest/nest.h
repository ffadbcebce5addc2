#pragma once

#include "common/problem.h"
#include "ir/traverse.h"

namespace warploom {

/// How a nest meets the threads. A *point* is one iteration of its outer map loops.
enum class Form : std::uint8_t {
  points,  ///< Neighbouring lanes take neighbouring points. A team along `block.y` may share the inner loops.
  rows,    ///< A team of neighbouring lanes takes each point, and shares its inner loops.
  uneven,  ///< As `rows`, but the warp takes over each point whose loops data makes long.
  tiles,   ///< A block takes a tile of points, and stages in shared memory what it reads across or with a halo.
  bound,   ///< As the user's bindings say.
};

/// How partial results combine; `--set reduce=` spells these `register`, `shared` and `global`.
enum class Mechanism : std::uint8_t { automatic, shuffles, tree, atomics };

/// Every choice for a loop nest that is not a matrix product, on a GPU.
struct NestSchedule {
  Form form = Form::points;
  std::vector<std::size_t> order;  ///< The outer map loops by their depth, slowest first.
  std::set<int> shared;            ///< The inner loops that a team shares, by their place in the text.
  int threads = 1;                 ///< In a block.
  int team = 1;                    ///< Threads of a block that take one point.
  int split = 1;                   ///< Blocks that take one point.
  bool cluster = false;            ///< Those blocks form a cluster; otherwise the last to arrive finishes the point.
  int vector = 1;                  ///< Neighbouring iterations in a *chunk*, which one access moves.
  int unroll = 1;                  ///< Chunks that a thread loads before it uses the first.
  bool hold = false;               ///< Those chunks are all of its row, and stay in registers from loop to loop.
  bool loads_early = false;        ///< The first loop over a held row also fetches what the last one reads.
  bool on_chip = false;  ///< Of `rows`: a point's arrays are in shared memory, and its team shares every parallel loop.
  int columns = 1;       ///< Of a tile.
  std::map<std::string, int> bins;    ///< Small results of scatters that a block gathers first, and the room for each.
  std::set<std::string> column_sums;  ///< Of `rows`: arrays of which each thread keeps its columns in registers.
  int resident = 0;                   ///< Blocks that must fit one multiprocessor together, or 0 for any number.
  Mechanism reduce = Mechanism::automatic;
  bool deterministic = true;
  bool long_sums = false;        ///< A thread adds up so many floats that it takes them in blocks.
  bool small = false;            ///< Every collapsed loop has fewer than 2^30 iterations.
  std::int64_t most_blocks = 0;  ///< Beyond so many, blocks stride over the points; 0 for no limit.

  std::vector<Decision> decisions;
  std::vector<Decision> loops;  ///< Where each loop went.
};

/// `nest` is analysed Loops, and `facts.buffers` must hold every global buffer that it touches.
NestSchedule choose_nest(const Block& nest, const Facts& facts, const Integers& values, const Settings& settings);
inline std::vector<Decision> decisions_of(const NestSchedule& schedule) { return schedule.decisions; }
/// Equal for two schedules of one nest only if they give the same code.
std::string details_of(const NestSchedule& schedule);
/// Changes that are worth timing against this schedule.
std::vector<Settings> alternatives_to(const NestSchedule& schedule);
/// Host statements: checks, workspace and a launch called `name`.
Block apply_nest(const Block& nest, const NestSchedule& schedule, const Facts& facts, const std::string& name,
                 Names& names);

}  // namespace warploom
