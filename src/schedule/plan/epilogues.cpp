#include <algorithm>

#include "analysis/graph/conditions.h"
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

/// Masks must stay in sight, since they say which tiles to skip.
bool may_be_epilogue(const Expr& expr, const Flow& flow, const TileValue& product) {
  return expr->type == product.total->type && has_load(expr) && holds(expr, product.total) && !may_fault(expr) &&
         (dims_in(expr, flow) & ~product.dims) == 0 && !contains(expr, [&](const Expr& node) {
           const auto is_target = [&](const FlowOutput& output) { return output.store.target->name == node->name; };
           return node->op == Op::select || (value_in(node) && node != product.total) ||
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
        return holds(rewrite(reader, [&](const Expr& node) { return node == part ? constant(part->type, 0) : node; }),
                     product.total);
      };
      if (std::ranges::none_of(readers, reads_otherwise)) largest = part;
    });
    if (!largest) continue;
    replace_everywhere(flow, largest, product.total);
    product.epilogue = largest;
  }
}

}  // namespace warploom
