#include <algorithm>

#include "analysis/bounds.h"
#include "analysis/integer_sets.h"
#include "analysis/passes.h"
#include "ir/linear.h"
#include "ir/simplify.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// Of two indices that share a subscript, one with a constant extent below this is taken to be the filter's tap.
constexpr std::int64_t most_taps = 32;

/// `target += term`, at each point of the loops where the conditions hold.
struct Sum {
  std::vector<For> loops;  ///< Without their bodies.
  std::vector<Expr> conditions;
  Expr target;
  Expr term;
  SourceSpan span;
  bool is_nested = false;  ///< It was written as a sum of sums.
};

bool is_zero(const Expr& expr) { return expr == constant(expr->type, 0); }

bool has_call(const Expr& expr) {
  return contains(expr, [](const Expr& node) { return node->op == Op::call; });
}

/// What holds where `condition` fails; absent unless that is a conjunction of comparisons of integers.
Expr conjunction_unless(const Expr& condition) {
  const std::vector<Expr>& args = condition->args;
  if (condition->op == Op::logical_not) return args[0];
  if (condition->op == Op::logical_or) {
    const Expr first = conjunction_unless(args[0]);
    const Expr second = conjunction_unless(args[1]);
    return first && second ? both(first, second) : Expr();
  }
  if (!is_comparison(condition->op) || !is_integer(args[0]->type) || condition->op == Op::equal) return {};
  if (condition->op == Op::not_equal) return equal(args[0], args[1]);
  return condition->op == Op::less ? less_equal(args[1], args[0]) : less(args[1], args[0]);
}

void add_conditions(Sum& sum, const Expr& condition) {
  std::ranges::copy(conjuncts(condition), std::back_inserter(sum.conditions));
}

void read_update(const Store& store, const SourceSpan& span, Sum& sum) {
  sum.target = store.target;
  sum.term = store.value;
  sum.span = span;
  while (sum.term->op == Op::select) {
    const std::vector<Expr> args = sum.term->args;
    const Expr holds = is_zero(args[2]) ? args[0] : is_zero(args[1]) ? conjunction_unless(args[0]) : Expr();
    if (!holds) return;
    add_conditions(sum, holds);
    sum.term = args[is_zero(args[2]) ? 1 : 2];
  }
}

bool read_statement(const Stmt& stmt, Sum& sum);

/// One statement, or `decl acc; acc = 0; for ... { acc += term }; target += acc`.
bool read_block(const Block& block, Sum& sum) {
  if (block.size() == 1) return read_statement(block[0], sum);
  if (block.size() != 4 || as<Decl>(block[0]) == nullptr) return false;
  const auto* start = as<Store>(block[1]);
  const auto* update = as<Store>(block[3]);
  if (start == nullptr || update == nullptr || start->combine || !is_zero(start->value) || update->combine != Op::add)
    return false;
  const Expr& acc = start->target;
  if (acc->name != as<Decl>(block[0])->buffer.name || !acc->args.empty() || !read_statement(block[2], sum))
    return false;
  if (sum.target != acc || mentions(sum.term, acc->name)) return false;
  const Expr term = sum.term;
  read_update(*update, block[3].span, sum);
  auto [factors, divisors, negated] = factors_of(sum.term);
  if (negated || !divisors.empty() || std::erase(factors, acc) != 1) return false;
  sum.is_nested = true;
  factors.push_back(term);
  sum.term = product_of(factors, term->type);
  return !mentions(sum.term, acc->name) && !mentions(all_of(sum.conditions), acc->name);
}

bool read_statement(const Stmt& stmt, Sum& sum) {
  if (const auto* loop = as<For>(stmt)) {
    if (as_integer(loop->step) != 1 || bounds_load(*loop) || loop->index->type != Type::i64) return false;
    sum.loops.push_back({loop->index, loop->begin, loop->end, loop->step});
    return read_block(loop->body, sum);
  }
  if (const auto* branch = as<If>(stmt)) {
    add_conditions(sum, branch->condition);
    return branch->otherwise.empty() && read_block(branch->then, sum);
  }
  const auto* store = as<Store>(stmt);
  if (store == nullptr || store->combine != Op::add) return false;
  read_update(*store, stmt.span, sum);
  return true;
}

std::set<std::string> indices_of(const Sum& sum) {
  std::set<std::string> names;
  for (const For& loop : sum.loops) names.insert(loop.index->name);
  return names;
}

/// A sum of products over a box, under conditions on indices alone.
std::optional<Sum> read_sum(const Stmt& stmt) {
  Sum sum;
  if (as<For>(stmt) == nullptr || has_binding(stmt) || !read_statement(stmt, sum)) return std::nullopt;
  const std::set<std::string> indices = indices_of(sum);
  const Expr condition = all_of(sum.conditions);
  const bool is_plain =
      std::ranges::none_of(sum.loops, [&](const For& loop) { return bounds_mention(loop, indices); }) &&
      !has_load(condition) && !has_call(condition) && !has_call(sum.term) &&
      std::ranges::none_of(sum.target->args, has_load) && !mentions(sum.term, sum.target->name);
  if (!is_plain || std::ranges::count_if(factors_of(sum.term).factors, has_load) < 2) return std::nullopt;
  return sum;
}

Stmt nest_of(const std::vector<For>& loops, Stmt stmt) {
  for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
    const SourceSpan span = stmt.span;
    stmt = {For{loop->index, loop->begin, loop->end, loop->step, {std::move(stmt)}}, span};
  }
  return stmt;
}

std::int64_t nominal_extent(const For& loop) { return as_integer(trip_count(loop)).value_or(most_taps); }

bool is_divisibility(const Expr& condition) {
  if (condition->op != Op::equal) return false;
  const Expr& left = condition->args[0];
  return (left->op == Op::floor_mod || left->op == Op::umod) && as_integer(left->args[1]).has_value();
}

/// Whether the expression uses the index other than as `index // constant`.
bool follows(const Expr& expr, const Expr& index) {
  const bool divides = (expr->op == Op::floor_div || expr->op == Op::udiv) && expr->args[0] == index;
  if (divides && as_integer(expr->args[1])) return false;
  return expr == index || std::ranges::any_of(expr->args, [&](const Expr& arg) { return follows(arg, index); });
}

class Gatherer {
 public:
  Gatherer(Sum sum, const Site& site, const std::map<std::string, Buffer>& buffers)
      : sum_(std::move(sum)), site_(site), buffers_(buffers) {}

  /// Absent if the statement is best left as it is.
  std::optional<Stmt> run() {
    const bool was_scatter = solve_subscripts();
    const bool slides = !was_scatter && multiplies_matrices() &&
                        (sum_.conditions.empty() ? sum_.is_nested && has_window() : only_pads());
    if ((!was_scatter && !slides) || !is_in_bounds(sum_.target)) return std::nullopt;
    if (!sum_.conditions.empty()) sum_.term = select(all_of(sum_.conditions), sum_.term, constant(sum_.term->type, 0));
    // The result's axes go outside, in its order.
    std::ranges::stable_sort(sum_.loops, {}, [&](const For& loop) {
      const auto has_index = [&](const Expr& subscript) { return mentions(subscript, loop.index->name); };
      return std::ranges::find_if(sum_.target->args, has_index) - sum_.target->args.begin();
    });
    return nest_of(sum_.loops, {Store{sum_.target, sum_.term, Op::add}, sum_.span});
  }

 private:
  /// An index of a subscript, and its coefficient there.
  struct Step {
    For* loop = nullptr;
    std::int64_t size = 1;
  };

  [[nodiscard]] bool is_in_bounds(const Expr& value) const {
    return proven_in_bounds(nest_of(sum_.loops, {Let{"", value}}), site_.premises, buffers_);
  }

  [[nodiscard]] std::vector<const For*> all_loops() const {
    std::vector<const For*> loops = site_.loops;
    for (const For& loop : sum_.loops) loops.push_back(&loop);
    return loops;
  }

  [[nodiscard]] Premises ranges() const {
    Premises known = site_.premises;
    for (const For& loop : sum_.loops) std::ranges::copy(range_conditions(loop), std::back_inserter(known));
    return known;
  }

  /// Empty unless the axis's subscript is linear in indices that no other axis has, and moves with no outer loop.
  std::vector<Step> steps_of(std::size_t axis) {
    const std::vector<Expr>& subscripts = sum_.target->args;
    const auto moves = [&](const For* loop) { return mentions(subscripts[axis], loop->index->name); };
    if (std::ranges::any_of(site_.loops, moves)) return {};
    std::vector<Step> steps;
    for (const Linear::Term& term : linear_form(subscripts[axis]).terms) {
      if (!mentions_any(term.factor, indices_of(sum_))) continue;
      const auto loop = std::ranges::find(sum_.loops, term.factor, &For::index);
      const auto has_index = [&](const Expr& subscript) { return mentions(subscript, term.factor->name); };
      if (loop == sum_.loops.end() || std::ranges::count_if(subscripts, has_index) != 1) return {};
      steps.push_back({&*loop, term.coefficient});
    }
    return steps;
  }

  [[nodiscard]] bool has_factor(const Expr& with, const Expr& without) const {
    return std::ranges::any_of(factors_of(sum_.term).factors, [&](const Expr& factor) {
      return mentions(factor, with->name) && !mentions(factor, without->name);
    });
  }

  void substitute_indices(const Substitution& values) {
    sum_.term = simplify(substitute(sum_.term, values));
    for (Expr& condition : sum_.conditions) condition = simplify(substitute(condition, values));
  }

  /// Has the position's loop run over the whole axis instead.
  void take_axis(std::size_t axis, For& loop) {
    std::vector<Expr> subscripts = sum_.target->args;
    subscripts[axis] = loop.index;
    sum_.target = with_args(sum_.target, std::move(subscripts));
    loop.begin = constant(Type::i64, 0);
    loop.end = simplify(cast(Type::i64, buffers_.at(sum_.target->name).shape[axis]));
  }

  /// `i = stride * p + rest` gives `p = (i - rest) // stride`, where that divides and lies in the range of `p`.
  void solve(std::size_t axis, const Step& position) {
    For& loop = *position.loop;
    const Expr subscript = sum_.target->args[axis];
    const std::vector<Expr> inside = {less_equal(0, subscript),
                                      less(subscript, buffers_.at(sum_.target->name).shape[axis])};
    std::erase_if(sum_.conditions, [&](const Expr& condition) { return implies(inside, condition); });
    const std::int64_t stride = std::abs(position.size);
    const Expr moved = simplify((loop.index - (subscript - loop.index * position.size)) * (position.size / stride));
    const Expr solved = simplify(binary(Op::floor_div, moved, stride));
    substitute_indices({{loop.index->name, solved}});
    std::vector<Expr> exists = {less_equal(loop.begin, solved), less(solved, loop.end)};
    if (stride > 1) exists.insert(exists.begin(), equal(binary(Op::floor_mod, moved, stride), 0));
    sum_.conditions.insert(sum_.conditions.begin(), exists.begin(), exists.end());
    take_axis(axis, loop);
  }

  /// `g * 32 + f` becomes one index, if it names each element of the axis once.
  void join_digits(std::size_t axis) {
    std::vector<Step> steps = steps_of(axis);
    if (steps.size() != 2) return;
    std::ranges::sort(steps, {}, &Step::size);
    For& low = *steps[0].loop;
    const For& high = *steps[1].loop;
    const Expr radix = constant(Type::i64, steps[1].size);
    const Expr extent = buffers_.at(sum_.target->name).shape[axis];
    if (as_integer(simplify(sum_.target->args[axis] - high.index * radix - low.index)) != 0 || !spans(low, radix) ||
        as_integer(high.begin) != 0 || as_integer(simplify(high.end * radix - extent)) != 0) {
      return;
    }
    substitute_indices({{low.index->name, umod(low.index, radix)}, {high.index->name, udiv(low.index, radix)}});
    take_axis(axis, low);
    sum_.loops.erase(sum_.loops.begin() + (&high - sum_.loops.data()));
  }

  /// Says whether the sum was a scatter.
  bool solve_subscripts() {
    // Loops outside may stand for axes that a private temporary has lost.
    const std::size_t rank = sum_.target->args.size() + site_.loops.size();
    if (rank < 2) return false;
    bool is_solved = false;
    for (std::size_t axis = 0; axis < sum_.target->args.size(); ++axis) {
      std::vector<Step> steps = steps_of(axis);
      // The position is the longer, or else the one that is written first.
      std::ranges::stable_sort(steps, std::greater(), [](const Step& step) { return nominal_extent(*step.loop); });
      const bool slides = steps.size() == 2 && has_factor(steps[0].loop->index, steps[1].loop->index) &&
                          has_factor(steps[1].loop->index, steps[0].loop->index);
      const bool has_depth = sum_.loops.size() > sum_.target->args.size();
      if (!slides && !(steps.size() == 1 && steps[0].size > 1 && has_depth && rank > 2)) continue;
      solve(axis, steps[0]);
      is_solved = true;
    }
    for (std::size_t axis = 0; is_solved && axis < sum_.target->args.size(); ++axis) join_digits(axis);
    return is_solved;
  }

  [[nodiscard]] bool is_summed(const For& loop) const {
    return indices_of(sum_).contains(loop.index->name) && !mentions(sum_.target, loop.index->name);
  }

  /// Whether a short filter slides along the subscript. A triangle or a band is no such thing.
  [[nodiscard]] bool is_window(const Expr& subscript) const {
    std::vector<const For*> loops = all_loops();
    std::erase_if(loops, [&](const For* loop) { return !mentions(subscript, loop->index->name); });
    if (loops.size() != 2 || is_summed(*loops[0]) == is_summed(*loops[1])) return false;
    if (std::min(nominal_extent(*loops[0]), nominal_extent(*loops[1])) < most_taps) return true;
    const auto summed = std::ranges::count_if(sum_.loops, [&](const For& loop) { return is_summed(loop); });
    return summed > 1 && loops[0]->end != loops[1]->end;
  }

  /// Whether the conditions only keep windows inside their arrays, and pick the taps that a stride leaves.
  [[nodiscard]] bool only_pads() const {
    if (sum_.conditions.empty()) return false;
    Premises known;
    bool slides = false;
    visit(sum_.term, [&](const Expr& node) {
      for (std::size_t axis = 0; node->op == Op::load && axis < node->args.size(); ++axis) {
        const Expr& subscript = node->args[axis];
        if (has_load(subscript)) continue;
        const bool is_strided = subscript->op == Op::floor_div || subscript->op == Op::udiv;
        const auto picks = [&](const Expr& condition) {
          return is_strided && is_divisibility(condition) && condition->args[0]->args[1] == subscript->args[1] &&
                 is_zero(simplify(binary(Op::floor_mod,
                                         subscript->args[0] - condition->args[0]->args[0] + condition->args[1],
                                         subscript->args[1])));
        };
        const auto count = known.size();
        std::ranges::copy_if(sum_.conditions, std::back_inserter(known), picks);
        slides = slides || known.size() > count || is_window(subscript);
        known.insert(known.end(), {less_equal(0, subscript), less(subscript, buffers_.at(node->name).shape[axis])});
      }
    });
    if (!slides) return false;
    std::ranges::copy(ranges(), std::back_inserter(known));
    return std::ranges::all_of(sum_.conditions, [&](const Expr& condition) { return implies(known, condition); });
  }

  [[nodiscard]] bool has_window() const {
    return contains(sum_.term, [&](const Expr& node) {
      return node->op == Op::load && std::ranges::any_of(node->args, [&](const Expr& at) { return is_window(at); });
    });
  }

  /// Whether the term has two factors, each with an index of the result that the other lacks.
  [[nodiscard]] bool multiplies_matrices() const {
    const std::vector<Expr> factors = factors_of(sum_.term).factors;
    const auto has_own = [&](const Expr& factor, const Expr& other) {
      return std::ranges::any_of(all_loops(), [&](const For* loop) {
        return !is_summed(*loop) && follows(factor, loop->index) && !follows(other, loop->index);
      });
    };
    return factors.size() == 2 && has_own(factors[0], factors[1]) && has_own(factors[1], factors[0]);
  }

  Sum sum_;
  const Site& site_;
  const std::map<std::string, Buffer>& buffers_;
};

}  // namespace

Kernel gather_scatters(Kernel kernel) {
  const std::map<std::string, Buffer> buffers = buffers_of(kernel);
  outermost_first(kernel.body, {premises_of(kernel)}, [&](Block& block, const Site& site) {
    for (Stmt& stmt : block) {
      std::optional<Sum> sum = read_sum(stmt);
      if (auto gather = sum ? Gatherer(std::move(*sum), site, buffers).run() : std::nullopt) stmt = std::move(*gather);
    }
  });
  return kernel;
}

}  // namespace warploom
