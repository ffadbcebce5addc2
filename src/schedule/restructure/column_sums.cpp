#include "schedule/nest/column_sums.h"

#include <algorithm>

#include "schedule/nest/domain.h"
#include "schedule/restructure/passes.h"
#include "schedule/settings.h"

namespace warploom {
namespace {

/// With fewer rows for each block, the blocks' own sums would cost more than the second pass does.
constexpr double fewest_rows_a_block = 4;
/// Smaller arrays are still in the cache at the second pass.
constexpr double fewest_summed_elements = 1 << 22;
constexpr double fewest_summed_columns = 640;
constexpr int narrowest_summed_chunk = 4;

/// `for c map { acc = 0; for r reduction { acc += term }; finish }`
struct ColumnNest {
  const For* columns = nullptr;
  std::vector<const For*> rows;
  std::size_t position = 0;  ///< Of the sum, in the body of `columns`.
};

bool counts_from_zero(const For* loop) { return as_integer(loop->begin) == 0 && as_integer(loop->step) == 1; }

std::optional<ColumnNest> as_column_nest(const Stmt& stmt, const Restructuring& context) {
  const auto* columns = as<For>(stmt);
  if (columns == nullptr || columns->kind != LoopKind::map || has_binding(stmt)) return std::nullopt;
  const Block& body = columns->body;
  const auto sum = std::ranges::find_if(body, [](const Stmt& inner) { return has_loop({inner}); });
  if (sum == body.end() || as<For>(*sum) == nullptr || has_loop({sum + 1, body.end()})) return std::nullopt;
  const ColumnNest nest = {columns, perfect_nest(*sum), static_cast<std::size_t>(sum - body.begin())};
  const std::set<std::string> own = definitions_in(Block(body.begin(), sum));
  const std::set<std::string> written = effects_of(body).writes;
  const auto adds = [&](const Stmt& inner) {
    const auto* store = as<Store>(inner);
    return store != nullptr && store->combine == Op::add && store->target->type == Type::f32 &&
           own.contains(store->target->name) && store->target->args.empty() && !mentions_any(store->value, own) &&
           !mentions_any(store->value, written);
  };
  const auto is_plain = [&](const For* loop) { return counts_from_zero(loop) && context.is_counted(*loop); };
  const Block& terms = nest.rows.back()->body;
  const bool fits = is_plain(columns) && std::ranges::all_of(nest.rows, is_plain) && terms.size() <= most_column_sums &&
                    std::ranges::all_of(terms, adds);
  return fits ? std::optional(nest) : std::nullopt;
}

/// The sums' terms in the row nest's indices, if that nest reads a whole row and then goes along it with the same data.
std::optional<Block> terms_for(const Stmt& stmt, const ColumnNest& sums, const Facts& facts) {
  const std::vector<const For*> rows = perfect_nest(stmt);
  const auto is_alike = [](const For* a, const For* b) { return a->kind == LoopKind::map && same_range(*a, *b); };
  if (has_binding(stmt) || !std::ranges::equal(rows, sums.rows, is_alike)) return std::nullopt;
  const Block& body = rows.back()->body;
  if (!is_plain_row(body, *sums.columns)) return std::nullopt;
  const For* last = as<For>(body.back());

  Substitution point = {{sums.columns->index->name, last->index}};
  for (std::size_t at = 0; at < rows.size(); ++at) point[sums.rows[at]->index->name] = rows[at]->index;
  Block terms = substitute(sums.rows.back()->body, point);
  const std::set<std::string> written = effects_of(stmt).writes;
  bool shares = false;
  bool is_ready = true;
  for (const Stmt& term : terms) {
    visit(as<Store>(term)->value, [&](const Expr& element) {
      if (element->op != Op::load) return;
      const auto is_own = [&](const For* row) { return std::ranges::count(element->args, row->index) > 0; };
      const auto stores_it = [&](const Stmt& inner) {
        return as<Store>(inner) != nullptr && as<Store>(inner)->target == element;
      };
      const bool is_stored_first = std::ranges::all_of(rows, is_own) && std::ranges::any_of(body, stores_it) &&
                                   !effects_of(body.back()).writes.contains(element->name);
      is_ready = is_ready && (!written.contains(element->name) || is_stored_first);
      shares = shares || (std::ranges::all_of(rows, is_own) && facts.buffers.contains(element->name) &&
                          as_integer(stride_along(element, last->index->name, facts)) == 1 &&
                          any_node(last->body, [&](const Expr& other) { return other == element; }));
    });
  }
  return shares && is_ready ? std::optional(std::move(terms)) : std::nullopt;
}

bool are_independent(const Effects& a, const Effects& b) {
  return !meet(a.writes, b.reads) && !meet(a.writes, b.writes) && !meet(a.reads, b.writes);
}

/// Whether both nests may run where the later one does, the rows first.
bool may_join(const Block& host, std::size_t row_nest, std::size_t column_nest) {
  const auto [first, last] = std::minmax(row_nest, column_nest);
  const Effects moved = effects_of(host[first]);
  for (std::size_t at = first + 1; at < last; ++at) {
    if (!are_independent(moved, effects_of(host[at]))) return false;
  }
  Effects sums = effects_of(host[column_nest]);
  Effects rows = effects_of(host[row_nest]);
  // Each nest's own scalars may have the other's names.
  for (const std::string& own : definitions_in(host[row_nest])) {
    rows.reads.erase(own);
    rows.writes.erase(own);
  }
  // `terms_for` sees to what the sums read of the rows' results.
  if (row_nest < column_nest) sums.reads.clear();
  return are_independent(sums, rows);
}

/// Starts the loads of the row's own numbers with those of the row. Each would otherwise wait for memory in turn.
Block with_numbers_read_first(Block body, const std::vector<const For*>& rows, Restructuring& context) {
  const std::set<std::string> written = effects_of(body).writes;
  Block lets;
  const auto named = [&](const Expr& node) {
    const auto array = node->op == Op::load ? context.facts.buffers.find(node->name) : context.facts.buffers.end();
    if (array == context.facts.buffers.end() || written.contains(node->name) ||
        !std::ranges::equal(node->args, rows, {}, {}, &For::index) ||
        !std::ranges::equal(array->second.shape, rows, {}, {}, &For::end)) {
      return node;
    }
    auto known = std::ranges::find(lets, node, [](const Stmt& stmt) { return as<Let>(stmt)->value; });
    if (known == lets.end()) known = lets.insert(known, let(context.fresh(node->name + "_read", node->type), node));
    return variable(as<Let>(*known)->name, node->type);
  };
  for (Stmt& stmt : body) rewrite_expressions(stmt, named);
  append(lets, std::move(body));
  return lets;
}

/// Replaces the row nest by what is returned, and the column nest by one that adds up the blocks' sums.
Block joined(const Stmt& row_nest, Stmt& column_nest, const ColumnNest& sums, const Block& terms, std::int64_t blocks,
             Restructuring& context) {
  const std::vector<const For*> rows = perfect_nest(row_nest);
  const Expr block = context.fresh("group");
  const Expr row = context.fresh("row");
  const Expr column = context.fresh("column");
  Block body = rows.back()->body;
  For& last = *as<For>(body.back());
  Block host;
  Block start;
  Block totals;
  for (const Stmt& term : terms) {
    const Store& update = *as<Store>(term);
    const std::string parts =
        context.add_workspace(update.target->name + "_parts", Type::f32, {blocks, last.end}, host);
    start.push_back(assign(load(parts, Type::f32, {block, column}), constant(Type::f32, 0)));
    last.body.push_back({Store{load(parts, Type::f32, {block, last.index}), update.value, Op::add}, term.span});
    totals.push_back({Store{update.target, load(parts, Type::f32, {block, sums.columns->index}), Op::add}, term.span});
  }
  std::vector<Index> indices;
  for (const For* loop : rows) indices.push_back({loop->index->name, loop->end});
  const Stmt fill = map_over(column, last.end, std::move(start));
  Substitution point;
  for (const Stmt& index : decode(indices, row)) point[as<Let>(index)->name] = as<Let>(index)->value;
  For walk =
      loop_over(row, block, size_of(indices), blocks, substitute(with_numbers_read_first(body, rows, context), point));
  walk.kind = LoopKind::sequential;
  walk.reason = "a block takes its rows in turn, and sums their columns on the way";
  host.push_back({map_over(block, blocks, {fill, {std::move(walk), row_nest.span}}).node, row_nest.span});
  as<For>(column_nest)->body[sums.position].node =
      across(Level::none, block, blocks, std::move(totals), LoopKind::reduction).node;
  return host;
}

/// As many as are resident together. Absent if one pass would not gain, unless `hold=on` asks for it.
std::optional<std::int64_t> summing_blocks(const Stmt& row_nest, const ColumnNest& sums, const Block& terms,
                                           const Restructuring& context) {
  For last = *as<For>(perfect_nest(row_nest).back()->body.back());
  append(last.body, terms);
  const Target& target = *context.facts.target;
  const std::optional<SummingTeam> team =
      summing_team(last, terms.size(), context.facts, context.values,
                   integer_setting(context.settings, "team", 1, target.max_block_threads));
  if (!team) return std::nullopt;
  const std::int64_t blocks = std::int64_t{team->resident} * target.multiprocessors;
  const double rows = context.iterations_of(sums.rows);
  const double columns = context.iterations_of({sums.columns});
  // A lone block would load nothing while it adds, and narrow chunks cost a predicate each.
  const bool keeps_memory_busy =
      team->resident > 1 && team->vector >= narrowest_summed_chunk && columns >= fewest_summed_columns;
  const bool gains = keeps_memory_busy && rows >= fewest_rows_a_block * static_cast<double>(blocks) &&
                     rows * columns >= fewest_summed_elements;
  return switch_setting(context.settings, "hold").value_or(gains) ? std::optional(blocks) : std::nullopt;
}

}  // namespace

Block join_column_sums(Block host, Restructuring& context) {
  if (!is_gpu(*context.facts.target)) return host;
  for (std::size_t at = 0; at < host.size(); ++at) {
    const std::optional<ColumnNest> sums = as_column_nest(host[at], context);
    if (!sums || is_near_product(host[at], host)) continue;

    for (std::size_t other = 0; other < host.size(); ++other) {
      const std::optional<Block> terms =
          other != at && as<For>(host[other]) != nullptr ? terms_for(host[other], *sums, context.facts) : std::nullopt;
      if (!terms || !may_join(host, other, at)) continue;
      const std::optional<std::int64_t> blocks = summing_blocks(host[other], *sums, *terms, context);
      if (!blocks) continue;
      Block nests = joined(host[other], host[at], *sums, *terms, *blocks, context);
      nests.push_back(std::move(host[at]));
      // Both go where the later one was, after all that either needs.
      const auto [first, last] = std::minmax(at, other);
      host.erase(host.begin() + static_cast<std::ptrdiff_t>(last));
      host.insert(host.begin() + static_cast<std::ptrdiff_t>(last), nests.begin(), nests.end());
      host.erase(host.begin() + static_cast<std::ptrdiff_t>(first));
      return join_column_sums(std::move(host), context);
    }
  }
  return host;
}

}  // namespace warploom
