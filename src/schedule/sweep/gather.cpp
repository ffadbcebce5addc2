#include <algorithm>

#include "analysis/statements.h"
#include "schedule/sweep/sweep_schedule.h"

namespace warploom {
namespace {

// These keep the search linear in the length of the program.
constexpr std::size_t most_nests = 8;
constexpr std::size_t farthest_nest = 32;

/// The statement at `first` and the next few that must come after it. Any other may move ahead of them all.
std::vector<std::size_t> dependents_of(const Block& block, std::size_t first) {
  std::vector<std::size_t> found;
  Effects all;
  for (std::size_t at = first; at < std::min(block.size(), first + farthest_nest) && found.size() < most_nests; ++at) {
    Effects own = effects_of(block[at]);
    const bool depends = meet(own.reads, all.writes) || meet(own.writes, all.writes) || meet(own.writes, all.reads);
    if (at != first && !depends) continue;
    if (as<For>(block[at]) == nullptr) break;
    found.push_back(at);
    all.reads.merge(own.reads);
    all.writes.merge(own.writes);
  }
  return found;
}

/// The positions of the declarations that only these nests use, and then theirs.
std::vector<std::size_t> with_declarations(const Block& block, const std::vector<std::size_t>& nests) {
  std::set<std::string> own;
  for (const std::size_t at : nests) own.merge(effects_of(block[at]).writes);
  for (std::size_t at = 0; at < block.size(); ++at) {
    if (std::ranges::count(nests, at) > 0) continue;
    for (const std::string& name : names_in(block[at])) own.erase(name);
  }
  std::vector<std::size_t> positions;
  for (std::size_t at = 0; at < block.size(); ++at) {
    const auto* decl = as<Decl>(block[at]);
    if (decl != nullptr && decl->buffer.space != Space::faults && own.contains(decl->buffer.name))
      positions.push_back(at);
  }
  positions.insert(positions.end(), nests.begin(), nests.end());
  return positions;
}

}  // namespace

GatheredSweeps gather_sweeps(Kernel kernel, const Facts& facts, const Integers& values, const Settings& settings,
                             Names& names) {
  Block& block = kernel.body;
  std::set<std::string> declined;
  for (std::size_t first = 0; is_gpu(*facts.target) && first < block.size(); ++first) {
    if (!is_matrix_product(block[first])) continue;
    for (std::vector<std::size_t> nests = dependents_of(block, first); nests.size() > 1; nests.pop_back()) {
      std::vector<std::size_t> taken = with_declarations(block, nests);
      Block body;
      for (const std::size_t at : taken) body.push_back(block[at]);
      if (!choose_sweep(body, facts, values, settings)) {
        if (choose_sweep(body, facts, values, {{"sweep", "on"}})) declined.merge(effects_of(block[first]).writes);
        continue;
      }
      block[nests.back()] = {Launch{.name = names.fresh(kernel.name), .body = std::move(body)}, block[first].span};
      taken.pop_back();
      std::ranges::sort(taken, std::greater());
      for (const std::size_t at : taken) block.erase(block.begin() + static_cast<std::ptrdiff_t>(at));
      first = taken.back() - std::min<std::size_t>(taken.back(), 1);
      break;
    }
  }
  return {std::move(kernel), std::move(declined)};
}

}  // namespace warploom
