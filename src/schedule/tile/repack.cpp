#include <algorithm>

#include "schedule/facts.h"
#include "schedule/nest/nest.h"
#include "schedule/tile/launch_builder.h"

namespace warploom {

View repack(LaunchBuilder& builder, const TileForm& form, const Operand& operand, const Fetch& fetch,
            const Integers& values) {
  const Group& side = form.sides.at(operand.side);
  Group indices = fetch.depth_inner ? form.depth : side;
  std::ranges::copy(fetch.depth_inner ? side : form.depth, std::back_inserter(indices));
  std::ranges::copy_if(form.batch, std::back_inserter(indices),
                       [&](const FormIndex& index) { return mentions(operand.factor, index.name); });

  const std::int64_t line = fetch.pitch_bytes / bytes_of(form.type);
  std::vector<Expr> shape;
  std::vector<Expr> subscripts;
  for (auto index = indices.rbegin(); index != indices.rend(); ++index) {
    shape.push_back(index + 1 == indices.rend() ? ceil_div(index->extent, line) * line : index->extent);
    subscripts.push_back(variable(index->name));
  }
  const Buffer& packed = declare_workspace(builder, operand.name + "_packed", form.type, shape);
  const bool is_small = fetch.has_small_offsets;
  if (is_small) builder.host.push_back(check_small(packed));
  Facts facts = builder.facts;
  facts.small_offsets = facts.small_offsets && is_small;

  const Expr element = load(packed.name, packed.type, subscripts);
  Block nest = {{Store{element, operand.factor}}};
  for (const FormIndex& index : indices) {
    nest = {{For{variable(index.name), constant(Type::i64, 0), cast(Type::i64, index.extent), constant(Type::i64, 1),
                 nest, LoopKind::map}}};
  }
  const std::string name = builder.names->fresh(builder.launch.name + "_pack_" + operand.name);
  append(builder.host, apply_nest(nest, choose_nest(nest, facts, values, {}), facts, name, *builder.names));
  return {element};
}

}  // namespace warploom
