#include "schedule/pools.h"

#include <algorithm>

#include "analysis/loop_forms.h"
#include "common/facts.h"
#include "common/loops.h"
#include "common/views.h"
#include "ir/linear.h"
#include "ir/traverse.h"
#include "schedule/regions.h"
#include "schedule/tile/tile_schedule.h"

namespace warploom {
namespace {

/// A tile holds every point of a window, at least 8 windows, and at most 256 points.
constexpr std::int64_t largest_pool = 16;
constexpr double pooling_launch_us = 2;

/// A nest that reads a few neighbouring elements of an array for each of its own points.
struct Pooling {
  std::vector<const For*> maps;
  Block body;  ///< Without loops.
  std::vector<Expr> reads;
};

/// The subscripts `first + step * (0..count)` along one axis.
struct PoolAxis {
  Expr first;
  std::int64_t step = 1;
  std::int64_t count = 1;
};

/// Returns false unless the block is only short loops around plain statements.
bool append_unrolled(Block& result, const Block& block, std::int64_t repeats, Names& names) {
  for (const Stmt& stmt : block) {
    const auto* loop = as<For>(stmt);
    if (loop == nullptr) {
      if (as<Decl>(stmt) == nullptr && as<Let>(stmt) == nullptr && as<Store>(stmt) == nullptr) return false;
      result.push_back(stmt);
      continue;
    }
    const std::int64_t trips = as_integer(loop->step) == 1 ? as_integer(trip_count(*loop)).value_or(0) : 0;
    if (trips < 1 || trips > largest_pool / repeats || bounds_load(*loop)) return false;
    for (std::int64_t trip = 0; trip < trips; ++trip) {
      const Block body = substitute(with_fresh_names(loop->body, names), {{loop->index->name, loop->begin + trip}});
      if (!append_unrolled(result, body, repeats * trips, names)) return false;
    }
  }
  return true;
}

/// Adds the elements of the array that the expression reads whatever its conditions say.
void add_certain_reads(const Expr& expr, const std::string& array, std::vector<Expr>& reads) {
  if (expr->op == Op::load && expr->name == array && std::ranges::count(reads, expr) == 0) reads.push_back(expr);
  const bool chooses = expr->op == Op::select || expr->op == Op::logical_and || expr->op == Op::logical_or;
  for (std::size_t at = 0; at < (chooses ? 1 : expr->args.size()); ++at)
    add_certain_reads(expr->args[at], array, reads);
}

std::optional<Pooling> read_pooling(const Stmt& stmt, const std::string& array, Names& names) {
  Pooling pooling = {perfect_nest(stmt)};
  const auto is_map = [](const For* loop) { return loop->kind == LoopKind::map; };
  if (pooling.maps.empty() || has_binding(stmt) || !std::ranges::all_of(pooling.maps, is_map) ||
      !append_unrolled(pooling.body, with_fresh_names(pooling.maps.back()->body, names), 1, names)) {
    return std::nullopt;
  }
  pooling.body = map_expressions(std::move(pooling.body), [&](const Expr& expr) {
    Expr simple = simplify(expr);
    add_certain_reads(simple, array, pooling.reads);
    return simple;
  });
  const std::set<std::string> own = definitions_in(pooling.body);
  const auto is_data = [&](const Expr& subscript) { return has_load(subscript) || mentions_any(subscript, own); };
  const bool has_other_reads = any_node(pooling.body, [&](const Expr& node) {
    return node->op == Op::load && node->name == array &&
           (std::ranges::count(pooling.reads, node) == 0 || std::ranges::any_of(node->args, is_data));
  });
  if (has_other_reads || pooling.reads.empty() || std::ssize(pooling.reads) > largest_pool) return std::nullopt;
  return pooling;
}

/// Empty unless the elements form an evenly spaced box.
std::vector<PoolAxis> box_of(const std::vector<Expr>& reads) {
  std::vector<PoolAxis> box;
  std::int64_t points = 1;
  for (std::size_t axis = 0; axis < reads[0]->args.size(); ++axis) {
    std::set<std::int64_t> offsets;
    for (const Expr& read : reads) {
      const auto offset = as_integer(simplify(read->args[axis] - reads[0]->args[axis]));
      if (!offset || *offset <= -small_limit || *offset >= small_limit) return {};
      offsets.insert(*offset);
    }
    const std::int64_t least = *offsets.begin();
    const std::int64_t count = std::ssize(offsets);
    const std::int64_t step = count == 1 ? 1 : *std::next(offsets.begin()) - least;
    const auto is_uneven = [&](std::int64_t a, std::int64_t b) { return b - a != step; };
    points *= count;
    if (std::ranges::adjacent_find(offsets, is_uneven) != offsets.end() || points > largest_pool) return {};
    box.push_back({simplify(reads[0]->args[axis] + least), step, count});
  }
  return points == std::ssize(reads) ? box : std::vector<PoolAxis>();
}

/// Whether the nest only writes the array, and each point of its maps writes the element that its indices name.
bool writes_by_index(const Stmt& producer, const Buffer& array) {
  const std::vector<const For*> maps = perfect_nest(producer);
  const auto* store = maps.empty() || maps.back()->body.empty() ? nullptr : as<Store>(maps.back()->body.back());
  if (store == nullptr || store->combine || store->target->name != array.name) return false;
  std::vector<Expr> indices;
  std::ranges::transform(maps, std::back_inserter(indices), &For::index);
  const Block before(maps.back()->body.begin(), maps.back()->body.end() - 1);
  return std::ranges::is_permutation(indices, store->target->args) && !mentions(before, array.name) &&
         !mentions(store->value, array.name) &&
         std::ranges::includes(definitions_in(before), effects_of(before).writes) && overwrites(producer, array);
}

Stmt pooled_nest(const Stmt& producer, const Pooling& pooling, const std::vector<PoolAxis>& box, Names& names) {
  Block sums = perfect_nest(producer).back()->body;
  const std::set<std::string> own = definitions_in(sums);
  if (std::ranges::any_of(pooling.maps, [&](const For* loop) { return own.contains(loop->index->name); }))
    sums = with_fresh_names(sums, names);
  const Expr element = as<Store>(sums.back())->target;
  Buffer points = {.name = names.fresh(element->name + "_pooled"), .type = element->type, .space = Space::registers};
  Substitution places;
  std::vector<Expr> indices;
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    const std::string& index = element->args[axis]->name;
    places[index] = box[axis].first;
    if (box[axis].count == 1) continue;
    indices.push_back(variable(names.fresh(index + "_pooled")));
    points.shape.push_back(constant(Type::i64, box[axis].count));
    places[index] = box[axis].first + indices.back() * box[axis].step;
  }
  sums = map_expressions(substitute(sums, places), [](const Expr& expr) { return simplify(expr); });
  as<Store>(sums.back())->target = load(points.name, points.type, indices);
  for (std::size_t at = indices.size(); at-- > 0;) {
    For loop = {indices[at], constant(Type::i64, 0), points.shape[at], constant(Type::i64, 1), sums, LoopKind::map};
    sums = {{std::move(loop), producer.span}};
  }
  const auto to_point = [&](const Expr& node) {
    if (node->op != Op::load || node->name != element->name) return node;
    std::vector<Expr> point;
    for (std::size_t axis = 0; axis < box.size(); ++axis) {
      const std::int64_t offset = as_integer(simplify(node->args[axis] - box[axis].first)).value();
      if (box[axis].count > 1) point.push_back(constant(Type::i64, offset / box[axis].step));
    }
    return load(points.name, points.type, std::move(point));
  };
  Block body = {{Decl{points}, producer.span}};
  append(body, std::move(sums));
  append(body, map_expressions(pooling.body, [&](const Expr& expr) { return rewrite(expr, to_point); }));
  return wrap(pooling.maps, std::move(body), producer.span).front();
}

/// Whether each map moves the subscript of its own axis by one, and no other.
bool is_crop(const Pooling& pooling) {
  const std::vector<Expr>& subscripts = pooling.reads[0]->args;
  const auto is_shifted = [](const For* loop, const Expr& subscript) {
    return as_integer(simplify(subscript - loop->index)).has_value();
  };
  return pooling.reads.size() == 1 && std::ranges::equal(pooling.maps, subscripts, is_shifted);
}

/// A product's result that only one later nest reads.
struct PooledArray {
  const Buffer& array;
  const Stmt& producer;
  const Pooling& pooling;
};
/// The nest that replaces both; absent if they had better stay apart.
using FusionRule = std::function<std::optional<Stmt>(const PooledArray&)>;

/// Says whether the array that `host[declared]` declares has become needless.
bool fuse_around(Block& host, std::size_t declared, Names& names, const FusionRule& rule) {
  const Buffer array = as<Decl>(host[declared])->buffer;
  std::vector<std::size_t> users;
  for (std::size_t at = declared + 1; at < host.size() && users.size() < 3; ++at) {
    if (names_in(host[at]).contains(array.name)) users.push_back(at);
  }
  if (users.size() != 2 || !writes_by_index(host[users[0]], array)) return false;
  const Stmt& producer = host[users[0]];
  std::set<std::string> needed = effects_of(producer).reads;
  for (const std::string& own : definitions_in(producer)) needed.erase(own);
  needed.insert(array.name);
  for (std::size_t at = users[0] + 1; at <= users[1]; ++at) {
    if (meet(effects_of(host[at]).writes, needed)) return false;
  }
  const std::optional<Pooling> pooling = read_pooling(host[users[1]], array.name, names);
  std::optional<Stmt> fused = pooling ? rule({array, producer, *pooling}) : std::nullopt;
  if (!fused) return false;
  host[users[1]] = std::move(*fused);
  host.erase(host.begin() + static_cast<std::ptrdiff_t>(users[0]));
  return true;
}

bool declares_matrix(const Stmt& stmt) { return as<Decl>(stmt) != nullptr && as<Decl>(stmt)->buffer.shape.size() > 1; }

void fuse_all(Block& host, Names& names, const FusionRule& rule) {
  for (std::size_t at = host.size(); at-- > 0;) {
    if (declares_matrix(host[at]) && fuse_around(host, at, names, rule))
      host.erase(host.begin() + static_cast<std::ptrdiff_t>(at));
  }
}

/// Absent if tiles cannot run the nest with these settings.
std::optional<double> microseconds_in_tiles(const Stmt& nest, const Facts& facts, const Integers& values,
                                            const Settings& settings) {
  try {
    const auto product = lone_product_in(nest);
    const auto tiles = product ? choose_tiles(*product, facts, values, settings) : std::nullopt;
    return tiles ? std::optional(tiles->choice.microseconds) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

Kernel fuse_pools(Kernel stated, const Target& target, Integers values, const Settings& settings) {
  if (!is_gpu(target) || std::ranges::none_of(stated.body, declares_matrix)) return stated;
  Names names(stated);
  Facts facts = facts_of(stated, target);
  for (const Stmt& stmt : stated.body) learn_from(stmt, facts, values);
  fuse_all(stated.body, names, [&](const PooledArray& found) -> std::optional<Stmt> {
    const std::vector<PoolAxis> box = box_of(found.pooling.reads);
    // Points that lie far apart, as the halves of a gated layer do, are separate products of a plan.
    const auto is_spread = [](const PoolAxis& axis) { return axis.step > bulk_largest_step; };
    if (found.pooling.reads.size() == 1 || box.empty() || std::ranges::any_of(box, is_spread)) return std::nullopt;
    Stmt fused = pooled_nest(found.producer, found.pooling, box, names);
    const auto together = microseconds_in_tiles(fused, facts, values, settings);
    const auto apart = together ? microseconds_in_tiles(found.producer, facts, values, settings) : std::nullopt;
    const double bytes = static_cast<double>(estimate(span_of(found.array), values)) * bytes_of(found.array.type);
    const double saved = pooling_launch_us + bytes / target.memory_bytes_per_us;
    return together && (!apart || *together <= *apart + saved) ? std::optional(std::move(fused)) : std::nullopt;
  });
  return stated;
}

Kernel fuse_crops(Kernel stated) {
  if (std::ranges::none_of(stated.body, declares_matrix)) return stated;
  Names names(stated);
  fuse_all(stated.body, names, [&](const PooledArray& found) -> std::optional<Stmt> {
    if (!is_crop(found.pooling) || !is_matrix_product(found.producer)) return std::nullopt;
    Stmt fused = pooled_nest(found.producer, found.pooling, box_of(found.pooling.reads), names);
    return is_matrix_product(fused) ? std::optional(std::move(fused)) : std::nullopt;
  });
  return stated;
}

}  // namespace warploom
