#include "analysis/bounds.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analysis/integer_sets.h"
#include "analysis/loop_forms.h"
#include "ir/print.h"
#include "ir/simplify.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// A guard repeats its subscript, so gathers within gathers grow threefold at each level.
constexpr int largest_guarded_subscript = 5000;
/// An `i64` argument in a check is held below this, so that the check's own arithmetic cannot wrap.
constexpr std::int64_t largest_offset = std::int64_t{1} << 48;

std::vector<Expr> with(std::vector<Expr> conditions, const Expr& more) {
  conditions.push_back(more);
  return conditions;
}

Expr negated(const Expr& condition) { return unary(Op::logical_not, condition); }

/// The loops from `nest` inwards, for as long as each is the last statement of the one before.
std::vector<const For*> last_loops(const Stmt& nest) {
  std::vector<const For*> loops;
  for (const For* loop = as<For>(nest); loop != nullptr && !loop->body.empty(); loop = as<For>(loop->body.back()))
    loops.push_back(loop);
  return loops;
}

/// An element that every iteration of a nest of sums stores last, and the extent of its axis that the outermost index
/// runs along. Absent unless every store that outlasts an iteration has that index on such an axis.
std::pair<Expr, Expr> row_stored_by(const Stmt& nest, const std::map<std::string, Buffer>& buffers) {
  const std::vector<const For*> loops = last_loops(nest);
  const std::set<std::string> own = definitions_in(nest);
  const auto is_plain = [&](const For* loop) {
    return as_integer(loop->step) == 1 && !bounds_load(*loop) && !bounds_mention(*loop, own);
  };
  if (loops.empty() || !has_loop(loops.back()->body) || !std::all_of(loops.begin() + 1, loops.end(), is_plain))
    return {};
  const auto* last = as<Store>(loops.back()->body.back());
  if (last == nullptr || own.contains(last->target->name)) return {};
  const auto extent_at = [&](const Expr& target) {
    const auto axis = std::ranges::find(target->args, loops.front()->index);
    return axis == target->args.end() ? Expr() : buffers.at(target->name).shape.at(axis - target->args.begin());
  };
  const Expr extent = extent_at(last->target);
  const auto is_elsewhere = [&](const Stmt& stmt) {
    const auto* store = as<Store>(stmt);
    return store != nullptr ? !own.contains(store->target->name) && extent_at(store->target) != extent
                            : as<Check>(stmt) != nullptr;
  };
  return !extent || any_statement({nest}, is_elsewhere) ? std::pair<Expr, Expr>() : std::pair(last->target, extent);
}

/// Adds the loads that the expression is sure to make, and that have `index` as a subscript.
void add_sure_reads(const Expr& expr, const Expr& index, std::vector<Expr>& reads) {
  if (expr->op == Op::load && std::ranges::count(expr->args, index) > 0) reads.push_back(expr);
  const bool is_lazy = expr->op == Op::select || expr->op == Op::logical_and || expr->op == Op::logical_or;
  for (std::size_t at = 0; at < (is_lazy ? 1 : expr->args.size()); ++at) add_sure_reads(expr->args[at], index, reads);
}

/// The elements at the loop's index that each of its iterations reads, if all that it does is to reduce them.
std::vector<Expr> reads_reduced_by(const Stmt& nest) {
  const Expr& index = as<For>(nest)->index;
  const std::set<std::string> own = definitions_in(nest);
  const auto does_more = [&](const Stmt& stmt) {
    const auto* store = as<Store>(stmt);
    const auto* loop = as<For>(stmt);
    if (store != nullptr)
      return !own.contains(store->target->name) && (!store->combine || mentions(store->target, index->name));
    return loop != nullptr ? bounds_load(*loop) || bounds_mention(*loop, own)
                           : as<If>(stmt) != nullptr || as<Check>(stmt) != nullptr;
  };
  std::vector<Expr> reads;
  if (any_statement(as<For>(nest)->body, does_more)) return reads;
  visit(as<For>(nest)->body, [&](const Stmt& stmt) {
    for (const Expr* expr : expressions_of(stmt)) add_sure_reads(*expr, index, reads);
  });
  std::erase_if(reads, [&](const Expr& read) { return own.contains(read->name); });
  return reads;
}

class Guards {
 public:
  explicit Guards(const Kernel& kernel)
      : sizes_(premises_of(kernel)),
        parameters_(kernel.sizes.begin(), kernel.sizes.end()),
        written_(effects_of(kernel.body).writes),
        faults_buffer_(Names(kernel).fresh("faults")),
        faults_(kernel.faults) {
    for (const Parameter& parameter : kernel.parameters) {
      buffers_[parameter.buffer.name] = parameter.buffer;
      if (parameter.passing != Passing::value) continue;
      parameters_.insert(parameter.buffer.name);
      if (parameter.buffer.type == Type::i64) offsets_.insert(parameter.buffer.name);
    }
    for (const Stmt& stmt : kernel.body) {
      const auto* decl = as<Decl>(stmt);
      if (decl != nullptr && decl->buffer.space == Space::faults) faults_buffer_ = decl->buffer.name;
    }
  }

  Kernel apply(Kernel kernel) {
    std::erase_if(kernel.body,
                  [](const Stmt& stmt) { return as<Decl>(stmt) && as<Decl>(stmt)->buffer.space == Space::faults; });
    Block body = guarded(std::move(kernel.body), sizes_);
    if (!faults_.empty()) checks_.push_back({Decl{{faults_buffer_, Type::i32, {1}, Space::faults}}, kernel.span});
    kernel.body = std::move(checks_);
    append(kernel.body, std::move(body));
    kernel.faults = std::move(faults_);
    return kernel;
  }

 private:
  Block guarded(Block block, const std::vector<Expr>& when) {
    Block result;
    for (Stmt& stmt : block) {
      span_ = stmt.span;
      if (as<Store>(stmt) != nullptr) {
        result.push_back(guarded_store(std::move(stmt), when));
        continue;
      }
      if (as<Decl>(stmt) == nullptr) {
        for (Expr* expr : expressions_of(stmt)) *expr = guarded(*expr, when);
      }
      if (const auto* decl = as<Decl>(stmt)) buffers_[decl->buffer.name] = decl->buffer;
      if (const auto* let = as<Let>(stmt)) lets_.insert(let->name);
      if (auto* loop = as<For>(stmt)) {
        append(result, clamp_range(stmt, when));
        std::vector<Expr> inside = when;
        const For bounds{loop->index, frozen(loop->begin), frozen(loop->end), frozen(loop->step)};
        std::ranges::copy(range_conditions(bounds), std::back_inserter(inside));
        loop->body = guarded(std::move(loop->body), inside);
      }
      if (auto* branch = as<If>(stmt)) {
        const Expr condition = frozen(branch->condition);
        branch->then = guarded(std::move(branch->then), with(when, condition));
        branch->otherwise = guarded(std::move(branch->otherwise), with(when, negated(condition)));
      }
      result.push_back(std::move(stmt));
    }
    return result;
  }

  /// Cuts a range that comes from data to the rows that a nest of sums stores, so that the sums need no guards. Returns
  /// the one report that stands for theirs.
  Block clamp_range(Stmt& stmt, const std::vector<Expr>& when) {
    For& loop = *as<For>(stmt);
    const bool is_data = has_load(as_data(loop.begin)) || has_load(as_data(loop.end));
    if (!is_data || as_integer(loop.step) != 1 || bounds_mention(loop, written_)) return {};
    const auto [element, extent] = row_stored_by(stmt, buffers_);
    if (!element) {
      for (const Expr& read : reads_reduced_by(stmt)) clamp_terms(loop, read, when);
      return {};
    }
    std::vector<Expr> inside = when;
    std::ranges::copy(range_conditions({loop.index, frozen(loop.begin), frozen(loop.end), loop.step}),
                      std::back_inserter(inside));
    if (implies(inside, less(loop.index, extent)) && implies(inside, less_equal(0, loop.index))) return {};
    Expr strays = binary(Op::logical_or, less(loop.begin, 0), less(extent, loop.end));
    for (const For* each : last_loops(stmt)) strays = both(less(each->begin, each->end), strays);
    loop.begin = maximum(loop.begin, 0);
    loop.end = minimum(loop.end, extent);
    return {{If{strays, {{Call{report(element)}, span_}}}, span_}};
  }

  /// Cuts a reduction's range to the axis that it reads. The report is part of the bound, so the terms need no guards.
  void clamp_terms(For& loop, const Expr& read, const std::vector<Expr>& when) {
    const Expr extent =
        buffers_.at(read->name).shape.at(std::ranges::find(read->args, loop.index) - read->args.begin());
    std::vector<Expr> inside = when;
    std::ranges::copy(range_conditions({loop.index, frozen(loop.begin), frozen(loop.end), loop.step}),
                      std::back_inserter(inside));
    const Expr is_empty = less_equal(loop.end, loop.begin);
    const auto checked = [&](const Expr& bound, const Expr& fits) {
      return bound + select(binary(Op::logical_or, fits, is_empty), 0, report(read));
    };
    if (!implies(inside, less_equal(0, loop.index)))
      loop.begin = maximum(checked(loop.begin, less_equal(0, loop.begin)), 0);
    if (!implies(inside, less(loop.index, extent)))
      loop.end = minimum(checked(loop.end, less_equal(loop.end, extent)), extent);
  }

  Stmt guarded_store(Stmt stmt, const std::vector<Expr>& when) {
    Store& store = *as<Store>(stmt);
    const Expr original = store.target;
    store.value = guarded(store.value, when);
    store.target = with_guarded_operands(original, when);
    const Expr inside = guard_for(original, store.target, when);
    if (!inside) return stmt;
    return {If{inside, {stmt}, {{Call{report(original)}, span_}}}, span_};
  }

  Expr guarded(const Expr& expr, const std::vector<Expr>& when) {
    Expr result = with_guarded_operands(expr, when);
    const Expr inside = expr->op == Op::load ? guard_for(expr, result, when) : Expr();
    return inside ? select(inside, result, cast(expr->type, report(expr))) : result;
  }

  Expr with_guarded_operands(const Expr& expr, const std::vector<Expr>& when) {
    const bool lazy = expr->op == Op::select || expr->op == Op::logical_and || expr->op == Op::logical_or;
    std::vector<Expr> args = expr->args;
    for (std::size_t position = 0; position < args.size(); ++position) {
      if (!lazy || position == 0) {
        args[position] = guarded(args[position], when);
        continue;
      }
      const Expr test = as_data(args[0]);
      const bool on_failure = expr->op == Op::logical_or || position == 2;
      args[position] = guarded(args[position], with(when, on_failure ? negated(test) : test));
    }
    return with_args(expr, std::move(args));
  }

  /// What must be tested where the access happens; absent if nothing. Adds the checks that the host can make.
  Expr guard_for(const Expr& original, const Expr& element, const std::vector<Expr>& when) {
    std::vector<Expr> tests;
    for (const Expr& bound : bounds_of(element->args, buffers_.at(element->name))) {
      if (cost_of(bound) > largest_guarded_subscript) {
        throw Error(span_, "this subscript nests too many other accesses", "name the inner ones with `let`");
      }
      const Expr goal = as_data(bound);
      // Integer sets do not know that a type limits data, as it does a byte that indexes a table.
      if (as_integer(simplify(goal)) == 1 || implies(when, goal)) continue;
      if (const Expr check = condition_for_never(with(when, negated(goal)), sizes_, parameters_)) {
        // The message leaves out the sizes at which the access never happens.
        add_check(check, condition_for_never(with(when, negated(goal)), when, parameters_), original);
      } else {
        tests.push_back(bound);
      }
    }
    return tests.empty() ? Expr() : all_of(tests);
  }

  [[nodiscard]] std::string out_of_bounds(const Expr& element) const {
    std::vector<std::string> shape;
    for (const Expr& extent : buffers_.at(element->name).shape) shape.push_back(describe(extent));
    const std::string where = location(span_);
    return fmt::format("{}{}{} is out of bounds: {} has the shape [{}]", where, where.empty() ? "" : ": ",
                       describe(element), element->name, fmt::join(shape, ", "));
  }

  void add_check(const Expr& condition, const Expr& needed, const Expr& element) {
    if (!checked_.insert(print(condition)).second) return;
    visit(condition, [&](const Expr& node) {
      if (offsets_.erase(node->name) == 0) return;
      checks_.push_back({Check{both(less(-largest_offset, node), less(node, largest_offset)),
                               fmt::format("{} is too large to be part of an index", node->name)},
                         span_});
    });
    std::string message = out_of_bounds(element);
    if (needed && !as_integer(needed)) message += fmt::format(", and the access needs {}", describe(needed));
    checks_.push_back({Check{condition, std::move(message)}, span_});
  }

  Expr report(const Expr& element) {
    faults_.push_back(out_of_bounds(element));
    return call("report_fault", Type::i32, {address(faults_buffer_, Type::i32, {0}), std::ssize(faults_)});
  }

  /// The lets that are left hold data, of which integer sets know nothing.
  [[nodiscard]] Expr as_data(const Expr& expr) const {
    return rewrite(expr, [&](const Expr& node) {
      return node->op == Op::variable && lets_.contains(node->name) ? load(node->name, node->type) : node;
    });
  }

  /// For a condition that governs later statements, by when memory may have changed.
  Expr frozen(const Expr& expr) {
    return rewrite(as_data(expr), [&](const Expr& node) {
      const bool changes = node->op == Op::load && written_.contains(node->name);
      return changes ? load(fmt::format("?{}", ++unknowns_), node->type) : node;
    });
  }

  Premises sizes_;
  std::set<std::string> parameters_;
  std::set<std::string> written_;
  std::string faults_buffer_;
  std::vector<std::string> faults_;
  std::set<std::string> offsets_;  ///< The `i64` arguments that no check limits yet.
  std::set<std::string> lets_;
  std::map<std::string, Buffer> buffers_;
  std::set<std::string> checked_;
  Block checks_;
  SourceSpan span_;
  int unknowns_ = 0;
};

}  // namespace

std::vector<Expr> bounds_of(const std::vector<Expr>& subscripts, const Buffer& buffer) {
  std::vector<Expr> bounds;
  for (std::size_t axis = 0; axis < subscripts.size(); ++axis) {
    bounds.push_back(less_equal(0, subscripts[axis]));
    bounds.push_back(less(subscripts[axis], buffer.shape.at(axis)));
  }
  return bounds;
}

Kernel guard_accesses(Kernel kernel) {
  Guards guards(kernel);
  return guards.apply(std::move(kernel));
}

bool proven_in_bounds(const Stmt& stmt, const Premises& premises, const std::map<std::string, Buffer>& buffers) {
  for (const auto& [name, accesses] : accesses_of(stmt).by_buffer) {
    for (const Access& access : accesses) {
      if (access.subscripts.empty()) continue;
      std::vector<Expr> conditions = premises;
      conditions.insert(conditions.end(), access.when.begin(), access.when.end());
      const auto holds = [&](const Expr& bound) { return implies(conditions, bound); };
      if (!std::ranges::all_of(bounds_of(access.subscripts, buffers.at(name)), holds)) return false;
    }
  }
  return true;
}

}  // namespace warploom
