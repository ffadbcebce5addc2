#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "analysis/dependence.h"
#include "analysis/loop_forms.h"
#include "ir/names.h"
#include "schedule/cpu/bands.h"
#include "schedule/explain_places.h"

namespace warploom {
namespace {

std::string why_in_order(const For& loop, bool is_free) {
  if (loop.kind == LoopKind::sequential) return loop.reason;
  if (!is_free) return loop.reason + ", and partial results cannot stand in for that";
  return not_worth_sharing;
}

Decision place_in_band(const For& loop, std::size_t position, const BandPlan& plan, bool is_free) {
  const std::size_t from_last = plan.order.size() - 1 - position;
  std::vector<std::string> places;
  std::vector<std::string> reasons;
  if (position < plan.shared) {
    places.emplace_back("threads");
    reasons.emplace_back("has work enough to share");
  }
  if (from_last == 0 && plan.lanes != BandPlan::Lanes::none) {
    places.emplace_back("SIMD lanes");
    reasons.emplace_back("has the accesses that lie closest together");
  } else if (from_last == 1 && plan.lanes == BandPlan::Lanes::tiles) {
    places.emplace_back("tiles");
    reasons.push_back(fmt::format("runs along {}", describe(plan.transposed.front())));
  }
  if (places.empty()) return placed(loop, "in order", why_in_order(loop, is_free));
  return placed(loop, fmt::format("{}", fmt::join(places, ", ")),
                fmt::format("a {} that {}", spelling(loop.kind), fmt::join(reasons, ", and ")));
}

}  // namespace

std::vector<Decision> explain_band(const Stmt& stmt, const BandPlan& plan, bool is_free) {
  const std::vector<const For*> band = perfect_nest(stmt);
  std::vector<Decision> lines(plan.order.size());
  for (std::size_t position = 0; position < lines.size(); ++position) {
    const std::size_t depth = plan.order[position];
    lines[depth] = place_in_band(*band[depth], position, plan, is_free);
  }
  if (plan.lanes != BandPlan::Lanes::in_step) return lines;
  visit(band[lines.size() - 1]->body, [&](const Stmt& inner) {
    const auto* loop = as<For>(inner);
    if (loop == nullptr) return;
    const std::string in_step = fmt::format("the lanes of '{}' go through it in step", plan.indices.back());
    lines.push_back(placed(*loop, "in order", loop->kind == LoopKind::sequential ? loop->reason : in_step));
  });
  return lines;
}

std::string describe(const BandPlans& plans) {
  std::vector<std::string> phrases;
  for (const BandPlan& plan : plans) {
    const std::vector<std::string>& indices = plan.indices;
    const bool names_its_loop = indices.size() == 1 && (plan.shared > 0 || plan.lanes != BandPlan::Lanes::none);
    std::string text = names_its_loop ? "" : fmt::format("{}: ", fmt::join(indices, ", "));
    if (plan.shared > 0)
      text += fmt::format("{} on threads, ", fmt::join(std::span(indices).first(plan.shared), " and "));
    if (plan.lanes == BandPlan::Lanes::none) text += plan.shared > 0 ? "each piece in order" : "in order";
    if (plan.lanes != BandPlan::Lanes::none) text += indices.back() + " on SIMD lanes";
    if (plan.strip > 0)
      text += fmt::format(" in {} of {}", plan.lanes == BandPlan::Lanes::tiles ? "tiles" : "strips", plan.strip);
    if (plan.lanes == BandPlan::Lanes::in_step) text += " that run the inner loops in step";
    for (const Expr& element : plan.transposed) text += fmt::format(", {} turned on the stack", describe(element));
    phrases.push_back(text);
  }
  return phrases.empty() ? "there is no loop" : fmt::format("{}", fmt::join(phrases, "; "));
}

}  // namespace warploom
