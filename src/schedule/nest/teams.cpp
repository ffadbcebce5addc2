#include "schedule/nest/teams.h"

namespace warploom {

Stmt over_team(Level level, LoopKind kind, Draft& draft, const std::function<Block(const Expr& member)>& body) {
  const int lanes = draft.target().lanes;
  const auto size = static_cast<int>(draft.geometry().count(level)->integer);
  const bool whole_warps = draft.geometry().threads() % lanes == 0 && (size % lanes == 0 || lanes % size == 0);
  if (level != Level::block_x || kind != LoopKind::reduction || draft.schedule.reduce == Mechanism::tree ||
      !whole_warps) {
    const Expr member = draft.fresh("thread");
    return across(level, member, size, body(member), kind);
  }
  const Expr lane = draft.fresh("lane");
  if (size <= lanes) return across(Level::lane, lane, size, body(lane), kind);
  const Expr warp = draft.fresh("warp");
  return across(Level::warp, warp, size / lanes, {across(Level::lane, lane, lanes, body(warp * lanes + lane), kind)},
                kind);
}

Stmt over_sharers(const For& loop, Draft& draft,
                  const std::function<Block(const Expr& part, const Expr& member)>& body) {
  const NestSchedule& schedule = draft.schedule;
  const Expr part = schedule.split > 1 ? draft.fresh("part") : constant(Type::i64, 0);
  Stmt shared = over_team(loop.level, loop.kind, draft, [&](const Expr& member) { return body(part, member); });
  if (schedule.split == 1) return shared;
  return schedule.cluster ? across(Level::grid_x, part, schedule.split, {shared}, loop.kind)
                          : across(Level::grid_y, part, schedule.split, {shared}, LoopKind::reduction);
}

Stmt share_chunks(const For& loop, const Chunks& chunks, int unroll, Draft& draft,
                  const std::function<Block(Strip)>& body) {
  const int team = draft.schedule.team;
  const int split = draft.schedule.split;
  const std::int64_t at_once = std::int64_t{team} * unroll;
  return over_sharers(loop, draft, [&](const Expr& part, const Expr& member) {
    const Expr chunk = draft.fresh("chunk");
    Strip strip = strip_of(chunks, chunk, team, unroll, draft);
    if (unroll == 1) strip.valid = boolean(true);
    Block result = chunks.lets;
    result.push_back({loop_over(chunk, part * at_once + member, chunks.count, at_once * split, body(strip))});
    if (chunks.head) append(result, body(ends_of(chunks, part * team + member, team * split, draft)));
    return result;
  });
}

}  // namespace warploom
