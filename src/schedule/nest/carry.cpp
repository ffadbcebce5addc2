#include "schedule/nest/carry.h"

#include <algorithm>

#include "schedule/nest/streams.h"

namespace warploom {
namespace {

Expr simplified_access(const Expr& element, const Substitution& values) {
  return simplify(substitute(element, values));
}

/// Carries the element that `position` stores, which is the loop's only write to that buffer, if it is read back.
void carry(For& loop, std::size_t position, Block& before, Block& after, Draft& draft) {
  const Store store = *as<Store>(loop.body[position]);
  const std::string& index = loop.index->name;
  const Expr previous = simplified_access(store.target, {{index, loop.index - loop.step}});
  const std::vector<Stream> streams = streams_of(loop.body, draft.facts);
  const auto read = std::ranges::find_if(
      streams, [&](const Stream& stream) { return !stream.stored && simplify(stream.element) == previous; });
  if (read == streams.end()) return;

  const Expr state = load(draft.names.fresh(previous->name + "_state"), previous->type);
  const auto replace = [&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) { return node == read->element ? state : node; });
  };
  const auto at = loop.body.begin() + static_cast<std::ptrdiff_t>(position);
  Block body = map_expressions({loop.body.begin(), at}, replace);
  body.push_back(assign(state, replace(store.value)));
  const Block rest(at + 1, loop.body.end());
  const Expr runs = less(0, trip_count(loop, draft.facts.ranges));
  before.push_back(declare(state->name, state->type));
  append(before, guarded(runs, {assign(state, simplified_access(previous, {{index, loop.begin}}))}));
  const bool unseen =
      !mentions(store.target, index) && !mentions(body, previous->name) && !mentions(rest, previous->name);
  append(unseen ? after : body, guarded(unseen ? runs : boolean(true), {assign(store.target, state)}));
  append(body, rest);
  loop.body = std::move(body);
}

}  // namespace

Block carry_in_registers(const Block& body, Draft& draft) {
  return rewrite(body, [&](Stmt stmt) -> Block {
    auto* loop = as<For>(stmt);
    if (loop == nullptr || loop->kind == LoopKind::map || reads_memory(loop->begin + loop->end + loop->step)) {
      return {std::move(stmt)};
    }
    loop->body = without_global_updates(loop->body, draft.facts);
    std::map<std::string, int> writers;
    for (const Stmt& inner : loop->body) {
      for (const std::string& buffer : effects_of(inner).writes) ++writers[buffer];
    }
    Block result;
    Block after;
    for (std::size_t position = loop->body.size(); position-- > 0;) {
      const auto* store = as<Store>(loop->body[position]);
      if (store != nullptr && draft.facts.buffers.contains(store->target->name) && writers[store->target->name] == 1)
        carry(*loop, position, result, after, draft);
    }
    result.push_back(std::move(stmt));
    append(result, std::move(after));
    return result;
  });
}

}  // namespace warploom
