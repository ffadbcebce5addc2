#include "schedule/nest/windows.h"

#include <algorithm>

#include "analysis/terms.h"

namespace warploom {
namespace {

constexpr std::int64_t largest_window = 27;
/// Windows this far apart are rows of their own, which lanes can share or read in one access.
constexpr std::int64_t shortest_row = 8;

/// Whether a subscript has both one of the window's indices and another index of the nest, which moves it a short way.
bool slides(const Block& body, const std::set<std::string>& window, const std::set<std::string>& around) {
  const auto has_both = [&](const Expr& subscript) {
    return mentions_any(subscript, window) && std::ranges::any_of(around, [&](const std::string& index) {
             return mentions(subscript, index) && slope_along(subscript, index).value_or(1) < shortest_row;
           });
  };
  return any_node(body,
                  [&](const Expr& node) { return node->op == Op::load && std::ranges::any_of(node->args, has_both); });
}

class WindowUnroller {
 public:
  explicit WindowUnroller(const Facts& facts) : facts_(facts) {}

  Block run(const Block& block, const std::set<std::string>& around) {
    Block result;
    for (Stmt stmt : block) {
      if (is_window(stmt, around)) {
        append(result, written_out(stmt));
        continue;
      }
      std::set<std::string> inside = around;
      if (const auto* loop = as<For>(stmt); loop != nullptr && is_parallel(*loop)) inside.insert(loop->index->name);
      for (Block* inner : blocks_of(stmt)) *inner = run(*inner, inside);
      result.push_back(std::move(stmt));
    }
    return result;
  }

  std::vector<std::string> take_indices() { return std::move(indices_); }

 private:
  [[nodiscard]] std::optional<std::int64_t> trips_of(const For& loop) const {
    return as_integer(trip_count(loop, facts_.ranges));
  }

  [[nodiscard]] bool is_window(const Stmt& stmt, const std::set<std::string>& around) const {
    if (as<For>(stmt) == nullptr) return false;
    const std::vector<const For*> loops = perfect_nest(stmt);
    std::set<std::string> window;
    std::int64_t size = 1;
    for (const For* loop : loops) {
      size *= std::clamp<std::int64_t>(trips_of(*loop).value_or(largest_window + 1), 1, largest_window + 1);
      if (loop->kind != LoopKind::reduction || bounds_load(*loop) || size > largest_window) return false;
      window.insert(loop->index->name);
    }
    const Block& body = loops.back()->body;
    return definitions_in(body).empty() && slides(body, window, around);
  }

  Block written_out(const Stmt& stmt) {
    const For& loop = *as<For>(stmt);
    indices_.push_back(loop.index->name);
    const Block body = has_loop(loop.body) ? written_out(loop.body[0]) : loop.body;
    Block result;
    for (std::int64_t trip = 0; trip < trips_of(loop); ++trip) {
      append(result, substitute(body, {{loop.index->name, loop.begin + loop.step * trip}}));
    }
    return result;
  }

  const Facts& facts_;
  std::vector<std::string> indices_;
};

}  // namespace

Unrolled with_windows_unrolled(const Block& nest, const Facts& facts) {
  if (std::ranges::any_of(nest, has_binding)) return {nest, {}};
  WindowUnroller unroller(facts);
  Block unrolled_nest = unroller.run(nest, {});
  return {std::move(unrolled_nest), unroller.take_indices()};
}

}  // namespace warploom
