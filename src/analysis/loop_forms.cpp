#include "analysis/loop_forms.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ir/linear.h"
#include "ir/names.h"
#include "ir/simplify.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

bool overwrites(const Stmt& stmt, const Buffer& buffer, std::vector<const For*> loops) {
  if (const auto* loop = as<For>(stmt)) {
    loops.push_back(loop);
    if (loops.size() > buffer.shape.size()) return false;
    return std::ranges::any_of(loop->body, [&](const Stmt& inner) { return overwrites(inner, buffer, loops); });
  }
  const auto* store = as<Store>(stmt);
  if (store == nullptr || store->combine || store->target->name != buffer.name) return false;
  for (std::size_t axis = 0; axis < buffer.shape.size(); ++axis) {
    const Expr& subscript = store->target->args[axis];
    if (as_integer(subscript) == 0 && as_integer(buffer.shape[axis]) == 1) continue;
    const auto loop = std::ranges::find(loops, subscript, &For::index);
    if (loop == loops.end() || !spans(**loop, buffer.shape[axis])) return false;
    loops.erase(loop);
  }
  return loops.empty();
}

}  // namespace

bool has_loop(const Block& block) {
  return any_loop(block, [](const For&) { return true; });
}

bool has_binding(const Stmt& stmt) {
  if (const auto* loop = as<For>(stmt); loop != nullptr && loop->level != Level::none) return true;
  return std::ranges::any_of(blocks_of(stmt),
                             [](const Block* inner) { return std::ranges::any_of(*inner, has_binding); });
}

std::vector<const For*> perfect_nest(const Stmt& stmt) {
  std::vector<const For*> loops;
  for (const For* loop = as<For>(stmt); loop != nullptr;) {
    loops.push_back(loop);
    loop = loop->body.size() == 1 ? as<For>(loop->body.front()) : nullptr;
  }
  return loops;
}

bool bounds_mention(const For& loop, const std::set<std::string>& names) {
  return mentions_any(loop.begin, names) || mentions_any(loop.end, names) || mentions_any(loop.step, names);
}

bool bounds_load(const For& loop) { return has_load(loop.begin) || has_load(loop.end) || has_load(loop.step); }

bool same_range(const For& a, const For& b) { return a.begin == b.begin && a.end == b.end && a.step == b.step; }

bool spans(const For& loop, const Expr& extent) {
  const Expr end = simplify(cast(Type::i64, extent));
  if (as_integer(loop.step) == -1) return as_integer(loop.end) == -1 && simplify(loop.begin + 1) == end;
  return as_integer(loop.begin) == 0 && as_integer(loop.step) == 1 &&
         (loop.end == end || (end->op == Op::max && simplify(maximum(loop.end, 0)) == end));
}

Expr trip_count(const For& loop) {
  const std::int64_t step = loop.step->integer;
  const Expr distance = step > 0 ? loop.end - loop.begin : loop.begin - loop.end;
  return simplify(binary(Op::floor_div, distance + (std::abs(step) - 1), std::abs(step)));
}

bool overwrites(const Stmt& stmt, const Buffer& buffer) { return overwrites(stmt, buffer, {}); }

const Store* fill_of(const Stmt& stmt) {
  const std::vector<const For*> loops = perfect_nest(stmt);
  if (loops.empty() || loops.back()->body.size() != 1 || has_binding(stmt)) return nullptr;
  const auto* store = as<Store>(loops.back()->body.front());
  const bool fills = store != nullptr && !store->combine && store->value->op == Op::constant;
  return fills && std::ranges::none_of(store->target->args, has_load) ? store : nullptr;
}

bool multiplies_by_choice(const Block& block, const std::string& index) {
  return any_statement(block, [&](const Stmt& stmt) {
    const auto* store = as<Store>(stmt);
    const auto is_chosen = [&](const Expr& node) {
      return node->op == Op::load && node->args.size() > 2 && mentions(node, index);
    };
    return store != nullptr && store->combine == Op::add && store->target->args.empty() &&
           store->value->op == Op::mul && contains(store->value, is_chosen);
  });
}

Block wrap(const std::vector<const For*>& loops, Block body, const SourceSpan& span) {
  for (auto outer = loops.rbegin(); outer != loops.rend(); ++outer) {
    const For& loop = **outer;
    Stmt nest{For{loop.index, loop.begin, loop.end, loop.step, std::exchange(body, {}), loop.kind}, span};
    body.push_back(std::move(nest));
  }
  return body;
}

void refuse_binding(const For& loop, const SourceSpan& span, const std::string& reason, const std::string& advice) {
  throw Error(
      span,
      fmt::format("the loop over '{}' cannot be bound to @{}: {}", loop.index->name, spelling(loop.level), reason),
      advice);
}

}  // namespace warploom
