#include "analysis/dependence.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "analysis/integer_sets.h"
#include "analysis/loop_forms.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// One question may put so many pairs of accesses to isl. Past that, a conflict is assumed.
constexpr int most_pairs = 1000;
/// A sequential loop with more statements is not searched for places to split it.
constexpr std::size_t longest_body_to_split = 48;

/// The axes that every one of the accesses subscripts by `index` alone.
std::vector<bool> axes_following(const std::vector<Access>& accesses, const Expr& index) {
  std::vector<bool> axes(accesses.front().subscripts.size(), true);
  for (const Access& access : accesses) {
    for (std::size_t axis = 0; axis < axes.size(); ++axis) axes[axis] = axes[axis] && access.subscripts[axis] == index;
  }
  return axes;
}

bool constants_differ(const Access& a, const Access& b) {
  for (std::size_t axis = 0; axis < a.subscripts.size(); ++axis) {
    const auto x = as_integer(a.subscripts[axis]);
    const auto y = as_integer(b.subscripts[axis]);
    if (x && y && *x != *y) return true;
  }
  return false;
}

/// Searches pairs of accesses. The second of a pair has its locals primed, since it is another run.
class Search {
 public:
  Search(const std::set<std::string>& second_locals, Iterations iterations, const Premises& premises)
      : second_locals_(second_locals), iterations_(std::move(iterations)), premises_(premises) {}

  std::optional<Conflict> among(const std::vector<Access>& first, const std::vector<Access>& second, bool reassociate) {
    if (first.empty() || second.empty() || kept_apart(first, second)) return std::nullopt;
    std::vector<const Access*> all;
    std::vector<const Access*> writes;
    for (const Access& b : second) {
      all.push_back(&b);
      if (b.writes) writes.push_back(&b);
    }
    for (const Access& a : first) {
      for (const Access* b : a.writes ? all : writes) {
        if (reassociate && a.combine && a.combine == b->combine) continue;
        const Verdict verdict = overlap(a, *b);
        if (verdict != Verdict::never) return Conflict{a, *b, verdict == Verdict::too_hard};
      }
    }
    return std::nullopt;
  }

 private:
  /// The common case needs no isl: one axis tells the iterations apart.
  [[nodiscard]] bool kept_apart(const std::vector<Access>& first, const std::vector<Access>& second) const {
    if (iterations_.order == Iterations::Order::any) return false;
    const std::vector<bool> a = axes_following(first, iterations_.first);
    const std::vector<bool> b = axes_following(second, iterations_.second);
    return std::inner_product(a.begin(), a.end(), b.begin(), false, std::logical_or(), std::logical_and());
  }

  [[nodiscard]] Expr primed(const Expr& expr) const {
    return rewrite(expr, [&](const Expr& node) {
      const bool local = node->op == Op::variable && second_locals_.contains(node->name);
      return local ? variable(node->name + "'", node->type) : node;
    });
  }

  [[nodiscard]] Expr order() const {
    if (iterations_.order == Iterations::Order::any) return boolean(true);
    const Expr& first = iterations_.first;
    const Expr second = variable(iterations_.second->name + "'", iterations_.second->type);
    if (iterations_.order == Iterations::Order::different) return binary(Op::not_equal, first, second);
    return iterations_.order == Iterations::Order::first_less ? less(first, second) : less(second, first);
  }

  Verdict overlap(const Access& a, const Access& b) {
    if (constants_differ(a, b)) return Verdict::never;
    if (++pairs_ > most_pairs) return Verdict::too_hard;
    std::vector<Expr> conditions = {order()};
    for (std::size_t axis = 0; axis < a.subscripts.size(); ++axis) {
      conditions.push_back(equal(a.subscripts[axis], primed(b.subscripts[axis])));
    }
    if (may_hold(conditions) == Verdict::never) return Verdict::never;
    conditions.insert(conditions.end(), premises_.begin(), premises_.end());
    conditions.insert(conditions.end(), a.when.begin(), a.when.end());
    for (const Expr& condition : b.when) conditions.push_back(primed(condition));
    return may_hold(conditions);
  }

  const std::set<std::string>& second_locals_;
  Iterations iterations_;
  const Premises& premises_;
  int pairs_ = 0;
};

/// The loop around only one statement of its body.
Stmt with_only(const For& loop, const Stmt& stmt) { return {For{loop.index, loop.begin, loop.end, loop.step, {stmt}}}; }

/// Statements that share a let or a private buffer stay together.
std::vector<std::size_t> last_uses(const Block& body) {
  std::vector<std::size_t> last(body.size());
  std::map<std::string, std::size_t> definitions;
  for (std::size_t position = 0; position < body.size(); ++position) {
    const Stmt& stmt = body[position];
    last[position] = position;
    const auto use = [&](const Expr& node) {
      if (const auto found = definitions.find(node->name); found != definitions.end()) last[found->second] = position;
    };
    visit_expressions(stmt, use);
    if (const auto* let = as<Let>(stmt)) definitions[let->name] = position;
    if (const auto* decl = as<Decl>(stmt)) definitions[decl->buffer.name] = position;
  }
  return last;
}

bool bounds_read(const For& loop, const std::set<std::string>& buffers) {
  const auto reads = [&](const Expr& node) { return node->op == Op::load && buffers.contains(node->name); };
  return contains(loop.begin, reads) || contains(loop.end, reads) || contains(loop.step, reads);
}

std::string reason_for(const Carried& carried) {
  if (carried.kind == LoopKind::map) return "no iteration touches an element that another writes";
  if (carried.conflict) return describe(*carried.conflict) + (carried.conflict->too_hard ? "" : " in two iterations");
  return "its iterations share only " + describe(carried.reductions.front()) +
         (carried.reductions.size() > 1 ? fmt::format(" and {} more like it", carried.reductions.size() - 1) : "");
}

}  // namespace

std::string describe(const Conflict& conflict) {
  return fmt::format(
      "{} and {} {}", describe(conflict.first), describe(conflict.second),
      conflict.too_hard ? "could not be told apart within the limit on analysis effort" : "may touch the same element");
}

Iterations later(const For& first, const Expr& second) {
  const std::int64_t step = as_integer(first.step).value_or(0);
  if (step == 0) return different(first.index, second);
  return {step > 0 ? Iterations::Order::first_greater : Iterations::Order::first_less, first.index, second};
}

std::optional<Conflict> find_conflict(const AccessSet& first, const AccessSet& second, const Iterations& iterations,
                                      const Premises& premises, bool reassociate) {
  Search search(second.locals, iterations, premises);
  for (const auto& [buffer, accesses] : second.by_buffer) {
    const auto found = first.by_buffer.find(buffer);
    if (found == first.by_buffer.end()) continue;
    if (auto conflict = search.among(found->second, accesses, reassociate)) return conflict;
  }
  return std::nullopt;
}

Carried carried_by(const Stmt& loop, const Premises& premises) {
  const For& node = *as<For>(loop);
  const AccessSet touched = accesses_of(loop);
  const Iterations apart = different(node.index, node.index);
  if (!find_conflict(touched, touched, apart, premises)) return {};
  if (auto conflict = find_conflict(touched, touched, apart, premises, true)) {
    return {.kind = LoopKind::sequential, .conflict = std::move(conflict)};
  }
  Carried carried{.kind = LoopKind::reduction};
  Search across(touched.locals, apart, premises);
  Search anywhere(touched.locals, {}, premises);
  for (const auto& [buffer, accesses] : touched.by_buffer) {
    for (const Access& access : accesses) {
      if (!access.combine || !across.among({access}, accesses, false)) continue;
      // Partial results are kept aside, so not even its own iteration may see what an update has done.
      if (auto conflict = anywhere.among({access}, accesses, true)) {
        return {.kind = LoopKind::sequential, .conflict = std::move(conflict)};
      }
      carried.reductions.push_back(access);
    }
  }
  if (carried.reductions.empty()) carried.kind = LoopKind::map;
  return carried;
}

bool is_map_across(const Stmt& outer, const For& inner, const Premises& premises) {
  const AccessSet touched = accesses_of(outer);
  return !find_conflict(touched, touched, different(inner.index, inner.index), premises);
}

std::vector<std::size_t> inseparable_until(const Stmt& loop, const Premises& premises) {
  const For& node = *as<For>(loop);
  const Block& body = node.body;
  std::vector<std::size_t> until = last_uses(body);
  if (body.size() < 2 || until.front() == body.size() - 1) return until;
  const std::set<std::string> written = effects_of(body).writes;
  const bool in_order = carried_by(loop, premises).kind == LoopKind::sequential;
  if (bounds_read(node, written) || (in_order && body.size() > longest_body_to_split)) {
    until.front() = body.size() - 1;
    return until;
  }
  if (!in_order) return until;

  std::set<std::string> lets;
  std::vector<AccessSet> touched;
  for (const Stmt& stmt : body) {
    if (const auto* let = as<Let>(stmt)) lets.insert(let->name);
    touched.push_back(accesses_of(with_only(node, stmt), written));
    touched.back().locals.insert(lets.begin(), lets.end());
  }
  std::size_t reach = 0;
  for (std::size_t first = 0; first < body.size(); ++first) {
    reach = std::max(reach, until[first]);
    for (std::size_t second = body.size() - 1; second > reach; --second) {
      if (find_conflict(touched[first], touched[second], later(node, node.index), premises, true)) reach = second;
    }
    until[first] = reach;
  }
  return until;
}

bool may_fuse(const Stmt& first, const Stmt& second, const Premises& premises) {
  const For& a = *as<For>(first);
  const For& b = *as<For>(second);
  std::set<std::string> written = effects_of(a.body).writes;
  written.merge(effects_of(b.body).writes);
  if (!same_range(a, b) || bounds_read(a, written)) return false;
  return !find_conflict(accesses_of(first, written), accesses_of(second, written), later(a, b.index), premises, true);
}

void mark_loops(Block& block, const Premises& premises, Reasons reasons) {
  for (Stmt& stmt : block) {
    if (auto* loop = as<For>(stmt)) {
      const Carried carried = carried_by(stmt, premises);
      const bool stays = loop->kind == LoopKind::sequential && carried.kind == loop->kind && !loop->reason.empty();
      if (!stays || reasons == Reasons::renew) loop->reason = reason_for(carried);
      loop->kind = carried.kind;
    }
    for (Block* inner : blocks_of(stmt)) mark_loops(*inner, premises_inside(stmt, *inner, premises), reasons);
  }
}

}  // namespace warploom
