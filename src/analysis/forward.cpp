#include <algorithm>

#include "analysis/passes.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// Forwards within one block. A value that is worth keeping gets a let just before its store.
class Forwarder {
 public:
  Forwarder(Block& block, bool may_add_lets, Names& names)
      : block_(block), may_add_lets_(may_add_lets), names_(names) {}

  void run() {
    for (std::size_t position = 0; position < block_.size(); ++position) {
      if (as<Store>(block_[position]) != nullptr) {
        run_store(position);
      } else {
        run_other(block_[position]);
      }
    }
    Block result;
    for (std::size_t position = 0; position < block_.size(); ++position) {
      if (const auto let = lets_.find(position); let != lets_.end())
        result.push_back({let->second, block_[position].span});
      if (!dead_.contains(position)) result.push_back(std::move(block_[position]));
    }
    block_ = std::move(result);
  }

 private:
  /// The last store to a buffer.
  struct Last {
    std::size_t position = 0;
    bool read = false;
  };

  Expr forwarded(const Expr& node) {
    const auto found = node->op == Op::load ? last_.find(node->name) : last_.end();
    if (found == last_.end()) return node;
    Store& store = *as<Store>(block_[found->second.position]);
    const bool is_free = !has_load(store.value) && cost_of(store.value) == 0;
    if (store.target != node || !(is_free || may_add_lets_)) {
      found->second.read = true;
      return node;
    }
    if (!is_free) {
      const std::string name = names_.fresh(node->name + "#");
      lets_[found->second.position] = {name, store.value};
      store.value = variable(name, node->type);
    }
    return store.value;
  }

  Expr forward_in(const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) {
      const bool widens_constant = node->op == Op::cast && is_float(node->type) && unwidened(node)->op == Op::constant;
      return widens_constant ? real_constant(node->type, unwidened(node)->real) : forwarded(node);
    });
  }

  void run_store(std::size_t position) {
    Store& store = *as<Store>(block_[position]);
    std::vector<Expr> subscripts;
    for (const Expr& subscript : store.target->args) subscripts.push_back(forward_in(subscript));
    store.target = with_args(store.target, subscripts);
    store.value = forward_in(store.value);
    if (const Expr old = store.combine ? forwarded(store.target) : store.target; old != store.target) {
      if (old != identity_of(*store.combine, old->type)) store.value = binary(*store.combine, old, store.value);
      store.combine.reset();
    }
    const auto earlier = last_.find(store.target->name);
    if (earlier != last_.end()) {
      const auto [before, read] = earlier->second;
      if (!read && !store.combine && as<Store>(block_[before])->target == store.target) dead_.insert(before);
      last_.erase(earlier);
    }
    if (!store.combine && std::ranges::none_of(subscripts, has_load)) last_[store.target->name] = {position};
  }

  void run_other(Stmt& stmt) {
    if (last_.empty()) return;
    for (const std::string& buffer : effects_of(stmt).writes) last_.erase(buffer);
    rewrite_expressions(stmt, [&](const Expr& node) { return forwarded(node); });
  }

  Block& block_;
  bool may_add_lets_;
  Names& names_;
  std::map<std::string, Last> last_;
  std::map<std::size_t, Let> lets_;
  std::set<std::size_t> dead_;
};

}  // namespace

Kernel forward_stores(Kernel kernel) {
  Names names(kernel);
  outermost_first(kernel.body, {}, [&](Block& block, const Site& site) {
    // The host cannot read device memory, so it gets no lets.
    const bool on_device = site.parallel || (!site.loops.empty() && !has_loop(block));
    Forwarder(block, on_device, names).run();
  });
  return kernel;
}

}  // namespace warploom
