#include "frontend/language/nests.h"

#include <utility>

namespace warploom::frontend {

For loop_over(const std::string& index, const Expr& begin, const Expr& end) {
  return {variable(index), cast(Type::i64, begin), cast(Type::i64, end), constant(Type::i64, 1)};
}

Block nest(std::vector<For> loops, Block body, const SourceSpan& span) {
  for (; !loops.empty(); loops.pop_back()) {
    loops.back().body = std::exchange(body, {});
    body.push_back({std::move(loops.back()), span});
  }
  return body;
}

Block sweep(const std::vector<Expr>& shape, Names& names, const SourceSpan& span,
            const std::function<Stmt(const std::vector<Expr>&)>& body) {
  std::vector<For> loops;
  std::vector<Expr> indices;
  for (const Expr& extent : shape) {
    loops.push_back(loop_over(names.fresh(std::string(1, "ijkl"[loops.size() % 4])), 0, extent));
    indices.push_back(loops.back().index);
  }
  return nest(std::move(loops), {body(indices)}, span);
}

}  // namespace warploom::frontend
