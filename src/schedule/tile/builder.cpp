#include "schedule/tile/builder.h"

#include <algorithm>

#include "schedule/facts.h"

namespace warploom {

Expr name_value(TileBuilder& builder, Block& block, const std::string& stem, const Expr& value) {
  Expr simple = simplify(value, builder.facts.ranges);
  if (simple->args.empty()) return simple;
  Expr named = variable(builder.names->fresh(stem), simple->type);
  builder.facts.ranges[named->name] = range_of(simple, builder.facts.ranges);
  block.push_back({Let{named->name, simple}});
  return named;
}

Expr add_axis(TileBuilder& builder, const std::string& name, std::int64_t extent) {
  builder.launch.axes.push_back({name, extent});
  builder.facts.ranges[name] = {0, extent - 1};
  return variable(name, Type::i32);
}

Expr declare_tile(TileBuilder& builder, Block& block, const std::string& stem, Type type, Space space,
                  const std::vector<Expr>& axes) {
  Buffer tile = {.name = builder.names->fresh(stem), .type = type, .space = space};
  for (const Expr& axis : axes)
    tile.shape.emplace_back(std::ranges::find(builder.launch.axes, axis->name, &Axis::name)->extent);
  block.push_back({Decl{tile}});
  return load(tile.name, type, axes);
}

const Buffer& declare_workspace(TileBuilder& builder, const std::string& stem, Type type, std::vector<Expr> shape) {
  for (Expr& extent : shape) extent = cast(Type::i64, extent);
  Buffer buffer = {.name = builder.names->fresh(stem), .type = type, .shape = std::move(shape)};
  buffer.alignment = alignment_of(buffer, builder.facts.ranges);
  builder.host.push_back({Decl{buffer}});
  buffer.strides = strides_of(buffer);
  return builder.facts.buffers[buffer.name] = buffer;
}

Block repeat(TileBuilder& builder, const std::string& stem, std::int64_t count,
             const std::function<Block(const Expr&)>& body) {
  if (count <= 1) return count == 1 ? body(0) : Block();
  const Expr index = variable(builder.names->fresh(stem), Type::i32);
  builder.facts.ranges[index->name] = {0, count - 1};
  return {{For{.index = index, .begin = 0, .end = count, .step = 1, .body = body(index), .unrolled = true}}};
}

}  // namespace warploom
