#include "gradient/owners.h"

#include <algorithm>
#include <utility>

#include "analysis/graph/nodes.h"
#include "analysis/loop_forms.h"

namespace warploom::gradient {
namespace {

/// Whether the body touches only the row's own slice of the array, and sets all of that before it reads any.
bool replaces_slice(const For& rows, Buffer array) {
  std::vector<Expr> elements;
  visit_expressions(rows.body, [&](const Expr& part) {
    if (part->op == Op::load && part->name == array.name) elements.push_back(part);
  });
  const auto axis = std::ranges::find(elements[0]->args, rows.index) - elements[0]->args.begin();
  const auto is_own = [&](const Expr& element) { return element->args[axis] == rows.index; };
  if (axis == std::ssize(array.shape) || !std::ranges::all_of(elements, is_own)) return false;
  array.shape.erase(array.shape.begin() + axis);
  Stmt first = *std::ranges::find_if(rows.body, [&](const Stmt& stmt) { return mentions({stmt}, array.name); });
  rewrite_expressions(first, [&](const Expr& part) {
    if (part->op != Op::load || part->name != array.name) return part;
    std::vector<Expr> subscripts = part->args;
    subscripts.erase(subscripts.begin() + axis);
    return with_args(part, std::move(subscripts));
  });
  return overwrites(first, array) && !effects_of(first).reads.contains(array.name);
}

bool is_lone_scatter(const Step& loop, const Symbols& symbols) {
  if (loop.body.size() != 1 || !symbols.is_uniform(loop.counter.extent)) return false;
  const Step& store = loop.body[0];
  return store.kind == Step::Kind::update && !store.combine && !reads_of(store).contains(store.target->name) &&
         !loop.locals.contains(store.target->name) && std::ranges::any_of(store.target->args, has_load);
}

/// The step with an index for the segment, if that makes it a matrix product.
std::optional<Step> by_segment(Step step, const Segments& segments, Symbols& symbols) {
  if (step.kind != Step::Kind::define || step.combine != Op::add || !mentions(step.value, segments.owner)) return {};
  const auto row = std::ranges::find_if(step.target->args, [&](const Expr& index) {
    return std::ranges::count(step.guards, is_owned(segments.owner, index), &Guard::test) > 0;
  });
  if (row == step.target->args.end()) return {};
  const Index segment = symbols.new_index(segments.segment.name, segments.segment.extent);
  const Substitution own = {{segments.segment.name, variable(segment.name)}};
  const Expr owner = cast(Type::i64, load(segments.owner, Type::i32, {*row}));
  step.value = rewrite(step.value, [&](const Expr& part) { return part == owner ? variable(segment.name) : part; });
  step.guards.insert(step.guards.begin() + static_cast<std::ptrdiff_t>(leading_guards(step)),
                     {{less_equal(substitute(segments.begin, own), *row), Guard::Kind::segment, segments.owner},
                      {less(*row, substitute(segments.end, own)), Guard::Kind::segment, segments.owner}});
  step.indices.push_back(segment);
  return is_matrix_product(step) ? std::optional(std::move(step)) : std::nullopt;
}

}  // namespace

Stmt overlap_report(const Segments& segments, Symbols& symbols) {
  const Expr own = variable(segments.segment.name);
  const Expr other = variable(symbols.new_index("other", own).name);
  const auto of_other = [&](const Expr& bound) { return substitute(bound, {{own->name, other}}); };
  const Expr overlap =
      less(maximum(segments.begin, of_other(segments.begin)), minimum(segments.end, of_other(segments.end)));
  const Stmt report = report_of("two of these ranges overlap, which the gradient of a product over them does not allow",
                                segments.span, symbols);
  Stmt stmt = {If{both(less(other, own), overlap), {report}}, segments.span};
  for (const Expr& index : {other, own})
    stmt = {For{index, constant(Type::i64, 0), segments.segment.extent, constant(Type::i64, 1), {stmt}}, segments.span};
  return stmt;
}

NameSet scattered_sums(const Stmt& stmt) {
  NameSet arrays;
  NameSet others;
  const For& loop = *as<For>(stmt);
  if (!multiplies_by_choice(loop.body, loop.index->name)) return arrays;
  visit(loop.body, [&](const Stmt& inner) {
    visit_loads(inner, [&](const Expr& element) { others.insert(element->name); });
    const auto* store = as<Store>(inner);
    if (store == nullptr) return;
    const bool scatters = store->combine == Op::add && std::ranges::any_of(store->target->args, has_load);
    (scatters ? arrays : others).insert(store->target->name);
  });
  std::erase_if(arrays, [&](const std::string& array) { return others.contains(array); });
  return arrays;
}

std::optional<For> rows_replaced_by(const Stmt& stmt, const Symbols& symbols) {
  const For& loop = *as<For>(stmt);
  if ((loop.kind != LoopKind::sequential && scattered_sums(stmt).empty()) || as_integer(loop.begin) != 0 ||
      as_integer(loop.step) != 1 || !symbols.is_uniform(loop.end) || loop.body.empty() ||
      as<For>(loop.body.back()) == nullptr) {
    return std::nullopt;
  }
  NameSet written = effects_of(stmt).writes;
  Block inner = {loop.body.back()};
  for (auto before = loop.body.rbegin() + 1; before != loop.body.rend(); ++before) {
    const auto* let = as<Let>(*before);
    if (let == nullptr || mentions_any(let->value, written)) return std::nullopt;
    inner = substitute(inner, {{let->name, let->value}});
  }
  const For& rows = *as<For>(inner[0]);
  if (!is_parallel(rows) || as_integer(rows.step) != 1 || !bounds_load(rows) || bounds_mention(rows, written))
    return std::nullopt;
  for (const std::string& own : definitions_in(stmt)) written.erase(own);
  const NameSet added = scattered_sums(stmt);
  const auto fits = [&](const std::string& array) {
    return added.contains(array) || replaces_slice(rows, symbols.arrays.at(array));
  };
  return std::ranges::all_of(written, fits) ? std::optional(rows) : std::nullopt;
}

Steps with_last_writers(Steps steps, Symbols& symbols) {
  Steps result;
  for (Step& step : steps) {
    if (!is_lone_scatter(step, symbols)) {
      result.push_back(std::move(step));
      continue;
    }
    Step store = std::move(step.body[0]);
    store.indices.insert(store.indices.begin(), step.counter);
    // An axis that every iteration writes alike needs no owners of its own.
    std::vector<Expr> keys;
    std::vector<Expr> shape;
    for (std::size_t axis = 0; axis < store.target->args.size(); ++axis) {
      std::vector<Expr> others = store.target->args;
      const Expr subscript = std::exchange(others[axis], test_of(store.guards));
      if (subscript->op == Op::variable && subscript->name != step.counter.name &&
          !mentions(bundle(others), subscript->name))
        continue;
      keys.push_back(subscript);
      shape.push_back(symbols.arrays.at(store.target->name).shape[axis]);
    }
    const Expr counter = variable(step.counter.name);
    const Expr last = load(symbols.new_array("last", Type::i64, shape), Type::i64, keys);
    const std::vector<Index> writers = indices_in(bundle({last, counter, test_of(store.guards)}), store.indices);
    result.push_back({Step::Kind::define, writers, store.guards, last, counter, Op::max, store.span});
    store.guards.push_back({equal(last, counter), Guard::Kind::edge});
    result.push_back(std::move(store));
  }
  return result;
}

Steps with_segmented_products(Steps steps, const std::vector<Segments>& all, Symbols& symbols) {
  for (const Segments& segments : all) {
    // The test for an overlap runs before all else.
    if (mentions_any(bundle({segments.begin, segments.end}), writes_of(steps))) continue;
    bool has_product = false;
    for (Step& step : steps) {
      std::optional<Step> product = by_segment(step, segments, symbols);
      has_product = has_product || product;
      if (product) step = std::move(*product);
    }
    if (!has_product) continue;
    if (!segments.is_checked) symbols.overlap_reports.push_back(overlap_report(segments, symbols));
    // Beside the products, it costs little for each row to look at every segment, and rows can do so in parallel.
    for (Step& step : steps) {
      if (!step.target || step.target->name != segments.owner) continue;
      for (Guard& guard : step.guards) guard.kind = Guard::Kind::edge;
    }
  }
  return steps;
}

}  // namespace warploom::gradient
