#include "schedule/nest/streams.h"

#include <algorithm>

#include "analysis/shapes.h"
#include "schedule/nest/domain.h"

namespace warploom {
namespace {

/// Visits the loads that are made whatever the conditions in `expr` say.
void visit_certain_loads(const Expr& expr, const std::function<void(const Expr&)>& visitor) {
  if (expr->op == Op::load) visitor(expr);
  const bool lazy = expr->op == Op::select || expr->op == Op::logical_and || expr->op == Op::logical_or;
  for (const Expr& arg : expr->args) {
    visit_certain_loads(arg, visitor);
    if (lazy) break;
  }
}

}  // namespace

Block without_global_updates(const Block& body, const Facts& facts) {
  Block result = body;
  for (Stmt& stmt : result) {
    auto* store = as<Store>(stmt);
    if (store == nullptr || !store->combine || !facts.buffers.contains(store->target->name)) continue;
    store->value = binary(*store->combine, store->target, store->value);
    store->combine.reset();
  }
  return result;
}

std::vector<Stream> streams_of(const Block& body, const Facts& facts, bool in_order) {
  const std::set<std::string> locals = defined_in(body);
  const auto can_move = [&](const Expr& element) {
    return facts.buffers.contains(element->name) && !mentions_any(element, locals) &&
           std::ranges::none_of(element->args, reads_memory);
  };
  std::vector<Stream> streams;
  std::set<std::string> written = in_order ? effects_of(body).writes : std::set<std::string>();
  for (auto stmt = body.begin(); stmt != body.end(); ++stmt) {
    const auto add_load = [&](const Expr& element) {
      const bool seen = std::ranges::find(streams, element, &Stream::element) != streams.end();
      if (!seen && can_move(element) && !written.contains(element->name)) streams.push_back({element});
    };
    const auto* store = as<Store>(*stmt);
    for (const Expr* expr : expressions_of(*stmt)) {
      if (store == nullptr || expr != &store->target) visit_certain_loads(*expr, add_load);
    }
    if (store != nullptr) {
      for (const Expr& subscript : store->target->args) visit_certain_loads(subscript, add_load);
      const bool is_last = !mentions(Block(stmt + 1, body.end()), store->target->name);
      if (is_last && !store->combine && can_move(store->target)) streams.push_back({store->target, true});
    }
    written.merge(effects_of(*stmt).writes);
  }
  return streams;
}

std::vector<Stream> streams_along(const Block& body, const std::string& index, const Facts& facts, bool in_order) {
  std::vector<Stream> streams = streams_of(without_global_updates(body, facts), facts, in_order);
  std::erase_if(streams,
                [&](const Stream& stream) { return as_integer(stride_along(stream.element, index, facts)) != 1; });
  return streams;
}

int access_bytes(const Expr& element, int width, const Facts& facts) {
  return std::min(width * bytes_of(element->type), facts.target->vector_bytes);
}

bool is_aligned(const Expr& element, const std::string& index, int width, const Facts& facts) {
  const int bytes = access_bytes(element, width, facts);
  const Expr start = simplify(substitute(offset_of(element, facts), {{index, 0}}));
  return facts.buffers.at(element->name).alignment % bytes == 0 && facts.buffers.at(element->name).alignment > 0 &&
         range_of(start, facts.ranges).multiple * bytes_of(element->type) % bytes == 0;
}

}  // namespace warploom
