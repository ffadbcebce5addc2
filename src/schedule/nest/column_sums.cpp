#include "schedule/nest/column_sums.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "common/realign.h"
#include "schedule/nest/chooser.h"

namespace warploom {
namespace {

constexpr std::int64_t widest_summed_chunk = 8;
/// Of a row, for each thread. The smallest team is the fastest, since more rows are then on their way.
constexpr std::int64_t most_summed_columns = 32;
/// About what a thread needs beside its columns' inputs and sums.
constexpr std::int64_t registers_beside_sums = 40;
/// On a multiprocessor. A warp's registers are all in one.
constexpr std::int64_t register_files = 4;
constexpr std::int64_t registers_in_file = 16384;
/// Every chip holds so many blocks on a multiprocessor.
constexpr std::int64_t most_summing_teams = 16;

/// The registers that one chunk of each of the loop's inputs takes.
std::int64_t input_registers(const For& loop, std::int64_t vector) {
  std::vector<Expr> seen;
  std::int64_t registers = 0;
  for (const Stmt& stmt : loop.body) {
    const auto* store = as<Store>(stmt);
    for (const Expr* expr : store != nullptr ? std::vector{&store->value} : expressions_of(stmt)) {
      visit(*expr, [&](const Expr& node) {
        if (node->op != Op::load || !mentions(node, loop.index->name) || std::ranges::count(seen, node) > 0) return;
        seen.push_back(node);
        registers += divide_up(vector * bytes_of(node->type), word_bytes);
      });
    }
  }
  return registers;
}

}  // namespace

std::optional<SummingTeam> summing_team(const For& last, std::size_t sums, const Facts& facts, const Integers& values,
                                        std::optional<int> threads) {
  const Target& target = *facts.target;
  const std::int64_t count = evaluate(last.end, values).value_or(0);
  const std::int64_t vector = std::gcd(range_of(last.end, facts.ranges).multiple, widest_summed_chunk);
  if (count < target.lanes * vector || count > target.max_block_threads * most_summed_columns) return std::nullopt;
  const auto usual = std::bit_ceil(static_cast<unsigned>(divide_up(count, most_summed_columns)));
  const int team = std::max(threads.value_or(static_cast<int>(usual)), target.lanes);
  const std::int64_t unroll = divide_up(count, team * vector);
  const std::int64_t held = unroll * (input_registers(last, vector) + vector * static_cast<std::int64_t>(sums));
  const std::int64_t warps_in_file = registers_in_file / target.lanes / round_up(registers_beside_sums + held, 8);
  const std::int64_t most_threads = register_files * warps_in_file * target.lanes;
  const std::int64_t resident =
      std::min(std::min<std::int64_t>(most_threads, target.resident_threads) / team, most_summing_teams);
  if (resident == 0 || unroll * vector > most_summed_columns) return std::nullopt;
  return SummingTeam{static_cast<int>(vector), team, static_cast<int>(unroll), static_cast<int>(resident)};
}

bool is_plain_row(const Block& body, const For& columns) {
  const auto is_plain = [&](const Stmt& stmt) {
    if (const auto* decl = as<Decl>(stmt)) return decl->buffer.shape.empty();
    const auto* loop = as<For>(stmt);
    if (loop == nullptr) return !has_loop({stmt});
    const std::set<std::string> scalars = definitions_in(body);
    const bool stays_inside =
        loop->kind == LoopKind::map || std::ranges::includes(scalars, effects_of(loop->body).writes);
    return is_parallel(*loop) && stays_inside && same_range(*loop, columns) && !has_loop(loop->body);
  };
  const auto* last = body.empty() ? nullptr : as<For>(body.back());
  return last != nullptr && last->kind == LoopKind::map && std::ranges::all_of(body, is_plain);
}

std::set<std::string> column_sums_in(const Block& body) {
  const For* fill = body.size() == 2 ? as<For>(body[0]) : nullptr;
  const For* walk = body.size() == 2 ? as<For>(body[1]) : nullptr;
  if (fill == nullptr || walk == nullptr || fill->kind != LoopKind::map || is_parallel(*walk) ||
      as_integer(fill->begin) != 0 || as_integer(fill->step) != 1 || fill->body.size() > most_column_sums ||
      bounds_load(*walk) || !is_plain_row(walk->body, *fill)) {
    return {};
  }
  Block rest = walk->body;
  For& last = *as<For>(rest.back());
  std::set<std::string> sums;
  for (const Stmt& stmt : fill->body) {
    const auto* start = as<Store>(stmt);
    if (start == nullptr || start->combine || start->value != constant(Type::f32, 0) ||
        std::ranges::count(start->target->args, fill->index) != 1 ||
        std::ranges::any_of(start->target->args, has_load)) {
      return {};
    }
    const Expr element = substitute(start->target, {{fill->index->name, last.index}});
    for (Stmt& inner : last.body) {
      auto* update = as<Store>(inner);
      if (update != nullptr && update->target == element && update->combine == Op::add)
        inner = let(variable("term", Type::f32), Expr(update->value));
    }
    if (!sums.insert(element->name).second) return {};
  }
  const Effects others = effects_of(rest);
  return meet(others.reads, sums) || meet(others.writes, sums) ? std::set<std::string>() : sums;
}

bool NestChooser::choose_summed_rows() {
  const std::set<std::string> sums = column_sums_in(domain_.body);
  if (sums.empty() || domain_.indices.empty() || wishes_.hold == false) return false;
  const std::optional<SummingTeam> team =
      summing_team(*as<For>(as<For>(domain_.body[1])->body.back()), sums.size(), draft_.facts, values_, wishes_.team);
  if (!team) return false;
  schedule_.form = Form::rows;
  schedule_.column_sums = sums;
  int place = 0;
  visit(domain_.body, [&](const Stmt& stmt) {
    const auto* loop = as<For>(stmt);
    if (loop != nullptr && !has_loop(loop->body)) schedule_.shared.insert(place);
    place += loop != nullptr ? 1 : 0;
  });
  schedule_.hold = true;
  schedule_.vector = team->vector;
  schedule_.threads = schedule_.team = team->threads;
  schedule_.unroll = team->unroll;
  schedule_.resident = team->resident;
  schedule_.decisions.push_back({"hold", "on", "the row and its columns' sums stay in registers, so it is read once"});
  decide("team", schedule_.team, wishes_.team.has_value(),
         "neighbouring threads share a row, and keep to their own columns");
  blocks_ = points_;
  return true;
}

}  // namespace warploom
