#pragma once

#include <map>

#include "frontend/cursor.h"
#include "frontend/operators.h"

namespace warploom::frontend {

/// Reads the expressions of printed IR, as they stand: nothing is folded or converted, and types are left for the
/// verifier to check.
class ExpressionReader {
 public:
  explicit ExpressionReader(Cursor& cursor) : in_(cursor) {}

  /// The type of an unmarked literal in a subscript.
  Type index_type = Type::i64;
  /// Whether a name that nothing declares is declared by its use: as an `f32` buffer, or a variable of `index_type`.
  bool lenient = false;

  /// A later declaration of a name replaces an earlier one; the verifier checks scopes.
  void declare(const std::string& name, Type type) { types_[name] = type; }

  /// `context` is the type that a lone unmarked literal takes, or `none` for its own.
  Expr expression(Type context = Type::none);
  /// `a, b]`
  std::vector<Expr> indices();
  /// `x[i]`
  Expr element();
  /// `&x[i]`
  Expr element_address();
  Type type();
  std::int64_t signed_integer();

 private:
  struct Operand {
    Expr expr;
    bool unmarked = false;  ///< A literal that waits for a type; it is held as an `i64` or `f64`.
    int height = 1;
    SourceSpan span;
  };

  Operand conditional();
  Operand operation(Precedence loosest);
  Operand operand();
  Operand literal();
  Operand access(Op op);
  Operand primitive();
  Operand function();
  std::vector<Operand> list(std::string_view closer);
  Type type_of(const std::string& name, Type assumed, const SourceSpan& span);

  static Expr typed(const Operand& operand, Type context);
  /// `node` over `args`, whose unmarked literals take `context`.
  static Operand build(ExprNode node, const std::vector<Operand>& args, Type context, const SourceSpan& span);
  static Operand pair_up(Op op, const Operand& a, const Operand& b, const SourceSpan& span);

  Cursor& in_;
  std::map<std::string, Type> types_;
  int depth_ = 0;
};

}  // namespace warploom::frontend
