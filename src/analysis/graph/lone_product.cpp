#include "analysis/graph/lone_product.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/dependence.h"
#include "analysis/graph/conditions.h"
#include "analysis/graph/masked.h"
#include "analysis/loop_forms.h"
#include "analysis/terms.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// A shape that says nothing, for each array that the nest stores to. Analysis has no others at hand.
std::map<std::string, Buffer> arrays_written_by(const Stmt& nest) {
  std::map<std::string, Buffer> arrays;
  visit({nest}, [&](const Stmt& stmt) {
    const auto* store = as<Store>(stmt);
    if (store == nullptr) return;
    const Expr& target = store->target;
    arrays[target->name] = {target->name, target->type, std::vector(target->args.size(), variable("an extent"))};
  });
  return arrays;
}

/// Whether some loop stands under a condition, or has a range that varies.
bool guards_loops(const Stmt& nest) {
  const std::set<std::string> own = definitions_in(nest);
  return any_statement({nest}, [&](const Stmt& stmt) {
    if (const auto* loop = as<For>(stmt)) return bounds_load(*loop) || bounds_mention(*loop, own);
    const auto* branch = as<If>(stmt);
    return branch != nullptr && (has_loop(branch->then) || has_loop(branch->otherwise));
  });
}

bool has_index(const std::vector<Index>& indices, const std::string& name) {
  return std::ranges::count(indices, name, &Index::name) > 0;
}

/// Gives a graph's indices the names that they had in the program, and its nodes one depth.
class ProductReader {
 public:
  ProductReader(const Graph& graph, std::set<std::string> taken) : graph_(graph), taken_(std::move(taken)) {}

  std::optional<LoneProduct> read() {
    const Result& first = graph_.results[0];
    for (const Index& index : first.indices) points_.push_back(named(index));
    if (graph_.rounds) points_.insert(points_.begin(), named(*graph_.rounds));
    for (const Result& result : graph_.results) {
      if (!std::ranges::equal(result.indices, first.indices, {}, &Index::name, &Index::name) ||
          result.where != first.where) {
        return std::nullopt;
      }
      visit(result.value, [&](const Expr& part) { fits_ = fits_ && (!is_node(graph_, part) || add_read(part)); });
    }
    if (!fits_ || product_.products.empty()) return std::nullopt;
    for (const Result& result : graph_.results) {
      const Expr value =
          rewrite(result.value, [&](const Expr& part) { return is_node(graph_, part) ? sum_at(part) : part; });
      product_.results.push_back({substitute(result.target, names_), substitute(value, names_)});
    }
    sort_indices();
    return fits_ && take_pool() && take_domain(substitute(first.where, names_)) ? std::optional(std::move(product_))
                                                                                : std::nullopt;
  }

 private:
  std::string fresh(const std::string& stem) {
    std::string name = stem;
    for (int suffix = 2; !taken_.insert(name).second; ++suffix) name = fmt::format("{}_{}", stem, suffix);
    return name;
  }

  Index named(const Index& index) {
    const auto [entry, is_new] = names_.try_emplace(index.name);
    if (is_new) entry->second = variable(fresh(written_name(index)));
    return {entry->second->name, index.extent};
  }

  /// The read with each constant subscript as the node's own index, which is then one of the pool's.
  [[nodiscard]] Expr over_pool(const Expr& read) const {
    const Node& node = graph_.nodes.at(read->name);
    std::vector<Expr> subscripts = read->args;
    for (std::size_t axis = 0; axis < subscripts.size(); ++axis) {
      if (as_integer(subscripts[axis]) && as_integer(node.dims[axis].extent) > 1)
        subscripts[axis] = variable(node.dims[axis].name);
    }
    return with_args(read, std::move(subscripts));
  }

  bool add_read(const Expr& read) {
    const Expr whole = over_pool(read);
    if (std::ranges::count(reads_, whole) > 0) return true;
    const Node& node = graph_.nodes.at(read->name);
    if (node.initial || node.op != Op::add || contains(node.body, [&](const Expr& e) { return is_node(graph_, e); }))
      return false;
    Substitution point;
    for (std::size_t axis = 0; axis < node.dims.size(); ++axis) {
      const Index& dim = node.dims[axis];
      const Expr& subscript = whole->args[axis];
      const bool is_pooled = subscript != read->args[axis];
      if (is_pooled && !names_.contains(dim.name)) product_.pool.push_back(named(dim));
      point[dim.name] = substitute(subscript, names_);
      const auto own = std::ranges::find(points_, point[dim.name]->name, &Index::name);
      const bool spans_it = subscript->op == Op::variable && own != points_.end() && own->extent == dim.extent;
      const bool is_only_value = as_integer(subscript) == 0 && as_integer(dim.extent) == 1;
      if (is_pooled ? !has_index(product_.pool, point[dim.name]->name) : !spans_it && !is_only_value) return false;
    }
    if (!share_depth(node, point)) return false;

    std::vector<Index> outer = points_;
    outer.insert(outer.end(), product_.pool.begin(), product_.pool.end());
    const Expr term = simplify(substitute(node.body, point));
    const Expr padded = with_mask_in_factor(term, outer, product_.depth);
    product_.masks_terms = product_.masks_terms || padded;
    std::optional<Product> product = as_product(padded ? padded : term, outer);
    if (!product) return false;
    // No name in a program holds a space.
    product->sum = variable(fmt::format("sum {}", reads_.size()), term->type);
    product_.products.push_back(*product);
    reads_.push_back(whole);
    return true;
  }

  /// An index that the first product has too stays itself. The others pair up by their extents.
  bool share_depth(const Node& node, Substitution& point) {
    if (reads_.empty()) {
      for (const Index& index : node.over) product_.depth.push_back(named(index));
    }
    std::vector<Index> rest = product_.depth;
    for (const bool by_name : {true, false}) {
      for (const Index& index : node.over) {
        const auto same = std::ranges::find_if(rest, [&](const Index& own) {
          return own.extent == index.extent && (!by_name || own.name == written_name(index));
        });
        if (point.contains(index.name) || same == rest.end()) continue;
        point[index.name] = variable(same->name);
        rest.erase(same);
      }
    }
    return rest.empty() && node.over.size() == product_.depth.size();
  }

  Expr sum_at(const Expr& read) {
    const Expr& sum = product_.products[std::ranges::find(reads_, over_pool(read)) - reads_.begin()].sum;
    if (product_.pool.empty()) return sum;
    const std::vector<Index>& dims = graph_.nodes.at(read->name).dims;
    std::int64_t point = 0;
    for (const Index& index : product_.pool) {
      std::int64_t digit = 0;
      for (std::size_t axis = 0; axis < dims.size(); ++axis) {
        if (substitute(variable(dims[axis].name), names_)->name != index.name) continue;
        digit = as_integer(read->args[axis]).value_or(-1);
      }
      fits_ = fits_ && digit >= 0 && digit < index.extent->integer;
      point = point * index.extent->integer + digit;
    }
    return pooled_sum(sum, point);
  }

  void sort_indices() {
    std::vector<Index> outer = points_;
    outer.insert(outer.end(), product_.pool.begin(), product_.pool.end());
    Product& first = product_.products.front();
    // By convention the columns are the result's last axis.
    const Expr& target = product_.results.back().target;
    for (const Index& index : outer) {
      if (target->args.empty() || !mentions(target->args.back(), index.name)) continue;
      const bool only_in_a = mentions(first.a, index.name) && !mentions(first.b, index.name);
      if (only_in_a && has_own_index(first.b, first.a, outer)) std::swap(first.a, first.b);
      break;
    }
    for (Product& product : product_.products) {
      const auto clashes = [&](const Expr& a, const Expr& b) {
        return std::ranges::count_if(outer, [&](const Index& i) {
          return (mentions(a, i.name) && mentions(first.b, i.name)) ||
                 (mentions(b, i.name) && mentions(first.a, i.name));
        });
      };
      if (&product != &first && clashes(product.b, product.a) < clashes(product.a, product.b))
        std::swap(product.a, product.b);
    }
    for (const Index& index : outer) {
      const auto in = [&](Expr Product::* side) {
        return std::ranges::any_of(product_.products, [&](const Product& p) { return mentions(p.*side, index.name); });
      };
      std::vector<Index>& own = in(&Product::a) ? product_.rows : product_.columns;
      (in(&Product::a) == in(&Product::b) ? product_.batch : own).push_back(index);
    }
  }

  /// Moves the pool's indices out of the rows or the columns. Returns false unless one of those has them all, and more.
  bool take_pool() {
    if (product_.pool.empty()) return true;
    std::ranges::reverse(product_.pool);
    const auto is_pooled = [&](const Index& index) { return has_index(product_.pool, index.name); };
    product_.pools_rows = std::ranges::any_of(product_.rows, is_pooled);
    std::vector<Index>& side = product_.pools_rows ? product_.rows : product_.columns;
    return std::erase_if(side, is_pooled) == product_.pool.size() && !side.empty();
  }

  bool take_domain(const Expr& where) {
    if (!graph_.rounds && as_integer(where) == 1) return true;
    if (!product_.pool.empty()) return false;
    if (!graph_.rounds && !contains(where, [](const Expr& e) { return e->op == Op::load || e->op == Op::call; })) {
      product_.stored = where;
      return true;
    }
    const Index round = graph_.rounds ? points_[0] : Index{fresh("round"), constant(Type::i64, 1)};
    for (std::vector<Index>* group : {&product_.batch, &product_.rows, &product_.columns, &points_})
      std::erase_if(*group, [&](const Index& index) { return index.name == round.name; });
    product_.rounds = as_data_range(where, points_);
    const auto is_range = [&](const std::vector<Index>& side) {
      return side.size() == 1 && side[0].name == product_.rounds->index;
    };
    if (!product_.rounds || !product_.batch.empty() || product_.rows.empty() || product_.columns.empty()) return false;
    product_.batch = {round};
    return is_range(product_.rows) || is_range(product_.columns);
  }

  const Graph& graph_;
  std::set<std::string> taken_;
  Substitution names_;
  std::vector<Index> points_;
  std::vector<Expr> reads_;  ///< By product.
  LoneProduct product_;
  bool fits_ = true;
};

/// Whether a factor, a range's bound or a result may read an element that a result is stored to.
bool overwrites_operand(const LoneProduct& product, const std::set<std::string>& written) {
  if (product.rounds && (mentions_any(product.rounds->begin, written) || mentions_any(product.rounds->end, written)))
    return true;
  Block reads;
  for (const Product& each : product.products) {
    for (const Expr& factor : {each.a, each.b}) {
      if (mentions_any(factor, written)) reads.push_back({Let{"", factor}});
    }
  }
  // A point may read what it stores itself, but not what another does, as when a triangle is mirrored.
  for (const Store& result : product.results) {
    visit(result.value, [&](const Expr& node) {
      if (node->op == Op::load && written.contains(node->name) &&
          std::ranges::count(product.results, node, &Store::target) == 0)
        reads.push_back({Let{"", node}});
    });
  }
  if (reads.empty()) return false;
  const auto accesses = [&](Block body, const std::vector<Index>& inner) {
    for (const std::vector<Index>* group : {&inner, &product.pool, &product.batch, &product.rows, &product.columns}) {
      for (const Index& index : *group) body = {{For{variable(index.name), 0, index.extent, 1, body}}};
    }
    return accesses_of(body.front(), written);
  };
  Block stores;
  for (const Store& result : product.results) stores.push_back({result});
  return find_conflict(accesses(stores, {}), accesses(reads, product.depth), {}).has_value();
}

}  // namespace

std::optional<LoneProduct> lone_product_in(const Stmt& nest) {
  const auto* outermost = as<For>(nest);
  if (outermost == nullptr || !has_loop(outermost->body)) return std::nullopt;
  const std::map<std::string, Buffer> arrays = arrays_written_by(nest);
  const std::optional<Graph> graph = lift({nest}, arrays, {});
  if (!graph || graph->results.empty()) return std::nullopt;
  std::set<std::string> taken = names_in(nest);
  for (const std::string& name : definitions_in(nest)) taken.erase(name);
  std::optional<LoneProduct> product = ProductReader(*graph, std::move(taken)).read();
  if (!product || overwrites_operand(*product, effects_of(nest).writes)) return std::nullopt;
  product->is_guarded = product->masks_terms || guards_loops(nest);
  return product;
}

bool is_matrix_product(const Stmt& nest) {
  const std::vector<const For*> loops = perfect_nest(nest);
  if (loops.size() < 2 || !has_loop(loops.back()->body)) return false;
  const For* rounds = loop_over_rounds(nest);
  const auto is_map = [&](const For* loop) { return loop->kind == LoopKind::map || loop == rounds; };
  const auto is_sum = [](const Stmt& stmt) {
    const auto* decl = as<Decl>(stmt);
    if (as<For>(stmt) != nullptr) return !has_loop(perfect_nest(stmt).back()->body);
    return decl != nullptr ? decl->buffer.shape.empty() : !has_loop({stmt});
  };
  if (!std::ranges::all_of(loops, is_map) || !std::ranges::all_of(loops.back()->body, is_sum)) return false;
  const std::optional<LoneProduct> product = lone_product_in(nest);
  return product && !product->rows.empty() && !product->columns.empty() && !product->stored && product->pool.empty() &&
         product->batch.size() + product->rows.size() + product->columns.size() <=
             loops.size() + (product->rounds ? 1 : 0) &&
         (product->rounds || !guards_loops(nest));
}

Expr pooled_sum(const Expr& sum, std::int64_t point) {
  return variable(sum->name + " at " + std::to_string(point), sum->type);
}

}  // namespace warploom
