#include <algorithm>

#include "analysis/passes.h"
#include "ir/print.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// The text of a nest that makes `temporary`, without any name that it chose.
std::string recipe_of(Stmt nest, Buffer temporary) {
  rename_buffer(nest, temporary.name, "?");
  temporary.name = "?";
  return print(Block{{Decl{temporary}}}) + print(with_numbered_names({std::move(nest)}));
}

}  // namespace

Kernel share_repeated_nests(Kernel kernel) {
  Block& block = kernel.body;
  const Writers writers(block);
  std::map<std::string, Buffer> temporaries;
  std::map<std::string, std::pair<std::size_t, std::string>> made;  // By recipe: where, and into what.
  std::vector<bool> repeats(block.size());
  for (std::size_t at = 0; at < block.size(); ++at) {
    if (const auto* decl = as<Decl>(block[at])) temporaries[decl->buffer.name] = decl->buffer;
    if (as<For>(block[at]) == nullptr || has_binding(block[at])) continue;
    Effects effects = effects_of(block[at]);
    for (const std::string& own : definitions_in(block[at])) effects.writes.erase(own);
    const auto own = effects.writes.size() == 1 ? temporaries.find(*effects.writes.begin()) : temporaries.end();
    if (own == temporaries.end() || effects.reads.contains(own->first) || !overwrites(block[at], own->second)) continue;
    const Expr whole = load(own->first, Type::none);
    if (writers.change(whole, 0, at) || writers.change(whole, at + 1, block.size())) continue;
    const auto [first, is_new] = made.try_emplace(recipe_of(block[at], own->second), at, own->first);
    const auto has_changed = [&](const std::string& name) {
      return writers.change(load(name, Type::none), first->second.first, at);
    };
    if (is_new || std::ranges::any_of(effects.reads, has_changed)) continue;
    repeats[at] = true;
    for (std::size_t later = at + 1; later < block.size(); ++later) {
      rename_buffer(block[later], own->first, first->second.second);
    }
  }
  Block kept;
  for (std::size_t at = 0; at < block.size(); ++at) {
    if (!repeats[at]) kept.push_back(std::move(block[at]));
  }
  block = std::move(kept);
  return kernel;
}

}  // namespace warploom
