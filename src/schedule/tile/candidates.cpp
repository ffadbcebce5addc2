#include "schedule/tile/candidates.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "common/facts.h"
#include "schedule/settings.h"
#include "schedule/tile/detours.h"

namespace warploom {
namespace {

constexpr auto choice_keys =
    std::to_array<const char*>({"mma", "tile", "warps", "swap", "teams", "resident", "cluster", "split_k", "stream_k",
                                "stages", "by_threads", "evict_first", "producer"});
constexpr std::array<std::string_view, 4> axes_names = {"none", "rows", "columns", "both"};

using Grid = std::array<int, 2>;

/// What the user has fixed.
struct Wanted {
  std::vector<int> tile;
  std::vector<int> warps;
  std::optional<bool> swap;
  std::optional<int> teams;
  std::optional<int> resident;
  std::optional<Grid> cluster;
  std::optional<int> split_k;
  std::optional<bool> stream_k;
  std::optional<std::string> pack;
  std::optional<AxisFlags> by_threads;
  AxisFlags evicts_first = {};
  std::optional<bool> producer;
};

template <class Value>
std::vector<Value> either(const std::optional<Value>& fixed, std::vector<Value> free) {
  return fixed ? std::vector<Value>{*fixed} : std::move(free);
}

std::optional<int> side(const std::vector<int>& sides, std::size_t at) {
  return sides.empty() ? std::nullopt : std::optional(sides[at]);
}

/// Tile sides up to the first that covers `size`.
std::vector<int> covering(std::vector<int> sides, std::int64_t size) {
  const auto enough = std::ranges::lower_bound(sides, size);
  if (enough != sides.end()) sides.erase(enough + 1, sides.end());
  return sides;
}

int largest_cluster(const Target& target) { return std::min(target.max_cluster, target.multiprocessors); }

/// `2` is short for `2x1`.
std::optional<Grid> cluster_setting(const Settings& settings, const Target& target) {
  if (!settings.contains("cluster")) return std::nullopt;
  const std::string& text = settings.at("cluster");
  const int most = largest_cluster(target);
  const std::vector<int> sides = text.find('x') == std::string::npos
                                     ? std::vector{*integer_setting(settings, "cluster", 1, most), 1}
                                     : sides_setting(settings, "cluster", 2, "2x2");
  const int size = sides[0] * sides[1];
  if (size > most || !std::has_single_bit(static_cast<unsigned>(size)))
    throw Error(fmt::format("cluster={} cannot hold: its blocks must number a power of two, up to {}", text, most));
  return Grid{sides[0], sides[1]};
}

/// Memory slows down when too many different rows are asked of it at once.
int stages_for_sharing(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts, int most) {
  if (problem.stages || most <= 6) return most;
  const std::int64_t blocks =
      std::min<std::int64_t>(tiles_of(*problem.form, counts) * choice.split_k, problem.target->multiprocessors);
  const std::int64_t rows = blocks * choice.m / counts.columns + blocks * choice.n / counts.rows;
  const std::int64_t step_bytes = std::max(rows, 1L) * choice.k * bytes_of(problem.form->type);
  return static_cast<int>(std::clamp<std::int64_t>((10 << 20) / step_bytes, 6, most));
}

class Ranking {
 public:
  Ranking(const TileProblem& problem, Wanted wanted) : problem_(problem), wanted_(std::move(wanted)) {}

  void add(const Atom& atom, bool bulk_fed) {
    if (const bool is_produced = atom.reads_shared || bulk_fed; wanted_.producer.value_or(is_produced) != is_produced) {
      if (refusal_ == nullptr)
        refusal_ = is_produced ? "wgmma needs a producer" : "a producer needs TMA, and mma_sync or wgmma";
      return;
    }
    for (const bool swapped :
         either(wanted_.swap, wanted_.tile.empty() ? std::vector{false, true} : std::vector{false})) {
      TileChoice choice = {.atom = &atom,
                           .swapped = swapped,
                           .bulk_fed = bulk_fed,
                           .stream_k = wanted_.stream_k.value_or(false),
                           .finishes_apart = problem_.outlet != Outlet::results};
      if (const auto& classes = problem_.classes) {
        choice.in_classes = true;
        choice.classes.at(side_of(choice, classes->side)) = classes->count;
      }
      const std::int64_t rows = size_of(problem_.form->sides.at(side_of(choice, 0)));
      const std::int64_t columns = size_of(problem_.form->sides.at(side_of(choice, 1)));
      // A wide instruction comes in every width, so its tile is one instruction across.
      const bool is_one_across = atom.reads_shared;
      if (is_one_across && (wanted_.tile.empty() ? !is_worth_trying(atom.n, columns) : atom.n != wanted_.tile[1]))
        continue;
      for (const int m : either(side(wanted_.tile, 0),
                                covering(is_one_across ? std::vector{64, 128, 192, 256} : doublings(atom.m), rows))) {
        for (const int n :
             either(side(wanted_.tile, 1),
                    is_one_across ? std::vector{atom.n} : covering(doublings(std::max(atom.n, 8)), columns))) {
          choice.m = m;
          choice.n = n;
          add_warps(choice);
        }
      }
    }
  }

  std::vector<TileChoice>& choices() { return choices_; }
  const char* refusal() const { return refusal_ != nullptr ? refusal_ : "no instruction has that shape"; }

 private:
  static std::vector<int> doublings(int least) {
    std::vector<int> sides;
    for (int extent = std::max(least, 16); extent <= 256; extent *= 2) sides.push_back(extent);
    return sides;
  }

  /// Widths in steps of 16, and the narrowest in steps of 8 that covers the columns.
  static bool is_worth_trying(int width, std::int64_t columns) {
    return width < columns + 64 && (width % 16 == 0 || width <= 64 || width == round_up(columns, 8));
  }

  void add_warps(TileChoice choice) {
    const std::vector<Grid> groups = {{4, 1}, {8, 1}, {12, 1}};
    const std::vector<Grid> warps = {{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}, {2, 4}, {4, 2}};
    const auto fixed = wanted_.warps.empty() ? std::nullopt : std::optional(Grid{wanted_.warps[0], wanted_.warps[1]});
    for (const Grid& grid : either(fixed, choice.atom->reads_shared ? groups : warps)) {
      choice.warps = grid;
      for (const int teams :
           either(wanted_.teams, choice.atom->reads_shared && grid[0] == 4 ? std::vector{1, 2} : std::vector{1})) {
        choice.teams = teams;
        for (const int resident : either(wanted_.resident, has_producer(choice) ? std::vector{1} : std::vector{1, 2})) {
          choice.resident = resident;
          add_depths(choice);
        }
      }
    }
  }

  void add_depths(TileChoice choice) {
    const Atom& atom = *choice.atom;
    const int line = 128 / bytes_of(atom.operand);
    const std::int64_t terms =
        problem_.form->spreads_depth ? size_of(problem_.form->depth) : problem_.form->depth[0].size;
    // Plain multiply-adds are unrolled, and a deeper step would overflow the instruction cache.
    std::vector<int> depths;
    if (!atom.scalar) depths.push_back(line);
    if (bytes_of(atom.operand) == 8 && !atom.scalar) depths.push_back(2 * line);
    if (!atom.reads_shared || (terms % line != 0 && terms < 8 * line) || problem_.form->operands.size() > 2)
      depths.push_back(line / 2);
    const bool is_scaled = has_scale(*problem_.form);
    if (is_scaled && depths.back() == line) depths.push_back(line / 2);
    if (atom.scalar || is_scaled || terms < line || (terms % (line / 2) != 0 && terms < 2 * line))
      depths.push_back(line / 4);
    // A smaller box may divide the positions where a larger one does not.
    if (problem_.form->spreads_depth && depths.back() == line) depths.push_back(line / 2);
    const bool computes =
        std::ranges::any_of(problem_.form->operands, [](const Operand& operand) { return !!operand.raw; });
    // A computed operand is staged in fewer bytes.
    const int rows = (computes ? choice.m / 2 : choice.m) + choice.n;
    for (int deeper = 2; deeper <= 4 && atom.reads_shared && rows * deeper <= 400; deeper *= 2) {
      if (line * deeper <= terms) depths.push_back(line * deeper);
    }
    const auto is_awkward = [&](const Traits& traits) {
      if (has_producer(choice) && (atom.reads_shared || traits.straddles)) return traits.straddles;
      return traits.run_bytes < 16 || !reads_in_runs(problem_, atom, traits.inner.value_or(depth_group) == depth_group);
    };
    const bool may_pack = !wanted_.pack && (computes || std::ranges::any_of(problem_.traits.operands, is_awkward));
    for (const int k : either(side(wanted_.tile, 2), depths)) {
      choice.k = k;
      for (const bool packs : may_pack ? std::vector{false, true} : std::vector{wanted_.pack == "awkward"}) {
        choice.packs_awkward = packs;
        add_fetches(choice);
      }
    }
  }

  /// Threads are worth trying for a side whose operands would else be repacked, or slow the bulk engine down.
  /// Whoever fixes `pack` alone has said what becomes of those.
  void add_fetches(TileChoice choice) {
    AxisFlags may_help = {};
    for (std::size_t at = 0; at < problem_.form->operands.size(); ++at) {
      const Traits& traits = problem_.traits.operands[at];
      may_help.at(side_of(choice, problem_.form->operands[at].side)) |=
          !wanted_.pack && (!traits.bulk || traits.straddles) && can_copy_rows(problem_, *choice.atom, at);
    }
    for (std::size_t sides = 0; sides < axes_names.size(); ++sides) {
      choice.by_threads = {sides % 2 == 1, sides / 2 == 1};
      const bool helps = choice.by_threads[0] <= may_help[0] && choice.by_threads[1] <= may_help[1];
      if (!(wanted_.by_threads ? wanted_.by_threads == choice.by_threads : helps)) continue;
      if (!can_evict_first(choice)) {
        refuse(choice, "only bulk copies can leave the cache first");
      } else if (!choice.packs_awkward || wanted_.pack || packs_more(choice)) {
        add_clusters(choice);
      }
    }
  }

  bool can_evict_first(const TileChoice& choice) const {
    const auto holds = [&](std::size_t axis) {
      return !wanted_.evicts_first.at(axis) || (has_producer(choice) && !choice.by_threads.at(axis));
    };
    return holds(0) && holds(1);
  }

  bool packs_more(const TileChoice& choice) const {
    TileChoice plain = choice;
    plain.packs_awkward = false;
    for (std::size_t at = 0; at < problem_.form->operands.size(); ++at) {
      if (fetch_for(problem_, choice, at).packed != fetch_for(problem_, plain, at).packed) return true;
    }
    return false;
  }

  void add_clusters(TileChoice choice) {
    const TileCounts alone = counts_of(problem_, choice);
    // Sharing the rows' operand too pays only where the bulk engine is slow.
    const bool is_slow = std::ranges::any_of(problem_.traits.operands, &Traits::straddles);
    // Clusters of four leave multiprocessors idle, which a convolution that shifts each row of its result cannot spare.
    const auto is_shifted = [](const Traits& traits) { return traits.inner && traits.run_bytes < 16; };
    const bool shifts_results = problem_.form->has_windows && std::ranges::any_of(problem_.traits.results, is_shifted);
    std::vector<Grid> clusters = {{1, 1}};
    for (const Grid& cluster : {Grid{2, 1}, {4, 1}, {1, 2}, {1, 4}, {2, 2}, {2, 4}, {4, 2}}) {
      const bool fits = cluster[0] * cluster[1] <= largest_cluster(*problem_.target) && cluster[0] <= alone.rows &&
                        cluster[1] <= alone.columns;
      if (shifts_results && cluster[0] * cluster[1] > 2) continue;
      if (choice.atom->reads_shared && fits && (is_slow || cluster[1] == 1)) clusters.push_back(cluster);
    }
    for (const Grid& cluster : either(wanted_.cluster, clusters)) {
      choice.cluster = cluster;
      if (const char* why = complete(problem_, choice)) {
        refuse(choice, why);
        continue;
      }
      add_splits(choice, in_whole_clusters(alone, choice));
    }
  }

  /// Splits that just fill one wave or two, a few shorter ones, and the last wave dealt evenly.
  void add_splits(TileChoice choice, const TileCounts& counts) {
    const TileForm& form = *problem_.form;
    const std::int64_t tiles = tiles_of(form, counts);
    const int wave = multiprocessors_for(*problem_.target, choice) * choice.resident;
    const std::int64_t most = std::min<std::int64_t>(problem_.outlet == Outlet::shares ? 256 : 64, counts.steps / 4);
    const int most_stages = choice.stages;
    std::vector<int> splits = {1};
    for (const int quarters : {1, 2, 3, 4, 8}) {
      const auto split = static_cast<int>(std::min(wave * quarters / 4 / tiles, most));
      if (split > splits.back()) splits.push_back(split);
    }
    const bool is_worth_streaming =
        choice.atom->reads_shared && choice.teams == 1 && 4 * tiles > wave && tiles % wave * counts.steps >= 4 * wave;
    for (const int split : either(wanted_.split_k, splits)) {
      for (const bool streams :
           either(wanted_.stream_k, is_worth_streaming ? std::vector{false, true} : std::vector{false})) {
        choice.split_k = split;
        choice.stream_k = streams;
        if (const char* why = check_sharing(choice, tiles, counts.steps)) {
          refuse(choice, why);
          continue;
        }
        choice.stages = stages_for_sharing(problem_, choice, counts, most_stages);
        choice.by_rows = walks_by_rows(problem_, choice, counts);
        choice.microseconds = estimate_microseconds(problem_, choice, counts);
        choices_.push_back(choice);
      }
    }
  }

  /// Keeps the reason that says most. A choice that has a chunk had a shape that fits; short of that, the preferred
  /// strategy's first and plainest choice is the one that the user had in mind.
  void refuse(const TileChoice& choice, const char* why) {
    const bool fits = choice.chunk != 0;
    if (refusal_ == nullptr || (fits && !refused_resources_)) refusal_ = why;
    refused_resources_ |= fits;
  }

  const char* check_sharing(const TileChoice& choice, std::int64_t tiles, std::int64_t steps) const {
    const bool splits = choice.split_k > 1;
    if (tiles >= small_limit / choice.split_k || (choice.stream_k && steps >= small_limit >> 10))
      return "there would be too many shares";
    if (problem_.form->rounds && (splits || choice.stream_k))
      return "rows in ranges from data cannot share a tile's terms";
    if (choice.stream_k && (splits || cluster_size(choice) > 1 || choice.finishes_apart))
      return "stream_k goes with no split, cluster or second launch";
    const bool suits_outlet =
        splits == (problem_.outlet == Outlet::shares) && may_finish_apart(*problem_.form, choice.split_k);
    return !choice.finishes_apart || suits_outlet ? nullptr : "the workspace would be too large";
  }

  const TileProblem& problem_;
  Wanted wanted_;
  std::vector<TileChoice> choices_;
  bool refused_resources_ = false;
  const char* refusal_ = nullptr;
};

/// The default strategy, and the next one too if the default would have to repack an operand.
std::vector<std::string> strategies_for(const TileProblem& problem, const Settings& settings) {
  std::vector<const Atom*> firsts;
  std::vector<std::string_view> offered = {"none"};
  for (const Atom& atom : problem.target->atoms) {
    if (std::ranges::count(offered, atom.strategy) == 0) offered.push_back(atom.strategy);
    if (atom.operand == problem.form->type && (firsts.empty() || firsts.back()->strategy != atom.strategy))
      firsts.push_back(&atom);
  }
  if (const auto fixed = word_setting(settings, "mma", offered)) {
    if (std::ranges::count(firsts, *fixed, &Atom::strategy) > 0) return {*fixed};
    throw Error(fmt::format("mma={} cannot hold: it has no instruction for {}", *fixed, name_of(problem.form->type)));
  }
  if (firsts.empty()) return {};
  bool repacks = false;
  for (std::size_t at = 0; at < problem.form->operands.size(); ++at) {
    repacks |= fetch_for(problem, {.atom = firsts[0]}, at).packed;
  }
  if (repacks && firsts.size() > 1 && !firsts[1]->opaque) return {firsts[0]->strategy, firsts[1]->strategy};
  return {firsts[0]->strategy};
}

}  // namespace

std::optional<AxisFlags> axes_setting(const Settings& settings, const std::string& key) {
  const auto word = word_setting(settings, key, {axes_names.begin(), axes_names.end()});
  if (!word) return std::nullopt;
  return AxisFlags{word == "rows" || word == "both", word == "columns" || word == "both"};
}

std::string name_of_axes(const AxisFlags& flags) { return std::string(axes_names.at(flags[0] + 2 * flags[1])); }

std::vector<TileChoice> rank_choices(const TileProblem& problem, const Settings& settings) {
  Ranking ranking(problem,
                  {sides_setting(settings, "tile", 3, "128x256x64"), sides_setting(settings, "warps", 2, "2x4"),
                   switch_setting(settings, "swap"), integer_setting(settings, "teams", 1, 2),
                   integer_setting(settings, "resident", 1, 2), cluster_setting(settings, *problem.target),
                   integer_setting(settings, "split_k", 1, 256), switch_setting(settings, "stream_k"),
                   word_setting(settings, "pack", {"needed", "awkward", "all"}), axes_setting(settings, "by_threads"),
                   axes_setting(settings, "evict_first").value_or(AxisFlags{}), switch_setting(settings, "producer")});
  const std::vector<std::string> strategies = strategies_for(problem, settings);
  for (const Atom& atom : problem.target->atoms) {
    if (problem.classes && !atom.reads_shared) continue;
    if (atom.operand != problem.form->type || std::ranges::count(strategies, atom.strategy) == 0) continue;
    // The second strategy is there for operands that bulk copies cannot read.
    if (can_be_bulk_fed(atom, *problem.target) && atom.strategy == strategies[0]) ranking.add(atom, true);
    ranking.add(atom, false);
  }
  std::vector<TileChoice>& choices = ranking.choices();
  std::vector<std::string> fixed;
  for (const char* key : choice_keys) {
    if (settings.contains(key)) fixed.push_back(fmt::format("{}={}", key, settings.at(key)));
  }
  if (choices.empty() && !strategies.empty() && !fixed.empty()) {
    throw Error(fmt::format("{} cannot hold: {}", fmt::join(fixed, " "), ranking.refusal()));
  }
  std::ranges::sort(choices, {}, &TileChoice::microseconds);
  return std::move(choices);
}

bool fixes_tiles(const Settings& settings) {
  const auto is_set = [&](const char* key) { return settings.contains(key); };
  return std::ranges::any_of(choice_keys, is_set) || switch_setting(settings, "classes") == true ||
         std::ranges::any_of(std::array{"finish", "pack", "store", "early", "band", "groups", "persistent", "prefetch"},
                             is_set);
}

Settings settings_for(const TileChoice& choice) {
  return {{"mma", choice.atom->strategy},
          {"tile", fmt::format("{}x{}x{}", choice.m, choice.n, choice.k)},
          {"warps", fmt::format("{}x{}", choice.warps[0], choice.warps[1])},
          {"swap", choice.swapped ? "on" : "off"},
          {"producer", has_producer(choice) ? "on" : "off"},
          {"teams", std::to_string(choice.teams)},
          {"resident", std::to_string(choice.resident)},
          {"cluster", choice.cluster[1] == 1 ? std::to_string(choice.cluster[0])
                                             : fmt::format("{}x{}", choice.cluster[0], choice.cluster[1])},
          {"split_k", std::to_string(choice.split_k)},
          {"stream_k", choice.stream_k ? "on" : "off"},
          {"finish", choice.finishes_apart ? "apart" : "fused"},
          {"pack", choice.packs_awkward ? "awkward" : "needed"},
          {"by_threads", name_of_axes(choice.by_threads)},
          {"classes", choice.in_classes ? "on" : "off"}};
}

}  // namespace warploom
