#include "lower/tile/passes.h"

#include <algorithm>

#include "common/facts.h"

namespace warploom {
namespace {

Block lower_launch(const Stmt& stmt, const Kernel& kernel, const Target& target, const Ranges& ranges, Names& names) {
  TileLaunch tiles = {.target = &target, .names = &names, .launch = *as<Launch>(stmt), .buffers = buffers_of(kernel)};
  tiles.scope.ranges = ranges;
  visit(kernel.body, [&](const Stmt& host) {
    const auto* decl = as<Decl>(host);
    if (decl == nullptr || decl->buffer.space != Space::global) return;
    tiles.buffers.at(decl->buffer.name).alignment = alignment_of(decl->buffer, ranges);
  });
  for (const Axis& axis : tiles.launch.axes) add_axis(tiles.scope, axis);
  add_locals(tiles.scope, tiles.launch.body);
  visit(tiles.launch.body, [&](const Stmt& inner) {
    if (const auto* decl = as<Decl>(inner)) tiles.buffers[decl->buffer.name] = decl->buffer;
  });
  tiles.team_threads = tiles.launch.block[0] / tiles.launch.teams;
  if (tiles.launch.teams > 1) tiles.team = fresh_variable(tiles, "team", {0, tiles.launch.teams - 1});
  tiles.thread = fresh_variable(tiles, "thread", {0, tiles.team_threads - 1});
  tiles.warp = fresh_variable(tiles, "warp", {0, warps_of(tiles) - 1});
  tiles.lane = fresh_variable(tiles, "lane", {0, target.lanes - 1});

  fold_fills(tiles);
  lay_out(tiles);
  pipeline(tiles);
  reserve_exchanges(tiles);
  allocate(tiles);
  synchronise(tiles);
  expand(tiles);

  tiles.launch.axes.clear();
  tiles.launch.teams = 1;
  tiles.host.push_back({std::move(tiles.launch), stmt.span});
  return std::move(tiles.host);
}

Block lower_host(const Block& block, const Kernel& kernel, const Target& target, Ranges ranges, Names& names) {
  Block result;
  for (Stmt stmt : block) {
    if (const auto* launch = as<Launch>(stmt)) {
      append(result, launch->axes.empty() ? Block{stmt} : lower_launch(stmt, kernel, target, ranges, names));
      continue;
    }
    if (const auto* check = as<Check>(stmt)) assume(check->condition, ranges);
    if (const auto* let = as<Let>(stmt)) ranges[let->name] = range_of(let->value, ranges);
    if (const auto* loop = as<For>(stmt)) ranges[loop->index->name] = range_of(*loop, ranges);
    for (Block* inner : blocks_of(stmt)) *inner = lower_host(*inner, kernel, target, ranges, names);
    result.push_back(std::move(stmt));
  }
  return result;
}

}  // namespace

bool touches(const Stmt& stmt, const std::string& buffer) {
  const Effects effects = effects_of(stmt);
  return effects.reads.contains(buffer) || effects.writes.contains(buffer);
}

Expr fresh_variable(TileLaunch& tiles, const std::string& stem, Range range) {
  Expr fresh = variable(tiles.names->fresh(stem), Type::i32);
  tiles.scope.ranges[fresh->name] = range;
  tiles.scope.locals.insert(fresh->name);
  return fresh;
}

Stmt declare(TileLaunch& tiles, Buffer& buffer) {
  buffer.name = tiles.names->fresh(buffer.name);
  tiles.buffers[buffer.name] = buffer;
  return {Decl{buffer}};
}

Stmt only_if(const Expr& condition, Block then, Block otherwise) {
  return {If{condition ? condition : boolean(true), std::move(then), std::move(otherwise)}};
}

Block unrolled(TileLaunch& tiles, const std::string& stem, std::int64_t count,
               const std::function<Block(const Expr&)>& body) {
  if (count == 1) return body(0);
  std::string& name = tiles.loop_names[stem];
  if (name.empty()) name = fresh_variable(tiles, stem, {})->name;
  tiles.scope.ranges[name] = {0, count - 1};
  const Expr index = variable(name, Type::i32);
  return {{For{.index = index, .begin = 0, .end = count, .step = 1, .body = body(index), .unrolled = true}}};
}

Stmt sync_team(const TileLaunch& tiles) {
  if (tiles.team_threads == tiles.launch.block[0]) return effect("sync_block");
  return effect("sync_group", {tiles.team + first_team_barrier, tiles.team_threads});
}

Block start_after_previous(const TileLaunch& tiles) {
  if (!tiles.launch.dependent) return {};
  return {effect("wait_for_previous_kernel"), effect("release_next_kernel")};
}

Kernel lower_tiles(const Kernel& kernel, const Target& target) {
  Names names(kernel);
  Kernel result = kernel;
  result.body = lower_host(kernel.body, kernel, target, {}, names);
  return result;
}

}  // namespace warploom
