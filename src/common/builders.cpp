#include "common/builders.h"

#include "ir/simplify.h"

namespace warploom {

Stmt let(const Expr& name, const Expr& value) { return {Let{name->name, cast(name->type, value)}}; }

Stmt assign(const Expr& target, const Expr& value, std::optional<Op> combine) {
  return {Store{target, cast(target->type, value), combine}};
}

Stmt declare(std::string name, Type type, std::vector<Expr> shape, Space space) {
  return {Decl{{.name = std::move(name), .type = type, .shape = std::move(shape), .space = space}}};
}

Stmt effect(std::string primitive, std::vector<Expr> args, std::vector<std::int64_t> constants) {
  return {Call{call(std::move(primitive), Type::none, std::move(args), std::move(constants))}};
}

Expr address_of(const Expr& element) { return address(element->name, element->type, element->args); }

Expr misalignment(const Expr& element, int bytes) {
  return call("misalignment", Type::i32, {address_of(element)}, {bytes});
}

Block guarded(const Expr& condition, Block body) {
  if (as_integer(condition) == 1) return body;
  if (as_integer(condition) == 0 || body.empty()) return {};
  return {{If{condition, std::move(body), {}}}};
}

For loop_over(const Expr& index, const Expr& begin, const Expr& end, const Expr& step, Block body) {
  const Type type = index->type;
  return {.index = index,
          .begin = cast(type, begin),
          .end = cast(type, end),
          .step = cast(type, step),
          .body = std::move(body)};
}

Stmt unrolled(const Expr& index, std::int64_t count, Block body) {
  For loop = loop_over(index, 0, count, 1, std::move(body));
  loop.unrolled = true;
  return {std::move(loop)};
}

Stmt across(Level level, const Expr& index, const Expr& count, Block body, LoopKind kind) {
  For loop = loop_over(index, 0, count, 1, std::move(body));
  loop.kind = kind;
  loop.level = level;
  return {std::move(loop)};
}

Block for_each_element(const Buffer& buffer, Names& names, const std::function<Block(const Expr& element)>& body) {
  std::vector<Expr> indices;
  while (indices.size() < buffer.shape.size()) indices.push_back(variable(names.fresh("e")));
  Block result = body(load(buffer.name, buffer.type, indices));
  for (std::size_t axis = indices.size(); axis-- > 0;) {
    result = {unrolled(indices[axis], as_integer(simplify(buffer.shape[axis])).value(), result)};
  }
  return result;
}

}  // namespace warploom
