#include "emit/emit.h"

#include <fmt/format.h>

#include <algorithm>

#include "emit/instructions.h"
#include "emit/signature.h"
#include "emit/statement.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

std::set<std::string> names_in(const Launch& launch) {
  std::set<std::string> names;
  const auto add = [&](const Expr& expr) {
    if (expr->op == Op::variable || expr->op == Op::load || expr->op == Op::address) names.insert(expr->name);
  };
  visit_expressions(launch.body, add);
  for (const Expr& extent : launch.grid) visit(extent, add);
  visit(launch.body, [&](const Stmt& stmt) {
    if (const auto* decl = as<Decl>(stmt)) names.insert(decl->buffer.name);
    if (const auto* let = as<Let>(stmt)) names.insert(let->name);
    if (const auto* loop = as<For>(stmt)) names.insert(loop->index->name);
  });
  return names;
}

std::string describe_shape(const Launch& launch, const Identifiers& names) {
  const DataFlow no_data;
  const ExpressionPrinter printer{.names = names, .flow = no_data};
  return fmt::format("Grid ({}, {}, {}), block ({}), {} bytes of dynamic shared memory.", printer.text(launch.grid[0]),
                     printer.text(launch.grid[1]), printer.text(launch.grid[2]), fmt::join(launch.block, ", "),
                     launch.shared_bytes);
}

std::string pointer_type(const LaunchArgument& argument) {
  return (argument.is_written ? "" : "const ") + element_type_name(argument.type) + "*";
}

std::string gpu_parameter(const LaunchArgument& argument, const Launch& launch) {
  if (argument.type == Type::tensor_map) return "const __grid_constant__ TensorMap";
  if (!argument.is_buffer) return type_name(argument.type);
  // A restricted load may move above a barrier. That is wrong for what other threads write, and for what the kernel
  // ahead of a dependent launch may still be writing.
  return pointer_type(argument) + (argument.is_written || launch.dependent ? "" : " __restrict__");
}

/// The assembler ignores such a move unless both launch bounds tell it how many registers a thread starts with.
bool moves_registers(const Launch& launch) {
  bool found = false;
  visit_expressions(launch.body,
                    [&](const Expr& expr) { found |= expr->op == Op::call && expr->name == "grow_registers"; });
  return found;
}

void open_gpu_function(const Launch& launch, const LaunchSignature& signature, const Target& target,
                       const Identifiers& names, Writer& out) {
  const int threads = launch.block[0] * launch.block[1] * launch.block[2];
  std::string head = fmt::format("extern \"C\" __global__ void __launch_bounds__({}", threads);
  const int resident = std::max(launch.resident, moves_registers(launch) ? 1 : 0);
  if (resident > 0) {
    // CUDA counts blocks on a multiprocessor, and HIP waves on each of its four SIMD units.
    const bool counts_waves = target.dialect == Dialect::hip;
    const std::int64_t waves = divide_up(resident * divide_up(threads, target.lanes), 4);
    head += fmt::format(", {}", counts_waves ? waves : resident);
  }
  head += launch.cluster > 1 ? fmt::format(") __cluster_dims__({}, 1, 1)", launch.cluster) : ")";
  std::vector<std::string> parameters;
  parameters.reserve(signature.arguments.size());
  for (const LaunchArgument& argument : signature.arguments) {
    parameters.push_back(gpu_parameter(argument, launch) + " " + names[argument.name]);
  }
  out.comment(describe_shape(launch, names));
  out.line(head);
  out.open(fmt::format("{}({})", signature.symbol, fmt::join(parameters, ", ")));
}

/// Returns the name of the flag that asks the call to stop.
std::string open_cpu_function(const LaunchSignature& signature, Identifiers& names, Writer& out) {
  const std::string list = names.fresh("arguments");
  std::string flag = names.fresh("interrupted");
  out.open(fmt::format("extern \"C\" void {}(void** {}, const volatile int* {})", signature.symbol, list, flag));
  for (std::size_t at = 0; at < signature.arguments.size(); ++at) {
    const LaunchArgument& argument = signature.arguments[at];
    const std::string type = argument.is_buffer ? pointer_type(argument) : type_name(argument.type);
    out.line(fmt::format("{} {} = argument_at<{}>({}[{}]);",
                         argument.is_buffer ? type + " __restrict__ const" : "const " + type, names[argument.name],
                         type, list, at));
  }
  out.gap();
  return flag;
}

void write_function(const Kernel& kernel, const Launch& launch, const LaunchSignature& signature, const Target& target,
                    Writer& out) {
  Identifiers names(names_in(launch));
  std::string flag;
  if (is_gpu(target)) {
    open_gpu_function(launch, signature, target, names, out);
  } else {
    flag = open_cpu_function(signature, names, out);
  }
  write_body(kernel, launch, target, flag, names, out);
  out.close();
}

}  // namespace

Source emit(const Kernel& threads, const Target& target) {
  Source source;
  Writer functions;
  Identifiers symbols({});
  std::vector<Expr> calls;
  visit(threads.body, [&](const Stmt& stmt) {
    const auto* launch = as<Launch>(stmt);
    if (launch == nullptr) return;
    // The suffix keeps a kernel called `exp` or `main` apart from the C library's symbols.
    source.launches.push_back({symbols.fresh(launch->name + "_kernel"), arguments_of(threads, *launch)});
    functions.gap();
    write_function(threads, *launch, source.launches.back(), target, functions);
    visit_expressions(launch->body, [&](const Expr& expr) {
      if (expr->op == Op::call) calls.push_back(expr);
    });
  });

  std::set<std::string> primitives;
  for (const Expr& call : calls) primitives.insert(call->name);
  source.primitives.assign(primitives.begin(), primitives.end());

  Writer title;
  title.comment(
      fmt::format("{} for {}, generated by warploom. The kernels are at the end.", threads.name, target.name));
  std::string prelude = prelude_for(functions.text(), target.dialect, instruction_sections(calls, target));
  if (is_gpu(target)) prelude = "#ifndef WARPLOOM_EMULATOR\n" + prelude + "#endif\n";
  source.text =
      fmt::format("{}\n{}\nnamespace wl {{\n\n{}\n}}  // namespace wl\n", title.text(), prelude, functions.text());
  return source;
}

}  // namespace warploom
