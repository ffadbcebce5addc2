#include <algorithm>
#include <span>

#include "analysis/graph/conditions.h"
#include "analysis/passes.h"
#include "ir/simplify.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

// The most that an inlined value may cost, as `cost_of` counts.
constexpr int cost_if_read_once = 100;
constexpr int cost_over_all_reads = 40;
constexpr int cost_if_reused = 3;
constexpr int cost_of_prologue = 12;
/// In nodes. Subscripts cost little to compute, but one that names an index twice doubles at each link
/// of a chain of temporaries.
constexpr int largest_inlined_subscript = 100;

/// A temporary whose every element is one expression of its subscripts.
struct Producer {
  Store store;
  bool reads_temporary = false;

  [[nodiscard]] Expr inlined(const Expr& node) const {
    if (node->op != Op::load || node->name != store.target->name) return node;
    Substitution indices;
    for (std::size_t axis = 0; axis < node->args.size(); ++axis) {
      const Expr& index = store.target->args[axis];
      if (index->op == Op::variable) indices[index->name] = node->args[axis];
    }
    return simplify(substitute(store.value, indices));
  }
};

/// How a temporary is read.
struct Reads {
  int count = 0;
  bool as_factor = false;  ///< A sum of products reads the same elements again and again,
  bool widens = false;     ///< and its factor would not be narrow with the value in its place.
  bool elsewhere = false;  ///< Some other loop does.
};

void add_reads(const Stmt& stmt, const Producer& producer, std::vector<std::string> indices, Reads& reads) {
  const std::string& name = producer.store.target->name;
  const auto* store = as<Store>(stmt);
  const bool sums = store != nullptr && store->combine == Op::add;
  const std::vector<Expr> factors = sums ? factors_of(store->value).factors : std::vector<Expr>();
  for (const Expr* expr : expressions_of(stmt)) {
    visit(*expr, [&](const Expr& node) {
      if (node->op != Op::load || node->name != name) return;
      ++reads.count;
      const auto follows = [&](const std::string& index) { return mentions(node, index); };
      if (indices.size() <= node->args.size() && std::ranges::all_of(indices, follows)) return;
      (factors.size() > 1 && !node->args.empty() ? reads.as_factor : reads.elsewhere) = true;
      for (const Expr& factor : factors) {
        if (!mentions(factor, name)) continue;
        const Expr value = rewrite(factor, [&](const Expr& each) { return producer.inlined(each); });
        reads.widens = reads.widens || !is_narrow(unwidened_type(value));
      }
    });
  }
  if (const auto* loop = as<For>(stmt)) indices.push_back(loop->index->name);
  for (const Block* inner : blocks_of(stmt)) {
    for (const Stmt& child : *inner) add_reads(child, producer, indices, reads);
  }
}

bool is_large_access(const Expr& element) {
  if (element->op != Op::load) return false;
  return std::ranges::any_of(element->args, [](const Expr& subscript) {
    int nodes = 0;
    return contains(subscript, [&](const Expr&) { return ++nodes > largest_inlined_subscript; });
  });
}

/// `pad(x[...], 0)`, whose conditions cost a tile's copy nothing.
bool is_padded_view(const Expr& value) {
  const Expr inner = unwidened(value);
  return inner->op == Op::select && inner->args[2] == constant(inner->type, 0) && !has_load(inner->args[0]) &&
         unwidened(inner->args[1])->op == Op::load && cost_of(inner->args[1]) == 1;
}

/// Whether the value takes several elements from each word that it reads, so that storing it would expand them.
bool unpacks(const Expr& value) {
  const auto is_word = [](const Expr& node) {
    return node->op == Op::load && is_integer(node->type) && std::ranges::any_of(node->args, is_quotient);
  };
  return contains(value, [&](const Expr& node) {
    return (node->op == Op::shift_right || node->op == Op::bit_and) && contains(node->args[0], is_word);
  });
}

bool worth_inlining(const Producer& producer, const Reads& reads) {
  if (contains(producer.store.value, is_large_access)) return false;
  const int cost = cost_of(producer.store.value);
  if (reads.as_factor) {
    if (reads.count == 1 && !reads.widens && is_padded_view(producer.store.value)) return true;
    if (reads.count == 1 && !reads.widens && cost <= cost_if_read_once && unpacks(producer.store.value)) return true;
    // A value that depends on a temporary is better computed once, by the nest that makes the temporary.
    const bool is_view = unwidened(producer.store.value)->op == Op::load && cost == 1;
    if (!is_view && (reads.widens || producer.reads_temporary || cost > cost_of_prologue)) return false;
  }
  if (reads.elsewhere) return cost <= (producer.store.target->args.empty() ? cost_of_prologue : cost_if_reused);
  return cost <= 1 || (reads.count == 1 ? cost <= cost_if_read_once : reads.count * cost <= cost_over_all_reads);
}

class Inliner {
 public:
  explicit Inliner(Block& block) : block_(block), writers_(block) {
    for (std::size_t position = 0; position < block.size(); ++position) {
      if (const auto* decl = as<Decl>(block[position])) temporaries_[decl->buffer.name] = decl->buffer;
      for (const std::string& name : names_in(block[position])) users_[name].push_back(position);
    }
  }

  void run() {
    std::vector<bool> inlined(block_.size());
    for (std::size_t position = 0; position < block_.size(); ++position) inlined[position] = try_inlining(position);
    Block kept;
    for (std::size_t position = 0; position < block_.size(); ++position) {
      if (!inlined[position]) kept.push_back(std::move(block_[position]));
    }
    block_ = std::move(kept);
  }

 private:
  [[nodiscard]] std::optional<Producer> producer_at(std::size_t position) const {
    const Stmt& stmt = block_[position];
    const std::vector<const For*> loops = perfect_nest(stmt);
    if (has_binding(stmt) || (!loops.empty() && loops.back()->body.size() != 1)) return std::nullopt;
    const auto* store = as<Store>(loops.empty() ? stmt : loops.back()->body.front());
    const auto found = store == nullptr ? temporaries_.end() : temporaries_.find(store->target->name);
    if (found == temporaries_.end() || !overwrites(stmt, found->second) || mentions(store->value, found->first)) {
      return std::nullopt;
    }
    return Producer{*store,
                    contains(store->value, [&](const Expr& node) { return temporaries_.contains(node->name); })};
  }

  bool try_inlining(std::size_t position) {
    const std::optional<Producer> producer = producer_at(position);
    if (!producer) return false;
    const std::vector<std::size_t>& users = users_.at(producer->store.target->name);
    if (users.front() != position || users.size() < 2) return false;
    const std::size_t end = users.back() + 1;
    if (writers_.change(load(producer->store.target->name, Type::none), position + 1, end)) return false;
    if (writers_.change(producer->store.value, position, end)) return false;
    Reads reads;
    for (const std::size_t user : std::span(users).subspan(1)) add_reads(block_[user], *producer, {}, reads);
    if (!worth_inlining(*producer, reads)) return false;
    for (const std::size_t user : std::span(users).subspan(1)) {
      rewrite_expressions(block_[user], [&](const Expr& node) { return producer->inlined(node); });
    }
    return true;
  }

  Block& block_;
  Writers writers_;
  std::map<std::string, Buffer> temporaries_;
  std::map<std::string, std::vector<std::size_t>> users_;
};

}  // namespace

Kernel inline_producers(Kernel kernel) {
  outermost_first(kernel.body, {}, [](Block& block, const Site& site) {
    // Within a parallel loop, a scalar is better kept than computed again.
    if (!site.parallel && std::ranges::any_of(block, [](const Stmt& stmt) { return as<Decl>(stmt) != nullptr; })) {
      Inliner(block).run();
    }
  });
  return kernel;
}

}  // namespace warploom
