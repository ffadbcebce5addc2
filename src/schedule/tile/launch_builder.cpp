#include "schedule/tile/launch_builder.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/facts.h"
#include "ir/print.h"

namespace warploom {

Expr name_value(LaunchBuilder& builder, Block& block, const std::string& stem, const Expr& value) {
  Expr simple = simplify(value, builder.facts.ranges);
  if (simple->args.empty()) return simple;
  Expr named = variable(builder.names->fresh(stem), simple->type);
  builder.facts.ranges[named->name] = range_of(simple, builder.facts.ranges);
  block.push_back({Let{named->name, simple}});
  return named;
}

Expr add_axis(LaunchBuilder& builder, const std::string& name, std::int64_t extent) {
  builder.launch.axes.push_back({name, extent});
  builder.facts.ranges[name] = {0, extent - 1};
  return variable(name, Type::i32);
}

Expr declare_tile(LaunchBuilder& builder, Block& block, const std::string& stem, Type type, Space space,
                  const std::vector<Expr>& axes) {
  Buffer tile = {.name = builder.names->fresh(stem), .type = type, .space = space};
  for (const Expr& axis : axes)
    tile.shape.emplace_back(std::ranges::find(builder.launch.axes, axis->name, &Axis::name)->extent);
  block.push_back({Decl{tile}});
  return load(tile.name, type, axes);
}

const Buffer& declare_workspace(LaunchBuilder& builder, const std::string& stem, Type type, std::vector<Expr> shape,
                                std::vector<Expr> strides) {
  for (Expr& extent : shape) extent = cast(Type::i64, extent);
  Buffer buffer = {
      .name = builder.names->fresh(stem), .type = type, .shape = std::move(shape), .strides = std::move(strides)};
  buffer.alignment = alignment_of(buffer, builder.facts.ranges);
  builder.host.push_back({Decl{buffer}});
  buffer.strides = strides_of(buffer);
  return builder.facts.buffers[buffer.name] = buffer;
}

Block repeat(LaunchBuilder& builder, const std::string& stem, std::int64_t count,
             const std::function<Block(const Expr&)>& body) {
  if (count <= 1) return count == 1 ? body(0) : Block();
  const Expr index = variable(builder.names->fresh(stem), Type::i32);
  builder.facts.ranges[index->name] = {0, count - 1};
  return {{For{.index = index, .begin = 0, .end = count, .step = 1, .body = body(index), .unrolled = true}}};
}

void store_tile(LaunchBuilder& builder, Block& block, const Expr& tile, const View& target, StoreMode mode, int slots) {
  View from = {tile};
  if (mode != StoreMode::direct) {
    from = {declare_tile(builder, block, target.element->name + "_tile", tile->type, Space::shared, tile->args)};
    block.push_back({Copy{.target = from, .source = {tile}, .depth = slots}});
  }
  block.push_back({Copy{target, from,
                        mode == StoreMode::bulk  ? Engine::bulk
                        : mode == StoreMode::add ? Engine::bulk_add
                                                 : Engine::registers}});
}

void check_count(LaunchBuilder& builder, const Expr& count) {
  const Expr holds = simplify(both(less(0, count), less(count, small_limit)), builder.facts.ranges);
  if (as_integer(holds) == 1) return;
  builder.host.push_back({Check{holds, fmt::format("this kernel was compiled for {}", print(holds))}});
  assume(holds, builder.facts.ranges);
}

Expr host_count(LaunchBuilder& builder, const std::string& stem, const Expr& value) {
  const Expr wide = name_value(builder, builder.host, stem, value);
  check_count(builder, wide);
  return cast(Type::i32, wide);
}

Counts count_tiles(LaunchBuilder& builder, const Group& group, const Boxes& boxes, const std::string& stem) {
  Counts counts;
  for (std::size_t at = 0; at < group.size(); ++at) {
    check_count(builder, group[at].extent);
    counts.each.push_back(host_count(builder, group[at].name + "_" + stem, ceil_div(group[at].extent, boxes[at])));
    counts.all = counts.all * counts.each.back();
  }
  counts.all = host_count(builder, stem, counts.all);
  return counts;
}

std::vector<Expr> origins_of(LaunchBuilder& builder, Block& block, const Group& group, const Boxes& boxes,
                             const Counts& counts, Expr id) {
  std::vector<Expr> origins;
  for (std::size_t at = 0; at < group.size(); ++at) {
    const bool is_last = at + 1 == group.size();
    Expr place = is_last ? id : umod(id, counts.each[at]);
    // To give such an index a dimension of a bulk copy, lowering must see that no tile starts before 0.
    if (group[at].shares_subscript && range_of(place * boxes[at], builder.facts.ranges).low < 0)
      place = minimum(maximum(place, 0), (2 * small_limit - 1) / boxes[at] - 1);
    origins.push_back(name_value(builder, block, group[at].name + "0", place * boxes[at]));
    id = udiv(id, counts.each[at]);
  }
  return origins;
}

Expr declare_counters(LaunchBuilder& builder, const Expr& tiles, const Expr& tile) {
  const Buffer counters = {.name = builder.names->fresh("arrivals"),
                           .type = Type::i32,
                           .shape = {cast(Type::i64, tiles)},
                           .space = Space::counters};
  builder.host.push_back({Decl{counters}});
  return address(counters.name, Type::i32, {tile});
}

}  // namespace warploom
