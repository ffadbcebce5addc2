#include "frontend/language/hold_wide.h"

#include <algorithm>
#include <span>
#include <utility>

#include "frontend/language/intervals.h"
#include "frontend/language/nests.h"
#include "frontend/language/numbers.h"

namespace warploom::frontend {
namespace {

bool is_narrow_update(const Store* store) {
  return store != nullptr && store->combine && store->target->type != carried(store->target->type);
}

/// What a run of statements does with its names.
struct Survey {
  std::map<std::string, std::vector<Store>> updates;  ///< Of narrow arrays.
  std::map<std::string, std::size_t> accesses;
  std::set<std::string> defined;

  explicit Survey(std::span<const Stmt> statements) {
    for (const Stmt& stmt : statements) add(stmt);
  }

  void add(const Stmt& stmt) {
    if (const auto* store = as<Store>(stmt); is_narrow_update(store)) updates[store->target->name].push_back(*store);
    if (const auto* decl = as<Decl>(stmt)) defined.insert(decl->buffer.name);
    if (const auto* let = as<Let>(stmt)) defined.insert(let->name);
    if (const auto* loop = as<For>(stmt)) defined.insert(loop->index->name);
    for (const Expr* expr : expressions_of(stmt)) {
      visit(*expr, [&](const Expr& node) {
        if (node->op == Op::load) ++accesses[node->name];
      });
    }
    for (const Block* block : blocks_of(stmt)) {
      for (const Stmt& inner : *block) add(inner);
    }
  }

  bool only_accumulates(const std::string& array) const {
    const std::vector<Store>& stores = updates.at(array);
    return !defined.contains(array) && accesses.at(array) == stores.size() &&
           std::ranges::all_of(stores, [&](const Store& store) { return store.combine == stores[0].combine; });
  }

  /// For each axis of the array, the subscript that all its updates share; absent where they differ.
  std::vector<Expr> shared_subscripts(const std::string& array) const {
    const std::vector<Store>& stores = updates.at(array);
    std::vector<Expr> shared = stores[0].target->args;
    for (const Store& store : stores) {
      for (std::size_t axis = 0; axis < shared.size(); ++axis) {
        if (store.target->args[axis] != shared[axis]) shared[axis] = {};
      }
    }
    return shared;
  }

  bool varies(const Expr& expr) const {
    return contains(expr, [&](const Expr& node) { return node->op == Op::load || defined.contains(node->name); });
  }
};

Store rounded_at_once(const Store& update) {
  const Expr result = binary(*update.combine, cast(update.value->type, update.target), update.value);
  return {update.target, convert(update.target->type, {result})};
}

/// Whether the subscript is the index plus something that the loop leaves alone, so that no two iterations meet.
bool separates(const Expr& subscript, const Expr& index, const Survey& loop) {
  if (!subscript || subscript == index) return subscript == index;
  if (subscript->op != Op::add && subscript->op != Op::sub) return false;
  const Expr& a = subscript->args[0];
  const Expr& b = subscript->args[1];
  return loop.varies(a) ? !loop.varies(b) && separates(a, index, loop) : separates(b, index, loop);
}

class Holder {
 public:
  explicit Holder(const Kernel& kernel) : names_(kernel), intervals_(kernel), buffers_(buffers_of(kernel)) {}

  Block run(Block block) {
    Block result;
    for (Stmt& stmt : block) {
      Block held;
      held.push_back(std::move(stmt));
      if (as<For>(held[0]) != nullptr) {
        const Survey survey(held);
        for (const auto& [array, stores] : survey.updates) {
          if (survey.only_accumulates(array)) hold(buffers_.at(array), held);
        }
      }
      for (Stmt& part : held) {
        if (auto* store = as<Store>(part); is_narrow_update(store)) *store = rounded_at_once(*store);
        inside(part, [&](Block& inner) { inner = run(std::move(inner)); });
      }
      append(result, std::move(held));
    }
    return result;
  }

 private:
  void inside(Stmt& stmt, const std::function<void(Block&)>& action) {
    const auto* loop = as<For>(stmt);
    if (loop != nullptr) intervals_.enter(*loop);
    for (Block* inner : blocks_of(stmt)) action(*inner);
    if (loop != nullptr) intervals_.leave(*loop);
  }

  /// Holds `array` wide from the first statement of `block` that updates it to the last.
  void hold(const Buffer& array, Block& block) {
    const auto updates = [&](const Stmt& stmt) { return Survey({&stmt, 1}).updates.contains(array.name); };
    const auto first = std::ranges::find_if(block, updates);
    if (first == block.end()) return;
    const auto last = std::find_if(block.rbegin(), block.rend(), updates).base();
    const Survey survey({first, last});
    const std::vector<Expr> subscripts = survey.shared_subscripts(array.name);
    const auto* loop = as<For>(*first);
    const auto separate = [&](const Expr& subscript) { return separates(subscript, loop->index, survey); };
    if (last - first == 1 && (loop == nullptr || std::ranges::any_of(subscripts, separate))) {
      inside(*first, [&](Block& inner) { hold(array, inner); });
      return;
    }
    std::vector<Expr> fixed = subscripts;
    std::ranges::replace_if(fixed, [&](const Expr& subscript) { return survey.varies(subscript); }, Expr());
    block = through_temporary(array, fixed, block, first - block.begin(), last - block.begin());
  }

  /// Runs `block[first..last]` on a wide copy of the slice of `array` that the `fixed` subscripts pick.
  Block through_temporary(const Buffer& array, const std::vector<Expr>& fixed, const Block& block, std::ptrdiff_t first,
                          std::ptrdiff_t last) {
    const SourceSpan span = block[static_cast<std::size_t>(first)].span;
    Buffer held = {names_.fresh(array.name + "_wide"), carried(array.type), {}, Space::registers};
    Expr valid = boolean(true);
    for (std::size_t axis = 0; axis < fixed.size(); ++axis) {
      if (fixed[axis]) valid = both(valid, intervals_.inside(fixed[axis], array.shape[axis]));
      if (!fixed[axis]) held.shape.push_back(array.shape[axis]);
    }
    const auto if_valid = [&](Block then, Block otherwise = {}) {
      return as_integer(valid) == 1 ? std::move(then) : Block{{If{valid, std::move(then), std::move(otherwise)}, span}};
    };
    const auto copy = [&](bool back) {
      return if_valid(sweep(held.shape, names_, span, [&](const std::vector<Expr>& indices) {
        std::vector<Expr> subscripts = fixed;
        auto index = indices.begin();
        for (Expr& subscript : subscripts) subscript = subscript ? subscript : *index++;
        const Expr narrow = load(array.name, array.type, subscripts);
        const Expr wider = load(held.name, held.type, indices);
        return Stmt{back ? Store{narrow, convert(array.type, {wider})} : Store{wider, cast(held.type, narrow)}, span};
      }));
    };
    const auto redirect = [&](Stmt stmt) -> Block {
      const auto* store = as<Store>(stmt);
      if (store == nullptr || store->target->name != array.name) return {std::move(stmt)};
      std::vector<Expr> kept;
      for (std::size_t axis = 0; axis < fixed.size(); ++axis) {
        if (!fixed[axis]) kept.push_back(store->target->args[axis]);
      }
      // An update outside the array still goes to the array, where it is reported.
      return if_valid({{Store{load(held.name, held.type, kept), store->value, store->combine}, stmt.span}},
                      {{rounded_at_once(*store), stmt.span}});
    };
    Block result(block.begin(), block.begin() + first);
    result.push_back({Decl{held}, span});
    append(result, copy(false));
    append(result, rewrite(Block(block.begin() + first, block.begin() + last), redirect));
    append(result, copy(true));
    result.insert(result.end(), block.begin() + last, block.end());
    return result;
  }

  Names names_;
  Intervals intervals_;
  std::map<std::string, Buffer> buffers_;
};

}  // namespace

Kernel hold_wide(Kernel kernel) {
  Holder holder(kernel);
  kernel.body = holder.run(std::move(kernel.body));
  return kernel;
}

}  // namespace warploom::frontend
