#include "schedule/tile/row_classes.h"

#include <algorithm>
#include <numeric>

#include "schedule/tile/gathers.h"

namespace warploom {
namespace {

/// Whether the operand is an array at its side's index and the depth's, and at nothing else.
bool is_plain_matrix(const TileForm& form, const Operand& operand) {
  if (!operand.source.element || operand.source.where || is_gather(operand.source.element)) return false;
  std::vector<Expr> moving = operand.source.element->args;
  std::erase_if(moving, [](const Expr& subscript) { return as_integer(subscript) == 0; });
  const std::array indices = {variable(form.sides.at(operand.side)[0].name), variable(form.depth[0].name)};
  return std::ranges::is_permutation(moving, indices);
}

}  // namespace

std::size_t operand_in(const TileForm& form, const RowClasses& classes) {
  return std::ranges::find(form.operands, classes.side, &Operand::side) - form.operands.begin();
}

std::optional<RowClasses> row_classes_for(const TileForm& form, const FormTraits& traits, const Facts& facts) {
  // The matrix units read only 16-bit operands along their side.
  const bool is_plain = bytes_of(form.type) == 2 && form.depth.size() == 1 && !form.rounds && !has_scale(form);
  if (!facts.target->bulk_copy || !is_plain || form.masks_terms) return std::nullopt;
  std::optional<RowClasses> largest;
  for (std::size_t at = 0; at < form.operands.size(); ++at) {
    const Operand& operand = form.operands[at];
    const Traits& own = traits.operands[at];
    const Group& side = form.sides.at(operand.side);
    if (own.bulk || own.inner != depth_group || side.size() != 1 || !is_plain_matrix(form, operand) ||
        std::ranges::count(form.operands, operand.side, &Operand::side) > 1 ||
        (largest && own.bytes <= traits.operands[operand_in(form, *largest)].bytes)) {
      continue;
    }
    const Expr& element = operand.source.element;
    const auto axis = std::ranges::find(element->args, variable(side[0].name)) - element->args.begin();
    const Range stride = range_of(facts.buffers.at(element->name).strides[axis], facts.ranges);
    const std::int64_t run = bulk_alignment / bytes_of(form.type);
    if (stride.low > 1) largest = {operand.side, static_cast<int>(run / std::gcd(run, stride.multiple))};
  }
  return largest;
}

FormTraits in_classes(FormTraits traits, const TileForm& form, const RowClasses& classes) {
  for (std::size_t at = 0; at < form.operands.size(); ++at) {
    Traits& own = traits.operands[at];
    own.in_rows = false;
    if (form.operands[at].side == classes.side) {
      own.bulk = own.straddles = true;
      own.run_bytes = own.row_alignment = bulk_alignment;
    } else if (own.inner == depth_group || !is_plain_matrix(form, form.operands[at])) {
      own.bulk = own.straddles = false;
    }
  }
  if (classes.count == 1) return traits;
  for (Traits& own : traits.results) {
    own.bulk = false;
    if (own.inner == classes.side) own.inner.reset();
  }
  return traits;
}

}  // namespace warploom
