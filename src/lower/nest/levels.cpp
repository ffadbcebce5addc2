#include <fmt/format.h>

#include <algorithm>

#include "analysis/loop_forms.h"
#include "common/facts.h"
#include "common/loops.h"
#include "ir/primitives.h"
#include "lower/nest/collectives.h"
#include "lower/nest/passes.h"

namespace warploom {
namespace {

/// The widest group of threads that must go through the block together.
Scope widest_scope(const Block& block) {
  Scope widest = Scope::thread;
  visit_expressions(block, [&](const Expr& node) {
    const Primitive* primitive = node->op == Op::call ? find_primitive(node->name) : nullptr;
    if (primitive != nullptr) widest = std::max(widest, primitive->scope);
  });
  visit(block, [&](const Stmt& stmt) {
    const auto* loop = as<For>(stmt);
    if (as<Arrival>(stmt) != nullptr) widest = std::max(widest, Scope::block);
    if (loop == nullptr || loop->kind != LoopKind::reduction || loop->level == Level::none) return;
    widest = std::max(widest, loop->level == Level::lane ? Scope::warp : Scope::block);
  });
  return widest;
}

/// Runs a block where `active` holds, while every thread still reaches its barriers and shuffles.
struct Predicator {
  std::function<bool(Scope)> parts;  ///< Whether threads that must keep together at that scope may differ.
  std::set<std::string> varying;     ///< What they may differ in.
  Names& names;

  bool holds_together(const Block& block) const { return parts(widest_scope(block)); }

  Block run(const Block& block, const Expr& active) {
    Block result;
    bool open = false;  // Whether the last statement is a guard that may take more.
    for (const Stmt& stmt : block) {
      const bool plain = as<Let>(stmt) == nullptr && as<Decl>(stmt) == nullptr && !holds_together({stmt});
      if (plain && !open) result.push_back({If{active, {}, {}}});
      if (plain) {
        as<If>(result.back())->then.push_back(stmt);
      } else {
        append(result, for_everyone(stmt, active));
      }
      open = plain;
    }
    return result;
  }

  Block for_everyone(Stmt stmt, const Expr& active) {
    const auto only_if_active = [&](Expr& value) {
      if (reads_memory(value)) value = select(active, value, constant(value->type, 0));
    };
    if (const auto* decl = as<Decl>(stmt)) varying.insert(decl->buffer.name);
    if (auto* value = as<Let>(stmt)) {
      only_if_active(value->value);
      if (mentions_any(value->value, varying)) varying.insert(value->name);
    }
    if (const auto* branch = as<If>(stmt)) {
      const Expr taken = variable(names.fresh("taken"), Type::boolean);
      varying.insert(taken->name);
      return {let(taken, both(active, branch->condition)),
              {If{boolean(true), run(branch->then, taken), {}}},
              {If{boolean(true), run(branch->otherwise, both(active, unary(Op::logical_not, taken))), {}}}};
    }
    if (auto* loop = as<For>(stmt)) {
      only_if_active(loop->begin);
      only_if_active(loop->end);
      if (holds_together(loop->body) && bounds_mention(*loop, varying)) {
        throw Error(
            stmt.span,
            fmt::format("threads must go through the loop over '{}' together, but its bounds differ between them",
                        loop->index->name),
            "give it bounds that are the same for a whole block, or bind fewer of the loops inside it");
      }
    }
    for (Block* inner : blocks_of(stmt)) *inner = run(*inner, active);
    return {std::move(stmt)};
  }
};

class LevelLowering {
 public:
  LevelLowering(const Launch& launch, const Target& target, Names& names)
      : geometry_{launch, target.lanes}, names_(names) {}

  struct Place {
    Ranges ranges;
    std::map<std::string, Buffer> registers;
    bool repeated = false;  ///< A thread may come here more than once.
    bool per_lane = false;  ///< Inside a loop that is bound to lanes.
  };

  Block lower(const Block& block, Place place) {
    Block result;
    for (Stmt stmt : block) {
      const auto* loop = as<For>(stmt);
      if (loop != nullptr && loop->level != Level::none) {
        append(result, lower_bound_loop(*loop, place));
        continue;
      }
      if (const auto* decl = as<Decl>(stmt); decl != nullptr && decl->buffer.space == Space::registers) {
        place.registers[decl->buffer.name] = decl->buffer;
      }
      for (Block* inner : blocks_of(stmt)) {
        Place inside = place;
        inside.repeated = place.repeated || loop != nullptr;
        *inner = lower(*inner, std::move(inside));
      }
      const auto* arrival = as<Arrival>(stmt);
      append(result, arrival != nullptr ? lower_arrival(*arrival, geometry_, names_) : Block{std::move(stmt)});
    }
    return result;
  }

 private:
  /// Whether the threads that `scope` holds together may differ in their place along `level`.
  bool parts(Level level, Scope scope) const {
    if (is_grid(level) || scope == Scope::thread || as_integer(geometry_.count(level)) == 1) return false;
    if (scope != Scope::warp) return true;
    return level == Level::lane || level == Level::block_x || geometry_.launch.block[0] % geometry_.lanes != 0;
  }

  Block lower_bound_loop(const For& loop, const Place& place) {
    const Level level = loop.level;
    const Expr launched = geometry_.launched(level);
    const Expr trips = trip_count(loop, place.ranges);
    const auto holds = [&](const Expr& condition) { return as_integer(simplify(condition, place.ranges)) == 1; };
    const bool exact =
        (as_integer(loop.begin) == 0 && as_integer(loop.step) == 1 && cast(loop.end->type, launched) == loop.end) ||
        holds(equal(trips, launched));
    const bool capped = loop.end->op == Op::min && as_integer(loop.begin) == 0 && as_integer(loop.step) == 1 &&
                        holds(less_equal(loop.end->args[1], launched));
    const bool once = exact || capped || holds(less_equal(trips, launched));

    Place inside = place;
    inside.repeated = place.repeated || !once;
    inside.per_lane = place.per_lane || level == Level::lane;
    const Expr id = cast(loop.index->type, geometry_.id(level));
    const Expr count = as_integer(launched) ? launched : geometry_.count(level);
    const auto iteration = [&](const Expr& trip, Block body) {
      body.insert(body.begin(), let(loop.index, loop.begin + trip * loop.step));
      return body;
    };

    Block result;
    if (parts(level, widest_scope(loop.body))) {
      // Every thread takes every round, active or not.
      const Expr total = variable(names_.fresh("trips"), loop.index->type);
      const Expr round = variable(names_.fresh("round"), loop.index->type);
      const Expr active = variable(names_.fresh("active"), Type::boolean);
      Predicator predicator = {
          [&](Scope scope) { return parts(level, scope); }, {loop.index->name, active->name}, names_};
      Block body = iteration(round + id, lower(predicator.run(loop.body, exact ? boolean(true) : active), inside));
      body.insert(body.begin(), let(active, less(round + id, total)));
      result = {let(total, trips), {loop_over(round, 0, once ? count : total, count, std::move(body))}};
    } else if (once) {
      result = {{If{
          exact ? boolean(true) : less(id, capped ? loop.end : trips), iteration(id, lower(loop.body, inside)), {}}}};
    } else {
      result = {
          {loop_over(loop.index, loop.begin + id * loop.step, loop.end, count * loop.step, lower(loop.body, inside))}};
    }
    if (loop.kind == LoopKind::reduction) {
      append(result, combine_across(level, partials_of(loop, place.registers), geometry_, place.per_lane,
                                    place.repeated, names_));
    }
    return result;
  }

  Geometry geometry_;
  Names& names_;
};

bool calls(const Block& block, const std::string& primitive) {
  return any_node(block, [&](const Expr& node) { return node->op == Op::call && node->name == primitive; });
}

}  // namespace

Kernel lower_levels(const Kernel& kernel, const Target& target) {
  Names names(kernel);
  const Ranges ranges = stated_ranges(kernel);
  Kernel result = kernel;
  result.body = rewrite(kernel.body, [&](Stmt stmt) -> Block {
    if (auto* launch = as<Launch>(stmt)) {
      const bool read_peers = calls(launch->body, "cluster_read");
      launch->body = LevelLowering(*launch, target, names).lower(launch->body, {.ranges = ranges});
      // A block's shared memory must outlive its peers' reads of it.
      if (!read_peers && calls(launch->body, "cluster_read")) launch->body.push_back(effect("sync_cluster"));
    }
    return {std::move(stmt)};
  });
  return result;
}

}  // namespace warploom
