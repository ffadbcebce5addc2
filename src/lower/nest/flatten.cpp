#include <algorithm>
#include <limits>
#include <utility>

#include "common/facts.h"
#include "common/loops.h"
#include "lower/nest/passes.h"

namespace warploom {
namespace {

/// The low 32 bits. Truncation commutes with sums and products, so those are done in 32 bits.
Expr truncated(const Expr& expr) {
  if (expr->type != Type::i64) return cast(Type::i32, expr);
  const std::vector<Expr>& args = expr->args;
  switch (expr->op) {
    case Op::add:
    case Op::sub:
    case Op::mul: return binary(expr->op, truncated(args[0]), truncated(args[1]));
    case Op::negate: return unary(Op::negate, truncated(args[0]));
    case Op::select: return select(args[0], truncated(args[1]), truncated(args[2]));
    case Op::cast: return cast(Type::i32, is_float(args[0]->type) ? expr : args[0]);
    default: return cast(Type::i32, expr);
  }
}

/// What is known at a point of the program.
class Flattener {
 public:
  Flattener(const Kernel& kernel, bool narrows) : kernel_(&kernel), may_narrow_(narrows) {
    for (const Parameter& parameter : kernel.parameters) note(parameter.buffer);
  }

  /// Takes its own copy of what is known, so that a block's definitions end with it.
  static Block flatten(Flattener self, const Block& block) {
    Block result = block;
    for (Stmt& stmt : result) self.flatten(stmt);
    return result;
  }

 private:
  struct Array {
    std::vector<Expr> strides;
    bool is_small = false;
  };

  void note(const Buffer& buffer) {
    const bool is_small = buffer.space != Space::global || is_checked_small(buffer, *kernel_);
    (*arrays_)[buffer.name] = {strides_of(buffer), is_small};
  }

  bool fits(const Expr& expr) const {
    const Range range = range_of(expr, ranges_);
    return narrows_ && std::in_range<std::int32_t>(range.low) && std::in_range<std::int32_t>(range.high);
  }

  Expr flatten_access(const Expr& access) const {
    const auto found = arrays_->find(access->name);
    if (found == arrays_->end() || access->args.empty()) return access;
    const Array& array = found->second;
    Expr offset = access->args[0];
    if (access->args.size() == array.strides.size() &&
        (array.strides.size() > 1 || as_integer(array.strides[0]) != 1)) {
      offset = constant(Type::i64, 0);
      for (std::size_t axis = 0; axis < array.strides.size(); ++axis) {
        offset = offset + cast(Type::i64, access->args[axis]) * array.strides[axis];
      }
    }
    return with_args(access, {(narrows_ && array.is_small) || fits(offset) ? truncated(offset) : offset});
  }

  Expr flatten_node(const Expr& node) const {
    const std::vector<Expr>& args = node->args;
    if (node->op == Op::load || node->op == Op::address) return flatten_access(node);
    if (node->op == Op::variable && narrowed_.contains(node->name)) {
      return cast(Type::i64, variable(node->name, Type::i32));
    }
    if (args.empty() || args[0]->type != Type::i64 || !std::ranges::all_of(args, [&](auto& a) { return fits(a); })) {
      return node;
    }
    if (node->op == Op::cast && is_float(node->type)) return cast(node->type, truncated(args[0]));
    const bool divides = node->op >= Op::floor_div && node->op <= Op::umod && fits(node);
    if (!divides && !is_comparison(node->op) && node->op != Op::min && node->op != Op::max) return node;
    return cast(node->type, binary(node->op, truncated(args[0]), truncated(args[1])));
  }

  void flatten_loop(For& loop) {
    Flattener inside = *this;
    inside.ranges_[loop.index->name] = range_of(loop, ranges_);
    if (loop.index->type == Type::i64 && fits(loop.begin) && fits(loop.end) && fits(loop.step) &&
        fits(loop.end + loop.step)) {
      inside.narrowed_.insert(loop.index->name);
      loop.index = variable(loop.index->name, Type::i32);
      for (Expr* bound : {&loop.begin, &loop.end, &loop.step}) *bound = truncated(*bound);
    }
    loop.body = flatten(std::move(inside), loop.body);
  }

  void flatten_launch(Launch& launch) {
    Flattener inside = *this;
    inside.narrows_ = may_narrow_;
    inside.ranges_ = ranges_inside(launch, ranges_);
    const auto keep = [&](const Expr& node) {
      if (const auto found = ranges_.find(node->name); found != ranges_.end()) inside.ranges_.insert(*found);
    };
    visit_expressions(launch.body, [&](const Expr& node) {
      const auto array = arrays_->find(node->name);
      if (array == arrays_->end()) return;
      for (const Expr& stride : array->second.strides) visit(stride, keep);
    });
    launch.body = flatten(std::move(inside), launch.body);
  }

  void flatten(Stmt& stmt) {
    if (const auto* check = as<Check>(stmt)) return assume(check->condition, ranges_);
    if (auto* decl = as<Decl>(stmt)) {
      Buffer& buffer = decl->buffer;
      note(buffer);
      if (buffer.shape.size() <= 1 && buffer.strides.empty()) return;
      const Expr span = maximum(span_of(buffer), 0);
      if (!buffer.shape.empty()) buffer.shape = {as_integer(span) ? Expr(span->integer) : span};
      buffer.strides.clear();
      return;
    }
    for (Expr* expr : expressions_of(stmt))
      *expr = rewrite(*expr, [&](const Expr& node) { return flatten_node(node); });
    if (auto* loop = as<For>(stmt)) return flatten_loop(*loop);
    if (auto* launch = as<Launch>(stmt)) return flatten_launch(*launch);
    if (auto* value = as<Let>(stmt); value != nullptr && is_integer(value->value->type)) {
      ranges_[value->name] = range_of(value->value, ranges_);
      if (value->value->type != Type::i64 || !fits(value->value)) return;
      narrowed_.insert(value->name);
      value->value = truncated(value->value);
    }
    for (Block* inner : blocks_of(stmt)) *inner = flatten(*this, *inner);
  }

  const Kernel* kernel_;
  bool may_narrow_;
  bool narrows_ = false;  ///< Inside a launch on a GPU.
  /// All copies share it: a name cannot be declared again while it is in scope.
  std::shared_ptr<std::map<std::string, Array>> arrays_ = std::make_shared<std::map<std::string, Array>>();
  Ranges ranges_;
  std::set<std::string> narrowed_;
};

}  // namespace

Kernel flatten_accesses(const Kernel& kernel, const Target& target) {
  Kernel result = kernel;
  result.body = Flattener::flatten(Flattener(kernel, is_gpu(target)), kernel.body);
  return result;
}

}  // namespace warploom
