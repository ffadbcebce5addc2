#include <algorithm>

#include "analysis/passes.h"
#include "ir/linear.h"

namespace warploom {
namespace {

class Rebaser {
 public:
  explicit Rebaser(const Kernel& kernel) : buffers_(buffers_of(kernel)) {}

  void rebase(Block& block) {
    for (Stmt& stmt : block) {
      if (const auto* let = as<Let>(stmt); let != nullptr && is_data(let->value)) data_.insert(let->name);
      auto* loop = as<For>(stmt);
      if (loop != nullptr && spans(*loop, loop->end) && loop->level == Level::none && is_data(loop->end)) rebase(*loop);
      if (loop != nullptr && spans(*loop, loop->end)) ends_[loop->index->name] = loop->end;
      for (Block* inner : blocks_of(stmt)) rebase(*inner);
    }
  }

 private:
  [[nodiscard]] bool is_data(const Expr& expr) const { return has_load(expr) || mentions_any(expr, data_); }

  /// What is added to the index in each subscript or let, as far as that is data.
  [[nodiscard]] std::vector<Expr> offsets_in(const Block& body, const Expr& index) const {
    std::vector<Expr> offsets;
    const auto add = [&](const Expr& place) {
      Linear sum = place->type == Type::i64 ? linear_form(place) : Linear();
      if (coefficient_of(sum, index->name) == 0) return;
      std::erase_if(sum.terms, [&](const Linear::Term& term) { return !is_data(term.factor); });
      sum.constant = 0;
      if (!sum.terms.empty()) offsets.push_back(to_expr(sum, Type::i64));
    };
    visit(body, [&](const Stmt& stmt) {
      if (const auto* let = as<Let>(stmt)) add(let->value);
    });
    visit_expressions(body, [&](const Expr& node) {
      if (node->op == Op::load) std::ranges::for_each(node->args, add);
    });
    return offsets;
  }

  /// Whether the offset may be read even for a loop that is empty.
  [[nodiscard]] bool is_readable(const Expr& offset) const {
    return !contains(offset, [&](const Expr& node) {
      if (node->op != Op::load) return node->op == Op::call;
      for (std::size_t axis = 0; axis < node->args.size(); ++axis) {
        const Expr& at = node->args[axis];
        if (at->op != Op::variable || !ends_.contains(at->name) ||
            as_integer(simplify(buffers_.at(node->name).shape[axis] - ends_.at(at->name))).value_or(-1) < 0)
          return true;
      }
      return false;
    });
  }

  void rebase(For& loop) const {
    const std::vector<Expr> offsets = offsets_in(loop.body, loop.index);
    if (offsets.empty()) return;
    const Expr& offset = offsets[0];
    std::set<std::string> changing = definitions_in(loop.body);
    changing.merge(effects_of(loop.body).writes);
    if (mentions_any(offset, changing) || mentions(offset, loop.index->name) || !is_readable(offset)) return;
    Block body = simplify(substitute(loop.body, {{loop.index->name, loop.index - offset}}));
    if (!offsets_in(body, loop.index).empty()) return;
    loop.body = std::move(body);
    const Expr end = simplify(offset + loop.end);
    const auto may_be_huge = [&](const Expr& node) {
      return node->type == Type::i64 && (node->op == Op::load || data_.contains(node->name));
    };
    // A sum that wrapped around would leave out accesses that must be reported.
    const auto tamed = [](const Expr& value) {
      constexpr std::int64_t horizon = std::int64_t{1} << 61U;
      return minimum(maximum(value, constant(Type::i64, -horizon)), constant(Type::i64, horizon));
    };
    const Linear sum = linear_form(end);
    const bool may_wrap =
        std::ranges::count_if(sum.terms, [&](const auto& term) { return is_data(term.factor); }) > 1 &&
        contains(end, may_be_huge);
    loop.begin = may_wrap ? tamed(offset) : offset;
    loop.end = may_wrap ? loop.begin + tamed(loop.end) : end;
  }

  std::map<std::string, Buffer> buffers_;
  std::set<std::string> data_;  ///< The lets that depend on what is read.
  Substitution ends_;           ///< Of the loops from 0.
};

}  // namespace

Kernel count_from_offsets(Kernel kernel) {
  Rebaser(kernel).rebase(kernel.body);
  return inline_lets(std::move(kernel), Lets::indices);
}

}  // namespace warploom
