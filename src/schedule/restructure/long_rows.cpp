#include <algorithm>
#include <bit>

#include "common/facts.h"
#include "schedule/restructure/events.h"
#include "schedule/restructure/passes.h"
#include "schedule/settings.h"

namespace warploom {
namespace {

/// With fewer terms in all, no row is long enough to be worth two more launches.
constexpr std::int64_t fewest_balanced_terms = 16384;
constexpr std::int64_t usual_stretch_count = 32768;
constexpr std::int64_t usual_stretch = 512;
constexpr std::int64_t longest_stretch = 4096;

Expr without_reports(const Expr& expr) {
  return simplify(
      rewrite(expr, [](const Expr& node) { return node->op == Op::call ? constant(node->type, 0) : node; }));
}

/// Whether the loop reduces over positions that all rows have in common, from one that is data.
bool is_sparse_row(const For& loop) {
  // Analysis has cut the range to the array that it subscripts.
  if (loop.kind != LoopKind::reduction || as_integer(loop.step) != 1 || has_loop(loop.body) || !has_load(loop.begin) ||
      loop.begin->op != Op::max || as_integer(loop.begin->args[1]) != 0 || loop.end->op != Op::min) {
    return false;
  }
  std::set<std::string> rows;
  visit(loop.begin, [&](const Expr& node) {
    if (node->op == Op::variable) rows.insert(node->name);
  });
  return !any_node(loop.body, [&](const Expr& node) {
    return node->op == Op::load && mentions(node, loop.index->name) && mentions_any(node, rows);
  });
}

bool gathers(const For& loop) {
  return any_node(loop.body, [&](const Expr& node) {
    return node->op == Op::load && std::ranges::any_of(node->args, [&](const Expr& subscript) {
             return has_load(subscript) && mentions(subscript, loop.index->name);
           });
  });
}

/// Whether the rows' terms are products of two matrices, as in the gradient of an expert's weights. Tiles take those.
bool sums_matrices(const Stmt& nest) {
  const std::vector<const For*> loops = as<For>(nest) != nullptr ? perfect_nest(nest) : std::vector<const For*>();
  return loops.size() > 2 && multiplies_matrices(nest) && any_node({nest}, [&](const Expr& node) {
           if (node->op != Op::mul || !is_float(node->type)) return false;
           const auto has_own = [&](const Expr& factor, const Expr& other, const For* map) {
             return mentions(factor, map->index->name) && !mentions(other, map->index->name);
           };
           const auto are_sides = [&](const Expr& a, const Expr& b) {
             return has_own(a, b, loops.end()[-2]) && has_own(b, a, loops.back());
           };
           return are_sides(node->args[0], node->args[1]) || are_sides(node->args[1], node->args[0]);
         });
}

/// Names what each such loop finds, where more loops follow it, so that its scalars can stay with it.
void name_totals(Block& block, Names& names) {
  for (std::size_t position = 0; position < block.size(); ++position) {
    auto* loop = as<For>(block[position]);
    if (loop == nullptr) continue;
    name_totals(loop->body, names);
    Block rest(block.begin() + static_cast<std::ptrdiff_t>(position) + 1, block.end());
    if (!is_sparse_row(*loop) || !has_loop(rest)) continue;
    const std::set<std::string> own = definitions_in(loop->body);
    visit(Block(loop->body), [&](const Stmt& stmt) {
      const auto* store = as<Store>(stmt);
      if (store == nullptr || !store->target->args.empty() || own.contains(store->target->name) ||
          effects_of(rest).writes.contains(store->target->name)) {
        return;
      }
      Expr total = variable(names.fresh("total"), store->target->type);
      rest = map_accesses(rest, store->target->name, [&](const Expr&) { return total; });
      rest.insert(rest.begin(), let(total, store->target));
    });
    block.resize(position + 1);
    append(block, std::move(rest));
  }
}

/// Gives each pass over the rows a nest of its own, as the three of a softmax over a node's edges need.
Block with_passes_apart(const Stmt& nest, std::int64_t fewest_terms, Restructuring& context) {
  int passes = 0;
  const bool has_other = any_loop({nest}, [&](const For& loop) {
    if (loop.kind == LoopKind::map) return false;
    ++passes;
    return !is_sparse_row(loop) || !gathers(loop) || context.value_of(loop.end->args[1]).value_or(0) < fewest_terms;
  });
  if (has_other || passes < 2 || as<For>(nest) == nullptr) return {nest};
  Block host = {nest};
  name_totals(host, context.names);
  const auto find = [](const Block& block, std::size_t position, const std::vector<const For*>&) {
    if (!is_sparse_row(*as<For>(block[position]))) return std::optional<Stretch>();
    const auto next = std::find_if(block.begin() + static_cast<std::ptrdiff_t>(position) + 1, block.end(),
                                   [](const Stmt& stmt) { return as<Decl>(stmt) != nullptr || has_loop({stmt}); });
    return std::optional(Stretch{0, static_cast<std::size_t>(next - block.begin())});
  };
  return change_isolated(std::move(host), find, [](const Stmt& own) { return Block{own}; }, context);
}

/// A nest whose points each reduce over a range of positions that is data, as the rows of a sparse matrix do. Each
/// aligned *stretch* of positions that lies within one row is reduced ahead, by threads of its own.
class RowBalancer {
 public:
  explicit RowBalancer(Restructuring& context) : context_(context) {}

  bool match(const Stmt& nest, bool is_wanted) {
    for (const For* map : perfect_nest(nest)) {
      if (map->kind != LoopKind::map || !context_.is_counted(*map) || !spans(*map, map->end) || map->step->integer < 0)
        break;
      maps_.push_back({map->index->name, map->end});
      body_ = map->body;
    }
    const auto is_loop = [](const Stmt& stmt) { return has_loop({stmt}); };
    if (maps_.size() > 3 || std::ranges::count_if(body_, is_loop) != 1) return false;
    position_ = static_cast<std::size_t>(std::ranges::find_if(body_, is_loop) - body_.begin());
    Block alone = {body_[position_]};
    for (std::size_t before = position_; before-- > 0;) {
      if (const auto* value = as<Let>(body_[before])) alone = substitute(alone, {{value->name, value->value}});
    }
    if (as<For>(alone[0]) == nullptr) return false;
    loop_ = *as<For>(alone[0]);
    if (!is_sparse_row(loop_) || (maps_.size() > 2 && !gathers(loop_))) return false;
    positions_ = loop_.end->args[1];
    for (const Index& map : maps_) (bounds_mention(loop_, {map.name}) ? rows_ : columns_).push_back(map);
    const std::int64_t terms = context_.value_of(positions_).value_or(0);
    const std::int64_t rows = rows_.size() == 1 ? *context_.value_of(rows_[0].extent) : 0;
    if (terms < (is_wanted ? 2 : fewest_balanced_terms) || terms >= small_limit || rows < 1 || rows >= small_limit)
      return false;
    const auto share = [&](std::int64_t parts) { return std::int64_t(std::bit_ceil(std::uint64_t(terms / parts))); };
    stretch_ =
        std::clamp(share(usual_stretch_count), std::clamp<std::int64_t>(share(64), 2, usual_stretch), longest_stretch);
    return find_totals(nest);
  }

  Block run() {
    const Expr stretches = udiv(positions_, stretch_);
    owners_ = context_.add_workspace("stretch_rows", Type::i64, {stretches}, host_);
    for (const Store& total : totals_) {
      std::vector<Expr> shape = {stretches};
      for (const Index& column : columns_) shape.push_back(column.extent);
      sums_.push_back(context_.add_workspace("stretch_sums", total.target->type, shape, host_));
    }
    find_owners(stretches);
    reduce_stretches(stretches);
    reduce_rows();
    return std::move(host_);
  }

 private:
  /// The loop may only fold terms into scalars, and read nothing that the nest writes.
  bool find_totals(const Stmt& nest) {
    const std::set<std::string> inner = definitions_in(loop_.body);
    std::set<std::string> changing = effects_of(nest).writes;
    std::erase_if(changing, [&](const std::string& name) { return inner.contains(name); });
    bool is_plain = true;
    visit({{loop_}}, [&](const Stmt& stmt) {
      visit_loads(stmt, [&](const Expr& node) {
        is_plain = is_plain && (node->op == Op::address || !changing.contains(node->name));
      });
      const auto* store = as<Store>(stmt);
      if (store == nullptr || inner.contains(store->target->name)) return;
      const auto known = std::ranges::find(totals_, store->target, &Store::target);
      is_plain = is_plain && store->combine && store->target->args.empty() &&
                 !context_.facts.buffers.contains(store->target->name) &&
                 (known == totals_.end() || known->combine == store->combine);
      if (known == totals_.end()) totals_.push_back(*store);
    });
    return is_plain && !totals_.empty();
  }

  Expr at_row(const Expr& bound, const Expr& row) const {
    return substitute(without_reports(bound), {{rows_[0].name, row}});
  }
  Expr owner(const Expr& stretch) const { return load(owners_, Type::i64, {stretch}); }
  Expr sum_of(std::size_t total, const Expr& stretch) const {
    std::vector<Expr> subscripts = {stretch};
    for (const Index& column : columns_) subscripts.push_back(variable(column.name));
    return load(sums_[total], totals_[total].target->type, subscripts);
  }

  Stmt reduce(const Expr& count, const std::function<Block(const Expr& nth)>& body) {
    const Expr nth = context_.fresh(loop_.index->name);
    return across(Level::none, nth, count, body(nth), LoopKind::reduction);
  }

  Block terms_at(const Expr& position) {
    return rewrite(substitute(loop_.body, {{loop_.index->name, position}}), [&](Stmt stmt) {
      Block lets;
      if (auto* store = as<Store>(stmt)) store->value = with_rows_read(store->value, columns_, context_, lets);
      lets.push_back(std::move(stmt));
      return lets;
    });
  }

  /// The last row that starts at or before each stretch, or -1 if that row does not hold all of it. Even where the rows
  /// are not in order, a later stretch never finds an earlier row.
  void find_owners(const Expr& stretches) {
    const Expr stretch = context_.fresh("stretch");
    const Expr row = load(context_.names.fresh("row"), Type::i64);
    const Expr bit = context_.fresh("bit");
    const Expr probe = context_.fresh("probe");
    Block step = {let(probe, row + binary(Op::shift_left, constant(Type::i64, 1), bit))};
    append(step, guarded(both(less(probe, rows_[0].extent), less_equal(at_row(loop_.begin, probe), stretch * stretch_)),
                         {assign(row, probe)}));
    const auto bits = std::bit_width(static_cast<std::uint64_t>(*context_.value_of(rows_[0].extent)));
    For search = loop_over(bit, static_cast<std::int64_t>(bits) - 1, -1, -1, std::move(step));
    search.kind = LoopKind::sequential;
    search.reason = "it is a binary search";
    const Expr is_inside = both(less_equal(at_row(loop_.begin, row), stretch * stretch_),
                                less_equal((stretch + 1) * stretch_, at_row(loop_.end, row)));
    host_.push_back(map_over(
        stretch, stretches,
        {declare(row->name, row->type), assign(row, 0), {search}, assign(owner(stretch), select(is_inside, row, -1))}));
  }

  void reduce_stretches(const Expr& stretches) {
    const Expr stretch = context_.fresh("stretch");
    const Expr row = variable(rows_[0].name);
    Block body;
    for (const Store& total : totals_) {
      const Expr& target = total.target;
      append(body, {declare(target->name, target->type), assign(target, identity_of(*total.combine, target->type))});
    }
    body.push_back(reduce(stretch_, [&](const Expr& nth) { return terms_at(stretch * stretch_ + nth); }));
    for (std::size_t total = 0; total < totals_.size(); ++total)
      body.push_back(assign(sum_of(total, stretch), totals_[total].target));
    body = guarded(less_equal(0, row), body);
    body.insert(body.begin(), let(row, owner(stretch)));
    host_.push_back(map_over(stretch, stretches, over_all(columns_, body)));
  }

  void reduce_rows() {
    Block result(body_.begin(), body_.begin() + static_cast<std::ptrdiff_t>(position_));
    const auto named = [&](const std::string& name, const Expr& value) {
      const Expr defined = context_.fresh(name);
      result.push_back(let(defined, value));
      return defined;
    };
    const Expr row = variable(rows_[0].name);
    const Expr first = named("first", minimum(loop_.begin, positions_));
    const Expr end = named("end", maximum(loop_.end, first));
    const Expr first_stretch = named("first_stretch", ceil_div(first, stretch_));
    const Expr last_stretch = udiv(end, stretch_) - 1;
    const Expr has_all = both(less_equal(first_stretch, last_stretch),
                              both(equal(owner(first_stretch), row), equal(owner(last_stretch), row)));
    const Expr whole = named("whole", select(has_all, last_stretch + 1 - first_stretch, 0));
    // The minimum changes nothing, but shows that these fit 32 bits.
    const Expr skipped = named("skipped", minimum(maximum(whole * stretch_, 0), positions_));
    const Expr head = named("head", first_stretch * stretch_ - first);
    result.push_back(reduce(named("count", end - first - skipped), [&](const Expr& nth) {
      return terms_at(first + nth + select(less(nth, head), 0, skipped));
    }));
    result.push_back(reduce(whole, [&](const Expr& nth) {
      Block folds;
      for (const Store& total : totals_)
        folds.push_back(assign(total.target, sum_of(folds.size(), first_stretch + nth), total.combine));
      return folds;
    }));
    result.insert(result.end(), body_.begin() + static_cast<std::ptrdiff_t>(position_) + 1, body_.end());
    append(host_, over_all(maps_, std::move(result)));
  }

  Restructuring& context_;
  std::vector<Index> maps_;
  std::vector<Index> rows_;     ///< The one map that the range depends on.
  std::vector<Index> columns_;  ///< The others.
  Block body_;
  std::size_t position_ = 0;  ///< Of the loop in the body.
  For loop_;
  Expr positions_;
  std::int64_t stretch_ = 1;
  std::vector<Store> totals_;
  Block host_;
  std::string owners_;
  std::vector<std::string> sums_;
};

}  // namespace

Block balance_rows(Block host, Restructuring& context) {
  const auto wish = switch_setting(context.settings, "balance");
  if (!is_gpu(*context.facts.target) || wish == false) return host;
  Block result;
  for (const Stmt& stmt : host) {
    if (!any_loop({stmt}, bounds_load) || has_binding(stmt) || is_near_product(stmt, host) || sums_matrices(stmt)) {
      result.push_back(stmt);
      continue;
    }
    for (const Stmt& pass : with_passes_apart(stmt, wish ? 2 : fewest_balanced_terms, context)) {
      RowBalancer balancer(context);
      for (Stmt& each : balancer.match(pass, wish.has_value()) ? balancer.run() : Block{pass})
        result.push_back({std::move(each.node), stmt.span});
    }
  }
  return result;
}

}  // namespace warploom
