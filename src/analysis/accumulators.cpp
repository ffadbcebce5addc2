#include <algorithm>
#include <cmath>

#include "analysis/bounds.h"
#include "analysis/dependence.h"
#include "analysis/integer_sets.h"
#include "analysis/passes.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// Each is a register, and a question about every other access to its buffer.
constexpr std::size_t most_accumulators = 16;

/// What goes around one loop.
struct Bracket {
  Block before;
  Block after;
};

class Promoter {
 public:
  explicit Promoter(const Kernel& kernel) : buffers_(buffers_of(kernel)), names_(kernel) {}

  void run(Block& block, const Site& site) {
    if (!site.parallel) {
      for (Stmt& stmt : block) skip_if_empty(stmt, site);
    }
    if (site.loops.empty()) return;
    Block result;
    const bool alone = block.size() == 1;
    for (Stmt& stmt : block) {
      Bracket bracket;
      if (as<For>(stmt) != nullptr) {
        checked_ = is_sure_to_store(stmt, site);
        promote_elements(stmt, site, alone, bracket);
        if (site.parallel && as<For>(stmt)->kind == LoopKind::reduction) isolate_products(stmt, site, bracket);
      }
      append(result, std::move(bracket.before));
      result.push_back(std::move(stmt));
      append(result, std::move(bracket.after));
    }
    block = std::move(result);
  }

 private:
  Expr declare(const std::string& stem, const Expr& initial, const SourceSpan& span, Block& block) {
    const Buffer buffer{.name = names_.fresh(stem), .type = initial->type, .space = Space::registers};
    Expr scalar = load(buffer.name, buffer.type);
    append(block, {{Decl{buffer}, span}, {Store{scalar, initial}, span}});
    return scalar;
  }

  /// Outside its loop an access happens even when the loop is empty, which the bounds checks did not allow for.
  [[nodiscard]] bool safe_anyway(const Expr& value, const Site& site) const {
    return checked_ || proven_in_bounds({Let{"", value}}, site.premises, buffers_);
  }

  /// The condition under which a perfect nest of rectangular loops around one store runs it; absent for any other.
  static Expr condition_to_store(const Stmt& stmt) {
    const std::vector<const For*> loops = perfect_nest(stmt);
    if (loops.back()->body.size() != 1 || as<Store>(loops.back()->body.front()) == nullptr) return {};
    const std::set<std::string> indices = definitions_in(stmt);
    Expr runs = boolean(true);
    for (const For* loop : loops) {
      if (as_integer(loop->step) != 1 || bounds_load(*loop) || bounds_mention(*loop, indices)) return {};
      runs = both(runs, less(loop->begin, loop->end));
    }
    return runs;
  }

  static bool is_sure_to_store(const Stmt& stmt, const Site& site) {
    const Expr runs = condition_to_store(stmt);
    return runs && implies(site.premises, runs);
  }

  /// Puts a matrix product whose bounds rest on checks under the condition that they allow for: that it has terms.
  void skip_if_empty(Stmt& stmt, const Site& site) const {
    const std::vector<const For*> loops = perfect_nest(stmt);
    if (loops.size() < 3 || loops[1]->kind != LoopKind::map || loops.back()->kind != LoopKind::reduction) return;
    const Expr runs = has_binding(stmt) ? Expr() : condition_to_store(stmt);
    if (!runs || proven_in_bounds(stmt, site.premises, buffers_) || implies(site.premises, runs)) return;
    stmt = {If{runs, {stmt}}, stmt.span};
  }

  void promote_elements(Stmt& stmt, const Site& site, bool alone, Bracket& bracket) {
    const AccessSet touched = accesses_of(stmt);
    std::vector<Expr> tried;
    for (const auto& [buffer, accesses] : touched.by_buffer) {
      for (const Access& access : accesses) {
        const Expr& element = access.element;
        if (!access.writes || element->args.empty() || mentions_any(element, touched.locals)) continue;
        if (std::ranges::any_of(element->args, has_load) || std::ranges::count(tried, element) != 0) continue;
        // Nested reductions into one element stay one nest.
        if (alone && !mentions(element, site.loops.back()->index->name)) continue;
        if (tried.size() == most_accumulators) return;
        tried.push_back(element);
        if (stands_alone(element, touched, site) && safe_anyway(element, site))
          promote(stmt, access, accesses, bracket);
      }
    }
  }

  /// Whether the loop reaches the element by no other spelling.
  static bool stands_alone(const Expr& element, const AccessSet& touched, const Site& site) {
    AccessSet others{.locals = touched.locals};
    std::ranges::copy_if(touched.by_buffer.at(element->name), std::back_inserter(others.by_buffer[element->name]),
                         [&](const Access& access) { return access.element != element; });
    return !find_conflict(accesses_of({Store{element, constant(element->type, 0)}}), others, {}, site.premises);
  }

  void promote(Stmt& stmt, const Access& write, const std::vector<Access>& accesses, Bracket& bracket) {
    const Expr& element = write.element;
    const bool only_updated = write.combine && std::ranges::all_of(accesses, [&](const Access& access) {
                                return access.element != element || access.combine == write.combine;
                              });
    const Expr scalar = only_updated
                            ? declare("acc", identity_of(*write.combine, element->type), write.span, bracket.before)
                            : declare(element->name + "_now", element, write.span, bracket.before);
    for (Stmt& inner : as<For>(stmt)->body) {
      rewrite_expressions(inner, [&](const Expr& node) { return node == element ? scalar : node; });
    }
    bracket.after.push_back({Store{element, scalar, only_updated ? write.combine : std::nullopt}, write.span});
  }

  /// A term of a sum: `inside` is summed, and then meets each of `outside` in turn.
  struct Term {
    Expr inside;
    std::vector<std::pair<Op, Expr>> outside;
    bool negated = false;
  };

  /// The term without its steady factors. They keep their order and their brackets, so no product of them is formed
  /// that the formula does not have: that might overflow where the formula is finite.
  static Expr take_factors(const Expr& expr, const std::function<bool(const Expr&)>& is_steady, Term& term) {
    const std::vector<Expr>& args = expr->args;
    if (expr->op == Op::negate) {
      term.negated = !term.negated;
      return take_factors(args[0], is_steady, term);
    }
    if (expr->op != Op::mul && expr->op != Op::div) return expr;
    for (std::size_t at = expr->op == Op::mul ? 0 : 1; at < 2; ++at) {
      if (!is_steady(args[at])) continue;
      Expr rest = take_factors(args[1 - at], is_steady, term);
      term.outside.emplace_back(expr->op, args[at]);
      return rest;
    }
    const Expr left = take_factors(args[0], is_steady, term);
    return binary(expr->op, left, expr->op == Op::mul ? take_factors(args[1], is_steady, term) : args[1]);
  }

  /// With only its sign outside.
  static Term whole_term(const Expr& value) {
    Term term;
    term.inside = take_factors(value, [](const Expr&) { return false; }, term);
    return term;
  }

  static bool has_index_beyond(const Expr& factor, const Expr& other, const std::set<std::string>& maps) {
    return std::ranges::any_of(maps, [&](const std::string& i) { return mentions(factor, i) && !mentions(other, i); });
  }

  /// Absent unless the term is a product of two matrices. Factors leave it only if matrix units need that, since a sum
  /// without them may overflow, or meet an infinite one when it has no terms.
  [[nodiscard]] std::optional<Term> split(const Expr& value, const std::set<std::string>& varying,
                                          const std::set<std::string>& maps, const Site& site) const {
    Term term;
    term.inside =
        take_factors(value, [&](const Expr& e) { return !mentions_any(e, varying) && safe_anyway(e, site); }, term);
    const auto has_narrow_part = [](const Expr& factor) {
      return contains(factor, [](const Expr& node) { return is_narrow(node->type); });
    };
    bool is_product = false;
    bool must_leave = !is_float(value->type);
    const std::vector<Expr> factors = factors_of(term.inside).factors;
    for (auto a = factors.begin(); a != factors.end(); ++a) {
      for (auto b = a + 1; b != factors.end(); ++b) {
        if (!has_index_beyond(*a, *b, maps) || !has_index_beyond(*b, *a, maps)) continue;
        const auto fits_neither = [&](const auto& factor) {
          return has_index_beyond(factor.second, *a, maps) && has_index_beyond(factor.second, *b, maps);
        };
        is_product = true;
        must_leave = must_leave || (has_narrow_part(*a) && has_narrow_part(*b)) ||
                     std::ranges::any_of(term.outside, fits_neither);
      }
    }
    if (!is_product) return std::nullopt;
    if (must_leave) return term;
    return whole_term(value);
  }

  /// An empty sum stays 0 whatever its factors are.
  static Expr scaled(const Expr& sum, const Term& term, const Expr& has_terms) {
    Expr value = sum;
    bool keeps_zero = true;
    for (const auto& [op, factor] : term.outside) {
      value = op == Op::mul ? factor * value : binary(op, value, factor);
      keeps_zero = keeps_zero && factor->op == Op::constant && std::isnormal(factor->real);
    }
    if (term.negated) value = unary(Op::negate, value);
    return keeps_zero || !is_float(sum->type) ? value : select(has_terms, value, 0);
  }

  /// Gives each matrix product in a sum its own accumulator, and takes out the factors that are constant over the sum.
  void isolate_products(Stmt& stmt, const Site& site, Bracket& bracket) {
    std::set<std::string> maps;
    for (const For* loop : site.loops) {
      if (loop->kind == LoopKind::map) maps.insert(loop->index->name);
    }
    std::set<std::string> varying = definitions_in(stmt);
    const std::set<std::string> own = varying;
    For* innermost = as<For>(stmt);
    Expr has_terms = boolean(true);
    while (true) {
      // A ragged sum is no matrix product.
      if (bounds_load(*innermost) || bounds_mention(*innermost, maps) || bounds_mention(*innermost, own)) return;
      const std::int64_t step = as_integer(innermost->step).value_or(0);
      if (step == 0) return;
      has_terms =
          both(has_terms, step > 0 ? less(innermost->begin, innermost->end) : less(innermost->end, innermost->begin));
      if (innermost->body.size() != 1 || as<For>(innermost->body.front()) == nullptr) break;
      innermost = as<For>(innermost->body.front());
    }
    varying.merge(effects_of(stmt).writes);
    Block body;
    Block totals;
    for (Stmt& inner : innermost->body) {
      const std::vector<Term> terms = terms_to_isolate(inner, own, varying, maps, site);
      if (!terms.empty() && implies(site.premises, has_terms)) has_terms = boolean(true);
      for (const Term& term : terms) {
        const Expr sum = declare("acc", constant(term.inside->type, 0), inner.span, bracket.before);
        body.push_back({Store{sum, term.inside, Op::add}, inner.span});
        totals.push_back({Store{as<Store>(inner)->target, scaled(sum, term, has_terms), Op::add}, inner.span});
      }
      if (terms.empty()) body.push_back(std::move(inner));
    }
    innermost->body = std::move(body);
    bracket.after.insert(bracket.after.begin(), totals.begin(), totals.end());
  }

  /// None if the statement is not a sum of matrix products, or is a plain one already.
  [[nodiscard]] std::vector<Term> terms_to_isolate(const Stmt& stmt, const std::set<std::string>& own,
                                                   const std::set<std::string>& varying,
                                                   const std::set<std::string>& maps, const Site& site) const {
    const auto* store = as<Store>(stmt);
    if (store == nullptr || store->combine != Op::add || !store->target->args.empty()) return {};
    if (own.contains(store->target->name)) return {};
    std::vector<Term> terms;
    bool any_matrices = false;
    for (const Expr& term : terms_of(store->value)) {
      const std::optional<Term> parts = split(term, varying, maps, site);
      // Beside a matrix product, a sum of other products can be a contraction too.
      if ((!parts && factors_of(term).factors.size() < 2) || terms.size() == most_accumulators) return {};
      any_matrices = any_matrices || parts;
      terms.push_back(parts ? *parts : whole_term(term));
    }
    const bool plain = terms.size() == 1 && terms.front().outside.empty() && !terms.front().negated;
    return plain || !any_matrices ? std::vector<Term>() : terms;
  }

  std::map<std::string, Buffer> buffers_;
  Names names_;
  bool checked_ = false;  ///< The loop at hand is sure to run its one store, so that store's accesses are in bounds.
};

}  // namespace

Kernel promote_accumulators(Kernel kernel) {
  Promoter promoter(kernel);
  outermost_first(kernel.body, {premises_of(kernel)},
                  [&](Block& block, const Site& site) { promoter.run(block, site); });
  return kernel;
}

}  // namespace warploom
