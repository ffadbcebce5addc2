#pragma once

#include <functional>
#include <map>
#include <set>

#include "ir/kernel.h"

namespace warploom {

/// The blocks directly inside a statement.
std::vector<Block*> blocks_of(Stmt& stmt);
std::vector<const Block*> blocks_of(const Stmt& stmt);
/// The expressions that a statement itself holds, targets included, but not a loop's index.
std::vector<Expr*> expressions_of(Stmt& stmt);
std::vector<const Expr*> expressions_of(const Stmt& stmt);

/// Visits parents before children.
void visit(const Expr& expr, const std::function<void(const Expr&)>& visitor);
void visit(const Block& block, const std::function<void(const Stmt&)>& visitor);
/// Visits every node of every expression in the block or statement.
void visit_expressions(const Stmt& stmt, const std::function<void(const Expr&)>& visitor);
void visit_expressions(const Block& block, const std::function<void(const Expr&)>& visitor);
bool contains(const Expr& expr, const std::function<bool(const Expr&)>& test);
/// Whether the expression mentions the variable or buffer `name`.
bool mentions(const Expr& expr, const std::string& name);

/// Rewrites children before parents.
Expr rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& rule);
/// Replaces each statement by a block, children before parents.
Block rewrite(const Block& block, const std::function<Block(Stmt)>& rule);
/// Applies `rule` to each whole expression of each statement.
Block map_expressions(Block block, const std::function<Expr(const Expr&)>& rule);

/// Replaces variables, casting each replacement to the type of the variable that it replaces.
using Substitution = std::map<std::string, Expr>;
Expr substitute(const Expr& expr, const Substitution& values);
Block substitute(const Block& block, const Substitution& values);

/// The buffers that a statement and those inside it may read and write. An address counts as both, unless the
/// primitive only reads through it.
struct Effects {
  std::set<std::string> reads;
  std::set<std::string> writes;
};
Effects effects_of(const Stmt& stmt);
Effects effects_of(const Block& block);

/// Every parameter and every buffer declared anywhere in the kernel, by name.
std::map<std::string, Buffer> buffers_of(const Kernel& kernel);
/// The buffer's strides in elements: the stated ones, else dense and row-major.
std::vector<Expr> strides_of(const Buffer& buffer);

/// Hands out names that nothing in a kernel uses yet.
class Names {
 public:
  explicit Names(const Kernel& kernel);
  /// `stem` if it is free, else `stem_2`, `stem_3` and so on.
  std::string fresh(const std::string& stem);

 private:
  std::set<std::string> taken_;
  std::map<std::string, int> last_suffix_;
};

}  // namespace warploom
