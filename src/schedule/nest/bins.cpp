#include "schedule/nest/bins.h"

#include <fmt/format.h>

#include <string_view>

#include "schedule/nest/reductions.h"

namespace warploom {

std::map<std::string, Op> scattered_into(const Block& folded, const Facts& facts) {
  constexpr std::string_view prefix = "atomic_";
  std::map<std::string, Op> updated;
  std::set<std::string> otherwise_used;
  visit_expressions(folded, [&](const Expr& node) {
    if (node->op == Op::load) otherwise_used.insert(node->name);
    if (node->op != Op::call || !node->name.starts_with(prefix)) return;
    const Expr& element = node->args[0];
    const Op op = op_named(node->name.substr(prefix.size())).value();
    const bool is_vector = element->args.size() == 1 && facts.buffers.contains(element->name);
    if (updated.try_emplace(element->name, op).first->second != op || !is_vector) otherwise_used.insert(element->name);
  });
  std::erase_if(updated, [&](const auto& entry) { return otherwise_used.contains(entry.first); });
  return updated;
}

void keep_bins_in_shared(Draft& draft) {
  if (draft.schedule.bins.empty()) return;
  Block& body = draft.launch.body;
  const std::map<std::string, Op> updated = scattered_into(body, draft.facts);
  Block before;
  Block after = {effect("sync_block")};
  for (const auto& [name, room] : draft.schedule.bins) {
    const Buffer& result = draft.facts.buffers.at(name);
    const Op op = updated.at(name);
    const Expr index = draft.fresh("bin");
    const Expr bin = load(draft.names.fresh(name + "_bins"), result.type, {index});
    const Expr identity = identity_of(op, result.type);
    draft.host.push_back({Check{less_equal(result.shape[0], room),
                                fmt::format("this kernel was compiled for up to {} elements of {}", room, name)}});
    body = map_accesses(body, name, [&](const Expr& element) { return address(bin->name, bin->type, element->args); });
    before.push_back(declare(bin->name, bin->type, {room}, Space::shared));
    as<Decl>(before.back())->buffer.alignment = bytes_of(bin->type);
    before.push_back(across(Level::block_x, index, result.shape[0], {assign(bin, identity)}));
    const Stmt add = atomic_update(op, load(name, result.type, {index}), bin);
    after.push_back(
        across(Level::block_x, index, result.shape[0], guarded(binary(Op::not_equal, bin, identity), {add})));
  }
  before.push_back(effect("sync_block"));
  body.insert(body.begin(), before.begin(), before.end());
  append(body, std::move(after));
}

}  // namespace warploom
