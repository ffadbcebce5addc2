#include "sim/machine.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "ir/exits.h"
#include "ir/interrupt.h"
#include "ir/names.h"
#include "ir/number.h"
#include "ir/traverse.h"
#include "sim/arithmetic.h"

namespace warploom::sim {
namespace {

class TensorMemory final : public Memory {
 public:
  explicit TensorMemory(const Tensor& tensor)
      : data_(static_cast<std::byte*>(tensor.data)), type_(tensor.type), bytes_(bytes_of(tensor.type)) {
    shape = tensor.shape;
    strides = tensor.strides;
  }

  Value load(std::int64_t offset) override {
    const std::byte* from = data_ + offset * bytes_;
    return is_float(type_) ? Value{.real = read_real(type_, from)} : Value{.integer = read_integer(type_, from)};
  }

  void store(std::int64_t offset, Value value) override {
    std::byte* to = data_ + offset * bytes_;
    is_float(type_) ? write_real(type_, to, value.real) : write_integer(type_, to, value.integer);
  }

 private:
  std::byte* data_;
  Type type_;
  std::int64_t bytes_;
};

class Temporary final : public Memory {
 public:
  /// Bounds take most of a value's room, so they are kept only on request.
  explicit Temporary(bool keeps_bounds) : keeps_bounds_(keeps_bounds) {}

  void reset(const Extents& extents) {
    shape = extents;
    strides = dense_strides(extents);
    numbers_.assign(static_cast<std::size_t>(element_count(extents)), {unwritten.real, unwritten.integer});
    if (keeps_bounds_) bounds_.assign(numbers_.size(), {});
  }

  Value load(std::int64_t offset) override {
    const auto at = static_cast<std::size_t>(offset);
    return {numbers_[at].first, numbers_[at].second, keeps_bounds_ ? bounds_[at] : Bound{}};
  }

  void store(std::int64_t offset, Value value) override {
    const auto at = static_cast<std::size_t>(offset);
    numbers_[at] = {value.real, value.integer};
    if (keeps_bounds_) bounds_[at] = value.bound;
  }

 private:
  bool keeps_bounds_;
  std::vector<std::pair<double, std::int64_t>> numbers_;
  std::vector<Bound> bounds_;
};

Value truth(bool holds) { return {.integer = holds ? 1 : 0}; }

Value convert(Value value, Type from, Type to) {
  if (!is_float(to)) return {.integer = is_float(from) ? truncate_to(to, value.real) : wrap_to(to, value.integer)};
  if (is_float(from)) return {.real = round_to(to, value.real)};
  // Through a double, a large integer would be rounded twice.
  const auto rounded = [&](auto integer) {
    return to == Type::f32 ? static_cast<float>(integer) : round_to(to, static_cast<double>(integer));
  };
  return {.real = from == Type::u64 ? rounded(static_cast<std::uint64_t>(value.integer)) : rounded(value.integer)};
}

Value reinterpret(Value value, Type from, Type to) {
  auto bits = static_cast<std::uint64_t>(value.integer);
  // Encoding is a cast, which would saturate this type's infinities.
  const bool is_infinite_f8 = from == Type::f8e5m2 && std::isinf(value.real);
  if (is_float(from)) bits = is_infinite_f8 ? encode(Type::f16, value.real) >> 8U : encode(from, value.real);
  return is_float(to) ? Value{.real = read_real(to, &bits)} : Value{.integer = read_integer(to, &bits)};
}

Value apply(Op op, Type type, Value x) {
  if (is_float(type)) return {.real = round_to(type, real_operation(op, x.real))};
  return {.integer = wrap_to(type, integer_operation(op, x.integer))};
}

/// `type` is the operands'.
Value apply(Op op, Type type, Value x, Value y) {
  if (is_comparison(op)) return truth(is_float(type) ? compare(op, x.real, y.real) : compare(op, x.integer, y.integer));
  if (!is_float(type)) {
    return {.integer = wrap_to(type, integer_operation(op, x.integer, y.integer, type == Type::i64 ? 64 : 32))};
  }
  if (op == Op::floor_div)
    return {.real = round_to(type, floor_quotient(x.real, y.real, round_to(type, x.real / y.real)))};
  return {.real = round_to(type, real_operation(op, x.real, y.real))};
}

/// Through a double, an `f32` result would be rounded twice.
double fused(Type type, double a, double b, double c) {
  if (type == Type::f64) return std::fma(a, b, c);
  return std::fma(static_cast<float>(a), static_cast<float>(b), static_cast<float>(c));
}

/// Unsigned, so that no distance between two indices overflows.
std::uint64_t distance(std::int64_t from, std::int64_t to) {
  return static_cast<std::uint64_t>(std::max(from, to)) - static_cast<std::uint64_t>(std::min(from, to));
}

bool comes_before(std::int64_t index, std::int64_t end, std::int64_t step) {
  return step > 0 ? index < end : index > end;
}

}  // namespace

std::unique_ptr<Memory> memory_of(const Tensor& tensor) { return std::make_unique<TensorMemory>(tensor); }

Machine::Machine(const Kernel& kernel, std::span<const Argument> arguments, const Integers& sizes, Precision precision,
                 Liberties liberties)
    : kernel_(kernel), precision_(precision), liberties_(liberties) {
  if (kernel.stage != Stage::loops) {
    throw Error(fmt::format("the interpreter runs the loops stage, and '{}' is at the {} stage", kernel.name,
                            spelling(kernel.stage)));
  }
  for (const auto& [name, value] : sizes) define(name).integer = value;
  for (std::size_t position = 0; position < kernel.parameters.size(); ++position) {
    if (kernel.parameters[position].passing != Passing::value) continue;
    const Buffer& scalar = kernel.parameters[position].buffer;
    const Argument& argument = arguments[position];
    if (const auto* real = std::get_if<double>(&argument)) {
      define(scalar.name) = convert({.real = *real}, Type::f64, scalar.type);
    } else {
      define(scalar.name) = convert({.integer = std::get<std::int64_t>(argument)}, Type::i64, scalar.type);
    }
  }
}

Value& Machine::define(const std::string& name) { return *(variables_[name] = &values_.emplace_back()); }

std::vector<Machine::Formula> Machine::prepare(const std::vector<Expr>& list, const SourceSpan& span) {
  std::vector<Formula> formulas;
  formulas.reserve(list.size());
  for (const Expr& expr : list) formulas.push_back(prepare(expr, span));
  return formulas;
}

Machine::Formula Machine::prepare(const Expr& expr, const SourceSpan& span) {
  switch (expr->op) {
    case Op::constant: return [value = Value{expr->real, expr->integer}] { return value; };
    case Op::variable: return [value = variables_.at(expr->name)] { return *value; };
    case Op::load:
      return [memory = buffers_.at(expr->name), offset = prepare_offset(expr, span)] { return memory->load(offset()); };
    case Op::call:  // The only other primitive of this stage is `report_fault`.
      if (expr->name == "seldom") return prepare(expr->args.at(0), span);
      if (expr->name == "endless") return [] { return Value{.integer = endless_count}; };
      return [this, &span, code = prepare(expr->args.at(1), span)]() -> Value {
        const auto index = static_cast<std::size_t>(code().integer - 1);
        throw Error(index < kernel_.faults.size() ? kernel_.faults[index] : location(span) + ": an unknown fault");
      };
    default: break;
  }
  std::vector<Formula> operands = prepare(expr->args, span);
  const bool may_err =
      precision_ == Precision::f64 && contains(expr, [](const Expr& part) {
        return is_float(part->type) || part->op == Op::load || (part->op == Op::variable && part->type != Type::i64);
      });
  return may_err ? prepare_bounded(expr, std::move(operands)) : prepare_operator(expr, std::move(operands));
}

Machine::Formula Machine::prepare_bounded(const Expr& expr, std::vector<Formula> operands) {
  // The operator decides which operands to evaluate, and each leaves its value here.
  const auto seen = std::make_shared<std::vector<Value>>(operands.size());
  std::vector<Formula> watched;
  for (std::size_t at = 0; at < operands.size(); ++at) {
    watched.emplace_back([slot = &(*seen)[at], operand = std::make_shared<Formula>(std::move(operands[at]))] {
      return *slot = (*operand)();
    });
  }
  return [this, expr, seen, watched, formula = prepare_operator(expr, watched)] {
    std::ranges::fill(*seen, Value{});
    Value result = formula();
    if (expr->op == Op::select && seen->front().bound.error > 0) {
      try {
        watched[seen->front().integer != 0 ? 2 : 1]();
      } catch (const Error&) {  // The condition guards that arm, so no right kernel takes it.
        seen->front().bound = {};
      }
    }
    result.bound = bound_of(expr, *seen, result, liberties_);
    return result;
  };
}

Machine::Formula Machine::prepare_operator(const Expr& expr, std::vector<Formula> operands) {
  const Op op = expr->op;
  const Type type = carried(expr->args[0]->type);
  switch (op) {
    case Op::cast:
      return [x = std::move(operands), type, to = carried(expr->type)] { return convert(x[0](), type, to); };
    case Op::bitcast:
      return [x = std::move(operands), from = expr->args[0]->type, to = expr->type] {
        return reinterpret(x[0](), from, to);
      };
    case Op::select: return [x = std::move(operands)] { return x[0]().integer != 0 ? x[1]() : x[2](); };
    case Op::fma:
      return [x = std::move(operands), type] {
        const double a = x[0]().real;
        const double b = x[1]().real;
        return Value{.real = fused(type, a, b, x[2]().real)};
      };
    case Op::logical_and: return [x = std::move(operands)] { return x[0]().integer != 0 ? x[1]() : truth(false); };
    case Op::logical_or: return [x = std::move(operands)] { return x[0]().integer != 0 ? truth(true) : x[1](); };
    default: break;
  }
  if (is_unary(op)) return [x = std::move(operands), op, type] { return apply(op, type, x[0]()); };
  return [x = std::move(operands), op, type] {
    const Value left = x[0]();
    return apply(op, type, left, x[1]());
  };
}

std::function<std::int64_t()> Machine::prepare_offset(const Expr& element, const SourceSpan& span) {
  return [element, &span, memory = buffers_.at(element->name), subscripts = prepare(element->args, span)] {
    std::int64_t offset = 0;
    for (std::size_t axis = 0; axis < subscripts.size(); ++axis) {
      const std::int64_t index = subscripts[axis]().integer;
      if (index < 0 || index >= memory->shape[axis]) {
        throw Error(span, fmt::format("index {} is out of bounds for axis {} of '{}', whose shape is [{}]", index, axis,
                                      element->name, fmt::join(memory->shape, ", ")));
      }
      offset += index * memory->strides[axis];
    }
    return offset;
  };
}

std::function<Extents()> Machine::prepare_shape(const Buffer& buffer, const SourceSpan& span) {
  return [&buffer, &span, extents = prepare(buffer.shape, span)] {
    Extents shape;
    for (const Formula& extent : extents) shape.push_back(std::max<std::int64_t>(extent().integer, 0));
    if (byte_count(Type::f64, shape) > (1ULL << 60U)) {
      throw Error(span, fmt::format("'{}' is too large: {}", buffer.name, describe(buffer.type, shape)));
    }
    return shape;
  };
}

Machine::Action Machine::prepare_declaration(const Buffer& buffer, const SourceSpan& span) {
  const auto temporary = std::make_shared<Temporary>(precision_ == Precision::f64);
  bind(buffer.name, *temporary);
  return [temporary, shape = prepare_shape(buffer, span)] { temporary->reset(shape()); };
}

Machine::Action Machine::prepare_store(const Store& store, const SourceSpan& span) {
  if (const auto sum = sums_.find(store.target->name); sum != sums_.end()) {
    return [this, sum = sum->second, memory = buffers_.at(store.target->name),
            offset = prepare_offset(store.target, span), formula = prepare(term_of(store), span)] {
      const double term = formula().real;
      const std::int64_t at = offset();
      memory->store(at, {.real = sum->add(at, memory->load(at).real, term)});
      ++stores_;
    };
  }
  return [this, &store, type = carried(store.target->type), memory = buffers_.at(store.target->name),
          offset = prepare_offset(store.target, span), formula = prepare(store.value, span)] {
    const Value value = formula();
    const std::int64_t at = offset();
    const Value before = store.combine ? memory->load(at) : Value{};
    Value result = store.combine ? apply(*store.combine, type, before, value) : value;
    if (precision_ == Precision::f64) result.bound = bound_of(store, before, value, result, liberties_);
    memory->store(at, result);
    ++stores_;
  };
}

Machine::Action Machine::prepare_loop(const For& loop, const SourceSpan& span) {
  std::vector<Formula> range = prepare({loop.begin, loop.end, loop.step}, span);
  Value* index = &define(loop.index->name);
  const std::int64_t* pin = pins_.contains(&loop) ? pins_.at(&loop) : nullptr;
  Action statements = prepare(loop.body);
  const If* test = exit_test_of(loop);
  Formula goes_on = test != nullptr ? prepare(test->condition, span) : Formula();
  return [&span, index, pin, flag = &interrupt_flag(), bounds = std::move(range), body = std::move(statements),
          goes_on = std::move(goes_on)] {
    const std::int64_t begin = bounds[0]().integer;
    const std::int64_t end = bounds[1]().integer;
    const std::int64_t step = bounds[2]().integer;
    if (step == 0) throw Error(span, "this loop's step is 0");
    if (!comes_before(begin, end, step)) return;
    if (pin != nullptr) {
      index->integer = *pin;
      const bool inside = !comes_before(*pin, begin, step) && comes_before(*pin, end, step);
      if (inside && distance(begin, *pin) % distance(0, step) == 0) body();
      return;
    }
    for (index->integer = begin;; index->integer += step) {
      check_interrupt(*flag);
      body();
      if (distance(index->integer, end) <= distance(0, step) || (goes_on && goes_on().integer == 0)) break;
    }
  };
}

Machine::Action Machine::prepare_sums(const Stmt& loop) {
  std::map<std::string, std::shared_ptr<LongSum>> own;
  for (const auto& [name, type] : precision_ == Precision::declared ? sums_over(loop) : std::map<std::string, Type>()) {
    if (!sums_.contains(name)) own[name] = sums_[name] = std::make_shared<LongSum>(type);
  }
  Action run = prepare_loop(*as<For>(loop), loop.span);
  if (own.empty()) return run;
  for (const auto& [name, sum] : own) sums_.erase(name);
  return [own, run = std::move(run)] {
    for (const auto& [name, sum] : own) sum->start();
    run();
  };
}

Machine::Action Machine::prepare(const Stmt& stmt) {
  const SourceSpan& span = stmt.span;
  return match(
      stmt, [&](const Decl& decl) { return prepare_declaration(decl.buffer, span); },
      [&](const Store& store) { return prepare_store(store, span); }, [&](const For&) { return prepare_sums(stmt); },
      [&](const Let& let) -> Action {
        return [formula = prepare(let.value, span), value = &define(let.name)] { *value = formula(); };
      },
      [&](const If& branch) -> Action {
        return [condition = prepare(branch.condition, span), then = prepare(branch.then),
                otherwise = prepare(branch.otherwise)] { condition().integer != 0 ? then() : otherwise(); };
      },
      [&](const Check& check) -> Action {
        return [&check, &span, condition = prepare(check.condition, span)] {
          if (condition().integer == 0) throw Error(span, check.message);
        };
      },
      [&](const Call& effect) -> Action { return prepare(effect.call, span); },
      [](const Note&) -> Action { return [] {}; },
      [](const auto&) -> Action { internal_error("a statement of a later stage is in loops"); });
}

Machine::Action Machine::prepare(const Block& block) {
  std::vector<Action> actions;
  actions.reserve(block.size());
  for (const Stmt& stmt : block) actions.push_back(prepare(stmt));
  return [steps = std::move(actions)] {
    for (const Action& step : steps) step();
  };
}

}  // namespace warploom::sim
