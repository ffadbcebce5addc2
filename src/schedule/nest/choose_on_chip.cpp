#include <algorithm>
#include <bit>

#include "common/facts.h"
#include "schedule/nest/chooser.h"
#include "schedule/nest/reductions.h"

namespace warploom {
namespace {

bool copies(const Stmt& nest) {
  const Block& body = perfect_nest(nest).back()->body;
  return body.size() == 1 && as<Store>(body[0]) != nullptr && cost_of(as<Store>(body[0])->value) <= 1;
}

/// Finds the outermost parallel loops, and the most iterations that one of them can have.
struct OnChipLoops {
  const Draft& draft;
  const NestCosts& costs;
  std::set<int> places;
  std::int64_t longest = 1;
  bool is_even = true;  ///< Every point takes the same way to those loops.
  int place = 0;

  void find(const Block& block, std::vector<const For*> around, bool is_shared) {
    for (const Stmt& stmt : block) {
      const auto* loop = as<For>(stmt);
      const bool shares = loop != nullptr && !is_shared && !obstacle_to_sharing(*loop, draft.schedule);
      if (shares) places.insert(place);
      const auto is_in_order = [](const For& each) { return !is_parallel(each); };
      // What stands beside a loop in order only copies or fills, and takes little of the time.
      const bool is_beside_steps =
          any_loop(block, is_in_order) && shares && !any_loop({stmt}, is_in_order) && copies(stmt);
      if (shares && !is_beside_steps) {
        const Expr trips = upper_bound(size_of(inner_domain(*loop, draft).indices), around, draft.facts.ranges);
        const std::int64_t most = trips ? costs.count(trips) : draft.target().lanes;
        // Beyond a warp, threads that are idle half the time only add barriers.
        const std::int64_t usual = costs.count(inner_domain(*loop, draft).indices);
        const auto busy = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(usual)));
        longest = std::max({longest, std::min<std::int64_t>(most, draft.target().lanes), usual < most ? busy : most});
      }
      if (!shares && !is_shared && has_loop({stmt})) {
        const auto is_common = [&](const Expr* expr) {
          Substitution outer;
          for (const For* each : around) outer[each->index->name] = 0;
          return draft.is_for_host(substitute(*expr, outer));
        };
        is_even = is_even && std::ranges::all_of(expressions_of(stmt), is_common);
      }
      if (loop != nullptr) {
        ++place;
        around.push_back(loop);
      }
      for (const Block* inner : blocks_of(stmt)) find(*inner, around, is_shared || shares);
      if (loop != nullptr) around.pop_back();
    }
  }
};

}  // namespace

void NestChooser::choose_on_chip() {
  schedule_.form = Form::rows;
  OnChipLoops loops = {draft_, costs_};
  loops.find(domain_.body, {}, false);
  schedule_.shared = loops.places;
  std::int64_t bytes = 1;
  for (const Stmt& stmt : domain_.body) {
    if (const auto* decl = as<Decl>(stmt))
      bytes += estimate(span_of(decl->buffer), values_) * bytes_of(decl->buffer.type);
  }
  // Teams that share a block each have their own arrays.
  const auto most_teams = static_cast<int>(std::bit_floor(std::uint64_t(target_.shared_bytes / 2 / bytes + 1)));
  const int least = loops.is_even ? std::max(4, target_.lanes / most_teams) : target_.lanes;
  const int most = points_ < target_.multiprocessors ? target_.max_block_threads : usual_threads;
  schedule_.team = std::max(wishes_.team.value_or(power_of_two_above(loops.longest, least, most)), least);
  schedule_.threads = std::max(schedule_.team, target_.lanes);
  schedule_.unroll = wishes_.unroll.value_or(most_unroll);
  schedule_.decisions.push_back({"keep", "on", "each point's arrays stay in shared memory"});
  decide("team", schedule_.team, wishes_.team.has_value(), "neighbouring threads share each parallel loop of a point");
  decide("unroll", schedule_.unroll, wishes_.unroll.has_value(), "elements that each thread copies at once");
  blocks_ = divide_up(points_, schedule_.threads / schedule_.team);
}

}  // namespace warploom
