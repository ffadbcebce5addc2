#include <algorithm>
#include <utility>

#include "analysis/graph/conditions.h"
#include "analysis/graph/cuts.h"
#include "analysis/graph/nodes.h"
#include "common/facts.h"
#include "ir/traverse.h"
#include "schedule/plan/online.h"

namespace warploom {
namespace {

constexpr std::size_t most_dims = 24;
constexpr std::size_t most_values = 40;
/// Of those that a search for shared tiles follows.
constexpr std::size_t most_reads = 48;

class Binder {
 public:
  Binder(const Graph& graph, const Facts& facts, const Integers& values, Names names)
      : graph_(graph), facts_(facts), values_(values), names_(std::move(names)), flow_{.ranges = facts.ranges} {}

  std::optional<Flow> bind() {
    // The result with the most indices names the dimensions, so that the others are parts of its tiles.
    std::vector<const Result*> results;
    for (const Result& result : graph_.results) results.push_back(&result);
    std::ranges::stable_sort(results, std::greater(),
                             [](const Result* result) { return result->adds ? 0 : result->indices.size() + 1; });
    flow_.outputs.resize(results.size());
    if (graph_.rounds) round_ = {{graph_.rounds->name, new_dim(*graph_.rounds)}};
    for (const Result* result : results) {
      if (!fits_ || !add_output(*result, flow_.outputs[result - graph_.results.data()])) return std::nullopt;
    }
    if (!fits_) return std::nullopt;
    if (facts_.approximate) join_scales(flow_);
    share_epilogues(flow_);
    return std::move(flow_);
  }

 private:
  bool add_output(const Result& result, FlowOutput& output) {
    output.point =
        dims_for(result.indices, substitute(whole_of(result), round_), round_.empty() ? 0 : bit(0), ~Bits{0});
    output.point.insert(round_.begin(), round_.end());
    const Expr target = substitute(result.target, output.point);
    for (const auto& [index, dim] : output.point) output.dims |= dims_in(dim, flow_);
    result_dims_ |= output.dims;
    if (output.point.contains(only_row)) one_row_ = output.point.at(only_row);
    output.where = substitute(result.where, output.point);
    if (graph_.rounds && !take_range(std::exchange(output.where, boolean(true)))) return false;
    output.where = bound(output.where);
    output.store = {target, select(output.where, bound(substitute(result.value, output.point)), target)};
    if (result.adds) return add_parts_to(output);
    if (as_integer(output.where) == 1) return true;
    // Putting back what was there is safe only if each point has an element of its own.
    const auto is_plain = [&](const Expr& subscript) {
      return subscript->op == Op::variable || subscript->args.empty();
    };
    return std::ranges::all_of(target->args, is_plain) && padded(target) == target;
  }

  bool add_parts_to(FlowOutput& output) {
    const auto at = fits_ ? value_in(output.store.value) : std::nullopt;
    if (!at || flow_.values[*at].kind != TileValue::Kind::product || flow_.values[*at].online != Online::no)
      return false;
    output.store.combine = Op::add;
    flow_.values[*at].is_shared = true;
    return true;
  }

  /// Every output must be stored in the same range of each round.
  bool take_range(const Expr& where) {
    const std::optional<DataRange> range = as_data_range(where, {indices_.begin() + 1, indices_.end()});
    if (!range) return false;
    if (!flow_.rounds) flow_.rounds = {0, *range};
    const DataRange& first = flow_.rounds->range;
    return first.index == range->index && first.begin == range->begin && first.end == range->end;
  }

  Expr new_dim(const Index& index) {
    std::string name = written_name(index);
    const bool is_taken = facts_.buffers.contains(name) || facts_.ranges.contains(name) ||
                          std::ranges::count(flow_.dims, name, &FormIndex::name) > 0;
    while (is_taken && (name == written_name(index) || std::ranges::count(flow_.dims, name, &FormIndex::name) > 0))
      name = names_.fresh(written_name(index));
    Group one;
    fits_ = fits_ && flow_.dims.size() < most_dims && read_group({{name, index.extent}}, facts_, values_, one);
    if (!fits_) return constant(Type::i64, 0);
    flow_.dims.push_back(one[0]);
    flow_.written_names.push_back(written_name(index));
    indices_.push_back({name, index.extent});
    return variable(name);
  }

  /// The loads in the expression, and those that its nodes make in turn. Indices that those nodes bind stay as they
  /// are.
  void add_reads(const Expr& expr, std::vector<Expr>& reads) const {
    const std::size_t first = reads.size();
    visit(expr, [&](const Expr& node) {
      if (node->op == Op::load && reads.size() < most_reads && std::ranges::count(reads, node) == 0)
        reads.push_back(node);
    });
    for (std::size_t at = first, end = reads.size(); at < end; ++at) {
      const Expr read = reads[at];
      if (!is_node(graph_, read)) continue;
      const Node& node = graph_.nodes.at(read->name);
      if (!node.initial) add_reads(substitute(node.body, at_point(node.dims, read->args)), reads);
    }
  }

  /// Adds to `point` what `indices` would have to be for one subscript to be the other.
  bool unify(const Expr& own, const Expr& other, const std::vector<Index>& indices, Substitution& point) const {
    const auto index = std::ranges::find(indices, own->name, &Index::name);
    if (own->op == Op::variable && index != indices.end()) {
      const auto dim = std::ranges::find(indices_, other->name, &Index::name);
      if (other->op != Op::variable || dim == indices_.end() || dim->extent != index->extent) return false;
      point[own->name] = other;
      return true;
    }
    const Linear form = own->op == Op::add ? linear_form(own) : Linear();
    for (const Linear::Term& term : form.terms) {
      const Linear seen = linear_form(other);
      const auto is_same = [&](const Linear::Term& theirs) {
        return theirs.coefficient == term.coefficient && unify(term.factor, theirs.factor, indices, point);
      };
      if (seen.constant != form.constant || std::ranges::none_of(seen.terms, is_same)) return false;
    }
    // An index that a node further down binds may still become anything.
    return own == other || contains(own, [](const Expr& node) { return node->name.find(' ') != std::string::npos; });
  }

  /// What `indices` would have to be for `read` to be one that the launch makes already.
  [[nodiscard]] Substitution matching(const Expr& read, const Expr& seen, const std::vector<Index>& indices) const {
    Substitution point;
    const bool is_state = is_node(graph_, read) && graph_.nodes.at(read->name).initial;
    for (std::size_t axis = 0; axis < read->args.size(); ++axis) {
      const bool is_step = is_state && axis + 1 == read->args.size() && !mentions(read->args[axis], indices);
      if (!is_step && !unify(read->args[axis], seen->args[axis], indices, point)) return {};
    }
    return point;
  }

  /// Gives each index a dimension outside `taken`: one that makes the expression share a tile, or else a new one.
  /// Sharing an array's tile, as opposed to a node's, is reason enough only for the dimensions in `for_arrays`.
  Substitution dims_for(const std::vector<Index>& indices, const Expr& expr, Bits taken, Bits for_arrays) {
    std::vector<Expr> reads;
    if (!seen_.empty()) add_reads(expr, reads);
    std::ranges::stable_partition(reads, [&](const Expr& read) { return is_node(graph_, read); });
    Substitution point;
    for (const Expr& read : reads) {
      for (const Expr& seen : seen_) {
        if (seen->name != read->name) continue;
        for (const auto& [index, dim] : matching(substitute(read, point), seen, indices)) {
          const Bits own = dims_in(dim, flow_);
          if ((own & taken) != 0 || (!is_node(graph_, read) && (own & for_arrays) == 0)) continue;
          point[index] = dim;
          taken |= own;
        }
      }
    }
    for (const Index& index : indices) {
      if (!point.contains(index.name)) point[index.name] = new_dim(index);
    }
    return point;
  }

  [[nodiscard]] Expr padded(const Expr& element) const {
    return padded_load(element, facts_.buffers.at(element->name), indices_, facts_.ranges);
  }

  /// `(4 * g + m) // 4` is `g`, where `m` is below 4.
  [[nodiscard]] Expr within_box(const Expr& quotient) const {
    Ranges ranges = facts_.ranges;
    for (const auto& [name, extent] : indices_)
      ranges[name] = {0, std::min(range_of(extent, facts_.ranges).high, small_limit) - 1};
    Expr simple = simplify(quotient, ranges);
    return simple->op == Op::variable ? simple : quotient;
  }

  /// Only the vectors keep a result's one row: floats that are not many more than the result has.
  [[nodiscard]] Expr in_own_row(const Expr& element) const {
    constexpr double many = 16;
    if (!one_row_ || element->op != Op::load || is_node(graph_, element)) return element;
    const bool is_vector =
        is_float(element->type) && points_in(dims_in(element, flow_)) < many * points_in(result_dims_);
    return is_vector ? element : simplify(substitute(element, {{one_row_->name, constant(Type::i64, 0)}}));
  }

  [[nodiscard]] double points_in(Bits dims) const {
    double points = 1;
    for (const std::size_t at : members_of(dims)) points *= static_cast<double>(flow_.dims[at].size);
    return points;
  }

  /// The expression in terms of values.
  Expr bound(const Expr& expr) {
    if (!fits_) return expr;
    const Expr simple = rewrite(
        simplify(expr), [&](const Expr& node) { return is_quotient(node) ? within_box(node) : in_own_row(node); });
    visit(simple, [&](const Expr& node) {
      if (node->op == Op::load && std::ranges::count(seen_, node) == 0) seen_.push_back(node);
    });
    return rewrite(simple, [&](const Expr& node) {
      if (!fits_) return node;
      if (node->op == Op::load) return is_node(graph_, node) ? value_for(node) : padded(node);
      return node->op == Op::add ? joined_sum(node) : node;
    });
  }

  /// A product that is added to another tile continues from it, so that one accumulator serves both.
  Expr joined_sum(const Expr& sum) {
    for (const std::size_t side : {1, 0}) {
      const Expr& start = sum->args[1 - side];
      const auto at = value_in(sum->args[side]);
      if (!at) continue;
      TileValue product = flow_.values[*at];
      const auto is_small = [&](const Expr& node) { return value_in(node) && dims_in(node, flow_) != product.dims; };
      if (product.kind != TileValue::Kind::product || product.online != Online::no || product.initial ||
          !reads_value(start) || contains(start, is_small) || (dims_in(start, flow_) & ~product.dims) != 0) {
        continue;
      }
      product.initial = start;
      return add_value(flow_, std::move(product));
    }
    return sum;
  }

  Expr value_for(const Expr& element) {
    const auto known = std::ranges::find(bound_, element, [](const auto& entry) { return entry.first; });
    if (known != bound_.end()) return known->second;
    const Node& node = graph_.nodes.at(element->name);
    const auto is_dim = [&](const Expr& subscript) { return subscript->op == Op::variable; };
    fits_ = flow_.values.size() < most_values && !std::ranges::any_of(element->args, reads_value) &&
            (!may_fault(node.body) || std::ranges::all_of(element->args, is_dim));
    if (!fits_) return element;
    if (node.initial) return state_for(element, node);
    const Expr term = substitute(node.body, at_point(node.dims, element->args));
    const Substitution point =
        dims_for(node.over, term, dims_in(element, flow_) | (round_.empty() ? 0 : bit(0)), reduced_);
    Bits over = 0;
    for (const auto& [index, dim] : point) over |= dims_in(dim, flow_);
    reduced_ |= over;
    const Expr inside = bound(substitute(term, point));
    if (!fits_) return element;
    bound_.emplace_back(element, add_reduction(flow_, node.op, inside, over));
    return bound_.back().second;
  }

  /// A state has one tile, so every read must be of that one.
  Expr state_for(const Expr& element, const Node& node) {
    std::vector<Expr> place = element->args;
    const bool is_final = place.back() == simplify(node.over[0].extent);
    if (is_final && !step_) step_ = new_dim(node.over[0]);
    if (!step_) step_ = place.back();
    fits_ = fits_ && (is_final || place.back() == step_) && states_.insert(element->name).second;
    place.back() = step_;
    Bits dims = 0;
    for (std::size_t axis = 0; axis < place.size() && fits_; ++axis) {
      const auto dim = std::ranges::find(indices_, place[axis]->name, &Index::name);
      fits_ = place[axis]->op == Op::variable && dim != indices_.end() && dim->extent == node.dims[axis].extent &&
              !has(dims, dim - indices_.begin());
      dims |= dims_in(place[axis], flow_);
    }
    if (!fits_) return element;

    const std::size_t at = flow_.values.size();
    const Bits over = dims_in(step_, flow_);
    flow_.values.push_back({.kind = TileValue::Kind::state,
                            .total = stand_in("total", element->type, at, dims & ~over, flow_),
                            .dims = dims & ~over,
                            .over = over,
                            .running = stand_in("state", element->type, at, dims, flow_)});
    const Substitution point = at_point(node.dims, place);
    seen_.push_back(with_args(element, place));
    bound_.emplace_back(seen_.back(), flow_.values[at].running);
    place.back() = simplify(node.over[0].extent);
    bound_.emplace_back(with_args(element, place), flow_.values[at].total);
    const Expr initial = bound(substitute(node.initial, point));
    const Expr next = bound(substitute(node.body, point));
    TileValue& state = flow_.values[at];
    std::tie(state.initial, state.term) = std::pair(initial, next);
    return is_final ? state.total : state.running;
  }

  const Graph& graph_;
  const Facts& facts_;
  const Integers& values_;
  Names names_;
  Flow flow_;
  std::vector<Index> indices_;                ///< The flow's dimensions, with their extents as the graph has them.
  std::vector<Expr> seen_;                    ///< The elements of nodes and arrays that the launch reads.
  std::vector<std::pair<Expr, Expr>> bound_;  ///< Those of nodes, each with what stands for it.
  std::set<std::string> states_;
  Substitution round_;  ///< The dimension of the graph's rounds, if it has any. It is the first.
  Expr step_;           ///< The dimension along which states are carried.
  Expr one_row_;        ///< The dimension of `only_row`, if the results have it.
  Bits result_dims_ = 0;
  Bits reduced_ = 0;
  bool fits_ = true;
};

}  // namespace

std::optional<Flow> bind_graph(const Graph& graph, const Facts& facts, const Integers& values, Names names) {
  return Binder(graph, facts, values, std::move(names)).bind();
}

}  // namespace warploom
