#include "schedule/tile/packing.h"

#include <algorithm>
#include <numeric>

#include "analysis/access.h"
#include "common/facts.h"
#include "ir/linear.h"
#include "schedule/tile/frame.h"
#include "schedule/tile/gathers.h"
#include "schedule/tile/windows.h"

namespace warploom {
namespace {

/// One axis of the workspace.
struct PackedAxis {
  FormIndex loop;
  Expr read;
  bool is_window = false;
};

bool mentions_member(const Expr& expr, const Window& window) {
  return std::ranges::any_of(window.members,
                             [&](const Window::Member& each) { return mentions(expr, each.index.name); });
}

/// The members of which a tile holds several values along one dimension of a bulk copy.
std::vector<Window::Member> boxed_members(const TileForm& form, const Window& window) {
  std::vector<Window::Member> boxed = window.members;
  std::erase_if(boxed, [&](const Window::Member& member) { return member.is_depth != form.spreads_depth; });
  return boxed;
}

/// Has both sides of a comparison cancel their common terms, and lets a dividend become negative.
Expr open_to_shifts(const Expr& node) {
  if (node->op == Op::udiv || node->op == Op::umod)
    return binary(node->op == Op::udiv ? Op::floor_div : Op::floor_mod, node->args[0], node->args[1]);
  const bool compares_indices = is_comparison(node->op) && node->args[0]->type == Type::i64 && !has_load(node);
  return compares_indices ? binary(node->op, 0, node->args[1] - node->args[0]) : node;
}

class Packer {
 public:
  Packer(const TileForm& form, const Operand& operand, const Facts& facts)
      : form_(form), facts_(facts), source_(operand.source), value_(operand.factor) {}

  /// Keeps the array's own axis, if the operand only reads that array, and no condition but its bounds is about the
  /// window. The reader then tests those.
  std::optional<PackedAxis> keep_axis(const Window& window) {
    const auto has_pitch = [](const Window::Member& member) { return member.index.pitch > 1; };
    if (!source_.element || is_gather(source_.element) || std::ranges::any_of(window.members, has_pitch) ||
        mentions(window.subscript, form_.batch) || boxed_members(form_, window)[0].step < 0) {
      return std::nullopt;
    }
    std::vector<Expr> subscripts = source_.element->args;
    const auto moves = [&](const Expr& expr) { return mentions_member(expr, window); };
    if (std::ranges::count_if(subscripts, moves) != 1) return std::nullopt;
    const auto axis = static_cast<std::size_t>(std::ranges::find_if(subscripts, moves) - subscripts.begin());
    if (subscripts[axis] != window.subscript) return std::nullopt;
    const Expr extent = simplify(cast(Type::i64, facts_.buffers.at(source_.element->name).shape[axis]), facts_.ranges);
    const auto is_bound = [&](const Expr& condition) {
      const bool is_order = condition->op == Op::less || condition->op == Op::less_equal;
      if (!is_order || condition->args[0]->type != Type::i64) return false;
      const Expr margin = condition->args[1] - condition->args[0] + (condition->op == Op::less ? 0 : 1);
      return as_integer(simplify(margin - window.subscript)) == 1 ||
             as_integer(simplify(margin + window.subscript - extent)) == 0;
    };
    std::vector<Expr> bounds;
    std::vector<Expr> others;
    for (const Expr& condition : conjuncts(source_.where)) (moves(condition) ? bounds : others).push_back(condition);
    if (!std::ranges::all_of(bounds, is_bound) || range_of(extent, facts_.ranges).low < 1) return std::nullopt;
    const FormIndex loop = {window.members[0].index.name, extent, static_cast<std::int64_t>(window.span())};
    subscripts[axis] = variable(loop.name);
    source_ = {with_args(source_.element, std::move(subscripts)), all_of(others)};
    value_ = select(source_.where, cast(form_.type, source_.element), constant(form_.type, 0));
    clips_.insert(clips_.end(), bounds.begin(), bounds.end());
    return PackedAxis{loop, window.subscript, true};
  }

  /// An axis over the values of the members' sum, if the operand depends on the members through that alone.
  std::optional<PackedAxis> sum_axis(Window window, bool may_rescale) {
    std::int64_t unit = 0;
    for (const Window::Member& member : window.members) unit = std::gcd(unit, member.step);
    if (boxed_members(form_, window)[0].step < 0) unit = -unit;
    Expr sum = constant(Type::i64, 0);
    Expr extent = constant(Type::i64, 1);
    Ranges ranges = facts_.ranges;
    for (Window::Member& member : window.members) {
      member.step /= may_rescale ? unit : 1;
      const Expr index = variable(member.index.name);
      sum = sum + (member.step > 0 ? index : member.index.extent - 1 - index) * std::abs(member.step);
      extent = extent + (member.index.extent - 1) * std::abs(member.step);
      ranges[index->name] = {0, small_limit};
    }
    const auto pivot = std::ranges::min_element(window.members, {}, [](const Window::Member& member) {
      return std::pair(std::abs(member.step), -member.index.pitch);
    });
    if (std::abs(pivot->step) != 1) return std::nullopt;
    // No user's name holds a space.
    const Expr place = variable("the place");
    ranges[place->name] = {0, small_limit};
    const Expr index = variable(pivot->index.name);
    const Substitution solved = {{index->name, simplify(index + (place - sum) * pivot->step)}};
    const Expr value = simplify(substitute(rewrite(value_, open_to_shifts), solved), ranges);
    if (mentions_member(value, window)) return std::nullopt;
    value_ = substitute(value, {{place->name, index}});
    source_ = source_of(value_);
    return PackedAxis{
        {index->name, simplify(extent, facts_.ranges), static_cast<std::int64_t>(window.span())}, simplify(sum), true};
  }

  [[nodiscard]] const Expr& value() const { return value_; }
  [[nodiscard]] Expr where() const { return clips_.empty() ? Expr() : all_of(clips_); }

 private:
  const TileForm& form_;
  const Facts& facts_;
  View source_;
  Expr value_;
  std::vector<Expr> clips_;
};

/// Whether every row along `lead` starts aligned in a copy that has one axis for the window.
bool starts_aligned(const Window& window, const std::string& lead, Type type) {
  return std::ranges::all_of(window.members, [&](const Window::Member& member) {
    return member.index.name == lead ? member.step == 1
                                     : member.step > 0 && member.step * bytes_of(type) % bulk_alignment == 0;
  });
}

bool suits_bulk(const TileForm& form, const Window& window, const PackedAxis& axis) {
  const std::vector<Window::Member> boxed = boxed_members(form, window);
  const auto is_tiled = [](const Window::Member& member) { return !member.index.is_pooled; };
  return std::ranges::count_if(boxed, is_tiled) <= 1 && std::ranges::all_of(boxed, [&](const Window::Member& member) {
           const std::int64_t step = coefficient_of(linear_form(axis.read), member.index.name);
           return step > 0 && step <= bulk_largest_step;
         });
}

/// Whether a tile has one value of the index.
bool is_fixed_in_tile(const TileForm& form, const std::string& index) {
  const Expr name = variable(index);
  return mentions(name, form.batch) ||
         (!form.spreads_depth && mentions(name, form.depth) && index != form.depth[0].name);
}

/// The indices that are fixed in a tile can share one axis with the last of the side's, whose overrun is harmless.
/// Puts them last, and returns how many axes lie before the shared one.
std::size_t order_for_folding(const TileForm& form, const Operand& operand, std::vector<PackedAxis>& axes) {
  const auto moves = [&](const PackedAxis& axis) { return axis.is_window || !is_fixed_in_tile(form, axis.loop.name); };
  const auto fixed = std::ranges::stable_partition(axes, moves).begin();
  const PackedAxis& last = *(fixed - 1);
  const bool joins = fixed - 1 != axes.begin() && !last.is_window && mentions(last.read, form.sides.at(operand.side));
  return static_cast<std::size_t>(fixed - axes.begin()) - (joins ? 1 : 0);
}

Group indices_of(const TileForm& form, const Operand& operand, bool depth_inner) {
  const Group& side = form.sides.at(operand.side);
  Group indices = depth_inner ? form.depth : side;
  std::ranges::copy(depth_inner ? side : form.depth, std::back_inserter(indices));
  std::ranges::copy_if(form.batch, std::back_inserter(indices),
                       [&](const FormIndex& index) { return mentions(operand.factor, index.name); });
  return indices;
}

void add_axes(Packing& packing, const std::vector<PackedAxis>& axes, std::size_t unfolded) {
  for (std::size_t at = 0; at < axes.size(); ++at) {
    const auto& [loop, read, is_window] = axes[at];
    packing.loops.push_back(loop);
    if (at <= unfolded) {
      packing.shape.push_back(loop.extent);
      packing.written.push_back(variable(loop.name));
      packing.read.push_back(read);
      continue;
    }
    packing.written.back() = variable(loop.name) * packing.shape.back() + packing.written.back();
    packing.read.back() = read * packing.shape.back() + packing.read.back();
    packing.shape.back() = packing.shape.back() * loop.extent;
  }
}

/// Gives each member of the first axis's window an axis of its own again, with strides by which they overlap.
void overlap_rows(Packing& packing, const Window& window, const std::string& lead) {
  packing.strides = {constant(Type::i64, 1)};
  for (std::size_t at = 1; at < packing.shape.size(); ++at)
    packing.strides.push_back(packing.strides.back() * packing.shape[at - 1]);
  packing.shape[0] = window.find(lead)->index.extent;
  packing.read[0] = variable(lead);
  for (const Window::Member& member : window.members) {
    if (member.index.name == lead) continue;
    packing.shape.insert(packing.shape.begin() + 1, member.index.extent);
    packing.strides.insert(packing.strides.begin() + 1, constant(Type::i64, member.step));
    packing.written.insert(packing.written.begin() + 1, constant(Type::i64, 0));
    packing.read.insert(packing.read.begin() + 1, variable(member.index.name));
  }
}

}  // namespace

Packing packing_of(const TileForm& form, const Operand& operand, bool depth_inner, std::int64_t line,
                   const Facts& facts) {
  const Group indices = indices_of(form, operand, depth_inner);
  const std::string& lead = indices[0].name;
  std::vector<PackedAxis> axes;
  for (const FormIndex& index : indices) axes.push_back({index, variable(index.name)});
  Packer packer(form, operand, facts);
  Packing packing;
  std::optional<Window> overlapped;
  for (const Window& window : windows_of(form, operand)) {
    const bool has_lead = window.find(lead) != nullptr;
    const bool saves = window.span() < window.points() || (form.spreads_depth && window.span() == window.points());
    if (!saves || (has_lead && !starts_aligned(window, lead, form.type))) continue;
    std::optional<PackedAxis> axis = has_lead ? std::nullopt : packer.keep_axis(window);
    if (!axis) axis = packer.sum_axis(window, !has_lead);
    if (!axis) continue;
    if (has_lead) overlapped = window;
    packing.suits_bulk &= has_lead || suits_bulk(form, window, *axis);
    const auto is_replaced = [&](const PackedAxis& each) { return !each.is_window && window.find(each.loop.name); };
    *std::ranges::find_if(axes, is_replaced) = *axis;
    std::erase_if(axes, is_replaced);
  }
  const std::size_t rank = axes.size() + (overlapped ? overlapped->members.size() - 1 : 0);
  add_axes(packing, axes, rank > bulk_rank ? order_for_folding(form, operand, axes) : axes.size());
  packing.shape[0] = ceil_div(packing.shape[0], line) * line;
  if (overlapped) overlap_rows(packing, *overlapped, lead);
  packing.suits_bulk &= packing.shape.size() <= bulk_rank;
  packing.value = packer.value();
  packing.where = packer.where();
  return packing;
}

std::size_t packed_rank(const TileForm& form, const Operand& operand) { return indices_of(form, operand, true).size(); }

}  // namespace warploom
