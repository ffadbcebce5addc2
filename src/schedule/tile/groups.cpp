#include "schedule/tile/groups.h"

#include <algorithm>

#include "ir/traverse.h"
#include "schedule/tile/windows.h"

namespace warploom {
namespace {

constexpr std::int64_t widened_bytes = 128;
/// With more, a group fills half of each line and of each instruction by itself.
constexpr std::int64_t most_group_bytes = 32;
constexpr std::int64_t most_widened_filters = 128;

/// How many groups become one.
std::int64_t groups_together(const TileForm& form, const FormIndex& group, const FormIndex& channel,
                             const FormIndex& filter) {
  const std::int64_t bytes = channel.size * bytes_of(form.type);
  if (bytes > most_group_bytes) return 1;
  std::int64_t count = std::min(widened_bytes / bytes, most_widened_filters / filter.size);
  while (count > 1 && group.size % count != 0) --count;
  return count;
}

void widen(TileForm& form, Operand& input, Operand& weights, FormIndex& group, FormIndex& channel, FormIndex& filter,
           std::int64_t count) {
  const Expr first = variable(group.name) * count;
  const auto quotient = [](const FormIndex& index) { return udiv(variable(index.name), index.size); };
  const auto remainder = [](const FormIndex& index) { return umod(variable(index.name), index.size); };
  const auto from_first = [&](const Expr& expr) { return simplify(substitute(expr, {{group.name, first}})); };
  input.factor = from_first(input.factor);
  for (Store& result : form.results) result = {from_first(result.target), from_first(result.value)};
  const Substitution own = {
      {group.name, first + quotient(filter)}, {filter.name, remainder(filter)}, {channel.name, remainder(channel)}};
  weights.factor = select(equal(quotient(channel), quotient(filter)), simplify(substitute(weights.factor, own)),
                          constant(form.type, 0));
  form.masks_terms = true;
  for (FormIndex* index : {&channel, &filter}) {
    if (!as_integer(index->extent)) form.premises.push_back(equal(index->extent, index->size));
    *index = {index->name, constant(Type::i64, index->size * count), index->size * count};
  }
  if (!as_integer(group.extent)) form.premises.push_back(equal(binary(Op::floor_mod, group.extent, count), 0));
  group = {group.name, udiv(group.extent, count), group.size / count};
}

/// Takes the first batch index that numbers groups of few channels.
void widen_with(TileForm& form, Operand& input, Operand& weights, const Facts& facts) {
  for (FormIndex& group : form.batch) {
    const auto is_member = [&](const Expr& expr, const FormIndex& index) {
      return counts_through(expr, group.name, index.name, index.size, facts.ranges);
    };
    const auto channel =
        std::ranges::find_if(form.depth, [&](const FormIndex& index) { return is_member(input.factor, index); });
    Group& filters = form.sides.at(weights.side);
    const auto filter = std::ranges::find_if(filters, [&](const FormIndex& index) {
      return !(form.stored && (mentions(form.stored, index.name) || mentions(form.stored, group.name))) &&
             std::ranges::all_of(form.results, [&](const Store& result) {
               const bool is_steady = !mentions(result.value, group.name) && !mentions(result.value, index.name);
               return is_member(result.target, index) && (is_steady || is_member(result.value, index));
             });
    });
    if (channel == form.depth.end() || filter == filters.end()) continue;
    const std::int64_t count = groups_together(form, group, *channel, *filter);
    if (count < 2) continue;
    widen(form, input, weights, group, *channel, *filter, count);
    return;
  }
}

}  // namespace

void widen_groups(TileForm& form, const Facts& facts) {
  if (form.batch.empty() || form.operands.size() != 2 || has_scale(form) || form.rounds) return;
  // The weights are the smaller operand, and so cheap to repack.
  const bool is_first_larger =
      size_of(form.sides.at(form.operands[0].side)) > size_of(form.sides.at(form.operands[1].side));
  Operand& input = form.operands[is_first_larger ? 0 : 1];
  if (!windows_of(form, input).empty()) widen_with(form, input, form.operands[is_first_larger ? 1 : 0], facts);
}

}  // namespace warploom
