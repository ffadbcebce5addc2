#include "lower/prefetch.h"

#include <algorithm>

#include "ir/traverse.h"

namespace warploom {
namespace {

using BufferNames = std::set<std::string>;

/// The call, if the block is one call of `primitive` and nothing else.
Expr only_call(const Block& block, std::string_view primitive) {
  const Call* only = block.size() == 1 ? as<Call>(block[0]) : nullptr;
  return only != nullptr && only->call->name == primitive ? only->call : Expr();
}

Block without_branch(Stmt stmt, const BufferNames& globals) {
  const If* branch = as<If>(stmt);
  const Expr copy = branch != nullptr ? only_call(branch->then, "copy_bytes") : Expr();
  const Expr zero = branch != nullptr ? only_call(branch->otherwise, "zero_bytes") : Expr();
  if (!copy || !zero || copy->args[0] != zero->args[0] || copy->constants != zero->constants) return {std::move(stmt)};
  // The address is now computed even where the condition fails, so computing it must touch nothing.
  const Expr& source = copy->args[1];
  const auto has_effect = [&](const Expr& part) {
    return part->op == Op::call || (part->op == Op::load && globals.contains(part->name));
  };
  if (!globals.contains(source->name) || contains(source, has_effect)) return {std::move(stmt)};
  return {
      {Call{call("copy_or_zero", Type::none, {copy->args[0], source, branch->condition}, copy->constants)}, stmt.span}};
}

/// A barrier orders what came before it, so until a thread may have touched a buffer that the launch writes, global
/// memory needs no ordering.
void lighten_barriers(Block& block, const BufferNames& written) {
  const auto is_written = [&](const std::string& name) { return written.contains(name); };
  for (Stmt& stmt : block) {
    const Effects effects = effects_of(stmt);
    if (std::ranges::any_of(effects.reads, is_written) || std::ranges::any_of(effects.writes, is_written)) return;
    if (auto* barrier = as<Call>(stmt); barrier != nullptr && barrier->call->name == "sync_block") {
      barrier->call = call("sync_shared", Type::none);
    }
    for (Block* inner : blocks_of(stmt)) lighten_barriers(*inner, written);
  }
}

}  // namespace

Kernel keep_loads_in_flight(const Kernel& kernel, const Target& target) {
  if (!is_gpu(target) || target.async_copy) return kernel;
  BufferNames globals;
  for (const auto& [name, buffer] : buffers_of(kernel)) {
    if (buffer.space != Space::registers && buffer.space != Space::shared) globals.insert(name);
  }
  Kernel result = kernel;
  result.body = rewrite(kernel.body, [&](Stmt stmt) -> Block {
    if (auto* launch = as<Launch>(stmt)) {
      BufferNames written = effects_of(launch->body).writes;
      std::erase_if(written, [&](const std::string& name) { return !globals.contains(name); });
      lighten_barriers(launch->body, written);
    }
    return without_branch(std::move(stmt), globals);
  });
  return result;
}

}  // namespace warploom
