#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ir/stmt.h"

/// The language as it was written, before names, types and ranges are worked out.
namespace warploom::frontend::ast {

struct Term {
  enum class Kind : std::uint8_t {
    integer,  ///< A negative one stands for the `u64` of the same bits.
    real,
    imaginary,
    ellipsis,  ///< `...`, which `instantiate` replaces by its axes.
    boolean,
    name,
    element,      ///< `text[args...]`
    call,         ///< `text(args...)`
    unary,        ///< `text args[0]`
    binary,       ///< `args[0] text args[1]`
    comparison,   ///< `a < b <= c`: the first operand, then a `unary` for each operator and the operand after it.
    conditional,  ///< `args[1] if args[0] else args[2]`
    reduction,    ///< `text(args[0] for args[1], args[2], ...)`; those are ranges.
    range,        ///< `text` alone, or `text in args[0]..args[1]`, perhaps with `step args[2]`.
  };
  Kind kind = Kind::name;
  int height = 1;
  std::size_t weight = 1;  ///< About how many operations it stands for.
  std::string text;
  std::vector<Term> args;
  std::int64_t integer = 0;
  double real = 0;
  SourceSpan span;
};

inline bool uses_name(const Term& term, const std::string& name) {
  if (term.kind == Term::Kind::name) return term.text == name;
  return std::ranges::any_of(term.args, [&](const Term& arg) { return uses_name(arg, name); });
}

/// `x: f32[M, K]`
struct Declaration {
  std::string name;
  std::string type;        ///< An element's, or one of the kernel's type parameters.
  bool bracketed = false;  ///< Tells `f32[]` from `f32`.
  std::vector<Term> shape;
  bool inout = false;
  SourceSpan span;
};

struct Statement;
using Body = std::vector<Statement>;

/// `target = value`, or `+=` and its kin. The target is a name or an element, whose subscripts may be ranges.
struct Assignment {
  Term target;
  std::optional<Op> combine;
  Term value;
};

struct Definition {
  Term target;
  Term value;
};

/// `var t: f32[N]`, or `var s: f32 = value`.
struct Variable {
  Declaration declaration;
  std::optional<Term> value;
};

struct Loop {
  Term range;
  Level level = Level::none;
  int width = 0;
  Body body;
};

struct Branch {
  Term condition;
  Body then;
  Body otherwise;
};

struct While {
  Term condition;
  Body body;
};

struct Break {};

/// A call of a kernel: `let a, b = f(x)`, `a, b = f(x)` or `f(x)`. With one name, only the callee tells it from a
/// `Definition` or an `Assignment`, so the parser gives one of those.
struct Invocation {
  std::vector<Term> targets;
  bool defines = false;
  Term call;
};

struct Statement {
  std::variant<Assignment, Definition, Variable, Loop, Branch, While, Break, Invocation> node;
  SourceSpan span;
};

struct Function {
  std::string name;
  std::vector<Declaration> parameters;
  std::vector<Declaration> results;
  Body body;
  SourceSpan span;
  std::vector<std::string> type_parameters;
  bool has_ellipsis = false;
  std::set<std::string> names;   ///< Every one that its text holds.
  std::set<std::string> called;  ///< Those that stand before a '('.
};

inline bool is_generic(const Function& function) { return function.has_ellipsis || !function.type_parameters.empty(); }

/// `fn name(parameters) = value`, or `const name = value`.
struct Formula {
  std::string name;
  std::vector<std::string> parameters;
  Term value;
  SourceSpan span;
};

/// What a file defines.
struct Definitions {
  std::map<std::string, Function> kernels;
  std::map<std::string, Formula> functions;
  std::map<std::string, Formula> constants;
  std::map<std::string, Error> faulty;  ///< Thrown when the name is used.
};

}  // namespace warploom::frontend::ast
