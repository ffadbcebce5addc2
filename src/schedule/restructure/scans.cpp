#include <algorithm>

#include "analysis/dependence.h"
#include "schedule/restructure/passes.h"
#include "schedule/scan/scan.h"

namespace warploom {
namespace {

/// A statement that may run once for each point, before or after a scan.
bool is_scalar_statement(const Stmt& stmt) {
  if (const auto* decl = as<Decl>(stmt)) return decl->buffer.shape.empty();
  return !any_statement({stmt},
                        [](const Stmt& inner) { return as<For>(inner) != nullptr || as<Check>(inner) != nullptr; });
}

/// The subscript that `element` has where `target` has `index`, if they are otherwise alike.
Expr subscript_for(const Expr& index, const Expr& target, const Expr& element) {
  const auto axis = std::ranges::find(target->args, index);
  if (axis == target->args.end()) return {};
  const Expr subscript = element->args.at(static_cast<std::size_t>(axis - target->args.begin()));
  const auto others =
      std::ranges::count_if(target->args, [&](const Expr& each) { return mentions(each, index->name); });
  return others == 1 && substitute(target, {{index->name, subscript}}) == element ? subscript : Expr();
}

/// Has the loop's body take `value` wherever it would read `element` before it stores there. False if it might not
/// store.
bool forward_into(Block& body, const Expr& element, const Expr& value) {
  const auto forwarded = [&](const Expr& node) { return node == element ? value : node; };
  for (Stmt& stmt : body) {
    if (!effects_of(stmt).writes.contains(element->name)) {
      rewrite_expressions(stmt, forwarded);
      continue;
    }
    auto* store = as<Store>(stmt);
    if (store == nullptr) return false;
    const Expr stored = rewrite(store->value, forwarded);
    *store = {element, store->combine ? binary(*store->combine, value, stored) : stored};
    return true;
  }
  return false;
}

/// `statements` is a map that sets an array, scalar statements, and a loop that sets all but the ends of it again.
std::optional<Block> with_copy_forwarded(const Block& statements, const Ranges& ranges) {
  const For* map = as<For>(statements.front());
  const Store* copy = map != nullptr && map->body.size() == 1 ? as<Store>(map->body[0]) : nullptr;
  if (copy == nullptr || copy->combine || map->kind != LoopKind::map || as_integer(map->step) != 1) return std::nullopt;
  Block rest(statements.begin() + 1, statements.end());
  For& loop = *as<For>(rest.back());
  const std::set<std::string> written = effects_of(rest).writes;
  if (mentions_any(copy->value, written) || std::ranges::any_of(copy->target->args, has_load) || bounds_load(*map) ||
      bounds_load(loop) || std::abs(as_integer(loop.step).value_or(0)) != 1) {
    return std::nullopt;
  }
  const auto is_array = [&](const Expr& node) { return node->op == Op::load && node->name == copy->target->name; };
  Expr element;
  visit_expressions(loop.body, [&](const Expr& node) { element = is_array(node) ? node : element; });
  const Expr place = element ? subscript_for(map->index, copy->target, element) : Expr();
  if (!place || !as_integer(simplify(place - loop.index)) ||
      any_node(loop.body, [&](const Expr& node) { return is_array(node) && node != element; })) {
    return std::nullopt;
  }
  const auto place_at = [&](const Expr& index) { return simplify(substitute(place, {{loop.index->name, index}})); };
  const bool forwards = as_integer(loop.step) == 1;
  const Expr first = place_at(forwards ? loop.begin : loop.end + 1);
  const Expr end = place_at(forwards ? loop.end : loop.begin + 1);
  if (as_integer(simplify(less_equal(first, end), ranges)) != 1) return std::nullopt;

  Block ends;
  for (const auto& [from, to] : {std::pair(map->begin, first), std::pair(end, map->end)}) {
    const auto left = as_integer(simplify(to - from));
    if (left != 0 && left != 1) return std::nullopt;
    if (left == 1) append(ends, simplify(substitute(map->body, {{map->index->name, from}})));
  }
  const auto is_elsewhere = [&](const Expr& node) {
    return is_array(node) &&
           std::ranges::none_of(ends, [&](const Stmt& stmt) { return as<Store>(stmt)->target == simplify(node); });
  };
  if (any_node({rest.begin(), rest.end() - 1}, is_elsewhere) ||
      !forward_into(loop.body, element, substitute(copy->value, {{map->index->name, place}}))) {
    return std::nullopt;
  }
  append(ends, std::move(rest));
  return ends;
}

class ScanIsolator {
 public:
  explicit ScanIsolator(Restructuring& context) : context_(context) {}

  /// Takes as much around the loop as the scan can run, to save launches.
  std::optional<Stretch> find(const Block& block, std::size_t position, const std::vector<const For*>& maps) const {
    const For& loop = *as<For>(block[position]);
    if (loop.kind != LoopKind::sequential || has_loop(loop.body)) return std::nullopt;
    Stretch wide = {position, position + 1};
    while (wide.first > 0 && is_scalar_statement(block[wide.first - 1])) --wide.first;
    while (wide.end < block.size() && is_scalar_statement(block[wide.end])) ++wide.end;
    std::vector<Stretch> stretches = {wide, {wide.first, position + 1}, {position, position + 1}};
    if (wide.first > 0 && as<For>(block[wide.first - 1]) != nullptr)
      stretches.insert(stretches.begin(), {wide.first - 1, wide.end});
    const auto is_scan = [&](const Stretch& stretch) {
      const Block statements(block.begin() + static_cast<std::ptrdiff_t>(stretch.first),
                             block.begin() + static_cast<std::ptrdiff_t>(stretch.end));
      Names names = context_.names;
      const Stmt nest = forwarded(as_own_nest(maps, statements, {}, names));
      if (is_gpu(*context_.facts.target))
        return choose_scan({nest}, context_.facts, context_.values, context_.settings).has_value();
      Restructuring trial = context_;
      return scan_on_cpu(nest, trial).has_value();
    };
    const auto found = std::ranges::find_if(stretches, is_scan);
    return found == stretches.end() ? std::nullopt : std::optional(*found);
  }

  Stmt forwarded(Stmt nest) const {
    For* map = as<For>(nest);
    while (only_loop(map->body) != nullptr && only_loop(map->body)->kind == LoopKind::map) map = as<For>(map->body[0]);
    Block& body = map->body;
    const auto is_loop = [](const Stmt& stmt) { return as<For>(stmt) != nullptr; };
    const auto loop = std::find_if(body.begin() + 1, body.end(), is_loop);
    auto joined =
        loop == body.end() ? std::nullopt : with_copy_forwarded({body.begin(), loop + 1}, context_.facts.ranges);
    if (!joined) return nest;
    append(*joined, {loop + 1, body.end()});
    body = std::move(*joined);
    return nest;
  }

 private:
  Restructuring& context_;
};

/// Cuts a long loop whose states feed one another into a loop for each stage, if each is then a scan or parallel.
///
///   before: for t { peak max= x[t]; worst max= peak - x[t] }
///   after:  for t { peak max= x[t]; peaks[t] = peak }; for t { worst max= peaks[t] - x[t] }
class ScanStager {
 public:
  ScanStager(const ScanIsolator& isolator, Restructuring& context) : isolator_(isolator), context_(context) {}

  void walk(Block& block, std::vector<const For*> maps) const {
    for (std::size_t position = 0; position < block.size(); ++position) {
      auto* loop = as<For>(block[position]);
      if (loop == nullptr || has_binding(block[position]) || !context_.is_counted(*loop)) continue;
      if (loop->kind == LoopKind::map) {
        maps.push_back(loop);
        walk(loop->body, maps);
        maps.pop_back();
        continue;
      }
      const bool gains = context_.iterations_of({loop}) >= fewest_staged_trips &&
                         context_.iterations_of(maps) <= most_staged_points * context_.facts.target->multiprocessors;
      if (loop->kind != LoopKind::sequential || has_loop(loop->body) || loop->body.size() > most_staged_statements ||
          (!gains && !context_.settings.contains("scan"))) {
        continue;
      }
      if (auto staged = in_stages(block, position, maps, most_stages)) block = std::move(*staged);
    }
  }

 private:
  static constexpr double fewest_staged_trips = 2048;
  static constexpr double most_staged_points = 16;  ///< For each multiprocessor.
  static constexpr std::size_t most_staged_statements = 24;
  static constexpr int most_stages = 4;

  std::optional<Block> in_stages(const Block& block, std::size_t position, const std::vector<const For*>& maps,
                                 int stages) const {
    const For& loop = *as<For>(block[position]);
    if (is_parallel(loop) || is_scan(block, position, maps)) return block;
    for (std::size_t cut = loop.body.size(); stages > 1 && cut-- > 1;) {
      const auto halves = cut_at(block[position], cut, maps.empty() ? Space::global : Space::registers);
      if (!halves) continue;
      Block result = block;
      result.insert(result.erase(result.begin() + static_cast<std::ptrdiff_t>(position)), halves->begin(),
                    halves->end());
      const std::size_t second = position + halves->size() - 1;
      if (is_scan(result, second - 1, maps)) return in_stages(result, second, maps, stages - 1);
    }
    return std::nullopt;
  }

  bool is_scan(const Block& block, std::size_t position, const std::vector<const For*>& maps) const {
    return isolator_.find(block, position, maps).has_value();
  }

  /// Declares an array for each value that crosses the cut, and then gives the two loops.
  std::optional<Block> cut_at(const Stmt& stmt, std::size_t cut, Space space) const {
    For first = *as<For>(stmt);
    For second = first;
    first.body.resize(cut);
    second.body.erase(second.body.begin(), second.body.begin() + static_cast<std::ptrdiff_t>(cut));
    const Effects early = effects_of(first.body);
    const Effects late = effects_of(second.body);
    if (meet(late.writes, early.reads) || meet(late.writes, early.writes) ||
        meet(late.writes, definitions_in(first.body)))
      return std::nullopt;
    std::set<std::string> made = definitions_in(first.body);
    made.insert(early.writes.begin(), early.writes.end());
    std::vector<Expr> crossing;
    visit_expressions(second.body, [&](const Expr& node) {
      if (node->op != Op::call && made.contains(node->name) && std::ranges::count(crossing, node) == 0)
        crossing.push_back(node);
    });
    Block result;
    const std::int64_t step = first.step->integer;
    const Expr gone = step > 0 ? first.index - first.begin : first.begin - first.index;
    const Expr trip = simplify(binary(Op::floor_div, gone, std::abs(step)));
    for (const Expr& value : crossing) {
      if (!value->args.empty()) return std::nullopt;
      const Expr kept = load(context_.names.fresh(value->name + "_steps"), value->type, {trip});
      result.push_back(declare(kept->name, kept->type, {trip_count(first, context_.facts.ranges)}, space));
      first.body.push_back(assign(kept, value));
      for (Stmt& later : second.body)
        rewrite_expressions(later, [&](const Expr& node) { return node == value ? kept : node; });
    }
    append(result, {{std::move(first), stmt.span}, {std::move(second), stmt.span}});
    mark_loops(result, context_.facts.premises);
    return result;
  }

  const ScanIsolator& isolator_;
  Restructuring& context_;
};

}  // namespace

Block isolate_scans(Block host, Restructuring& context) {
  const ScanIsolator isolator(context);
  if (is_gpu(*context.facts.target)) ScanStager(isolator, context).walk(host, {});
  const auto change = [&](const Stmt& nest) {
    const Block scan = {isolator.forwarded(nest)};
    return is_gpu(*context.facts.target) ? scan : scan_on_cpu(scan[0], context).value_or(scan);
  };
  return change_isolated(std::move(host), std::bind_front(&ScanIsolator::find, &isolator), change, context);
}

}  // namespace warploom
