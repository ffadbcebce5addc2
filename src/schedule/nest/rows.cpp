#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "common/realign.h"
#include "schedule/nest/arrival.h"
#include "schedule/nest/folding.h"
#include "schedule/nest/streams.h"
#include "schedule/nest/teams.h"

namespace warploom {
namespace {

class RowWriter {
 public:
  RowWriter(const Block& body, Draft& draft) : draft_(draft) {
    const bool sums = !draft.schedule.column_sums.empty();
    held_.written = written_before_last(sums ? as<For>(body.back())->body : body, is_shared_loop);
    for (const Stmt& stmt : draft.schedule.loads_early ? body : Block()) {
      if (as<For>(stmt) != nullptr && is_shared_loop(*as<For>(stmt))) last_ = *as<For>(stmt);
    }
    if (last_) locals_ = definitions_in(body);
  }

  /// Replaces each shared loop by a thread's part of it.
  Block share(const Block& block) {
    Block result;
    for (Stmt stmt : block) {
      const auto* loop = as<For>(stmt);
      if (loop == nullptr || !is_shared_loop(*loop)) {
        for (Block* inner : blocks_of(stmt)) *inner = share(*inner);
        result.push_back(std::move(stmt));
      } else {
        append(result, draft_.schedule.hold ? share_held(*loop) : share_streamed(*loop));
      }
    }
    return result;
  }

  /// The same for a body that sums columns. Its first loop starts them, and a copy of that loop stores them at the end.
  Block share_summing(const Block& body) {
    Block result;
    for (const std::string& array : draft_.schedule.column_sums) {
      sums_[array] = draft_.names.fresh(array + "_held");
      result.push_back(declare(sums_[array], Type::f32, {draft_.schedule.unroll, draft_.schedule.vector}));
    }
    append(result, share(body));
    For last = *as<For>(*std::ranges::find_if(body, [](const Stmt& stmt) { return as<For>(stmt) != nullptr; }));
    for (Stmt& stmt : last.body) as<Store>(stmt)->value = as<Store>(stmt)->target;
    append(result, share_held(last));
    return result;
  }

 private:
  /// A store of a sum to itself takes it out of its register.
  Block with_sums_held(Block body, const Strip& strip) const {
    for (Stmt& stmt : body) {
      auto* store = as<Store>(stmt);
      if (store == nullptr || !sums_.contains(store->target->name)) continue;
      const Expr held = load(sums_.at(store->target->name), Type::f32,
                             {strip.slot, strip.width > 1 ? strip.element : constant(Type::i64, 0)});
      (store->value == store->target ? store->value : store->target) = held;
    }
    return body;
  }

  /// The loads of a later loop that depend on nothing which the point works out.
  std::vector<Expr> early_loads(const Domain& later) const {
    std::vector<Expr> loads;
    for (const Stream& stream : streams_along(later.body, later.indices[0].name, draft_.facts)) {
      const Expr element = substitute(stream.element, {{later.indices[0].name, row_index_}});
      const bool fills_word = draft_.schedule.vector * bytes_of(element->type) >= word_bytes;
      if (!stream.stored && fills_word && !mentions_any(element, locals_) && !mentions_any(element, held_.written))
        loads.push_back(element);
    }
    return loads;
  }

  Block share_streamed(const For& loop) {
    const Domain domain = inner_domain(loop, draft_);
    const bool is_leaf = !has_loop(domain.body);
    const Chunks chunks = without_ends(cut_into_chunks(domain, is_leaf ? draft_.schedule.vector : 1, draft_), draft_);
    int unroll = is_leaf ? draft_.schedule.unroll : 1;
    if (draft_.schedule.on_chip) {
      const std::int64_t trips = range_of(chunks.count, draft_.facts.ranges).high;
      const std::vector<Stream> streams = streams_of(domain.body, draft_.facts);
      const bool waits = !std::ranges::all_of(streams, &Stream::stored);
      unroll = static_cast<int>(waits ? std::clamp<std::int64_t>(trips / draft_.schedule.team, 1, unroll) : 1);
    }
    return {share_chunks(loop, chunks, unroll, draft_,
                         [&](const Strip& strip) { return run_strip(domain.body, strip, draft_); })};
  }

  /// Every loop runs the chunks of the first, so that a thread finds its elements where it left them.
  Block share_held(const For& loop) {
    const NestSchedule& schedule = draft_.schedule;
    const int sharers = schedule.split * schedule.team;
    Domain domain = inner_domain(loop, draft_);
    if (!row_) row_index_ = draft_.fresh(domain.indices[0].name);
    domain.body = substitute(domain.body, {{domain.indices[0].name, row_index_}});
    domain.indices[0].name = row_index_->name;
    if (!row_) {
      // A thread that holds sums keeps its columns, wherever a row starts.
      const Domain leader = sums_.empty() ? domain : Domain{.indices = domain.indices};
      row_ = without_ends(cut_into_chunks(leader, schedule.vector, draft_), draft_);
      if (last_) held_.early = early_loads(inner_domain(*last_, draft_));
      const int longest = (sharers * schedule.unroll + 1) * schedule.vector - 1;
      draft_.host.push_back({Check{less_equal(row_->indices[0].extent, longest),
                                   fmt::format("this kernel was compiled for rows of up to {} elements", longest)}});
    }
    const Stmt shared = over_sharers(loop, draft_, [&](const Expr& part, const Expr& member) {
      const Expr first = part * schedule.team + member;
      std::vector<Strip> strips = {strip_of(*row_, first, sharers, schedule.unroll, draft_)};
      if (row_->head) strips.push_back(ends_of(*row_, first, sharers, draft_));
      Block own = row_->lets;
      append(own, run_held(with_sums_held(domain.body, strips[0]), strips, draft_, held_));
      return own;
    });
    Block result = std::exchange(held_.declarations, {});
    result.push_back(shared);
    return result;
  }

  Draft& draft_;
  Held held_;
  std::optional<Chunks> row_;
  Expr row_index_;
  std::optional<For> last_;  ///< The last shared loop, if the first one fetches for it.
  std::set<std::string> locals_;
  std::map<std::string, std::string> sums_;  ///< The registers of each array of column sums.
};

/// Reads before a map of one store what each iteration would read again, since the compiler cannot tell that no store
/// changes it.
Block with_steady_loads_hoisted(Stmt stmt, Draft& draft) {
  auto* loop = as<For>(stmt);
  auto* store = loop != nullptr && loop->body.size() == 1 ? as<Store>(loop->body[0]) : nullptr;
  if (store == nullptr || loop->kind != LoopKind::map || loop->level != Level::none) return {std::move(stmt)};
  Block result;
  visit_certain(Expr(store->value), [&](const Expr& node) {
    if (node->op != Op::load || node->name != store->target->name || mentions(node, loop->index->name)) return;
    const Expr value = draft.fresh(node->name + "_read", node->type);
    result.push_back(let(value, node));
    store->value = rewrite(store->value, [&](const Expr& each) { return each == node ? value : each; });
  });
  if (result.empty()) return {std::move(stmt)};
  const Expr has_trips = less(0, trip_count(*loop, draft.facts.ranges));
  result.push_back(std::move(stmt));
  return {{If{has_trips, std::move(result), {}}}};
}

/// Puts the point's arrays in shared memory, with rows of an odd number of words: a column then meets every bank.
Block with_arrays_on_chip(Block body, Draft& draft) {
  for (Stmt& stmt : body) {
    auto* decl = as<Decl>(stmt);
    if (decl == nullptr || decl->buffer.shape.empty()) continue;
    Buffer& buffer = decl->buffer;
    buffer.space = Space::shared;
    const auto columns = as_integer(buffer.shape.back());
    const int in_a_word = std::max(draft.target().bank_bytes / bytes_of(buffer.type), 1);
    if (columns && buffer.shape.size() > 1) buffer.shape.back() = (divide_up(*columns, in_a_word) | 1) * in_a_word;
  }
  return rewrite(body, [&](Stmt stmt) { return with_steady_loads_hoisted(std::move(stmt), draft); });
}

}  // namespace

void build_rows(const Block& nest, Draft& draft) {
  const NestSchedule& schedule = draft.schedule;
  const int rows_per_block = schedule.threads / schedule.team;
  draft.launch.block = {schedule.team, rows_per_block, 1};
  draft.launch.resident = schedule.resident;
  draft.launch.cluster = schedule.cluster ? schedule.split : 1;
  draft.launch.grid.at(schedule.cluster ? 0 : 1) = schedule.split;

  Domain domain = outer_domain(nest, Level::block_x, draft);
  if (schedule.on_chip) domain.body = with_arrays_on_chip(std::move(domain.body), draft);
  Block body = fold(domain.body, {Level::block_x}, draft, schedule.cluster ? Level::grid_x : Level::none).body;
  if (schedule.split > 1 && !schedule.cluster) body = ready_to_split(body, draft.facts).value();
  RowWriter writer(body, draft);
  body = schedule.column_sums.empty() ? writer.share(body) : writer.share_summing(body);

  const Expr block = draft.fresh("block");
  const Expr rows = draft.on_host("rows", size_of(domain.indices));
  const Expr row = rows_per_block == 1 ? constant(Type::i64, 0) : draft.fresh("row");
  const Block indices = decode(domain.indices, block * rows_per_block + row);
  body.insert(body.begin(), indices.begin(), indices.end());
  if (rows_per_block > 1)
    body = {across(Level::block_y, row, minimum(rows - block * rows_per_block, rows_per_block), body)};
  draft.launch.body = {
      draft.over_grid(schedule.cluster ? Level::grid_y : Level::grid_x, block, ceil_div(rows, rows_per_block), body)};
}

}  // namespace warploom
