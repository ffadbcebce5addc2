#include "ir/print.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <utility>

#include "ir/names.h"

// The grammar is in docs/ir.md.

namespace warploom {
namespace {

/// As in Python, loosest first.
enum Precedence : std::uint8_t {
  conditional,
  disjunction,
  conjunction,
  negation,
  comparison,
  bitwise_or,
  bitwise_xor,
  bitwise_and,
  shift,
  sum,
  product,
  prefix,
  primary,
};

struct Infix {
  std::string_view symbol;
  Precedence precedence;
};

std::optional<Infix> infix_of(Op op) {
  switch (op) {
    case Op::add: return Infix{"+", sum};
    case Op::sub: return Infix{"-", sum};
    case Op::mul: return Infix{"*", product};
    case Op::div: return Infix{"/", product};
    case Op::floor_div: return Infix{"//", product};
    case Op::floor_mod: return Infix{"%", product};
    case Op::bit_and: return Infix{"&", bitwise_and};
    case Op::bit_or: return Infix{"|", bitwise_or};
    case Op::bit_xor: return Infix{"^", bitwise_xor};
    case Op::shift_left: return Infix{"<<", shift};
    case Op::shift_right: return Infix{">>", shift};
    case Op::equal: return Infix{"==", comparison};
    case Op::not_equal: return Infix{"!=", comparison};
    case Op::less: return Infix{"<", comparison};
    case Op::less_equal: return Infix{"<=", comparison};
    case Op::logical_and: return Infix{"and", conjunction};
    case Op::logical_or: return Infix{"or", disjunction};
    default: return std::nullopt;
  }
}

bool is_literal(const Expr& expr) { return expr && expr->op == Op::constant; }

Precedence precedence_of(const Expr& expr) {
  if (const auto infix = infix_of(expr->op)) return infix->precedence;
  if (expr->op == Op::select) return conditional;
  if (expr->op == Op::logical_not) return negation;
  return expr->op == Op::negate ? prefix : primary;
}

/// The fewest digits that read back to the same value.
std::string real_text(const ExprNode& number) {
  const auto single = static_cast<float>(number.real);
  const bool fits = number.type != Type::f64 && single == number.real;
  std::string text = fits ? fmt::format("{}", single) : fmt::format("{}", number.real);
  if (std::isfinite(number.real) && text.find_first_of(".e") == std::string::npos) text += ".0";
  return text;
}

/// `context` is the type that a literal with no mark would take here, or `none`.
std::string literal_text(const ExprNode& number, Type context) {
  if (number.type == Type::boolean) return number.integer != 0 ? "true" : "false";
  const bool real = is_float(number.type);
  const Type whole = std::in_range<std::int32_t>(number.integer) ? Type::i32 : Type::i64;
  const Type alone = real ? Type::f32 : whole;
  std::string digits = real ? real_text(number) : std::to_string(number.integer);
  if (number.type == (context == Type::none ? alone : context)) return digits;
  return fmt::format("{}:{}", digits, name_of(number.type));
}

std::string in_quotes(const std::string& text) {
  std::string result = "\"";
  for (const char letter : text) {
    switch (letter) {
      case '"': result += "\\\""; break;
      case '\\': result += "\\\\"; break;
      case '\n': result += "\\n"; break;
      case '\r': result += "\\r"; break;
      default: result += letter;
    }
  }
  return result + '"';
}

std::string assignment(const std::optional<Op>& combine) {
  if (!combine) return "=";
  const auto infix = infix_of(*combine);
  return fmt::format("{}=", infix ? infix->symbol : name_of(*combine));
}

/// ` name value`, or nothing if the value is the usual one.
std::string option(std::string_view name, std::int64_t value, std::int64_t usual) {
  return value == usual ? "" : fmt::format(" {} {}", name, value);
}

std::string flag(std::string_view name, bool set) { return set ? fmt::format(" {}", name) : ""; }

class Printer {
 public:
  /// `index` is the type of a bare literal in a subscript or a declaration. With `none`, no such literal is marked.
  explicit Printer(Type index) : index_(index) {}

  std::string text(const Expr& expr, Type context = Type::none, int at_least = conditional) const {
    if (!expr) return "<absent>";
    if (is_literal(expr)) return literal_text(*expr, context);
    return precedence_of(expr) < at_least ? fmt::format("({})", operation(*expr)) : operation(*expr);
  }

  std::string text(const Block& block, int depth) const {
    const std::string indent(2 * static_cast<std::size_t>(depth), ' ');
    std::string result;
    for (const Stmt& stmt : block) {
      result += indent + std::visit([&](const auto& node) { return statement(node, depth); }, stmt.node) + '\n';
    }
    return result;
  }

  /// Everything but the name and the element type.
  std::string placement(const Buffer& buffer, Space usual) const {
    std::string result = fmt::format("[{}]", indices(buffer.shape));
    result += flag(spelling(buffer.space), buffer.space != usual);
    if (!buffer.strides.empty()) result += fmt::format(" strides [{}]", indices(buffer.strides));
    result += option("aligned", buffer.alignment, 0) + option("offset", buffer.offset, -1);
    return buffer.layout == Layout() ? result : result + ' ' + print(buffer.layout);
  }

 private:
  std::string indices(const std::vector<Expr>& list) const {
    std::vector<std::string> parts;
    parts.reserve(list.size());
    for (const Expr& item : list) parts.push_back(text(item, index_ == Type::none && item ? item->type : index_));
    return fmt::format("{}", fmt::join(parts, ", "));
  }

  std::string beside(const Expr& expr, const Expr& other, int at_least) const {
    return text(expr, !other || is_literal(other) ? Type::none : other->type, at_least);
  }

  std::string primitive(const ExprNode& node) const {
    std::vector<std::string> args;
    args.reserve(node.args.size());
    for (const Expr& arg : node.args) args.push_back(text(arg));
    const std::string constants = node.constants.empty() ? "" : fmt::format("<{}>", fmt::join(node.constants, ", "));
    const std::string result = node.type == Type::none ? "" : fmt::format(":{}", name_of(node.type));
    return fmt::format("@{}{}({}){}", node.name, constants, fmt::join(args, ", "), result);
  }

  std::string operation(const ExprNode& node) const {
    const std::vector<Expr>& args = node.args;
    if (const auto infix = infix_of(node.op)) {
      const int right = infix->precedence + 1;
      const int left = infix->precedence == comparison ? right : right - 1;
      return fmt::format("{} {} {}", beside(args[0], args[1], left), infix->symbol, beside(args[1], args[0], right));
    }
    if (is_binary(node.op)) {
      return fmt::format("{}({}, {})", name_of(node.op), beside(args[0], args[1], conditional),
                         beside(args[1], args[0], conditional));
    }
    switch (node.op) {
      case Op::variable: return node.name;
      case Op::load: return fmt::format("{}[{}]", node.name, indices(args));
      case Op::address: return fmt::format("&{}[{}]", node.name, indices(args));
      case Op::call: return primitive(node);
      case Op::cast: return fmt::format("{}({})", name_of(node.type), text(args[0]));
      case Op::bitcast: return fmt::format("bitcast({}, {})", name_of(node.type), text(args[0]));
      case Op::select:
        return fmt::format("{} if {} else {}", beside(args[1], args[2], disjunction),
                           text(args[0], Type::none, disjunction), beside(args[2], args[1], conditional));
      case Op::fma: return fmt::format("fma({}, {}, {})", text(args[0]), text(args[1]), text(args[2]));
      case Op::logical_not: return "not " + text(args[0], Type::none, negation);
      default: break;
    }
    if (node.op == Op::negate && !is_literal(args[0])) return '-' + text(args[0], Type::none, prefix);
    return fmt::format("{}({})", name_of(node.op), text(args[0]));
  }

  std::string text(const View& view) const {
    return view.where ? fmt::format("{} where ({})", text(view.element), text(view.where)) : text(view.element);
  }

  std::string braced(const Block& block, int depth) const {
    return fmt::format(" {{\n{}{:{}}}}", text(block, depth + 1), "", 2 * depth);
  }

  std::string statement(const Decl& decl, int /*depth*/) const {
    const Buffer& buffer = decl.buffer;
    return fmt::format("decl {}: {}{}", buffer.name, name_of(buffer.type), placement(buffer, Space::registers));
  }

  std::string statement(const Let& let, int /*depth*/) const {
    return fmt::format("let {} = {}", let.name, text(let.value));
  }

  std::string statement(const Store& store, int /*depth*/) const {
    return fmt::format("{} {} {}", text(store.target), assignment(store.combine),
                       beside(store.value, store.target, conditional));
  }

  std::string statement(const If& branch, int depth) const {
    const std::string otherwise = branch.otherwise.empty() ? "" : " else" + braced(branch.otherwise, depth);
    return "if " + text(branch.condition) + braced(branch.then, depth) + otherwise;
  }

  std::string statement(const For& loop, int depth) const {
    const Type type = loop.index ? loop.index->type : Type::i64;
    const auto bound = [&](const Expr& expr) { return text(expr, type, disjunction); };
    std::string line = "for " + text(loop.index);
    if (type != Type::i64) line += fmt::format(": {}", name_of(type));
    line += fmt::format(" in {}..{}", bound(loop.begin), bound(loop.end));
    if (loop.step != constant(type, 1)) line += " step " + bound(loop.step);
    line += flag(spelling(loop.kind), loop.kind != LoopKind::unknown);
    if (loop.level != Level::none || loop.width != 0) line += fmt::format(" @{}", spelling(loop.level));
    if (loop.width != 0) line += fmt::format("({})", loop.width);
    return line + flag("unrolled", loop.unrolled) + braced(loop.body, depth);
  }

  std::string statement(const Check& check, int /*depth*/) const {
    return fmt::format("check {} {}", text(check.condition), in_quotes(check.message));
  }

  static std::string statement(const Note& note, int /*depth*/) { return "note " + in_quotes(note.text); }

  std::string statement(const Launch& launch, int depth) const {
    std::string line = fmt::format("launch {} grid ({}, {}, {}) block ({})", launch.name, text(launch.grid[0]),
                                   text(launch.grid[1]), text(launch.grid[2]), fmt::join(launch.block, ", "));
    line += option("cluster", launch.cluster, 1) + option("shared", launch.shared_bytes, 0) +
            option("resident", launch.resident, 0) + option("teams", launch.teams, 1) +
            flag("dependent", launch.dependent);
    std::vector<std::string> axes;
    axes.reserve(launch.axes.size());
    for (const Axis& axis : launch.axes) axes.push_back(fmt::format("{} {}", axis.name, axis.extent));
    if (!axes.empty()) line += fmt::format(" axes ({})", fmt::join(axes, ", "));
    return line + braced(launch.body, depth);
  }

  std::string statement(const Call& effect, int /*depth*/) const { return text(effect.call); }

  std::string statement(const TensorMap& map, int /*depth*/) const {
    std::string line = fmt::format("tensor_map {} = {}", map.name, text(map.base));
    for (const TensorMap::Dimension& dimension : map.dimensions) {
      line += fmt::format(" (extent {} stride {} box {}{})", text(dimension.extent, Type::i64),
                          text(dimension.stride, Type::i64), dimension.box, option("step", dimension.step, 1));
    }
    return line + option("swizzle", map.swizzle_bytes, 0) + flag("tf32", map.rounds_to_tf32);
  }

  std::string statement(const Copy& copy, int /*depth*/) const {
    return fmt::format("copy {} <- {}", text(copy.target), text(copy.source)) +
           flag(spelling(copy.engine), copy.engine != Engine::registers) + option("depth", copy.depth, 1) +
           flag("ahead", copy.ahead) + option("multicast", copy.multicast, 1) +
           (copy.barrier ? " barrier " + text(copy.barrier) : "") + flag("once", copy.once) +
           option("prefetch", copy.prefetch, 0);
  }

  std::string statement(const Map& map, int /*depth*/) const {
    return fmt::format("{} {} {} {}", map.combine ? "reduce" : "map", text(map.target), assignment(map.combine),
                       beside(map.value, map.target.element, conditional));
  }

  std::string statement(const Mma& mma, int /*depth*/) const {
    return fmt::format("mma {} += {} * {}", text(mma.accumulator), text(mma.a), text(mma.b)) +
           (mma.atom.empty() ? "" : " atom " + mma.atom) + fmt::format(" warps {} x {}", mma.warps[0], mma.warps[1]) +
           (mma.accumulate ? " accumulate " + text(mma.accumulate) : "");
  }

  std::string statement(const Arrival& arrival, int depth) const {
    return fmt::format("arrival {} of {}", text(arrival.counter), text(arrival.count)) + braced(arrival.body, depth);
  }

  std::string statement(const Role& role, int depth) const {
    return fmt::format("role {}..{}", role.begin, role.end) + option("registers", role.registers, 0) +
           braced(role.body, depth);
  }

  Type index_;
};

std::string signature(const Kernel& kernel) {
  std::vector<std::string> arguments;
  std::vector<std::string> results;
  for (const auto& [buffer, passing, span, complex] : kernel.parameters) {
    const std::string placement = passing == Passing::value ? "" : Printer(Type::i64).placement(buffer, Space::global);
    (passing == Passing::out ? results : arguments)
        .push_back(fmt::format("{}{}: {}{}", passing == Passing::inout ? "inout " : "", buffer.name,
                               name_of(buffer.type), placement));
  }
  const std::string line = fmt::format("kernel {}({})", kernel.name, fmt::join(arguments, ", "));
  return results.empty() ? line : fmt::format("{} -> ({})", line, fmt::join(results, ", "));
}

}  // namespace

std::string print(const Kernel& kernel) {
  std::string text = fmt::format("ir {}", spelling(kernel.stage));
  if (!kernel.target.empty()) text += " target " + kernel.target;
  text += flag("approximate", kernel.approximate) + '\n';
  if (!kernel.sizes.empty()) text += fmt::format("sizes {}\n", fmt::join(kernel.sizes, ", "));
  for (const std::string& fault : kernel.faults) text += fmt::format("fault {}\n", in_quotes(fault));
  const Printer printer(kernel.stage == Stage::loops ? Type::i64 : Type::i32);
  return fmt::format("{}{} {{\n{}}}\n", text, signature(kernel), printer.text(kernel.body, 1));
}

std::string print(const Block& block) { return Printer(Type::none).text(block, 0); }

std::string print(const Expr& expr) { return Printer(Type::none).text(expr, expr ? expr->type : Type::none); }

std::string print(const Layout& layout) {
  std::string text = "layout";
  for (const std::vector<Digit>& dimension : layout.dimensions) {
    std::vector<std::string> digits;
    digits.reserve(dimension.size());
    for (const Digit& digit : dimension) {
      digits.push_back(fmt::format("{} {}:{}", spelling(digit.place), digit.size, digit.stride));
    }
    text += fmt::format(" ({})", fmt::join(digits, ", "));
  }
  if (layout.swizzle == Swizzle()) return text;
  const auto [bits, from, into] = layout.swizzle;
  return fmt::format("{} xor {}..{} into {}..{}", text, from, from + bits, into, into + bits);
}

}  // namespace warploom
