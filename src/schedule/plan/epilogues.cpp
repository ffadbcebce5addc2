#include <algorithm>

#include "analysis/graph/conditions.h"
#include "analysis/terms.h"
#include "ir/traverse.h"
#include "schedule/plan/flow.h"

namespace warploom {
namespace {

bool holds(const Expr& expr, const Expr& part) {
  return expr && contains(expr, [&](const Expr& node) { return node == part; });
}

/// The expressions that read the product, one for each value or output that does.
std::vector<Expr> readers_of(const Flow& flow, const TileValue& product) {
  std::vector<Expr> readers;
  for (const FlowOutput& output : flow.outputs) readers.push_back(output.store.value);
  for (const TileValue& value : flow.values) readers.insert(readers.end(), {value.term, value.initial});
  std::erase_if(readers, [&](const Expr& reader) { return !holds(reader, product.total); });
  return readers;
}

/// The masks of an online form must stay in sight, and without loads it has little work to share.
bool may_be_epilogue(const Expr& expr, const Flow& flow, const TileValue& product) {
  constexpr int cost_of_a_function = 4;
  const bool is_plain =
      std::ranges::count(flow.values, Online::no, &TileValue::online) == std::ssize(flow.values) &&
      std::ranges::count(flow.values, TileValue::Kind::product, &TileValue::kind) == std::ssize(flow.values);
  const bool is_costly = has_load(expr) || (is_plain && cost_of(expr) >= cost_of_a_function);
  return expr->type == product.total->type && is_costly && holds(expr, product.total) && !may_fault(expr) &&
         (dims_in(expr, flow) & ~product.dims) == 0 && !contains(expr, [&](const Expr& node) {
           const auto is_target = [&](const FlowOutput& output) { return output.store.target->name == node->name; };
           return (node->op == Op::select && !is_plain) || (value_in(node) && node != product.total) ||
                  (node->op == Op::load && std::ranges::any_of(flow.outputs, is_target));
         });
}

}  // namespace

void share_epilogues(Flow& flow) {
  if (std::ranges::count(flow.values, Online::restarted, &TileValue::online) > 0) return;
  for (TileValue& product : flow.values) {
    const std::vector<Expr> readers = readers_of(flow, product);
    if (product.kind != TileValue::Kind::product || product.online != Online::no || readers.size() < 2) continue;
    Expr largest;
    visit(readers[0], [&](const Expr& part) {
      if (holds(largest, part) || !may_be_epilogue(part, flow, product)) return;
      const auto reads_otherwise = [&](const Expr& reader) {
        return reader &&
               holds(rewrite(reader, [&](const Expr& node) { return node == part ? constant(part->type, 0) : node; }),
                     product.total);
      };
      // A product's factors spell its term anew, without the casts and masks around them.
      const auto has_other_factor = [&](const TileValue& value) {
        return std::ranges::any_of(value.factors, reads_otherwise);
      };
      if (std::ranges::none_of(readers, reads_otherwise) && std::ranges::none_of(flow.values, has_other_factor))
        largest = part;
    });
    if (!largest) continue;
    replace_everywhere(flow, largest, product.total);
    product.epilogue = largest;
  }
}

}  // namespace warploom
