#include <algorithm>
#include <bit>

#include "schedule/restructure/passes.h"
#include "schedule/sort/sort.h"

namespace warploom {
namespace {

constexpr std::int64_t longest_register_sort = 32;
/// For each multiprocessor. With fewer sorts, threads that share one are faster.
constexpr double sorts_that_fill = 128;

Block sort_by_network(const Sort& sort, const KeyBits& key, Names& names) {
  const std::int64_t count = sort.extent->integer;
  const auto index_bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count - 1)));
  const Type type = key.width + index_bits < 32 ? Type::i32 : Type::i64;
  Block result;
  std::vector<Expr> entries;
  for (std::int64_t index = 0; index < count; ++index) {
    const KeyBits own = {substitute(key.bits, {{sort.index->name, index}}), key.width};
    entries.push_back(variable(names.fresh("entry"), type));
    result.push_back(let(entries.back(), entry_of(own, index, index_bits, type)));
  }
  sort_entries(entries, result, names);
  for (std::int64_t place = 0; place < count; ++place) {
    const Expr index = binary(Op::bit_and, entries[static_cast<std::size_t>(place)], (1 << index_bits) - 1);
    result.push_back(
        assign(sort.target_at(constant(Type::i64, place)), substitute(sort.value, {{sort.index->name, index}})));
  }
  return result;
}

/// If the body's only use of a sort's order is its own, sorts in registers. Returns the order's name.
std::optional<std::string> sort_in_place(Block& body, const Block& host, const Stmt& nest, Restructuring& context) {
  const auto loop = std::ranges::find_if(body, [](const Stmt& stmt) { return match_sort(stmt).has_value(); });
  if (loop == body.end()) return std::nullopt;
  Sort sort = *match_sort(*loop);
  std::string order = sort.target->name;
  const auto decl = std::ranges::find(host, order, name_defined_by);
  const auto uses = [&](const Stmt& other) { return &other != &nest && mentions(Block{other}, order); };
  const bool is_private = definitions_in(body).contains(order);
  const bool is_own_workspace = decl != host.end() && as<Decl>(*decl) != nullptr && std::ranges::none_of(host, uses);
  const auto is_elsewhere = [&](const Expr& node) {
    return node->name == order && sort.target_at(node->args[sort.axis]) != node;
  };
  const KeyBits key = key_bits(sort.key, context.facts.ranges);
  const std::int64_t count = as_integer(sort.extent).value_or(0);
  if (count < 2 || count > longest_register_sort || sort.limit != sort.extent || key.width > 32 ||
      (!is_private && !is_own_workspace) || any_node(body, is_elsewhere) ||
      (is_float(sort.key->type) && !is_gpu(*context.facts.target))) {
    return std::nullopt;
  }
  const Block network = sort_by_network(sort, key, context.names);
  body.insert(body.erase(loop), network.begin(), network.end());
  if (!is_private) {
    body =
        map_accesses(body, order, [&](const Expr& element) { return with_args(element, {element->args[sort.axis]}); });
    body.insert(body.begin(), declare(order, sort.target->type, {sort.extent}));
  }
  body = simplify(body, context.facts.ranges);
  return order;
}

}  // namespace

Block sort_in_registers(Block host, Restructuring& context) {
  std::set<std::string> gone;
  for (Stmt& nest : host) {
    const std::vector<const For*> maps = perfect_nest(nest);
    const auto is_map = [](const For* loop) { return loop->kind == LoopKind::map; };
    if (maps.empty() || !std::ranges::all_of(maps, is_map) || has_binding(nest) ||
        (context.iterations_of(maps) < sorts_that_fill * context.facts.target->multiprocessors &&
         !context.settings.contains("patch"))) {
      continue;
    }
    Block body = maps.back()->body;
    const auto order = sort_in_place(body, host, nest, context);
    if (!order) continue;
    gone.insert(*order);
    context.facts.buffers.erase(*order);
    nest = wrap(maps, std::move(body), nest.span).front();
  }
  std::erase_if(host, [&](const Stmt& stmt) { return as<Decl>(stmt) && gone.contains(name_defined_by(stmt)); });
  return host;
}

}  // namespace warploom
