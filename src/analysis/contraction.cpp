#include "analysis/contraction.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "analysis/dependence.h"
#include "analysis/graph/factoring.h"
#include "analysis/loop_forms.h"
#include "analysis/masked.h"
#include "analysis/segments.h"
#include "ir/simplify.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// Inlining lets can double an expression at each step.
constexpr int largest_value = 2000;
/// Each is compared with all the others.
constexpr std::size_t most_results = 32;

/// Runs the body of a nest on symbols, so that each value is an expression of memory as it was before, and of sums.
class Reader {
 public:
  explicit Reader(const Stmt& nest) : nest_(nest), taken_(names_in(nest)), written_(effects_of(nest).writes) {}

  std::optional<Contraction> read() {
    const Block* body = nullptr;
    for (const For* loop : perfect_nest(nest_)) {
      if (loop->kind != LoopKind::map || !add_index(*loop, outer_)) return std::nullopt;
      body = &loop->body;
    }
    if (body == nullptr || !has_loop(*body) || !std::ranges::all_of(*body, [&](const Stmt& stmt) { return run(stmt); }))
      return std::nullopt;
    if (result_.products.empty() || result_.epilogue.empty() || factors_are_overwritten()) return std::nullopt;
    sort_indices();
    return std::move(result_);
  }

 private:
  /// Shifts the loop to run from 0 in steps of 1.
  bool add_index(const For& loop, std::vector<Index>& indices) {
    if (loop.level != Level::none || as_integer(loop.step).value_or(0) == 0 || loop.index->type != Type::i64)
      return false;
    if (bounds_load(loop) || bounds_mention(loop, locals_)) return false;
    const bool plain = as_integer(loop.begin) == 0 && as_integer(loop.step) == 1;
    if (!plain) values_[loop.index->name] = loop.begin + loop.index * loop.step;
    indices.push_back({loop.index->name, plain ? loop.end : simplify(maximum(trip_count(loop), 0))});
    locals_.insert(loop.index->name);
    return true;
  }

  /// The loads in a let's value were read when it ran, so no later store reaches them.
  Expr value_of(const Expr& expr) {
    return simplify(rewrite(expr, [&](const Expr& node) {
      if (node->op == Op::variable) return substitute(node, values_);
      if (node->op != Op::load) return node;
      if (const auto held = scalars_.find(node->name); held != scalars_.end()) {
        understood_ = understood_ && held->second;
        return held->second ? held->second : node;
      }
      const Store* earlier = store_to(simplify(node));
      return earlier != nullptr ? earlier->value : node;
    }));
  }

  /// The epilogue's store to this element. One to another element of its buffer might be the same after all.
  Store* store_to(const Expr& element) {
    for (Stmt& stmt : result_.epilogue) {
      Store& store = *as<Store>(stmt);
      if (store.target == element) return &store;
      if (store.target->name == element->name && !apart(store.target, element)) understood_ = false;
    }
    return nullptr;
  }

  static bool apart(const Expr& a, const Expr& b) {
    const AccessSet first = accesses_of({Store{a, constant(a->type, 0)}});
    return !find_conflict(first, accesses_of({Let{"", b}}), {});
  }

  bool run(const Stmt& stmt) {
    if (const auto* decl = as<Decl>(stmt)) {
      scalars_[decl->buffer.name] = {};
      return decl->buffer.shape.empty();
    }
    if (const auto* let = as<Let>(stmt)) return run_let(*let);
    if (const auto* store = as<Store>(stmt)) return run_store(*store, stmt.span);
    if (const auto* branch = as<If>(stmt)) return run_branch(*branch);
    return as<For>(stmt) != nullptr ? run_sums(stmt) : as<Note>(stmt) != nullptr;
  }

  /// A store under a condition chooses between its value and what the body had put there before.
  bool run_branch(const If& branch) {
    if (has_loop(branch.then) || has_loop(branch.otherwise)) return false;
    const Expr outer = condition_;
    const Expr test = value_of(branch.condition);
    const auto run_arm = [&](const Block& arm, const Expr& condition) {
      condition_ = outer ? both(outer, condition) : condition;
      return std::ranges::all_of(arm, [&](const Stmt& stmt) { return run(stmt); });
    };
    const bool followed = run_arm(branch.then, test) && run_arm(branch.otherwise, unary(Op::logical_not, test));
    condition_ = outer;
    return followed;
  }

  bool replace(Expr& held, const Expr& value) const {
    if (condition_ && !held) return false;
    held = condition_ ? select(condition_, value, held) : value;
    return understood_ && cost_of(held) < largest_value;
  }

  bool run_let(const Let& let) {
    locals_.insert(let.name);
    const Expr value = value_of(let.value);
    values_[let.name] = value;
    return understood_ && cost_of(value) < largest_value;
  }

  bool run_store(const Store& store, const SourceSpan& span) {
    Expr value = value_of(store.value);
    if (store.combine) value = binary(*store.combine, value_of(store.target), value);
    if (const auto held = scalars_.find(store.target->name); held != scalars_.end())
      return replace(held->second, value);
    std::vector<Expr> subscripts;
    for (const Expr& subscript : store.target->args) subscripts.push_back(value_of(subscript));
    const Expr target = with_args(store.target, std::move(subscripts));
    if (result_.epilogue.size() == most_results) return false;
    Store* earlier = store_to(target);
    if (earlier == nullptr) earlier = as<Store>(result_.epilogue.emplace_back(Stmt{Store{target}, span}));
    return replace(earlier->value, value);
  }

  bool run_sums(const Stmt& stmt) {
    const std::vector<const For*> loops = perfect_nest(stmt);
    std::vector<Index> depth;
    if (!std::ranges::all_of(loops, [&](const For* loop) { return add_index(*loop, depth); })) return false;
    if (result_.depth.empty()) result_.depth = depth;
    if (!std::ranges::equal(depth, result_.depth, {}, &Index::extent, &Index::extent)) return false;
    Substitution renamed;
    for (std::size_t i = 0; i < depth.size(); ++i) renamed[depth[i].name] = variable(result_.depth[i].name);

    // While the loop runs, the scalars that it changes hold nothing that a factor may read.
    std::map<std::string, Expr> totals;
    for (const std::string& name : effects_of(stmt).writes) {
      if (scalars_.contains(name)) totals[name] = std::exchange(scalars_[name], {});
    }
    for (const Stmt& inner : loops.back()->body) {
      if (const auto* let = as<Let>(inner); let != nullptr && run_let(*let)) continue;
      const auto* store = as<Store>(inner);
      if (store == nullptr || store->combine != Op::add || !totals[store->target->name]) return false;
      const Expr sum = add_product(substitute(value_of(store->value), renamed), store->target->name);
      if (!sum) return false;
      Expr& total = totals[store->target->name];
      total = total == constant(total->type, 0) ? sum : total + sum;
    }
    for (const auto& [name, total] : totals) scalars_[name] = total;
    for (const Index& index : depth) values_.erase(index.name);
    return understood_;
  }

  Expr add_product(const Expr& term, const std::string& accumulator) {
    const Expr padded = with_mask_in_factor(term, outer_, result_.depth);
    result_.masks_terms = result_.masks_terms || padded;
    std::optional<Product> product = as_product(padded ? padded : term, outer_);
    if (!product || mentions_any(term, sums_)) return {};
    std::string name = accumulator;
    while (sums_.contains(name) || (name != accumulator && taken_.contains(name))) name += "_2";
    sums_.insert(name);
    product->sum = variable(name, term->type);
    result_.products.push_back(*product);
    return product->sum;
  }

  bool factors_are_overwritten() {
    Block reads;
    for (const Product& product : result_.products) {
      for (const Expr& factor : {product.a, product.b}) {
        if (mentions_any(factor, written_)) reads.push_back({Let{"", factor}});
      }
    }
    if (reads.empty()) return false;
    const auto inside = [](const std::vector<Index>& indices, Block body) {
      for (const Index& index : indices) body = {{For{variable(index.name), 0, index.extent, 1, body}}};
      return body;
    };
    return find_conflict(accesses_of(inside(outer_, result_.epilogue).front(), written_),
                         accesses_of(inside(outer_, inside(result_.depth, reads)).front(), written_), {})
        .has_value();
  }

  void sort_indices() {
    Product& first = result_.products.front();
    // By convention the columns are the result's last axis.
    const Expr target = as<Store>(result_.epilogue.back())->target;
    for (const Index& index : outer_) {
      if (target->args.empty() || !mentions(target->args.back(), index.name)) continue;
      const bool only_in_a = mentions(first.a, index.name) && !mentions(first.b, index.name);
      if (only_in_a && has_own_index(first.b, first.a, outer_)) std::swap(first.a, first.b);
      break;
    }
    for (Product& product : result_.products) {
      const auto clashes = [&](const Expr& a, const Expr& b) {
        return std::ranges::count_if(outer_, [&](const Index& i) {
          return (mentions(a, i.name) && mentions(first.b, i.name)) ||
                 (mentions(b, i.name) && mentions(first.a, i.name));
        });
      };
      if (&product != &first && clashes(product.b, product.a) < clashes(product.a, product.b)) {
        std::swap(product.a, product.b);
      }
    }
    for (const Index& index : outer_) {
      const auto in = [&](Expr Product::* side) {
        return std::ranges::any_of(result_.products, [&](const Product& p) { return mentions(p.*side, index.name); });
      };
      std::vector<Index>& own = in(&Product::a) ? result_.rows : result_.columns;
      (in(&Product::a) == in(&Product::b) ? result_.batch : own).push_back(index);
    }
  }

  const Stmt& nest_;
  std::set<std::string> taken_;
  std::set<std::string> written_;
  std::set<std::string> locals_;
  std::set<std::string> sums_;
  std::vector<Index> outer_;
  Substitution values_;                  ///< Of lets and shifted indices.
  std::map<std::string, Expr> scalars_;  ///< What each private scalar holds; absent while that is not known.
  Expr condition_;                       ///< Of the branches around the statement at hand.
  bool understood_ = true;
  Contraction result_;
};

}  // namespace

std::optional<Contraction> match_contraction(const Stmt& nest) { return Reader(nest).read(); }

bool is_matrix_product(const Stmt& nest) {
  const std::vector<const For*> loops = perfect_nest(nest);
  if (loops.size() < 2 || !has_loop(loops.back()->body)) return false;
  const std::optional<Contraction> found = match_whole_or_segments(nest);
  return found && !found->rows.empty() && !found->columns.empty();
}

}  // namespace warploom
