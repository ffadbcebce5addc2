#pragma once

#include <map>

#include "ir/kernel.h"

namespace warploom {

/// What is declared at one point of a kernel, and so which expressions are well formed there. Each function throws
/// `Environment::Fault`, which the verifier places in the source.
class Environment {
 public:
  struct Fault : std::runtime_error {
    using std::runtime_error::runtime_error;
  };

  explicit Environment(Stage stage) : stage_(stage) {}

  void declare_variable(const std::string& name, Type type);
  /// `buffer` must outlive its declaration.
  void declare_buffer(const Buffer& buffer, bool writable);
  bool declares(const std::string& name) const { return symbols_.contains(name); }
  /// How many names are declared; `close` forgets those declared since.
  std::size_t mark() const { return order_.size(); }
  void close(std::size_t mark);

  /// Any expression that gives a number or a boolean.
  void check_value(const Expr& expr) const;
  void check_value(const Expr& expr, Type type, std::string_view role) const;
  /// An `i32` or an `i64`.
  void check_index(const Expr& expr, std::string_view role) const;
  /// A load or an address, as `op` says.
  const Buffer& check_element(const Expr& expr, Op op, bool written = false) const;
  void check_call(const Expr& expr) const;

 private:
  struct Symbol {
    Type type = Type::none;
    const Buffer* buffer = nullptr;
    bool writable = false;
  };

  void declare(const std::string& name, Symbol symbol);
  const Symbol& find(const ExprNode& use) const;
  void check_operator(const Expr& expr) const;

  Stage stage_;
  std::map<std::string, Symbol> symbols_;
  std::vector<std::string> order_;
};

/// Throws `Environment::Fault` unless `name` can stand as a name in printed IR and in generated source.
void check_name(const std::string& name);
/// For any operation but a load, an address or a call.
std::size_t operand_count(Op op);
/// Whether a binary or unary operator has a meaning on operands of `type`.
bool applies_to(Op op, Type type);

}  // namespace warploom
