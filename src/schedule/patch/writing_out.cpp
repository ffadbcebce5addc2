#include "schedule/patch/writing_out.h"

#include <algorithm>

#include "ir/evaluate.h"

namespace warploom {
namespace {

using PrivateArrays = std::map<std::string, Buffer>;

constexpr std::int64_t beyond_any_budget = 1 << 20;

/// The values of the loop's index, if `known` decides its bounds and they are few enough to list.
std::optional<std::vector<std::int64_t>> index_values(const For& loop, const Integers& known) {
  const auto begin = evaluate(loop.begin, known);
  const auto end = evaluate(loop.end, known);
  const std::int64_t step = as_integer(loop.step).value_or(0);
  const auto is_modest = [](std::int64_t value) { return std::abs(value) < beyond_any_budget; };
  if (!begin || !end || step == 0 || !is_modest(*begin) || !is_modest(*end) || !is_modest(step)) return std::nullopt;
  std::vector<std::int64_t> values;
  for (std::int64_t value = *begin; step > 0 ? value < *end : value > *end; value += step) values.push_back(value);
  return values;
}

/// `stays` says which loops are not written out. `known` holds the indices of the others around the block.
std::int64_t count_statements(const Block& block, Integers& known, const std::function<bool(const For&)>& stays) {
  std::int64_t count = 0;
  for (const Stmt& stmt : block) {
    const auto* loop = as<For>(stmt);
    if (loop == nullptr || stays(*loop)) {
      count += as<Decl>(stmt) == nullptr ? 1 : 0;
      for (const Block* inner : blocks_of(stmt)) count += count_statements(*inner, known, stays);
      continue;
    }
    const auto values = index_values(*loop, known);
    if (!values) return beyond_any_budget;
    const std::string& index = loop->index->name;
    const bool varies = any_loop(loop->body, [&](const For& inner) { return bounds_mention(inner, {index}); });
    std::int64_t each = varies ? 0 : count_statements(loop->body, known, stays);
    for (auto value = values->begin(); value != values->end() && count < beyond_any_budget; ++value) {
      known[index] = *value;
      if (varies) each = count_statements(loop->body, known, stays);
      count += each;
    }
    known.erase(index);
  }
  return std::min(count, beyond_any_budget);
}

Block write_loops_out(const Block& block, const PrivateArrays& arrays, std::int64_t budget, Names& names) {
  Block result;
  for (Stmt stmt : block) {
    const auto* loop = as<For>(stmt);
    Integers known;
    if (loop == nullptr || (!must_be_written_out(*loop, arrays) &&
                            count_statements({stmt}, known, [](const For&) { return false; }) > budget)) {
      for (Block* inner : blocks_of(stmt)) *inner = write_loops_out(*inner, arrays, budget, names);
      result.push_back(std::move(stmt));
      continue;
    }
    const std::vector<std::int64_t> values = index_values(*loop, {}).value();
    for (const std::int64_t value : values) {
      const Block trip = with_fresh_names(substitute(loop->body, {{loop->index->name, value}}), names);
      PrivateArrays inside = private_arrays(trip);
      inside.insert(arrays.begin(), arrays.end());
      append(result, write_loops_out(trip, inside, budget, names));
    }
  }
  return result;
}

/// Takes a statement from each copy in turn. The copies share their loops.
Block interleaved(const std::vector<const Block*>& copies) {
  Block result;
  for (std::size_t position = 0; position < copies[0]->size(); ++position) {
    Stmt first = (*copies[0])[position];
    auto* loop = as<For>(first);
    std::vector<const Block*> bodies;
    for (const Block* copy : copies) {
      if (loop == nullptr) result.push_back((*copy)[position]);
      if (loop != nullptr) bodies.push_back(&as<For>((*copy)[position])->body);
    }
    if (loop == nullptr) continue;
    loop->body = interleaved(bodies);
    result.push_back(std::move(first));
  }
  return result;
}

}  // namespace

std::map<std::string, Buffer> private_arrays(const Block& block) {
  PrivateArrays arrays;
  visit(block, [&](const Stmt& stmt) {
    const auto* decl = as<Decl>(stmt);
    if (decl != nullptr && !decl->buffer.shape.empty()) arrays[decl->buffer.name] = decl->buffer;
  });
  return arrays;
}

bool must_be_written_out(const For& loop, const std::map<std::string, Buffer>& arrays) {
  const std::string& index = loop.index->name;
  return loop.unrolled ||
         any_node(loop.body, [&](const Expr& node) { return arrays.contains(node->name) && mentions(node, index); }) ||
         any_loop(loop.body, [&](const For& inner) {
           return bounds_mention(inner, {index}) && must_be_written_out(inner, arrays);
         });
}

std::optional<std::int64_t> written_size(const Block& block) {
  const PrivateArrays arrays = private_arrays(block);
  std::set<std::string> indices;
  visit(block, [&](const Stmt& stmt) {
    if (const auto* loop = as<For>(stmt)) indices.insert(loop->index->name);
  });
  const auto varies = [&](const Expr& subscript) {
    return contains(subscript, [&](const Expr& node) { return !node->name.empty() && !indices.contains(node->name); });
  };
  if (any_node(block, [&](const Expr& node) {
        return arrays.contains(node->name) && (node->op == Op::address || std::ranges::any_of(node->args, varies));
      })) {
    return std::nullopt;
  }
  Integers known;
  const std::int64_t count =
      count_statements(block, known, [&](const For& loop) { return !must_be_written_out(loop, arrays); });
  return count < beyond_any_budget ? std::optional(count) : std::nullopt;
}

Block write_out(const Block& block, std::int64_t budget, Names& names) {
  return write_loops_out(block, private_arrays(block), budget, names);
}

Block jam_points(const Block& body, const std::vector<Substitution>& points, Names& names) {
  std::vector<Block> copies = {substitute(body, points[0])};
  for (auto point = points.begin() + 1; point != points.end(); ++point) {
    std::map<std::string, std::string> fresh;
    const auto rename = [&](std::string& name) {
      if (!fresh.contains(name)) fresh[name] = names.fresh(name);
      name = fresh.at(name);
    };
    const Block copy = rewrite(substitute(body, *point), [&](Stmt stmt) -> Block {
      if (auto* decl = as<Decl>(stmt)) rename(decl->buffer.name);
      if (auto* value = as<Let>(stmt)) rename(value->name);
      return {std::move(stmt)};
    });
    copies.push_back(map_expressions(copy, [&](const Expr& expr) { return renamed(expr, fresh); }));
  }
  std::vector<const Block*> all;
  for (const Block& copy : copies) all.push_back(&copy);
  return interleaved(all);
}

}  // namespace warploom
