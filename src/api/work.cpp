#include "api/work.h"

#include "api/pipeline.h"
#include "ir/sorts.h"
#include "runtime/binding.h"

namespace warploom {
namespace {

struct Arithmetic {
  double operations = 0;
  bool on_data = false;
};

/// Subscripts and conditions are left out, and a choice counts its dearer arm.
Arithmetic arithmetic_in(const Expr& expr) {
  if (expr->op == Op::load) return {0, true};
  if (expr->op == Op::variable) return {0, is_float(expr->type)};
  if (expr->op == Op::select) {
    return std::max(arithmetic_in(expr->args[1]), arithmetic_in(expr->args[2]), [](const auto& a, const auto& b) {
      return std::pair(a.operations, a.on_data) < std::pair(b.operations, b.on_data);
    });
  }
  Arithmetic total;
  for (const Expr& arg : expr->args) {
    const Arithmetic inner = arithmetic_in(arg);
    total = {total.operations + inner.operations, total.on_data || inner.on_data};
  }
  if (total.on_data && (is_binary(expr->op) || is_unary(expr->op))) ++total.operations;
  if (total.on_data && expr->op == Op::fma) total.operations += 2;
  return total;
}

/// An inner loop's bounds are taken at the middle of the outer one, which is the mean for a triangle.
double operations_in(const Block& block, Integers values, bool& counted) {
  double total = 0;
  for (const Stmt& stmt : block) {
    if (const auto* store = as<Store>(stmt)) {
      total += arithmetic_in(store->value).operations + (store->combine ? 1 : 0);
    } else if (const auto* let = as<Let>(stmt)) {
      total += arithmetic_in(let->value).operations;
      if (const auto value = evaluate(let->value, values)) values[let->name] = *value;
    } else if (const auto* branch = as<If>(stmt)) {
      total +=
          std::max(operations_in(branch->then, values, counted), operations_in(branch->otherwise, values, counted));
    } else if (const auto* loop = as<For>(stmt); loop != nullptr && !match_sort(stmt)) {
      const auto begin = evaluate(loop->begin, values);
      const auto trips = evaluate(0 - binary(Op::floor_div, loop->begin - loop->end, loop->step), values);
      counted = counted && begin && trips;
      if (!begin || trips.value_or(0) <= 0) continue;
      Integers inner = values;
      inner[loop->index->name] = *begin + *trips / 2 * *evaluate(loop->step, values);
      total += static_cast<double>(*trips) * operations_in(loop->body, inner, counted);
    }
  }
  return total;
}

}  // namespace

Work work_of(const Program& program, const Integers& sizes) {
  const Kernel& kernel = program.kernel();
  Work work = {.counted = kernel.stage == Stage::loops};
  if (work.counted) work.operations = operations_in(program.pipeline().analysed(sizes).body, sizes, work.counted);
  for (const Parameter& parameter : kernel.parameters) {
    if (parameter.passing == Passing::value) continue;
    const auto bytes = static_cast<double>(byte_count(parameter.buffer.type, shape_of(parameter.buffer, sizes)));
    work.bytes += parameter.passing == Passing::inout ? 2 * bytes : bytes;
  }
  return work;
}

}  // namespace warploom
