#include "analysis/graph/nests.h"

#include <algorithm>

#include "analysis/graph/conditions.h"
#include "analysis/graph/cuts.h"
#include "analysis/graph/nodes.h"

namespace warploom {
namespace {

Block where_holds(const Expr& condition, Block body) {
  return as_integer(condition) == 1 ? body : Block{{If{condition, std::move(body)}}};
}

class NestWriter {
 public:
  NestWriter(Graph graph, std::map<std::string, Buffer> buffers, const Ranges& ranges, Names& names)
      : graph_(std::move(graph)), buffers_(std::move(buffers)), ranges_(ranges), names_(names) {}

  Block write() {
    Block block;
    const std::set<std::string> stored = nodes_to_store();
    const std::vector<std::string> live = live_nodes(graph_);
    std::vector<std::string> after_states;
    for (const std::string& name : live) {
      if (is_state(name) || !stored.contains(name)) continue;
      const auto carries = [&](const std::string& other) { return is_state(other); };
      if (std::ranges::any_of(nodes_below(graph_, name), carries)) {
        after_states.push_back(name);
      } else {
        store_node(name, block);
      }
    }
    store_states(live, block);
    // What only the states read has been computed with them.
    for (const auto& [name, array] : state_arrays_) {
      Node& state = graph_.nodes.at(name);
      state.body = state.initial = constant(state.body->type, 0);
    }
    for (const std::string& name : live_nodes(graph_)) {
      if (std::ranges::count(after_states, name) > 0) store_node(name, block);
    }
    for (const Result& result : graph_.results) append(block, loops_for(result));
    return block;
  }

 private:
  [[nodiscard]] bool is_state(const std::string& name) const {
    return static_cast<bool>(graph_.nodes.at(name).initial);
  }

  const Buffer& declare(const std::vector<Index>& dims, const char* stem, Type type, Block& block) {
    const Buffer array = array_over(dims, names_.fresh(stem), type);
    block.push_back({Decl{array}, graph_.results[0].span});
    return buffers_[array.name] = array;
  }

  void store_node(const std::string& name, Block& block) {
    const Node& node = graph_.nodes.at(name);
    const Buffer& array = declare(node.dims, "reduced", node.body->type, block);
    append(block, loops_for(replace_by_array(graph_, name, array.name)));
  }

  /// Each state gets an array of its value before each step, and after the last.
  void store_states(const std::vector<std::string>& live, Block& block) {
    std::vector<std::string> states;
    std::ranges::copy_if(live, std::back_inserter(states), [&](const std::string& name) { return is_state(name); });
    if (states.empty()) return;
    for (const std::string& name : states) {
      std::vector<Index> dims = graph_.nodes.at(name).dims;
      dims.back().extent = simplify(dims.back().extent + 1);
      dims = with_step_first(std::move(dims));
      state_arrays_[name] = declare(dims, "states", graph_.nodes.at(name).body->type, block).name;
    }
    const auto at_step = [&](const std::string& name, const Expr& step, const Expr& value) {
      std::vector<Index> dims = graph_.nodes.at(name).dims;
      dims.pop_back();
      std::vector<Expr> point = variables_of(dims);
      point.insert(point.begin(), step);
      return Result{dims, load(state_arrays_.at(name), value->type, point), value, boolean(true),
                    graph_.results[0].span};
    };
    for (const std::string& name : states)
      append(block, loops_for(at_step(name, constant(Type::i64, 0), graph_.nodes.at(name).initial)));

    // A state whose elements do not meet has its steps inside, so that they take one launch.
    const Node& first = graph_.nodes.at(states[0]);
    const Expr own = load(states[0], first.body->type, variables_of(first.dims));
    const bool keeps_apart = states.size() == 1 && !contains(first.body, [&](const Expr& part) {
                               return is_node(graph_, part) && part != own;
                             });
    const std::vector<Index> outside(first.dims.begin(), keeps_apart ? first.dims.end() - 1 : first.dims.begin());
    Substitution point;
    open(outside, point);
    open(first.over, point);
    Block steps;
    for (const std::string& name : states) {
      Result next = at_step(name, variable(first.over[0].name) + 1, graph_.nodes.at(name).body);
      if (keeps_apart) next.indices.clear();
      append(steps, loops_for(next, point));
    }
    append(block, close(outside.size(), close(1, std::move(steps), LoopKind::sequential), LoopKind::map));
  }

  /// Those that are read at two places, or at one place again and again.
  [[nodiscard]] std::set<std::string> nodes_to_store() const {
    std::set<std::string> stored;
    std::set<std::string> read;
    const auto note_reads = [&](const Expr& expr, const std::vector<Index>& around) {
      std::vector<Expr> elements;
      visit(expr, [&](const Expr& part) {
        if (!is_node(graph_, part) || std::ranges::count(elements, part) > 0) return;
        elements.push_back(part);
        const auto moves = [&](const Index& index) { return std::ranges::count(part->args, variable(index.name)) > 0; };
        if (!read.insert(part->name).second || !std::ranges::all_of(around, moves)) stored.insert(part->name);
      });
    };
    for (const Result& result : graph_.results) note_reads(whole_of(result), result.indices);
    for (const std::string& name : live_nodes(graph_)) {
      const Node& node = graph_.nodes.at(name);
      std::vector<Index> around = node.dims;
      around.insert(around.end(), node.over.begin(), node.over.end());
      note_reads(node.body, around);
      // What a step adds may be worked out for all steps at once.
      for (const std::string& other : node.initial ? nodes_read_by(graph_, node.body) : std::vector<std::string>())
        stored.insert(other);
      if (node.initial) note_reads(node.initial, node.dims);
    }
    return stored;
  }

  /// Opens a loop for each index, and adds its variable to `point`.
  void open(const std::vector<Index>& indices, Substitution& point) {
    for (const Index& index : indices) {
      open_.push_back({names_.fresh(written_name(index)), index.extent});
      point[index.name] = variable(open_.back().name);
    }
  }

  Block close(std::size_t count, Block body, LoopKind kind) {
    for (; count > 0; --count) {
      const Index index = open_.back();
      open_.pop_back();
      const Expr zero = constant(Type::i64, 0);
      body = {{For{variable(index.name), zero, index.extent, constant(Type::i64, 1), std::move(body), kind}, span_}};
    }
    return body;
  }

  /// If the result is a reduction up to or from one of its own indices, loops that keep a running total along that.
  ///
  ///   before: y[i] = sum(x[j] if j <= i else 0 for j)
  ///   after:  total = 0; for i { total += x[i]; y[i] = total }
  std::optional<Block> running_loops(const Result& result) {
    if (!is_node(graph_, result.value) || is_state(result.value->name) || as_integer(result.where) != 1)
      return std::nullopt;
    const Node& node = graph_.nodes.at(result.value->name);
    const Expr identity = identity_of(node.op, node.body->type);
    const Masked masked = unmasked(substitute(node.body, at_point(node.dims, result.value->args)), identity);
    const auto margin =
        masked.conditions.size() == 1 && node.over.size() == 1 ? margin_in(masked.conditions[0]) : std::nullopt;
    const auto along = std::ranges::find_if(
        result.indices, [&](const Index& index) { return margin && coefficient_of(*margin, index.name) != 0; });
    if (along == result.indices.end() || margin->terms.size() != 2 || along->extent != node.over[0].extent ||
        mentions(masked.term, along->name) || may_fault(masked.term)) {
      return std::nullopt;
    }
    const std::int64_t direction = coefficient_of(*margin, along->name);
    if (std::abs(direction) != 1 || coefficient_of(*margin, node.over[0].name) != -direction || margin->constant < 0 ||
        margin->constant > 1)
      return std::nullopt;

    std::vector<Index> others = result.indices;
    std::erase_if(others, [&](const Index& index) { return index.name == along->name; });
    Substitution point;
    open(others, point);
    open({*along}, point);
    if (direction < 0) point[along->name] = simplify(along->extent - 1 - point.at(along->name));
    point[node.over[0].name] = point.at(along->name);
    const Expr total = load(names_.fresh("running"), identity->type);
    Block step;
    const Expr term = in_totals(substitute(masked.term, point), step);
    const Stmt store = {Store{substitute(result.target, point), total}, span_};
    step.push_back({Store{total, term, node.op}, span_});
    step.insert(margin->constant == 1 ? step.end() : step.begin(), store);
    Block body = {{Decl{{.name = total->name, .type = total->type, .space = Space::registers}}, span_},
                  {Store{total, identity}, span_}};
    append(body, close(1, std::move(step), LoopKind::sequential));
    return close(others.size(), std::move(body), LoopKind::map);
  }

  Block loops_for(const Result& result, Substitution point = {}) {
    span_ = result.span;
    if (auto running = open_.empty() && result.indices.size() > 1 ? running_loops(result) : std::nullopt)
      return *running;
    open(result.indices, point);
    Block body;
    const Expr where = in_totals(substitute(result.where, point), body);
    Block store;
    const Expr value = in_totals(substitute(result.value, point), store);
    store.push_back(
        {Store{substitute(result.target, point), value, result.adds ? std::optional(Op::add) : std::nullopt}, span_});
    append(body, where_holds(where, std::move(store)));
    return close(result.indices.size(), std::move(body), LoopKind::map);
  }

  /// Appends the loops for the nodes that the expression reads, and returns it in terms of their totals.
  Expr in_totals(const Expr& expr, Block& block) {
    std::vector<std::pair<Expr, Expr>> totals;
    const Expr value = rewrite(expr, [&](const Expr& part) {
      if (part->op != Op::load) return part;
      const Expr element = state_arrays_.contains(part->name)
                               ? load(state_arrays_.at(part->name), part->type, with_step_first(part->args))
                               : part;
      if (!is_node(graph_, element)) return padded_load(element, buffers_.at(element->name), open_, ranges_);
      const auto known = std::ranges::find(totals, part, [](const auto& entry) { return entry.first; });
      return known != totals.end() ? known->second : totals.emplace_back(part, total_of(part, block)).second;
    });
    return assuming(value, {});
  }

  Expr total_of(const Expr& element, Block& block) {
    const Node& node = graph_.nodes.at(element->name);
    Substitution point = at_point(node.dims, element->args);
    open(node.over, point);
    Expr total = load(names_.fresh("acc"), element->type);
    const Expr identity = identity_of(node.op, total->type);
    const Masked masked = unmasked(substitute(node.body, point), identity);
    Block body;
    const Expr counts = in_totals(all_of(masked.conditions), body);
    Block update;
    const Expr term = in_totals(masked.term, update);
    update.push_back({Store{total, term, node.op}, span_});
    append(body, where_holds(counts, std::move(update)));
    block.push_back({Decl{{.name = total->name, .type = total->type, .space = Space::registers}}, span_});
    block.push_back({Store{total, identity}, span_});
    append(block, close(node.over.size(), std::move(body), LoopKind::reduction));
    return total;
  }

  Graph graph_;
  std::map<std::string, Buffer> buffers_;
  const Ranges& ranges_;
  Names& names_;
  std::map<std::string, std::string> state_arrays_;
  std::vector<Index> open_;  ///< The loops around the statement at hand.
  SourceSpan span_;
};

}  // namespace

Block nests_for(const Graph& graph, const std::map<std::string, Buffer>& buffers, const Ranges& ranges, Names& names) {
  return NestWriter(graph, buffers, ranges, names).write();
}

Buffer array_over(const std::vector<Index>& indices, const std::string& name, Type type) {
  Buffer array = {.name = name, .type = type};
  for (const Index& index : indices) array.shape.push_back(index.extent);
  return array;
}

}  // namespace warploom
