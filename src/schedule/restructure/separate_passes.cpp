#include <algorithm>

#include "schedule/restructure/passes.h"
#include "schedule/restructure/trial.h"

namespace warploom {
namespace {

// With fewer terms in all, a pass takes no longer than its launch. Threads that go down columns wait for each load.
constexpr double fewest_terms_in_rows = 1 << 19;
constexpr double fewest_terms_in_columns = 1 << 16;
/// No longer row stays on the chip from one pass to the next.
constexpr double longest_held_row = 1 << 19;
/// A column that is this long is beyond any plan of a product beside it.
constexpr double longest_planned_column = 1 << 14;
/// A narrow block gets through this in less time than a second launch takes.
constexpr double longest_column_for_a_block = 1 << 11;
constexpr double columns_in_block = 64;
constexpr double blocks_in_cluster = 8;

/// Whether neighbouring points read neighbouring elements in `loop`.
bool goes_down_columns(const Stmt& loop, const std::vector<const For*>& maps, const Facts& facts) {
  bool found = false;
  const std::set<std::string> inner = definitions_in(loop);
  visit_expressions(loop, [&](const Expr& node) {
    const auto buffer = node->op == Op::load ? facts.buffers.find(node->name) : facts.buffers.end();
    if (buffer == facts.buffers.end() || !mentions_any(node, inner)) return;
    for (std::size_t axis = 0; axis < buffer->second.strides.size(); ++axis) {
      const Expr& subscript = node->args[axis];
      const auto moves = [&](const For* map) { return mentions(subscript, map->index->name); };
      found = found || (as_integer(buffer->second.strides[axis]) == 1 && std::ranges::any_of(maps, moves) &&
                        !mentions_any(subscript, inner));
    }
  });
  return found;
}

bool is_plain_pass(const Stmt& stmt, const Restructuring& context) {
  if (const auto* decl = as<Decl>(stmt)) return decl->buffer.shape.empty();
  return !any_loop({stmt},
                   [&](const For& loop) { return loop.kind == LoopKind::sequential || !context.is_counted(loop); });
}

/// The loop at `position` with what finishes its results, if more loops follow it and the points leave the chip idle.
std::optional<Stretch> find_pass(const Block& block, std::size_t position, const std::vector<const For*>& maps,
                                 bool is_beside_product, const Restructuring& context) {
  const auto is_loop = [](const Stmt& stmt) { return as<For>(stmt) != nullptr; };
  const auto rest = block.begin() + static_cast<std::ptrdiff_t>(position) + 1;
  if (maps.empty() || std::none_of(rest, block.end(), is_loop)) return std::nullopt;
  if (!std::ranges::all_of(block, [&](const Stmt& stmt) { return is_plain_pass(stmt, context); })) return std::nullopt;
  double length = 0;
  bool has_columns = false;
  for (const Stmt& stmt : block) {
    const double trips = is_loop(stmt) ? context.iterations_of(perfect_nest(stmt)) : 0;
    if (trips > length) has_columns = goes_down_columns(stmt, maps, context.facts);
    length = std::max(length, trips);
  }
  const double points = context.iterations_of(maps);
  const double blocks = has_columns ? points / columns_in_block : points * blocks_in_cluster;
  const bool is_idle = blocks < context.facts.target->multiprocessors &&
                       (!is_beside_product || (has_columns && length > longest_planned_column));
  const bool is_large = points * length >= (has_columns ? fewest_terms_in_columns : fewest_terms_in_rows);
  const bool is_short = has_columns && length <= longest_column_for_a_block;
  if (!is_large || is_short || !(is_idle || length > longest_held_row)) return std::nullopt;
  const auto next = std::find_if(rest, block.end(), [&](const Stmt& stmt) { return is_loop(stmt) || as<Decl>(stmt); });
  return Stretch{0, static_cast<std::size_t>(next - block.begin())};
}

/// Whether the nest's points run several loops, which are not all plain passes over one range.
bool has_unlike_passes(const Stmt& nest, const Restructuring& context) {
  const auto is_uneven = [](const For& loop) { return bounds_load(loop); };
  const auto is_array = [](const Stmt& stmt) { return as<Decl>(stmt) && !as<Decl>(stmt)->buffer.shape.empty(); };
  if (any_loop({nest}, is_uneven) || any_statement({nest}, is_array)) return false;
  std::set<double> lengths;
  bool has_inner_passes = false;
  int passes = 0;
  for (const Stmt& stmt : perfect_nest(nest).back()->body) {
    if (as<For>(stmt) == nullptr) continue;
    ++passes;
    lengths.insert(innermost_trips(stmt, context));
    has_inner_passes = has_inner_passes || has_loop(perfect_nest(stmt).back()->body);
    has_inner_passes = has_inner_passes || as<For>(stmt)->kind == LoopKind::sequential;
  }
  return passes > 1 && (has_inner_passes || lengths.size() > 1);
}

/// The nest, cut between each two of its points' loops that `cuts_between` is true for.
Block cut_between_passes(const Stmt& nest, const std::function<bool(const Stmt&, const Stmt&)>& cuts_between,
                         Restructuring& context) {
  const std::size_t depth = perfect_nest(nest).size();
  const auto is_loop = [](const Stmt& stmt) { return as<For>(stmt) != nullptr; };
  const auto find = [&](const Block& block, std::size_t position,
                        const std::vector<const For*>& maps) -> std::optional<Stretch> {
    const auto rest = block.begin() + static_cast<std::ptrdiff_t>(position) + 1;
    const auto following = std::find_if(rest, block.end(), is_loop);
    if (maps.size() != depth || following == block.end() || !cuts_between(block[position], *following))
      return std::nullopt;
    const auto next = std::find_if(rest, following, [](const Stmt& stmt) { return as<Decl>(stmt) != nullptr; });
    return Stretch{0, static_cast<std::size_t>(next - block.begin())};
  };
  return change_isolated({nest}, find, [](const Stmt& own) { return Block{own}; }, context);
}

/// The nest whole, cut where the shape of its passes changes, or cut everywhere: whichever the model finds fastest.
Block fastest_cut(const Stmt& nest, Restructuring& context) {
  constexpr double worth_cutting = 0.7;
  const auto is_plain = [](const Stmt& pass) { return !has_loop(perfect_nest(pass).back()->body); };
  const auto differ = [&](const Stmt& a, const Stmt& b) {
    return !is_plain(a) || !is_plain(b) || innermost_trips(a, context) != innermost_trips(b, context);
  };
  Block best = {nest};
  double least = worth_cutting * trial_microseconds(best, context);
  for (const bool everywhere : {false, true}) {
    Block cut =
        cut_between_passes(nest, [&](const Stmt& a, const Stmt& b) { return everywhere || differ(a, b); }, context);
    const double microseconds = trial_microseconds(cut, context);
    if (microseconds < least) std::tie(best, least) = std::pair(std::move(cut), microseconds);
  }
  return best;
}

}  // namespace

Block separate_unlike_passes(Block host, Restructuring& context) {
  constexpr double fewest_trips = 1 << 21;
  if (!is_gpu(*context.facts.target) || context.settings.contains("batch")) return host;
  Block result;
  for (const Stmt& stmt : host) {
    const bool may_gain = as<For>(stmt) != nullptr && as<For>(stmt)->kind == LoopKind::map && !has_binding(stmt) &&
                          innermost_trips(stmt, context) >= fewest_trips && has_unlike_passes(stmt, context) &&
                          !multiplies_matrices(stmt) && !is_near_product(stmt, host);
    append(result, may_gain ? fastest_cut(stmt, context) : Block{stmt});
  }
  return result;
}

Block separate_passes(Block host, Restructuring& context) {
  if (!is_gpu(*context.facts.target)) return host;
  Block result;
  for (const Stmt& stmt : host) {
    const auto find = [&](const Block& block, std::size_t position, const std::vector<const For*>& maps) {
      const auto found = find_pass(block, position, maps, false, context);
      return found && is_near_product(stmt, host) ? find_pass(block, position, maps, true, context) : found;
    };
    append(result, change_isolated({stmt}, find, [](const Stmt& nest) { return Block{nest}; }, context));
  }
  return result;
}

}  // namespace warploom
