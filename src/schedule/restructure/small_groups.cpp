#include <algorithm>

#include "analysis/graph/lone_product.h"
#include "analysis/graph/nodes.h"
#include "schedule/restructure/events.h"
#include "schedule/restructure/passes.h"

namespace warploom {
namespace {

constexpr std::int64_t joined_side_bytes = 128;
/// A larger group fills its tiles well enough by itself.
constexpr std::int64_t most_side_bytes = 32;
/// A shorter sum would not repay storing the blocks beside the diagonal.
constexpr double fewest_joined_terms = 1024;

class GroupJoiner {
 public:
  GroupJoiner(LoneProduct product, std::vector<Expr> premises, Restructuring& context)
      : product_(std::move(product)), premises_(std::move(premises)), context_(context) {}

  std::optional<Block> run(const Stmt& nest) {
    const Product& factors = product_.products[0];
    for (Index& group : product_.batch) {
      Index* row = member_of(group, product_.rows, factors.a);
      Index* column = member_of(group, product_.columns, factors.b);
      if (row == nullptr || column == nullptr) continue;
      const std::int64_t bytes = std::max(size_of(*row), size_of(*column)) * bytes_of(factors.a->type);
      std::int64_t count = bytes > most_side_bytes ? 1 : joined_side_bytes / bytes;
      while (count > 1 && size_of(group) % count != 0) --count;
      if (count < 2) continue;
      Block joined = join(group, *row, *column, count);
      for (Stmt& stmt : joined) stmt.span = nest.span;
      return for_these_sizes(all_of(premises_), std::move(joined), {nest}, context_);
    }
    return std::nullopt;
  }

 private:
  std::int64_t size_of(const Index& index) const { return context_.value_of(index.extent).value_or(0); }

  Index* member_of(const Index& group, std::vector<Index>& side, const Expr& factor) const {
    const auto member = std::ranges::find_if(side, [&](const Index& index) {
      return size_of(index) > 0 && size_of(group) > 0 &&
             counts_through(factor, group.name, index.name, size_of(index), context_.facts.ranges);
    });
    return member == side.end() ? nullptr : &*member;
  }

  std::vector<Index> points() const {
    std::vector<Index> all = product_.batch;
    for (const auto* side : {&product_.rows, &product_.columns}) all.insert(all.end(), side->begin(), side->end());
    return all;
  }

  Block join(Index& group, Index& row, Index& column, std::int64_t count) {
    const std::vector<Index> wanted = points();
    const Expr own = variable(group.name);
    Substitution on_diagonal = {{group.name, udiv(own, count)}};
    for (Index* member : {&row, &column}) {
      const std::int64_t size = size_of(*member);
      premises_.push_back(equal(member->extent, size));
      on_diagonal[member->name] = umod(own, count) * size + variable(member->name);
      member->extent = constant(Type::i64, size * count);
    }
    premises_.push_back(equal(binary(Op::floor_mod, group.extent, count), 0));
    group.extent = simplify(udiv(group.extent, count));

    const auto& [sum, a, b] = product_.products[0];
    std::vector<Expr> shape;
    std::ranges::transform(points(), std::back_inserter(shape), &Index::extent);
    Block host;
    const Expr stored =
        load(context_.add_workspace("joined_groups", sum->type, shape, host), sum->type, variables_of(points()));
    const Expr total = load(context_.names.fresh("total"), sum->type);
    const Expr term = substitute(cast(sum->type, a) * cast(sum->type, b), {{group.name, own * count}});
    Block terms = {assign(total, simplify(term), Op::add)};
    for (auto index = product_.depth.rbegin(); index != product_.depth.rend(); ++index)
      terms = {across(Level::none, variable(index->name), index->extent, std::move(terms), LoopKind::reduction)};
    append(host,
           over_all(points(), {declare(total->name, total->type), assign(total, 0), terms[0], assign(stored, total)}));
    const Store& result = product_.results[0];
    append(host, over_all(wanted, {assign(result.target,
                                          substitute(result.value, {{sum->name, substitute(stored, on_diagonal)}}))}));
    return host;
  }

  LoneProduct product_;
  std::vector<Expr> premises_;
  Restructuring& context_;
};

std::optional<Block> with_groups_joined(const Stmt& nest, Restructuring& context) {
  std::optional<LoneProduct> product =
      may_hold_product(nest) && !has_binding(nest) ? lone_product_in(nest) : std::nullopt;
  if (!product || product->products.size() != 1 || product->results.size() != 1 || product->stored || product->rounds ||
      !product->pool.empty() || product->masks_terms || product->is_guarded || !is_narrow(product->products[0].a->type))
    return std::nullopt;
  double terms = 1;
  for (const Index& index : product->depth) terms *= static_cast<double>(context.value_of(index.extent).value_or(0));
  if (terms < fewest_joined_terms) return std::nullopt;
  std::vector<Expr> premises;
  split_divided_index(*product, context.values, premises);
  return GroupJoiner(std::move(*product), std::move(premises), context).run(nest);
}

}  // namespace

Block join_small_groups(Block host, Restructuring& context) {
  if (!is_gpu(*context.facts.target)) return host;
  Block result;
  for (const Stmt& stmt : host) append(result, with_groups_joined(stmt, context).value_or(Block{stmt}));
  return result;
}

}  // namespace warploom
