#include "schedule/nest/costs.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "analysis/loop_forms.h"
#include "common/facts.h"
#include "schedule/nest/conditions.h"
#include "schedule/nest/reductions.h"
#include "schedule/nest/streams.h"

namespace warploom {
namespace {

constexpr double sector_bytes = 32;
/// Lanes that gather from one row often share sectors, as those of a resampled image do.
constexpr double bytes_in_own_row = 8;
constexpr double broadcast_bytes = 0.25;
constexpr double instruction_bytes = 0.5;  ///< What a statement costs besides its accesses.
constexpr double combining_bytes = 64;     ///< What it costs to share a loop at all.
constexpr std::int64_t fewest_trips_to_share = 16;
constexpr double trips_that_need_the_grid = 16384;

double trips_of(const For& loop, const Integers& values) {
  return static_cast<double>(std::max<std::int64_t>(estimate(trip_count(loop, {}), values), 1));
}

/// Whether the index moves the access only along the last of several axes, and that is contiguous.
bool stays_in_row(const Expr& access, const std::string& index, const Facts& facts) {
  const auto buffer = facts.buffers.find(access->name);
  const auto moves = [&](const Expr& subscript) { return mentions(subscript, index); };
  return buffer != facts.buffers.end() && access->args.size() > 1 && !buffer->second.strides.empty() &&
         as_integer(buffer->second.strides.back()) == 1 &&
         std::none_of(access->args.begin(), access->args.end() - 1, moves);
}

int loops_in(const Stmt& stmt) {
  int count = 0;
  visit(Block{stmt}, [&](const Stmt& inner) { count += as<For>(inner) != nullptr ? 1 : 0; });
  return count;
}

/// Whether the points of a chunk take one path through the block's loops. `varying` holds what differs between them.
bool keeps_in_step(const Block& block, std::set<std::string> varying) {
  for (const Stmt& stmt : block) {
    const auto* value = as<Let>(stmt);
    if (value != nullptr && mentions_any(value->value, varying)) varying.insert(value->name);
    if (const auto* decl = as<Decl>(stmt)) {
      if (register_count(decl->buffer).value_or(fewest_trips_to_share) >= fewest_trips_to_share) return false;
      varying.insert(decl->buffer.name);
    }
    if (!has_loop({stmt})) continue;
    const auto differs = [&](const Expr* expr) { return mentions_any(*expr, varying); };
    const auto strays = [&](const Block* inner) { return !keeps_in_step(*inner, varying); };
    if (std::ranges::any_of(expressions_of(stmt), differs) || std::ranges::any_of(blocks_of(stmt), strays))
      return false;
  }
  return true;
}

}  // namespace

std::int64_t NestCosts::count(const Expr& extent) const { return std::max<std::int64_t>(estimate(extent, values_), 1); }

std::int64_t NestCosts::count(const std::vector<Index>& indices) const {
  double product = 1;
  for (const Index& index : indices) product *= static_cast<double>(count(index.extent));
  return static_cast<std::int64_t>(std::min(product, 0x1p50));
}

double NestCosts::bytes_moved(const Expr& access, const std::string& index) const {
  const Expr stride = index.empty() ? Expr() : stride_along(access, index, draft_.facts);
  if (!stride) return !index.empty() && stays_in_row(access, index, draft_.facts) ? bytes_in_own_row : sector_bytes;
  const auto bytes = static_cast<double>(std::abs(estimate(stride, values_)) * bytes_of(access->type));
  return std::clamp(bytes, broadcast_bytes, sector_bytes);
}

double NestCosts::own_cost(const Stmt& stmt, const std::string& index) const {
  double cost = index.empty() ? instruction_bytes * draft_.target().lanes : instruction_bytes;
  const auto* store = as<Store>(stmt);
  std::vector<Expr> seen;
  for (const Expr* expr : expressions_of(stmt)) {
    visit(*expr, [&](const Expr& node) {
      // A bounds check repeats the loads of its subscripts, and the compiler makes each once.
      if (!is_global_access(node, draft_.facts) || (is_integer(node->type) && std::ranges::count(seen, node) > 0))
        return;
      seen.push_back(node);
      cost += bytes_moved(node, index) * (store != nullptr && &node == &store->target ? 2 : 1);
    });
  }
  return cost;
}

double NestCosts::along(const Block& block, const std::string& index) const {
  double cost = 0;
  for (auto at = block.begin(); at != block.end(); ++at) {
    const Stmt& stmt = *at;
    // An integer from memory is data, and where each lane reads its own, the accesses that it steers are gathers.
    if (const auto* value = as<Let>(stmt);
        value != nullptr && is_integer(value->value->type) && has_load(value->value)) {
      const Expr own = load(value->name, value->value->type, {mentions(value->value, index) ? variable(index) : 0});
      return cost + own_cost(stmt, index) + along(substitute(Block(at + 1, block.end()), {{value->name, own}}), index);
    }
    const auto* loop = as<For>(stmt);
    // Lanes whose bounds are data have nothing in common.
    const bool strays = loop != nullptr && bounds_load(*loop) && bounds_mention(*loop, {index});
    cost += own_cost(stmt, index);
    for (const Block* inner : blocks_of(stmt)) {
      cost += along(*inner, strays ? "" : index) * (loop != nullptr ? trips_of(*loop, values_) : 1);
    }
  }
  return cost;
}

NestCosts::Sharing NestCosts::best_sharing(const Block& block) const {
  int place = 0;
  return best_sharing(block, place);
}

NestCosts::Sharing NestCosts::best_sharing(const Block& block, int& place) const {
  Sharing best;
  for (const Stmt& stmt : block) {
    const auto* loop = as<For>(stmt);
    const int own_place = loop != nullptr ? place++ : 0;
    Sharing inside;
    for (const Block* inner : blocks_of(stmt)) {
      Sharing part = best_sharing(*inner, place);
      inside.cost += part.cost * (loop != nullptr ? trips_of(*loop, values_) : 1);
      inside.places.merge(part.places);
      inside.loops.insert(inside.loops.end(), part.loops.begin(), part.loops.end());
    }
    inside.nested = !inside.loops.empty();
    if (loop != nullptr && !obstacle_to_sharing(*loop, draft_.schedule)) {
      const Domain domain = inner_domain(*loop, draft_);
      const auto trips = static_cast<double>(std::max(count(domain.indices), fewest_trips_to_share));
      const double cost = combining_bytes + trips * along(domain.body, domain.indices.back().name);
      const bool insisted = draft_.schedule.reduce != Mechanism::automatic && !inside.nested;
      // Left in order, a very long loop would keep to the few threads that its short loops can use.
      const auto is_short = [&](const For* inner) {
        return count(inner_domain(*inner, draft_).indices) <= draft_.target().lanes;
      };
      const bool outweighs = trips >= trips_that_need_the_grid && std::ranges::all_of(inside.loops, is_short);
      if (cost < inside.cost || insisted || outweighs) inside = {cost, {own_place}, {loop}, false};
    }
    best.cost += own_cost(stmt, "") + inside.cost;
    best.places.merge(inside.places);
    best.loops.insert(best.loops.end(), inside.loops.begin(), inside.loops.end());
    best.nested = best.nested || inside.nested;
  }
  return best;
}

NestCosts::Sharing NestCosts::outermost_sharing(const Block& block) const {
  Sharing sharing;
  int place = 0;
  for (const Stmt& stmt : block) {
    const auto* loop = as<For>(stmt);
    if (loop != nullptr && !obstacle_to_sharing(*loop, draft_.schedule) &&
        count(inner_domain(*loop, draft_).indices) >= fewest_trips_to_share) {
      sharing.places.insert(place);
      sharing.loops.push_back(loop);
    }
    place += loops_in(stmt);
  }
  return sharing;
}

int NestCosts::chunk_width(const Block& body, const std::string& index) const {
  const std::vector<Stream> streams = streams_along(body, index, draft_.facts);
  bool all_wide = true;
  visit_expressions(body, [&](const Expr& node) {
    if (!is_global_access(node, draft_.facts)) return;
    const Expr stride = stride_along(node, index, draft_.facts);
    if (!stride || bytes_moved(node, index) >= sector_bytes || as_integer(stride) == 0) return;
    all_wide = all_wide && std::ranges::find(streams, node, &Stream::element) != streams.end();
  });
  // The streams with the most axes carry the traffic; the others are small, and may take two accesses.
  std::pair<std::size_t, int> widest = {0, 0};
  for (const Stream& stream : streams)
    widest = std::max(widest, {stream.element->args.size(), bytes_of(stream.element->type)});
  return all_wide && !streams.empty() ? draft_.target().vector_bytes / widest.second : 1;
}

int NestCosts::jammed_width(const Domain& domain) const {
  const Index& last = domain.indices.back();
  std::set<std::string> varying = {last.name};
  visit(domain.body, [&](const Stmt& stmt) {
    if (const auto* store = as<Store>(stmt)) varying.insert(store->target->name);
    if (as<Call>(stmt) != nullptr && as<Call>(stmt)->call->name != "report_fault")
      varying.merge(effects_of(stmt).writes);
  });
  if (!keeps_in_step(domain.body, varying)) return 1;
  std::vector<Expr> contiguous;
  int width = 0;
  visit_expressions(domain.body, [&](const Expr& node) {
    if (node->op != Op::load || !draft_.facts.buffers.contains(node->name)) return;
    if (as_integer(stride_along(node, last.name, draft_.facts)) == 1) contiguous.push_back(node);
  });
  visit(domain.body, [&](const Stmt& stmt) {
    const auto* loop = as<For>(stmt);
    if (loop == nullptr || has_loop(loop->body)) return;
    const std::vector<Expr> guards = guards_of_rows(loop->body, last.name, draft_.facts);
    const Block usual = guards.empty() ? loop->body : assuming(loop->body, guards, true);
    for (const Stream& stream : streams_along(usual, last.name, draft_.facts)) {
      const int fits = draft_.target().vector_bytes / bytes_of(stream.element->type);
      width = width == 0 ? fits : std::min(width, fits);
    }
  });
  const auto aligned = [&](const Expr& element) { return is_aligned(element, last.name, width, draft_.facts); };
  const std::int64_t multiple = range_of(last.extent, draft_.facts.ranges).multiple;
  while (width > 1 && (multiple % width != 0 || !std::ranges::all_of(contiguous, aligned))) width /= 2;
  return std::max(width, 1);
}

Integers with_typical_indices(const Block& block, Integers values) {
  visit(block, [&](const Stmt& stmt) {
    const auto* loop = as<For>(stmt);
    const auto begin = loop != nullptr ? evaluate(loop->begin, values) : std::nullopt;
    const auto end = begin ? evaluate(loop->end, values) : std::nullopt;
    if (end) values.try_emplace(loop->index->name, std::midpoint(*begin, *end));
  });
  return values;
}

double work_in(const Block& block, const Integers& values) {
  double work = 0;
  for (const Stmt& stmt : block) {
    const auto* loop = as<For>(stmt);
    work += 1;
    for (const Block* inner : blocks_of(stmt))
      work += work_in(*inner, values) * (loop != nullptr ? trips_of(*loop, values) : 1);
  }
  return work;
}

}  // namespace warploom
