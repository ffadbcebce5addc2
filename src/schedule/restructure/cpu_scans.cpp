#include "schedule/restructure/events.h"
#include "schedule/restructure/passes.h"
#include "schedule/scan/block_scan.h"
#include "schedule/settings.h"

namespace warploom {
namespace {

/// The parts are run twice, so fewer threads gain nothing.
constexpr int fewest_scan_threads = 4;

Stmt scan_in_order(const Expr& index, const Expr& begin, const Expr& end, Block body, const std::string& reason) {
  For loop = loop_over(index, begin, end, 1, std::move(body));
  loop.kind = LoopKind::sequential;
  loop.reason = reason;
  return {std::move(loop)};
}

}  // namespace

std::optional<Block> scan_on_cpu(const Stmt& nest, Restructuring& context) {
  const int parts = context.cpu_threads();
  if (parts < (context.settings.contains("threads") ? 2 : fewest_scan_threads) ||
      word_setting(context.settings, "scan", {"walk", "look_back", "off"}) == "off") {
    return std::nullopt;
  }
  const auto found = match_recurrence({nest}, context.facts, context.names);
  if (!found) return std::nullopt;
  const For& loop = found->loop;
  std::vector<const For*> maps;
  std::vector<Expr> shape;
  std::vector<Expr> point;
  for (const For& map : found->maps) {
    if (!context.is_counted(map)) return std::nullopt;
    maps.push_back(&map);
    shape.push_back(trip_count(map, context.facts.ranges));
    point.push_back(binary(Op::floor_div, map.index - map.begin, map.step));
  }
  const auto trips = static_cast<double>(context.value_of(loop.end).value_or(0));
  if (2 * context.iterations_of(maps) > parts || trips < parts || !context.is_worth_cpu_threads(trips))
    return std::nullopt;

  const Summaries summaries(found->states);
  const Expr part = context.fresh("part");
  shape.push_back(constant(Type::i64, parts));
  point.push_back(part);
  Block host;
  const auto workspace = [&](const std::string& stem, Type type) {
    return load(context.add_workspace(stem, type, shape, host), type, point);
  };
  Summary stored;
  for (const std::string& stem : summaries.stems())
    stored.push_back(workspace(stem + "_parts", summaries.identity()[stored.size()]->type));
  std::vector<Expr> firsts;
  for (const CarriedState& state : found->states)
    firsts.push_back(workspace(state.element->name + "_firsts", state.element->type));
  const auto over_part = [&](const Block& body) {
    return scan_in_order(loop.index, udiv(loop.end * part, parts), udiv(loop.end * (part + 1), parts), body,
                         loop.reason);
  };
  const auto new_summary = [&](const std::string& role, const Summary& values, Block& block) {
    Summary summary = declare_summaries(summaries, role, {}, Space::registers, context.names, block).at();
    append(block, assign_summary(summary, values));
    return summary;
  };
  const auto add_steps = [&](const Summary& summary) {
    Block step = found->lets;
    append(step, assign_summary(summary, summaries.combine(summary, summaries.step())));
    return over_part(step);
  };
  const auto add_nest = [&](Block body) {
    host.push_back(as_own_nest(maps, std::move(body), nest.span, context.names));
  };

  Block summarise;
  const Summary own = new_summary("part", summaries.identity(), summarise);
  summarise.push_back(add_steps(own));
  append(summarise, assign_summary(stored, own));
  add_nest({map_over(part, parts - 1, summarise)});

  Block chain = found->before;
  const Summary so_far = new_summary("so_far", summaries.start(), chain);
  Block link;
  const Summary before = new_summary("before", so_far, link);
  append(link, assign_summary(so_far, summaries.combine(so_far, stored)));
  // A summary may overflow where the states do not. That part is then gone through from its first states.
  Expr is_finite = boolean(true);
  for (const Expr& value : summaries.values(so_far)) {
    // NOLINTNEXTLINE(misc-redundant-expression): only a finite value less itself is zero.
    if (found->may_overflow && is_float(value->type)) is_finite = both(is_finite, equal(value - value, 0));
  }
  Block again = assign_summary(so_far, before);
  again.push_back(add_steps(so_far));
  append(link, guarded(unary(Op::logical_not, is_finite), again));
  Block each = assign_summary(firsts, summaries.values(so_far));
  append(each, guarded(less(part, parts - 1), link));
  chain.push_back(
      scan_in_order(part, 0, parts, each, "each part starts with the states that the one before ends with"));
  add_nest(chain);

  Block replay;
  for (const CarriedState& state : found->states) {
    const Expr& element = state.element;
    append(replay, {declare(element->name, element->type), assign(element, firsts[replay.size() / 2])});
  }
  replay.push_back(over_part(loop.body));
  append(replay, guarded(equal(part, parts - 1), found->after));
  add_nest({map_over(part, parts, replay)});
  return host;
}

}  // namespace warploom
