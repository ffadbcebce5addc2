#include "sim/reference.h"

#include <set>
#include <unordered_map>

#include "ir/traverse.h"

namespace warploom::sim {
namespace {

class Unwritten final : public Memory {
 public:
  explicit Unwritten(const Extents& extents) {
    shape = extents;
    strides = dense_strides(extents);
  }
  Value load(std::int64_t /*offset*/) override { return unwritten; }
  void store(std::int64_t /*offset*/, Value /*value*/) override { internal_error("a store has no version to go to"); }
};

Value load_at(Memory& memory, const Extents& subscripts) {
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < subscripts.size(); ++axis) offset += subscripts[axis] * memory.strides[axis];
  return memory.load(offset);
}

using NameSet = std::set<std::string>;

/// Whether each iteration keeps to its own slice along `axis` of the `arrays`, and leaves nothing else behind.
bool owns_slices(const For& loop, const NameSet& arrays, std::size_t axis) {
  NameSet allowed = arrays;
  visit(loop.body, [&](const Stmt& stmt) {
    if (const auto* decl = as<Decl>(stmt)) allowed.insert(decl->buffer.name);
  });
  bool owns = std::ranges::includes(allowed, effects_of(loop.body).writes);
  visit_expressions(loop.body, [&](const Expr& expr) {
    if (expr->op != Op::load || !arrays.contains(expr->name)) return;
    owns = owns && axis < expr->args.size() && expr->args[axis] == loop.index;
  });
  return owns;
}

/// Whether every use of the `arrays` in `stmt` is inside a loop that owns slices along `axis`. Collects those loops.
bool find_owners(const Stmt& stmt, const NameSet& arrays, std::size_t axis, std::vector<const For*>& owners) {
  const auto is_array = [&](const std::string& name) { return arrays.contains(name); };
  const Effects effects = effects_of(stmt);
  if (std::ranges::none_of(effects.reads, is_array) && std::ranges::none_of(effects.writes, is_array)) return true;
  for (const Expr* expr : expressions_of(stmt)) {
    if (contains(*expr, [&](const Expr& part) { return part->op == Op::load && is_array(part->name); })) return false;
  }
  if (const auto* loop = as<For>(stmt); loop != nullptr && owns_slices(*loop, arrays, axis)) {
    owners.push_back(loop);
    return true;
  }
  return std::ranges::all_of(blocks_of(stmt), [&](const Block* block) {
    return std::ranges::all_of(*block, [&](const Stmt& inner) { return find_owners(inner, arrays, axis, owners); });
  });
}

}  // namespace

/// An outermost statement, run a slice at a time.
struct Reference::Step {
  Machine::Action action;
  std::vector<std::size_t> axes;  ///< Those along which it can be cut.
  std::array<std::int64_t, max_rank> pins = {};
  std::set<std::vector<std::int64_t>> done;
  bool running = false;

  void compute(const Extents& subscripts) {
    if (running) return;  // It is reading its own slice.
    std::vector<std::int64_t> slice;
    slice.reserve(axes.size());
    for (const std::size_t axis : axes) slice.push_back(pins.at(axis) = subscripts[axis]);
    if (!done.insert(std::move(slice)).second) return;
    running = true;
    action();
    running = false;
  }
};

/// An array as one step leaves it.
class Reference::Version final : public Memory {
 public:
  Version(Memory& previous, Step& step) : previous_(previous), step_(step) {
    shape = previous.shape;
    strides = dense_strides(shape);
  }

  Value load(std::int64_t offset) override {
    if (const auto found = written_.find(offset); found != written_.end()) return found->second;
    Extents subscripts = shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) subscripts[axis] = offset / strides[axis] % shape[axis];
    step_.compute(subscripts);
    const auto found = written_.find(offset);
    return found != written_.end() ? found->second : load_at(previous_, subscripts);
  }

  void store(std::int64_t offset, Value value) override { written_[offset] = value; }

 private:
  Memory& previous_;
  Step& step_;
  std::unordered_map<std::int64_t, Value> written_;
};

Reference::Reference(const Kernel& kernel, std::span<const Argument> arguments, const Integers& sizes,
                     Precision precision, Liberties liberties)
    : machine_(kernel, arguments, sizes, precision, liberties) {
  for (std::size_t position = 0; position < kernel.parameters.size(); ++position) {
    const auto& [buffer, passing, span, complex] = kernel.parameters[position];
    if (passing == Passing::out) {
      add(buffer.name, std::make_unique<Unwritten>(machine_.prepare_shape(buffer, span)()));
    } else if (passing != Passing::value) {
      add(buffer.name, memory_of(std::get<Tensor>(arguments[position])));
    }
  }
  for (const Stmt& stmt : kernel.body) {
    if (const auto* decl = as<Decl>(stmt)) {
      add(decl->buffer.name, std::make_unique<Unwritten>(machine_.prepare_shape(decl->buffer, stmt.span)()));
    } else if (as<Let>(stmt) != nullptr || as<Check>(stmt) != nullptr) {
      machine_.prepare(stmt)();
    } else {
      defer(stmt);
    }
  }
}

Reference::~Reference() = default;

Value Reference::element(const std::string& name, const Extents& subscripts) {
  return load_at(*latest_.at(name), subscripts);
}

void Reference::add(const std::string& name, std::unique_ptr<Memory> memory) {
  latest_[name] = memory.get();
  machine_.bind(name, *memory);
  memories_.push_back(std::move(memory));
}

void Reference::defer(const Stmt& stmt) {
  Step& step = *steps_.emplace_back(std::make_unique<Step>());
  NameSet arrays = effects_of(stmt).writes;
  std::erase_if(arrays, [&](const std::string& name) { return !latest_.contains(name); });
  std::size_t rank = arrays.empty() ? 0 : max_rank;
  for (const std::string& name : arrays) {
    rank = std::min(rank, latest_.at(name)->shape.size());
    add(name, std::make_unique<Version>(*latest_.at(name), step));
  }
  std::set<const For*> pinned;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    std::vector<const For*> owners;
    if (!find_owners(stmt, arrays, axis, owners)) continue;
    // A loop over a diagonal owns two axes, but can follow only one.
    if (std::ranges::any_of(owners, [&](const For* loop) { return pinned.contains(loop); })) continue;
    for (const For* loop : owners) machine_.pin(*loop, step.pins.at(axis));
    pinned.insert(owners.begin(), owners.end());
    step.axes.push_back(axis);
  }
  step.action = machine_.prepare(stmt);
}

}  // namespace warploom::sim
