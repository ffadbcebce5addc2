#include "frontend/einsum/order.h"

#include <bit>
#include <functional>
#include <numeric>
#include <optional>

namespace warploom::frontend {
namespace {

using Order = std::vector<std::pair<std::size_t, std::size_t>>;

/// Counts the points that a set of labels spans.
class Volumes {
 public:
  Volumes(const std::vector<Labels>& operands, const LabelExtents& extents) {
    const Labels used = std::accumulate(operands.begin(), operands.end(), Labels(), std::bit_or<>());
    for (std::size_t label = 0; label < used.size(); ++label) {
      if (used[label]) extents_.emplace_back(label, extents.at(label));
    }
  }

  double operator()(const Labels& labels) const {
    double volume = 1;
    for (const auto& [label, extent] : extents_) volume *= labels[label] ? extent : 1;
    return volume;
  }

 private:
  std::vector<std::pair<std::size_t, double>> extents_;
};

/// The best way to contract one subset of the operands.
struct Subset {
  Labels all;   ///< Of its operands.
  Labels kept;  ///< Those that the output or another operand needs too.
  double cost = 0;
  std::size_t first = 0;  ///< The subset that is the left operand of its last contraction.
};

std::size_t write_out(std::size_t set, const std::vector<Subset>& best, std::size_t count, Order& order) {
  if (std::has_single_bit(set)) return static_cast<std::size_t>(std::countr_zero(set));
  const std::size_t left = write_out(best[set].first, best, count, order);
  const std::size_t right = write_out(set ^ best[set].first, best, count, order);
  order.emplace_back(left, right);
  return count + order.size() - 1;
}

/// Dynamic programming over subsets, each a bit mask.
Order cheapest(const std::vector<Labels>& operands, const Labels& output, const Volumes& volume) {
  const std::size_t everything = (std::size_t{1} << operands.size()) - 1;
  std::vector<Subset> best(everything + 1);
  for (std::size_t set = 1; set <= everything; ++set) {
    best[set].all = best[set & (set - 1)].all | operands[static_cast<std::size_t>(std::countr_zero(set))];
  }
  for (std::size_t set = 1; set <= everything; ++set) {
    Subset& subset = best[set];
    subset.kept = subset.all & (output | best[everything ^ set].all);
    const std::size_t lowest = set & ~(set - 1);
    for (std::size_t right = set ^ lowest; right != 0; right = (right - 1) & (set ^ lowest)) {
      const Subset& a = best[set ^ right];
      const Subset& b = best[right];
      const double cost = a.cost + b.cost + volume(a.kept | b.kept);
      if (subset.first != 0 && cost > subset.cost) continue;
      subset.cost = cost;
      subset.first = set ^ right;
    }
  }
  Order order;
  write_out(everything, best, operands.size(), order);
  return order;
}

/// Each step takes the pair that shrinks the data most, and leaves outer products for last.
Order greedy(std::vector<Labels> operands, const Labels& output, const Volumes& volume) {
  std::vector<std::size_t> left(operands.size());
  std::iota(left.begin(), left.end(), 0);
  Order order;
  while (left.size() > 1) {
    // Labels that at least one, two and three of the output and the remaining operands have.
    std::array<Labels, 3> held = {output};
    for (const std::size_t n : left)
      held = {held[0] | operands[n], held[1] | (held[0] & operands[n]), held[2] | (held[1] & operands[n])};
    const auto result_of = [&](const Labels& a, const Labels& b) { return (a & b & held[2]) | ((a ^ b) & held[1]); };
    std::optional<std::pair<bool, double>> best;
    std::pair<std::size_t, std::size_t> pick;
    for (auto first = left.begin(); first != left.end(); ++first) {
      for (auto second = first + 1; second != left.end(); ++second) {
        const Labels& a = operands[*first];
        const Labels& b = operands[*second];
        const std::pair score((a & b).none(), volume(result_of(a, b)) - volume(a) - volume(b));
        if (best && !(score < *best)) continue;
        best = score;
        pick = {*first, *second};
      }
    }
    order.push_back(pick);
    std::erase_if(left, [&](std::size_t n) { return n == pick.first || n == pick.second; });
    left.push_back(operands.size());
    operands.push_back(result_of(operands[pick.first], operands[pick.second]));
  }
  return order;
}

}  // namespace

Order contraction_order(const std::vector<Labels>& operands, const Labels& output, const LabelExtents& extents) {
  constexpr std::size_t most_for_search = 10;
  const Volumes volume(operands, extents);
  return operands.size() <= most_for_search ? cheapest(operands, output, volume) : greedy(operands, output, volume);
}

}  // namespace warploom::frontend
