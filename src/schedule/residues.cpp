#include "schedule/residues.h"

#include <algorithm>
#include <numeric>

#include "analysis/graph/masked.h"
#include "analysis/loop_forms.h"
#include "common/facts.h"
#include "ir/linear.h"
#include "ir/traverse.h"
#include "schedule/reordered.h"

namespace warploom {
namespace {

constexpr std::int64_t largest_modulus = 256;
constexpr std::int64_t fewest_channels = 8;
/// Of one residue's positions. Tiles that lie along a shorter row of the result are largely empty.
constexpr std::int64_t shortest_row = 24;
/// Each may double the number of nests.
constexpr std::size_t most_congruences = 3;

/// `(position + dilation * tap + offset) % modulus == 0`
struct Congruence {
  const For* position = nullptr;
  const For* tap = nullptr;  ///< Null if the sum's indices play no part.
  std::int64_t taps = 1;
  std::int64_t dilation = 0;
  std::int64_t offset = 0;
  std::int64_t modulus = 1;

  /// Taps that are so far apart serve the same positions.
  [[nodiscard]] std::int64_t period() const { return modulus / std::gcd(modulus, dilation); }
};

/// The residues `begin..end` of a tap, which each have `taps` values of it.
struct Residues {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::int64_t taps = 0;
};

/// Maps around one sum.
struct SumNest {
  std::vector<For> maps;  ///< Without their bodies, like `sums`.
  Block before;
  std::vector<For> sums;
  Block terms;
  Block after;
  std::vector<Expr> stored;  ///< The points for which these fail lie outside the nest as it was written.
  bool may_sum_outside = true;
};

bool is_zero_based(const For* loop) {
  return as_integer(loop->begin) == 0 && as_integer(loop->step) == 1 && !bounds_load(*loop) &&
         loop->level == Level::none && loop->index->type == Type::i64;
}

std::vector<For> headers_of(const std::vector<const For*>& loops) {
  std::vector<For> headers;
  headers.reserve(loops.size());
  for (const For* loop : loops) {
    headers.push_back({loop->index, loop->begin, loop->end, loop->step, {}, loop->kind});
    headers.back().reason = loop->reason;
  }
  return headers;
}

std::optional<SumNest> read_nest(const Stmt& stmt) {
  const std::vector<const For*> maps = perfect_nest(stmt);
  const auto is_loop = [](const Stmt& each) { return as<For>(each) != nullptr; };
  if (maps.empty() || std::ranges::count_if(maps.back()->body, is_loop) != 1) return std::nullopt;
  const Block& body = maps.back()->body;
  const auto sum = std::ranges::find_if(body, is_loop);
  const std::vector<const For*> sums = perfect_nest(*sum);
  const std::set<std::string> own = definitions_in(stmt);
  const auto is_box = [&](const For* loop) { return is_zero_based(loop) && !bounds_mention(*loop, own); };
  const auto is_map = [&](const For* loop) { return loop->kind == LoopKind::map && is_box(loop); };
  const auto is_sum = [&](const For* loop) { return loop->kind == LoopKind::reduction && is_box(loop); };
  const auto is_term = [&](const Stmt& each) {
    const auto* store = as<Store>(each);
    return store != nullptr && store->combine == Op::add && store->target->args.empty();
  };
  if (!std::ranges::all_of(maps, is_map) || !std::ranges::all_of(sums, is_sum) || sums.back()->body.empty() ||
      !std::ranges::all_of(sums.back()->body, is_term)) {
    return std::nullopt;
  }
  SumNest nest = {headers_of(maps), {body.begin(), sum}, headers_of(sums), sums.back()->body, {sum + 1, body.end()}};
  nest.may_sum_outside = std::ranges::includes(own, effects_of(nest.before).writes);
  return nest;
}

std::vector<Expr> guards_of(const Stmt& term) { return guards_of_term(as<Store>(term)->value); }

/// The factors and divisors of a term, and the condition around it if it has one.
std::vector<Expr> parts_of(const Stmt& term) {
  const Expr& value = as<Store>(term)->value;
  const bool is_masked = value->op == Op::select && value->args[2] == constant(value->type, 0);
  auto [parts, divisors, negated] = factors_of(is_masked ? value->args[1] : value);
  parts.insert(parts.end(), divisors.begin(), divisors.end());
  if (is_masked) parts.push_back(value->args[0]);
  return parts;
}

/// `0 <= 2 * m - 2 * t` becomes `0 <= m - t`, which is then seen to be the bound of a subscript.
Expr in_lowest_terms(const Expr& node) {
  if ((node->op != Op::less && node->op != Op::less_equal) || node->args[0]->type != Type::i64) return node;
  Linear margin = linear_form(node->args[1] - node->args[0] - (node->op == Op::less ? 1 : 0));
  std::int64_t divisor = 0;
  for (const Linear::Term& term : margin.terms) divisor = std::gcd(divisor, term.coefficient);
  if (divisor < 2 || has_load(node)) return node;
  for (Linear::Term& term : margin.terms) term.coefficient /= divisor;
  margin.constant = *apply_to_integers(Op::floor_div, Type::i64, margin.constant, divisor);
  return less_equal(0, to_expr(margin, Type::i64));
}

Block inside(const std::vector<For>& loops, Block body, const SourceSpan& span) {
  for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
    For copy = *loop;
    copy.body = std::move(body);
    body = {{std::move(copy), span}};
  }
  return body;
}

class Splitter {
 public:
  Splitter(const Kernel& kernel, const Target& target, const Integers& values)
      : names_(kernel),
        buffers_(buffers_of(kernel)),
        is_gpu_(is_gpu(target)),
        values_(values),
        ranges_(stated_ranges(kernel)) {}

  Block run(Block block) {
    Block result;
    for (Stmt& stmt : block) {
      if (std::optional<Block> nests = split(stmt)) {
        append(result, std::move(*nests));
        continue;
      }
      const auto* loop = as<For>(stmt);
      if (loop == nullptr || (loop->kind == LoopKind::sequential && !has_binding(stmt))) {
        for (Block* inner : blocks_of(stmt)) *inner = run(std::move(*inner));
      }
      result.push_back(std::move(stmt));
    }
    return result;
  }

  /// What the new nests assume of the sizes.
  Block& checks() { return checks_; }

 private:
  void assume_of_sizes(const Expr& condition) {
    if (as_integer(simplify(condition, ranges_)) != 1) checks_.push_back(assumption(condition));
  }

  std::optional<Congruence> read_congruence(const Expr& guard, const SumNest& nest) {
    const Expr& left = guard->op == Op::equal ? guard->args[0] : guard;
    if (guard->op != Op::equal || (left->op != Op::floor_mod && left->op != Op::umod)) return std::nullopt;
    Congruence found = {.modulus = as_integer(left->args[1]).value_or(0)};
    const std::int64_t remainder = as_integer(guard->args[1]).value_or(-1);
    if (found.modulus < 2 || found.modulus > largest_modulus || remainder < 0 || remainder >= found.modulus ||
        left->type != Type::i64) {
      return std::nullopt;
    }
    Linear rest = linear_form(left->args[0] - remainder);
    const auto take = [&](const std::vector<For>& loops, const For*& taken) {
      const auto term = std::ranges::find_if(rest.terms, [&](const Linear::Term& each) {
        return std::ranges::count(loops, each.factor, &For::index) > 0;
      });
      if (term == rest.terms.end()) return std::int64_t{0};
      taken = &*std::ranges::find(loops, term->factor, &For::index);
      const std::int64_t coefficient = term->coefficient;
      rest.terms.erase(term);
      return coefficient;
    };
    const std::int64_t sign = take(nest.maps, found.position);
    if (std::abs(sign) != 1) return std::nullopt;
    found.dilation = sign * take(nest.sums, found.tap);
    const Expr offset = to_expr(rest, Type::i64);
    const Expr taps = found.tap != nullptr ? found.tap->end : constant(Type::i64, 1);
    const Expr has_room = less_equal(std::max<std::int64_t>(std::abs(found.dilation), 1), found.position->end);
    const std::int64_t shift = evaluate(offset, values_).value_or(small_limit);
    found.taps = evaluate(taps, values_).value_or(0);
    if (std::abs(shift) >= small_limit || std::abs(found.dilation) > largest_modulus || found.taps < 1 ||
        found.taps >= small_limit || evaluate(has_room, values_) != 1) {
      return std::nullopt;
    }
    found.offset = sign * shift;
    for (const Expr& condition : {equal(offset, shift), equal(taps, found.taps), has_room}) assume_of_sizes(condition);
    return found;
  }

  std::vector<Congruence> congruences_of(const SumNest& nest) {
    std::vector<Congruence> all;
    for (const Expr& guard : guards_of(nest.terms[0])) {
      const auto has_guard = [&](const Stmt& term) { return std::ranges::count(guards_of(term), guard) > 0; };
      const auto found = std::ranges::all_of(nest.terms, has_guard) ? read_congruence(guard, nest) : std::nullopt;
      const auto meets = [&](const Congruence& other) {
        return other.position == found->position || (other.tap != nullptr && other.tap == found->tap);
      };
      if (found && all.size() < most_congruences && std::ranges::none_of(all, meets)) all.push_back(*found);
    }
    return all;
  }

  /// The part of the nest whose taps have these residues.
  SumNest part_of(SumNest nest, const Congruence& rule, const Residues& residues, const std::string& name) {
    const Expr& position = rule.position->index;
    const std::int64_t count = residues.end - residues.begin;
    const Expr residue = count == 1 ? constant(Type::i64, 0) : variable(name);
    const std::int64_t spread = -rule.dilation * (count - 1);
    // The last of the residues' positions in the first period is the first that is not negative.
    const std::int64_t last = -rule.dilation * residues.begin - rule.offset + std::max<std::int64_t>(spread, 0);
    const std::int64_t highest = *apply_to_integers(Op::floor_mod, Type::i64, last, rule.modulus);
    const std::int64_t lowest = highest - std::abs(spread);
    const Expr place = position * rule.modulus - residue * rule.dilation + (spread > 0 ? lowest : highest);
    const Expr& extent = rule.position->end;

    Substitution values = {{position->name, place}};
    auto map = std::ranges::find(nest.maps, position, &For::index);
    map->end = simplify(binary(Op::floor_div, extent + (rule.modulus - 1 - lowest), rule.modulus), ranges_);
    const bool overruns =
        lowest < 0 ||
        (count > 1 && as_integer(simplify(less((map->end - 1) * rule.modulus + highest, extent), ranges_)) != 1);
    if (count > 1) {
      For loop = *map;
      loop.index = residue;
      loop.end = constant(Type::i64, count);
      nest.maps.insert(map + 1, std::move(loop));
    }
    if (rule.tap != nullptr) {
      const auto sum = std::ranges::find(nest.sums, rule.tap->index, &For::index);
      sum->end = constant(Type::i64, residues.taps);
      const Expr tap = residues.taps == 1 ? constant(Type::i64, 0) : sum->index;
      values[sum->index->name] = tap * rule.period() + residue + residues.begin;
      if (residues.taps == 1) nest.sums.erase(sum);
    }
    // What is read before the sum for a point outside is never used, but must lie inside its array.
    nest.before =
        substitute(nest.before, {{position->name, overruns ? minimum(maximum(place, 0), extent - 1) : place}});
    nest.after = substitute(nest.after, {{position->name, place}});
    nest.terms = substitute(nest.terms, values);
    if (overruns) nest.stored.insert(nest.stored.end(), {less_equal(0, place), less(place, extent)});
    return nest;
  }

  /// Whether each factor is read at some point inside, wherever it is read outside. So it is if it has only one of
  /// the two indices that decide that.
  static bool has_separate_factors(const SumNest& nest) {
    const auto decides = [&](const Expr& factor, const Expr& bound) {
      const auto is_in_both = [&](const For& map) {
        return mentions(bound, map.index->name) && mentions(factor, map.index->name);
      };
      return std::ranges::count_if(nest.maps, is_in_both) > 1;
    };
    return std::ranges::all_of(nest.terms, [&](const Stmt& term) {
      return std::ranges::none_of(parts_of(term), [&](const Expr& factor) {
        return std::ranges::any_of(nest.stored, [&](const Expr& bound) { return decides(factor, bound); });
      });
    });
  }

  [[nodiscard]] Block written(SumNest nest, const SourceSpan& span) const {
    Ranges ranges = ranges_;
    for (const std::vector<For>* loops : {&nest.maps, &nest.sums}) {
      for (const For& loop : *loops) ranges[loop.index->name] = range_of(loop, ranges);
    }
    const auto tidy = [&](const Expr& expr) { return simplify(expr, ranges); };
    nest.terms = map_expressions(nest.terms, [&](const Expr& expr) { return rewrite(tidy(expr), in_lowest_terms); });
    const Expr stored = tidy(all_of(nest.stored));
    const auto if_stored = [&](Block block) {
      return as_integer(stored) == 1 ? block : Block{{If{stored, std::move(block)}, span}};
    };
    const bool sums_outside = nest.may_sum_outside && has_separate_factors(nest);
    Block body = map_expressions(std::move(nest.before), tidy);
    append(body, inside(nest.sums, std::move(nest.terms), span));
    Block after = map_expressions(std::move(nest.after), tidy);
    append(body, sums_outside ? if_stored(std::move(after)) : std::move(after));
    return inside(nest.maps, sums_outside ? std::move(body) : if_stored(std::move(body)), span);
  }

  /// Holds at the positions that some tap serves.
  static Expr has_terms(const Congruence& rule) {
    const auto divides = [&](std::int64_t shift, std::int64_t modulus) {
      return equal(binary(Op::floor_mod, rule.position->index + (rule.offset + shift), modulus), 0);
    };
    if (rule.taps >= rule.period()) return simplify(divides(0, rule.modulus / rule.period()));
    Expr any = boolean(false);
    for (std::int64_t tap = 0; tap < rule.taps; ++tap)
      any = binary(Op::logical_or, any, divides(rule.dilation * tap, rule.modulus));
    return any;
  }

  /// The longest of the loops that pass the test; null if none is long enough to fill a vector.
  [[nodiscard]] const For* longest(const std::vector<For>& loops, const std::function<bool(const For&)>& test) const {
    const auto length = [&](const For& loop) { return test(loop) ? estimate(loop.end, values_) : 0; };
    const auto found = std::ranges::max_element(loops, {}, length);
    return length(*found) >= fewest_channels ? &*found : nullptr;
  }

  /// The arrays of a matrix product that are contiguous along an index that is split.
  std::vector<Reordered> copies_for(const Stmt& stmt, const SumNest& nest, const std::vector<Congruence>& rules) {
    std::set<std::string> split;
    for (const Congruence& rule : rules) {
      split.insert(rule.position->index->name);
      if (rule.tap != nullptr) split.insert(rule.tap->index->name);
    }
    const std::vector<Expr> factors = parts_of(nest.terms[0]);
    const For* channel = longest(nest.sums, [&](const For& loop) { return !split.contains(loop.index->name); });
    const For* column = longest(nest.maps, [&](const For& loop) {
      return std::ranges::any_of(factors, [&](const Expr& factor) {
        return mentions(factor, loop.index->name) && !mentions(factor, rules[0].position->index->name);
      });
    });
    std::vector<Reordered> copies;
    if (channel == nullptr) return copies;
    const Effects effects = effects_of(stmt);
    const auto add = [&](const Expr& element, const For& wanted) {
      const auto is_same = [&](const Reordered& other) { return other.array.name == element->name; };
      if (std::ranges::any_of(copies, is_same)) return;
      if (auto copy = reordered_for(element, buffers_.at(element->name), split, wanted.index->name, names_))
        copies.push_back(std::move(*copy));
    };
    visit_expressions(nest.terms, [&](const Expr& node) {
      if (node->op == Op::load && !effects.writes.contains(node->name)) add(node, *channel);
    });
    for (const Stmt& each : nest.after) {
      const auto* store = as<Store>(each);
      if (store != nullptr && column != nullptr && !effects.reads.contains(store->target->name) &&
          overwrites(stmt, buffers_.at(store->target->name))) {
        add(store->target, *column);
      }
    }
    return copies;
  }

  Block with_copies(Block nests, const Stmt& stmt, const std::vector<Reordered>& copies) {
    Block before;
    Block after;
    for (const Reordered& each : copies) {
      if (estimate(span_of(each.copy), values_) < small_limit) checks_.push_back(check_small(each.copy));
      nests = through_copy(nests, each);
      before.push_back({Decl{each.copy}, stmt.span});
      const bool is_result = effects_of(stmt).writes.contains(each.array.name);
      (is_result ? after : before).push_back(transfer(each, is_result, names_, stmt.span));
    }
    append(before, std::move(nests));
    append(before, std::move(after));
    return before;
  }

  std::optional<Block> split(const Stmt& stmt) {
    const std::optional<SumNest> nest = read_nest(stmt);
    const std::vector<Congruence> rules = nest ? congruences_of(*nest) : std::vector<Congruence>();
    if (rules.empty()) return std::nullopt;
    std::vector<SumNest> parts = {*nest};
    Expr is_served = boolean(true);
    for (const Congruence& rule : rules) {
      const std::string name = names_.fresh(rule.position->index->name + "_residue");
      const std::int64_t fewer = rule.taps / rule.period();
      const std::int64_t longer = rule.taps % rule.period();
      std::vector<SumNest> finer;
      for (const SumNest& part : parts) {
        if (longer > 0) finer.push_back(part_of(part, rule, {0, longer, fewer + 1}, name));
        if (fewer > 0) finer.push_back(part_of(part, rule, {longer, rule.period(), fewer}, name));
      }
      parts = std::move(finer);
      is_served = both(is_served, has_terms(rule));
    }
    Block nests;
    for (SumNest& part : parts) append(nests, written(std::move(part), stmt.span));
    if (as_integer(is_served) != 1) {
      Block rest = nest->before;
      append(rest, nest->after);
      append(nests,
             inside(nest->maps, {{If{unary(Op::logical_not, is_served), std::move(rest)}, stmt.span}}, stmt.span));
    }
    const auto is_short = [&](const Congruence& rule) {
      return estimate(rule.position->end, values_) < shortest_row * rule.modulus;
    };
    const bool may_gain = is_gpu_ && (nests.size() > 1 || std::ranges::any_of(rules, is_short));
    return may_gain ? with_copies(std::move(nests), stmt, copies_for(stmt, *nest, rules)) : nests;
  }

  Names names_;
  std::map<std::string, Buffer> buffers_;
  bool is_gpu_ = false;
  const Integers& values_;
  Ranges ranges_;
  Block checks_;
};

}  // namespace

Kernel split_residues(Kernel stated, const Target& target, const Integers& values) {
  const auto is_remainder = [](const Expr& node) { return node->op == Op::floor_mod || node->op == Op::umod; };
  const auto has_remainder = [&](const Stmt& stmt) {
    return as<Store>(stmt) != nullptr && contains(as<Store>(stmt)->value, is_remainder);
  };
  if (!any_statement(stated.body, has_remainder)) return stated;
  Splitter splitter(stated, target, values);
  Block body = splitter.run(std::move(stated.body));
  const auto rest = std::ranges::find_if(body, [](const Stmt& stmt) { return as<Check>(stmt) == nullptr; });
  body.insert(rest, splitter.checks().begin(), splitter.checks().end());
  stated.body = std::move(body);
  return stated;
}

}  // namespace warploom
