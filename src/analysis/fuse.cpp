#include <algorithm>
#include <utility>

#include "analysis/dependence.h"
#include "analysis/graph/factoring.h"
#include "analysis/graph/lone_product.h"
#include "analysis/passes.h"
#include "ir/sorts.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

// These keep a kernel's registers in check, and the time that fusion takes linear in the length of the program.
constexpr int most_stores = 40;
constexpr std::size_t most_products = 4;
constexpr std::size_t farthest_partner = 48;

/// Ordered by how much fusing gains.
enum class Kinship : std::uint8_t { none, shared_input, dependence };

/// What decides whether statements may pass each other.
struct Reach {
  std::set<std::string> names;
  std::set<std::string> changes;  ///< What they write or define.

  void add(const Reach& other) {
    names.insert(other.names.begin(), other.names.end());
    changes.insert(other.changes.begin(), other.changes.end());
  }
};

/// Whether each point of the nest sums products of two narrow matrices under a mask.
bool has_masked_product(const Stmt& nest) {
  const std::vector<const For*> loops = perfect_nest(nest);
  std::vector<Index> points;
  for (const For* loop : loops) points.push_back({loop->index->name, loop->end});
  return std::ranges::any_of(loops.back()->body, [&](const Stmt& stmt) {
    const Block& body = as<For>(stmt) != nullptr ? perfect_nest(stmt).back()->body : loops.back()->body;
    const Store* sum = as<For>(stmt) != nullptr && !body.empty() ? as<Store>(body.back()) : nullptr;
    if (sum == nullptr || sum->combine != Op::add || sum->value->op != Op::select) return false;
    const Expr& term = sum->value->args[1];
    const auto is_matrix = [](const Expr& factor) { return is_narrow(unwidened_type(factor)); };
    return term->op == Op::mul && std::ranges::all_of(term->args, is_matrix) && has_two_sides(term, points);
  });
}

struct Item : Reach {
  Stmt stmt;
  std::set<std::string> arrays;  ///< What it subscripts.
  int stores = 0;
  bool fusible = false;
  bool is_product = false;
  bool is_masked_product = false;

  explicit Item(Stmt statement) : Reach{names_in(statement), effects_of(statement).writes}, stmt(std::move(statement)) {
    changes.merge(definitions_in(stmt));
    visit_expressions(stmt, [&](const Expr& node) {
      if (node->op == Op::load && !node->args.empty()) arrays.insert(node->name);
    });
    const auto* loop = as<For>(stmt);
    fusible = loop != nullptr && !has_binding(stmt) && !match_sort(stmt);
    if (!fusible) return;
    visit(loop->body, [&](const Stmt& inner) { stores += as<Store>(inner) != nullptr ? 1 : 0; });
    is_product = is_matrix_product(stmt);
    is_masked_product = !is_product && has_masked_product(stmt);
  }
};

bool depends(const Reach& a, const Reach& b) { return meet(a.changes, b.names) || meet(b.changes, a.names); }

Kinship kinship(const Item& a, const Item& b) {
  if (depends(a, b)) return Kinship::dependence;
  return meet(a.arrays, b.arrays) ? Kinship::shared_input : Kinship::none;
}

/// One of two nests, seen as its outer maps and what they hold.
struct Nest {
  std::vector<const For*> maps;  ///< Those that have no partner yet.
  const Block* body = nullptr;
  AccessSet touched;
  std::set<std::string> inner_indices;  ///< Of every loop that has no partner.

  Nest(const Stmt& stmt, const std::set<std::string>& written) : touched(accesses_of(stmt, written)) {
    for (const For* loop : perfect_nest(stmt)) {
      if (loop->kind != LoopKind::map || bounds_load(*loop)) break;
      maps.push_back(loop);
      body = &loop->body;
    }
    inner_indices = touched.locals;
  }

  [[nodiscard]] bool can_lead(const For& loop) const { return !bounds_mention(loop, inner_indices); }

  void take(const For* loop) {
    std::erase(maps, loop);
    inner_indices.erase(loop->index->name);
  }
};

/// Whether some buffer has an access in each nest that passes the test.
bool share(const Nest& a, const Nest& b, const std::function<bool(const Access&, const Access&)>& test) {
  return std::ranges::any_of(a.touched.by_buffer, [&](const auto& entry) {
    const auto found = b.touched.by_buffer.find(entry.first);
    return found != b.touched.by_buffer.end() && std::ranges::any_of(entry.second, [&](const Access& x) {
             return std::ranges::any_of(found->second, [&](const Access& y) { return test(x, y); });
           });
  });
}

/// The loop of `b` that can run as one with `loop`, preferring one that subscripts the same axis of some buffer.
const For* partner_of(const For& loop, const Nest& a, const Nest& b, const Substitution& joined, const Site& site) {
  const For* found = nullptr;
  for (const For* other : b.maps) {
    const For range{other->index, substitute(other->begin, joined), substitute(other->end, joined),
                    substitute(other->step, joined)};
    if (!b.can_lead(*other) || !same_range(loop, range)) continue;
    if (find_conflict(a.touched, b.touched, different(loop.index, other->index), site.premises)) continue;
    const auto same_axis = [&](const Access& x, const Access& y) {
      return !std::ranges::equal(x.subscripts, y.subscripts, [&](const Expr& p, const Expr& q) {
        return !mentions(p, loop.index->name) || !mentions(q, other->index->name);
      });
    };
    if (share(a, b, same_axis)) return other;
    if (found == nullptr) found = other;
  }
  return found;
}

/// Loops that one nest shares with the other, but not the other way round, cost that one its wider parallelism. That
/// pays only if the narrower nest is no small thing, and the two go over the same data.
bool worth_joining(const Nest& a, const Nest& b, Kinship kin) {
  if (a.maps.empty() && b.maps.empty()) return kin != Kinship::none || (!has_loop(*a.body) && !has_loop(*b.body));
  if (!a.maps.empty() && !b.maps.empty()) return false;
  // A total of row sums over several axes is small beside those sums.
  const Nest& wider = a.maps.empty() ? b : a;
  const auto is_total = [&](const Stmt& stmt) {
    return as<For>(stmt) == nullptr ||
           (perfect_nest(stmt).size() == wider.maps.size() && !has_loop(perfect_nest(stmt).back()->body));
  };
  if (wider.maps.size() > 1 && has_loop(*wider.body) && std::ranges::all_of(*(a.maps.empty() ? a : b).body, is_total))
    return false;
  return share(a, b,
               [&](const Access& x, const Access& y) {
                 return mentions_any(x.element, a.inner_indices) && mentions_any(y.element, b.inner_indices);
               }) &&
         has_loop(*(a.maps.empty() ? a : b).body);
}

/// Whether one nest would sum along the rows of a matrix while the other sums down its columns. No order of their
/// common loops then reads it in runs.
bool read_crosswise(const Nest& a, const Nest& b, const Substitution& joined) {
  return has_loop(*a.body) && has_loop(*b.body) && share(a, b, [&](const Access& x, const Access& y) {
           const auto is_crossed = [&](const auto& pair) {
             const auto in_a = std::ranges::find(x.subscripts, pair.second);
             const auto in_b = std::ranges::find(y.subscripts, variable(pair.first, pair.second->type));
             return in_a != x.subscripts.end() && in_b != y.subscripts.end() &&
                    mentions_any(y.subscripts[in_a - x.subscripts.begin()], b.inner_indices) &&
                    mentions_any(x.subscripts[in_b - y.subscripts.begin()], a.inner_indices);
           };
           return std::ranges::any_of(joined, is_crossed);
         });
}

void fuse_in(Block& block, const Site& site, Kinship least);

/// Fuses the innermost of `depth` perfectly nested loops' statements.
void fuse_inside(Stmt& stmt, std::size_t depth, const Site& site) {
  Block& body = as<For>(stmt)->body;
  const Site inside = site_inside(stmt, body, site);
  if (depth > 1) {
    fuse_inside(body.front(), depth - 1, inside);
  } else {
    fuse_in(body, inside, Kinship::none);
  }
}

void rename_index(Stmt& nest, const Expr& from, const Expr& to) {
  rewrite_expressions(nest, [&](const Expr& node) { return node == from ? to : node; });
  For* loop = as<For>(nest);
  while (loop->index != from) loop = as<For>(loop->body.front());
  loop->index = to;
}

/// `for r { for c { a } }; for c { for r { b } }` becomes `for r { for c { a; b } }`, and is still a map.
std::optional<Stmt> join_maps(const Item& first, const Item& second, const Site& site) {
  std::set<std::string> written = first.changes;
  written.insert(second.changes.begin(), second.changes.end());
  Nest a(first.stmt, written);
  Nest b(second.stmt, written);
  std::vector<const For*> shared;
  Substitution joined;
  for (const For* loop : std::vector(a.maps)) {
    const For* partner = a.can_lead(*loop) ? partner_of(*loop, a, b, joined, site) : nullptr;
    if (partner == nullptr) continue;
    shared.push_back(loop);
    joined[partner->index->name] = loop->index;
    a.take(loop);
    b.take(partner);
  }
  if (shared.empty() || !worth_joining(a, b, kinship(first, second))) return std::nullopt;
  if (!depends(first, second) && read_crosswise(a, b, joined)) return std::nullopt;
  Block body = wrap(a.maps, *a.body, first.stmt.span);
  append(body, substitute(wrap(b.maps, *b.body, second.stmt.span), joined));
  Stmt fused = std::move(wrap(shared, std::move(body), first.stmt.span).front());
  // The nest that does the work names the indices; the other is often the front end's.
  if (!has_loop(*a.body) && (has_loop(*b.body) || !b.maps.empty())) {
    for (const auto& [name, index] : joined) rename_index(fused, index, variable(name, index->type));
  }
  fuse_inside(fused, shared.size(), site);
  return fused;
}

/// Whether two loops, not both maps, lose nothing that matters by running as one.
bool kinds_combine(const Item& first, const Item& second, const Site& site) {
  const LoopKind a = as<For>(first.stmt)->kind;
  const LoopKind b = as<For>(second.stmt)->kind;
  const Kinship kin = kinship(first, second);
  if (!site.parallel && (kin == Kinship::none || std::max(a, b) == LoopKind::sequential)) return false;
  if (a == b) return true;
  if (std::min(a, b) != LoopKind::map || has_loop(perfect_nest((a < b ? first : second).stmt).back()->body))
    return false;
  if (std::max(a, b) == LoopKind::reduction) return kin != Kinship::none;
  // A fill that stays apart from a recurrence can be trimmed away.
  return kin == Kinship::dependence && fill_of(first.stmt) == nullptr;
}

/// Joins two nests with the same ranges in the same order, if that makes neither loop more ordered than the other was.
std::optional<Stmt> join_in_order(const Item& first, const Item& second, const Site& site) {
  const std::vector<const For*> a = perfect_nest(first.stmt);
  const std::vector<const For*> b = perfect_nest(second.stmt);
  const auto alike = [](const For* x, const For* y) { return same_range(*x, *y); };
  if (!std::ranges::equal(a, b, alike) || !kinds_combine(first, second, site)) return std::nullopt;
  if (!may_fuse(first.stmt, second.stmt, site.premises)) return std::nullopt;
  Block body = a.front()->body;
  append(body, substitute(b.front()->body, {{b.front()->index->name, a.front()->index}}));
  Stmt fused = std::move(wrap({a.front()}, std::move(body), first.stmt.span).front());
  For& loop = *as<For>(fused);
  loop.kind = carried_by(fused, site.premises).kind;
  if (loop.kind > std::max(a.front()->kind, b.front()->kind)) return std::nullopt;
  fuse_inside(fused, 1, site);
  if (perfect_nest(fused).size() < a.size()) return std::nullopt;
  return fused;
}

std::optional<Item> join(const Item& first, const Item& second, const Site& site) {
  const bool has_product = first.is_product || second.is_product;
  if (has_product && !depends(first, second)) return std::nullopt;
  // A plan can take such a product with what follows it, but not out of a nest that holds other sums.
  const auto sums = [](const Item& item) { return has_loop(perfect_nest(item.stmt).back()->body); };
  if ((first.is_masked_product && sums(second)) || (second.is_masked_product && sums(first))) return std::nullopt;
  const bool maps = as<For>(first.stmt)->kind == LoopKind::map && as<For>(second.stmt)->kind == LoopKind::map;
  std::optional<Stmt> stmt = maps ? join_maps(first, second, site) : join_in_order(first, second, site);
  if (!stmt) return std::nullopt;
  Item fused(std::move(*stmt));
  if (has_product && (!fused.is_product || lone_product_in(fused.stmt)->products.size() > most_products)) {
    return std::nullopt;
  }
  return fused;
}

/// Replaces the items at `first` and `last` by `fused`, and gives its position. Of those between them, the ones that
/// depend on the first go after it.
std::size_t replace_pair(std::vector<Item>& items, std::size_t first, std::size_t last, Item fused) {
  Reach waiting = items[first];
  std::vector<Item> after;
  std::size_t next = first;
  for (std::size_t between = first + 1; between < last; ++between) {
    if (depends(waiting, items[between])) {
      waiting.add(items[between]);
      after.push_back(std::move(items[between]));
    } else {
      items[next++] = std::move(items[between]);
    }
  }
  items[next] = std::move(fused);
  std::ranges::move(after, items.begin() + static_cast<std::ptrdiff_t>(next) + 1);
  items.erase(items.begin() + static_cast<std::ptrdiff_t>(last));
  return next;
}

/// Fuses the item at `last` with one before it, and gives the new one's position.
std::optional<std::size_t> fuse_backward(std::vector<Item>& items, std::size_t last, const Site& site, Kinship least) {
  const Item& second = items[last];
  if (!second.fusible) return std::nullopt;
  Reach needed;  // Of the items passed so far, those that must come before the last.
  for (std::size_t position = last; position-- > 0;) {
    if (last - position > farthest_partner) break;
    const Item& first = items[position];
    if (as<Check>(first.stmt) != nullptr) break;
    const bool blocked = depends(first, needed);
    if (!blocked && first.fusible && first.stores + second.stores <= most_stores && kinship(first, second) >= least) {
      if (auto fused = join(first, second, site)) return replace_pair(items, position, last, std::move(*fused));
    }
    if (blocked || depends(first, second)) needed.add(first);
  }
  return std::nullopt;
}

void fuse_in(Block& block, const Site& site, Kinship least) {
  if (std::ranges::count_if(block, [](const Stmt& stmt) { return as<For>(stmt) != nullptr; }) < 2) return;
  std::vector<Item> items;
  for (Stmt& stmt : block) {
    items.emplace_back(std::move(stmt));
    std::optional<std::size_t> position = items.size() - 1;
    while (position) position = fuse_backward(items, *position, site, least);
  }
  block.clear();
  for (Item& item : items) block.push_back(std::move(item.stmt));
}

}  // namespace

Kernel fuse_loops(Kernel kernel) {
  outermost_first(kernel.body, {premises_of(kernel)}, [](Block& block, const Site& site) {
    // A producer joins its reader before a mere neighbour can tie it down.
    fuse_in(block, site, Kinship::dependence);
    fuse_in(block, site, Kinship::none);
  });
  return kernel;
}

}  // namespace warploom
