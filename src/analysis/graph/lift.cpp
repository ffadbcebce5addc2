#include <algorithm>
#include <utility>

#include "analysis/graph/conditions.h"
#include "analysis/graph/contents.h"
#include "analysis/graph/ranges.h"
#include "analysis/loop_forms.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// Inlining can double an expression at each step.
constexpr int largest_formula = 2000;
constexpr std::size_t most_nodes = 48;
constexpr std::size_t most_stores = 32;
/// A range of a fixed length up to this slides with the outer index, as a filter's taps do. A longer one is a mask.
constexpr std::int64_t longest_window = 16;

/// `index < min(a, b)` as two conditions, each of which can bound a loop over tiles.
void add_bounds(const Expr& index, const Expr& bound, Op op, std::vector<Expr>& conditions) {
  for (const Linear::Term& term : linear_form(bound).terms) {
    if (term.factor->op != op || term.coefficient != 1) continue;
    const Expr rest = simplify(bound - term.factor);
    for (const Expr& part : term.factor->args) add_bounds(index, simplify(part + rest), op, conditions);
    return;
  }
  conditions.push_back(op == Op::min ? less(index, bound) : less_equal(bound, index));
}

/// Whether no two values of the index give the subscript one value, as in `64 * index + j` with `j` in `0..64`.
bool keeps_apart(const Expr& subscript, const Index& index, const std::vector<Index>& all) {
  const std::int64_t step = coefficient_of(linear_form(subscript), index.name);
  const Expr rest = simplify(subscript - variable(index.name) * step);
  if (step == 0 || mentions(rest, index.name)) return false;
  const Expr least = bound_over(rest, all, Extreme::least);
  const Expr greatest = bound_over(rest, all, Extreme::greatest);
  return least && greatest && as_integer(simplify(greatest - least)).value_or(std::abs(step)) < std::abs(step);
}

class Lifter {
 public:
  Lifter(const std::map<std::string, Buffer>& buffers, const Ranges& ranges) : buffers_(buffers), ranges_(ranges) {}

  std::optional<Graph> lift(const Block& statements, const std::set<std::string>& unneeded) {
    if (any_node(statements, is_seldom)) return std::nullopt;
    if (statements.size() == 1) rounds_ = loop_over_rounds(statements[0]);
    if (!run(statements)) return std::nullopt;
    for (const std::string& name : written_) {
      const Contents& contents = arrays_.at(name).contents;
      if (unneeded.contains(name)) continue;
      if (!are_disjoint(contents.stores, ranges_)) return std::nullopt;
      for (const Result& store : contents.stores) draft_.graph.results.push_back(in_groups(store));
    }
    if (rounds_ != nullptr && !points_stay_apart(draft_.graph, {written_.begin(), written_.end()})) return std::nullopt;
    return std::move(draft_.graph);
  }

 private:
  struct OpenLoop {
    Index index;
    LoopKind kind = LoopKind::map;
  };

  /// An array, and how many of the open loops and conditions lie outside its lifetime.
  struct Array {
    Contents contents;
    std::size_t loops = 0;
    std::size_t conditions = 0;
    std::size_t first_reduced = 0;  ///< A state's updates are not reduced over the loop that carries it.
  };

  /// An index that reads a node a group at a time becomes two, so that a tile may hold whole groups.
  ///
  ///   before: y[n] = z[n] * norm[n // 128]
  ///   after:  y[g * 128 + e] = z[g * 128 + e] * norm[g]
  Result in_groups(Result result) {
    Expr quotient;
    visit(result.value, [&](const Expr& part) {
      for (const Expr& subscript : is_node(draft_.graph, part) ? part->args : std::vector<Expr>()) {
        if (is_quotient(subscript) && subscript->args[0]->op == Op::variable) quotient = subscript;
      }
    });
    const std::int64_t size = quotient ? as_integer(quotient->args[1]).value_or(0) : 0;
    const auto index = std::ranges::find(result.indices, size > 1 ? quotient->args[0]->name : "", &Index::name);
    if (index == result.indices.end() || range_of(index->extent, ranges_).multiple % size != 0) return result;
    const Index group = new_index(draft_, "group", simplify(binary(Op::floor_div, index->extent, size), ranges_));
    const Index member = new_index(draft_, written_name(*index), constant(Type::i64, size));
    for (Expr* expr : {&result.target, &result.value, &result.where}) {
      *expr = rewrite(*expr, [&](const Expr& part) {
        if ((part->op == Op::floor_mod || part->op == Op::umod) && part->args == quotient->args)
          return variable(member.name);
        return part == quotient ? variable(group.name) : part;
      });
      *expr = substitute(*expr, {{index->name, variable(group.name) * size + variable(member.name)}});
    }
    *index = member;
    result.indices.insert(index, group);
    return result;
  }

  Array& array_named(const std::string& name) {
    if (!arrays_.contains(name)) {
      arrays_[name].contents.buffer = buffers_.at(name);
      written_.push_back(name);
    }
    return arrays_.at(name);
  }

  /// The loads in a let's value were read when it ran, so no later store reaches them.
  Expr value_of(const Expr& expr) {
    const Expr value = rewrite(expr, [&](const Expr& node) {
      if (node->op == Op::variable) return substitute(node, values_);
      return node->op == Op::load ? current(simplify(node)) : node;
    });
    understood_ = understood_ && cost_of(value) < largest_formula && draft_.graph.nodes.size() <= most_nodes;
    return understood_ ? assuming(simplify(value), conditions_) : constant(expr->type, 0);
  }

  Expr current(const Expr& element) {
    const auto array = arrays_.find(element->name);
    if (array == arrays_.end()) return element;
    const Expr value = read(draft_, array->second.contents, element, ranges_);
    understood_ = understood_ && value;
    return value ? value : element;
  }

  bool run(const Block& block) {
    return std::ranges::all_of(block, [&](const Stmt& stmt) { return run(stmt) && understood_; });
  }

  bool run(const Stmt& stmt) {
    if (const auto* decl = as<Decl>(stmt)) {
      arrays_[decl->buffer.name] = {{decl->buffer, true}, loops_.size(), conditions_.size(), loops_.size()};
      return true;
    }
    if (const auto* let = as<Let>(stmt)) {
      values_[let->name] = value_of(let->value);
      return true;
    }
    if (const auto* store = as<Store>(stmt)) return run_store(*store, stmt.span);
    if (const auto* branch = as<If>(stmt)) {
      const Expr test = value_of(branch->condition);
      return run_where(conjuncts(test), branch->then) && run_where(conjuncts(negation_of(test)), branch->otherwise);
    }
    const auto* loop = as<For>(stmt);
    return loop != nullptr ? run_loop(*loop) : as<Note>(stmt) != nullptr;
  }

  bool run_where(const std::vector<Expr>& conditions, const Block& block) {
    const std::size_t outer = conditions_.size();
    conditions_.insert(conditions_.end(), conditions.begin(), conditions.end());
    const bool followed = run(block);
    conditions_.resize(outer);
    return followed;
  }

  [[nodiscard]] bool varies(const Expr& expr) const {
    return has_load(expr) || may_fault(expr) || mentions(expr, draft_.indices);
  }

  /// Whether a range that varies is the same few or separate values each time, only moved.
  [[nodiscard]] bool slides(const Expr& begin, const Expr& length) const {
    const auto is_steep = [](const Linear::Term& term) { return std::abs(term.coefficient) > 1; };
    return !varies(length) && (as_integer(length).value_or(longest_window + 1) <= longest_window ||
                               std::ranges::any_of(linear_form(begin).terms, is_steep));
  }

  /// A range that is cut off at an axis's end gets the whole axis, as a mask would, and so shares its tiles with
  /// others.
  [[nodiscard]] Expr end_of_box(const Expr& end) const {
    for (const Expr& limit : end->op == Op::min ? end->args : std::vector<Expr>()) {
      if (!varies(limit)) return limit;
    }
    return bound_over(end, draft_.indices, Extreme::greatest);
  }

  bool run_loop(const For& loop) {
    const std::int64_t step = as_integer(loop.step).value_or(0);
    if (step == 0 || loop.level != Level::none || loop.index->type != Type::i64) return false;
    const Expr begin = value_of(loop.begin);
    const Expr end = value_of(loop.end);
    const Expr length = simplify(end - begin);
    Expr first = begin;
    Expr extent = step == 1 ? length : simplify(trip_count({loop.index, begin, end, loop.step}));
    const bool is_box = (!varies(begin) && !varies(end)) || slides(begin, length);
    if (!is_box) {
      first = bound_over(begin, draft_.indices, Extreme::least);
      const Expr last = end_of_box(end);
      if (step != 1 || !first || !last || !is_parallel(loop)) return false;
      if (range_of(first, ranges_).low >= 0) first = constant(Type::i64, 0);
      extent = simplify(last - first, ranges_);
    }
    loops_.push_back({new_index(draft_, loop.index->name, extent), loop.kind});
    const Expr index = values_[loop.index->name] = simplify(first + variable(loops_.back().index.name) * step);
    std::vector<Expr> domain;
    if (!is_box) {
      add_bounds(index, begin, Op::max, domain);
      add_bounds(index, end, Op::min, domain);
      std::erase_if(domain, [&](const Expr& bound) { return always_holds(bound); });
    }
    if (&loop == rounds_) draft_.graph.rounds = loops_.back().index;
    const bool followed = is_parallel(loop) || &loop == rounds_ ? run_where(domain, loop.body) : run_recurrence(loop);
    loops_.pop_back();
    values_.erase(loop.index->name);
    return followed;
  }

  [[nodiscard]] bool always_holds(const Expr& bound) const {
    const Expr least = bound_over(to_expr(*margin_in(bound), Type::i64), draft_.indices, Extreme::least);
    return least && as_integer(simplify(less(0, least), ranges_)) == 1;
  }

  /// A store to all that the loop touches of an array, with no value yet. Its target is absent if each iteration keeps
  /// to its own slice. Empty if iterations meet in some other way.
  std::optional<Result> state_in(const For& loop, const Buffer& array) {
    std::vector<Expr> accesses;
    visit_expressions(loop.body, [&](const Expr& node) {
      if (node->op == Op::load && node->name == array.name) accesses.push_back(node);
    });
    const std::set<std::string> inner = definitions_in(loop.body);
    Result state;
    std::vector<Expr> subscripts;
    for (std::size_t axis = 0; axis < array.shape.size(); ++axis) {
      const Expr& first = accesses[0]->args[axis];
      const bool is_common = std::ranges::all_of(accesses, [&](const Expr& own) { return own->args[axis] == first; });
      if (is_common && first == loop.index) return Result();
      // Whether this is a slice of its own is checked at the store.
      if (accesses.size() == 1 && mentions(first, loop.index->name)) return Result();
      if (is_common && !mentions_any(first, inner) && !mentions(first, loop.index->name) && !has_load(first)) {
        subscripts.push_back(value_of(first));
        continue;
      }
      state.indices.push_back(new_index(draft_, "element", array.shape[axis]));
      subscripts.push_back(variable(state.indices.back().name));
    }
    if (std::ranges::any_of(accesses, [&](const Expr& own) { return mentions(own, loop.index->name); }))
      return std::nullopt;
    state.target = load(array.name, array.type, std::move(subscripts));
    return state;
  }

  /// Each array that one iteration hands to the next becomes a node.
  bool run_recurrence(const For& loop) {
    if (!conditions_.empty() || std::exchange(has_recurrence_, true)) return false;
    const Index step = loops_.back().index;
    const std::set<std::string> inner = definitions_in(loop.body);
    std::vector<Result> states;
    for (const std::string& name : effects_of(loop.body).writes) {
      const bool is_array = buffers_.contains(name) ? buffers_.at(name).space != Space::faults : arrays_.contains(name);
      if (inner.contains(name) || !is_array) continue;
      Array& array = array_named(name);
      std::optional<Result> state = state_in(loop, array.contents.buffer);
      if (!state) return false;
      if (!state->target) continue;
      Node node = {.dims = state->indices, .over = {step}, .initial = current(state->target)};
      for (std::size_t at = loops_.size() - 1; at-- > 0;) {
        const Index& outer = loops_[at].index;
        node.dims.insert(node.dims.begin(), outer);
        if (mentions(state->target, outer.name)) state->indices.insert(state->indices.begin(), outer);
      }
      node.dims.push_back(step);
      state->value = load(new_node_name(draft_.graph), state->target->type, variables_of(node.dims));
      draft_.graph.nodes[state->value->name] = std::move(node);
      array.first_reduced = loops_.size();
      write(array.contents, *state, ranges_);
      states.push_back(std::move(*state));
    }
    if (!run(loop.body)) return false;
    for (const Result& state : states) draft_.graph.nodes.at(state.value->name).body = current(state.target);
    for (Result& state : states) {
      Array& array = arrays_.at(state.target->name);
      state.value = substitute(state.value, {{step.name, step.extent}});
      array.first_reduced = array.loops;
      write(array.contents, state, ranges_);
    }
    return true;
  }

  bool run_store(const Store& store, const SourceSpan& span) {
    std::vector<Expr> subscripts;
    for (const Expr& subscript : store.target->args) subscripts.push_back(value_of(subscript));
    Result result = {.target = with_args(store.target, subscripts), .value = value_of(store.value), .span = span};
    if (std::ranges::any_of(subscripts, has_load)) return false;
    Array& array = array_named(store.target->name);
    std::vector<Index> reduced;
    for (std::size_t at = array.loops; at < loops_.size(); ++at) {
      const Index& index = loops_[at].index;
      if (draft_.graph.rounds && index.name == draft_.graph.rounds->name) continue;
      if (!mentions(result.target, index.name)) {
        if (at >= array.first_reduced) reduced.push_back(index);
        continue;
      }
      // Several iterations of a reduction may update one element, as in `y[i % 4] += ...`.
      const auto is_own = [&](const Expr& subscript) { return keeps_apart(subscript, index, draft_.indices); };
      if (loops_[at].kind != LoopKind::map && std::ranges::none_of(subscripts, is_own)) return false;
      result.indices.push_back(index);
    }
    std::erase_if(reduced, [&](const Index& index) {
      if (as_integer(index.extent) != 1 || store.combine) return false;
      result.value = substitute(result.value, {{index.name, constant(Type::i64, 0)}});
      return std::ranges::none_of(conditions_, [&](const Expr& condition) { return mentions(condition, index.name); });
    });
    if (!store.combine && !reduced.empty()) return false;

    std::vector<Expr> on_terms;
    for (std::size_t at = array.conditions; at < conditions_.size(); ++at) {
      // A condition may be what makes a later one safe, so the terms keep all that follow one of theirs.
      if (!on_terms.empty() || mentions(conditions_[at], reduced)) {
        on_terms.push_back(conditions_[at]);
      } else {
        result.where = both(result.where, conditions_[at]);
      }
    }
    if (store.combine && !combine(*store.combine, reduced, on_terms, result)) return false;
    write(array.contents, std::move(result), ranges_);
    return array.contents.stores.size() <= most_stores;
  }

  /// Turns the term in `update` into the value that the element ends with.
  bool combine(Op op, const std::vector<Index>& reduced, const std::vector<Expr>& on_terms, Result& update) {
    const Expr identity = identity_of(op, update.value->type);
    if (!reduced.empty()) {
      const Expr term = select(all_of(on_terms), update.value, identity);
      // A node is computed throughout its box, where the program may have had no fault to report.
      if (may_fault(term) && on_terms.size() < conditions_.size()) return false;
      update.value = reduction_of(draft_, op, term, reduced);
    }
    const Expr before = assuming(current(update.target), conditions_);
    if (before != identity) update.value = binary(op, before, update.value);
    return true;
  }

  const std::map<std::string, Buffer>& buffers_;
  const Ranges& ranges_;
  GraphDraft draft_;
  std::map<std::string, Array> arrays_;
  std::vector<std::string> written_;  ///< The arrays from outside, in the order of their first stores.
  std::vector<OpenLoop> loops_;
  std::vector<Expr> conditions_;
  Substitution values_;  ///< Of lets and indices.
  const For* rounds_ = nullptr;
  bool has_recurrence_ = false;
  bool understood_ = true;
};

}  // namespace

std::optional<Graph> lift(const Block& statements, const std::map<std::string, Buffer>& buffers, const Ranges& ranges,
                          const std::set<std::string>& unneeded) {
  return Lifter(buffers, ranges).lift(statements, unneeded);
}

}  // namespace warploom
