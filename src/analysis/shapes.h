#pragma once

#include <functional>

#include "analysis/access.h"

namespace warploom {

// Small questions about the form of expressions and loop nests, shared by analysis, scheduling and lowering.

/// About how many instructions the expression takes, not counting plain subscripts.
int cost_of(const Expr& expr);
/// The expression without the casts around it that only widen it.
Expr unwidened(const Expr& expr);
bool is_narrow(Type type);
bool mentions_any(const Expr& expr, const std::set<std::string>& names);
/// Whether the sets have a name in common.
bool meet(const std::set<std::string>& a, const std::set<std::string>& b);
/// The coefficient of the variable `name` in an integer expression; absent if it also appears in another way.
std::optional<std::int64_t> slope_along(const Expr& expr, const std::string& name);
/// Gives variables and buffers their new names.
Expr renamed(const Expr& expr, const std::map<std::string, std::string>& names);

/// `first * second * ... / divisor / ...`, perhaps negated.
struct Factors {
  std::vector<Expr> factors;
  std::vector<Expr> divisors;
  bool negated = false;
};
Factors factors_of(const Expr& expr);
/// The terms of a sum; one that is subtracted comes negated.
std::vector<Expr> terms_of(const Expr& expr);
/// `1` for no factors.
Expr product_of(const std::vector<Expr>& factors, Type type);

/// Visits every node of every expression in the statement.
void visit_expressions(const Stmt& stmt, const std::function<void(const Expr&)>& visitor);
/// Rewrites every expression in the statement, children before parents, the targets of stores included.
void rewrite_expressions(Stmt& stmt, const std::function<Expr(const Expr&)>& rule);
/// Visits the loads whose values the statement itself uses; updating an element is not using it.
void visit_loads(const Stmt& stmt, const std::function<void(const Expr&)>& visitor);
void rename_buffer(Stmt& stmt, const std::string& from, const std::string& to);
/// Whether a statement, a loop or a node of an expression passes the test, at any depth.
bool any_statement(const Block& block, const std::function<bool(const Stmt&)>& test);
bool any_loop(const Block& block, const std::function<bool(const For&)>& test);
bool any_node(const Block& block, const std::function<bool(const Expr&)>& test);
bool mentions(const Block& block, const std::string& name);
/// The variables and buffers that the statement mentions.
std::set<std::string> names_in(const Stmt& stmt);
/// The buffer, let or index that the statement itself defines, or nothing.
std::string name_defined_by(const Stmt& stmt);
/// Those at any depth.
std::set<std::string> definitions_in(const Stmt& stmt);
std::set<std::string> definitions_in(const Block& block);
bool has_loop(const Block& block);
/// Whether the user bound any loop in the statement to a level.
bool has_binding(const Stmt& stmt);

inline bool is_parallel(const For& loop) { return loop.kind == LoopKind::map || loop.kind == LoopKind::reduction; }
/// The loops from `stmt` inwards, for as long as each is all of the one before.
std::vector<const For*> perfect_nest(const Stmt& stmt);
bool bounds_mention(const For& loop, const std::set<std::string>& names);
bool bounds_load(const For& loop);
bool same_range(const For& a, const For& b);
/// Whether the loop runs over exactly `0..extent`.
bool spans(const For& loop, const Expr& extent);
/// How many iterations the loop makes; its step must be a constant.
Expr trip_count(const For& loop);
/// Whether the statement is sure to assign every element of `buffer`.
bool overwrites(const Stmt& stmt, const Buffer& buffer);
/// The store of a perfect nest that only sets elements to a constant; null for any other statement.
const Store* fill_of(const Stmt& stmt);
/// `body` inside copies of the loops, the first outermost.
Block wrap(const std::vector<const For*>& loops, Block body, const SourceSpan& span);
/// Throws the `Error` for a bound loop whose binding cannot hold.
[[noreturn]] void refuse_binding(const For& loop, const SourceSpan& span, const std::string& reason,
                                 const std::string& advice = {});

/// Which statements of a block write each buffer.
class Writers {
 public:
  explicit Writers(const Block& block);
  /// Whether any of the statements `begin..end` writes a buffer that `expr` loads from.
  [[nodiscard]] bool change(const Expr& expr, std::size_t begin, std::size_t end) const;

 private:
  std::map<std::string, std::vector<std::size_t>> positions_;
};

}  // namespace warploom
