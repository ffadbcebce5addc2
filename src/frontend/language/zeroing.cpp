#include "frontend/language/zeroing.h"

#include <algorithm>
#include <utility>

#include "frontend/language/nests.h"

namespace warploom::frontend {
namespace {

/// For each axis of a buffer, the index of the enclosing loop that sweeps it; absent where there is none yet.
using Sweeps = std::vector<Expr>;

/// The second part of a complex element is written straight after the first, so the first stands for both.
Sweeps no_sweeps(const Buffer& buffer, bool complex) {
  Sweeps sweeps(buffer.shape.size());
  if (complex) sweeps.back() = constant(Type::i64, 0);
  return sweeps;
}

/// Tells whether a statement writes every element of a buffer before it reads that element. It indexes each part of
/// the statement once, however many buffers are asked about.
class Coverage {
 public:
  /// Of the slice that `sweeps` picks. The statement must use the buffer.
  bool overwrites(const Stmt& stmt, const Buffer& buffer, const Sweeps& sweeps) {
    const std::vector<Expr>& accesses = accesses_in(stmt).at(buffer.name);
    if (const auto* store = as<Store>(stmt)) {
      return !store->combine && accesses.size() == 1 && store->target->name == buffer.name &&
             store->target->args == sweeps;
    }
    if (std::ranges::any_of(expressions_of(stmt), [&](const Expr* expr) { return mentions(*expr, buffer.name); })) {
      return false;
    }
    if (const auto* branch = as<If>(stmt)) {
      return overwrites(branch->then, buffer, sweeps) && overwrites(branch->otherwise, buffer, sweeps);
    }
    const auto* loop = as<For>(stmt);
    if (loop == nullptr || as_integer(loop->begin) != 0 || as_integer(loop->step) != 1) return false;
    for (std::size_t axis = 0; axis < sweeps.size(); ++axis) {
      if (sweeps[axis] || loop->end != buffer.shape[axis]) continue;
      if (std::ranges::all_of(accesses, [&](const Expr& access) { return access->args[axis] == loop->index; })) {
        Sweeps inner = sweeps;
        inner[axis] = loop->index;
        return overwrites(loop->body, buffer, inner);
      }
    }
    return false;
  }

  bool overwrites(const Block& block, const Buffer& buffer, const Sweeps& sweeps) {
    const auto [entry, is_new] = first_uses_.try_emplace(&block);
    for (std::size_t position = 0; is_new && position < block.size(); ++position) {
      for (const auto& [name, accesses] : accesses_in(block[position])) entry->second.try_emplace(name, position);
    }
    const auto first = entry->second.find(buffer.name);
    return first != entry->second.end() && overwrites(block[first->second], buffer, sweeps);
  }

 private:
  using Accesses = std::map<std::string, std::vector<Expr>>;

  const Accesses& accesses_in(const Stmt& stmt) {
    const auto [entry, is_new] = accesses_.try_emplace(&stmt);
    Accesses& accesses = entry->second;
    if (!is_new) return accesses;
    visit_expressions(stmt, [&](const Expr& node) {
      if (node->op == Op::load) accesses[node->name].push_back(node);
    });
    return accesses;
  }

  std::map<const Stmt*, Accesses> accesses_;
  std::map<const Block*, std::map<std::string, std::size_t>> first_uses_;
};

class Zeroer {
 public:
  Zeroer(const Kernel& kernel, const std::set<std::string>& temporaries) : names_(kernel), temporaries_(temporaries) {
    for (const Parameter& parameter : kernel.parameters) {
      if (parameter.complex) complex_.insert(parameter.buffer.name);
    }
  }

  Block zeroing(const Buffer& buffer, const SourceSpan& span) {
    return sweep(buffer.shape, names_, span, [&](const std::vector<Expr>& indices) {
      return Stmt{Store{load(buffer.name, buffer.type, indices), constant(buffer.type, 0)}, span};
    });
  }

  /// Takes from `pending` each buffer that the block uses.
  Block run(Block block, std::map<std::string, Buffer>& pending) {
    Block result;
    for (Stmt& stmt : block) {
      Coverage coverage;
      visit_expressions(stmt, [&](const Expr& node) {
        const auto first_use = pending.extract(node->name);
        if (!first_use) return;
        const Buffer& buffer = first_use.mapped();
        if (!coverage.overwrites(stmt, buffer, no_sweeps(buffer, complex_.contains(buffer.name))))
          append(result, zeroing(buffer, stmt.span));
      });
      for (Block* inner : blocks_of(stmt)) {
        std::map<std::string, Buffer> local;
        *inner = run(std::move(*inner), local);
      }
      const auto* decl = as<Decl>(stmt);
      if (decl != nullptr && temporaries_.contains(decl->buffer.name)) pending[decl->buffer.name] = decl->buffer;
      result.push_back(std::move(stmt));
    }
    return result;
  }

 private:
  Names names_;
  const std::set<std::string>& temporaries_;
  std::set<std::string> complex_;
};

}  // namespace

bool overwrites_all(const Block& block, const Buffer& buffer, bool complex) {
  return Coverage().overwrites(block, buffer, no_sweeps(buffer, complex));
}

Kernel zero_unwritten(Kernel kernel, const std::set<std::string>& temporaries) {
  Zeroer zeroer(kernel, temporaries);
  std::map<std::string, Buffer> pending;
  for (const Parameter& parameter : kernel.parameters) {
    if (parameter.passing == Passing::out) pending[parameter.buffer.name] = parameter.buffer;
  }
  kernel.body = zeroer.run(std::move(kernel.body), pending);
  for (const Parameter& parameter : kernel.parameters) {
    if (pending.contains(parameter.buffer.name)) append(kernel.body, zeroer.zeroing(parameter.buffer, parameter.span));
  }
  return kernel;
}

}  // namespace warploom::frontend
