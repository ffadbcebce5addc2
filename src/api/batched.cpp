#include "api/batched.h"

#include <algorithm>

#include "ir/traverse.h"
#include "ir/verify.h"

namespace warploom {

Kernel batched(Kernel kernel, const std::vector<std::string>& parameters) {
  if (kernel.stage != Stage::loops) throw Error(kernel.name + " is already scheduled, so it cannot take a batch");
  Names names(kernel);
  const Expr size = variable(kernel.sizes.emplace_back(names.fresh("BATCH")));
  const Expr index = variable(names.fresh("call"));
  std::set<std::string> stacked;
  for (Parameter& parameter : kernel.parameters) {
    if (!is_written(parameter) && std::ranges::count(parameters, parameter.buffer.name) == 0) continue;
    Buffer& array = parameter.buffer;
    array = {array.name, array.type, array.shape};
    array.shape.insert(array.shape.begin(), size);
    if (parameter.passing == Passing::value) parameter.passing = Passing::in;
    stacked.insert(array.name);
  }
  const auto in_batch = [&](const Expr& part) {
    const bool ends_loop = part->op == Op::call && part->name == "endless";
    if (!ends_loop && !stacked.contains(part->name)) return part;
    std::vector<Expr> subscripts = part->args;
    subscripts.insert(subscripts.begin(), index);
    if (ends_loop) return with_args(part, std::move(subscripts));
    return load(part->name, part->type, std::move(subscripts));
  };
  const auto is_for_all = [](const Stmt& stmt) {
    return as<Check>(stmt) != nullptr || (as<Decl>(stmt) != nullptr && as<Decl>(stmt)->buffer.space == Space::faults);
  };
  Block checks;
  For calls = {index, constant(Type::i64, 0), size, constant(Type::i64, 1)};
  for (Stmt& stmt : map_expressions(kernel.body, [&](const Expr& expr) { return rewrite(expr, in_batch); }))
    (is_for_all(stmt) ? checks : calls.body).push_back(std::move(stmt));
  kernel.body = std::move(checks);
  kernel.body.push_back({std::move(calls), kernel.span});
  kernel.name += "_batched";
  verify(kernel);
  return kernel;
}

}  // namespace warploom
