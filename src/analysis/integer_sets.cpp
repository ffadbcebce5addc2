#include "analysis/integer_sets.h"

#include <fmt/format.h>
#include <isl/ast.h>
#include <isl/ast_build.h>
#include <isl/ctx.h>
#include <isl/id.h>
#include <isl/options.h>
#include <isl/set.h>
#include <isl/val.h>

#include <algorithm>
#include <map>
#include <memory>
#include <unordered_map>

#include "analysis/elimination.h"
#include "ir/interrupt.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// isl's allocations and pivots for one question: some 30 ms, and a hundred times what a stencil needs.
constexpr unsigned long operations_budget = 150'000;
constexpr std::size_t longest_question = 8000;
/// Past so many conditions, a question is made smaller first: isl's time grows with the cube of its dimensions.
constexpr std::size_t most_plain_conditions = 24;
/// Each choice doubles the cases that isl goes through. One that lies deeper in others may have any value.
constexpr int deepest_choice = 10;
constexpr std::size_t most_answers_kept = 50'000;
/// A larger coefficient may wrap, which integer sets cannot follow.
constexpr std::int64_t largest_coefficient = std::int64_t{1} << 31;

template <auto release>
struct Release {
  void operator()(auto* object) const { release(object); }
};
using Set = std::unique_ptr<isl_set, Release<isl_set_free>>;
using Syntax = std::unique_ptr<isl_ast_expr, Release<isl_ast_expr_free>>;

/// This thread's context, with a whole budget. Once that is spent, every isl function returns null or an error.
isl_ctx* fresh_context() {
  check_interrupt();
  thread_local const std::unique_ptr<isl_ctx, Release<isl_ctx_free>> context(isl_ctx_alloc());
  isl_options_set_on_error(context.get(), ISL_ON_ERROR_CONTINUE);
  isl_ctx_set_max_operations(context.get(), operations_budget);
  isl_ctx_reset_operations(context.get());
  isl_ctx_reset_error(context.get());
  return context.get();
}

std::optional<std::int64_t> small_constant(const Expr& expr) {
  const auto value = as_integer(expr);
  return value && *value > -largest_coefficient && *value < largest_coefficient ? value : std::nullopt;
}

/// `2 ^ count`, for a constant count that leaves it small.
std::optional<std::int64_t> power_of_two(const Expr& count) {
  const auto bits = as_integer(count);
  return bits && *bits >= 0 && *bits < 31 ? std::optional(std::int64_t{1} << *bits) : std::nullopt;
}

/// Data of 64 bits can make a sum wrap.
bool holds_wide_data(const Expr& expr) {
  if (expr->op == Op::load) return expr->type == Type::i64;
  return expr->type == Type::i64 && std::ranges::any_of(expr->args, holds_wide_data);
}

/// Writes conditions in isl's notation. Dimensions are numbered as they appear, so alike questions read the same.
class Encoder {
 public:
  struct Dimension {
    Expr term;
    bool defined = false;  ///< By constraints on other dimensions.
  };

  std::string encode(const std::vector<Expr>& conditions) {
    std::string text = "true";
    for (const Expr& each : conditions) text += " and " + condition(each, true);
    return text + definitions_;
  }
  [[nodiscard]] const std::vector<Dimension>& dimensions() const { return dimensions_; }
  [[nodiscard]] bool understood_every_condition() const { return understood_; }

 private:
  std::string condition(const Expr& expr, bool holds) {
    const std::vector<Expr>& args = expr->args;
    if (const auto known = as_integer(expr)) return (*known != 0) == holds ? "true" : "false";
    if (expr->op == Op::logical_not) return condition(args[0], !holds);
    if (expr->op == Op::logical_and || expr->op == Op::logical_or) {
      const std::string left = condition(args[0], holds);
      return fmt::format("({} {} {})", left, (expr->op == Op::logical_and) == holds ? "and" : "or",
                         condition(args[1], holds));
    }
    if (!is_comparison(expr->op) || !is_integer(args[0]->type)) {
      understood_ = false;
      return "true";
    }
    const std::string left = value(args[0]);
    const std::string right = value(args[1]);
    if (expr->op == Op::less) return fmt::format("{} {} {}", left, holds ? "<" : ">=", right);
    if (expr->op == Op::less_equal) return fmt::format("{} {} {}", left, holds ? "<=" : ">", right);
    return fmt::format("{} {} {}", left, (expr->op == Op::equal) == holds ? "=" : "!=", right);
  }

  std::string value(const Expr& expr) {
    if (const auto known = as_integer(expr)) return fmt::format("({})", *known);
    const auto same = std::ranges::find(dimensions_, expr, &Dimension::term);
    if (same != dimensions_.end()) return fmt::format("x{}", same - dimensions_.begin());
    const std::vector<Expr>& args = expr->args;
    if (expr->op == Op::cast && is_integer(args[0]->type) && expr->type == wide(expr->type) &&
        expr->type > args[0]->type) {
      return value(args[0]);
    }
    if (expr->op == Op::min || expr->op == Op::max) {
      const Expr first_is_less = less(args[0], args[1]);
      return expr->op == Op::min ? choice(expr, first_is_less, args[0], args[1])
                                 : choice(expr, first_is_less, args[1], args[0]);
    }
    if (expr->op == Op::select) return choice(expr, args[0], args[1], args[2]);
    if (std::string text = division(expr); !text.empty()) return text;
    if (expr->type == Type::i64 && !holds_wide_data(expr)) {
      if (std::string text = affine(expr); !text.empty()) return text;
    }
    return add_dimension(expr, false);
  }

  std::string affine(const Expr& expr) {
    const std::vector<Expr>& args = expr->args;
    const auto scaled = [&](std::optional<std::int64_t> scale, const Expr& operand) {
      return scale ? fmt::format("({} * {})", *scale, value(operand)) : std::string();
    };
    switch (expr->op) {
      case Op::add:
      case Op::sub: {
        const std::string left = value(args[0]);
        return fmt::format("({} {} {})", left, expr->op == Op::add ? '+' : '-', value(args[1]));
      }
      case Op::negate: return scaled(-1, args[0]);
      case Op::abs: return choice(expr, less(args[0], 0), unary(Op::negate, args[0]), args[0]);
      case Op::shift_left: return scaled(power_of_two(args[1]), args[0]);
      case Op::mul:
        return as_integer(args[0]) ? scaled(small_constant(args[0]), args[1])
                                   : scaled(small_constant(args[1]), args[0]);
      default: return {};
    }
  }

  std::string division(const Expr& expr) {
    const Op op = expr->op;
    if (!is_binary(op)) return {};
    std::int64_t divisor = small_constant(expr->args[1]).value_or(0);
    if (op == Op::shift_right) {
      divisor = power_of_two(expr->args[1]).value_or(0);
    } else if (op == Op::bit_and) {
      divisor = as_integer(expr->args[1]) == divisor && (divisor & (divisor + 1)) == 0 ? divisor + 1 : 0;
    } else if (op < Op::floor_div || op > Op::umod) {
      return {};
    }
    if (divisor <= 0) return {};
    const std::string dividend = value(expr->args[0]);
    if (op == Op::floor_mod || op == Op::umod || op == Op::bit_and) {
      const std::string quotient = value(binary(Op::floor_div, expr->args[0], divisor));
      return fmt::format("({} - {} * {})", dividend, divisor, quotient);
    }
    std::string name = add_dimension(expr, true);
    definitions_ += fmt::format(" and {0} * {1} <= {2} and {2} < {0} * {1} + {0}", divisor, name, dividend);
    return name;
  }

  std::string choice(const Expr& expr, const Expr& test, const Expr& then, const Expr& otherwise) {
    if (choice_depth_ == deepest_choice) return add_dimension(expr, false);
    ++choice_depth_;
    const std::string holds = condition(test, true);
    const std::string fails = condition(test, false);
    const std::string first = value(then);
    const std::string second = value(otherwise);
    --choice_depth_;
    std::string name = add_dimension(expr, true);
    definitions_ += fmt::format(" and (({1} and {0} = {2}) or ({3} and {0} = {4}))", name, holds, first, fails, second);
    return name;
  }

  std::string add_dimension(const Expr& term, bool defined) {
    dimensions_.push_back({term, defined});
    return fmt::format("x{}", dimensions_.size() - 1);
  }

  std::vector<Dimension> dimensions_;
  std::string definitions_;
  int choice_depth_ = 0;
  bool understood_ = true;
};

Set read_set(isl_ctx* context, const std::string& text) {
  return Set(text.size() > longest_question ? nullptr : isl_set_read_from_str(context, text.c_str()));
}

void add_name(std::string& list, std::size_t dimension) {
  list += fmt::format("{}x{}", list.empty() ? "" : ", ", dimension);
}

Expr from_operator(isl_ast_expr_op_type type, const std::vector<Expr>& args) {
  static const std::map<isl_ast_expr_op_type, Op> operators = {
      {isl_ast_expr_op_and, Op::logical_and},  {isl_ast_expr_op_and_then, Op::logical_and},
      {isl_ast_expr_op_or, Op::logical_or},    {isl_ast_expr_op_or_else, Op::logical_or},
      {isl_ast_expr_op_max, Op::max},          {isl_ast_expr_op_min, Op::min},
      {isl_ast_expr_op_add, Op::add},          {isl_ast_expr_op_sub, Op::sub},
      {isl_ast_expr_op_mul, Op::mul},          {isl_ast_expr_op_div, Op::floor_div},
      {isl_ast_expr_op_fdiv_q, Op::floor_div}, {isl_ast_expr_op_pdiv_q, Op::floor_div},
      {isl_ast_expr_op_pdiv_r, Op::floor_mod}, {isl_ast_expr_op_zdiv_r, Op::floor_mod},
      {isl_ast_expr_op_eq, Op::equal},         {isl_ast_expr_op_le, Op::less_equal},
      {isl_ast_expr_op_lt, Op::less}};
  if (type == isl_ast_expr_op_minus) return unary(Op::negate, args[0]);
  if (type == isl_ast_expr_op_ge) return less_equal(args[1], args[0]);
  if (type == isl_ast_expr_op_gt) return less(args[1], args[0]);
  const auto found = operators.find(type);
  if (found == operators.end()) return {};
  const bool logical = found->second == Op::logical_and || found->second == Op::logical_or;
  const auto operand = [&](const Expr& arg) { return logical ? cast(Type::boolean, arg) : arg; };
  Expr result = operand(args[0]);
  for (std::size_t position = 1; position < args.size(); ++position) {
    result = binary(found->second, result, operand(args[position]));
  }
  return result;
}

/// Absent if the IR cannot say it.
Expr from_syntax(const Syntax& syntax, const Encoder& encoder) {
  if (!syntax) return {};
  if (isl_ast_expr_get_type(syntax.get()) == isl_ast_expr_int) {
    const std::unique_ptr<isl_val, Release<isl_val_free>> value(isl_ast_expr_int_get_val(syntax.get()));
    constexpr long largest = 1L << 40;
    const bool small = value && isl_val_cmp_si(value.get(), largest) < 0 && isl_val_cmp_si(value.get(), -largest) > 0;
    return small ? constant(Type::i64, isl_val_get_num_si(value.get())) : Expr();
  }
  if (isl_ast_expr_get_type(syntax.get()) == isl_ast_expr_id) {
    const std::unique_ptr<isl_id, Release<isl_id_free>> id(isl_ast_expr_id_get_id(syntax.get()));
    return cast(Type::i64, encoder.dimensions().at(std::stoul(isl_id_get_name(id.get()) + 1)).term);
  }
  std::vector<Expr> args;
  for (int position = 0; position < isl_ast_expr_op_get_n_arg(syntax.get()); ++position) {
    args.push_back(from_syntax(Syntax(isl_ast_expr_op_get_arg(syntax.get(), position)), encoder));
    if (!args.back()) return {};
  }
  return args.empty() ? Expr() : from_operator(isl_ast_expr_op_get_type(syntax.get()), args);
}

}  // namespace

Verdict may_hold(const std::vector<Expr>& conditions) {
  check_interrupt();
  Encoder encoder;
  const std::string constraints = encoder.encode(
      conditions.size() > most_plain_conditions ? with_bounded_variables_eliminated(conditions) : conditions);
  thread_local std::unordered_map<std::string, Verdict> answers;
  if (const auto known = answers.find(constraints); known != answers.end()) return known->second;

  std::string names;
  for (std::size_t dimension = 0; dimension < encoder.dimensions().size(); ++dimension) add_name(names, dimension);
  const Set set = read_set(fresh_context(), fmt::format("{{ [{}] : {} }}", names, constraints));
  const isl_bool empty = isl_set_is_empty(set.get());
  if (answers.size() == most_answers_kept) answers.clear();
  const Verdict decided = empty == isl_bool_true ? Verdict::never : Verdict::possible;
  return answers[constraints] = empty == isl_bool_error ? Verdict::too_hard : decided;
}

bool implies(std::vector<Expr> conditions, const Expr& goal) {
  if (std::ranges::find(conditions, goal) != conditions.end()) return true;
  conditions.push_back(unary(Op::logical_not, goal));
  return may_hold(conditions) == Verdict::never;
}

Expr condition_for_never(const std::vector<Expr>& conditions, const std::vector<Expr>& context,
                         const std::set<std::string>& parameters) {
  Encoder encoder;
  const std::string given = encoder.encode(context);
  const std::string constraints = encoder.encode(conditions);
  if (!encoder.understood_every_condition()) return {};

  const auto varies = [&](const Expr& node) {
    return is_float(node->type) || node->op == Op::load || (!node->name.empty() && !parameters.contains(node->name));
  };
  std::string outer;
  std::string inner;
  for (std::size_t position = 0; position < encoder.dimensions().size(); ++position) {
    const auto& [term, defined] = encoder.dimensions()[position];
    const bool is_parameter = !defined && !contains(term, varies);
    if (!is_parameter && !defined && term->op != Op::variable) return {};
    add_name(is_parameter ? outer : inner, position);
  }
  isl_ctx* isl = fresh_context();
  const auto parameters_where = [&](const std::string& text) {
    return isl_set_params(read_set(isl, fmt::format("[{}] -> {{ [{}] : {} }}", outer, inner, text)).release());
  };
  const Set known(parameters_where(given));
  Set never(isl_set_subtract(isl_set_copy(known.get()), parameters_where(constraints)));
  never.reset(isl_set_gist(isl_set_coalesce(never.release()), isl_set_copy(known.get())));
  if (!never) return {};
  const std::unique_ptr<isl_ast_build, Release<isl_ast_build_free>> build(
      isl_ast_build_from_context(isl_set_copy(known.get())));
  const Syntax syntax(build ? isl_ast_build_expr_from_set(build.get(), never.release()) : nullptr);
  const Expr result = isl_ctx_last_error(isl) == isl_error_none ? from_syntax(syntax, encoder) : Expr();
  return result ? cast(Type::boolean, result) : result;
}

}  // namespace warploom
