#include <algorithm>

#include "schedule/restructure/events.h"
#include "schedule/restructure/passes.h"

namespace warploom {
namespace {

/// A larger fill takes longer than its launch does.
constexpr std::int64_t longest_joined_fill = 1 << 20;

/// The branch of a condition on sizes that the host takes in this call, if that is the first.
Block* taken_branch(Stmt& stmt, const Restructuring& context) {
  auto* branch = as<If>(stmt);
  return branch != nullptr && context.value_of(branch->condition) == 1 ? &branch->then : nullptr;
}

void drop_unread_updates(Block& block, std::set<std::string> dead, const Restructuring& context) {
  for (const Stmt& stmt : block) {
    const auto* decl = as<Decl>(stmt);
    if (decl != nullptr && decl->buffer.space == Space::global) dead.insert(decl->buffer.name);
  }
  for (std::size_t position = block.size(); position-- > 0;) {
    Stmt& stmt = block[position];
    if (Block* inner = taken_branch(stmt, context)) drop_unread_updates(*inner, dead, context);
    const std::set<std::string> own = definitions_in(stmt);
    const auto is_unread = [&](const std::string& name) { return dead.contains(name) || own.contains(name); };
    const bool has_call = any_node({stmt}, [](const Expr& node) { return node->op == Op::call; });
    if (as<For>(stmt) != nullptr && !has_call && !has_binding(stmt) &&
        !any_statement({stmt}, [](const Stmt& inner) { return as<Check>(inner) != nullptr; }) &&
        std::ranges::all_of(effects_of(stmt).writes, is_unread)) {
      block.erase(block.begin() + static_cast<std::ptrdiff_t>(position));
      continue;
    }
    for (const std::string& name : names_in(stmt)) dead.erase(name);
  }
}

/// Whether the statement is one short map that only sets elements to constants.
bool is_short_fill(const Stmt& stmt, const Restructuring& context) {
  const auto* loop = as<For>(stmt);
  const auto sets = [&](const Stmt& inner) {
    const auto* store = as<Store>(inner);
    return store != nullptr && !store->combine && store->value->op == Op::constant &&
           store->target->args == std::vector{loop->index};
  };
  return loop != nullptr && loop->kind == LoopKind::map && loop->level == Level::none && spans(*loop, loop->end) &&
         as_integer(loop->step) == 1 && context.value_of(loop->end).value_or(Range::unbounded) <= longest_joined_fill &&
         std::ranges::all_of(loop->body, sets);
}

/// Gathers the fills that may run at the start of the program.
class FillGatherer {
 public:
  explicit FillGatherer(const Restructuring& context) : context_(context) {}

  Block declarations;
  Block fills;

  /// Under a condition, only workspace that is declared there may be filled whatever the condition says.
  void gather(Block& block, bool is_conditional) {
    for (std::size_t position = 0; position < block.size(); ++position) {
      if (Block* inner = taken_branch(block[position], context_)) gather(*inner, true);
      const Stmt stmt = block[position];
      const std::set<std::string> arrays = is_short_fill(stmt, context_) ? effects_of(stmt).writes : used_;
      const auto is_here = [&](const std::string& name) {
        return std::ranges::find(block, name, name_defined_by) != block.end();
      };
      if (!is_short_fill(stmt, context_) || meet(arrays, used_) || mentions_any(as<For>(stmt)->end, used_lets_) ||
          (is_conditional && !std::ranges::all_of(arrays, is_here))) {
        if (as<Let>(stmt) != nullptr) used_lets_.insert(name_defined_by(stmt));
        if (as<Decl>(stmt) == nullptr && as<Check>(stmt) == nullptr) used_.merge(names_in(stmt));
        continue;
      }
      used_.insert(arrays.begin(), arrays.end());
      fills.push_back(stmt);
      block.erase(block.begin() + static_cast<std::ptrdiff_t>(position--));
      position -= std::erase_if(block, [&](const Stmt& other) {
        const bool moves = as<Decl>(other) != nullptr && arrays.contains(name_defined_by(other));
        if (moves) declarations.push_back(other);
        return moves;
      });
    }
  }

 private:
  const Restructuring& context_;
  std::set<std::string> used_;
  std::set<std::string> used_lets_;
};

}  // namespace

Block join_fills(Block host, Restructuring& context) {
  drop_unread_updates(host, {}, context);
  const auto start = std::ranges::find_if(host, [](const Stmt& stmt) { return as<Check>(stmt) == nullptr; });
  Block rest(start, host.end());
  if (!is_gpu(*context.facts.target) ||
      any_statement(rest, [](const Stmt& stmt) { return as<Check>(stmt) != nullptr; }))
    return host;
  FillGatherer gatherer(context);
  gatherer.gather(rest, false);
  if (gatherer.fills.size() < 2) return host;
  const Expr place = context.fresh("place");
  Expr longest = constant(Type::i64, 0);
  Block body;
  for (const Stmt& fill : gatherer.fills) {
    const For& loop = *as<For>(fill);
    longest = maximum(longest, loop.end);
    append(body, guarded(less(place, loop.end), substitute(loop.body, {{loop.index->name, place}})));
  }
  host.erase(start, host.end());
  append(host, std::move(gatherer.declarations));
  host.push_back({map_over(place, simplify(longest, context.facts.ranges), body).node, gatherer.fills[0].span});
  append(host, std::move(rest));
  return host;
}

}  // namespace warploom
