#include "gradient/solve.h"

#include <algorithm>

#include "ir/print.h"

namespace warploom::gradient {
namespace {

/// An index with a constant extent below this is taken to be a filter's tap.
constexpr std::int64_t longest_filter = 32;

bool is_division(const Expr& expr) { return expr->op == Op::floor_div || expr->op == Op::udiv; }
bool is_remainder(const Expr& expr) { return expr->op == Op::floor_mod || expr->op == Op::umod; }

class Solver {
 public:
  Solver(Term term, std::vector<Index> indices, const std::vector<Index>& positions, Symbols& symbols)
      : term_(std::move(term)), free_(std::move(indices)), positions_(positions), symbols_(symbols) {}

  std::optional<Gathered> run(const Expr& element) {
    axes_ = symbols_.axes_of(element->name);
    for (std::size_t axis = 0; axis < axes_.size(); ++axis)
      equations_.push_back({variable(axes_[axis].name), simplify(cast(Type::i64, element->args[axis]))});
    for (const Guard& guard : Guards(term_.guards)) step_by_stride(guard.test, element);
    while (solve_any(&Solver::solve_plain) || solve_any(&Solver::solve_digits) || solve_any(&Solver::solve_division) ||
           solve_any(&Solver::solve_linear)) {
    }
    for (const auto& [known, subscript] : equations_) {
      if (mentions(subscript, free_)) return std::nullopt;
      (has_load(subscript) ? term_.guards : first_).push_back({equal(known, subscript), Guard::Kind::range});
    }
    term_.guards.insert(term_.guards.begin(), first_.begin(), first_.end());
    symbols_.checks.insert(symbols_.checks.end(), checks_.begin(), checks_.end());
    return Gathered{std::move(term_), std::move(free_)};
  }

 private:
  /// `known` is in terms of the axes, and `subscript` of the indices.
  struct Equation {
    Expr known;
    Expr subscript;
  };

  bool solve_any(bool (Solver::*solve)(const Equation&)) {
    for (std::size_t at = 0; at < equations_.size(); ++at) {
      const Equation equation = equations_[at];
      if (has_load(equation.subscript) || !(this->*solve)(equation)) continue;
      equations_.erase(equations_.begin() + static_cast<std::ptrdiff_t>(at));
      return true;
    }
    return false;
  }

  [[nodiscard]] std::optional<Index> free_index(const Expr& expr) const {
    const auto index = std::ranges::find(free_, expr->name, &Index::name);
    return index == free_.end() ? std::nullopt : std::optional(*index);
  }

  void apply(const ExprRule& rule) {
    const auto simply = [&](const Expr& expr) { return simplify(rule(expr)); };
    term_ = mapped(std::move(term_), simply);
    for (Guard& guard : first_) guard.test = simply(guard.test);
    for (Equation& equation : equations_) equation = {simply(equation.known), simply(equation.subscript)};
  }

  /// The guards of a convolution stay around its term. Others become bounds, which may save most of the work.
  [[nodiscard]] Guard::Kind edge_kind() const {
    return term_.operands == Type::none ? Guard::Kind::range : Guard::Kind::edge;
  }

  void assign(const Index& index, const Expr& value) {
    const std::optional<Index> axis = value->op == Op::variable ? axis_named(value->name) : std::nullopt;
    if (!axis || !same_extent(axis->extent, index.extent)) {
      for (Guard& guard : term_.guards) {
        if (guard.is_exact() && mentions(guard.test, index.name)) guard.kind = Guard::Kind::range;
      }
      first_.insert(first_.end(), {{less_equal(0, value), edge_kind()}, {less(value, index.extent), edge_kind()}});
    }
    apply([&](const Expr& expr) { return substitute(expr, {{index.name, value}}); });
    std::erase_if(free_, [&](const Index& other) { return other.name == index.name; });
  }

  [[nodiscard]] std::optional<Index> axis_named(const std::string& name) const {
    const auto axis = std::ranges::find(axes_, name, &Index::name);
    return axis == axes_.end() ? std::nullopt : std::optional(*axis);
  }

  /// Where a guard leaves only every so many values of an index, as a transposed convolution's does, runs over those.
  ///
  ///   before: y[(i - r) // 2] if (i - r) % 2 == 0, for each i
  ///   after:  y[p], for each p, with i = 2 * p + r
  void step_by_stride(const Expr& test, const Expr& element) {
    if (test->op != Op::equal || !is_remainder(test->args[0]) || as_integer(test->args[1]) != 0) return;
    const std::vector<Expr>& operands = test->args[0]->args;
    const std::optional<Index> index = position_in(operands[0]);
    if (as_integer(operands[1]).value_or(0) < 2 || !index || slope_along(operands[0], index->name) != 1 ||
        has_load(test))
      return;
    const auto is_quotient = [&](const Expr& part) { return is_division(part) && part->args == operands; };
    // Outside the axis that the quotient subscripts, the term is zero or a fault.
    Expr extent;
    std::vector<Expr> reads = term_.factors;
    reads.push_back(element);
    for (const Expr& factor : reads) {
      Expr read = unmasked(unwidened(factor), constant(unwidened(factor)->type, 0)).term;
      if (read->op == Op::cast) read = Expr(read->args[0]);
      const auto axis = std::ranges::find_if(read->args, is_quotient);
      if (read->op == Op::load && axis != read->args.end())
        extent = symbols_.arrays.at(read->name).shape[axis - read->args.begin()];
    }
    if (!extent) return;
    const Expr quotient = variable(free_.emplace_back(symbols_.new_index("p", extent)).name);
    std::erase_if(term_.guards, [&](const Guard& guard) { return guard.test == test; });
    apply([&](const Expr& expr) {
      return rewrite(expr, [&](const Expr& part) { return is_quotient(part) ? quotient : part; });
    });
    assign(*index, simplify(quotient * operands[1] - (operands[0] - variable(index->name))));
  }

  /// Of the free indices that the subscript is linear in, the one to solve for: no tap, and one of the target's.
  [[nodiscard]] std::optional<Index> position_in(const Expr& subscript) const {
    std::vector<Index> candidates = free_;
    std::erase_if(candidates, [&](const Index& index) { return slope_along(subscript, index.name).value_or(0) == 0; });
    if (candidates.empty()) return std::nullopt;
    return std::ranges::max(candidates, {}, [&](const Index& each) {
      return std::pair(as_integer(each.extent).value_or(longest_filter) >= longest_filter,
                       std::ranges::count(positions_, each.name, &Index::name));
    });
  }

  bool solve_plain(const Equation& equation) {
    const std::optional<Index> index = free_index(equation.subscript);
    if (index) assign(*index, equation.known);
    return index.has_value();
  }

  /// The subscript's terms that have a free index, and the equation's other side without the rest.
  [[nodiscard]] std::pair<Linear, Expr> moved_over(const Equation& equation) const {
    Linear form = linear_form(equation.subscript);
    form.constant = 0;
    std::erase_if(form.terms, [&](const Linear::Term& term) { return !mentions(term.factor, free_); });
    return {form, simplify(equation.known - (equation.subscript - to_expr(form, Type::i64)))};
  }

  /// `high * size + low`, where `low` runs over `size` values.
  bool solve_digits(const Equation& equation) {
    const auto [form, known] = moved_over(equation);
    for (const Linear::Term& term : form.terms.size() > 1 ? form.terms : std::vector<Linear::Term>()) {
      const std::optional<Index> low = term.coefficient == 1 ? free_index(term.factor) : std::nullopt;
      if (!low) continue;
      const Expr high = quotient_of(simplify(to_expr(form, Type::i64) - term.factor), low->extent);
      const bool is_tap = as_integer(low->extent).value_or(longest_filter) < longest_filter;
      if (!high || mentions(high, low->name) || (is_tap && term_.operands != Type::none)) continue;
      equations_.push_back({binary(Op::floor_div, known, low->extent), high});
      assign(*low, binary(Op::floor_mod, known, low->extent));
      return true;
    }
    return false;
  }

  /// Absent unless the size evidently divides the multiple.
  static Expr quotient_of(const Expr& multiple, const Expr& size) {
    if (multiple->op == Op::mul && multiple->args[1] == size) return multiple->args[0];
    if (multiple->op == Op::mul && multiple->args[0] == size) return multiple->args[1];
    const std::int64_t divisor = as_integer(size).value_or(0);
    Linear form = linear_form(multiple);
    for (Linear::Term& term : form.terms) {
      if (divisor <= 0 || term.coefficient % divisor != 0) return {};
      term.coefficient /= divisor;
    }
    return to_expr(form, Type::i64);
  }

  /// `i // size` or `i % size`: the index becomes a quotient and a remainder.
  bool solve_division(const Equation& equation) {
    const auto [form, known] = moved_over(equation);
    if (form.terms.size() != 1 || form.terms[0].coefficient != 1) return false;
    const Expr part = form.terms[0].factor;
    if (!is_division(part) && !is_remainder(part)) return false;
    const std::optional<Index> index = free_index(part->args[0]);
    const Expr& size = part->args[1];
    if (!index || !symbols_.is_uniform(size) || as_integer(size).value_or(1) <= 0) return false;
    const Expr groups = groups_in(index->extent, size);
    if (groups) {
      checks_.push_back({Check{equal(groups * size, index->extent),
                               "the gradient needs " + print(groups) + " to divide " + print(index->extent)}});
    } else if (!as_integer(size)) {
      checks_.push_back({Check{binary(Op::logical_or, less(0, size), less_equal(index->extent, 0)),
                               "the gradient needs " + print(size) + " to be positive"}});
    }
    const Index quotient =
        symbols_.new_index(index->name, groups ? groups : binary(Op::floor_div, index->extent + size - 1, size));
    const Index remainder = symbols_.new_index("member", size);
    free_.insert(free_.end(), {quotient, remainder});
    apply([&](const Expr& expr) {
      return rewrite(expr, [&](const Expr& node) {
        if (node->args != part->args || (!is_division(node) && !is_remainder(node))) return node;
        return variable(is_division(node) ? quotient.name : remainder.name);
      });
    });
    const Expr whole = variable(quotient.name) * size + variable(remainder.name);
    assign(*index, whole);
    // Integer sets cannot see that these hold.
    std::erase_if(first_, [&](const Guard& guard) {
      return guard.test == simplify(less_equal(0, whole)) ||
             (groups && guard.test == simplify(less(whole, index->extent)));
    });
    assign(is_division(part) ? quotient : remainder, known);
    return true;
  }

  /// Whether the subscript lays long rows of a matrix over each other, as frames of a signal and biases by distance do.
  /// A gather would try every column for each element, or read the matrix along its diagonals before it is summed.
  [[nodiscard]] bool folds_matrix(const Expr& subscript) const {
    const std::vector<Index> pair = indices_in(subscript, free_);
    const auto is_tap = [](const Index& index) {
      return as_integer(index.extent).value_or(longest_filter) < longest_filter;
    };
    if (term_.operands != Type::none || pair.size() != 2 || std::ranges::any_of(pair, is_tap)) return false;
    const auto is_strided = [&](const Index& index) {
      return std::abs(slope_along(subscript, index.name).value_or(0)) > 1;
    };
    const auto is_matrix = [&](const Expr& part) {
      const auto is_axis = [&](const Index& index) { return std::ranges::count(part->args, variable(index.name)) > 0; };
      return part->op == Op::load && std::ranges::all_of(pair, is_axis);
    };
    return (free_.size() > pair.size() || std::ranges::any_of(pair, is_strided)) &&
           contains(parts_of(term_), is_matrix);
  }

  bool solve_linear(const Equation& equation) {
    const std::optional<Index> found = position_in(equation.subscript);
    if (!found || folds_matrix(equation.subscript)) return false;
    const Index& index = *found;
    const std::int64_t slope = *slope_along(equation.subscript, index.name);
    const Expr rest = equation.subscript - variable(index.name) * slope;
    const Expr moved = simplify((equation.known - rest) * (slope < 0 ? -1 : 1));
    if (std::abs(slope) > 1)
      first_.push_back({equal(binary(Op::floor_mod, moved, std::abs(slope)), 0), Guard::Kind::edge});
    assign(index, simplify(binary(Op::floor_div, moved, std::abs(slope))));
    return true;
  }

  Term term_;
  std::vector<Index> free_;
  const std::vector<Index>& positions_;
  Symbols& symbols_;
  std::vector<Index> axes_;
  std::vector<Equation> equations_;
  Guards first_;  ///< These go before the term's own, whose loads they keep in bounds.
  Block checks_;
};

}  // namespace

std::optional<Gathered> gathered(const Expr& element, Term term, std::vector<Index> indices,
                                 const std::vector<Index>& positions, Symbols& symbols) {
  return Solver(std::move(term), std::move(indices), positions, symbols).run(element);
}

}  // namespace warploom::gradient
