#include "schedule/scan/block_scan.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/builders.h"

namespace warploom {

Summary SummaryBuffers::at(const std::vector<Expr>& subscripts) const {
  Summary summary;
  for (const Expr& part : parts) summary.push_back(load(part->name, part->type, subscripts));
  return summary;
}

SummaryBuffers declare_summaries(const Summaries& summaries, const std::string& role, const std::vector<Expr>& shape,
                                 Space space, Names& names, Block& block) {
  const Summary identity = summaries.identity();
  SummaryBuffers buffers;
  for (const std::string& stem : summaries.stems()) {
    const Expr part = load(names.fresh(fmt::format("{}_{}", stem, role)), identity[buffers.parts.size()]->type);
    buffers.parts.push_back(part);
    block.push_back(declare(part->name, part->type, shape, space));
  }
  return buffers;
}

Block assign_summary(const Summary& targets, const Summary& values) {
  Block block;
  for (std::size_t part = 0; part < targets.size(); ++part) block.push_back(assign(targets[part], values[part]));
  return block;
}

TeamScan scan_team(const Summaries& summaries, const Summary& own, int team, const Geometry& geometry, Names& names,
                   Block& block) {
  const auto copy_of = [&](const std::string& role, const Summary& values) {
    Summary copy = declare_summaries(summaries, role, {}, Space::registers, names, block).at();
    append(block, assign_summary(copy, values));
    return copy;
  };
  const auto from_lane = [&](const Summary& summary, const Expr& lane) {
    Summary taken;
    for (const Expr& part : summary) {
      taken.push_back(variable(names.fresh("taken"), part->type));
      block.push_back(let(taken.back(), call("shuffle_from", part->type, {part, lane})));
    }
    return taken;
  };
  const int width = std::min(team, geometry.lanes);
  const Expr lane = geometry.id(Level::lane);
  const Expr member = umod(lane, width);
  const Summary through = copy_of("through", own);
  for (int distance = 1; distance < width; distance *= 2) {
    const Summary earlier = from_lane(through, maximum(lane - distance, 0));
    append(block, guarded(less_equal(distance, member), assign_summary(through, summaries.combine(earlier, through))));
  }
  TeamScan scan = {copy_of("before", from_lane(through, maximum(lane - 1, 0))), {}};
  append(block, guarded(equal(member, 0), assign_summary(scan.before, summaries.identity())));
  if (team == width) {
    scan.total = from_lane(through, lane - member + (width - 1));
    return scan;
  }

  const int warps = team / width;
  const Expr warp = geometry.id(Level::warp);
  const SummaryBuffers posted =
      declare_summaries(summaries, "warps", {geometry.threads() / width}, Space::shared, names, block);
  append(block, guarded(equal(member, width - 1), assign_summary(posted.at({warp}), through)));
  block.push_back(effect("sync_block"));
  scan.total = copy_of("total", summaries.identity());
  const Expr other = variable(names.fresh("other"), Type::i32);
  Block add_warp =
      guarded(equal(other, umod(warp, warps)), assign_summary(scan.before, summaries.combine(scan.total, scan.before)));
  const Summary next = posted.at({warp - umod(warp, warps) + other});
  append(add_warp, assign_summary(scan.total, summaries.combine(scan.total, next)));
  block.push_back(unrolled(other, warps, std::move(add_warp)));
  return scan;
}

}  // namespace warploom
