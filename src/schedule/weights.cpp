#include "schedule/weights.h"

#include <algorithm>
#include <cstdlib>

#include "common/builders.h"
#include "common/facts.h"
#include "schedule/nest/costs.h"

namespace warploom {
namespace {

constexpr std::int64_t fewest_bytes = 1 << 20;
/// A launch that also moves more than this share of its weights is no step of a chain of small launches.
constexpr std::int64_t weights_for_each_other_byte = 8;

int knob(const char* name, int otherwise) { return std::getenv(name) ? std::atoi(std::getenv(name)) : otherwise; }

/// The part of the array that an access may reach: the axes whose subscripts are not `inner` ones are left out.
Buffer part_reached(const Expr& access, Buffer array, const std::set<std::string>& inner) {
  array.strides = strides_of(array);
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) {
    if (!mentions_any(access->args[axis], inner) && !has_load(access->args[axis]))
      array.shape[axis] = constant(Type::i64, 1);
  }
  return array;
}

std::int64_t bytes_in(const Buffer& part, const Integers& values) {
  std::int64_t bytes = bytes_of(part.type);
  for (const Expr& extent : part.shape) bytes *= estimate(extent, values);
  return bytes;
}

}  // namespace

std::vector<Weights> weights_to_prefetch(const Block& nest, const Facts& facts, const Integers& values) {
  const auto is_irregular = [](const For& loop) { return bounds_load(loop) || !is_parallel(loop); };
  if (!facts.target->dependent_launch || any_loop(nest, is_irregular)) return {};
  const std::set<std::string> inner = definitions_in(nest);
  const std::set<std::string> written = effects_of(nest).writes;
  std::map<std::string, Expr> accesses;
  std::set<std::string> gathered;
  visit_expressions(nest, [&](const Expr& node) {
    if (node->op != Op::load || !facts.buffers.contains(node->name)) return;
    accesses.try_emplace(node->name, node);
    if (std::ranges::any_of(node->args, has_load)) gathered.insert(node->name);
  });
  const double work = work_in(nest, values);
  std::vector<Weights> found;
  std::int64_t streamed = 0;
  std::int64_t other = 0;
  for (const auto& [name, access] : accesses) {
    const Buffer part = part_reached(access, facts.buffers.at(name), inner);
    const std::int64_t bytes = bytes_in(part, values);
    const Expr span = span_of(part) * bytes_of(part.type);
    const bool is_weight = !written.contains(name) && !gathered.contains(name) &&
                           bytes >= fewest_bytes && estimate(span, values) <= bytes + bytes / 8 &&
                           work * bytes_of(part.type) >= static_cast<double>(bytes);
    (is_weight ? streamed : other) += bytes;
    if (!is_weight) continue;
    std::vector<Expr> corner = access->args;
    for (Expr& subscript : corner) subscript = mentions_any(subscript, inner) ? constant(Type::i64, 0) : subscript;
    found.push_back({with_args(access, std::move(corner)), span});
  }
  if (other * weights_for_each_other_byte > streamed || knob("WL_MB", 0) == 0) return {};
  if (!((knob("WL_WHICH", 255) >> (streamed < (10 << 20) ? 0 : streamed < (16 << 20) ? 1 : streamed < (40 << 20) ? 2 : streamed < (100 << 20) ? 3 : 4)) & 1)) return {};
  for (Weights& weights : found)
    weights.bytes = simplify(minimum(weights.bytes, (std::int64_t{knob("WL_MB", 16)} << 20) / std::ssize(found)), facts.ranges);
  return found;
}

void prefetch_weights(Block& launches, const std::vector<Weights>& weights, const Target& target) {
  for (const auto& [first, bytes] : weights) {
    for (Stmt& stmt : launches) {
      auto* launch = as<Launch>(stmt);
      if (launch == nullptr || !mentions(launch->body, first->name)) continue;
      if (launch->dependent)
        launch->body.insert(launch->body.begin(), effect("prefetch_array", {address_of(first), bytes}, {target.multiprocessors, knob("WL_STEP", 128)}));
      break;
    }
  }
}

}  // namespace warploom
