#include <fmt/format.h>

#include "analysis/passes.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// Walks the scopes of a program, asking `choose` for the name of each definition and telling `release` of its end.
struct Renamer {
  std::function<std::string(const std::string& name, bool is_buffer)> choose;
  std::function<void(const std::string& chosen)> release = [](const std::string&) {};
  std::map<std::string, std::string> names;

  void rename(Block& block) {
    std::vector<std::string> defined;
    for (Stmt& stmt : block) {
      for (Expr* expr : expressions_of(stmt)) *expr = renamed(*expr, names);
      if (auto* decl = as<Decl>(stmt)) decl->buffer.name = define(decl->buffer.name, true);
      if (auto* let = as<Let>(stmt)) defined.push_back(let->name = define(let->name, false));
      auto* loop = as<For>(stmt);
      if (loop != nullptr) loop->index = variable(define(loop->index->name, false), loop->index->type);
      for (Block* inner : blocks_of(stmt)) rename(*inner);
      if (loop != nullptr) release(loop->index->name);
    }
    for (const std::string& name : defined) release(name);
  }

  std::string define(const std::string& name, bool is_buffer) { return names[name] = choose(name, is_buffer); }
};

}  // namespace

Kernel make_names_unique(Kernel kernel) {
  Names fresh(kernel);
  std::set<std::string> buffers;
  int count = 0;
  Renamer renamer{[&](const std::string& name, bool is_buffer) {
    if (!is_buffer) return fmt::format("{}#{}", plain_name(name), ++count);
    return buffers.insert(name).second ? name : fresh.fresh(name);
  }};
  renamer.rename(kernel.body);
  return kernel;
}

Block with_numbered_names(Block block) {
  int count = 0;
  Renamer{[&](const std::string&, bool) { return fmt::format("#{}", ++count); }}.rename(block);
  return block;
}

Kernel restore_names(Kernel kernel) {
  std::set<std::string> taken(kernel.sizes.begin(), kernel.sizes.end());
  for (const Parameter& parameter : kernel.parameters) taken.insert(parameter.buffer.name);
  for (const auto& [name, buffer] : buffers_of(kernel)) taken.insert(name);
  std::map<std::string, int> last_suffix;
  const auto choose = [&](const std::string& name, bool is_buffer) {
    if (is_buffer) return name;
    const std::string stem = plain_name(name);
    std::string chosen = stem;
    while (!taken.insert(chosen).second) chosen = fmt::format("{}_{}", stem, ++last_suffix[stem] + 1);
    if (chosen == stem) last_suffix[stem] = 0;
    return chosen;
  };
  Renamer renamer{choose, [&](const std::string& chosen) { taken.erase(chosen); }};
  renamer.rename(kernel.body);
  return kernel;
}

}  // namespace warploom
