#include "gradient/steps.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/bounds.h"
#include "analysis/graph/nodes.h"
#include "analysis/integer_sets.h"
#include "analysis/statements.h"

namespace warploom::gradient {
namespace {

/// `n` for `max(n, 0)`.
Expr unclamped(const Expr& extent) {
  const Expr plain = simplify(cast(Type::i64, extent));
  return plain->op == Op::max && as_integer(plain->args[1]) == 0 ? plain->args[0] : plain;
}

bool is_on_integers(const Expr& test) {
  return !has_load(test) && !contains(test, [](const Expr& part) { return is_float(part->type); });
}

/// Whether the subscript is an index over the axis, or goes between `H` heads and `G` groups of them, which integer
/// sets cannot follow. A kernel in which those do not come out even is refused at its call.
bool walks_axis(const Expr& subscript, const Expr& axis, const std::vector<Index>& indices) {
  const auto extent_of = [&](const Expr& part) {
    const auto index = std::ranges::find(indices, part->name, &Index::name);
    return index == indices.end() ? Expr() : index->extent;
  };
  const std::vector<Expr>& args = subscript->args;
  if (const Expr extent = extent_of(subscript)) return same_extent(extent, axis);
  if (subscript->op == Op::floor_div) return extent_of(args[0]) && groups_in(extent_of(args[0]), args[1]) == axis;
  if (subscript->op != Op::add || args[0]->op != Op::mul) return false;
  const Expr& size = args[0]->args[1];
  return extent_of(args[1]) == size && groups_in(axis, size) && extent_of(args[0]->args[0]) == groups_in(axis, size);
}

}  // namespace

Symbols::Symbols(const Kernel& kernel)
    : arrays(buffers_of(kernel)),
      uniform(kernel.sizes.begin(), kernel.sizes.end()),
      premises(premises_of(kernel)),
      names(kernel) {
  for (const Parameter& parameter : kernel.parameters) {
    arrays[parameter.buffer.name] = parameter.buffer;
    if (parameter.passing == Passing::value) uniform.insert(parameter.buffer.name);
  }
  visit_expressions(kernel.body, [&](const Expr& element) {
    if (element->op != Op::load) return;
    std::vector<std::string>& written = axis_names[element->name];
    written.resize(element->args.size());
    for (std::size_t axis = 0; axis < written.size(); ++axis) {
      if (element->args[axis]->op == Op::variable) written[axis] = element->args[axis]->name;
    }
  });
}

std::string Symbols::new_array(const std::string& stem, Type type, const std::vector<Expr>& shape) {
  Buffer array = {.name = names.fresh(plain_name(stem)), .type = type, .space = Space::registers};
  for (const Expr& extent : shape) {
    const bool is_natural = implies(premises, less_equal(0, extent)) && extent->op != Op::sub;
    array.shape.push_back(is_natural || extent->op == Op::max ? extent : maximum(extent, 0));
  }
  arrays[array.name] = array;
  return array.name;
}

// `restore_names` drops the suffix.
Index Symbols::new_index(const std::string& stem, const Expr& extent) {
  return {fmt::format("{}#g{}", plain_name(stem), ++indices_), unclamped(extent)};
}

const std::vector<Index>& Symbols::axes_of(const std::string& array) {
  const auto [entry, is_new] = axes_.try_emplace(array);
  const std::vector<Expr>& shape = arrays.at(array).shape;
  std::vector<std::string>& written = axis_names[array];
  written.resize(shape.size());
  for (std::size_t axis = 0; is_new && axis < shape.size(); ++axis)
    entry->second.push_back(new_index(written[axis].empty() ? "i" : written[axis], shape[axis]));
  return entry->second;
}

Expr Symbols::element_of(const std::string& array) {
  return load(array, arrays.at(array).type, variables_of(axes_of(array)));
}

bool Symbols::is_uniform(const Expr& expr) const {
  return !contains(expr, [&](const Expr& part) {
    return part->op == Op::load || (part->op == Op::variable && !uniform.contains(part->name));
  });
}

Stmt report_of(const std::string& message, const SourceSpan& span, Symbols& symbols) {
  if (symbols.fault_flag.empty()) symbols.fault_flag = symbols.names.fresh("faults");
  const std::string where = location(span);
  symbols.faults.push_back((where.empty() ? "" : where + ": ") + message);
  const Expr flag = address(symbols.fault_flag, Type::i32, {0});
  return {Call{call("report_fault", Type::i32, {flag, std::ssize(symbols.faults)})}, span};
}

InsideLoop::InsideLoop(Symbols& symbols, const Step& loop) : premises_(symbols.premises), outer_(premises_.size()) {
  const Expr counter = variable(loop.counter.name);
  premises_.push_back(less_equal(0, counter));
  if (!has_load(loop.counter.extent)) premises_.push_back(less(counter, loop.counter.extent));
}

void map_reads(Step& step, const ExprRule& rule) {
  const auto in_subscripts = [&](Expr& target) {
    std::vector<Expr> subscripts;
    for (const Expr& subscript : target->args) subscripts.push_back(rule(subscript));
    target = with_args(target, std::move(subscripts));
  };
  for (Guard& guard : step.guards) guard.test = rule(guard.test);
  if (step.target) in_subscripts(step.target);
  if (step.value) step.value = rule(step.value);
  if (step.counter.extent) step.counter.extent = rule(step.counter.extent);
  for (Step& inner : step.body) map_reads(inner, rule);
  step.verbatim = rewrite(step.verbatim, [&](Stmt stmt) {
    auto* store = as<Store>(stmt);
    for (Expr* expr : expressions_of(stmt)) {
      if (store != nullptr && expr == &store->target) {
        in_subscripts(*expr);
      } else {
        *expr = rule(*expr);
      }
    }
    return Block{std::move(stmt)};
  });
}

void visit_reads(const Step& step, const std::function<void(const Expr&)>& visitor) {
  for (const Guard& guard : step.guards) visit(guard.test, visitor);
  for (const Expr& subscript : step.target ? step.target->args : std::vector<Expr>()) visit(subscript, visitor);
  if (step.value) visit(step.value, visitor);
  if (step.counter.extent) visit(step.counter.extent, visitor);
  for (const Step& inner : step.body) visit_reads(inner, visitor);
  visit_expressions(step.verbatim, visitor);
}

void visit_statements(const Steps& steps, const std::function<void(const Step&)>& visitor) {
  for (const Step& step : steps) {
    if (step.kind != Step::Kind::loop) visitor(step);
    visit_statements(step.body, visitor);
  }
}

NameSet reads_of(const Step& step) {
  NameSet reads;
  Step shallow = {.guards = step.guards, .target = step.target, .value = step.value, .counter = step.counter};
  visit_reads(shallow, [&](const Expr& part) {
    if (part->op == Op::load) reads.insert(part->name);
  });
  reads.merge(effects_of(step.verbatim).reads);
  for (const Step& inner : step.body) reads.merge(reads_of(inner));
  for (const std::string& own : step.verbatim.empty() ? step.locals : definitions_in(step.verbatim)) reads.erase(own);
  return reads;
}

NameSet writes_of(const Step& step) {
  if (step.target) return {step.target->name};
  NameSet writes = step.verbatim.empty() ? writes_of(step.body) : effects_of(step.verbatim).writes;
  for (const std::string& own : step.verbatim.empty() ? step.locals : definitions_in(step.verbatim)) writes.erase(own);
  return writes;
}

NameSet writes_of(const Steps& steps) {
  NameSet writes;
  for (const Step& step : steps) writes.merge(writes_of(step));
  return writes;
}

void rename_array(Step& step, const std::string& from, const std::string& to) {
  const std::map<std::string, std::string> names = {{from, to}};
  for (Guard& guard : step.guards) guard.test = renamed(guard.test, names);
  for (Expr* expr : {&step.target, &step.value, &step.counter.extent}) *expr = renamed(*expr, names);
  for (Step& inner : step.body) rename_array(inner, from, to);
  for (Stmt& stmt : step.verbatim) rename_buffer(stmt, from, to);
}

Steps without_writes(Steps steps, const NameSet& arrays) {
  std::erase_if(steps, [&](const Step& step) {
    return step.kind != Step::Kind::loop && std::ranges::includes(arrays, writes_of(step));
  });
  for (Step& step : steps) step.body = without_writes(std::move(step.body), arrays);
  return steps;
}

Expr test_of(const Guards& guards) {
  Expr test = boolean(true);
  for (const Guard& guard : guards) test = both(test, guard.test);
  return test;
}

void add_guards(Guards& guards, const Expr& test, Guard::Kind kind) {
  for (const Expr& part : conjuncts(test)) add_guard(guards, {part, kind});
}

void add_guard(Guards& guards, const Guard& guard) {
  if (std::ranges::count(guards, guard.test, &Guard::test) == 0) guards.push_back(guard);
}

Guards without_segments(Guards guards, const std::vector<Index>& summed) {
  std::erase_if(guards, [&](const Guard& guard) {
    return guard.kind == Guard::Kind::segment &&
           !mentions(guard.test->args[guard.test->op == Op::less ? 0 : 1], summed);
  });
  return guards;
}

Premises premises_over(const std::vector<Index>& indices, const Symbols& symbols) {
  Premises known = symbols.premises;
  for (const Index& index : indices)
    known.insert(known.end(), {less_equal(0, variable(index.name)), less(variable(index.name), index.extent)});
  return known;
}

std::optional<Guards> needed_guards(const Guards& guards, const std::vector<Index>& indices, const Symbols& symbols) {
  Premises known = premises_over(indices, symbols);
  Guards needed;
  for (const Guard& guard : guards) {
    const Expr test = simplify(guard.test);
    if (as_integer(test) == 0) return std::nullopt;
    if (is_on_integers(test)) {
      if (implies(known, test)) continue;
      known.push_back(test);
      if (may_hold(known) == Verdict::never) return std::nullopt;
    }
    for (const Expr& part : conjuncts(test)) add_guard(needed, {part, guard.kind, guard.owner});
  }
  return needed;
}

bool is_safe(const Expr& value, const Guards& guards, const std::vector<Index>& indices, const Symbols& symbols) {
  const auto may_stray = [&](const Expr& element) {
    if (element->op != Op::load) return false;
    return !std::ranges::equal(
        element->args, symbols.arrays.at(element->name).shape,
        [&](const Expr& subscript, const Expr& extent) { return walks_axis(subscript, extent, indices); });
  };
  if (!contains(bundle({value, test_of(guards)}), may_stray)) return true;
  Stmt stmt = {Let{"", value}};
  for (auto guard = guards.rbegin(); guard != guards.rend(); ++guard) stmt = {If{guard->test, {std::move(stmt)}}};
  return proven_in_bounds(stmt, premises_over(indices, symbols), symbols.arrays);
}

bool has_term_throughout(const Guards& outer, const Guards& inner, const std::vector<Index>& kept,
                         const std::vector<Index>& over, const Symbols& symbols) {
  const Expr test = test_of(inner);
  if (has_load(test)) return false;
  const std::vector<Index> tested = indices_in(test, over);
  if (tested.size() != 1) return false;
  Premises known = premises_over(kept, symbols);
  known.push_back(less(0, tested[0].extent));
  for (const Guard& guard : outer) known.push_back(guard.test);
  std::vector<Expr> tries = variables_of(indices_in(test, kept));
  tries.insert(tries.end(), {constant(Type::i64, 0), tested[0].extent - 1});
  return std::ranges::any_of(tries, [&](const Expr& at) {
    return implies(known,
                   all_of({less_equal(0, at), less(at, tested[0].extent), substitute(test, {{tested[0].name, at}})}));
  });
}

std::vector<Index> indices_in(const Expr& expr, const std::vector<Index>& indices) {
  std::vector<Index> found = indices;
  std::erase_if(found, [&](const Index& index) { return !mentions(expr, index.name); });
  return found;
}

std::vector<Index> indices_not_in(const Expr& expr, const std::vector<Index>& indices) {
  std::vector<Index> found = indices;
  std::erase_if(found, [&](const Index& index) { return mentions(expr, index.name); });
  return found;
}

std::vector<Index> in_memory_order(const Expr& expr, const std::vector<Index>& all) {
  Expr largest = bundle({});
  visit(expr, [&](const Expr& part) {
    if (part->op == Op::load && indices_in(part, all).size() == all.size()) largest = part;
  });
  std::vector<Index> order = all;
  std::ranges::stable_sort(order, {}, [&](const Index& index) {
    const auto has_index = [&](const Expr& subscript) { return mentions(subscript, index.name); };
    return std::ranges::find_if(largest->args, has_index) - largest->args.begin();
  });
  return order;
}

std::vector<Expr> extents_of(const std::vector<Index>& indices) {
  std::vector<Expr> extents;
  for (const Index& index : indices) extents.push_back(index.extent);
  return extents;
}

Expr bundle(const std::vector<Expr>& parts) { return call("a bundle", Type::none, parts); }

bool same_extent(const Expr& a, const Expr& b) {
  return a == b || as_integer(simplify(unclamped(a) - unclamped(b))) == 0;
}

Expr groups_in(const Expr& extent, const Expr& size) {
  return size->op == Op::floor_div && same_extent(size->args[0], extent) && !as_integer(size->args[1]) ? size->args[1]
                                                                                                       : Expr();
}

bool covers_array(const Expr& element, const std::vector<Index>& indices, const Symbols& symbols) {
  const std::vector<Expr>& shape = symbols.arrays.at(element->name).shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Expr& subscript = element->args[axis];
    const auto index = std::ranges::find(indices, subscript->name, &Index::name);
    if (index == indices.end() || !same_extent(index->extent, shape[axis]) ||
        std::ranges::count(element->args, subscript) > 1) {
      return false;
    }
  }
  return true;
}

std::size_t leading_guards(const Step& step) {
  const std::vector<Index> reduced = indices_not_in(step.target, step.indices);
  const auto is_inner = [&](const Guard& guard) { return mentions(guard.test, reduced); };
  return static_cast<std::size_t>(std::ranges::find_if(step.guards, is_inner) - step.guards.begin());
}

namespace {

/// The two factors that make the step a matrix product, or none.
std::vector<Expr> matrices_of(const Step& step) {
  if (step.combine != Op::add || !is_float(step.value->type)) return {};
  const std::vector<Index> kept = indices_in(step.target, step.indices);
  const std::vector<Index> summed = indices_not_in(step.target, step.indices);
  std::vector<Expr> factors = factors_of(step.value).factors;
  // Scales come last, so that the matrices are found first.
  std::ranges::stable_partition(factors, [](const Expr& factor) { return is_narrow(unwidened_type(factor)); });
  for (auto a = factors.begin(); a != factors.end(); ++a) {
    for (auto b = a + 1; b != factors.end(); ++b) {
      if (mentions(*b, indices_in(*a, summed)) && mentions(*a, indices_not_in(*b, kept)) &&
          mentions(*b, indices_not_in(*a, kept))) {
        return {*a, *b};
      }
    }
  }
  return {};
}

}  // namespace

bool is_matrix_product(const Step& step) { return !matrices_of(step).empty(); }

Type operand_type(const Step& step) {
  const std::vector<Expr> matrices = matrices_of(step);
  if (matrices.empty()) return Type::none;
  // Eight bits have neither the range nor the digits for a gradient, and `bf16` holds all their values.
  const auto type_of = [](const Expr& factor) {
    const Type type = unwidened_type(factor);
    return bytes_of(type) == 1 ? Type::none : type;
  };
  const Type a = type_of(matrices[0]);
  const Type b = type_of(matrices[1]);
  if (a == Type::none && b == Type::none) return Type::bf16;
  const Type type = std::max(a, b);
  return is_narrow(type) && (a == b || std::min(a, b) == Type::none) ? type : Type::none;
}

}  // namespace warploom::gradient
