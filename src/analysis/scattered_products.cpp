#include <algorithm>

#include "analysis/graph/conditions.h"
#include "analysis/passes.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// `for e in 0..E { for m in begin..end { ...; for d { ...; y[token[m], d] += value } } }`
struct ScatteredProduct {
  For ranges;                       ///< Without its body.
  For rows;                         ///< With the lets before it written out.
  std::vector<const For*> columns;  ///< The loops from `rows` down to the scatter.
  const Store* scatter = nullptr;
  Expr row_count;
};

std::optional<For> rows_of(const Stmt& stmt, const std::set<std::string>& written) {
  const auto* loop = as<For>(stmt);
  if (loop == nullptr || as_integer(loop->begin) != 0 || as_integer(loop->step) != 1 || bounds_load(*loop) ||
      loop->body.empty() || as<For>(loop->body.back()) == nullptr || has_binding(stmt))
    return std::nullopt;
  Block inner = {loop->body.back()};
  for (auto before = loop->body.rbegin() + 1; before != loop->body.rend(); ++before) {
    const auto* value = as<Let>(*before);
    if (value == nullptr || mentions_any(value->value, written)) return std::nullopt;
    inner = substitute(inner, {{value->name, value->value}});
  }
  const For& rows = *as<For>(inner[0]);
  const bool fits = as_integer(rows.step) == 1 && bounds_load(rows) && bounds_mention(rows, {loop->index->name}) &&
                    !bounds_mention(rows, written);
  return fits ? std::optional(rows) : std::nullopt;
}

/// Fills in all but `ranges` and `rows`. `fixed` holds the names that are the same throughout the kernel.
bool find_scatter(ScatteredProduct& found, const std::set<std::string>& fixed,
                  const std::map<std::string, Buffer>& buffers) {
  const auto is_fixed = [&](const Expr& expr) {
    return !contains(expr, [&](const Expr& node) { return !node->name.empty() && !fixed.contains(node->name); });
  };
  const For* loop = &found.rows;
  while (!loop->body.empty() && as<For>(loop->body.back()) != nullptr) {
    loop = as<For>(loop->body.back());
    if (!spans(*loop, loop->end) || !is_fixed(loop->end)) return false;
    found.columns.push_back(loop);
  }
  found.scatter = loop->body.empty() ? nullptr : as<Store>(loop->body.back());
  if (found.scatter == nullptr || found.scatter->combine != Op::add || found.columns.empty()) return false;

  const Expr& target = found.scatter->target;
  std::set<std::string> own = definitions_in(found.rows.body);
  int outer_stores = 0;
  visit(found.rows.body, [&](const Stmt& stmt) {
    outer_stores += as<Store>(stmt) != nullptr && !own.contains(as<Store>(stmt)->target->name) ? 1 : 0;
  });
  int uses = 0;
  visit_expressions(found.rows.body, [&](const Expr& node) { uses += node->name == target->name ? 1 : 0; });
  if (own.contains(target->name) || outer_stores != 1 || uses != 1 || !is_float(target->type)) return false;
  for (const For* column : found.columns) own.erase(column->index->name);
  own.insert(found.ranges.index->name);
  if (mentions_any(target, own)) return false;
  for (const Expr& subscript : target->args) {
    const Expr place = subscript->op == Op::cast ? subscript->args[0] : subscript;
    const auto axis = std::ranges::find(place->args, found.rows.index);
    if (place->op == Op::load && axis != place->args.end())
      found.row_count = cast(Type::i64, buffers.at(place->name).shape.at(axis - place->args.begin()));
  }
  return found.row_count && is_fixed(found.row_count) &&
         multiplies_by_choice(found.rows.body, found.ranges.index->name);
}

class ProductStager {
 public:
  explicit ProductStager(const Kernel& kernel) : names_(kernel) {}

  Block staged(const ScatteredProduct& found, const SourceSpan& span) {
    span_ = span;
    const Expr& row = found.rows.index;
    const Expr& range = found.ranges.index;
    const Expr& target = found.scatter->target;
    std::vector<Expr> shape = {found.row_count};
    std::vector<Expr> subscripts = {row};
    for (const For* column : found.columns) {
      shape.push_back(column->end);
      subscripts.push_back(column->index);
    }
    const Expr term = load(names_.fresh(plain_name(target->name) + "_rows"), target->type, subscripts);
    const Expr last = load(names_.fresh("last_range"), Type::i32, {row});
    const Expr first = load(names_.fresh("first_range"), Type::i32, {row});
    const Expr holds = both(less_equal(found.rows.begin, row), less(row, found.rows.end));
    const auto each_row = [&](Block body) { return around(row, found.row_count, std::move(body)); };
    const auto each_range = [&](Block body) { return around(range, found.ranges.end, std::move(body)); };
    const auto extreme = [&](const Expr& total, Op op, const Expr& none) {
      const Stmt update = {Store{total, select(holds, cast(Type::i32, range), none), op}, span};
      return Block{declaration(total, {found.row_count}), each_row({{Store{total, none}, span}, each_range({update})})};
    };
    const auto storing = [&](std::optional<Op> combine) {
      return rewrite(found.rows.body, [&](Stmt stmt) {
        if (auto* store = as<Store>(stmt); store != nullptr && store->target == target)
          *store = {term, store->value, combine};
        return Block{std::move(stmt)};
      });
    };

    For rows = found.rows;
    rows.body = storing(std::nullopt);
    Block block = {declaration(term, shape), each_range({{std::move(rows), span}})};
    append(block, extreme(last, Op::max, constant(Type::i32, -1)));
    append(block, extreme(first, Op::min, cast(Type::i32, found.ranges.end)));
    // Where ranges overlap, the row holds only its last range's product so far.
    const Stmt add_earlier =
        each_range({{If{both(holds, less(range, cast(Type::i64, last))), storing(Op::add)}, span}});
    block.push_back(each_row({{If{seldom(less(first, last)), {add_earlier}}, span}}));
    const Block scatter = wrap(found.columns, {{Store{target, term, Op::add}, span}}, span);
    block.push_back(each_row({{If{less_equal(0, last), scatter}, span}}));
    return block;
  }

 private:
  [[nodiscard]] Stmt around(const Expr& index, const Expr& end, Block body) const {
    return {For{index, constant(Type::i64, 0), end, constant(Type::i64, 1), std::move(body)}, span_};
  }

  [[nodiscard]] Stmt declaration(const Expr& element, std::vector<Expr> shape) const {
    return {Decl{{element->name, element->type, std::move(shape), Space::registers}}, span_};
  }

  Names names_;
  SourceSpan span_;
};

}  // namespace

Kernel stage_scattered_products(Kernel kernel) {
  if (!any_loop(kernel.body, bounds_load) || any_node(kernel.body, may_fault)) return kernel;
  const std::set<std::string> fixed(kernel.sizes.begin(), kernel.sizes.end());
  const std::map<std::string, Buffer> buffers = buffers_of(kernel);
  ProductStager stager(kernel);
  Block body;
  for (const Stmt& stmt : kernel.body) {
    const std::optional<For> rows = rows_of(stmt, effects_of(stmt).writes);
    const For* ranges = as<For>(stmt);
    ScatteredProduct found = {rows ? For{ranges->index, ranges->begin, ranges->end} : For(), rows.value_or(For())};
    append(body, rows && find_scatter(found, fixed, buffers) ? stager.staged(found, stmt.span) : Block{stmt});
  }
  if (body.size() == kernel.body.size()) return kernel;
  kernel.body = std::move(body);
  return make_names_unique(std::move(kernel));
}

}  // namespace warploom
