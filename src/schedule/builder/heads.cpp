#include "schedule/builder/product_step.h"
#include "schedule/tile/row_classes.h"

namespace warploom {

Expr count_head(LaunchBuilder& builder, Block& block, const ProductStep& step, const RowClasses& classes) {
  const TileForm& form = step.form;
  const std::string& rows = form.sides.at(classes.side)[0].name;
  const Expr row = umod(builder.frame.places.at(rows).origin, classes.count);
  const Frame start = {.indices = {{rows, row}, {form.depth[0].name, 0}}};
  const Expr& element = step.sources[operand_in(form, classes)].element;
  return name_value(builder, block, "head", before_aligned(in_frame(element, start, builder.facts.ranges)));
}

Block add_head(LaunchBuilder& builder, const ProductStep& step, const Expr& head, const For& loop) {
  const TileForm& form = step.form;
  const Expr count = minimum(head, cast(Type::i32, form.depth[0].extent));
  const Expr is_first = both(equal(loop.begin, 0), less(0, loop.end));  // A share may have no steps.
  For terms = {variable(builder.names->fresh("head_term"), Type::i32), 0, select(is_first, count, 0), 1};
  builder.facts.ranges[terms.index->name] = range_of(terms, builder.facts.ranges);
  Frame frame = builder.frame;
  frame.indices[form.depth[0].name] = terms.index;
  std::vector<Expr> factors;
  for (std::size_t at = 0; at < form.operands.size(); ++at) {
    const Operand& operand = form.operands[at];
    const Expr& axis = step.axes.at(side_of(step.choice, operand.side));
    factors.push_back(declare_tile(builder, terms.body, operand.name + "_head", form.type, Space::registers, {axis}));
    terms.body.push_back(
        {Copy{{factors.back()}, point_view(step.sources[at].element, form, frame, builder.facts.ranges)}});
  }
  for (std::size_t at = 0; at < form.products.size(); ++at) {
    const Expr& sum = step.accumulators[at];
    const auto [a, b] = form.products[at].operands;
    terms.body.push_back({Map{{sum}, cast(sum->type, factors[a]) * cast(sum->type, factors[b]), Op::add}});
  }
  return {{Note{"The terms before the first aligned element of these rows."}}, {std::move(terms)}};
}

}  // namespace warploom
