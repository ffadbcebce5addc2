#include "analysis/sweep.h"

#include <algorithm>

#include "analysis/formulas.h"
#include "analysis/statements.h"
#include "ir/simplify.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

constexpr std::size_t most_folds = 8;

bool same_extent(const Expr& a, const Expr& b) { return as_integer(simplify(a - b)) == 0; }

/// Gives the formulas of a sweep the indices of its contraction, and takes their folds out.
class SweepReader {
 public:
  SweepReader(const Contraction& leading, std::string width_name)
      : leading_(leading), points_(points_of(leading)), width_name_(std::move(width_name)) {
    sweep_.depth = leading.depth;
  }

  std::optional<Sweep> read(const std::vector<Formula>& formulas) {
    const auto add = [&](const Formula& formula) { return add_result(formula); };
    if (formulas.empty() || !std::ranges::all_of(formulas, add) || !sort_indices()) return std::nullopt;
    return std::move(sweep_);
  }

 private:
  /// Which of the contraction's indices each index of the formula is, judged by the subscripts of a score.
  std::optional<Substitution> naming_of(const Formula& formula) {
    Expr score;
    visit(formula.value, [&](const Expr& node) { score = !score && is_score(node) ? node : score; });
    if (!score) return std::nullopt;
    Substitution naming;
    std::vector<Index> rest = formula.indices;
    for (std::size_t at = 0; at < points_.size(); ++at) {
      const Index& point = points_[at];
      const auto own = std::ranges::find(rest, score->args[at], [](const Index& i) { return variable(i.name); });
      if (own != rest.end() && same_extent(own->extent, point.extent) && point.name != sweep_.column.name) {
        naming[own->name] = variable(point.name);
        rest.erase(own);
      } else if (sweep_.column.name.empty() || sweep_.column.name == point.name) {
        sweep_.column = point;
      } else {
        return std::nullopt;
      }
    }
    if (rest.size() > 1 || naming.size() + 1 != points_.size()) return std::nullopt;
    if (rest.empty()) return naming;
    if (!sweep_.width) sweep_.width = {width_name_, rest[0].extent};
    naming[rest[0].name] = variable(sweep_.width->name);
    return same_extent(rest[0].extent, sweep_.width->extent) ? std::optional(naming) : std::nullopt;
  }

  bool add_result(const Formula& formula) {
    const std::optional<Substitution> naming = naming_of(formula);
    if (!naming || (sweep_.scores.empty() && !orient_scores())) return false;
    const Expr value = without_folds(substitute(formula.value, *naming));
    if (!value || mentions(value, sweep_.column.name) || std::ranges::any_of(formula.target->args, has_load))
      return false;
    sweep_.results.push_back({substitute(formula.target, *naming), value});
    return true;
  }

  bool orient_scores() {
    for (Product score : leading_.products) {
      if (mentions(score.a, sweep_.column.name)) std::swap(score.a, score.b);
      if (mentions(score.a, sweep_.column.name) || !mentions(score.b, sweep_.column.name)) return false;
      score.sum = variable("score " + score.sum->name, score.sum->type);
      sweep_.scores.push_back(score);
    }
    return true;
  }

  /// The expression in terms of scores and totals; absent if it has a fold or a score of another kind.
  Expr without_folds(const Expr& expr, bool in_fold = false) {
    if (is_fold(expr)) {
      // A fold that differs from column to column is no fold of a row.
      if (mentions(expr, sweep_.column.name) || !same_extent(expr->args[2], sweep_.column.extent)) return {};
      const Expr term =
          without_folds(substitute(expr->args[0], {{expr->args[1]->name, variable(sweep_.column.name)}}), true);
      if (!term || sweep_.folds.size() >= most_folds) return {};
      return add_online_fold(sweep_, operator_of(expr), simplify(term));
    }
    if (is_score(expr)) {
      const bool here =
          std::ranges::equal(expr->args, points_, {}, {}, [](const Index& index) { return variable(index.name); });
      return here && in_fold ? sweep_.scores[product_of(expr)].sum : Expr();
    }
    if (expr->op == Op::call) return {};
    std::vector<Expr> args;
    for (const Expr& arg : expr->args) {
      args.push_back(without_folds(arg, in_fold));
      if (!args.back()) return {};
    }
    return with_args(expr, std::move(args));
  }

  bool sort_indices() {
    for (const Index& index : points_) {
      if (index.name == sweep_.column.name) continue;
      const auto in_a = [&](const Product& score) { return mentions(score.a, index.name); };
      const auto in_b = [&](const Product& score) { return mentions(score.b, index.name); };
      const auto in_factor = [&](const RowFold& fold) { return fold.factor && mentions(fold.factor, index.name); };
      const bool is_row = std::ranges::any_of(sweep_.scores, in_a) && std::ranges::none_of(sweep_.scores, in_b) &&
                          std::ranges::none_of(sweep_.folds, in_factor);
      (is_row ? sweep_.rows : sweep_.batch).push_back(index);
    }
    const bool has_product = std::ranges::any_of(sweep_.folds, [](const RowFold& fold) { return !!fold.factor; });
    return !sweep_.rows.empty() && has_product == sweep_.width.has_value();
  }

  const Contraction& leading_;
  std::vector<Index> points_;
  std::string width_name_;
  Sweep sweep_;
};

/// Blocks run at once, so an array that is written may only be read by the store to that very element.
bool reads_what_it_writes(const Sweep& sweep, const std::set<std::string>& written) {
  bool found = false;
  const auto inspect = [&](const Expr& expr, const Expr& allowed) {
    found = found || contains(expr, [&](const Expr& node) {
              return node->op == Op::load && written.contains(node->name) && node != allowed;
            });
  };
  for (const Product& score : sweep.scores) {
    inspect(score.a, {});
    inspect(score.b, {});
  }
  for (const RowFold& fold : sweep.folds) {
    inspect(fold.term, {});
    inspect(fold.factor, {});
  }
  for (const Store& result : sweep.results) inspect(result.value, result.target);
  return found;
}

}  // namespace

std::optional<Sweep> match_sweep(const Block& nests, const std::map<std::string, Buffer>& buffers) {
  std::set<std::string> temporaries;
  auto first = nests.begin();
  for (; first != nests.end() && as<Decl>(*first) != nullptr; ++first)
    temporaries.insert(as<Decl>(*first)->buffer.name);
  const auto leading = temporaries.empty() || first == nests.end() ? std::nullopt : match_contraction(*first);
  if (!leading) return std::nullopt;
  Kernel everything = {.body = nests};
  for (const auto& [name, buffer] : buffers) everything.parameters.push_back({buffer});
  auto sweep = SweepReader(*leading, Names(everything).fresh("width"))
                   .read(formulas_of(*leading, Block(first + 1, nests.end()), buffers, temporaries));
  std::set<std::string> written = effects_of(nests).writes;
  written.merge(temporaries);
  return sweep && !reads_what_it_writes(*sweep, written) ? sweep : std::nullopt;
}

}  // namespace warploom
