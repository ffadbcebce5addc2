#include "ir/environment.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ir/number.h"
#include "ir/primitives.h"
#include "ir/print.h"

namespace warploom {
namespace {

template <class... Values>
[[noreturn]] void fail(fmt::format_string<Values...> message, Values&&... values) {
  throw Environment::Fault(fmt::format(message, std::forward<Values>(values)...));
}

bool is_value(Type type) { return type >= Type::boolean; }

void check_constant(const ExprNode& number) {
  if (!is_float(number.type) && wrap_to(number.type, number.integer) != number.integer) {
    fail("{} does not fit in {}", number.integer, name_of(number.type));
  }
  if (is_float(number.type) && !std::isnan(number.real) && round_to(number.type, number.real) != number.real) {
    fail("{} is not exactly a value of {}", number.real, name_of(number.type));
  }
}

}  // namespace

void check_name(const std::string& name) {
  const auto is_digit = [](unsigned char letter) { return letter >= '0' && letter <= '9'; };
  const auto is_part = [&](unsigned char letter) {
    return is_digit(letter) || letter == '_' || letter >= 0x80 || ((letter | 0x20U) >= 'a' && (letter | 0x20U) <= 'z');
  };
  if (name.empty() || is_digit(name[0]) || !std::ranges::all_of(name, is_part)) fail("'{}' is not a valid name", name);
}

std::size_t operand_count(Op op) {
  if (op == Op::constant || op == Op::variable) return 0;
  if (op == Op::select || op == Op::fma) return 3;
  return is_binary(op) ? 2 : 1;
}

bool applies_to(Op op, Type type) {
  if (type != wide(type)) return false;
  switch (op) {
    case Op::min:
    case Op::max:
    case Op::equal:
    case Op::not_equal:
    case Op::less:
    case Op::less_equal: return true;
    case Op::add:
    case Op::sub:
    case Op::mul:
    case Op::floor_div:
    case Op::floor_mod:
    case Op::negate:
    case Op::abs:
    case Op::relu: return type != Type::boolean;
    case Op::udiv:
    case Op::umod:
    case Op::shift_left:
    case Op::shift_right: return is_integer(type);
    case Op::philox: return type == Type::i64;
    case Op::bit_and:
    case Op::bit_or:
    case Op::bit_xor: return !is_float(type);
    case Op::logical_and:
    case Op::logical_or:
    case Op::logical_not: return type == Type::boolean;
    default: return is_float(type);
  }
}

void Environment::declare(const std::string& name, Symbol symbol) {
  check_name(name);
  if (!symbols_.emplace(name, symbol).second) fail("'{}' is already declared, and a name cannot be shadowed", name);
  order_.push_back(name);
}

void Environment::declare_variable(const std::string& name, Type type) {
  if (type == Type::none) fail("'{}' has no type", name);
  declare(name, {.type = type});
}

void Environment::declare_buffer(const Buffer& buffer, bool writable) {
  if (!is_value(buffer.type)) fail("'{}' cannot hold elements of type {}", buffer.name, name_of(buffer.type));
  declare(buffer.name, {buffer.type, &buffer, writable});
}

void Environment::close(std::size_t mark) {
  for (; order_.size() > mark; order_.pop_back()) symbols_.erase(order_.back());
}

const Environment::Symbol& Environment::find(const ExprNode& use) const {
  const auto found = symbols_.find(use.name);
  if (found == symbols_.end()) fail("'{}' is not declared here", use.name);
  const Symbol& symbol = found->second;
  if (use.op == Op::variable && symbol.buffer != nullptr) fail("'{}' is a buffer, and needs subscripts", use.name);
  if (use.op != Op::variable && symbol.buffer == nullptr) fail("'{}' is a variable, not a buffer", use.name);
  if (symbol.type != use.type) {
    fail("'{}' is declared as {} but used as {}", use.name, name_of(symbol.type), name_of(use.type));
  }
  return symbol;
}

void Environment::check_value(const Expr& expr) const {
  if (!expr) fail("an expression is missing");
  if (expr->op == Op::address) fail("the address of '{}' can only be the argument of a primitive", expr->name);
  if (!is_value(expr->type)) fail("'{}' has no value", expr->name.empty() ? name_of(expr->op) : expr->name);
  if (expr->op == Op::load) {
    check_element(expr, Op::load);
  } else if (expr->op == Op::call) {
    check_call(expr);
  } else {
    check_operator(expr);
  }
}

void Environment::check_value(const Expr& expr, Type type, std::string_view role) const {
  check_value(expr);
  if (expr->type != type) fail("{} must be {}, but '{}' is {}", role, name_of(type), print(expr), name_of(expr->type));
}

void Environment::check_index(const Expr& expr, std::string_view role) const {
  check_value(expr);
  if (expr->type == Type::i32 || expr->type == Type::i64) return;
  fail("{} must be i32 or i64, but '{}' is {}", role, print(expr), name_of(expr->type));
}

const Buffer& Environment::check_element(const Expr& expr, Op op, bool written) const {
  if (!expr || expr->op != op) fail("expected {}", op == Op::load ? "an element, as x[i]" : "an address, as &x[i]");
  const Symbol& symbol = find(*expr);
  for (const Expr& subscript : expr->args) check_index(subscript, "a subscript");
  const bool is_offset = stage_ == Stage::threads && expr->args.size() == 1;
  if (!is_offset && expr->args.size() != symbol.buffer->shape.size()) {
    fail("'{}' has rank {}, which '{}' does not match", expr->name, symbol.buffer->shape.size(), print(expr));
  }
  if (written && !symbol.writable) fail("'{}' is read-only", expr->name);
  return *symbol.buffer;
}

void Environment::check_operator(const Expr& expr) const {
  const auto& [op, args] = std::tie(expr->op, expr->args);
  if (args.size() != operand_count(op)) internal_error("an operation has the wrong number of operands");
  for (const Expr& arg : args) check_value(arg);
  if (op == Op::constant) check_constant(*expr);
  if (op == Op::variable) find(*expr);
  if (op == Op::bitcast) {
    const Type from = args[0]->type;
    if (bytes_of(from) != bytes_of(expr->type) || from == Type::boolean || expr->type == Type::boolean)
      fail("the bits of {} cannot be read as {}", name_of(from), name_of(expr->type));
  }
  if (op < Op::select) return;

  if (op == Op::select && args[0]->type != Type::boolean) check_value(args[0], Type::boolean, "a condition");
  const Type type = args.back()->type;
  for (std::size_t at = op == Op::select ? 1 : 0; at < args.size(); ++at) {
    const Type other = args[at]->type;
    if (other != type) fail("'{}' mixes {} and {} with no conversion", print(expr), name_of(other), name_of(type));
  }
  if (op != Op::select && !applies_to(op, type))
    fail("{} does not take {}, in '{}'", name_of(op), name_of(type), print(expr));
  if (const Type result = is_comparison(op) ? Type::boolean : type; expr->type != result) {
    fail("'{}' gives {}, not {}", print(expr), name_of(result), name_of(expr->type));
  }
}

void Environment::check_call(const Expr& expr) const {
  if (!expr || expr->op != Op::call) fail("expected a call of a primitive");
  check_name(expr->name);
  const Primitive* primitive = find_primitive(expr->name);
  if (primitive == nullptr) fail("there is no primitive @{}", expr->name);
  if (std::ssize(expr->constants) != primitive->constants) {
    fail("@{} takes {} constants, not {}", expr->name, primitive->constants, expr->constants.size());
  }
  const bool open = primitive->arguments.ends_with('*');
  const std::size_t count = primitive->arguments.size() - (open ? 1 : 0);
  if (open ? expr->args.size() < count : expr->args.size() != count) {
    fail("@{} takes {}{} arguments, not {}", expr->name, open ? "at least " : "", count, expr->args.size());
  }
  for (std::size_t position = 0; position < expr->args.size(); ++position) {
    const Expr& arg = expr->args[position];
    const char kind = position < count ? primitive->arguments[position] : 'v';
    if (kind == 'v') {
      check_value(arg);
    } else if (kind == 't') {
      const bool is_map = arg && arg->op == Op::variable && find(*arg).type == Type::tensor_map;
      if (!is_map) fail("argument {} of @{} must be a tensor map", position + 1, expr->name);
    } else {
      if (!arg || arg->op != Op::address) fail("argument {} of @{} must be an address", position + 1, expr->name);
      check_element(arg, Op::address, kind == 'w');
    }
  }
}

}  // namespace warploom
