#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/stmt.h"

/// The language as it was written, before names, types and ranges are worked out.
namespace warploom::frontend::ast {

struct Term {
  enum class Kind : std::uint8_t {
    integer,
    real,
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

/// `x: f32[M, K]`
struct Declaration {
  std::string name;
  Type type = Type::f32;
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

struct Statement {
  std::variant<Assignment, Definition, Variable, Loop, Branch> node;
  SourceSpan span;
};

struct Function {
  std::string name;
  std::vector<Declaration> parameters;
  std::vector<Declaration> results;
  Body body;
  SourceSpan span;
};

}  // namespace warploom::frontend::ast
