#include "schedule/nest/streams.h"

#include <algorithm>
#include <array>

#include "analysis/loop_forms.h"
#include "schedule/nest/domain.h"

namespace warploom {
namespace {

/// Whether a constant subscript tells two elements of an array apart.
bool lie_apart(const Expr& a, const Expr& b) {
  for (std::size_t axis = 0; a->op == Op::load && axis < a->args.size(); ++axis) {
    if (as_integer(a->args[axis]) && as_integer(b->args[axis]) &&
        as_integer(a->args[axis]) != as_integer(b->args[axis]))
      return true;
  }
  return false;
}

/// `extents` holds the indices that run over `0..extent`.
void hoist_loads(Block& block, const std::map<std::string, Expr>& extents, const Facts& facts, Names& names) {
  for (Stmt& stmt : block) {
    auto* loop = as<For>(stmt);
    std::map<std::string, Expr> inside = extents;
    if (loop != nullptr && spans(*loop, loop->end)) inside[loop->index->name] = loop->end;
    for (Block* inner : blocks_of(stmt)) hoist_loads(*inner, inside, facts, names);
    if (loop == nullptr || loop->level != Level::none || has_loop(loop->body)) continue;

    const std::vector<Stream> certain = streams_of(loop->body, facts);
    const std::set<std::string> written = effects_of(loop->body).writes;
    Block lets;
    const auto hoist = [&](const Expr& node) {
      const auto buffer = node->op == Op::load ? facts.buffers.find(node->name) : facts.buffers.end();
      if (buffer == facts.buffers.end() || written.contains(node->name) || !mentions(node, loop->index->name))
        return node;
      if (std::ranges::find(certain, node, &Stream::element) != certain.end()) return node;
      for (std::size_t axis = 0; axis < node->args.size(); ++axis) {
        const auto extent = node->args[axis]->op == Op::variable ? inside.find(node->args[axis]->name) : inside.end();
        if (extent == inside.end() || extent->second != buffer->second.shape[axis]) return node;
      }
      const Expr value = variable(names.fresh(node->name + "_read"), node->type);
      lets.push_back(let(value, node));
      return value;
    };
    const Block body = map_expressions(loop->body, [&](const Expr& expr) { return rewrite(expr, hoist); });
    loop->body = std::move(lets);
    append(loop->body, body);
  }
}

}  // namespace

Block with_loads_unconditional(const Block& nest, const Facts& facts) {
  Names names = names_around(nest, facts);
  Facts outside = facts;
  for (const std::string& name : definitions_in(nest)) outside.buffers.erase(name);
  Block result = nest;
  hoist_loads(result, {}, outside, names);
  return result;
}

void visit_certain(const Expr& expr, const std::function<void(const Expr&)>& visitor) {
  visitor(expr);
  const bool lazy = expr->op == Op::select || expr->op == Op::logical_and || expr->op == Op::logical_or;
  for (const Expr& arg : expr->args) {
    visit_certain(arg, visitor);
    if (lazy) break;
  }
}

bool may_branch(const Expr& node) {
  constexpr std::array ops = {Op::sin, Op::cos, Op::pow, Op::log1p, Op::expm1, Op::tanh, Op::sqrt, Op::div};
  return is_float(node->type) && std::ranges::count(ops, node->op) > 0;
}

bool is_steady(const Expr& expr, const std::set<std::string>& locals, const Effects& effects, const Facts& facts) {
  return !contains(expr, [&](const Expr& node) {
    if (node->op == Op::load) return !facts.buffers.contains(node->name) || effects.writes.contains(node->name);
    return node->op == Op::call || locals.contains(node->name);
  });
}

std::set<std::string> written_before_last(const Block& block, const std::function<bool(const For&)>& is_shared) {
  const auto last = std::find_if(block.rbegin(), block.rend(), [&](const Stmt& stmt) {
    return as<For>(stmt) != nullptr && is_shared(*as<For>(stmt));
  });
  return effects_of(last == block.rend() ? block : Block(block.begin(), last.base() - 1)).writes;
}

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
  const std::set<std::string> locals = definitions_in(body);
  const Effects effects = effects_of(body);
  const auto can_move = [&](const Expr& element) {
    const auto steady = [&](const Expr& subscript) { return is_steady(subscript, locals, effects, facts); };
    return element->op == Op::load && facts.buffers.contains(element->name) &&
           std::ranges::all_of(element->args, steady);
  };
  std::map<std::string, std::vector<std::pair<const Stmt*, Expr>>> accesses;
  for (const Stmt& stmt : body) {
    visit_expressions(stmt, [&](const Expr& node) {
      if (effects.writes.contains(node->name)) accesses[node->name].emplace_back(&stmt, node);
    });
  }
  std::vector<Stream> streams;
  std::set<std::string> written = in_order ? effects.writes : std::set<std::string>();
  for (const Stmt& stmt : body) {
    const auto add_load = [&](const Expr& element) {
      const bool seen = std::ranges::find(streams, element, &Stream::element) != streams.end();
      if (!seen && can_move(element) && !written.contains(element->name)) streams.push_back({element});
    };
    const auto* store = as<Store>(stmt);
    for (const Expr* expr : expressions_of(stmt)) {
      if (store == nullptr || expr != &store->target) visit_certain(*expr, add_load);
    }
    if (store != nullptr) {
      for (const Expr& subscript : store->target->args) visit_certain(subscript, add_load);
      const bool is_last = std::ranges::all_of(accesses.at(store->target->name), [&](const auto& access) {
        return access.first <= &stmt || lie_apart(access.second, store->target);
      });
      if (is_last && !store->combine && can_move(store->target)) streams.push_back({store->target, true});
    }
    written.merge(effects_of(stmt).writes);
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

Block interleaved(std::map<std::size_t, Block> before, Block run, std::map<std::size_t, Block> after) {
  Block result;
  for (std::size_t at = 0; at < run.size(); ++at) {
    append(result, std::move(before[at]));
    result.push_back(std::move(run[at]));
    append(result, std::move(after[at]));
  }
  return result;
}

}  // namespace warploom
