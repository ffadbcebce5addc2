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

/// Whether holding the array within each run of the statement's body gives the same as holding it throughout.
bool may_hold_inside(const Stmt& stmt, const std::string& array, const Survey& survey) {
  const auto* loop = as<For>(stmt);
  return loop == nullptr || std::ranges::any_of(survey.shared_subscripts(array), [&](const Expr& subscript) {
           return separates(subscript, loop->index, survey);
         });
}

/// A wide copy of a slice of a narrow array.
struct StandIn {
  Buffer array;
  std::vector<Expr> fixed;  ///< The subscripts that pick the slice; absent on the axes that the copy keeps.
  Buffer copy;
  Expr valid;  ///< Whether the slice lies inside the array.

  Block if_valid(Block then, Block otherwise, const SourceSpan& span) const {
    return as_integer(valid) == 1 ? std::move(then) : Block{{If{valid, std::move(then), std::move(otherwise)}, span}};
  }

  /// Fills the copy from the array, or with `back` the array from the copy.
  Block transfer(bool back, Names& names, const SourceSpan& span) const {
    const auto element = [&](const std::vector<Expr>& indices) {
      std::vector<Expr> subscripts = fixed;
      auto index = indices.begin();
      for (Expr& subscript : subscripts) {
        if (!subscript) subscript = *index++;
      }
      const Expr narrow = load(array.name, array.type, subscripts);
      const Expr wider = load(copy.name, copy.type, indices);
      return Stmt{back ? Store{narrow, convert(array.type, {wider})} : Store{wider, cast(copy.type, narrow)}, span};
    };
    return if_valid(sweep(copy.shape, names, span, element), {}, span);
  }

  Block redirect(const Store& update, const SourceSpan& span) const {
    std::vector<Expr> kept;
    for (std::size_t axis = 0; axis < fixed.size(); ++axis) {
      if (!fixed[axis]) kept.push_back(update.target->args[axis]);
    }
    // An update outside the array still goes to the array, where it is reported.
    return if_valid({{Store{load(copy.name, copy.type, kept), update.value, update.combine}, span}},
                    {{rounded_at_once(update), span}}, span);
  }
};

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
        std::set<std::string> arrays;
        for (const auto& [array, stores] : survey.updates) {
          if (survey.only_accumulates(array)) arrays.insert(array);
        }
        hold(arrays, held);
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

  /// Holds each of `arrays` wide from the first statement of `block` that updates it to the last.
  void hold(const std::set<std::string>& arrays, Block& block) {
    if (arrays.empty()) return;
    const Survey whole(block);
    std::map<std::string, StandIn> stand_ins;
    std::map<std::string, std::size_t> updates_passed;
    Block result;
    for (Stmt& stmt : block) {
      const Survey part({&stmt, 1});
      std::set<std::string> deeper;
      Block after;
      for (const auto& [array, stores] : part.updates) {
        if (!arrays.contains(array)) continue;
        const std::size_t total = whole.updates.at(array).size();
        if (stores.size() == total && may_hold_inside(stmt, array, part)) {
          deeper.insert(array);
          continue;
        }
        if (!stand_ins.contains(array)) {
          const StandIn& stand_in = stand_ins[array] = stand_in_for(buffers_.at(array), whole);
          result.push_back({Decl{stand_in.copy}, stmt.span});
          append(result, stand_in.transfer(false, names_, stmt.span));
        }
        updates_passed[array] += stores.size();
        if (updates_passed[array] == total) append(after, stand_ins.at(array).transfer(true, names_, stmt.span));
      }
      inside(stmt, [&](Block& inner) { hold(deeper, inner); });
      append(result, redirected(std::move(stmt), stand_ins));
      append(result, std::move(after));
    }
    block = std::move(result);
  }

  static Block redirected(Stmt whole, const std::map<std::string, StandIn>& stand_ins) {
    Block block;
    block.push_back(std::move(whole));
    if (stand_ins.empty()) return block;
    return rewrite(block, [&](Stmt stmt) -> Block {
      const auto* store = as<Store>(stmt);
      const auto found = store == nullptr ? stand_ins.end() : stand_ins.find(store->target->name);
      return found == stand_ins.end() ? Block{std::move(stmt)} : found->second.redirect(*store, stmt.span);
    });
  }

  StandIn stand_in_for(const Buffer& array, const Survey& survey) {
    StandIn result = {.array = array,
                      .fixed = survey.shared_subscripts(array.name),
                      .copy = {names_.fresh(array.name + "_wide"), carried(array.type), {}, Space::registers},
                      .valid = boolean(true)};
    for (std::size_t axis = 0; axis < array.shape.size(); ++axis) {
      Expr& subscript = result.fixed[axis];
      if (subscript && !survey.varies(subscript)) {
        result.valid = both(result.valid, intervals_.inside(subscript, array.shape[axis]));
      } else {
        subscript = {};
        result.copy.shape.push_back(array.shape[axis]);
      }
    }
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
