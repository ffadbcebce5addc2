#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "analysis/graph/lone_product.h"
#include "common/facts.h"
#include "common/realign.h"
#include "schedule/explain_places.h"
#include "schedule/nest/costs.h"
#include "schedule/patch/patch.h"
#include "schedule/patch/sharing.h"
#include "schedule/patch/slices.h"
#include "schedule/patch/writing_out.h"
#include "schedule/settings.h"
#include "schedule/sums.h"

namespace warploom {
namespace {

/// Enough for a triangle of 72 rows. The time that NVIDIA's compiler takes grows faster than the square of this.
constexpr std::int64_t most_written_statements = 3100;
constexpr std::int64_t most_state_words = 136;
constexpr std::int64_t usual_state_words = 16;
constexpr double most_statements_in_a_step = 600;
constexpr double words_ahead = 40;  ///< In each of the two sets of registers that a loop in order loads into.
constexpr int registers_of_steps = 128;
constexpr int most_sums = 32;  ///< Of a patch.
constexpr std::int64_t largest_patch_window = 1024;
constexpr std::int64_t largest_staged_window = 27;
constexpr std::int64_t longest_whole_side = 4;
constexpr std::int64_t fewest_pair_trips = 64;
constexpr std::int64_t shortest_shared_row = 64;
constexpr int usual_patch_threads = 128;
/// For each multiprocessor: the threads that keep its arithmetic busy, and the fewest that are worth a patch.
constexpr std::int64_t busy_threads = 384;
constexpr std::int64_t fewest_threads = 32;

int power_of_two_below(double value, int most) {
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::clamp<double>(value, 1, most))));
}

class PatchChooser {
 public:
  PatchChooser(const Block& nest, const Facts& facts, const Integers& values, const Settings& settings)
      : nest_(nest),
        target_(*facts.target),
        values_(values),
        settings_(settings),
        names_(Kernel{.body = nest}),
        draft_(nest, options_, facts, names_),
        costs_(draft_, values) {
    const auto wish = settings.find("patch");
    is_wanted_ = wish != settings.end();
    if (is_wanted_ && wish->second != "on") side_ = integer_setting(settings, "patch", 1, most_sums);
  }

  std::optional<PatchSchedule> choose() {
    auto domain = domain_in_step(nest_, draft_);
    if (!domain) return std::nullopt;
    indices_ = std::move(domain->indices);
    body_ = std::move(domain->body);
    if (!has_known_sizes()) return std::nullopt;
    order_indices();
    shares_ = shares_of(body_, draft_.facts);
    if (!choose_in_place() && !choose_state() && !choose_filter() && !choose_window() && !choose_pairs())
      return std::nullopt;
    if (written_size(body_).value_or(Range::unbounded) / schedule_.team > most_written_statements / patch_size() ||
        private_words() * patch_size() > most_state_words) {
      return std::nullopt;
    }
    schedule_.lookahead = private_words() * patch_size() > most_state_words / 2 ? 24 : 48;
    schedule_.long_sums =
        !has_loop_in_order() && longest_sum(body_, values_, target_.lanes) / schedule_.team > 2 * terms_in_a_block;
    explain();
    return schedule_;
  }

 private:
  const Ranges& ranges() const { return draft_.facts.ranges; }
  std::int64_t points() const { return costs_.count(indices_); }
  std::int64_t patch_size() const {
    return std::accumulate(schedule_.sides.begin(), schedule_.sides.end(), 1, std::multiplies());
  }
  std::int64_t threads_each() const { return points() / patch_size() * schedule_.team / target_.multiprocessors; }
  std::size_t fastest() const { return indices_.size() - 1; }

  /// A setting that is meant for other nests, and is out of a patch's range, is brought into it.
  std::optional<int> wished(const std::string& key, int most) const {
    const auto value = integer_setting(settings_, key, 1, target_.max_block_threads);
    return value ? std::optional(power_of_two_below(*value, most)) : std::nullopt;
  }

  bool has_known_sizes() const {
    const auto is_unknown = [&](const Index& index) { return evaluate(index.extent, values_).value_or(0) < 1; };
    const auto is_huge = [&](const For& loop) { return costs_.count(trip_count(loop, ranges())) >= small_limit / 4; };
    return std::ranges::none_of(indices_, is_unknown) && points() < small_limit / 2 && !any_loop(body_, is_huge);
  }

  /// The index whose accesses lie closest together comes last.
  void order_indices() {
    std::vector<std::size_t>& order = schedule_.order;
    order.resize(indices_.size());
    std::iota(order.begin(), order.end(), 0);
    const auto cost = [&](std::size_t depth) {
      return as_integer(indices_[depth].extent) == 1 ? 1e300 : costs_.along(body_, indices_[depth].name);
    };
    const auto closest = std::ranges::min_element(order.rbegin(), order.rend(), {}, cost).base() - 1;
    std::rotate(closest, closest + 1, order.end());
    const std::vector<Index> written = indices_;
    for (std::size_t place = 0; place < order.size(); ++place) indices_[place] = written[order[place]];
    schedule_.sides.assign(order.size(), 1);
    schedule_.threads =
        std::max(wished("threads", 4 * usual_patch_threads).value_or(usual_patch_threads), target_.lanes);
  }

  /// The distinct accesses of the block to global arrays.
  std::vector<Expr> accesses_in(const Block& block) const {
    std::vector<Expr> accesses;
    visit_expressions(block, [&](const Expr& node) {
      if (is_global_access(node, draft_.facts) && std::ranges::count(accesses, node) == 0) accesses.push_back(node);
    });
    return accesses;
  }

  bool is_contiguous(const Expr& access, const std::string& index) const {
    return std::abs(as_integer(stride_along(access, index, draft_.facts)).value_or(0)) == 1;
  }

  /// The most neighbouring values of the index that one access of the block can take.
  int width_along(const Block& block, const std::string& index) const {
    int width = 1;
    for (const Expr& access : accesses_in(block)) {
      if (is_contiguous(access, index))
        width = std::max(width, widest_access(draft_.facts.buffers.at(access->name), 0, target_));
    }
    return std::min(width, target_.vector_bytes / 2);
  }

  /// Of one point, in one thread's registers.
  std::int64_t private_words() const {
    std::int64_t words = 0;
    for (const auto& [name, array] : private_arrays(body_)) {
      const std::int64_t count = as_integer(simplify(span_of(array))).value_or(small_limit);
      const int owners = schedule_.team > 1 && shares_->owned.contains(name) ? schedule_.team : 1;
      words += divide_up(count, owners) * divide_up(bytes_of(array.type), word_bytes);
    }
    return words;
  }

  /// The best side up to `most` that a patch can have along an index. Each patch costs `halo` points more than it has.
  int side_for(std::size_t place, int most, int halo = 1) const {
    const Range range = range_of(indices_[place].extent, ranges());
    const std::int64_t extent = costs_.count(indices_[place].extent);
    const bool may_overlap = may_run_twice(body_, draft_.facts);
    const auto cost = [&](int side) { return divide_up(extent, side) * (side + halo); };
    int best = 1;
    for (int side = 2; side <= most; ++side) {
      const bool fits = range.multiple % side == 0 || (may_overlap && side <= range.low);
      if (fits && (cost(side) < cost(best) || side == side_)) best = side;
    }
    return best;
  }

  /// Each thread keeps its part of a row's new values until all have read the old ones.
  bool choose_in_place() {
    if (!shares_ || !shares_->overwrites || shares_->owned.empty() || shares_->combines || has_loop_in_order())
      return false;
    const For& loop = *outermost_parallel_loops(body_).back();
    schedule_.vector = static_cast<int>(std::gcd(width_along(loop.body, loop.index->name), shares_->length));
    const std::int64_t chunks = shares_->length / schedule_.vector;
    int each = wished("unroll", 8).value_or(schedule_.vector == 1 ? 4 : chunks % 2 == 0 && chunks >= 16 ? 2 : 1);
    while (chunks > std::int64_t{each} * target_.max_block_threads / 2 && each * schedule_.vector < most_sums)
      each *= 2;
    if (divide_up(chunks, each) > target_.max_block_threads) return false;
    schedule_.team = static_cast<int>(divide_up(chunks, each));
    schedule_.threads =
        schedule_.team * std::max(wished("threads", 512).value_or(usual_patch_threads) / schedule_.team, 1);
    reason_ = "a row's new values wait in registers until its old ones are read";
    return true;
  }

  bool has_loop_in_order() const {
    return any_loop(body_, [](const For& loop) { return !is_parallel(loop); });
  }

  bool choose_state() {
    if (!any_loop(body_, [](const For& loop) { return !is_parallel(loop) && has_loop(loop.body); })) return false;
    const std::map<std::string, Buffer> arrays = private_arrays(body_);
    const For* steps = nullptr;
    for (const Stmt& stmt : body_) {
      const auto* loop = as<For>(stmt);
      if (loop == nullptr || is_parallel(*loop)) continue;
      const Effects effects = effects_of(stmt);
      const auto is_global_state = [&](const std::string& name) {
        return draft_.facts.buffers.contains(name) && effects.reads.contains(name);
      };
      if (std::ranges::any_of(effects.writes, is_global_state)) return false;
      if (!must_be_written_out(*loop, arrays)) steps = loop;
    }
    const auto is_open = [&](const For& loop) {
      return is_parallel(loop) && !must_be_written_out(loop, arrays) && !as_integer(trip_count(loop, ranges()));
    };
    if (any_loop(body_, is_open) && (steps != nullptr || arrays.empty())) return false;
    // Lanes that each walked along a long row of their own would waste most of what they load.
    const auto walks_row = [&](const For& loop) {
      const auto is_own_row = [&](const Expr& access) {
        return is_contiguous(access, loop.index->name) && mentions(access, indices_.back().name) &&
               !is_contiguous(access, indices_.back().name);
      };
      return is_parallel(loop) && !must_be_written_out(loop, arrays) &&
             costs_.count(trip_count(loop, ranges())) >= shortest_shared_row &&
             std::ranges::any_of(accesses_in(loop.body), is_own_row);
    };
    if (steps == nullptr && !is_wanted_ && any_loop(body_, walks_row)) return false;
    reason_ = "the state stays in registers";
    if (steps != nullptr) return choose_steps(*steps);
    choose_staging();
    const bool is_brief = written_size(body_) <= most_statements_in_a_step;
    return is_wanted_ || is_brief || !schedule_.staged.empty() || threads_each() >= fewest_threads;
  }

  /// The whole warps that share loops too long for one, with as many iterations for each thread. 0 if there are none.
  int team_of_warps(std::int64_t length) const {
    for (const std::int64_t each : {usual_state_words, usual_state_words / 2}) {
      if (length > usual_state_words * target_.lanes && length % (each * target_.lanes) == 0 &&
          length / each <= target_.max_block_threads / 2) {
        return static_cast<int>(length / each);
      }
    }
    return 0;
  }

  bool choose_steps(const For& loop) {
    const std::string& step = loop.index->name;
    const std::vector<const For*> inner = outermost_parallel_loops(loop.body);
    const std::int64_t length = shares_ ? shares_->length : 0;
    const auto most_team = static_cast<int>(std::gcd(std::max<std::int64_t>(length, 1), target_.lanes));
    std::vector<Expr> streams = accesses_in(loop.body);
    const auto is_inner = [&](const Expr& access) {
      return std::ranges::any_of(inner, [&](const For* each) { return mentions(access, each->index->name); });
    };
    // Neighbouring points then share all that the inner loops read, and what is computed from that alone.
    const bool are_alike = std::ranges::none_of(
        streams, [&](const Expr& access) { return is_inner(access) && mentions(access, indices_.back().name); });
    const bool has_function = any_node(loop.body, [](const Expr& node) { return node->op >= Op::exp; });
    const bool shares_some = std::ranges::any_of(
        streams, [&](const Expr& access) { return is_inner(access) && !mentions(access, indices_.back().name); });
    if (side_ || (shares_some && length >= usual_state_words && threads_each() * most_team >= 8 * busy_threads))
      schedule_.sides.back() = side_for(fastest(), side_.value_or(are_alike && has_function ? 4 : 2));
    const std::set<std::string> written = effects_of(loop.body).writes;
    std::erase_if(streams, [&](auto& access) { return !mentions(access, step) || written.contains(access->name); });
    const int width = width_along(loop.body, step);
    const auto words_in_a_step = [&] {
      double words = 0;
      for (const Expr& access : streams) {
        std::int64_t count = mentions(access, indices_.back().name) ? schedule_.sides.back() : 1;
        if (is_inner(access)) count *= (length > 0 ? length : usual_state_words) / schedule_.team;
        words += std::max(static_cast<double>(count * bytes_of(access->type)) / word_bytes, width > 1 ? 0.0 : 1.0);
      }
      return std::max(words, 1.0);
    };
    const auto needs_more_threads = [&] {
      return length / schedule_.team > usual_state_words || private_words() * patch_size() > most_sums ||
             words_in_a_step() * width > words_ahead || (threads_each() < busy_threads && length / schedule_.team > 2);
    };
    while (schedule_.team < most_team && needs_more_threads()) schedule_.team *= 2;
    schedule_.team = wished("team", most_team).value_or(schedule_.team);
    const int block_team = team_of_warps(length);
    if (block_team > 0) {
      schedule_.sides.back() = 1;
      schedule_.team = schedule_.threads = block_team;
    }

    if (schedule_.team > 1) schedule_.vector = static_cast<int>(std::gcd(length / schedule_.team, 8));
    const double work = work_in(loop.body, values_) * static_cast<double>(patch_size()) / schedule_.team;
    schedule_.unroll = wished("unroll", 16)
                           .value_or(power_of_two_below(
                               std::min(words_ahead / words_in_a_step(), most_statements_in_a_step / work), 8));
    if (block_team > 0 && !settings_.contains("unroll")) schedule_.unroll = 1;
    if (block_team == 0 && !settings_.contains("threads"))
      schedule_.threads = threads_each() < busy_threads ? target_.lanes : 2 * usual_patch_threads;
    // Every block runs to the end of the loop, so a second wave would double the time.
    const int fitting = target_.register_file / registers_of_steps / schedule_.threads;
    if (private_words() * patch_size() <= most_sums && (threads_each() > busy_threads || block_team > 0))
      schedule_.resident = fitting;
    return work <= most_statements_in_a_step;
  }

  /// An input that all the points along the fastest index read goes through shared memory.
  void choose_staging() {
    const Index& last = indices_.back();
    const std::int64_t count = costs_.count(last.extent);
    if (count < 8 || switch_setting(settings_, "stage") == false) return;
    const auto row = static_cast<int>(std::min<std::uint64_t>(std::bit_ceil(std::uint64_t(count)), schedule_.threads));
    const int threads = std::max(row, target_.lanes);
    std::int64_t room = target_.shared_bytes / 2;
    const Effects effects = effects_of(body_);
    for (const std::string& name : effects.reads) {
      if (!draft_.facts.buffers.contains(name) || effects.writes.contains(name)) continue;
      const PointSlice slice = slice_of(body_, draft_.facts.buffers.at(name), indices_, ranges());
      const auto is_constant = [&](std::size_t axis) {
        return as_integer(simplify(slice.array.shape[axis], ranges())).has_value();
      };
      if (std::ranges::count(slice.fixed, variable(last.name)) > 0 || !std::ranges::all_of(slice.axes, is_constant))
        continue;
      const std::int64_t size = slice.size(values_).value_or(0);
      const std::int64_t bytes = size * bytes_of(slice.array.type) * (threads / row);
      if (size < longest_short_loop || bytes > room) continue;
      room -= bytes;
      schedule_.staged.push_back(name);
    }
    if (schedule_.staged.empty()) return;
    schedule_.row_threads = row;
    schedule_.threads = threads;
  }

  /// The points are the taps of a filter, and the long innermost loop slides along them.
  bool choose_filter() {
    if (has_loop_in_order() || !private_arrays(body_).empty()) return false;
    const std::vector<const For*> outer = outermost_parallel_loops(body_);
    const For* loop = outer.size() == 1 ? outer[0] : nullptr;
    while (loop != nullptr && has_loop(loop->body)) loop = only_loop(loop->body);
    if (loop == nullptr || costs_.count(trip_count(*loop, ranges())) <= longest_sliding_side) return false;
    for (std::size_t place = indices_.size(); place-- > 0;) {
      const std::int64_t taps = as_integer(indices_[place].extent).value_or(0);
      const auto slides = [&](const Expr& subscript) {
        return slope_along(subscript, indices_[place].name).value_or(0) != 0 &&
               slope_along(subscript, loop->index->name).value_or(0) != 0;
      };
      if (taps < 2 || taps > longest_sliding_side || !any_node(loop->body, [&](const Expr& node) {
            return node->op == Op::load && std::ranges::any_of(node->args, slides);
          })) {
        continue;
      }
      const std::int64_t multiple = range_of(indices_.back().extent, ranges()).multiple;
      const int width = std::min(width_along(loop->body, indices_.back().name),
                                 power_of_two_below(1.0 * most_sums / static_cast<double>(taps), 4));
      schedule_.sides.back() = static_cast<int>(std::gcd(multiple, width));
      schedule_.sides[place] = static_cast<int>(taps);
      for (std::size_t other = 0; other < indices_.size(); ++other) {
        const std::int64_t extent = as_integer(indices_[other].extent).value_or(most_sums);
        if (schedule_.sides[other] == 1 && extent > 0 && patch_size() * extent <= most_sums / 2)
          schedule_.sides[other] = static_cast<int>(extent);
      }
      schedule_.unroll = wished("unroll", 16).value_or(8);
      schedule_.longest_whole = longest_sliding_side;
      reason_ = "a filter's taps share their loads";
      if (is_wanted_ || threads_each() >= 2 * fewest_threads) return true;
      schedule_ = {
          .order = schedule_.order, .sides = std::vector<int>(indices_.size(), 1), .threads = schedule_.threads};
      break;
    }
    return false;
  }

  /// Neighbouring points read overlapping windows, or windows that lie side by side in memory.
  bool choose_window() {
    if (has_loop_in_order() || !private_arrays(body_).empty()) return false;
    std::map<std::string, std::int64_t> trips;
    const auto is_open = [&](const For& loop) {
      return (trips[loop.index->name] = as_integer(trip_count(loop, ranges())).value_or(Range::unbounded)) >
             longest_short_loop;
    };
    const double size = work_in(body_, values_);
    if (any_loop(body_, is_open) || size > 2 * largest_patch_window) return false;
    std::vector<std::size_t> sliding;
    Expr window;
    for (std::size_t place = indices_.size(); place-- > 0;) {
      for (const Expr& access : accesses_in(body_)) {
        const auto slides = [&](const Expr& subscript) {
          const std::int64_t slope = std::abs(slope_along(subscript, indices_[place].name).value_or(0));
          // Groups that lie further apart are rows, which lanes had better share.
          return slope > 0 && slope <= longest_whole_side && std::ranges::any_of(trips, [&](const auto& loop) {
                   const std::int64_t step = std::abs(slope_along(subscript, loop.first).value_or(0));
                   return step > 0 && step <= 4 && slope < step * loop.second + (place == fastest() ? 1 : 0);
                 });
        };
        if (std::ranges::none_of(access->args, slides) || std::ranges::count(sliding, place) > 0) continue;
        sliding.push_back(place);
        if (!window) window = access;
      }
    }
    if (sliding.empty()) return false;
    const bool is_large = size > 1.5 * largest_staged_window;
    const Buffer& source = draft_.facts.buffers.at(window->name);
    const int widest = std::min(target_.vector_bytes / bytes_of(source.type), 8);
    const auto aligned = static_cast<int>(
        std::gcd(widest_access(source, 0, target_), range_of(indices_.back().extent, ranges()).multiple));
    std::vector<int>& sides = schedule_.sides;
    const bool is_channels_last = sliding[0] != fastest();
    if (!is_channels_last) {
      if (aligned < 4 && !is_large && !is_wanted_) return false;
      sides.back() = wished("vector", widest).value_or(widest);
      sides.back() = aligned >= 4 ? std::min(aligned, sides.back()) : side_for(fastest(), 8);
      sliding.erase(sliding.begin());
    } else {
      sides.back() = std::min(aligned, wished("vector", widest).value_or(is_large ? 2 : 4));
    }
    if (!sliding.empty()) {
      // Planes load the same weights for every point, so a few rows of points are enough to share those.
      int wanted = is_channels_last ? most_sums / std::max(sides.back(), 2)
                                    : std::min(most_sums / sides.back() / (is_large ? 2 : 1), 8);
      // Windows that are several elements apart have little in common.
      const auto leaps = [&](const Expr& at) {
        return std::abs(slope_along(at, indices_[sliding[0]].name).value_or(0)) > 1;
      };
      if (!is_large && std::ranges::any_of(window->args, leaps)) wanted = is_channels_last ? 4 : 1;
      while (!is_wanted_ && wanted > 2 && threads_each() / wanted < busy_threads) wanted /= 2;
      sides[sliding[0]] = side_for(sliding[0], side_.value_or(wanted), is_large ? 6 : 2);
      const Expr step = stride_along(window, indices_[sliding[0]].name, draft_.facts);
      schedule_.has_constant_step = is_large && is_channels_last && step && as_integer(simplify(step, ranges()));
    }
    reason_ = fmt::format("neighbouring points share their loads of '{}'", window->name);
    return patch_size() > 1 && (is_wanted_ || threads_each() >= 4 * fewest_threads);
  }

  /// Each load of a long reduction is the same for all points along some index.
  bool choose_pairs() {
    if (has_loop_in_order() || !shares_ || !shares_->owned.empty() || is_matrix_product(nest_.back())) return false;
    std::vector<Expr> streams;
    std::int64_t trips = 0;
    int width = 1;
    for (const For* loop : outermost_parallel_loops(body_)) {
      const auto is_open = [&](const For& each) {
        return as_integer(trip_count(each, ranges())).value_or(Range::unbounded) > usual_state_words;
      };
      if (!is_open(*loop)) continue;
      if (loop->kind != LoopKind::reduction || any_loop(loop->body, is_open)) return false;
      trips = std::max(trips, costs_.count(trip_count(*loop, ranges())));
      width = std::max(width, width_along(loop->body, loop->index->name));
      std::ranges::copy_if(accesses_in(loop->body), std::back_inserter(streams),
                           [&](const Expr& access) { return mentions(access, loop->index->name); });
    }
    if (streams.empty() || (trips < fewest_pair_trips && !is_wanted_)) return false;
    std::vector<std::size_t> reusing;
    for (std::size_t place = indices_.size(); place-- > 0 && reusing.size() < 2;) {
      const Index& index = indices_[place];
      if (const auto extent = as_integer(index.extent); extent <= longest_whole_side && extent) {
        if (patch_size() * *extent <= longest_whole_side) schedule_.sides[place] = static_cast<int>(*extent);
        continue;
      }
      if (std::erase_if(streams, [&](const Expr& access) { return !mentions(access, index.name); }) > 0)
        reusing.push_back(place);
    }
    if (!streams.empty()) return false;
    const int most_team = power_of_two_below(static_cast<double>(trips) / 8, target_.lanes);
    // Lanes that read different rows take 16 bytes of each, so a team should take a cache line.
    schedule_.team = reusing.size() > 1 && width > 1 ? std::min(most_team, 8) : 1;
    for (const std::size_t place : reusing) {
      int wanted = 4;
      while (!is_wanted_ && wanted > 1 && threads_each() / schedule_.team * most_team / wanted < busy_threads)
        wanted /= 2;
      schedule_.sides[place] = side_for(place, side_.value_or(wanted));
    }
    while (schedule_.team < most_team && threads_each() < 4 * busy_threads) schedule_.team *= 2;
    schedule_.team = wished("team", target_.lanes).value_or(schedule_.team);
    schedule_.vector = schedule_.team > 1 && shares_->length > 0 && shares_->length % width != 0 ? 1 : width;
    schedule_.unroll = wished("unroll", 16)
                           .value_or(reusing.size() > 1             ? std::max(width, 2)
                                     : trips >= 64 * schedule_.team ? 8
                                                                    : 4);
    reason_ = "the points of a patch share each load of the long loop";
    return is_wanted_ || (patch_size() > 1 && threads_each() >= 4 * fewest_threads);
  }

  void explain() {
    std::vector<Decision>& decisions = schedule_.decisions;
    decisions.push_back({"patch", side_ ? std::to_string(*side_) : "on", reason_});
    if (schedule_.team > 1 && std::has_single_bit(static_cast<unsigned>(schedule_.team)))
      decisions.push_back({"team", std::to_string(schedule_.team), "threads that share a patch's inner loops"});
    if (schedule_.unroll > 1)
      decisions.push_back({"unroll", std::to_string(schedule_.unroll), "iterations whose loads go out together"});
    if (!schedule_.staged.empty()) {
      decisions.push_back(
          {"stage", "on", fmt::format("neighbouring points read all of '{}'", fmt::join(schedule_.staged, "', '"))});
    }
    if (std::has_single_bit(static_cast<unsigned>(schedule_.threads)))
      decisions.push_back({"threads", std::to_string(schedule_.threads), "a thread or a team takes a patch"});
    schedule_.loops.resize(indices_.size());
    for (std::size_t place = 0; place < indices_.size(); ++place) {
      const int side = schedule_.sides[place];
      schedule_.loops[schedule_.order[place]] =
          placed(indices_[place].name, place == fastest() ? "grid, block.x" : "grid",
                 side == 1 ? "a map" : fmt::format("a map, of which a thread takes {} iterations", side));
    }
    const std::vector<const For*> shared = outermost_parallel_loops(body_);
    visit(body_, [&](const Stmt& stmt) {
      const auto* loop = as<For>(stmt);
      if (loop == nullptr) return;
      if (schedule_.team > 1 && std::ranges::count(shared, loop) > 0) {
        schedule_.loops.push_back(placed(*loop, "block.x", "shared by each patch's team"));
      } else {
        schedule_.loops.push_back(placed(*loop, "in order", is_parallel(*loop) ? reason_ : loop->reason));
      }
    });
  }

  const Block& nest_;
  const Target& target_;
  const Integers& values_;
  const Settings& settings_;
  NestSchedule options_;
  Names names_;
  Draft draft_;
  NestCosts costs_;
  bool is_wanted_ = false;
  std::optional<int> side_;     ///< As set, along the index whose points share loads.
  std::vector<Index> indices_;  ///< In the schedule's order.
  Block body_;
  std::optional<Shares> shares_;
  PatchSchedule schedule_;
  std::string reason_;
};

}  // namespace

bool may_use_patches(const Settings& settings) {
  const auto wish = settings.find("patch");
  if (wish != settings.end()) return wish->second != "off";
  // These ask for another form.
  return !settings.contains("split") && !settings.contains("reduce") && !settings.contains("hold") &&
         !settings.contains("columns");
}

std::optional<PatchSchedule> choose_patches(const Block& nest, const Facts& facts, const Integers& values,
                                            const Settings& settings) {
  const For* loop = only_loop(nest);
  if (loop == nullptr || loop->kind != LoopKind::map || !may_use_patches(settings)) return std::nullopt;
  const For& innermost = *perfect_nest(nest[0]).back();
  if (innermost.kind == LoopKind::map && !has_loop(innermost.body)) return std::nullopt;
  return PatchChooser(nest, facts, values, settings).choose();
}

std::string details_of(const PatchSchedule& schedule) {
  const PatchSchedule& s = schedule;
  return fmt::format("{} {} {} {}", s.order, s.sides, s.staged,
                     std::tuple(s.team, s.vector, s.unroll, s.longest_whole, s.threads, s.row_threads, s.lookahead,
                                s.resident, s.long_sums, s.has_constant_step));
}

std::vector<Settings> alternatives_to(const PatchSchedule& schedule) {
  std::vector<Settings> changes;
  const auto around = [&](const char* key, int value) {
    changes.push_back({{key, std::to_string(value * 2)}});
    if (value > 1) changes.push_back({{key, std::to_string(value / 2)}});
  };
  around("patch", std::ranges::max(schedule.sides));
  around("team", schedule.team);
  around("unroll", schedule.unroll);
  around("threads", schedule.threads);
  changes.push_back({{"patch", "off"}});
  return changes;
}

}  // namespace warploom
