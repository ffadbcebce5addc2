#include "schedule/nest/explain.h"

#include <fmt/format.h>

#include "ir/names.h"
#include "schedule/nest/domain.h"
#include "schedule/nest/reductions.h"

namespace warploom {
namespace {

std::string key_for(const For& loop) { return "for " + loop.index->name; }

Decision left_in_order(const For& loop, const NestSchedule& schedule) {
  if (const auto obstacle = obstacle_to_sharing(loop, schedule)) return {key_for(loop), "in order", *obstacle};
  return {key_for(loop), "in order", "it could be shared, but that would cost more than it gains"};
}

Decision as_point(const For& loop, std::size_t from_fastest, const NestSchedule& schedule) {
  if (schedule.form == Form::rows) {
    return {key_for(loop), schedule.threads > schedule.team ? "grid, block.y" : "grid",
            "a map: a team takes each iteration"};
  }
  if (schedule.form == Form::tiles && from_fastest < 2)
    return {key_for(loop), "grid, block.x", "a map, cut into tiles"};
  if (from_fastest == 0)
    return {key_for(loop), "grid, block.x", "a map, and the one whose accesses lie closest together"};
  return {key_for(loop), "grid", "a map, collapsed with the loops beside it"};
}

std::string team_place(const NestSchedule& schedule) {
  const std::string threads = schedule.form == Form::rows ? "block.x" : "block.y";
  if (schedule.split == 1) return threads;
  return (schedule.cluster ? "cluster, " : "grid, ") + threads;
}

void explain_inner(const Block& block, const Draft& draft, std::vector<Decision>& lines) {
  const NestSchedule& schedule = draft.schedule;
  for (const Stmt& stmt : block) {
    const auto* loop = as<For>(stmt);
    if (loop != nullptr && loop->level != Level::none && schedule.form != Form::bound) {
      const std::vector<const For*> together = collapsible_loops(*loop, draft.facts.ranges);
      for (const For* shared : together) {
        lines.push_back({key_for(*shared), team_place(schedule),
                         fmt::format("a {}, shared by each point's team", spelling(shared->kind))});
      }
      explain_inner(together.back()->body, draft, lines);
      continue;
    }
    if (loop != nullptr && loop->level != Level::none) {
      lines.push_back({key_for(*loop), std::string(spelling(loop->level)), "as bound"});
    } else if (loop != nullptr) {
      lines.push_back(left_in_order(*loop, schedule));
    }
    for (const Block* inner : blocks_of(stmt)) explain_inner(*inner, draft, lines);
  }
}

void explain_around(const Block& block, const std::vector<Decision>& around,
                    std::vector<std::vector<Decision>>& launches) {
  for (const Stmt& stmt : block) {
    if (as<Launch>(stmt) != nullptr) {
      launches.push_back(around);
      continue;
    }
    std::vector<Decision> inside = around;
    if (const auto* loop = as<For>(stmt)) {
      const std::string reason = obstacle_to_sharing(*loop, {}).value_or("it is outside the bound loops");
      inside.push_back({key_for(*loop), "host, in order", reason});
    }
    for (const Block* inner : blocks_of(stmt)) explain_around(*inner, inside, launches);
  }
}

}  // namespace

std::vector<std::vector<Decision>> explain_host_loops(const Block& host) {
  std::vector<std::vector<Decision>> launches;
  explain_around(host, {}, launches);
  return launches;
}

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
