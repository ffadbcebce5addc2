#include <algorithm>

#include "analysis/bounds.h"
#include "analysis/integer_sets.h"
#include "analysis/passes.h"
#include "ir/simplify.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

constexpr int most_carried = 8;

class Carrier {
 public:
  explicit Carrier(const Kernel& kernel) : buffers_(buffers_of(kernel)), names_(kernel) {}

  void run(Block& block, const Site& site) {
    Block result;
    for (Stmt& stmt : block) {
      auto* loop = as<For>(stmt);
      const bool recurs = loop != nullptr && loop->kind == LoopKind::sequential && as_integer(loop->step);
      if (recurs && !bounds_load(*loop) && !has_loop(loop->body) && !has_binding(stmt)) {
        for (const Expr& element : carried_elements(stmt)) append(result, carry(*loop, element, site, stmt.span));
      }
      result.push_back(std::move(stmt));
    }
    block = std::move(result);
  }

 private:
  static Expr at(const Expr& element, const For& loop, const Expr& index) {
    return simplify(substitute(element, {{loop.index->name, index}}));
  }

  /// What each iteration writes, as its only write to that buffer, and the next one reads.
  static std::vector<Expr> carried_elements(const Stmt& stmt) {
    const For& loop = *as<For>(stmt);
    std::map<std::string, int> stores;
    visit(loop.body, [&](const Stmt& inner) {
      if (const auto* store = as<Store>(inner)) ++stores[store->target->name];
    });
    std::set<std::string> own = definitions_in(stmt);
    own.erase(loop.index->name);
    std::vector<Expr> elements;
    for (const Stmt& inner : loop.body) {
      const auto* store = as<Store>(inner);
      if (store == nullptr || stores[store->target->name] != 1 || mentions_any(store->target, own)) continue;
      const std::vector<Expr>& subscripts = store->target->args;
      if (std::ranges::any_of(subscripts, has_load) || std::ssize(elements) == most_carried) continue;
      const Expr previous = at(store->target, loop, loop.index - loop.step);
      const auto stays = [](const Expr& now, const Expr& before) {
        return as_integer(simplify(now - before)).value_or(0) == 0;
      };
      if (std::ranges::equal(subscripts, previous->args, stays)) continue;
      if (any_node(loop.body, [&](const Expr& node) { return node == previous; })) elements.push_back(store->target);
    }
    return elements;
  }

  /// Gives what goes before the loop.
  Block carry(For& loop, const Expr& element, const Site& site, const SourceSpan& span) {
    const Expr last = load(names_.fresh(element->name + "_last"), element->type);
    const Expr previous = at(element, loop, loop.index - loop.step);
    for (Stmt& inner : loop.body)
      rewrite_expressions(inner, [&](const Expr& node) { return node == previous ? last : node; });
    loop.body.push_back({Store{last, element}, span});

    // The first iteration may not have read its predecessor, and then that need not exist.
    const Expr first = at(element, loop, loop.begin - loop.step);
    std::vector<Expr> bounds = bounds_of(first->args, buffers_.at(first->name));
    std::erase_if(bounds, [&](const Expr& bound) { return implies(site.premises, bound); });
    return {{Decl{{last->name, last->type, {}, Space::registers}}, span},
            {Store{last, select(all_of(bounds), first, constant(last->type, 0))}, span}};
  }

  std::map<std::string, Buffer> buffers_;
  Names names_;
};

}  // namespace

Kernel carry_recurrences(Kernel kernel) {
  Carrier carrier(kernel);
  outermost_first(kernel.body, {premises_of(kernel)},
                  [&](Block& block, const Site& site) { carrier.run(block, site); });
  return kernel;
}

}  // namespace warploom
