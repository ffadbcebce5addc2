#include "analysis/formulas.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/loop_forms.h"
#include "ir/simplify.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

// No primitive's name holds a space.
constexpr const char* fold_call = "fold of";
constexpr const char* score_call = "score at";
/// Inlining can double an expression at each step.
constexpr int largest_formula = 3000;

class FormulaReader {
 public:
  FormulaReader(const std::map<std::string, Buffer>& buffers, const std::set<std::string>& temporaries)
      : buffers_(buffers), temporaries_(temporaries) {}

  std::vector<Formula> read(const Contraction& leading, const Block& nests) {
    if (!run_leading(leading) || !run(nests)) return {};
    std::vector<Formula> formulas;
    for (const auto& [name, held] : held_) {
      if (!temporaries_.contains(name) && !private_.contains(name)) formulas.push_back(held.formula);
    }
    return formulas;
  }

 private:
  struct Held {
    Formula formula;
    bool is_whole = false;  ///< Each subscript is an index that spans its axis, so any element can be looked up.
  };

  void open(const std::string& name, const Expr& extent) {
    loops_.push_back({fmt::format("{} {}", name, ++opened_), extent});
    values_[name] = variable(loops_.back().name);
  }

  bool run_leading(const Contraction& leading) {
    std::vector<Expr> point;
    for (const Index& index : points_of(leading)) {
      open(index.name, index.extent);
      point.push_back(values_.at(index.name));
    }
    for (std::size_t at = 0; at < leading.products.size(); ++at) {
      const Expr& sum = leading.products[at].sum;
      values_[sum->name] = call(score_call, sum->type, point, {static_cast<std::int64_t>(at)});
    }
    // Every value of an epilogue is read before any is stored.
    for (const Stmt& stmt : substitute(leading.epilogue, values_)) {
      const Store& store = *as<Store>(stmt);
      if (!define(store.target, store.value, loops_)) return false;
    }
    loops_.clear();
    values_.clear();
    return true;
  }

  /// The loads in a let's value were read when it ran, so no later store reaches them.
  Expr value_of(const Expr& expr) {
    Expr value = rewrite(expr, [&](const Expr& node) {
      if (node->op == Op::variable) return substitute(node, values_);
      const auto found = node->op == Op::load ? held_.find(node->name) : held_.end();
      if (found == held_.end()) return node;
      const Formula& formula = found->second.formula;
      understood_ = understood_ && found->second.is_whole;
      Substitution indices;
      for (std::size_t axis = 0; axis < node->args.size(); ++axis) {
        const Expr& own = formula.target->args[axis];
        if (own->op == Op::variable) indices[own->name] = node->args[axis];
      }
      return substitute(formula.value, indices);
    });
    understood_ = understood_ && cost_of(value) < largest_formula;
    return value;
  }

  bool run(const Block& block) {
    return std::ranges::all_of(block, [&](const Stmt& stmt) { return run(stmt) && understood_; });
  }

  bool run(const Stmt& stmt) {
    if (const auto* decl = as<Decl>(stmt)) {
      private_[decl->buffer.name] = {decl->buffer, loops_.size()};
      held_.erase(decl->buffer.name);
      return true;
    }
    if (const auto* let = as<Let>(stmt)) {
      values_[let->name] = value_of(let->value);
      return true;
    }
    if (const auto* store = as<Store>(stmt)) return run_store(*store);
    if (const auto* branch = as<If>(stmt)) return run_branch(*branch);
    const auto* loop = as<For>(stmt);
    return loop != nullptr ? run_loop(*loop) : as<Note>(stmt) != nullptr;
  }

  bool run_branch(const If& branch) {
    const Expr outer = condition_;
    const Expr test = value_of(branch.condition);
    condition_ = both(outer, test);
    const bool followed = run(branch.then);
    condition_ = both(outer, unary(Op::logical_not, test));
    const bool both_followed = followed && run(branch.otherwise);
    condition_ = outer;
    return both_followed;
  }

  bool run_loop(const For& loop) {
    const bool is_plain = as_integer(loop.begin) == 0 && as_integer(loop.step) == 1 && loop.index->type == Type::i64;
    if (!is_plain || !is_parallel(loop) || loop.level != Level::none || has_load(loop.end) ||
        substitute(loop.end, values_) != loop.end) {
      return false;
    }
    open(loop.index->name, loop.end);
    if (loop.kind == LoopKind::reduction) reducing_.insert(loops_.back().name);
    const bool followed = run(loop.body);
    loops_.pop_back();
    values_.erase(loop.index->name);
    return followed;
  }

  bool run_store(const Store& store) {
    std::vector<Expr> subscripts;
    for (const Expr& subscript : store.target->args) subscripts.push_back(value_of(subscript));
    const Expr target = with_args(store.target, std::move(subscripts));
    const auto owner = private_.find(target->name);
    std::vector<Index> kept;
    std::vector<Index> folded;
    for (std::size_t at = owner == private_.end() ? 0 : owner->second.second; at < loops_.size(); ++at)
      (mentions(target, loops_[at].name) ? kept : folded).push_back(loops_[at]);
    // Several iterations of a reduction may update one element, as in `y[i % 4] += ...`.
    const auto collides = [&](const Index& index) { return reducing_.contains(index.name); };
    if (folded.size() > (store.combine ? 1 : 0) || (store.combine && std::ranges::any_of(kept, collides))) return false;

    Expr value = value_of(store.value);
    if (store.combine) {
      const Expr identity = identity_of(*store.combine, value->type);
      value = select(condition_, value, identity);
      if (!folded.empty()) {
        value = call(fold_call, value->type, {value, variable(folded[0].name), folded[0].extent},
                     {static_cast<std::int64_t>(*store.combine)});
      }
      const Expr before = value_of(store.target);
      if (before != identity) value = binary(*store.combine, before, value);
    } else if (as_integer(condition_) != 1) {
      value = select(condition_, value, value_of(store.target));
    }
    return define(target, value, kept);
  }

  bool define(const Expr& target, const Expr& value, const std::vector<Index>& indices) {
    const auto owner = private_.find(target->name);
    const Buffer& buffer = owner != private_.end() ? owner->second.first : buffers_.at(target->name);
    std::vector<Index> unused = indices;
    bool is_whole = true;
    for (std::size_t axis = 0; axis < buffer.shape.size(); ++axis) {
      const Expr& subscript = target->args[axis];
      if (as_integer(subscript) == 0 && as_integer(buffer.shape[axis]) == 1) continue;
      const auto spans_axis = [&](const Index& index) {
        return subscript == variable(index.name) && as_integer(simplify(index.extent - buffer.shape[axis])) == 0;
      };
      is_whole = std::erase_if(unused, spans_axis) == 1 && is_whole;
    }
    if (!is_whole && held_.contains(target->name)) return false;
    held_[target->name] = {{indices, target, value}, is_whole};
    return true;
  }

  const std::map<std::string, Buffer>& buffers_;
  const std::set<std::string>& temporaries_;
  std::map<std::string, std::pair<Buffer, std::size_t>> private_;  ///< With the number of loops around each.
  std::map<std::string, Held> held_;
  std::vector<Index> loops_;
  std::set<std::string> reducing_;
  Substitution values_;  ///< Of lets and indices.
  Expr condition_ = boolean(true);
  int opened_ = 0;
  bool understood_ = true;
};

}  // namespace

bool is_fold(const Expr& node) { return node->op == Op::call && node->name == fold_call; }
bool is_score(const Expr& node) { return node->op == Op::call && node->name == score_call; }

std::vector<Index> points_of(const Contraction& contraction) {
  std::vector<Index> points = contraction.batch;
  points.insert(points.end(), contraction.rows.begin(), contraction.rows.end());
  points.insert(points.end(), contraction.columns.begin(), contraction.columns.end());
  return points;
}

std::vector<Formula> formulas_of(const Contraction& leading, const Block& nests,
                                 const std::map<std::string, Buffer>& buffers,
                                 const std::set<std::string>& temporaries) {
  return FormulaReader(buffers, temporaries).read(leading, nests);
}

}  // namespace warploom
