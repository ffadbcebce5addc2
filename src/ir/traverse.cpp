#include "ir/traverse.h"

#include <algorithm>

#include "ir/primitives.h"

namespace warploom {
namespace {

template <class BlockPointer, class Statement>
std::vector<BlockPointer> collect_blocks(Statement& stmt) {
  if (auto* branch = as<If>(stmt)) return {&branch->then, &branch->otherwise};
  if (auto* loop = as<For>(stmt)) return {&loop->body};
  if (auto* launch = as<Launch>(stmt)) return {&launch->body};
  if (auto* arrival = as<Arrival>(stmt)) return {&arrival->body};
  if (auto* role = as<Role>(stmt)) return {&role->body};
  return {};
}

template <class ExprPointer, class Statement>
std::vector<ExprPointer> collect_expressions(Statement& stmt) {
  std::vector<ExprPointer> all;
  if (auto* decl = as<Decl>(stmt)) {
    for (auto& extent : decl->buffer.shape) all.push_back(&extent);
    for (auto& stride : decl->buffer.strides) all.push_back(&stride);
  }
  if (auto* let = as<Let>(stmt)) all = {&let->value};
  if (auto* store = as<Store>(stmt)) all = {&store->target, &store->value};
  if (auto* branch = as<If>(stmt)) all = {&branch->condition};
  if (auto* loop = as<For>(stmt)) all = {&loop->begin, &loop->end, &loop->step};
  if (auto* check = as<Check>(stmt)) all = {&check->condition};
  if (auto* launch = as<Launch>(stmt)) {
    for (auto& blocks : launch->grid) all.push_back(&blocks);
  }
  if (auto* effect = as<Call>(stmt)) all = {&effect->call};
  if (auto* map = as<TensorMap>(stmt)) {
    all = {&map->base};
    for (auto& dimension : map->dimensions) all.insert(all.end(), {&dimension.extent, &dimension.stride});
  }
  if (auto* copy = as<Copy>(stmt)) {
    all = {&copy->target.element, &copy->target.where, &copy->source.element, &copy->source.where, &copy->barrier};
  }
  if (auto* map = as<Map>(stmt)) all = {&map->target.element, &map->target.where, &map->value};
  if (auto* mma = as<Mma>(stmt)) all = {&mma->accumulator, &mma->a, &mma->b, &mma->accumulate};
  if (auto* arrival = as<Arrival>(stmt)) all = {&arrival->counter, &arrival->count};
  std::erase_if(all, [](ExprPointer expr) { return !*expr; });
  return all;
}

void add_effects(const Expr& expr, Effects& effects) {
  if (expr->op == Op::load || expr->op == Op::address) effects.reads.insert(expr->name);
  for (std::size_t position = 0; position < expr->args.size(); ++position) {
    const Expr& arg = expr->args[position];
    if (arg->op == Op::address && writes_through(expr->name, position)) effects.writes.insert(arg->name);
    add_effects(arg, effects);
  }
}

/// The element that a statement assigns, and whether it reads the old value too.
std::pair<const Expr*, bool> target_of(const Stmt& stmt) {
  if (const auto* store = as<Store>(stmt)) return {&store->target, store->combine.has_value()};
  if (const auto* copy = as<Copy>(stmt)) return {&copy->target.element, false};
  if (const auto* map = as<Map>(stmt)) return {&map->target.element, map->combine.has_value()};
  if (const auto* mma = as<Mma>(stmt)) return {&mma->accumulator, true};
  if (const auto* arrival = as<Arrival>(stmt)) return {&arrival->counter, true};
  return {nullptr, false};
}

void add_effects(const Stmt& stmt, Effects& effects) {
  const auto [target, reads_target] = target_of(stmt);
  if (target != nullptr) effects.writes.insert((*target)->name);
  for (const Expr* expr : expressions_of(stmt)) {
    if (expr == target && !reads_target) {
      for (const Expr& subscript : (*expr)->args) add_effects(subscript, effects);
    } else {
      add_effects(*expr, effects);
    }
  }
  for (const Block* block : blocks_of(stmt)) {
    for (const Stmt& inner : *block) add_effects(inner, effects);
  }
}

Block rewrite_owned(Block block, const std::function<Block(Stmt)>& rule) {
  Block result;
  for (Stmt& stmt : block) {
    for (Block* inner : blocks_of(stmt)) *inner = rewrite_owned(std::move(*inner), rule);
    append(result, rule(std::move(stmt)));
  }
  return result;
}

}  // namespace

std::vector<Block*> blocks_of(Stmt& stmt) { return collect_blocks<Block*>(stmt); }
std::vector<const Block*> blocks_of(const Stmt& stmt) { return collect_blocks<const Block*>(stmt); }
std::vector<Expr*> expressions_of(Stmt& stmt) { return collect_expressions<Expr*>(stmt); }
std::vector<const Expr*> expressions_of(const Stmt& stmt) { return collect_expressions<const Expr*>(stmt); }

void visit(const Expr& expr, const std::function<void(const Expr&)>& visitor) {
  visitor(expr);
  for (const Expr& arg : expr->args) visit(arg, visitor);
}

void visit(const Block& block, const std::function<void(const Stmt&)>& visitor) {
  for (const Stmt& stmt : block) {
    visitor(stmt);
    for (const Block* inner : blocks_of(stmt)) visit(*inner, visitor);
  }
}

void visit_expressions(const Stmt& stmt, const std::function<void(const Expr&)>& visitor) {
  for (const Expr* expr : expressions_of(stmt)) visit(*expr, visitor);
  for (const Block* inner : blocks_of(stmt)) visit_expressions(*inner, visitor);
}

void visit_expressions(const Block& block, const std::function<void(const Expr&)>& visitor) {
  for (const Stmt& stmt : block) visit_expressions(stmt, visitor);
}

bool contains(const Expr& expr, const std::function<bool(const Expr&)>& test) {
  return expr && (test(expr) || std::ranges::any_of(expr->args, [&](const Expr& arg) { return contains(arg, test); }));
}

bool mentions(const Expr& expr, const std::string& name) {
  return contains(expr, [&](const Expr& node) { return node->op != Op::call && node->name == name; });
}

Expr rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& rule) {
  if (!expr) return expr;
  std::vector<Expr> args;
  args.reserve(expr->args.size());
  for (const Expr& arg : expr->args) args.push_back(rewrite(arg, rule));
  return rule(with_args(expr, std::move(args)));
}

Block rewrite(const Block& block, const std::function<Block(Stmt)>& rule) { return rewrite_owned(block, rule); }

Block map_expressions(Block block, const std::function<Expr(const Expr&)>& rule) {
  for (Stmt& stmt : block) {
    for (Expr* expr : expressions_of(stmt)) *expr = rule(*expr);
    for (Block* inner : blocks_of(stmt)) *inner = map_expressions(std::move(*inner), rule);
  }
  return block;
}

Expr substitute(const Expr& expr, const Substitution& values) {
  return rewrite(expr, [&](const Expr& node) {
    const auto found = node->op == Op::variable ? values.find(node->name) : values.end();
    return found == values.end() ? node : cast(node->type, found->second);
  });
}

Block substitute(const Block& block, const Substitution& values) {
  return map_expressions(block, [&](const Expr& expr) { return substitute(expr, values); });
}

Effects effects_of(const Stmt& stmt) {
  Effects effects;
  add_effects(stmt, effects);
  return effects;
}

Effects effects_of(const Block& block) {
  Effects effects;
  for (const Stmt& stmt : block) add_effects(stmt, effects);
  return effects;
}

std::map<std::string, Buffer> buffers_of(const Kernel& kernel) {
  std::map<std::string, Buffer> buffers;
  for (const Parameter& parameter : kernel.parameters) {
    if (parameter.passing != Passing::value) buffers[parameter.buffer.name] = parameter.buffer;
  }
  visit(kernel.body, [&](const Stmt& stmt) {
    if (const auto* decl = as<Decl>(stmt)) buffers[decl->buffer.name] = decl->buffer;
  });
  return buffers;
}

std::vector<Expr> strides_of(const Buffer& buffer) {
  if (!buffer.strides.empty()) return buffer.strides;
  std::vector<Expr> strides(buffer.shape.size(), 1);
  for (std::size_t axis = strides.size(); axis > 1; --axis) {
    strides[axis - 2] = buffer.shape[axis - 1] * strides[axis - 1];
  }
  return strides;
}

Names::Names(const Kernel& kernel) : taken_(kernel.sizes.begin(), kernel.sizes.end()) {
  const auto take = [&](const Expr& expr) { taken_.insert(expr->name); };
  for (const Parameter& parameter : kernel.parameters) {
    taken_.insert(parameter.buffer.name);
    for (const Expr& stride : parameter.buffer.strides) visit(stride, take);
  }
  visit_expressions(kernel.body, take);
  visit(kernel.body, [&](const Stmt& stmt) {
    if (const auto* decl = as<Decl>(stmt)) taken_.insert(decl->buffer.name);
    if (const auto* let = as<Let>(stmt)) taken_.insert(let->name);
    if (const auto* loop = as<For>(stmt)) take(loop->index);
    if (const auto* map = as<TensorMap>(stmt)) taken_.insert(map->name);
    if (const auto* launch = as<Launch>(stmt)) {
      taken_.insert(launch->name);
      for (const Axis& axis : launch->axes) taken_.insert(axis.name);
    }
  });
}

std::string Names::fresh(const std::string& stem) {
  std::string name = stem;
  int& suffix = last_suffix_.try_emplace(stem, 1).first->second;
  while (!taken_.insert(name).second) name = stem + "_" + std::to_string(++suffix);
  return name;
}

}  // namespace warploom
