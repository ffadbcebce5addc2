#include "schedule/temporaries.h"

#include <fmt/format.h>

#include "common/loops.h"

namespace warploom {
namespace {

void bound_temporaries(Block& block, std::vector<const For*>& enclosing, Substitution lets, const Ranges& ranges) {
  for (Stmt& stmt : block) {
    if (const auto* value = as<Let>(stmt)) lets[value->name] = substitute(value->value, lets);
    if (auto* decl = as<Decl>(stmt)) {
      for (Expr& extent : decl->buffer.shape) {
        const Expr bound = upper_bound(substitute(extent, lets), enclosing, ranges);
        if (!bound) {
          throw Error(stmt.span,
                      fmt::format("the size of '{}' has no bound in terms of the kernel's sizes", decl->buffer.name),
                      "declare it outside the loop, with its largest size");
        }
        extent = simplify(maximum(bound, 0), ranges);
      }
    }
    const auto* loop = as<For>(stmt);
    For header;
    if (loop != nullptr) {
      header = loop_over(loop->index, substitute(loop->begin, lets), substitute(loop->end, lets), loop->step, {});
      enclosing.push_back(&header);
    }
    for (Block* inner : blocks_of(stmt)) bound_temporaries(*inner, enclosing, lets, ranges);
    if (loop != nullptr) enclosing.pop_back();
  }
}

}  // namespace

bool has_large_temporary(const Block& block) {
  return any_statement(block, [](const Stmt& stmt) {
    const auto* decl = as<Decl>(stmt);
    return decl != nullptr && decl->buffer.space != Space::shared && !register_count(decl->buffer);
  });
}

Block with_bounded_temporaries(const Block& block, const Ranges& ranges) {
  Block result = block;
  std::vector<const For*> enclosing;
  bound_temporaries(result, enclosing, {}, ranges);
  return result;
}

Block move_to_workspace(const Block& block, const std::function<bool(const Buffer&)>& chosen, const Owner& owner,
                        const Ranges& ranges, Names& names, Block& host) {
  Block result = block;
  for (std::size_t position = 0; position < result.size(); ++position) {
    const auto* decl = as<Decl>(result[position]);
    if (decl == nullptr || !chosen(decl->buffer)) {
      for (Block* inner : blocks_of(result[position])) {
        *inner = move_to_workspace(*inner, chosen, owner, ranges, names, host);
      }
      continue;
    }
    const Buffer old = decl->buffer;
    const auto with = [&](std::vector<Expr> list, const Expr& extra) {
      list.insert(owner.interleaved ? list.end() : list.begin(), extra);
      return list;
    };
    const std::string name = names.fresh(old.name);
    host.push_back(declare(name, old.type, with(old.shape, simplify(owner.count, ranges)), Space::global));
    const auto at = result.begin() + static_cast<std::ptrdiff_t>(position--);
    const Block rest = map_accesses(Block(at + 1, result.end()), old.name, [&](const Expr& access) {
      return Expr({.op = access->op, .type = old.type, .args = with(access->args, owner.id), .name = name});
    });
    result.erase(at, result.end());
    append(result, rest);
  }
  return result;
}

}  // namespace warploom
