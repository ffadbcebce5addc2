#include "emit/signature.h"

#include <algorithm>

#include "ir/traverse.h"

namespace warploom {
namespace {

struct FreeNames {
  std::set<std::string> bound;  ///< In scope, or already an argument.
  std::vector<LaunchArgument> arguments;

  void add(const Expr& expr) {
    const bool is_buffer = expr->op == Op::load || expr->op == Op::address;
    if ((is_buffer || expr->op == Op::variable) && bound.insert(expr->name).second) {
      arguments.push_back({.name = expr->name, .type = expr->type, .is_buffer = is_buffer});
    }
  }

  void add(const Block& block, std::vector<std::string> locals = {}) {
    bound.insert(locals.begin(), locals.end());
    for (const Stmt& stmt : block) {
      for (const Expr* expr : expressions_of(stmt)) visit(*expr, [&](const Expr& part) { add(part); });
      if (const auto* let = as<Let>(stmt)) locals.push_back(*bound.insert(let->name).first);
      if (const auto* decl = as<Decl>(stmt)) locals.push_back(*bound.insert(decl->buffer.name).first);
      if (const auto* loop = as<For>(stmt)) {
        add(loop->body, {loop->index->name});
      } else {
        for (const Block* inner : blocks_of(stmt)) add(*inner);
      }
    }
    for (const std::string& name : locals) bound.erase(name);
  }
};

}  // namespace

std::vector<LaunchArgument> arguments_of(const Kernel& kernel, const Launch& launch) {
  FreeNames free;
  free.add(launch.body);
  const std::set<std::string> written = effects_of(launch.body).writes;
  for (LaunchArgument& argument : free.arguments) argument.is_written = written.contains(argument.name);

  std::map<std::string, std::size_t> ranks;
  for (const Parameter& parameter : kernel.parameters) ranks.emplace(parameter.buffer.name, ranks.size());
  for (const std::string& size : kernel.sizes) ranks.emplace(size, ranks.size());
  for (const LaunchArgument& argument : free.arguments) ranks.emplace(argument.name, ranks.size());
  std::ranges::sort(free.arguments, {}, [&](const LaunchArgument& argument) { return ranks.at(argument.name); });
  return free.arguments;
}

}  // namespace warploom
