#include <algorithm>
#include <span>

#include "analysis/bounds.h"
#include "analysis/graph/lone_product.h"
#include "analysis/passes.h"
#include "ir/print.h"
#include "ir/simplify.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// A shorter product is not worth a trip through memory.
constexpr std::int64_t shortest_depth = 16;

/// A loop or a branch around the block at hand.
struct Frame {
  const Stmt* stmt = nullptr;
  Premises premises;             ///< Outside it.
  std::set<std::string> inside;  ///< What it defines or writes.
  bool is_product = false;
  Block before;                                  ///< The nests that have been taken out of it.
  std::map<std::string, std::string> taken_out;  ///< From the text of each to its temporary: a repeat shares it.
};

/// Whether the last three statements are `decl acc; acc = constant; for ... { }`, with a loop that changes only `acc`.
bool ends_in_reduction(const Block& block) {
  if (block.size() < 3) return false;
  const std::size_t first = block.size() - 3;
  const auto* decl = as<Decl>(block[first]);
  const auto* start = as<Store>(block[first + 1]);
  if (decl == nullptr || start == nullptr || as<For>(block[first + 2]) == nullptr || !decl->buffer.shape.empty())
    return false;
  if (start->target->name != decl->buffer.name || start->combine || start->value->op != Op::constant) return false;
  const AccessSet touched = accesses_of(block[first + 2]);
  return std::ranges::all_of(touched.by_buffer, [&](const auto& entry) {
    return std::ranges::any_of(entry.second, &Access::writes) == (entry.first == decl->buffer.name);
  });
}

bool is_worth_matrix_units(const Stmt& nest) {
  if (!is_matrix_product(nest)) return false;
  const LoneProduct product = lone_product_in(nest).value();
  const auto depth = product.depth.size() == 1 ? as_integer(product.depth.front().extent) : std::nullopt;
  return is_narrow(product.products.front().a->type) && depth.value_or(shortest_depth) >= shortest_depth;
}

class Outliner {
 public:
  explicit Outliner(const Kernel& kernel)
      : buffers_(buffers_of(kernel)), names_(kernel), arguments_(kernel.sizes.begin(), kernel.sizes.end()) {
    for (const Parameter& parameter : kernel.parameters) arguments_.insert(parameter.buffer.name);
  }

  void run(Block& block, const Premises& premises) {
    Block result;
    for (auto stmt = block.begin(); stmt != block.end(); ++stmt) {
      if (!blocks_of(*stmt).empty() && !has_binding(*stmt)) append(result, enter(*stmt, premises));
      result.push_back(std::move(*stmt));
      if (!frames_.empty() && ends_in_reduction(result)) outline_last(result, {stmt + 1, block.end()});
    }
    block = std::move(result);
  }

 private:
  Block enter(Stmt& stmt, const Premises& premises) {
    Frame frame{&stmt, premises, definitions_in(stmt), is_matrix_product(stmt)};
    frame.inside.merge(effects_of(stmt).writes);
    frames_.push_back(std::move(frame));
    for (Block* inner : blocks_of(stmt)) run(*inner, premises_inside(stmt, *inner, premises));
    Block before = std::move(frames_.back().before);
    frames_.pop_back();
    return before;
  }

  /// The way out for a reduction: the loops that it needs, from `frame` inwards.
  struct Exit {
    std::size_t frame = 0;
    std::vector<const For*> loops;
    bool saves_repeats = false;
  };

  [[nodiscard]] std::optional<Exit> way_out(std::set<std::string> needs, bool through_branches) const {
    std::optional<Exit> found;
    Exit exit;
    for (std::size_t level = frames_.size(); level-- > 0;) {
      const Frame& frame = frames_[level];
      const auto* loop = as<For>(*frame.stmt);
      if (loop == nullptr && (!through_branches || has_load(as<If>(*frame.stmt)->condition))) break;
      if (loop != nullptr && needs.erase(loop->index->name) != 0) {
        if (as_integer(loop->step) != 1 || bounds_load(*loop)) break;
        if (std::ranges::any_of(exit.loops, [&](const For* in) { return bounds_mention(*in, {loop->index->name}); }))
          break;
        exit.loops.insert(exit.loops.begin(), loop);
        needs.merge(names_in({For{loop->index, loop->begin, loop->end, loop->step}}));
      } else if (loop != nullptr) {
        exit.saves_repeats = true;
      }
      if (std::ranges::any_of(needs, [&](const std::string& name) { return frame.inside.contains(name); })) break;
      exit.frame = level;
      if (loop != nullptr) found = exit;
    }
    return found;
  }

  /// Takes out the reduction that ends `done`; `rest` holds the statements that follow it.
  void outline_last(Block& done, std::span<Stmt> rest) {
    const Block group(done.end() - 3, done.end());
    const Expr acc = as<Store>(group[1])->target;
    std::set<std::string> needs = names_in(group[2]);
    for (const std::string& own : definitions_in(group[2])) needs.erase(own);
    needs.erase(acc->name);
    for (const bool for_product : {true, false}) {
      const std::optional<Exit> exit = way_out(needs, for_product);
      if (!exit || (for_product ? frames_[exit->frame].is_product && !exit->saves_repeats : !exit->saves_repeats))
        continue;
      const Expr element = take_out(*exit, group, for_product);
      if (!element) continue;
      done.erase(done.end() - 3, done.end());
      read_instead(acc, element, done, rest, group[2].span);
      return;
    }
  }

  /// Whether the host can bound these extents, so that there can be memory for them.
  [[nodiscard]] bool is_free_of_data(const std::vector<Expr>& extents) const {
    std::set<std::string> bounded = arguments_;
    const auto is_bounded = [&](const Expr& expr) {
      return !has_load(expr) && !contains(expr, [&](const Expr& node) {
        return node->op == Op::variable && !bounded.contains(node->name);
      });
    };
    for (const Frame& frame : frames_) {
      const auto* loop = as<For>(*frame.stmt);
      if (loop != nullptr && is_bounded(loop->begin) && is_bounded(loop->end)) bounded.insert(loop->index->name);
    }
    return std::ranges::all_of(extents, is_bounded);
  }

  /// That none of the loops which only repeat the reduction is empty, for its accesses may rely on that. Absent unless
  /// the arguments decide it.
  [[nodiscard]] Expr when_reached(const Exit& exit, const For& reduction) const {
    const auto is_argument = [&](const std::string& name) { return arguments_.contains(name); };
    std::vector<Expr> conditions;
    for (const Frame& frame : std::span(frames_).subspan(exit.frame)) {
      const auto* loop = as<For>(*frame.stmt);
      if (loop == nullptr || as_integer(loop->step) != 1 || bounds_load(*loop)) return {};
      if (std::ranges::count(exit.loops, loop) > 0) continue;
      if (!std::ranges::all_of(names_in({Let{"", loop->end - loop->begin}}), is_argument)) return {};
      if (loop->begin != reduction.begin || loop->end != reduction.end)
        conditions.push_back(less(loop->begin, loop->end));
    }
    return conditions.empty() ? boolean(true) : simplify(all_of(conditions));
  }

  /// The element that then holds the reduction's value; absent if it had better stay.
  Expr take_out(const Exit& exit, const Block& group, bool as_product) {
    const Type type = as<Store>(group[1])->target->type;
    Buffer buffer{.name = "?", .type = type, .space = Space::registers};
    std::vector<Expr> subscripts;
    for (const For* loop : exit.loops) {
      buffer.shape.push_back(as_integer(loop->begin) == 0 ? loop->end : simplify(maximum(trip_count(*loop), 0)));
      subscripts.push_back(simplify(loop->index - loop->begin));
    }
    if (!is_free_of_data(buffer.shape)) return {};
    buffers_[buffer.name] = buffer;
    Frame& frame = frames_[exit.frame];
    const Block trial = nest_for(exit, group, load(buffer.name, type, subscripts));
    if (as_product && !is_worth_matrix_units(trial.front())) return {};
    const bool is_safe = proven_in_bounds({If{boolean(true), trial}}, frame.premises, buffers_);
    const Expr is_reached = is_safe ? boolean(true) : when_reached(exit, *as<For>(group[2]));
    if (!is_reached) return {};
    const auto guarded = [&](const Block& nest) {
      return as_integer(is_reached) == 1 ? nest : Block{{If{is_reached, nest}, group[2].span}};
    };

    const auto [entry, is_new] = frame.taken_out.try_emplace(print(with_numbered_names(guarded(trial))));
    if (is_new) {
      buffer.name = entry->second = names_.fresh(as_product ? "product" : "reduced");
      buffers_[buffer.name] = buffer;
      frame.before.push_back({Decl{buffer}, group[2].span});
      append(frame.before, guarded(nest_for(exit, group, load(buffer.name, type, subscripts))));
      for (std::size_t level = 0; level < exit.frame; ++level) frames_[level].inside.insert(buffer.name);
    }
    return load(entry->second, type, subscripts);
  }

  static Block nest_for(const Exit& exit, Block group, const Expr& element) {
    const SourceSpan span = group[2].span;
    group.push_back({Store{element, as<Store>(group[1])->target}, span});
    for (auto loop = exit.loops.rbegin(); loop != exit.loops.rend(); ++loop) {
      group = wrap({*loop}, std::move(group), span);
      as<For>(group.front())->kind = LoopKind::map;
    }
    return group;
  }

  void read_instead(const Expr& acc, const Expr& element, Block& done, std::span<Stmt> rest, const SourceSpan& span) {
    Expr replacement = element;
    if (std::ranges::any_of(rest, [&](const Stmt& stmt) { return effects_of(stmt).writes.contains(acc->name); })) {
      replacement = load(names_.fresh(acc->name), acc->type);
      append(done,
             {{Decl{{replacement->name, acc->type, {}, Space::registers}}, span}, {Store{replacement, element}, span}});
      for (Frame& frame : frames_) frame.inside.insert(replacement->name);
    }
    for (Stmt& stmt : rest)
      rewrite_expressions(stmt, [&](const Expr& node) { return node == acc ? replacement : node; });
  }

  std::map<std::string, Buffer> buffers_;
  Names names_;
  std::set<std::string> arguments_;  ///< And sizes.
  std::vector<Frame> frames_;
};

}  // namespace

Kernel outline_reductions(Kernel kernel) {
  Outliner(kernel).run(kernel.body, premises_of(kernel));
  return make_names_unique(std::move(kernel));
}

}  // namespace warploom
