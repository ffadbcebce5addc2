#include "schedule/tile/row_classes.h"

#include <algorithm>
#include <numeric>

namespace warploom {
namespace {

/// Whether the operand is an array at its side's index and the depth's, and at nothing else.
bool is_plain_matrix(const TileForm& form, const Operand& operand) {
  if (!operand.source.element || operand.source.where) return false;
  std::vector<Expr> moving = operand.source.element->args;
  std::erase_if(moving, [](const Expr& subscript) { return as_integer(subscript) == 0; });
  const std::array indices = {variable(form.sides.at(operand.side)[0].name), variable(form.depth[0].name)};
  return std::ranges::is_permutation(moving, indices);
}

}  // namespace

std::optional<RowClasses> row_classes_for(const TileForm& form, const FormTraits& traits, const Facts& facts) {
  // The matrix units read only 16-bit operands along their side.
  const bool is_plain = bytes_of(form.type) == 2 && form.depth.size() == 1 && !form.segments && !has_scale(form);
  if (!facts.target->bulk_copy || !is_plain || form.masks_terms) return std::nullopt;
  std::optional<RowClasses> largest;
  for (std::size_t at = 0; at < form.operands.size(); ++at) {
    const Operand& operand = form.operands[at];
    const Traits& own = traits.operands[at];
    const Group& side = form.sides.at(operand.side);
    if (own.bulk || own.inner != depth_group || side.size() != 1 || !is_plain_matrix(form, operand) ||
        std::ranges::count(form.operands, operand.side, &Operand::side) > 1 ||
        (largest && own.bytes <= traits.operands[largest->operand].bytes)) {
      continue;
    }
    const Expr& element = operand.source.element;
    const auto axis = std::ranges::find(element->args, variable(side[0].name)) - element->args.begin();
    const Range stride = range_of(facts.buffers.at(element->name).strides[axis], facts.ranges);
    const std::int64_t run = bulk_alignment / bytes_of(form.type);
    if (stride.low > 1) largest = {at, static_cast<int>(run / std::gcd(run, stride.multiple))};
  }
  return largest;
}

FormTraits in_classes(FormTraits traits, const TileForm& form, const RowClasses& classes) {
  const std::size_t side = form.operands[classes.operand].side;
  for (std::size_t at = 0; at < form.operands.size(); ++at) {
    Traits& own = traits.operands[at];
    own.in_rows = false;
    if (at == classes.operand) {
      own.bulk = own.straddles = true;
      own.run_bytes = own.row_alignment = bulk_alignment;
    } else if (own.inner == depth_group || !is_plain_matrix(form, form.operands[at])) {
      own.bulk = own.straddles = false;
    }
  }
  if (classes.count == 1) return traits;
  for (Traits& own : traits.results) {
    own.bulk = false;
    if (own.inner == side) own.inner.reset();
  }
  return traits;
}

Expr count_head(TileBuilder& builder, Block& block, const std::vector<View>& sources) {
  const TileForm& form = builder.schedule->form;
  const std::size_t at = builder.schedule->classes->operand;
  const std::string& rows = form.sides.at(form.operands[at].side)[0].name;
  const Expr row = umod(builder.frame.places.at(rows).origin, builder.schedule->classes->count);
  const Frame start = {.indices = {{rows, row}, {form.depth[0].name, 0}}};
  return name_value(builder, block, "head", before_aligned(in_frame(sources[at].element, start, builder.facts.ranges)));
}

Block add_head(TileBuilder& builder, const std::vector<View>& sources, const Expr& head, const Share& share) {
  const TileForm& form = builder.schedule->form;
  const Expr terms = minimum(head, cast(Type::i32, form.depth[0].extent));
  const Expr is_first = both(equal(share.first_step, 0), less(0, share.end_step));  // A share may have no steps.
  For loop = {variable(builder.names->fresh("head_term"), Type::i32), 0, select(is_first, terms, 0), 1};
  builder.facts.ranges[loop.index->name] = range_of(loop, builder.facts.ranges);
  Frame frame = builder.frame;
  frame.indices[form.depth[0].name] = loop.index;
  std::vector<Expr> factors;
  for (std::size_t at = 0; at < sources.size(); ++at) {
    const Operand& operand = form.operands[at];
    const Expr& axis = builder.axes.at(side_of(builder.schedule->choice, operand.side));
    factors.push_back(declare_tile(builder, loop.body, operand.name + "_head", form.type, Space::registers, {axis}));
    loop.body.push_back({Copy{{factors.back()}, point_view(sources[at].element, form, frame, builder.facts.ranges)}});
  }
  for (std::size_t at = 0; at < form.products.size(); ++at) {
    const Expr& sum = builder.accumulators[at];
    const auto [a, b] = form.products[at].operands;
    loop.body.push_back({Map{{sum}, cast(sum->type, factors[a]) * cast(sum->type, factors[b]), Op::add}});
  }
  return {{Note{"The terms before the first aligned element of these rows."}}, {std::move(loop)}};
}

}  // namespace warploom
