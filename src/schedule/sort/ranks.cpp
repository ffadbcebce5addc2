#include "common/builders.h"
#include "schedule/sort/sort.h"

namespace warploom {

Stmt rank_by_counting(const Ranks& ranks, Names& names) {
  const Sort& sort = ranks.sort;
  const Expr other = variable(names.fresh("other"));
  const Expr count = load(names.fresh("count"), Type::i32);
  const Expr is_equal = equal(substitute(sort.key, {{sort.index->name, other}}), sort.key);
  Block body = ranks.reports;
  append(body, {declare(count->name, count->type), assign(count, 0),
                across(Level::none, other, sort.index, {assign(count, is_equal, Op::add)}, LoopKind::reduction),
                assign(sort.target, count)});
  return across(Level::none, sort.index, sort.extent, std::move(body));
}

std::optional<Ranks> match_ranks(const Stmt& nest, const Ranges& ranges) {
  const auto* loop = as<For>(nest);
  if (loop == nullptr || loop->kind != LoopKind::map || loop->body.size() < 4 || !spans(*loop, loop->end) ||
      as_integer(loop->step) != 1 || has_binding(nest)) {
    return std::nullopt;
  }
  const auto tail = loop->body.end() - 4;
  const auto* start = as<Store>(tail[1]);
  const auto* inner = as<For>(tail[2]);
  const auto* store = as<Store>(tail[3]);
  const Store* add = inner != nullptr && inner->body.size() == 1 ? as<Store>(inner->body[0]) : nullptr;
  if (as<Decl>(tail[0]) == nullptr || start == nullptr || store == nullptr || add == nullptr || start->combine ||
      start->target->name != name_defined_by(tail[0]) || as_integer(start->value) != 0 ||
      as_integer(inner->step) != 1 || !spans(*inner, loop->index) || add->target != start->target ||
      add->combine != Op::add || add->value->op != Op::cast || add->value->args[0]->op != Op::equal ||
      store->value != start->target || store->combine || store->target->type != Type::i32) {
    return std::nullopt;
  }
  const std::vector<Expr>& keys = add->value->args[0]->args;
  Ranks ranks = {
      {.index = loop->index, .extent = loop->end, .key = keys[1], .target = store->target, .limit = loop->end},
      {loop->body.begin(), tail}};
  ranks.sort.value = loop->index;
  const auto is_more = [](const Stmt& stmt) { return as<If>(stmt) == nullptr && as<Call>(stmt) == nullptr; };
  if (!is_integer(keys[1]->type) ||
      simplify(substitute(keys[1], {{loop->index->name, inner->index}})) != simplify(keys[0]) ||
      mentions(keys[1], inner->index->name) || mentions(keys[1], store->target->name) ||
      any_statement(ranks.reports, is_more) || key_bits(keys[1], ranges).width > most_digit_bits) {
    return std::nullopt;
  }
  return ranks;
}

}  // namespace warploom
