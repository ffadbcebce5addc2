#include <algorithm>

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

  /// A term of a sum, as `outside * sum(inside)`.
  struct Term {
    Factors outside;
    Expr inside;
  };

  [[nodiscard]] std::optional<Term> split(const Expr& term, const std::set<std::string>& varying,
                                          const Site& site) const {
    const auto stays = [&](const Expr& factor) { return mentions_any(factor, varying) || !safe_anyway(factor, site); };
    const Factors all = factors_of(term);
    Term parts{.outside = {.negated = all.negated}};
    std::vector<Expr> inside;
    for (const Expr& factor : all.factors) (stays(factor) ? inside : parts.outside.factors).push_back(factor);
    if (inside.size() < 2) return std::nullopt;
    parts.inside = product_of(inside, term->type);
    for (const Expr& divisor : all.divisors) {
      if (stays(divisor)) {
        parts.inside = binary(Op::div, parts.inside, divisor);
      } else {
        parts.outside.divisors.push_back(divisor);
      }
    }
    return parts;
  }

  static Expr scaled(Expr sum, const Factors& by) {
    if (!by.factors.empty()) sum = product_of(by.factors, sum->type) * sum;
    for (const Expr& divisor : by.divisors) sum = binary(Op::div, sum, divisor);
    return by.negated ? unary(Op::negate, sum) : sum;
  }

  /// Gives each product in a sum its own accumulator, and takes out the factors that are constant over the sum.
  void isolate_products(Stmt& stmt, const Site& site, Bracket& bracket) {
    std::set<std::string> maps;
    for (const For* loop : site.loops) {
      if (loop->kind == LoopKind::map) maps.insert(loop->index->name);
    }
    For* innermost = as<For>(stmt);
    while (true) {
      // A ragged sum is no matrix product, and an empty one must stay 0 whatever its factors are.
      if (bounds_load(*innermost) || bounds_mention(*innermost, maps)) return;
      if (innermost->body.size() != 1 || as<For>(innermost->body.front()) == nullptr) break;
      innermost = as<For>(innermost->body.front());
    }
    std::set<std::string> varying = definitions_in(stmt);
    const std::set<std::string> own = varying;
    varying.merge(effects_of(stmt).writes);
    Block body;
    Block totals;
    for (Stmt& inner : innermost->body) {
      const std::vector<Term> terms = terms_to_isolate(inner, own, varying, site);
      for (const Term& term : terms) {
        const Expr sum = declare("acc", constant(term.inside->type, 0), inner.span, bracket.before);
        body.push_back({Store{sum, term.inside, Op::add}, inner.span});
        totals.push_back({Store{as<Store>(inner)->target, scaled(sum, term.outside), Op::add}, inner.span});
      }
      if (terms.empty()) body.push_back(std::move(inner));
    }
    innermost->body = std::move(body);
    bracket.after.insert(bracket.after.begin(), totals.begin(), totals.end());
  }

  /// None if the statement is not a sum of products, or is a plain one already.
  [[nodiscard]] std::vector<Term> terms_to_isolate(const Stmt& stmt, const std::set<std::string>& own,
                                                   const std::set<std::string>& varying, const Site& site) const {
    const auto* store = as<Store>(stmt);
    if (store == nullptr || store->combine != Op::add || !store->target->args.empty()) return {};
    if (own.contains(store->target->name)) return {};
    std::vector<Term> terms;
    for (const Expr& term : terms_of(store->value)) {
      const std::optional<Term> parts = split(term, varying, site);
      if (!parts || terms.size() == most_accumulators) return {};
      terms.push_back(*parts);
    }
    const Factors& outside = terms.front().outside;
    const bool plain = terms.size() == 1 && outside.factors.empty() && outside.divisors.empty() && !outside.negated;
    return plain ? std::vector<Term>() : terms;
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
