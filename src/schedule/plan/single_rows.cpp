#include "schedule/plan/single_rows.h"

#include <algorithm>
#include <numeric>

#include "analysis/loop_forms.h"
#include "analysis/terms.h"
#include "common/builders.h"
#include "common/facts.h"
#include "common/loops.h"
#include "schedule/nest/domain.h"

namespace warploom {
namespace {

/// Past so many bytes of weights, a launch more matters less than the arithmetic that each team would repeat.
constexpr double most_joined_weights = 128e6;
constexpr std::int64_t longest_joined_row = 16384;
constexpr int costliest_term = 64;
constexpr std::int64_t rows_together = 4;

/// A row that one block works out: statements that find its statistics, and then its elements.
struct SingleRow {
  Block statistics;
  Expr index;
  Expr extent;
  Expr element;
  Expr value;
};

/// The body of a statement that is a loop of one trip, and likewise of such loops right inside it.
Block without_single_trips(const Stmt& stmt) {
  const auto* loop = as<For>(stmt);
  if (loop == nullptr || as_integer(loop->begin) != 0 || as_integer(loop->end) != 1) return {stmt};
  const Block body = simplify(substitute(loop->body, {{loop->index->name, loop->begin}}));
  return body.size() == 1 ? without_single_trips(body[0]) : body;
}

std::optional<SingleRow> single_row_in(const Stmt& stmt) {
  const Block row = without_single_trips(stmt);
  if (row.size() < 2 || has_binding(stmt) || any_node(row, may_fault)) return std::nullopt;
  const auto* last = as<For>(row.back());
  if (last == nullptr || last->kind != LoopKind::map || !spans(*last, last->end)) return std::nullopt;
  Block body = last->body;
  for (; body.size() > 1 && as<Let>(body[0]) != nullptr; body.erase(body.begin()))
    body = substitute(body, {{as<Let>(body[0])->name, as<Let>(body[0])->value}});
  const Store* store = body.size() == 1 ? as<Store>(body[0]) : nullptr;
  const Block statistics(row.begin(), row.end() - 1);
  const auto is_plain = [&](const Expr& subscript) { return subscript == last->index || as_integer(subscript); };
  if (store == nullptr || store->combine || !std::ranges::all_of(store->target->args, is_plain) ||
      mentions(store->value, store->target->name) ||
      !std::ranges::includes(definitions_in(statistics), effects_of(statistics).writes))
    return std::nullopt;
  return SingleRow{statistics, last->index, last->end, store->target, store->value};
}

/// The nest with the row worked out inside, if it multiplies that by the rows of matrices and does no more.
std::optional<Stmt> with_row_inside(const Stmt& stmt, const SingleRow& row, const Facts& facts, const Integers& values,
                                    Names& names) {
  const Block alone = without_single_trips(stmt);
  if (alone.size() != 1) return std::nullopt;
  const Stmt& nest = alone[0];
  std::vector<const For*> maps = as<For>(nest) != nullptr ? perfect_nest(nest) : std::vector<const For*>();
  const auto is_plain = [&](const For* map) {
    return map->kind == LoopKind::map && spans(*map, map->end) && evaluate(map->end, values);
  };
  if (maps.empty() || !std::ranges::all_of(maps, is_plain) || has_binding(nest) ||
      effects_of(nest).writes.contains(row.element->name))
    return std::nullopt;
  const Block& body = maps.back()->body;
  const auto is_loop = [](const Stmt& inner) { return has_loop({inner}); };
  const auto found = std::ranges::find_if(body, is_loop);
  const For* sum = std::ranges::count_if(body, is_loop) == 1 ? as<For>(*found) : nullptr;
  if (sum == nullptr || sum->kind != LoopKind::reduction || !spans(*sum, row.extent) || has_loop(sum->body))
    return std::nullopt;

  const Expr term = variable(names.fresh(row.element->name), row.element->type);
  const Expr read = substitute(row.element, {{row.index->name, sum->index}});
  Block terms = sum->body;
  for (Stmt& inner : terms) rewrite_expressions(inner, [&](const Expr& node) { return node == read ? term : node; });
  const Block before(body.begin(), found);
  const Block after(found + 1, body.end());
  double rows = 1;
  for (const For* map : maps) rows *= static_cast<double>(*evaluate(map->end, values));
  std::set<std::string> matrices;
  double bytes = 0;
  const bool strays = any_node(terms, [&](const Expr& node) {
    if (node->op != Op::load || !facts.buffers.contains(node->name)) return false;
    if (matrices.insert(node->name).second)
      bytes += rows * bytes_of(node->type) * static_cast<double>(estimate(row.extent, values));
    const auto follows = [&](const For* map) { return mentions(node, map->index->name); };
    return as_integer(stride_along(node, sum->index->name, facts)) != 1 || !is_float(node->type) ||
           bytes_of(node->type) < 2 || !std::ranges::all_of(maps, follows);
  });
  if (strays || mentions(before, read->name) || mentions(terms, read->name) || mentions(after, read->name) ||
      bytes > most_joined_weights || rows < 4 * facts.target->multiprocessors)
    return std::nullopt;

  // Several of the matrices' rows share the work on each term.
  const std::int64_t wanted = rows_together / std::max<std::int64_t>(std::ssize(matrices), 1);
  For groups = *maps.back();
  const std::int64_t together =
      std::gcd(std::max<std::int64_t>(wanted, 1), range_of(groups.end, facts.ranges).multiple);
  groups.end = udiv(groups.end, together);
  // The statistics may have an index of the same name as the product's.
  const Expr column = variable(names.fresh("column"));
  Block own = row.statistics;
  own.push_back(let(term, substitute(row.value, {{row.index->name, column}})));
  groups.body = substitute(with_fresh_names(own, names), {{column->name, sum->index}});
  For joint = *sum;
  joint.body = {groups.body.back()};
  groups.body.pop_back();
  Block ends;
  for (std::int64_t member = 0; member < together; ++member) {
    Block copy = before;
    append(copy, terms);
    append(copy, after);
    copy = with_fresh_names(substitute(copy, {{groups.index->name, groups.index * together + member},
                                              {term->name, variable(as<Let>(joint.body[0])->name, term->type)}}),
                            names);
    const auto first_term = copy.begin() + std::ssize(before);
    groups.body.insert(groups.body.end(), copy.begin(), first_term);
    joint.body.insert(joint.body.end(), first_term, first_term + std::ssize(terms));
    ends.insert(ends.end(), first_term + std::ssize(terms), copy.end());
  }
  groups.body.push_back({std::move(joint), found->span});
  append(groups.body, std::move(ends));
  maps.pop_back();
  return wrap(maps, {{std::move(groups), nest.span}}, nest.span).front();
}

}  // namespace

Block join_rows_to_products(Block block, const Facts& facts, const Integers& values, const Settings& settings,
                            Names& names) {
  const auto is_set = [&](const char* key) { return settings.contains(key); };
  if (std::ranges::any_of(std::array{"batch", "mma", "tile", "sweep"}, is_set)) return block;
  for (std::size_t at = 0; at < block.size(); ++at) {
    const std::optional<SingleRow> row = single_row_in(block[at]);
    if (!row || estimate(row->extent, values) > longest_joined_row || cost_of(row->value) > costliest_term) continue;
    const std::string& array = row->element->name;
    const auto declares = [&](const Stmt& stmt) { return as<Decl>(stmt) && as<Decl>(stmt)->buffer.name == array; };
    const std::set<std::string> inputs = effects_of(block[at]).reads;
    bool joins = std::ranges::any_of(block, declares);
    bool are_inputs_intact = true;
    Block changed;
    for (std::size_t other = 0; other < block.size() && joins; ++other) {
      const Stmt& stmt = block[other];
      if (other == at || declares(stmt)) continue;
      are_inputs_intact = are_inputs_intact && (other < at || !meet(effects_of(stmt).writes, inputs));
      const bool reads_row = mentions(Block{stmt}, array);
      std::optional<Stmt> own = stmt;
      if (reads_row)
        own = other > at && are_inputs_intact ? with_row_inside(stmt, *row, facts, values, names) : std::nullopt;
      joins = own.has_value();
      if (joins) changed.push_back(std::move(*own));
    }
    if (!joins) continue;
    block = std::move(changed);
    at = std::max<std::size_t>(at, 2) - 2;
  }
  return block;
}

}  // namespace warploom
