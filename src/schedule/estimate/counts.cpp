#include "schedule/estimate/counts.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "analysis/statements.h"
#include "analysis/terms.h"
#include "ir/sorts.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

constexpr std::size_t sampled_points = 64;
constexpr double unknown_extent = 64;

/// What a value is computed from.
struct Sources {
  std::set<std::string> indices;
  std::set<std::string> arrays;
  std::set<std::size_t> products;  ///< The last on each path, by their place in the counts.
  double unmasked = 1;             ///< The share of its points that no earlier mask made a constant.

  void add(const Sources& other) {
    indices.insert(other.indices.begin(), other.indices.end());
    arrays.insert(other.arrays.begin(), other.arrays.end());
    products.insert(other.products.begin(), other.products.end());
    unmasked = std::min(unmasked, other.unmasked);
  }
};

struct Guard {
  std::set<std::string> indices;
  double share = 1;
  bool is_data = false;
};

bool reports_fault(const Expr& expr) { return expr->op == Op::call && expr->name == "report_fault"; }

bool is_zero_constant(const Expr& expr) { return expr->op == Op::constant && expr->integer == 0 && expr->real == 0; }

/// Subscripts and conditions are left out, and a choice counts its cheaper arm.
double float_operations(const Expr& expr) {
  if (expr->op == Op::load) return 0;
  if (expr->op == Op::select) return std::min(float_operations(expr->args[1]), float_operations(expr->args[2]));
  double count = is_float(expr->type) && (is_binary(expr->op) || is_unary(expr->op)) ? 1 : 0;
  for (const Expr& arg : expr->args) count += float_operations(arg);
  return count;
}

/// Follows a sample of points through the loops, so that triangles and masks count for the share that they cover.
class WorkCounter {
 public:
  WorkCounter(const std::map<std::string, Buffer>& buffers, const Integers& values)
      : buffers_(buffers), points_(sampled_points, values) {}

  WorkCounts run(const Block& block) {
    count(block);
    for (std::size_t at = 0; at < product_shares_.size(); ++at)
      counts_.products[at].multiply_adds *= product_shares_[at];
    return std::move(counts_);
  }

 private:
  void count(const Block& block) {
    for (const Stmt& stmt : block) {
      match(
          stmt, [&](const Decl& decl) { declare(decl.buffer); }, [&](const Let& let) { define(let); },
          [&](const Store& store) { count(store, stmt.span); }, [&](const If& branch) { count(branch); },
          [&](const For& loop) { count(loop, stmt.span); }, [](const auto&) {});
    }
  }

  void declare(const Buffer& buffer) {
    Sources& sources = named_[buffer.name] = {};
    for (const CountedLoop& around : loops_) sources.indices.insert(around.loop->index->name);
    declared_.insert(buffer.name);
  }

  void define(const Let& let) {
    count_reads(let.value);
    named_[let.name] = sources_of(let.value);
    named_[let.name].unmasked = std::min(named_[let.name].unmasked, nonzero_share(let.value));
    narrow_types_[let.name] = narrow_type(let.value);
    for (Integers& point : points_) {
      point.erase(let.name);
      if (const auto value = evaluate(let.value, point)) point[let.name] = *value;
    }
  }

  /// Of a factor that carries its own mask.
  double nonzero_share(Expr factor) {
    while (factor->op == Op::cast) factor = factor->args[0];
    const bool is_choice = factor->op == Op::select && is_zero_constant(factor->args[2]);
    if (!is_choice && factor->type != Type::boolean) return 1;
    const Guard mask = guards_of(is_choice ? factor->args[0] : factor, false)[0];
    return mask.is_data ? 0 : mask.share;
  }

  Type narrow_type(const Expr& expr) const {
    const Expr inner = unwidened(expr);
    // Every 16-bit float holds a byte exactly.
    if (inner->op == Op::cast && (inner->args[0]->type == Type::i8 || inner->args[0]->type == Type::u8))
      return inner->args[0]->type;
    const auto named = inner->op == Op::variable ? narrow_types_.find(inner->name) : narrow_types_.end();
    return named != narrow_types_.end() ? named->second : unwidened_type(inner);
  }

  Sources sources_of(const Expr& expr) const {
    Sources sources;
    visit(expr, [&](const Expr& node) {
      if (node->op != Op::load && node->op != Op::variable) return;
      if (node->op == Op::load) sources.arrays.insert(node->name);
      if (const auto found = named_.find(node->name); found != named_.end()) sources.add(found->second);
    });
    return sources;
  }

  /// For the arms where the condition holds and where it fails.
  std::array<Guard, 2> guards_of(const Expr& condition, bool checks_bounds) {
    count_reads(condition);
    if (checks_bounds) return {Guard{}, Guard{.share = 0}};
    Guard holds = {sources_of(condition).indices, 0};
    for (const Integers& point : points_) {
      const auto value = evaluate(condition, point);
      holds.is_data = holds.is_data || !value;
      holds.share += (value ? static_cast<double>(*value != 0) : 0.5) / sampled_points;
    }
    return {holds, Guard{holds.indices, 1 - holds.share, holds.is_data}};
  }

  void count(const If& branch) {
    if (is_unusual(branch)) return count(If{branch.condition});
    bool checks_bounds = false;
    for (const Stmt& stmt : branch.otherwise) {
      checks_bounds = checks_bounds || (as<Call>(stmt) != nullptr && reports_fault(as<Call>(stmt)->call));
    }
    const auto guards = guards_of(branch.condition, checks_bounds);
    for (const bool holds : {true, false}) {
      guards_.push_back(guards.at(holds ? 0 : 1));
      count(holds ? branch.then : branch.otherwise);
      guards_.pop_back();
    }
  }

  /// Of the shortest axis that the loop's index subscripts.
  double extent_indexed_by(const For& loop) const {
    std::optional<double> shortest;
    visit_expressions(loop.body, [&](const Expr& node) {
      const auto buffer = node->op == Op::load ? buffers_.find(node->name) : buffers_.end();
      if (buffer == buffers_.end() || buffer->second.shape.size() != node->args.size()) return;
      for (std::size_t axis = 0; axis < node->args.size(); ++axis) {
        const auto extent = evaluate(buffer->second.shape[axis], points_[0]);
        if (!extent || slope_along(node->args[axis], loop.index->name) != 1) continue;
        shortest = std::min(shortest.value_or(INFINITY), static_cast<double>(*extent));
      }
    });
    return shortest.value_or(unknown_extent);
  }

  double guess_trips(const For& loop) {
    counts_.depends_on_data = true;
    const double extent = extent_indexed_by(loop);
    const std::set<std::string> starts = sources_of(loop.begin).arrays;
    double trips = extent / 2;
    for (const std::string& array : starts) counts_.guesses[array] = {};
    for (const std::string& array : sources_of(loop.end).arrays) {
      counts_.guesses[array] = {.first = extent / 2};
      if (!starts.contains(array) || !buffers_.contains(array)) continue;
      const Buffer& offsets = buffers_.at(array);
      trips = extent / std::max(bytes_in(offsets, points_[0]) / bytes_of(offsets.type) - 1, 1.0);
      counts_.guesses[array] = {.step = trips};
    }
    return trips;
  }

  void count(const For& loop, const SourceSpan& span) {
    Sources sources;
    for (const Expr& bound : {loop.begin, loop.end}) {
      count_reads(bound);
      sources.add(sources_of(bound));
    }
    CountedLoop counted = {&loop, span, 0, !sources.arrays.empty()};
    const double guessed = counted.has_data_bounds ? guess_trips(loop) : unknown_extent;
    // Each point takes its own stretch of the range, in an order that differs from loop to loop.
    std::ranges::shuffle(points_, random_);
    for (std::size_t at = 0; at < sampled_points; ++at) {
      Integers& point = points_[at];
      const auto begin = evaluate(loop.begin, point);
      const auto end = evaluate(loop.end, point);
      const std::int64_t step = evaluate(loop.step, point).value_or(1);
      const double trips = begin && end ? trips_between(*begin, *end, step) : guessed;
      const double trip = (static_cast<double>(at) + 0.5) / sampled_points * trips;
      point[loop.index->name] = begin.value_or(0) + static_cast<std::int64_t>(trip) * step;
      counted.trips += trips / sampled_points;
    }
    range_indices_[loop.index->name] = with_range_indices(sources.indices);
    named_[loop.index->name] = {{loop.index->name}};
    counts_.loops.push_back(counted);
    loops_.push_back(counted);
    if (const auto sort = match_sort({loop})) {
      // A sort must read each key and write each place. It need not compare every pair, as its loops do.
      count_reads(sort->key);
      if (sort->limit == sort->extent) count_access(sort->target_at(sort->index), counts_.bytes_written);
    } else {
      count(loop.body);
    }
    loops_.pop_back();
  }

  std::set<std::string> with_range_indices(const std::set<std::string>& indices) const {
    std::set<std::string> all = indices;
    for (const std::string& index : indices)
      all.insert(range_indices_.at(index).begin(), range_indices_.at(index).end());
    return all;
  }

  double points_where(const std::function<bool(const For&)>& test) const {
    double points = 1;
    for (const CountedLoop& around : loops_) points *= test(*around.loop) ? around.trips : 1;
    return points;
  }

  void count_access(const Expr& element, std::map<std::string, double>& totals) {
    if (declared_.contains(element->name) || !buffers_.contains(element->name)) return;
    const std::set<std::string> indices = with_range_indices(sources_of(element).indices);
    double bytes =
        bytes_of(element->type) * points_where([&](const For& loop) { return indices.contains(loop.index->name); });
    bytes = std::min(bytes, bytes_in(buffers_.at(element->name), points_[0]));
    for (const Guard& guard : guards_) {
      if (!std::ranges::includes(indices, guard.indices)) continue;
      bytes *= guard.share;
      counts_.depends_on_data = counts_.depends_on_data || guard.is_data;
    }
    totals[element->name] = std::max(totals[element->name], bytes);
  }

  void count_reads(const Expr& expr) {
    if (expr->op == Op::load) count_access(expr, counts_.bytes_read);
    if (expr->op != Op::select) {
      for (const Expr& arg : expr->args) count_reads(arg);
      return;
    }
    const auto guards = guards_of(expr->args[0], contains(expr->args[2], reports_fault));
    for (std::size_t arm = 0; arm < 2; ++arm) {
      guards_.push_back(guards.at(arm));
      count_reads(expr->args[arm + 1]);
      guards_.pop_back();
    }
  }

  void count(const Store& store, const SourceSpan& span) {
    const Expr& sum = store.value->op == Op::negate ? store.value->args[0] : store.value;
    if (const std::vector<Expr> terms = terms_of(sum); store.combine == Op::add && terms.size() > 1) {
      for (const Expr& term : terms) count(Store{store.target, term, Op::add}, span);
      return;
    }
    count_access(store.target, counts_.bytes_written);
    if (store.combine) count_access(store.target, counts_.bytes_read);
    for (const Expr& subscript : store.target->args) count_reads(subscript);
    count_reads(store.value);

    std::vector<Guard> masks = guards_;
    Expr term = store.value;
    while (term->op == Op::select && (term->args[1]->op == Op::constant || term->args[2]->op == Op::constant)) {
      const std::size_t arm = term->args[2]->op == Op::constant ? 0 : 1;
      masks.push_back(guards_of(term->args[0], false).at(arm));
      term = term->args[arm + 1];
    }
    double share = 1;
    for (const Guard& mask : masks) share *= mask.is_data ? 0 : mask.share;
    for (const Expr& factor : factors_of(term).factors) share = std::min(share, nonzero_share(factor));
    // The products before and after a mask may skip its points too, as attention's two do.
    const Sources sources = sources_of(term);
    for (const std::size_t earlier : sources.products)
      product_shares_[earlier] = std::min(product_shares_[earlier], share);
    share = std::min(share, sources.unmasked);
    Sources& stored = named_[store.target->name];
    if (term->op != Op::constant) stored.unmasked = std::min(stored.unmasked, share);
    const double points = points_where([](const For&) { return true; });
    std::optional<CountedProduct> product = store.combine == Op::add ? product_in(term) : std::nullopt;
    if (!product) {
      stored.products.insert(sources.products.begin(), sources.products.end());
      counts_.other_operations += share * points * (float_operations(term) + (store.combine ? 1 : 0));
      return;
    }
    product->span = span;
    product->multiply_adds = points;
    product->is_masked = masks.size() > guards_.size() && is_zero_constant(store.value->args[2]);
    stored.products.insert(counts_.products.size());
    counts_.products.push_back(*product);
    product_shares_.push_back(share);
  }

  /// The pair of factors that tiles would reuse most.
  std::optional<CountedProduct> product_in(const Expr& term) const {
    std::vector<std::pair<Type, Sources>> factors;
    for (const Expr& factor : factors_of(term).factors) {
      Sources sources = sources_of(factor);
      if (!sources.arrays.empty()) factors.emplace_back(narrow_type(factor), std::move(sources));
    }
    std::optional<CountedProduct> best;
    for (std::size_t a = 0; a < factors.size(); ++a) {
      for (std::size_t b = a + 1; b < factors.size(); ++b) {
        CountedProduct product = product_between(factors[a].second.indices, factors[b].second.indices);
        product.types = {factors[a].first, factors[b].first};
        // A third factor that varies along both sides leaves nothing to reuse.
        const auto has_own = [&](const Sources& third, std::size_t side, std::size_t other) {
          return std::ranges::any_of(factors[side].second.indices, [&](const std::string& index) {
            return third.indices.contains(index) && !factors[other].second.indices.contains(index);
          });
        };
        const auto spans_both = [&](const auto& third) {
          return has_own(third.second, a, b) && has_own(third.second, b, a);
        };
        if (std::ranges::any_of(factors, spans_both)) product.sides = {1, 1};
        if (!best || std::ranges::min(product.sides) > std::ranges::min(best->sides)) best = product;
      }
    }
    return best;
  }

  CountedProduct product_between(const std::set<std::string>& a, const std::set<std::string>& b) const {
    CountedProduct product = {.sides = {1, 1}};
    for (const CountedLoop& around : loops_) {
      const std::string& index = around.loop->index->name;
      if (around.loop->kind == LoopKind::sequential) continue;
      if (a.contains(index) != b.contains(index)) product.sides.at(a.contains(index) ? 0 : 1) *= around.trips;
      if (a.contains(index) && b.contains(index) && around.loop->kind != LoopKind::map) product.depth *= around.trips;
      if (around.has_data_bounds || !range_indices_.at(index).empty()) product.uneven_index = index;
    }
    return product;
  }

  const std::map<std::string, Buffer>& buffers_;
  std::vector<Integers> points_;
  std::minstd_rand random_;  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same kernel must get the same counts.
  std::map<std::string, Sources> named_;
  std::map<std::string, std::set<std::string>> range_indices_;  ///< By index: those that its range depends on.
  std::vector<double> product_shares_;                          ///< Of each product's points that are wanted.
  std::map<std::string, Type> narrow_types_;
  std::set<std::string> declared_;
  std::vector<CountedLoop> loops_;
  std::vector<Guard> guards_;
  WorkCounts counts_;
};

}  // namespace

WorkCounts count_work(const Block& block, const std::map<std::string, Buffer>& buffers, const Integers& values) {
  return WorkCounter(buffers, values).run(block);
}

double bytes_in(const Buffer& buffer, const Integers& values) {
  double bytes = bytes_of(buffer.type);
  for (const Expr& extent : buffer.shape)
    bytes *= std::max(static_cast<double>(evaluate(extent, values).value_or(1)), 0.0);
  return bytes;
}

double trips_between(std::int64_t begin, std::int64_t end, std::int64_t step) {
  if (step == 0) return 0;
  return std::max(std::ceil((static_cast<double>(end) - static_cast<double>(begin)) / static_cast<double>(step)), 0.0);
}

bool is_unusual(const If& branch) {
  const auto stores = [](const Stmt& stmt) { return as<Store>(stmt) != nullptr; };
  return !branch.then.empty() && branch.otherwise.empty() &&
         (is_seldom(branch.condition) || (any_node(branch.then, reports_fault) && !any_statement(branch.then, stores)));
}

}  // namespace warploom
