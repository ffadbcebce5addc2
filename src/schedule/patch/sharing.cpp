#include "schedule/patch/sharing.h"

#include <algorithm>
#include <utility>

#include "analysis/graph/conditions.h"
#include "schedule/patch/writing_out.h"
#include "schedule/sums.h"

namespace warploom {
namespace {

/// `s += a * b if c else 0` becomes `if c { s += a * b }`, where the product can join its sum.
Block with_term_guarded(Stmt stmt) {
  auto* store = as<Store>(stmt);
  if (store == nullptr || store->combine != Op::add || store->value->op != Op::select) return {std::move(stmt)};
  const std::vector<Expr> choice = store->value->args;
  if (choice[1]->op != Op::mul || choice[2] != constant(choice[2]->type, 0)) return {std::move(stmt)};
  store->value = choice[1];
  return guarded(choice[0], {std::move(stmt)});
}

/// Reads all that the body's last stores need before any of them writes.
Block with_last_stores_apart(Block body, const Facts& facts, Names& names) {
  const auto is_global_store = [&](const Stmt& stmt) {
    return as<Store>(stmt) != nullptr && facts.buffers.contains(as<Store>(stmt)->target->name);
  };
  const auto tail = std::find_if_not(body.rbegin(), body.rend(), is_global_store).base();
  Block result(body.begin(), tail);
  Block stores;
  for (auto stmt = tail; stmt != body.end(); ++stmt) {
    Store store = *as<Store>(*stmt);
    if (store.combine) store = {store.target, binary(*store.combine, store.target, store.value)};
    const auto may_meet = [&](const Expr& node) {
      return std::ranges::any_of(stores, [&](const Stmt& earlier) {
        const Expr& target = as<Store>(earlier)->target;
        return node->name == target->name && std::ranges::equal(node->args, target->args, [](auto& a, auto& b) {
                 return as_integer(simplify(a - b)).value_or(0) == 0;
               });
      });
    };
    if (contains(store.value, may_meet)) return body;
    if (mentions(store.value, store.target->name)) {
      const Expr value = variable(names.fresh(store.target->name + "_next"), store.value->type);
      result.push_back(let(value, std::exchange(store.value, value)));
    }
    stores.push_back({store, stmt->span});
  }
  append(result, std::move(stores));
  return result;
}

/// Whether the subscript is `index // n`, where the conditions leave one index in every `n`.
bool counts_multiples(const Expr& subscript, const std::string& index, const std::vector<Expr>& conditions) {
  return is_quotient(subscript) && subscript->args[0] == variable(index) &&
         std::ranges::any_of(conditions, [&](const Expr& condition) {
           return condition->op == Op::equal && is_residue(condition->args[0]) &&
                  condition->args[0]->args == subscript->args && as_integer(condition->args[1]);
         });
}

/// Whether the block only assigns to global arrays, and to no element twice. `around` holds the loops' indices, and
/// `known` the conditions.
bool stores_once(const Block& block, const std::set<std::string>& around, const Facts& facts, std::vector<Expr>& seen,
                 const std::vector<Expr>& known = {}) {
  for (const Stmt& stmt : block) {
    std::set<std::string> inside = around;
    if (const auto* loop = as<For>(stmt)) inside.insert(loop->index->name);
    const auto once = [&](const Block* inner) {
      const auto* branch = as<If>(stmt);
      const bool is_taken = branch != nullptr && inner == &branch->then;
      return stores_once(*inner, inside, facts, seen,
                         is_taken ? conjuncts(both(all_of(known), branch->condition)) : known);
    };
    if (!std::ranges::all_of(blocks_of(stmt), once)) return false;
    const auto* store = as<Store>(stmt);
    if (store == nullptr || !facts.buffers.contains(store->target->name)) continue;
    const std::vector<Expr>& subscripts = store->target->args;
    const auto has_own_axis = [&](const std::string& index) {
      std::set<std::string> others = around;
      others.erase(index);
      return std::ranges::any_of(subscripts, [&](const Expr& subscript) {
        return (slope_along(subscript, index).value_or(0) != 0 || counts_multiples(subscript, index, known)) &&
               !mentions_any(subscript, others);
      });
    };
    const auto may_meet = [&](const Expr& other) {
      return other->name == store->target->name && std::ranges::equal(other->args, subscripts, [&](auto& a, auto& b) {
               return mentions_any(a + b, around) || as_integer(simplify(a - b)).value_or(0) == 0;
             });
    };
    if (store->combine || !std::ranges::all_of(around, has_own_axis) || std::ranges::any_of(seen, may_meet))
      return false;
    seen.push_back(store->target);
  }
  return true;
}

std::set<std::string> arrays_read_by(const Stmt& stmt, const Facts& facts) {
  std::set<std::string> arrays;
  visit({stmt}, [&](const Stmt& inner) {
    visit_loads(inner, [&](const Expr& node) {
      if (facts.buffers.contains(node->name)) arrays.insert(node->name);
    });
  });
  return arrays;
}

/// Sets `overwrites`. False if two threads could disturb each other even with a barrier there.
bool find_overwriting(const Block& body, const Facts& facts, Shares& shares) {
  std::vector<Expr> seen;
  if (!stores_once(body, {}, facts, seen)) return false;
  std::set<std::string> written = effects_of(body).writes;
  std::set<std::string> both_ways;
  std::size_t last_read = 0;
  for (std::size_t position = 0; position < body.size(); ++position) {
    for (const std::string& array : arrays_read_by(body[position], facts)) {
      if (!written.contains(array)) continue;
      both_ways.insert(array);
      last_read = position;
    }
  }
  if (both_ways.empty()) return true;
  const auto writer = std::ranges::find_if(body, [&](auto& stmt) { return meet(effects_of(stmt).writes, both_ways); });
  shares.overwrites = static_cast<std::size_t>(writer - body.begin());
  return last_read < *shares.overwrites;
}

int count_mentions(const Block& block, const std::string& name) {
  int count = 0;
  visit_expressions(block, [&](const Expr& node) { count += node->name == name ? 1 : 0; });
  return count;
}

/// The axis along which each access to the array in the loop has the loop's index, and no other has.
std::optional<std::size_t> own_axis(const For& loop, const Buffer& array) {
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) {
    const auto strays = [&](const Expr& node) {
      const auto follows = [&](const Expr& subscript) { return mentions(subscript, loop.index->name); };
      return node->name == array.name &&
             (node->args[axis] != loop.index || std::ranges::count_if(node->args, follows) > 1);
    };
    if (!any_node(loop.body, strays)) return axis;
  }
  return std::nullopt;
}

/// Whether the loop does nothing with the buffer but fold values into it, by one operator.
bool only_folds_into(const For& loop, const std::string& name) {
  std::vector<std::optional<Op>> ops;
  bool moves = false;
  visit(loop.body, [&](const Stmt& stmt) {
    const auto* store = as<Store>(stmt);
    if (store == nullptr || store->target->name != name) return;
    ops.push_back(store->combine);
    moves = moves || mentions(store->target, loop.index->name);
  });
  return !moves && !ops.empty() && ops[0] && std::ranges::count(ops, ops[0]) == count_mentions(loop.body, name);
}

}  // namespace

std::optional<Domain> domain_in_step(const Block& nest, const Draft& draft) {
  if (std::ranges::any_of(nest, has_binding)) return std::nullopt;
  const Block marked = with_products_marked(rewrite(simplify(nest, draft.facts.ranges), [](Stmt stmt) {
    if (auto* decl = as<Decl>(stmt)) decl->buffer.space = Space::registers;
    return with_term_guarded(std::move(stmt));
  }));
  const std::vector<const For*> maps = outer_loops(marked, draft);
  if (maps.empty()) return std::nullopt;
  Domain domain = domain_of(maps, draft.facts.ranges);
  std::set<std::string> own = definitions_in(domain.body);
  visit(domain.body, [&](const Stmt& stmt) {
    if (const auto* loop = as<For>(stmt)) own.erase(loop->index->name);
  });
  for (const Index& index : domain.indices) own.insert(index.name);
  const auto strays = [&](const Stmt& stmt) {
    const auto* loop = as<For>(stmt);
    if (loop != nullptr) return bounds_load(*loop) || bounds_mention(*loop, own) || !as_integer(loop->step);
    return has_loop({stmt}) || (as<Call>(stmt) != nullptr && as<Call>(stmt)->call->name != "report_fault");
  };
  if (!has_loop(domain.body) || any_statement(domain.body, strays)) return std::nullopt;
  domain.body = with_last_stores_apart(std::move(domain.body), draft.facts, draft.names);
  return domain;
}

std::vector<const For*> outermost_parallel_loops(const Block& body) {
  std::vector<const For*> loops;
  for (const Stmt& stmt : body) {
    const auto* loop = as<For>(stmt);
    if (loop == nullptr) continue;
    std::ranges::copy(is_parallel(*loop) ? std::vector{loop} : outermost_parallel_loops(loop->body),
                      std::back_inserter(loops));
  }
  return loops;
}

std::optional<Shares> shares_of(const Block& body, const Facts& facts) {
  const std::vector<const For*> loops = outermost_parallel_loops(body);
  Shares shares;
  if (loops.empty() || !find_overwriting(body, facts, shares)) return std::nullopt;
  const auto counts_alike = [&](const For* loop) { return as_integer(loop->step) == 1 && spans(*loop, loops[0]->end); };
  if (std::ranges::all_of(loops, counts_alike)) shares.length = as_integer(loops[0]->end).value_or(0);
  const std::map<std::string, Buffer> arrays = private_arrays(body);
  const std::set<std::string> declared = definitions_in(body);
  for (const For* loop : loops) {
    const std::set<std::string> inner = definitions_in(loop->body);
    for (const std::string& name : effects_of(loop->body).writes) {
      if (inner.contains(name) || !declared.contains(name)) continue;
      if (only_folds_into(*loop, name)) {
        shares.combines = true;
        continue;
      }
      const auto axis = arrays.contains(name) ? own_axis(*loop, arrays.at(name)) : std::nullopt;
      if (!axis || as_integer(arrays.at(name).shape[*axis]) != shares.length) return std::nullopt;
      shares.owned[name] = *axis;
    }
  }
  for (const auto& [name, axis] : shares.owned) {
    int inside = 0;
    for (const For* loop : loops) {
      const int count = count_mentions(loop->body, name);
      if (count > 0 && own_axis(*loop, arrays.at(name)) != axis) return std::nullopt;
      inside += count;
    }
    if (inside != count_mentions(body, name)) return std::nullopt;
  }
  return shares;
}

bool may_run_twice(const Block& body, const Facts& facts) {
  Shares shares;
  return find_overwriting(body, facts, shares) && !shares.overwrites;
}

Block combined_over_team(For loop, int team, const std::map<std::string, Buffer>& declared, Draft& draft,
                         const std::function<Block(For)>& share) {
  Names& names = draft.names;
  const Geometry geometry = draft.geometry();
  const int warps = team / geometry.lanes;
  Block result;
  Block after;
  Block posts;
  Block gathers;
  const std::set<std::string> inner = definitions_in(loop.body);
  for (const Partial& partial : partials_of(loop, declared)) {
    const std::string& name = partial.buffer.name;
    if (inner.contains(name) || !only_folds_into(loop, name)) continue;
    const Buffer part = {names.fresh(name + "_part"), partial.buffer.type, partial.buffer.shape, Space::registers};
    loop.body = renamed(loop.body, name, part.name);
    result.push_back({Decl{part}});
    append(result, for_each_element(part, names, [&](const Expr& own) {
             return Block{assign(own, identity_of(partial.op, part.type))};
           }));
    append(after, for_each_element(part, names, [&](const Expr& own) {
             Block steps;
             for (int gap = std::min(team, geometry.lanes) / 2; gap > 0; gap /= 2)
               steps.push_back(assign(own, call("shuffle_xor", part.type, {own, gap}), partial.op));
             if (warps <= 1) steps.push_back(assign(load(name, part.type, own->args), own, partial.op));
             return steps;
           }));
    if (warps <= 1) continue;
    Buffer posted = {names.fresh(name + "_warps"), part.type, part.shape, Space::shared};
    posted.shape.emplace_back(warps);
    const auto of_warp = [&](const Expr& own, const Expr& warp) {
      std::vector<Expr> subscripts = own->args;
      subscripts.push_back(warp);
      return load(posted.name, posted.type, subscripts);
    };
    result.push_back({Decl{posted}});
    append(posts, for_each_element(part, names, [&](const Expr& own) {
             return guarded(equal(geometry.id(Level::lane), 0), {assign(of_warp(own, geometry.id(Level::warp)), own)});
           }));
    append(gathers, for_each_element(part, names, [&](const Expr& own) {
             const Expr warp = draft.fresh("warp");
             return Block{
                 unrolled(warp, warps, {assign(load(name, part.type, own->args), of_warp(own, warp), partial.op)})};
           }));
  }
  append(result, share(std::move(loop)));
  append(result, std::move(after));
  if (posts.empty()) return result;
  // The first barrier lets the slowest warp read what was posted the time before.
  for (Block* phase : {&posts, &gathers}) {
    result.push_back(effect("sync_block"));
    append(result, std::move(*phase));
  }
  return result;
}

}  // namespace warploom
