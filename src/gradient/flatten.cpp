#include "gradient/flatten.h"

#include <algorithm>
#include <utility>

#include "analysis/graph/nodes.h"
#include "analysis/integer_sets.h"
#include "analysis/loop_forms.h"
#include "gradient/ranges.h"

namespace warploom::gradient {
namespace {

/// `index < min(a, b)` as two guards, each of which can bound a loop.
void add_limits(const Expr& index, const Expr& bound, Op op, Guard::Kind kind, Guards& guards) {
  if (bound->op == op && kind == Guard::Kind::range) {
    for (const Expr& part : bound->args) add_limits(index, part, op, kind, guards);
    return;
  }
  guards.push_back({op == Op::min ? less(index, bound) : less_equal(bound, index), kind});
}

Expr trips_of(const Expr& begin, const Expr& end, const Expr& step) {
  if (as_integer(step)) return cast(Type::i64, trip_count({begin, begin, end, step}));
  const Expr distance = select(less(0, step), end - begin, begin - end);
  const Expr stride = unary(Op::abs, step);
  return binary(Op::floor_div, distance + stride - 1, stride);
}

/// The derivative of a product by one term is that of the terms before it and after it, which a loop in order gives
/// with no division.
bool multiplies_floats(const For& loop) {
  const NameSet own = definitions_in(loop.body);
  return loop.kind == LoopKind::reduction && any_statement(loop.body, [&](const Stmt& stmt) {
           const auto* store = as<Store>(stmt);
           return store != nullptr && store->combine == Op::mul && is_float(store->value->type) &&
                  !own.contains(store->target->name);
         });
}

class Flattener {
 public:
  /// `in_order` names the parallel loops that must stay loops. If it grows, the result is of no use.
  Flattener(Symbols& symbols, NameSet& in_order) : symbols_(symbols), in_order_(in_order) {}

  Flattened run(const Block& body) {
    Step whole;
    written_ = effects_of(body).writes;
    add_block(body, whole);
    return {std::move(whole.body), std::move(outer_guards_), std::move(owned_)};
  }

 private:
  [[nodiscard]] Expr value_of(const Expr& expr) const {
    return simplify(rewrite(expr, [&](const Expr& part) {
      if (part->op == Op::variable) return substitute(part, values_);
      const auto outer = part->op == Op::load ? outer_indices_.find(part->name) : outer_indices_.end();
      if (outer == outer_indices_.end()) return part;
      std::vector<Expr> subscripts = variables_of(outer->second);
      subscripts.insert(subscripts.end(), part->args.begin(), part->args.end());
      return load(part->name, part->type, std::move(subscripts));
    }));
  }

  void keep_in_order(const Expr& bounds) {
    for (const Index& index : indices_in(bounds, open_)) in_order_.insert(index.name);
  }

  /// Gives the array an axis for each open index.
  void declare(const std::string& name, Step& around) {
    // Segments from data share one axis, so a copy of it for each would be nearly empty.
    for (const Expr& bounds : segments_) keep_in_order(bounds);
    Buffer& array = symbols_.arrays.at(name);
    array.space = Space::registers;
    array.strides.clear();
    std::vector<std::string>& written = symbols_.axis_names[name];
    written.resize(array.shape.size());
    for (auto index = open_.rbegin(); index != open_.rend(); ++index) {
      const bool is_size = index->extent->op == Op::variable || as_integer(index->extent) >= 0;
      const bool is_natural = is_size && implies(symbols_.premises, less_equal(0, index->extent));
      array.shape.insert(array.shape.begin(), is_natural ? index->extent : maximum(index->extent, 0));
      written.insert(written.begin(), index->name);
    }
    outer_indices_[name] = open_;
    outer_guards_[name] = guards_.size();
    around.locals.insert(name);
  }

  /// An element that holds the value as it is now.
  Expr held(const std::string& stem, const Expr& value, const SourceSpan& span, Step& around) {
    const std::string name = symbols_.new_array(stem, value->type, {});
    declare(name, around);
    Expr element = load(name, value->type, variables_of(open_));
    around.body.push_back({Step::Kind::update, open_, guards_, element, value, std::nullopt, span});
    return element;
  }

  /// For a condition or a bound, which is evaluated once though the statement may change what it reads.
  Expr settled(const Expr& expr, const Stmt& stmt, Step& around) {
    const Expr value = value_of(expr);
    return mentions_any(value, effects_of(stmt).writes) ? held("held", value, stmt.span, around) : value;
  }

  /// A read at a place that is data may fault, and then nothing inside the loop could be worked out again. So it is
  /// made once, for all the loops of a block that have it in their bounds.
  Expr settled_bound(const Expr& bound, const Stmt& stmt, Step& around) {
    return rewrite(settled(bound, stmt, around), [&](const Expr& part) {
      if (part->op != Op::load || !std::ranges::any_of(part->args, has_load) || mentions_any(part, written_))
        return part;
      const auto known = std::ranges::find(gathered_, part, &std::pair<Expr, Expr>::first);
      if (known != gathered_.end()) return known->second;
      return gathered_.emplace_back(part, held("bound", part, stmt.span, around)).second;
    });
  }

  void add_block(const Block& block, Step& around) {
    const std::size_t gathered = gathered_.size();
    for (const Stmt& stmt : block) {
      if (const auto* decl = as<Decl>(stmt)) {
        if (!symbols_.is_uniform(bundle(decl->buffer.shape)))
          throw Error(stmt.span, "a gradient needs this array's shape to depend only on sizes");
        declare(decl->buffer.name, around);
      } else if (const auto* let = as<Let>(stmt)) {
        values_[let->name] = held(let->name, value_of(let->value), stmt.span, around);
      } else if (const auto* store = as<Store>(stmt)) {
        add_store(*store, stmt.span, around);
      } else if (const auto* branch = as<If>(stmt)) {
        const Expr test = settled(branch->condition, stmt, around);
        add_block_where(test, branch->then, around);
        add_block_where(negation_of(test), branch->otherwise, around);
      } else if (as<For>(stmt) != nullptr) {
        add_loop(stmt, around);
      } else if (as<Note>(stmt) == nullptr) {
        throw Error(stmt.span, "this statement has no gradient", "differentiate the kernel as it was written");
      }
    }
    gathered_.resize(gathered);
  }

  void add_block_where(const Expr& test, const Block& block, Step& around) {
    const std::size_t outer = guards_.size();
    add_guards(guards_, test, Guard::Kind::condition);
    add_block(block, around);
    guards_.resize(outer);
  }

  void add_store(const Store& store, const SourceSpan& span, Step& around) {
    Step step = {Step::Kind::update,    open_,         guards_, value_of(store.target),
                 value_of(store.value), store.combine, span};
    if (store.combine == Op::add) {
      const Masked masked = unmasked(assuming(step.value, {}), constant(step.value->type, 0));
      add_guards(step.guards, all_of(masked.conditions), Guard::Kind::condition);
      step.value = masked.term;
    }
    around.body.push_back(std::move(step));
  }

  /// A bound that depends only on sizes, or an absent one.
  [[nodiscard]] Expr uniform_bound(const Expr& expr, Extreme extreme) const {
    std::vector<Index> all = counters_;
    all.insert(all.end(), open_.begin(), open_.end());
    for (const Expr& limit : expr->op == Op::min && extreme == Extreme::greatest ? expr->args : std::vector<Expr>()) {
      if (symbols_.is_uniform(limit)) return limit;
    }
    const Expr plain = rewrite(expr, [&](const Expr& part) {
      const bool is_remainder = part->op == Op::floor_mod && is_integer(part->type) && !as_integer(part->args[1]) &&
                                symbols_.is_uniform(part->args[1]) &&
                                implies(symbols_.premises, less_equal(0, part->args[1]));
      if (!is_remainder) return part;
      return cast(part->type,
                  variable(all.emplace_back(symbols_.new_index("remainder", maximum(part->args[1], 1))).name));
    });
    const Expr bound = bound_over(plain, all, extreme);
    return bound && symbols_.is_uniform(bound) ? simplify(bound) : Expr();
  }

  struct Box {
    Expr extent;  ///< Absent if none is known.
    Expr value;   ///< Of the loop's index.
    Guards guards;
  };

  [[nodiscard]] Box box_around(const For& loop, Expr begin, Expr end, const Expr& step) const {
    const Expr index = variable(loop.index->name);
    const Expr trips = trips_of(begin, end, step);
    if (symbols_.is_uniform(trips)) return {trips, begin + index * step};
    if (as_integer(step) == -1) begin = simplify(std::exchange(end, simplify(begin + 1)) + 1);
    if (as_integer(step) != 1 && as_integer(step) != -1)
      return {
          uniform_bound(trips, Extreme::greatest), begin + index * step, {{less(index, trips), Guard::Kind::range}}};

    const Expr zero = constant(Type::i64, 0);
    const Expr least = uniform_bound(begin, Extreme::least);
    const Expr greatest = uniform_bound(end, Extreme::greatest);
    const Expr axis = least && greatest ? Expr() : axis_walked_by(loop, symbols_);
    if (!axis && !(least && greatest)) return {};
    const Expr first = !least || implies(symbols_.premises, less_equal(0, least)) ? zero : least;
    Box box = {simplify((greatest ? greatest : axis) - first), simplify(first + index)};
    const auto kind_of = [&](const Expr& known) { return known ? Guard::Kind::range : Guard::Kind::exact_range; };
    if (begin != first) add_limits(box.value, begin, Op::max, kind_of(least), box.guards);
    if (end != greatest) add_limits(box.value, end, Op::min, kind_of(greatest), box.guards);
    return box;
  }

  /// The rows' body, which reads its segment's bounds from arrays with an element for each row. Unlike a read at the
  /// owner, that cannot fault.
  Block with_bounds_by_row(const For& rows, const Index& row, const Expr& is_inside, const SourceSpan& span,
                           Step& around) {
    Block body = rows.body;
    for (const Expr& bound : {unwidened(rows.begin), unwidened(rows.end)}) {
      if (!has_load(bound) || !any_node(body, [&](const Expr& part) { return part == bound; })) continue;
      const Expr element = load(symbols_.new_array("bound", bound->type, {row.extent}), bound->type, {rows.index});
      const Expr value = select(is_inside, value_of(bound), constant(bound->type, 0));
      around.body.push_back({Step::Kind::define, {row}, {}, with_args(element, {variable(row.name)}), value, {}, span});
      for (Stmt& stmt : body)
        rewrite_expressions(stmt, [&](const Expr& part) { return part == bound ? element : part; });
    }
    return body;
  }

  /// Turns a loop over segments, around one over their rows, into one over all rows. Says whether it could.
  bool add_owned_rows(const Stmt& stmt, Step& around) {
    const bool is_outermost = open_.empty() && guards_.empty() && loops_in_order_ == 0;
    const std::optional<For> rows = is_outermost ? rows_replaced_by(stmt, symbols_) : std::nullopt;
    const Expr extent = rows ? axis_walked_by(*rows, symbols_) : Expr();
    if (!extent || in_order_.contains(rows->index->name)) return false;
    // The test for an overlap runs before all else.
    if (!scattered_sums(stmt).empty() &&
        mentions_any(bundle({value_of(rows->begin), value_of(rows->end)}), writes_of(around.body)))
      return false;
    const For& loop = *as<For>(stmt);
    const Index segment = {loop.index->name, cast(Type::i64, loop.end)};
    const Index row = {rows->index->name, extent};
    const Expr at = variable(row.name);
    Segments segments = {"", segment, cast(Type::i64, value_of(rows->begin)), cast(Type::i64, value_of(rows->end)),
                         stmt.span};
    // Loops over the same ranges share their owners, so that one's test says nothing new in the other's gradient.
    const auto is_same = [&](const Segments& known) {
      const Expr bounds = substitute(bundle({known.begin, known.end}), {{known.segment.name, loop.index}});
      return bounds == bundle({segments.begin, segments.end}) && known.segment.extent == segment.extent &&
             symbols_.arrays.at(known.owner).shape[0] == extent && !mentions_any(bounds, writes_of(around.body));
    };
    const auto known = std::ranges::find_if(owned_, is_same);
    const bool is_new = known == owned_.end();
    segments.owner = is_new ? symbols_.new_array("owner", Type::i32, {extent}) : known->owner;
    const Expr owner = load(segments.owner, Type::i32, {at});
    if (is_new) {
      const Guards within = {{less_equal(segments.begin, at), Guard::Kind::exact_range},
                             {less(at, segments.end), Guard::Kind::exact_range}};
      around.body.push_back(
          {Step::Kind::define, {row, segment}, within, owner, cast(Type::i32, loop.index), Op::max, stmt.span});
      owned_.push_back(segments);
    }
    if (Segments& own = is_new ? owned_.back() : *known; !own.is_checked && !scattered_sums(stmt).empty()) {
      own.is_checked = true;
      symbols_.reports.push_back(overlap_report(own, symbols_));
    }
    values_[segment.name] = owner;
    const Block body = with_bounds_by_row(*rows, row, is_owned(segments.owner, at), stmt.span, around);
    open_ = {row};
    guards_ = {{is_owned(segments.owner, at)}};
    is_in_owned_rows_ = true;
    add_block(body, around);
    is_in_owned_rows_ = false;
    open_.clear();
    guards_.clear();
    return true;
  }

  void add_loop(const Stmt& stmt, Step& around) {
    const For& loop = *as<For>(stmt);
    if (loop.kind == LoopKind::sequential && !writes_floats(stmt)) {
      const Block verbatim = map_expressions({stmt}, [&](const Expr& expr) { return value_of(expr); });
      around.body.push_back(
          {.kind = Step::Kind::verbatim, .indices = open_, .guards = guards_, .span = stmt.span, .verbatim = verbatim});
      return;
    }
    if (add_owned_rows(stmt, around)) return;
    const Expr begin = cast(Type::i64, settled_bound(loop.begin, stmt, around));
    const Expr end = cast(Type::i64, settled_bound(loop.end, stmt, around));
    const Expr step = cast(Type::i64, settled(loop.step, stmt, around));
    const std::string& name = loop.index->name;
    const Box box = box_around(loop, begin, end, step);
    if (is_parallel(loop) && box.extent && !in_order_.contains(name) && !multiplies_floats(loop)) {
      const std::size_t guards = guards_.size();
      const std::size_t segments = segments_.size();
      open_.push_back({name, box.extent});
      values_[name] = box.value;
      guards_.insert(guards_.end(), box.guards.begin(), box.guards.end());
      const bool is_window = std::ranges::none_of(box.guards, &Guard::is_exact) && !are_offsets(begin, end);
      if (has_load(begin) && has_load(end) && !box.guards.empty() && !is_in_owned_rows_ && !is_window)
        segments_.push_back(bundle({begin, end}));
      add_block(loop.body, around);
      open_.pop_back();
      guards_.resize(guards);
      segments_.resize(segments);
      return;
    }
    Expr trips = trips_of(begin, end, step);
    if (has_load(trips)) trips = select(test_of(guards_), trips, constant(Type::i64, 0));
    keep_in_order(trips);
    const Expr most =
        uniform_bound(trips_of(value_of(loop.begin), value_of(loop.end), value_of(loop.step)), Extreme::greatest);
    // The bound stays evident in the derived text, which may be differentiated again.
    if (most && has_load(trips)) trips = binary(Op::min, trips, most);
    Step ordered = {
        .kind = Step::Kind::loop, .span = stmt.span, .counter = {name, trips}, .most_trips = most ? most : box.extent};
    values_[name] = begin + variable(name) * step;
    const std::size_t counters = counters_.size();
    if (ordered.most_trips) counters_.push_back({name, ordered.most_trips});
    ++loops_in_order_;
    add_block(loop.body, ordered);
    --loops_in_order_;
    counters_.resize(counters);
    around.body.push_back(std::move(ordered));
  }

  [[nodiscard]] bool writes_floats(const Stmt& stmt) const {
    const NameSet own = definitions_in(stmt);
    return std::ranges::any_of(effects_of(stmt).writes, [&](const std::string& name) {
      return !own.contains(name) && is_float(symbols_.arrays.at(name).type);
    });
  }

  Symbols& symbols_;
  NameSet& in_order_;
  std::vector<Index> open_;      ///< The parallel loops around the statement at hand.
  std::vector<Index> counters_;  ///< Those in order, with their most trips.
  Guards guards_;
  std::vector<Expr> segments_;  ///< The bounds of the open loops that both start and end where data says.
  Substitution values_;         ///< Of lets and indices.
  std::map<std::string, std::vector<Index>> outer_indices_;
  std::map<std::string, std::size_t> outer_guards_;
  std::vector<Segments> owned_;
  NameSet written_;
  std::vector<std::pair<Expr, Expr>> gathered_;  ///< Reads in loops' bounds, each with the element that holds it.
  int loops_in_order_ = 0;
  bool is_in_owned_rows_ = false;
};

}  // namespace

Flattened flatten(const Block& body, Symbols& symbols) {
  NameSet in_order;
  while (true) {
    const std::size_t known = in_order.size();
    Symbols trial = symbols;
    Flattened flat = Flattener(trial, in_order).run(body);
    if (in_order.size() > known) continue;
    symbols = std::move(trial);
    return flat;
  }
}

}  // namespace warploom::gradient
