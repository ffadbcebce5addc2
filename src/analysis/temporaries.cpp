#include <algorithm>
#include <utility>

#include "analysis/passes.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// An array that several loops of one iteration share becomes private only if it fits a thread's registers.
constexpr std::int64_t largest_private_array = 16;

using Buffers = std::map<std::string, Buffer>;

std::set<std::string> loaded_in(const Stmt& stmt) {
  std::set<std::string> names;
  const auto add = [&](const Stmt& each) {
    visit_loads(each, [&](const Expr& element) { names.insert(element->name); });
  };
  add(stmt);
  for (const Block* inner : blocks_of(stmt)) visit(*inner, add);
  return names;
}

/// Finds the buffers from which statements may read a value that was there before them.
class Exposure {
 public:
  explicit Exposure(const Buffers& buffers) : buffers_(buffers) {}

  void add(const Stmt& stmt) {
    const auto read = [&](const Expr& element) {
      const std::vector<Expr>& known = stored_[element->name];
      if (std::ranges::none_of(known, [&](const Expr& each) { return !each || each == element; })) {
        exposed_.insert(element->name);
      }
    };
    visit_loads(stmt, read);
    if (const auto* store = as<Store>(stmt); store != nullptr && store->combine) read(store->target);
    for (const Block* inner : blocks_of(stmt)) add(*inner);
  }

  [[nodiscard]] const std::set<std::string>& exposed() const { return exposed_; }

 private:
  void add(const Block& block) {
    std::vector<std::string> added;
    const auto remember = [&](const std::string& buffer, const Expr& element) {
      stored_[buffer].push_back(element);
      added.push_back(buffer);
    };
    for (const Stmt& stmt : block) {
      add(stmt);
      if (const auto* store = as<Store>(stmt)) {
        if (std::ranges::none_of(store->target->args, has_load)) remember(store->target->name, store->target);
      } else if (as<For>(stmt) != nullptr) {
        for (const std::string& buffer : effects_of(stmt).writes) {
          if (overwrites(stmt, buffers_.at(buffer))) remember(buffer, {});
        }
      }
    }
    for (const std::string& buffer : added) stored_[buffer].pop_back();
  }

  const Buffers& buffers_;
  std::map<std::string, std::vector<Expr>> stored_;  ///< An absent element stands for all of them.
  std::set<std::string> exposed_;
};

std::set<std::string> exposed_in(const Stmt& stmt, const Buffers& buffers) {
  Exposure exposure(buffers);
  exposure.add(stmt);
  return exposure.exposed();
}

std::set<std::string> temporaries_of(const Block& block) {
  std::set<std::string> names;
  for (const Stmt& stmt : block) {
    const auto* decl = as<Decl>(stmt);
    if (decl != nullptr && decl->buffer.space <= Space::registers) names.insert(decl->buffer.name);
  }
  return names;
}

/// Calls `action` on each statement, last first, with the buffers whose contents nothing after it reads.
void walk_backward(Block& block, const Buffers& buffers,
                   const std::function<void(Block& stmt, const std::set<std::string>& dead)>& action) {
  std::set<std::string> dead = temporaries_of(block);
  Block result;
  for (auto each = block.rbegin(); each != block.rend(); ++each) {
    Block one;
    one.push_back(std::move(*each));
    action(one, dead);
    for (Stmt& stmt : one) {
      for (const std::string& buffer : effects_of(stmt).writes) {
        if (overwrites(stmt, buffers.at(buffer))) dead.insert(buffer);
      }
      for (const std::string& buffer : exposed_in(stmt, buffers)) dead.erase(buffer);
      result.push_back(std::move(stmt));
    }
  }
  std::ranges::reverse(result);
  block = std::move(result);
}

void drop_dead_stores(Block& one, const std::set<std::string>& dead) {
  std::set<std::string> unread = effects_of(one).writes;
  std::erase_if(unread, [&](const std::string& buffer) { return !dead.contains(buffer); });
  if (unread.empty() || has_binding(one.front())) return;
  for (const std::string& buffer : loaded_in(one.front())) unread.erase(buffer);
  if (unread.empty()) return;
  one = rewrite(one, [&](Stmt stmt) {
    const auto* store = as<Store>(stmt);
    const std::vector<Block*> inner = blocks_of(stmt);
    const bool emptied = !inner.empty() && std::ranges::all_of(inner, [](const Block* each) { return each->empty(); });
    Block kept;
    if (store != nullptr ? !unread.contains(store->target->name) : !emptied) kept.push_back(std::move(stmt));
    return kept;
  });
}

/// For each buffer and axis, the subscript that every access in the statements has there, or an absent one.
using Subscripts = std::map<std::string, std::vector<Expr>>;

void add_subscripts(const Stmt& stmt, Subscripts& common) {
  visit_expressions(stmt, [&](const Expr& node) {
    if (node->op != Op::load) return;
    std::vector<Expr>& axes = common.try_emplace(node->name, node->args).first->second;
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      if (axes[axis] != node->args[axis]) axes[axis] = {};
    }
  });
}

/// Whether few elements are left of `buffer` once it has followed its accesses as far into `stmt` as it can.
bool ends_small(const Buffer& buffer, std::vector<Expr> axes, const Stmt& stmt) {
  std::vector<Expr> shape = buffer.shape;
  for (const For* loop = as<For>(stmt); loop != nullptr;) {
    if (std::ranges::find(axes, loop->index) == axes.end()) break;
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      if (axes[axis] == loop->index) shape[axis] = 1;
    }
    const auto uses = [&](const Stmt& inner) { return names_in(inner).contains(buffer.name); };
    if (std::ranges::all_of(shape, [](const Expr& extent) { return as_integer(extent) == 1; })) return true;
    if (std::ranges::count_if(loop->body, uses) != 1) break;
    loop = as<For>(*std::ranges::find_if(loop->body, uses));
  }
  std::int64_t elements = 1;
  for (const Expr& extent : shape) {
    elements *=
        std::clamp<std::int64_t>(as_integer(extent).value_or(largest_private_array + 1), 0, largest_private_array + 1);
    if (elements > largest_private_array) return false;
  }
  return true;
}

class Shrinker {
 public:
  explicit Shrinker(const Kernel& kernel) : buffers_(buffers_of(kernel)), names_(kernel) {}

  void drop_stores(Block& block) const { walk_backward(block, buffers_, drop_dead_stores); }

  void sink_declarations(Block& block) {
    const std::set<std::string> own = temporaries_of(block);
    if (own.empty()) return;
    drop_fixed_axes(block, own);
    std::map<std::string, int> users;
    for (const Stmt& stmt : block) {
      for (const std::string& name : names_in(stmt)) ++users[name];
    }
    walk_backward(block, buffers_, [&](Block& one, const std::set<std::string>& dead) {
      if (as<For>(one.front()) != nullptr && !has_binding(one.front())) privatise(one.front(), own, dead, users);
    });
    declare_at_first_use(block);
  }

 private:
  void drop_fixed_axes(Block& block, const std::set<std::string>& own) {
    Subscripts fixed;
    std::set<std::string> inner;
    for (const Stmt& stmt : block) {
      add_subscripts(stmt, fixed);
      inner.merge(definitions_in(stmt));
    }
    std::erase_if(fixed,
                  [&](auto& entry) { return !own.contains(entry.first) || !buffers_.at(entry.first).strides.empty(); });
    for (auto& [name, axes] : fixed) {
      std::ranges::replace_if(
          axes, [&](const Expr& each) { return has_load(each) || mentions_any(each, inner); }, Expr());
    }
    const auto without_fixed = [&](const std::string& name, const std::vector<Expr>& all) {
      const auto found = fixed.find(name);
      std::vector<Expr> kept;
      for (std::size_t axis = 0; axis < all.size(); ++axis) {
        if (found == fixed.end() || !found->second[axis]) kept.push_back(all[axis]);
      }
      return kept;
    };
    for (Stmt& stmt : block) {
      if (auto* decl = as<Decl>(stmt)) {
        decl->buffer.shape = without_fixed(decl->buffer.name, decl->buffer.shape);
        buffers_[decl->buffer.name] = decl->buffer;
      }
      rewrite_expressions(stmt, [&](const Expr& node) {
        return node->op == Op::load && fixed.contains(node->name)
                   ? with_args(node, without_fixed(node->name, node->args))
                   : node;
      });
    }
  }

  /// Gives the loop its own copy of each temporary that carries nothing into it, out of it or around it.
  void privatise(Stmt& stmt, const std::set<std::string>& own, const std::set<std::string>& dead,
                 std::map<std::string, int>& users) {
    For& loop = *as<For>(stmt);
    const std::set<std::string> exposed = exposed_in(stmt, buffers_);
    Subscripts common;
    add_subscripts(stmt, common);
    Block declarations;
    for (const auto& [name, axes] : common) {
      if (!own.contains(name) || !dead.contains(name) || bounds_mention(loop, {name})) continue;
      Buffer buffer = buffers_.at(name);
      const bool follows_index = std::ranges::find(axes, loop.index) != axes.end();
      if (exposed.contains(name) && !(follows_index && users[name] == 1)) continue;
      if (follows_index && !ends_small(buffer, axes, stmt)) continue;
      if (--users[name] > 0) {
        buffer.name = names_.fresh(name);
        rename_buffer(stmt, name, buffer.name);
      }
      buffer.space = Space::registers;
      buffers_[buffer.name] = buffer;
      moved_.insert(buffer.name);
      declarations.push_back({Decl{buffer}, stmt.span});
    }
    loop.body.insert(loop.body.begin(), declarations.begin(), declarations.end());
  }

  /// Drops those that have moved or have no use.
  void declare_at_first_use(Block& block) {
    std::map<std::string, Stmt> pending;
    Block result;
    for (Stmt& stmt : block) {
      if (const auto* decl = as<Decl>(stmt); decl != nullptr && decl->buffer.space <= Space::registers) {
        if (!moved_.contains(decl->buffer.name)) pending.emplace(decl->buffer.name, stmt);
        continue;
      }
      for (const std::string& name : names_in(stmt)) {
        if (auto declaration = pending.extract(name)) result.push_back(std::move(declaration.mapped()));
      }
      result.push_back(std::move(stmt));
    }
    block = std::move(result);
    moved_.clear();
  }

  Buffers buffers_;
  Names names_;
  std::set<std::string> moved_;
};

}  // namespace

Kernel shrink_temporaries(Kernel kernel) {
  Shrinker shrinker(kernel);
  innermost_first(kernel.body, {}, [&](Block& block, const Site&) { shrinker.drop_stores(block); });
  outermost_first(kernel.body, {}, [&](Block& block, const Site&) {
    shrinker.drop_stores(block);
    shrinker.sink_declarations(block);
  });
  return kernel;
}

}  // namespace warploom
