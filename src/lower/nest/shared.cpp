#include <fmt/format.h>

#include <algorithm>

#include "common/facts.h"
#include "common/loops.h"
#include "lower/nest/passes.h"

namespace warploom {
namespace {

std::int64_t bytes_in(const Buffer& buffer) {
  const auto elements = evaluate(span_of(buffer), {});
  if (!elements) throw Error(fmt::format("the shared buffer '{}' needs a constant size", buffer.name));
  return *elements * bytes_of(buffer.type);
}

void allocate(Launch& launch) {
  visit(launch.body, [&](const Stmt& stmt) {
    const auto* decl = as<Decl>(stmt);
    if (decl == nullptr || decl->buffer.space != Space::shared || decl->buffer.offset < 0) return;
    launch.shared_bytes = std::max(launch.shared_bytes, decl->buffer.offset + bytes_in(decl->buffer));
  });
  launch.body = rewrite(launch.body, [&](Stmt stmt) -> Block {
    if (auto* decl = as<Decl>(stmt);
        decl != nullptr && decl->buffer.space == Space::shared && decl->buffer.offset < 0) {
      decl->buffer.offset = round_up(launch.shared_bytes, std::max(decl->buffer.alignment, 16));
      launch.shared_bytes = decl->buffer.offset + bytes_in(decl->buffer);
    }
    return {std::move(stmt)};
  });
}

}  // namespace

Kernel allocate_shared(const Kernel& kernel, const Target& target) {
  Kernel result = kernel;
  result.body = rewrite(kernel.body, [&](Stmt stmt) -> Block {
    if (auto* launch = as<Launch>(stmt)) {
      allocate(*launch);
      if (launch->shared_bytes > target.shared_bytes) {
        throw Error(stmt.span, fmt::format("a block would need {} bytes of shared memory, and {} has {}",
                                           launch->shared_bytes, target.name, target.shared_bytes));
      }
    }
    return {std::move(stmt)};
  });
  return result;
}

}  // namespace warploom
