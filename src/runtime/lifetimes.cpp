#include "runtime/lifetimes.h"

#include "ir/traverse.h"

namespace warploom {
namespace {

void collect_names(const Stmt& stmt, std::set<std::string>& names) {
  visit_expressions(stmt, [&](const Expr& node) { names.insert(node->name); });
}

}  // namespace

std::vector<ScratchUse> scratch_uses(const Block& block) {
  std::vector<ScratchUse> uses(block.size());
  std::map<std::string, const Buffer*> buffers;  // By their own names, and by their maps'.
  std::map<std::string, std::size_t> last_use;
  for (std::size_t at = 0; at < block.size(); ++at) {
    if (const auto* decl = as<Decl>(block[at])) {
      if (decl->buffer.space != Space::faults) buffers[decl->buffer.name] = &decl->buffer;
      continue;
    }
    if (buffers.empty()) continue;
    std::set<std::string> names;
    collect_names(block[at], names);
    for (const std::string& name : names) {
      const auto found = buffers.find(name);
      if (found == buffers.end()) continue;
      if (last_use.insert_or_assign(found->second->name, at).second) uses[at].begins.push_back(found->second);
    }
    if (const auto* map = as<TensorMap>(block[at]); map != nullptr && buffers.contains(map->base->name)) {
      buffers[map->name] = buffers.at(map->base->name);
    }
  }
  for (const auto& [name, at] : last_use) uses[at].ends.push_back(buffers.at(name));
  return uses;
}

}  // namespace warploom
