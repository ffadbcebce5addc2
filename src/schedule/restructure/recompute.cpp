#include <algorithm>

#include "analysis/graph/lone_product.h"
#include "common/facts.h"
#include "ir/sorts.h"
#include "schedule/nest/streams.h"
#include "schedule/restructure/events.h"
#include "schedule/restructure/passes.h"

namespace warploom {
namespace {

constexpr std::int64_t longest_recomputed_sum = 8;
/// By `cost_of`: what all the reads of one element may cost together. A trip through memory costs about as much.
constexpr double cost_of_storing = 400;
/// A temporary is left alone unless it has so many times the elements of what it is made from.
constexpr std::int64_t least_growth = 8;

/// The value that the only store to a temporary gives each element, as one expression of its subscripts.
class Formula {
 public:
  Formula(const Buffer& temporary, const Restructuring& context) : temporary_(temporary), context_(context) {}

  Expr value;
  Expr target;
  std::set<std::string> fixed;  ///< The sizes that it holds for only as they are in this call.

  /// Runs the block on symbols, up to the store. `known` holds the lets and scalars.
  void find(const Block& block, Substitution known, std::vector<const For*> loops) {
    for (const Stmt& stmt : block) {
      if (!effects_of(stmt).writes.contains(temporary_.name)) {
        run(stmt, known);
        continue;
      }
      if (const auto* loop = as<For>(stmt)) {
        forget(stmt, known);
        loops.push_back(loop);
        return find(loop->body, std::move(known), std::move(loops));
      }
      const auto* store = as<Store>(stmt);
      if (store == nullptr || store->combine || loops.size() != temporary_.shape.size()) return;
      for (std::size_t axis = 0; axis < loops.size(); ++axis) {
        const auto loop = std::ranges::find(loops, store->target->args[axis], &For::index);
        if (loop == loops.end() || !spans(**loop, temporary_.shape[axis])) return;
        if (std::ranges::count(store->target->args, (*loop)->index) != 1) return;
      }
      target = store->target;
      value = evaluated(store->value, known);
      return;
    }
  }

 private:
  /// A scalar whose value is not known stays a load, which the caller refuses.
  static Expr evaluated(const Expr& expr, const Substitution& known) {
    return rewrite(expr, [&](const Expr& node) {
      const auto found = node->args.empty() ? known.find(node->name) : known.end();
      return found != known.end() ? found->second : node;
    });
  }

  static void forget(const Stmt& stmt, Substitution& known) {
    for (const std::string& name : effects_of(stmt).writes) known.erase(name);
  }

  static void remember(const std::string& name, const Expr& result, Substitution& known) {
    int nodes = 0;
    known.erase(name);
    if (!contains(result, [&](const Expr&) { return ++nodes > 4 * cost_of_storing; })) known[name] = result;
  }

  void run(const Stmt& stmt, Substitution& known) {
    if (const auto* named = as<Let>(stmt)) return remember(named->name, evaluated(named->value, known), known);
    if (const auto* store = as<Store>(stmt); store != nullptr && store->target->args.empty()) {
      const Expr term = evaluated(store->value, known);
      const Expr old = evaluated(store->target, known);
      Expr result = store->combine ? binary(*store->combine, old, term) : term;
      if (store->combine == Op::add && term->op == Op::mul && is_summing_)
        result = fused_multiply_add(term->args[0], term->args[1], old);
      return remember(store->target->name, result, known);
    }
    const auto* loop = as<For>(stmt);
    const auto end = loop != nullptr && loop->kind == LoopKind::reduction ? context_.value_of(loop->end) : std::nullopt;
    if (!end || *end > longest_recomputed_sum || !spans(*loop, loop->end) || as_integer(loop->step) != 1 ||
        has_loop(loop->body)) {
      return forget(stmt, known);
    }
    visit(loop->end, [&](const Expr& node) {
      if (node->op == Op::variable) fixed.insert(node->name);
    });
    is_summing_ = true;
    for (std::int64_t trip = 0; trip < *end; ++trip) {
      for (const Stmt& inner : substitute(loop->body, {{loop->index->name, trip}})) run(inner, known);
    }
    is_summing_ = false;
  }

  const Buffer& temporary_;
  const Restructuring& context_;
  bool is_summing_ = false;
};

/// How many times the block loads from the array.
double reads_of(const Block& block, const std::string& name, const Restructuring& context) {
  double reads = 0;
  for (const Stmt& stmt : block) {
    if (const auto sort = match_sort(stmt)) {
      reads += reads_of({let(sort->index, sort->key)}, name, context) *
               static_cast<double>(estimate(sort->extent, context.values));
      continue;
    }
    std::vector<Expr> seen;
    visit_loads(stmt, [&](const Expr& node) {
      if (node->name == name && std::ranges::count(seen, node) == 0) seen.push_back(node);
    });
    reads += static_cast<double>(seen.size());
    const double trips = as<For>(stmt) != nullptr ? context.iterations_of({as<For>(stmt)}) : 1;
    for (const Block* inner : blocks_of(stmt)) reads += trips * reads_of(*inner, name, context);
  }
  return reads;
}

/// Drops the statements that only set scalars which nothing reads.
Block without_dead_scalars(Block block) {
  for (std::size_t size = 0; size != definitions_in(block).size();) {
    size = definitions_in(block).size();
    std::set<std::string> dead;
    visit(block, [&](const Stmt& stmt) {
      const auto* decl = as<Decl>(stmt);
      if (decl != nullptr && decl->buffer.space == Space::registers) dead.insert(decl->buffer.name);
    });
    visit(block, [&](const Stmt& stmt) { visit_loads(stmt, [&](const Expr& node) { dead.erase(node->name); }); });
    block = without_stores(block, [&](const Store& store) { return dead.contains(store.target->name); });
    block = rewrite(block, [&](Stmt stmt) {
      return as<Decl>(stmt) != nullptr && dead.contains(name_defined_by(stmt)) ? Block() : Block{std::move(stmt)};
    });
  }
  return block;
}

Block with_formula_inlined(const Block& block, const Formula& formula, Names& names) {
  const std::string& name = formula.target->name;
  const auto value_at = [&](const Expr& element) {
    Substitution indices;
    for (const Expr& index : formula.target->args) indices.emplace(index->name, element->args[indices.size()]);
    return substitute(formula.value, indices);
  };
  // A sort is known by its form, in which a let has no place.
  const bool may_name = !any_statement(block, [](const Stmt& stmt) { return match_sort(stmt).has_value(); });
  const Block rest = without_stores(block, [&](const Store& store) { return store.target->name == name; });
  return without_dead_scalars(rewrite(rest, [&](Stmt stmt) {
    Block result;
    std::vector<std::pair<Expr, Expr>> named;
    for (Expr* expr : expressions_of(stmt)) {
      visit_certain(*expr, [&](const Expr& node) {
        if (!may_name || node->name != name || std::ranges::count(named, node, &std::pair<Expr, Expr>::first) > 0 ||
            std::ranges::any_of(node->args, [&](const Expr& subscript) { return mentions(subscript, name); })) {
          return;
        }
        named.emplace_back(node, variable(names.fresh(name), node->type));
        result.push_back(let(named.back().second, value_at(node)));
      });
      *expr = rewrite(*expr, [&](const Expr& node) {
        if (node->op != Op::load || node->name != name) return node;
        const auto found = std::ranges::find(named, node, &std::pair<Expr, Expr>::first);
        return found != named.end() ? found->second : value_at(node);
      });
    }
    result.push_back(std::move(stmt));
    return result;
  }));
}

/// `users` runs from the statement that writes the temporary to the last that reads it.
std::optional<Block> without_temporary(const Buffer& temporary, const Block& users, Restructuring& context) {
  int stores = 0;
  visit(users, [&](const Stmt& stmt) { stores += as<Store>(stmt) && as<Store>(stmt)->target->name == temporary.name; });
  const auto is_special = [&](const Stmt& stmt) {
    return has_binding(stmt) || as<For>(stmt) == nullptr ||
           (mentions(Block{stmt}, temporary.name) && &stmt != users.data() && is_matrix_product(stmt));
  };
  const auto size = context.value_of(span_of(temporary));
  if (stores != 1 || temporary.shape.size() < 2 || !size || std::ranges::any_of(users, is_special)) return std::nullopt;
  Formula formula(temporary, context);
  formula.find({users.front()}, {}, {});
  if (!formula.value) return std::nullopt;
  std::set<std::string> changing = effects_of(users).writes;
  changing.merge(definitions_in(users));
  for (const Expr& index : formula.target->args) changing.erase(index->name);
  const auto is_large = [&](const Expr& node) {
    const auto input = context.facts.buffers.find(node->name);
    return input != context.facts.buffers.end() &&
           context.value_of(span_of(input->second)).value_or(*size) * least_growth > *size;
  };
  if (mentions_any(formula.value, changing) || contains(formula.value, is_large) ||
      contains(formula.value, [](const Expr& node) { return node->op == Op::call; }) ||
      reads_of(users, temporary.name, context) * cost_of(formula.value) >
          cost_of_storing * static_cast<double>(*size)) {
    return std::nullopt;
  }
  Block result = with_formula_inlined(users, formula, context.names);
  if (formula.fixed.empty()) return result;
  Block general = users;
  general.insert(general.begin(), {Decl{temporary}});
  return for_these_sizes(context.as_in_this_call(formula.fixed), std::move(result), std::move(general), context);
}

}  // namespace

Block recompute_temporaries(Block host, Restructuring& context) {
  // The last first, so that what it is made from has its final readers.
  for (std::size_t position = host.size(); position-- > 0;) {
    const auto* decl = as<Decl>(host[position]);
    if (decl == nullptr || decl->buffer.space != Space::global) continue;
    const auto uses = [&](const Stmt& stmt) { return mentions(Block{stmt}, decl->buffer.name); };
    const auto first = std::find_if(host.begin() + static_cast<std::ptrdiff_t>(position), host.end(), uses);
    if (decl->buffer.shape.size() < 2 || first == host.end()) continue;
    const auto end = std::find_if(host.rbegin(), host.rend(), uses).base();
    Block declarations;
    Block users;
    std::partition_copy(first, end, std::back_inserter(declarations), std::back_inserter(users),
                        [](const Stmt& stmt) { return as<Decl>(stmt) != nullptr; });
    const auto changed = without_temporary(decl->buffer, users, context);
    if (!changed) continue;
    append(declarations, *changed);
    host.insert(host.erase(first, end), declarations.begin(), declarations.end());
    host.erase(host.begin() + static_cast<std::ptrdiff_t>(position));
  }
  return host;
}

}  // namespace warploom
