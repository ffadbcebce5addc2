#include <algorithm>

#include "schedule/sweep/sweep_builder.h"
#include "schedule/tile/traits.h"

namespace warploom {
namespace {

/// A weight is 0 past the last column already, since its leader's term is masked there.
bool is_weight(const Expr& term, const Sweep& sweep) {
  if (term->op == Op::cast) return is_weight(term->args[0], sweep);
  return std::ranges::count(sweep.folds, term, &RowFold::weight) > 0;
}

/// The term where each of the inequalities holds.
Expr assuming(const Expr& term, const std::vector<Expr>& inequalities) {
  return simplify(rewrite(term, [&](const Expr& node) {
    for (const Expr& known : inequalities) {
      if (node == known) return boolean(true);
      if (node == binary(known->op == Op::less ? Op::less_equal : Op::less, known->args[1], known->args[0]))
        return boolean(false);
    }
    return node;
  }));
}

class StepWriter {
 public:
  explicit StepWriter(SweepBuilder& builder)
      : builder_(builder), form_(builder.schedule->form.scores), sweep_(builder.schedule->form.sweep) {}

  FoldStep write(Held held, const Expr& first) {
    for (std::size_t at = 0; at < sweep_.folds.size(); ++at) declare_state(at);
    std::vector<Expr> terms;
    for (const RowFold& fold : sweep_.folds) terms.push_back(fold.term);
    fetch(step_.fold, terms, held);

    const FormIndex& column = form_.sides[1][0];
    Extremes tile = builder_.rows;
    tile[column.name] = {first, first + (builder_.schedule->choice.n - 1)};
    std::vector<Expr> masks = conjuncts(support_of(sweep_));
    std::erase_if(masks, [&](const Expr& mask) { return !is_linear_bound(mask, tile, form_, builder_.facts); });
    Expr whole = less(tile[column.name].second, cast(Type::i32, column.extent));
    for (const Expr& mask : masks) whole = both(whole, at_batch(holds_throughout(mask, tile, builder_.facts)));
    Block edge = {{Note{"A tile on the edge of the mask or of the array."}}};
    append(edge, fold_all(terms, held, true));
    for (Expr& term : terms) term = assuming(term, masks);
    Block plain;
    fetch(plain, terms, held);
    append(plain, fold_all(terms, held, false));
    step_.fold.push_back({If{simplify(whole, builder_.facts.ranges), std::move(plain), std::move(edge)}});

    for (std::size_t at = 0; at < sweep_.folds.size(); ++at) {
      const RowFold& fold = sweep_.folds[at];
      if (fold.factor && fold.following == Following::rescaled)
        step_.fold.push_back({Map{{builder_.totals[at]}, builder_.totals[at] * decays_[fold.leader]}});
    }
    return std::move(step_);
  }

 private:
  Expr at_batch(const Expr& expr) const {
    Substitution batch;
    for (const FormIndex& index : form_.batch) batch[index.name] = builder_.frame.indices.at(index.name);
    return substitute(expr, batch);
  }

  Expr declare_vector(Block& block, const char* stem, Type type) {
    return declare_tile(builder_, block, stem, type, Space::registers, {builder_.row});
  }

  /// What both versions of the step write.
  void declare_state(std::size_t at) {
    const RowFold& fold = sweep_.folds[at];
    decays_.push_back(fold.weight ? declare_vector(step_.fold, "decay", fold.weight->type) : Expr());
    step_.terms.push_back(
        fold.factor ? declare_scores(builder_, step_.before, "terms", fold.term->type, builder_.column) : Expr());
  }

  /// Reads into registers what the terms are sure to load.
  void fetch(Block& block, const std::vector<Expr>& terms, Held& held) {
    std::vector<Expr> loads;
    for (const Expr& term : terms) add_sure_loads(term, form_, loads);
    for (const Expr& element : loads) {
      const auto is_computed = [&](const Expr& node) {
        return std::ranges::any_of(sweep_.folds,
                                   [&](const RowFold& fold) { return node == fold.total || node == fold.weight; });
      };
      if (contains(element, is_computed) || std::ranges::count(held, element, &Held::value_type::first) > 0) continue;
      std::vector<Expr> axes;
      if (mentions(element, form_.sides[0])) axes.push_back(builder_.row);
      if (mentions(element, form_.sides[1])) axes.push_back(builder_.column);
      const View view = point_view(element, form_, builder_.frame, builder_.facts.ranges);
      const std::string stem = element->name + "_in";
      if (axes.empty()) {
        held.emplace_back(element, variable(builder_.names->fresh(stem), element->type));
        block.push_back({Let{held.back().second->name, view.element}});
        continue;
      }
      held.emplace_back(element, declare_tile(builder_, block, stem, element->type, Space::registers, axes));
      block.push_back({Copy{{held.back().second}, view}});
    }
  }

  Block fold_all(const std::vector<Expr>& terms, Held held, bool on_edge) {
    const Expr exists = on_edge ? clip_of({&form_.sides[1]}, builder_.frame) : Expr();
    const Expr inside = on_edge ? clip_of({form_.sides.data(), &form_.sides[1]}, builder_.frame)
                                : clip_of({form_.sides.data()}, builder_.frame);
    Block block;
    std::vector<Expr> before(terms.size());
    for (std::size_t at = 0; at < terms.size(); ++at) {
      const RowFold& fold = sweep_.folds[at];
      const Expr& total = builder_.totals[at];
      Expr value = in_tiles(builder_, terms[at], held, inside);
      if (exists && !is_weight(fold.term, sweep_)) value = select(exists, value, identity_of(fold.op, value->type));
      if (fold.factor) {
        block.push_back({Map{{step_.terms[at]}, value}});
        continue;
      }
      if (value->op != Op::load || value->args.size() != 2) {
        const Expr tile = declare_scores(builder_, block, "term", value->type, builder_.column);
        block.push_back({Map{{tile}, value}});
        value = tile;
      }
      if (fold.following == Following::rescaled) block.push_back({Map{{total}, total * decays_[fold.leader]}});
      if (fold.following == Following::restarted) {
        const Expr stayed = has_stayed(before[fold.leader], builder_.totals[fold.leader]);
        block.push_back({Map{{total}, select(stayed, total, identity_of(fold.op, total->type))}});
      }
      const auto follows = [&](const RowFold& other) {
        return other.following != Following::none && other.leader == at;
      };
      const bool leads = std::ranges::any_of(sweep_.folds, follows);
      if (leads) {
        before[at] = declare_vector(block, "before", total->type);
        block.push_back({Map{{before[at]}, total}});
      }
      block.push_back({Map{{total}, value, fold.op}});
      if (!leads) continue;
      held.emplace_back(fold.total, total);
      held.emplace_back(terms[at], value);
      if (!fold.weight) continue;
      block.push_back({Map{{decays_[at]}, decay_of(fold, before[at], total)}});
      held.emplace_back(fold.weight, declare_scores(builder_, block, "weight", fold.weight->type, builder_.column));
      block.push_back({Map{{held.back().second}, weight_of(fold, value, total)}});
    }
    return block;
  }

  SweepBuilder& builder_;
  const TileForm& form_;
  const Sweep& sweep_;
  std::vector<Expr> decays_;  ///< By fold: what its followers' earlier terms shrink by in this step.
  FoldStep step_;
};

}  // namespace

FoldStep fold_scores(SweepBuilder& builder, const Held& scores, const Expr& first) {
  return StepWriter(builder).write(scores, first);
}

}  // namespace warploom
