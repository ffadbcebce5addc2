#include "schedule/nest/room.h"

#include "common/facts.h"
#include "schedule/temporaries.h"

namespace warploom {
namespace {

Expr blocks_in(const Launch& launch) { return cast(Type::i64, launch.grid[0]) * launch.grid[1] * launch.grid[2]; }

/// A team's next point uses the same memory, and must not write it while this one's threads still read. The barrier is
/// the widest that the team already uses.
void end_with_barrier(Block& block) {
  for (const char* name : {"sync_block", "sync_warp"}) {
    const auto is_barrier = [&](const Stmt& stmt) {
      return as<Call>(stmt) != nullptr && as<Call>(stmt)->call->name == name;
    };
    if (!any_statement(block, is_barrier)) continue;
    if (!is_barrier(block.back())) block.push_back(effect(name));
    return;
  }
}

/// Gives each team of a block its own copy of each shared temporary: in shared memory if it fits, else in workspace.
class SharedPlacer {
 public:
  explicit SharedPlacer(Draft& draft)
      : draft_(draft), room_(draft.target().shared_bytes / (draft.schedule.on_chip ? 1 : 4)) {}

  Block place(Block block, const Owner& team) {
    for (std::size_t position = 0; position < block.size();) {
      if (const auto* decl = as<Decl>(block[position]); decl != nullptr && is_unplaced(decl->buffer)) {
        const auto at = block.begin() + static_cast<std::ptrdiff_t>(position);
        const Block rest = place_first({at, block.end()}, team);
        block.erase(at, block.end());
        append(block, rest);
        continue;
      }
      Owner inside = team;
      if (const auto* loop = as<For>(block[position]); loop != nullptr && loop->level > Level::grid_z) {
        const Expr count = draft_.geometry().count(loop->level);
        inside = {team.id * count + draft_.geometry().id(loop->level), team.count * count};
      }
      for (Block* inner : blocks_of(block[position])) *inner = place(std::move(*inner), inside);
      ++position;
    }
    return block;
  }

 private:
  static bool is_unplaced(const Buffer& buffer) { return buffer.space == Space::shared && buffer.alignment == 0; }

  Block place_first(Block block, const Owner& team) {
    Buffer buffer = as<Decl>(block[0])->buffer;
    const std::string name = buffer.name;
    const std::int64_t bytes = evaluate(span_of(buffer) * team.count, {}).value_or(room_ + 1) * bytes_of(buffer.type);
    if (bytes > room_ || draft_.schedule.most_blocks) end_with_barrier(block);
    if (bytes > room_) {
      const Owner owner = {draft_.geometry().block() * team.count + team.id, blocks_in(draft_.launch) * team.count};
      return move_to_workspace(
          block, [&](const Buffer& other) { return other.name == name; }, owner, draft_.facts.ranges, draft_.names,
          draft_.host);
    }
    room_ -= bytes;
    buffer.alignment = bytes_of(buffer.type);
    buffer.shape.insert(buffer.shape.begin(), team.count);
    as<Decl>(block[0])->buffer = buffer;
    return map_accesses(block, name, [&](const Expr& access) {
      std::vector<Expr> subscripts = access->args;
      subscripts.insert(subscripts.begin(), team.id);
      return with_args(access, subscripts);
    });
  }

  Draft& draft_;
  std::int64_t room_;
};

}  // namespace

void find_room(Draft& draft) {
  Block& body = draft.launch.body;
  body = SharedPlacer(draft).place(body, {0, 1});
  const Geometry geometry = draft.geometry();
  const Owner thread = {geometry.block() * geometry.threads() + geometry.thread(),
                        blocks_in(draft.launch) * geometry.threads(), true};
  const auto is_large = [](const Buffer& buffer) {
    return buffer.space == Space::registers && !register_count(buffer);
  };
  body = move_to_workspace(body, is_large, thread, draft.facts.ranges, draft.names, draft.host);
}

}  // namespace warploom
