#include "schedule/patch/slices.h"

#include <algorithm>
#include <numeric>

#include "common/facts.h"

namespace warploom {

std::optional<std::int64_t> PointSlice::size(const Integers& values) const {
  std::int64_t elements = 1;
  for (const std::size_t axis : axes) {
    const auto extent = evaluate(array.shape[axis], values);
    if (!extent || *extent < 1 || *extent >= small_limit) return std::nullopt;
    elements = std::min(elements * *extent, small_limit);
  }
  return elements;
}

Expr PointSlice::element(const std::vector<Expr>& subscripts) const {
  std::vector<Expr> all = fixed;
  for (std::size_t place = 0; place < axes.size(); ++place) all[axes[place]] = subscripts[place];
  return load(array.name, array.type, all);
}

std::vector<Expr> PointSlice::subscripts_of(const Expr& element) const {
  std::vector<Expr> subscripts;
  for (const std::size_t axis : axes) subscripts.push_back(element->args[axis]);
  return subscripts;
}

PointSlice slice_of(const Block& body, const Buffer& array, const std::vector<Index>& indices, const Ranges& ranges) {
  PointSlice slice = {array, {}, {}};
  visit_expressions(body, [&](const Expr& node) {
    if (node->op == Op::call || node->name != array.name) return;
    if (slice.fixed.empty()) slice.fixed = node->args;
    for (std::size_t axis = 0; axis < node->args.size(); ++axis) {
      if (slice.fixed[axis] != node->args[axis]) slice.fixed[axis] = {};
    }
  });
  for (std::size_t axis = 0; axis < slice.fixed.size(); ++axis) {
    const auto covers = [&](const Index& index) {
      return slice.fixed[axis] == variable(index.name) &&
             as_integer(simplify(index.extent - array.shape[axis], ranges)) == 0;
    };
    const bool is_single =
        slice.fixed[axis] && as_integer(slice.fixed[axis]) == 0 && as_integer(array.shape[axis]) == 1;
    if (is_single || std::ranges::any_of(indices, covers)) continue;
    slice.fixed[axis] = {};
    slice.axes.push_back(axis);
  }
  std::ranges::stable_partition(slice.axes, [&](std::size_t axis) { return axis != unit_axis(array); });
  return slice;
}

std::optional<std::size_t> unit_axis(const Buffer& buffer) {
  const std::vector<Expr> strides = strides_of(buffer);
  for (std::size_t axis = strides.size(); axis-- > 0;) {
    if (as_integer(strides[axis]) == 1) return axis;
  }
  return std::nullopt;
}

int widest_access(const Buffer& buffer, std::int64_t multiple, const Target& target) {
  if (buffer.type == Type::boolean) return 1;
  const int most = std::max(std::min(buffer.alignment, target.vector_bytes) / bytes_of(buffer.type), 1);
  return static_cast<int>(std::gcd(multiple, most));
}

}  // namespace warploom
