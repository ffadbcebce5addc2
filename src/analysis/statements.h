#pragma once

#include <functional>

#include "analysis/terms.h"

namespace warploom {

// Small questions about what statements hold, shared by analysis, scheduling and lowering.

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

/// The condition, marked as one that usual data never meets. What it guards must be right, and need not be fast.
inline Expr seldom(const Expr& condition) { return call("seldom", Type::boolean, {condition}); }
inline bool is_seldom(const Expr& expr) { return expr->op == Op::call && expr->name == "seldom"; }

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
