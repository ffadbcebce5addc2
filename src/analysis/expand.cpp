#include <algorithm>

#include "analysis/passes.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// Whether the block sums products with a narrow factor that every value of `index` reads alike.
bool reuses_narrow_matrix(const Block& block, const std::string& index) {
  bool found = false;
  visit(block, [&](const Stmt& stmt) {
    const auto* store = as<Store>(stmt);
    if (store == nullptr || store->combine != Op::add) return;
    const std::vector<Expr> factors = factors_of(store->value).factors;
    const auto is_shared_matrix = [&](const Expr& factor) {
      const Expr operand = unwidened(factor);
      return operand->op == Op::load && operand->args.size() > 1 && !mentions(operand, index);
    };
    const auto narrow =
        std::ranges::count_if(factors, [](const Expr& factor) { return is_narrow(unwidened(factor)->type); });
    found = found || (narrow > 1 && std::ranges::any_of(factors, is_shared_matrix));
  });
  return found;
}

class Expander {
 public:
  explicit Expander(const Kernel& kernel) : names_(kernel) {}

  void run(Block& block) {
    Block result;
    for (Stmt& stmt : block) {
      if (as<For>(stmt) != nullptr && is_worth_expanding(stmt)) append(result, expand(*as<For>(stmt)));
      result.push_back(std::move(stmt));
    }
    block = std::move(result);
  }

 private:
  [[nodiscard]] bool is_worth_expanding(const Stmt& stmt) const {
    const For& loop = *as<For>(stmt);
    if (loop.kind != LoopKind::map || !spans(loop, loop.end) || bounds_load(loop) || has_binding(stmt)) return false;
    const std::set<std::string> own = definitions_in(stmt);
    bool has_array = false;
    bool has_expanded = false;
    for (const Stmt& inner : loop.body) {
      const auto* decl = as<Decl>(inner);
      if (decl == nullptr) continue;
      const auto varies = [&](const Expr& extent) { return mentions_any(extent, own) || has_load(extent); };
      if (std::ranges::any_of(decl->buffer.shape, varies) || !decl->buffer.strides.empty()) return false;
      has_array = has_array || !decl->buffer.shape.empty();
      has_expanded = has_expanded || expanded_.contains(decl->buffer.name);
    }
    return has_expanded || (has_array && reuses_narrow_matrix(loop.body, loop.index->name));
  }

  /// Gives the declarations that go before the loop.
  Block expand(For& loop) {
    Block declarations;
    Block body;
    std::map<std::string, std::string> arrays;
    const auto declare = [&](const std::string& name, Buffer buffer, const SourceSpan& span) {
      buffer.shape.insert(buffer.shape.begin(), loop.end);
      arrays[name] = buffer.name;
      expanded_.insert(buffer.name);
      declarations.push_back({Decl{std::move(buffer)}, span});
    };
    const auto sliced = [&](const Expr& node) {
      if (node->op == Op::call || !arrays.contains(node->name)) return node;
      std::vector<Expr> subscripts = node->args;
      subscripts.insert(subscripts.begin(), loop.index);
      return load(arrays[node->name], node->type, std::move(subscripts));
    };
    for (Stmt& stmt : loop.body) {
      if (const auto* decl = as<Decl>(stmt)) {
        declare(decl->buffer.name, decl->buffer, stmt.span);
        continue;
      }
      if (const auto* let = as<Let>(stmt)) {
        const Type type = let->value->type;
        declare(let->name, {names_.fresh(plain_name(let->name)), type, {}, Space::registers}, stmt.span);
        stmt = {Store{variable(let->name, type), let->value}, stmt.span};
      }
      rewrite_expressions(stmt, sliced);
      body.push_back(std::move(stmt));
    }
    loop.body = std::move(body);
    return declarations;
  }

  Names names_;
  std::set<std::string> expanded_;
};

}  // namespace

Kernel expand_temporaries(Kernel kernel) {
  Expander expander(kernel);
  innermost_first(kernel.body, {}, [&](Block& block, const Site&) { expander.run(block); });
  return kernel;
}

}  // namespace warploom
