#include "schedule/nest/explain.h"

#include <fmt/format.h>

#include "ir/names.h"
#include "schedule/explain_places.h"
#include "schedule/nest/domain.h"
#include "schedule/nest/reductions.h"

namespace warploom {
namespace {

Decision as_point(const For& loop, std::size_t from_fastest, const NestSchedule& schedule) {
  if (schedule.form == Form::uneven) return placed(loop, "grid, block.x", "a map: a team takes each iteration");
  if (schedule.form == Form::rows) {
    return placed(loop, schedule.threads > schedule.team ? "grid, block.y" : "grid",
                  "a map: a team takes each iteration");
  }
  if (schedule.form == Form::tiles && from_fastest < 2) return placed(loop, "grid, block.x", "a map, cut into tiles");
  if (from_fastest == 0) return placed(loop, "grid, block.x", "a map, and the one whose accesses lie closest together");
  return placed(loop, "grid", "a map, collapsed with the loops beside it");
}

std::string team_place(const NestSchedule& schedule) {
  std::string threads = schedule.form == Form::rows ? "block.x" : "block.y";
  if (schedule.split == 1) return threads;
  return (schedule.cluster ? "cluster, " : "grid, ") + threads;
}

void explain_inner(const Block& block, const Draft& draft, std::vector<Decision>& lines) {
  const NestSchedule& schedule = draft.schedule;
  for (const Stmt& stmt : block) {
    const auto* loop = as<For>(stmt);
    if (loop != nullptr && loop->level != Level::none && schedule.form != Form::bound) {
      const std::vector<const For*> together = collapsible_loops(*loop, draft);
      for (const For* shared : together) {
        lines.push_back(placed(*shared, team_place(schedule),
                               fmt::format("a {}, shared by each point's team", spelling(shared->kind))));
      }
      explain_inner(together.back()->body, draft, lines);
      continue;
    }
    if (loop != nullptr && loop->level != Level::none) {
      lines.push_back(placed(*loop, std::string(spelling(loop->level)), "as bound"));
    } else if (loop != nullptr && schedule.form == Form::uneven) {
      lines.push_back(placed(*loop, "block.x", "a reduction, shared by a team, or by its warp if it is long"));
    } else if (loop != nullptr) {
      lines.push_back(placed(*loop, "in order", obstacle_to_sharing(*loop, schedule).value_or(not_worth_sharing)));
    }
    for (const Block* inner : blocks_of(stmt)) explain_inner(*inner, draft, lines);
  }
}

}  // namespace

std::vector<Decision> explain_loops(const Block& nest, const Draft& draft) {
  const NestSchedule& schedule = draft.schedule;
  std::vector<Decision> lines;
  if (schedule.form == Form::bound) {
    explain_inner(with_outer_map_on_grid(nest), draft, lines);
    return lines;
  }
  const std::vector<const For*> outer = outer_loops(nest, draft);
  lines.resize(outer.size());
  for (std::size_t place = 0; place < outer.size(); ++place) {
    const std::size_t depth = schedule.order[place];
    lines[depth] = as_point(*outer[depth], outer.size() - 1 - place, schedule);
  }
  explain_inner(outer_domain(nest, Level::block_x, draft).body, draft, lines);
  return lines;
}

}  // namespace warploom
