#include <algorithm>

#include "analysis/graph/lone_product.h"
#include "common/facts.h"
#include "ir/linear.h"
#include "schedule/patch/patch.h"
#include "schedule/restructure/events.h"
#include "schedule/restructure/passes.h"

namespace warploom {
namespace {

/// For each multiprocessor: the points that give its threads a patch each.
constexpr double points_for_patches = 24576;
constexpr double fewest_split_terms = 1 << 22;
/// A sum with no more terms is a window itself, which slides over a small image.
constexpr double largest_window = 128;
constexpr std::int64_t shortest_part_of_a_row = 64;

/// The gradient of a window's weights: a few points, each of which sums over all positions.
class WindowSum {
 public:
  explicit WindowSum(Restructuring& context) : context_(context) {}

  bool match(const Stmt& nest) {
    maps_ = perfect_nest(nest);
    const auto counts = [&](const For* loop, LoopKind kind) {
      return loop->kind == kind && context_.is_counted(*loop) && loop->step->integer == 1 && spans(*loop, loop->end);
    };
    const Block& body = maps_.back()->body;
    const auto is_loop = [](const Stmt& stmt) { return has_loop({stmt}); };
    if (has_binding(nest) || !std::ranges::all_of(maps_, [&](auto* map) { return counts(map, LoopKind::map); }) ||
        std::ranges::count_if(body, is_loop) != 1) {
      return false;
    }
    position_ = static_cast<std::size_t>(std::ranges::find_if(body, is_loop) - body.begin());
    sums_ = perfect_nest(body[position_]);
    if (sums_.size() < 2 || !std::ranges::all_of(sums_, [&](auto* sum) { return counts(sum, LoopKind::reduction); }))
      return false;
    const Block& terms = sums_.back()->body;
    total_ = terms.size() == 1 ? as<Store>(terms[0]) : nullptr;
    if (total_ == nullptr || !total_->combine || !total_->target->args.empty() ||
        mentions_any(total_->value, effects_of(nest).writes)) {
      return false;
    }
    std::set<std::string> lets = definitions_in(body);
    for (const For* sum : sums_) lets.erase(sum->index->name);
    const auto slides = [&](const Expr& subscript) {
      return mentions(subscript, sums_.back()->index->name) && std::ranges::any_of(maps_, [&](const For* map) {
               return mentions(subscript, map->index->name) && context_.value_of(map->end) <= longest_sliding_side;
             });
    };
    return !mentions_any(total_->value, lets) && contains(total_->value, [&](const Expr& node) {
      return node->op == Op::load && std::ranges::any_of(node->args, slides);
    });
  }

  std::optional<Block> run(const Stmt& nest) {
    const double points = context_.iterations_of(maps_);
    const double wanted = points_for_patches * context_.facts.target->multiprocessors;
    const bool is_wanted = context_.settings.contains("patch");
    const double terms = context_.iterations_of(sums_);
    if (!is_wanted && (points >= wanted || terms <= largest_window || points * terms < fewest_split_terms))
      return std::nullopt;
    // The first loop becomes a map. So do parts of the second, as long as the points are still few.
    const For& second = *sums_[1];
    const std::int64_t length = *context_.value_of(second.end);
    const std::int64_t shortest = sums_.size() == 2 ? shortest_part_of_a_row : 1;
    std::int64_t each = length;
    for (std::int64_t parts = 2; length / parts >= shortest && parts <= longest_short_loop; ++parts) {
      const std::int64_t known = length / each;
      if (points * context_.iterations_of({sums_[0]}) * static_cast<double>(known) >= wanted) break;
      if (length % parts == 0) each = length / parts;
    }
    if (length < 1 || each > 1 << 16) return std::nullopt;
    std::set<std::string> sizes;
    for (const For* loop : maps_) {
      if (context_.value_of(loop->end) > longest_sliding_side) continue;
      visit(loop->end, [&](const Expr& node) {
        if (node->op == Op::variable) sizes.insert(node->name);
      });
    }
    const Expr premise = both(context_.as_in_this_call(sizes), equal(binary(Op::floor_mod, second.end, each), 0));

    const Expr part = context_.fresh("part");
    const std::vector<Index> parts = {{sums_[0]->index->name, sums_[0]->end}, {part->name, udiv(second.end, each)}};
    std::vector<Index> all = parts;
    for (const For* map : maps_) all.push_back({map->index->name, map->end});
    std::vector<Expr> shape;
    std::vector<Expr> subscripts;
    for (const Index& index : all) {
      shape.push_back(index.extent);
      subscripts.push_back(variable(index.name));
    }
    Block host;
    const Expr& total = total_->target;
    const Expr stored = load(context_.add_workspace("window_parts", total->type, shape, host), total->type, subscripts);
    const Block rest = substitute(second.body, {{second.index->name, part * each + second.index}});
    append(host,
           over_all(all, {declare(total->name, total->type), assign(total, identity_of(*total_->combine, total->type)),
                          across(Level::none, second.index, each, rest, LoopKind::reduction), assign(stored, total)}));
    host.back().span = nest.span;
    if (!choose_patches({host.back()}, context_.assuming(premise), context_.values, context_.settings))
      return std::nullopt;

    Block last = maps_.back()->body;
    Block merge = {assign(total, stored, total_->combine)};
    for (auto index = parts.rbegin(); index != parts.rend(); ++index)
      merge = {across(Level::none, variable(index->name), index->extent, std::move(merge), LoopKind::reduction)};
    last[position_] = merge.front();
    append(host, wrap(maps_, std::move(last), nest.span));
    return for_these_sizes(premise, std::move(host), {nest}, context_);
  }

 private:
  Restructuring& context_;
  std::vector<const For*> maps_;
  std::vector<const For*> sums_;
  std::size_t position_ = 0;  ///< Of the sums in the maps' body.
  const Store* total_ = nullptr;
};

/// Whether the nest is a product of narrow matrices for each group of channels, which the matrix units will take.
bool multiplies_groups(const Stmt& nest, const Restructuring& context) {
  std::optional<LoneProduct> product = may_hold_product(nest) ? lone_product_in(nest) : std::nullopt;
  if (!product || !is_narrow(product->products[0].a->type)) return false;
  const std::size_t sides = product->rows.size() + product->columns.size();
  std::vector<Expr> premises;
  split_divided_index(*product, context.values, premises);
  return product->rows.size() + product->columns.size() > sides;
}

}  // namespace

Block separate_windows(Block host, Restructuring& context) {
  if (!is_gpu(*context.facts.target) || !may_use_patches(context.settings)) return host;
  const auto find = [&](const Block& block, std::size_t position, const std::vector<const For*>& maps) {
    const Stmt& loop = block[position];
    const auto is_other_loop = [&](const Stmt& stmt) { return &stmt != &loop && as<For>(stmt) != nullptr; };
    if (maps.empty() || as<For>(loop)->kind != LoopKind::map || !has_loop(as<For>(loop)->body) ||
        std::ranges::none_of(block, is_other_loop) || any_loop(block, std::not_fn(is_parallel))) {
      return std::optional<Stretch>();
    }
    const Facts facts = with_temporaries_of(maps, context).facts;
    const auto shares_loads = [&](const Block& body, const Facts& known) {
      const auto patches = choose_patches(wrap(maps, body, loop.span), known, context.values, context.settings);
      return patches && std::ranges::max(patches->sides) > 1;
    };
    return shares_loads({loop}, facts) && !shares_loads(block, context.facts)
               ? std::optional(Stretch{position, position + 1})
               : std::nullopt;
  };
  Block result;
  for (const Stmt& stmt : host) {
    const bool has_window = as<For>(stmt) != nullptr && any_node({stmt}, [](const Expr& node) {
                              return node->op == Op::load && std::ranges::any_of(node->args, [](const Expr& subscript) {
                                       return linear_form(subscript).terms.size() > 1;
                                     });
                            });
    if (!has_window || is_near_product(stmt, host) || multiplies_groups(stmt, context)) {
      result.push_back(stmt);
      continue;
    }
    for (const Stmt& nest : change_isolated({stmt}, find, [](const Stmt& own) { return Block{own}; }, context)) {
      WindowSum sum(context);
      append(result, as<For>(nest) != nullptr && sum.match(nest) ? sum.run(nest).value_or(Block{nest}) : Block{nest});
    }
  }
  return result;
}

}  // namespace warploom
