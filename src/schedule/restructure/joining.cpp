#include "schedule/restructure/joining.h"

#include <algorithm>

#include "analysis/dependence.h"
#include "schedule/restructure/events.h"

namespace warploom {
namespace {

/// Takes out of each nest the map that corresponds to a model.
class MapPeeler {
 public:
  MapPeeler(const For& model, Expr index, Names& names)
      : model_(model), index_(std::move(index)), names_(names), axes_(axes_of(model)) {}

  std::optional<Block> peel(const Block& block) {
    Block result;
    for (const Stmt& stmt : block) {
      if (as<For>(stmt) == nullptr) return std::nullopt;
      std::vector<const For*> loops = perfect_nest(stmt);
      const For* partner = partner_among(loops);
      if (partner != nullptr) axes_.merge(axes_of(*partner));
      const Block& inside = loops.back()->body;
      const auto body = partner != nullptr ? substitute(inside, {{partner->index->name, index_}}) : peel(inside);
      const auto depends = [&](const For* loop) { return partner && bounds_mention(*loop, {partner->index->name}); };
      if (!body || std::ranges::any_of(loops, depends)) return std::nullopt;
      std::erase(loops, partner);
      append(result, around(loops, loops.empty() ? with_fresh_names(*body, names_) : *body, stmt.span));
    }
    return result;
  }

 private:
  using Axes = std::set<std::pair<std::string, std::size_t>>;

  static Block around(const std::vector<const For*>& loops, Block body, const SourceSpan& span) {
    for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
      body = wrap({*loop}, std::move(body), span);
      as<For>(body[0])->reason = (*loop)->reason;
    }
    return body;
  }

  static Axes axes_of(const For& loop) {
    Axes axes;
    visit_expressions(loop.body, [&](const Expr& node) {
      for (std::size_t axis = 0; node->op == Op::load && axis < node->args.size(); ++axis) {
        if (node->args[axis] == loop.index) axes.emplace(node->name, axis);
      }
    });
    return axes;
  }

  /// Of the maps with the model's range, one that subscripts the same axis of some array.
  const For* partner_among(const std::vector<const For*>& loops) const {
    const For* found = nullptr;
    for (const For* loop : loops) {
      if (loop->kind != LoopKind::map || !same_range(*loop, model_)) continue;
      bool is_other_axis = false;
      for (const auto& axis : axes_of(*loop)) {
        if (axes_.contains(axis)) return loop;
        const auto known = axes_.lower_bound({axis.first, 0});
        is_other_axis = is_other_axis || (known != axes_.end() && known->first == axis.first);
      }
      if (found == nullptr && !is_other_axis) found = loop;
    }
    return found;
  }

  const For& model_;
  Expr index_;
  Names& names_;
  Axes axes_;
};

/// The maps on the way to the first statement that is no loop.
std::vector<const For*> leading_maps(const Block& block) {
  std::vector<const For*> maps;
  for (const For* loop = as<For>(block.front()); loop != nullptr;
       loop = loop->body.empty() ? nullptr : as<For>(loop->body.front())) {
    if (loop->kind == LoopKind::map) maps.push_back(loop);
  }
  return maps;
}

bool peel_one_map(JoinedNests& joined, Restructuring& context) {
  for (const For* model : leading_maps(joined.body)) {
    if (!context.is_counted(*model) || as_integer(model->step) != 1 || as_integer(model->begin) != 0) continue;
    Expr index = context.fresh(model->index->name);
    auto body = MapPeeler(*model, index, context.names).peel(joined.body);
    if (!body || carried_by(map_over(index, model->end, *body), context.facts.premises).kind != LoopKind::map) continue;
    if (!definitions_in(*body).contains(model->index->name) && !mentions(*body, model->index->name)) {
      body = substitute(*body, {{index->name, model->index}});
      index = model->index;
    }
    joined.maps.push_back({index->name, model->end});
    joined.body = std::move(*body);
    return true;
  }
  return false;
}

/// Moves a condition on indices into the maps that it guards, so that those can join their neighbours.
Block with_condition_inside(Stmt stmt) {
  const auto* branch = as<If>(stmt);
  if (branch == nullptr || !branch->otherwise.empty() || only_loop(branch->then) == nullptr ||
      reads_memory(branch->condition)) {
    return {std::move(stmt)};
  }
  const std::vector<const For*> maps = perfect_nest(branch->then[0]);
  const auto is_plain = [](const For* loop) { return loop->kind == LoopKind::map && !bounds_load(*loop); };
  if (!std::ranges::all_of(maps, is_plain) || has_loop(maps.back()->body)) return {std::move(stmt)};
  return wrap(maps, guarded(branch->condition, maps.back()->body), stmt.span);
}

std::optional<Stmt> turned(const Stmt& stmt, Restructuring& context) {
  const For& rows = *as<For>(stmt);
  const For* columns = rows.body.empty() ? nullptr : as<For>(rows.body.front());
  if (columns == nullptr || rows.kind != LoopKind::sequential || columns->kind != LoopKind::sequential ||
      as_integer(rows.step) != 1 || as_integer(columns->step) != 1 || rows.begin != columns->begin ||
      bounds_load(rows)) {
    return std::nullopt;
  }
  const Expr& i = rows.index;
  const Expr& j = columns->index;
  const auto excess = as_integer(simplify(columns->end - i));
  if (excess != 0 && excess != 1) return std::nullopt;
  Block diagonal = excess == 1 ? with_fresh_names(substitute(columns->body, {{j->name, i}}), context.names) : Block();
  diagonal.insert(diagonal.end(), rows.body.begin() + 1, rows.body.end());

  // Only pairs in an earlier row and a later column change their order.
  const Expr row = context.fresh("row");
  const Expr column = context.fresh("column");
  const std::set<std::string> written = effects_of(stmt).writes;
  const auto accesses = [&](const Block& block) { return accesses_of({If{boolean(true), block, {}}}, written); };
  const AccessSet later = accesses(substitute(columns->body, {{i->name, row}, {j->name, column}}));
  Premises premises = context.facts.premises;
  premises.insert(premises.end(), {less_equal(rows.begin, column), less(i, row), less(row, rows.end)});
  Premises below = premises;
  below.insert(below.end(), {less(column, j), less(j, i)});
  premises.push_back(less(column, i));
  if (find_conflict(accesses(columns->body), later, {}, below) ||
      find_conflict(accesses(diagonal), later, {}, premises))
    return std::nullopt;

  Block body = substitute(diagonal, {{i->name, column}});
  body.push_back({loop_over(i, column + 1, rows.end, 1, substitute(columns->body, {{j->name, column}})), stmt.span});
  Block result = {{loop_over(column, rows.begin, rows.end, 1, simplify(body)), stmt.span}};
  mark_loops(result, context.facts.premises);
  const For* inner = as<For>(as<For>(result[0])->body.back());
  return inner != nullptr && inner->kind == LoopKind::map ? std::optional(result[0]) : std::nullopt;
}

}  // namespace

JoinedNests join_nests(const Block& statements, Restructuring& context) {
  JoinedNests joined = {{}, rewrite(statements, with_condition_inside)};
  while (!joined.body.empty() && peel_one_map(joined, context)) {
  }
  return joined;
}

Block with_triangles_turned(const Block& block, Restructuring& context) {
  return rewrite(block, [&](const Stmt& stmt) {
    return Block{as<For>(stmt) != nullptr ? turned(stmt, context).value_or(stmt) : stmt};
  });
}

}  // namespace warploom
