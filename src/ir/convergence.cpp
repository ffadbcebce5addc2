#include "ir/convergence.h"

#include <fmt/format.h>

#include "ir/evaluate.h"
#include "ir/primitives.h"
#include "ir/print.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// Threads that disagree within the narrowest warp disagree within any wider one.
constexpr int narrowest_warp = 32;
constexpr int warpgroup_threads = 128;

enum class Reach : std::uint8_t { always, perhaps, never };

/// Whether each thread passes the conditions on its index that are around a statement.
struct Path {
  std::vector<Reach> threads;
  std::string condition;  ///< The innermost, for the message.
};

/// A name that no program can use.
std::string thread_variable(std::int64_t axis) { return fmt::format("@{}", axis); }

class Convergence {
 public:
  explicit Convergence(const Launch& launch)
      : block_(launch.block), threads_(launch.block[0] * launch.block[1] * launch.block[2]) {}

  void walk(const Block& block) { walk(block, {std::vector(static_cast<std::size_t>(threads_), Reach::always), ""}); }

 private:
  void walk(const Block& block, const Path& path) {
    for (const Stmt& stmt : block) {
      if (!path.condition.empty()) {
        for (const Expr* expr : expressions_of(stmt)) {
          visit(*expr, [&](const Expr& part) { require_together(part, path, stmt.span); });
        }
      }
      if (const auto* let = as<Let>(stmt)) lets_[let->name] = let->value;
      if (const auto* branch = as<If>(stmt)) {
        walk(branch->then, narrowed(path, branch->condition));
        walk(branch->otherwise, narrowed(path, unary(Op::logical_not, branch->condition)));
      } else {
        for (const Block* inner : blocks_of(stmt)) walk(*inner, path);
      }
    }
    for (const Stmt& stmt : block) {
      if (const auto* let = as<Let>(stmt)) lets_.erase(let->name);
    }
  }

  /// `expr` with its lets inlined and a variable for each thread index. What is too deep to inline stays unknown.
  Expr in_thread_indices(const Expr& expr, int depth = 6) const {
    return rewrite(expr, [&](const Expr& part) {
      if (part->op == Op::variable && lets_.contains(part->name) && depth > 0) {
        return in_thread_indices(lets_.at(part->name), depth - 1);
      }
      if (part->op != Op::call) return part;
      if (part->name == "thread_index") return variable(thread_variable(part->constants[0]), Type::i32);
      return part->name == "warp_uniform" ? part->args[0] : part;
    });
  }

  Path narrowed(Path path, const Expr& condition) const {
    for (const Expr& term : conjuncts(condition)) {
      const Expr test = in_thread_indices(term);
      if (!contains(test, [](const Expr& part) { return part->name.starts_with('@'); })) continue;
      path.condition = print(term);
      Integers indices;
      std::array<std::int64_t*, 3> index = {};
      for (int axis = 0; axis < 3; ++axis) index.at(axis) = &indices[thread_variable(axis)];
      for (int thread = 0; thread < threads_; ++thread) {
        *index[0] = thread % block_[0];
        *index[1] = thread / block_[0] % block_[1];
        *index[2] = thread / block_[0] / block_[1];
        const auto holds = evaluate(test, indices);
        const Reach known = holds == 0 ? Reach::never : Reach::always;
        path.threads[thread] = std::max(path.threads[thread], holds ? known : Reach::perhaps);
      }
    }
    return path;
  }

  void require_together(const Expr& expr, const Path& path, const SourceSpan& span) const {
    if (expr->op != Op::call) return;
    const Scope scope = find_primitive(expr->name)->scope;
    if (scope == Scope::thread) return;
    const int part = scope == Scope::warpgroup ? warpgroup_threads : narrowest_warp;
    const int together = scope >= Scope::block ? threads_ : part;
    for (int first = 0; first < threads_; first += together) {
      const auto begin = path.threads.begin() + first;
      const auto end = path.threads.begin() + std::min(first + together, threads_);
      const auto arrives = std::find(begin, end, Reach::always);
      const auto stays_away = std::find(begin, end, Reach::never);
      if (arrives == end || stays_away == end) continue;
      throw Error(span, fmt::format("threads {} and {} must reach @{} together, but under '{}' only the first does",
                                    arrives - path.threads.begin(), stays_away - path.threads.begin(), expr->name,
                                    path.condition));
    }
  }

  std::array<int, 3> block_;
  int threads_;
  Substitution lets_;
};

}  // namespace

void verify_convergence(const Launch& launch) { Convergence(launch).walk(launch.body); }

}  // namespace warploom
