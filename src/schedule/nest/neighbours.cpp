#include "schedule/nest/neighbours.h"

#include <algorithm>
#include <span>

#include "ir/linear.h"
#include "schedule/nest/domain.h"
#include "schedule/nest/streams.h"

namespace warploom {
namespace {

struct Neighbour {
  Expr element;
  std::size_t statement = 0;
};

/// The loads or the stores of one array whose offsets differ by constants.
struct Neighbourhood {
  std::string array;
  Expr base;
  bool is_stored = false;
  std::multimap<std::int64_t, Neighbour> by_distance;
};

/// In statements that all run, one after the other.
std::vector<Neighbourhood> neighbourhoods_in(const Block& run, const Facts& facts) {
  const std::set<std::string> written = effects_of(run).writes;
  std::vector<Neighbourhood> found;
  const auto add = [&](const Expr& element, std::size_t statement, bool is_stored) {
    const auto array = element->op == Op::load ? facts.buffers.find(element->name) : facts.buffers.end();
    if (array == facts.buffers.end() || array->second.space != Space::global || element->args.empty()) return;
    Linear offset = linear_form(simplify(offset_of(element, facts), facts.ranges));
    const std::int64_t distance = std::exchange(offset.constant, 0);
    const Expr base = to_expr(offset, Type::i64);
    if (contains(base, [&](const Expr& node) { return node->op == Op::call || written.contains(node->name); })) return;
    auto own = std::ranges::find_if(found, [&](const Neighbourhood& other) {
      return other.array == element->name && other.is_stored == is_stored && other.base == base;
    });
    if (own == found.end()) own = found.insert(own, {element->name, base, is_stored});
    own->by_distance.emplace(distance, Neighbour{element, statement});
  };
  for (std::size_t at = 0; at < run.size(); ++at) {
    const auto* store = as<Store>(run[at]);
    if (as<Decl>(run[at]) != nullptr) continue;
    visit_certain(store != nullptr ? store->value : as<Let>(run[at])->value,
                  [&](const Expr& node) { add(node, at, false); });
    if (store != nullptr && !store->combine) add(store->target, at, true);
  }
  return found;
}

class Joiner {
 public:
  Joiner(Block run, Draft& draft) : run_(std::move(run)), draft_(draft) {}

  Block join() {
    for (const Neighbourhood& own : neighbourhoods_in(run_, draft_.facts)) {
      for (auto next = own.by_distance.begin(); next != own.by_distance.end();)
        next = own.by_distance.lower_bound(next->first + join_widest(own, next->first));
    }
    return interleaved(std::move(before_), std::move(run_), std::move(after_));
  }

 private:
  /// Returns how many elements from `first` on that has dealt with.
  std::int64_t join_widest(const Neighbourhood& own, std::int64_t first) {
    const Buffer& array = draft_.facts.buffers.at(own.array);
    const int each = bytes_of(array.type);
    const std::int64_t multiple = range_of(own.base + first, draft_.facts.ranges).multiple;
    for (int width = draft_.facts.target->vector_bytes / each; width > 1 && width * each >= word_bytes; width /= 2) {
      // The facts know no more alignment than a row has. Partial stores are slow enough to be worth a test.
      const bool is_aligned = array.alignment > 0 && array.alignment % (width * each) == 0;
      bool fits = (is_aligned || own.is_stored) && multiple % width == 0;
      for (int at = 0; at < width; ++at) fits = fits && own.by_distance.contains(first + at);
      if (fits && join(own, first, width, is_aligned)) return width;
    }
    return 1;
  }

  /// Loads move up to the first of them, and stores down to the last. Returns false if that would pass another access.
  bool join(const Neighbourhood& own, std::int64_t first, int width, bool is_aligned) {
    const auto members =
        std::ranges::subrange(own.by_distance.lower_bound(first), own.by_distance.lower_bound(first + width));
    std::set<std::size_t> users;
    for (const auto& [distance, access] : members) users.insert(access.statement);
    const std::size_t early = *users.begin();
    const std::size_t late = *users.rbegin();
    for (std::size_t at = early; at <= late; ++at) {
      const Effects& effects = effects_[at];
      const bool writes = effects.writes.contains(own.array);
      if (own.is_stored ? (writes && !users.contains(at)) || (at > early && effects.reads.contains(own.array))
                        : writes && at < late)
        return false;
    }
    const Neighbour& leader = members.begin()->second;
    // The first element's own subscripts may name what is defined only later.
    const Block between(run_.begin() + static_cast<std::ptrdiff_t>(early), run_.end());
    if (!own.is_stored && mentions_any(leader.element, definitions_in(between))) return false;
    const Type type = leader.element->type;
    const std::string name = draft_.names.fresh(own.array + (own.is_stored ? "_out" : "_in"));
    Block one_by_one;
    for (const auto& [distance, access] : members) {
      const Expr held = load(name, type, {distance - first});
      if (own.is_stored) {
        as<Store>(run_[access.statement])->target = held;
        one_by_one.push_back(assign(access.element, held));
        continue;
      }
      Stmt& user = run_[access.statement];
      Expr& value = as<Store>(user) != nullptr ? as<Store>(user)->value : as<Let>(user)->value;
      value =
          rewrite(value, [&, &element = access.element](const Expr& node) { return node == element ? held : node; });
    }
    std::vector ends = {address(name, type, {0}), address_of(leader.element)};
    if (own.is_stored) std::swap(ends[0], ends[1]);
    before_[early].push_back(declare(name, type, {width}));
    const int bytes = width * bytes_of(type);
    Stmt copy = effect("copy_bytes", ends, {bytes});
    if (!is_aligned) copy = {If{equal(misalignment(leader.element, bytes), 0), {copy}, std::move(one_by_one)}};
    (own.is_stored ? after_[late] : before_[early]).push_back(std::move(copy));
    return true;
  }

  static std::vector<Effects> effects_of_each(const Block& run) {
    std::vector<Effects> each;
    for (const Stmt& stmt : run) each.push_back(effects_of(stmt));
    return each;
  }

  Block run_;
  std::vector<Effects> effects_ = effects_of_each(run_);  ///< As the statements were at first.
  std::map<std::size_t, Block> before_;
  std::map<std::size_t, Block> after_;
  Draft& draft_;
};

}  // namespace

Block with_neighbours_joined(Block block, Draft& draft) {
  Block result;
  Block run;
  const auto flush = [&] { append(result, Joiner(std::exchange(run, {}), draft).join()); };
  for (Stmt& stmt : block) {
    if (as<Let>(stmt) != nullptr || as<Store>(stmt) != nullptr || as<Decl>(stmt) != nullptr) {
      run.push_back(std::move(stmt));
      continue;
    }
    flush();
    for (Block* inner : blocks_of(stmt)) *inner = with_neighbours_joined(std::move(*inner), draft);
    result.push_back(std::move(stmt));
  }
  flush();
  return result;
}

}  // namespace warploom
