#include "schedule/restructure/isolate.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/graph/cuts.h"
#include "analysis/graph/lone_product.h"
#include "analysis/passes.h"
#include "common/facts.h"
#include "ir/print.h"
#include "schedule/cpu/costs.h"
#include "schedule/plan/apart.h"
#include "schedule/plan/checks.h"
#include "schedule/regions.h"
#include "schedule/settings.h"

namespace warploom {
namespace {

/// Whether each factor of some term has a map's index that the other lacks, outside any window.
bool has_matrix_term(const Stmt& nest) {
  std::vector<const For*> maps;
  const Block whole = {nest};
  visit(whole, [&](const Stmt& stmt) {
    if (as<For>(stmt) != nullptr && as<For>(stmt)->kind == LoopKind::map) maps.push_back(as<For>(stmt));
  });
  const auto has_own_index = [&](const Expr& factor, const Expr& other) {
    return std::ranges::any_of(maps, [&](const For* map) {
      const auto runs_along = [&](const Expr& node) {
        return node->op == Op::load && std::ranges::count(node->args, map->index) > 0;
      };
      return contains(factor, runs_along) && !mentions(other, map->index->name);
    });
  };
  return any_statement(whole, [&](const Stmt& stmt) {
    const auto* sum = as<Store>(stmt);
    if (sum == nullptr || sum->combine != Op::add) return false;
    const Expr& term = sum->value->op == Op::select ? sum->value->args[1] : sum->value;
    return term->op == Op::mul && has_own_index(term->args[0], term->args[1]) &&
           has_own_index(term->args[1], term->args[0]);
  });
}

/// A block in three parts: before a stretch, the stretch, and after it.
using Thirds = std::array<Block, 3>;

Block slice(const Block& block, std::size_t first, std::size_t end) {
  return {block.begin() + static_cast<std::ptrdiff_t>(first), block.begin() + static_cast<std::ptrdiff_t>(end)};
}

class Isolator {
 public:
  Isolator(const StretchFinder& find, Restructuring& context) : find_(find), context_(context) {}

  std::optional<Thirds> search(const Block& block) {
    for (std::size_t position = 0; position < block.size(); ++position) {
      const Stmt& stmt = block[position];
      const auto* loop = as<For>(stmt);
      if (loop == nullptr || has_binding(stmt)) continue;
      if (const auto stretch = find_(block, position, maps_)) {
        Thirds parts = {slice(block, 0, stretch->first), slice(block, stretch->first, stretch->end),
                        slice(block, stretch->end, block.size())};
        if (maps_.empty()) make_nest(parts, stmt.span);
        return parts;
      }
      if (!may_part(*loop)) continue;
      maps_.push_back(loop);
      auto inner = search(loop->body);
      maps_.pop_back();
      if (!inner) continue;
      Thirds parts = {slice(block, 0, position), {}, {}};
      append(parts[0], lift_shared(*inner, loop));
      for (std::size_t part = 0; part < 3; ++part) {
        if (!inner->at(part).empty()) append(parts.at(part), wrap({loop}, std::move(inner->at(part)), stmt.span));
      }
      append(parts[2], slice(block, position + 1, block.size()));
      return parts;
    }
    return std::nullopt;
  }

 private:
  bool may_part(const For& loop) const {
    const auto is_uneven = [&](const Stmt& stmt) {
      const auto is_known = [&](const Expr& extent) { return context_.value_of(extent).has_value(); };
      return as<Check>(stmt) != nullptr ||
             (as<Decl>(stmt) && !std::ranges::all_of(as<Decl>(stmt)->buffer.shape, is_known));
    };
    return loop.kind == LoopKind::map && context_.is_counted(loop) && !any_statement(loop.body, is_uneven);
  }

  void make_nest(Thirds& parts, const SourceSpan& span) {
    const For* loop = only_loop(parts[1]);
    if (loop != nullptr && loop->kind == LoopKind::map) return;
    Thirds inner = {Block(), std::move(parts[1]), std::move(parts[2])};
    append(parts[0], lift_shared(inner, nullptr));
    parts[1] = {as_own_nest({}, std::move(inner[1]), span, context_.names)};
    parts[2] = std::move(inner[2]);
  }

  /// Takes out of the parts what one defines and a later one uses, and returns its declarations.
  Block lift_shared(Thirds& parts, const For* map) {
    Block lifted;
    for (std::size_t part = 0; part < 2; ++part) {
      Block& block = parts.at(part);
      for (std::size_t position = block.size(); position-- > 0;) {
        const auto at = block.begin() + static_cast<std::ptrdiff_t>(position);
        const std::string name = as<For>(*at) == nullptr ? name_defined_by(*at) : "";
        const auto uses_it = [&](const Block& later) { return mentions(later, name); };
        if (name.empty() || std::none_of(parts.begin() + part + 1, parts.end(), uses_it)) continue;
        const auto* value = as<Let>(*at);
        if (value != nullptr && !reads_memory(value->value) && cost_of(value->value) <= cheap_to_repeat) {
          const Substitution inlined = {{name, value->value}};
          for (std::size_t later = part + 1; later < 3; ++later) parts.at(later) = substitute(parts.at(later), inlined);
        } else if (value == nullptr && part == 0 && !mentions(block, name)) {
          parts[1].insert(parts[1].begin(), *at);
          block.erase(at);
        } else {
          lifted.push_back(lift(parts, block, position, map));
        }
      }
    }
    return lifted;
  }

  /// Gives the let or buffer that `block[position]` defines an element for each iteration of the map.
  Stmt lift(Thirds& parts, Block& block, std::size_t position, const For* map) {
    const Stmt definition = block[position];
    const std::string name = name_defined_by(definition);
    const auto* value = as<Let>(definition);
    Buffer buffer = value != nullptr ? Buffer{.type = value->value->type} : as<Decl>(definition)->buffer;
    buffer = {context_.names.fresh(name), buffer.type, buffer.shape, Space::global};
    std::vector<Expr> own;
    if (map != nullptr) {
      own.push_back(binary(Op::floor_div, map->index - map->begin, map->step));
      buffer.shape.insert(buffer.shape.begin(), trip_count(*map, context_.facts.ranges));
    }
    const auto moved = [&](const Expr& node) {
      if (node->op == Op::call || node->name != name) return node;
      std::vector<Expr> subscripts = own;
      subscripts.insert(subscripts.end(), node->args.begin(), node->args.end());
      return load(buffer.name, buffer.type, subscripts);
    };
    // An earlier loop may have a name of its own that is spelled alike.
    for (Block* each = &block; each != parts.data() + parts.size(); ++each) {
      for (std::size_t at = each == &block ? position : 0; at < each->size(); ++at)
        rewrite_expressions((*each)[at], moved);
    }
    if (value != nullptr) {
      block[position].node = Store{load(buffer.name, buffer.type, own), value->value};
    } else {
      block.erase(block.begin() + static_cast<std::ptrdiff_t>(position));
    }
    return {Decl{buffer}, definition.span};
  }

  const StretchFinder& find_;
  Restructuring& context_;
  std::vector<const For*> maps_;
};

}  // namespace

void learn_workspace(const Block& host, Facts& facts) {
  for (const Stmt& stmt : host) {
    const auto* decl = as<Decl>(stmt);
    if (decl == nullptr || decl->buffer.space != Space::global) continue;
    Buffer& buffer = facts.buffers[decl->buffer.name] = decl->buffer;
    buffer.alignment = alignment_of(buffer, facts.ranges);
    buffer.strides = strides_of(buffer);
  }
}

std::string Restructuring::add_workspace(const std::string& stem, Type type, const std::vector<Expr>& shape,
                                         Block& host) {
  std::string name = names.fresh(stem);
  std::vector<Expr> extents;
  for (const Expr& extent : shape) extents.push_back(simplify(cast(Type::i64, extent), facts.ranges));
  host.push_back(declare(name, type, extents, Space::global));
  learn_workspace({host.back()}, facts);
  return name;
}

bool Restructuring::is_counted(const For& loop) const {
  return value_of(loop.begin) && value_of(loop.end) && as_integer(loop.step);
}

double Restructuring::iterations_of(const std::vector<const For*>& loops) const {
  double iterations = 1;
  for (const For* loop : loops) iterations *= static_cast<double>(estimate(trip_count(*loop, facts.ranges), values));
  return iterations;
}

int Restructuring::cpu_threads() const {
  return integer_setting(settings, "threads", 1, most_cpu_threads).value_or(facts.target->multiprocessors);
}

bool Restructuring::is_worth_cpu_threads(double work) const {
  return Team{cpu_threads(), settings.contains("threads")}.is_worth(work);
}

Expr Restructuring::as_in_this_call(const std::set<std::string>& sizes) const {
  Expr condition = boolean(true);
  for (const std::string& size : sizes) condition = both(condition, equal(variable(size), values.at(size)));
  return condition;
}

Facts Restructuring::assuming(const Expr& condition) const {
  Facts narrowed = facts;
  assume_of_sizes(condition, narrowed);
  return narrowed;
}

Block for_these_sizes(const Expr& condition, Block special, Block general, const Restructuring& context) {
  if (as_integer(simplify(condition, context.facts.ranges)) == 1) return special;
  const SourceSpan span = general.back().span;
  return {{If{condition, simplify(special, context.assuming(condition).ranges), std::move(general)}, span}};
}

bool multiplies_matrices(const Stmt& stmt) { return may_hold_product(stmt) && has_matrix_term(stmt); }

bool is_near_product(const Stmt& stmt, const Block& host) {
  const Effects own = effects_of(stmt);
  const bool multiplies = multiplies_matrices(stmt);
  return std::ranges::any_of(host, [&](const Stmt& other) {
    const Effects effects = effects_of(other);
    // A product that another feeds may be part of a plan, whatever each would be alone.
    if (multiplies && &other != &stmt && meet(own.reads, effects.writes) && may_hold_product(other)) return true;
    const bool is_near = conflict(own, effects);
    return is_near && as<For>(other) != nullptr && is_matrix_product(other);
  });
}

Restructuring with_temporaries_of(const std::vector<const For*>& maps, Restructuring context) {
  for (const For* map : maps) {
    for (const Stmt& stmt : map->body) {
      if (const auto* decl = as<Decl>(stmt)) context.facts.buffers[decl->buffer.name] = decl->buffer;
    }
  }
  return context;
}

bool has_steps(const Block& block) {
  return any_loop(block, [](const For& loop) { return !is_parallel(loop); });
}

bool is_graph_of_products(const Stmt& nest, const Facts& facts) {
  const std::optional<Graph> graph = lift(without_reports({nest}), facts.buffers, facts.ranges);
  return graph && std::ranges::any_of(graph->nodes, [](const auto& entry) { return is_product(entry.second); });
}

Stmt map_over(const Expr& index, const Expr& extent, Block body) {
  return across(Level::none, index, extent, std::move(body));
}

Stmt require_of_sizes(const Expr& condition) {
  return {Check{condition, fmt::format("this kernel was compiled for {}", print(condition))}};
}

Stmt as_own_nest(const std::vector<const For*>& maps, Block body, const SourceSpan& span, Names& names) {
  if (!maps.empty()) return wrap(maps, std::move(body), span).front();
  return {map_over(variable(names.fresh("once")), 1, std::move(body)).node, span};
}

Block change_isolated(Block host, const StretchFinder& find, const std::function<Block(const Stmt& nest)>& change,
                      Restructuring& context) {
  Block result;
  while (auto parts = Isolator(find, context).search(host)) {
    auto& [before, nest, after] = *parts;
    learn_workspace(before, context.facts);
    append(result, std::move(before));
    for (Stmt& stmt : change(nest.front())) {
      if (stmt.span.line == 0) stmt.span = nest.front().span;
      result.push_back(std::move(stmt));
    }
    host = std::move(after);
  }
  append(result, std::move(host));
  return result;
}

}  // namespace warploom
