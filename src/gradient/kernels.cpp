#include "gradient/kernels.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/dependence.h"
#include "analysis/graph/nodes.h"
#include "analysis/passes.h"
#include "gradient/nests.h"
#include "gradient/owners.h"
#include "gradient/prune.h"
#include "gradient/ranges.h"
#include "gradient/versions.h"
#include "ir/names.h"
#include "ir/verify.h"

namespace warploom::gradient {
namespace {

constexpr const char* as_written = "differentiate the kernel as it was written";

/// The kernel with each loop's kind, and without what only says how to run it.
Kernel prepared(Kernel kernel) {
  if (kernel.stage != Stage::loops)
    throw Error(kernel.span,
                fmt::format("{} is already {}, which has no gradient", kernel.name, spelling(kernel.stage)),
                as_written);
  kernel.body = rewrite(kernel.body, [](Stmt stmt) {
    if (auto* loop = as<For>(stmt)) *loop = {loop->index, loop->begin, loop->end, loop->step, std::move(loop->body)};
    for (const Expr* expr : expressions_of(stmt)) {
      if (may_fault(*expr) && as<Call>(stmt) == nullptr)
        throw Error(stmt.span, "this access has been given its guard already, and that has no gradient", as_written);
    }
    return Block{std::move(stmt)};
  });
  kernel = count_from_offsets(tidy_statements(inline_lets(make_names_unique(std::move(kernel)), Lets::indices)));
  kernel = expose_segments(std::move(kernel));
  mark_loops(kernel.body, premises_of(kernel));
  return kernel;
}

}  // namespace

SteppedKernel::SteppedKernel(const Kernel& kernel) : source(prepared(kernel)), symbols(source) {
  Block body = with_ranges_clamped(without_checks(), symbols);
  Block start;
  std::vector<Buffer> last_values;
  for (const auto& [declared, passing, span, complex] : source.parameters) {
    const Buffer array = {declared.name, declared.type, declared.shape};
    if (passing != Passing::out) inputs.push_back(array);
    if (passing != Passing::out && passing != Passing::inout) continue;
    const Buffer result = passing == Passing::out ? array : like(array, array.name + "_out");
    (passing == Passing::out ? results : last_values).push_back(result);
    const Buffer own = like(array, array.name + "_value");
    finals[result.name] = own.name;
    for (Stmt& stmt : body) rename_buffer(stmt, array.name, own.name);
    start.push_back({Decl{own}, span});
    if (passing == Passing::out) continue;
    start.push_back(copying(array, own, span));
    updated[array.name] = result.name;
  }
  results.insert(results.end(), last_values.begin(), last_values.end());
  append(start, std::move(body));

  Flattened flat = flatten(start, symbols);
  flat.steps = with_last_writers(std::move(flat.steps), symbols);
  std::map<std::string, std::string> latest;
  steps = with_versions(flat, symbols, latest);
  for (auto& [result, array] : finals) array = latest.contains(array) ? latest.at(array) : array;
  NameSet fixed = final_arrays();
  steps = without_idle_axes(live_steps(std::move(steps), fixed), fixed, symbols);
  for (const Buffer& array : inputs) fixed.insert(array.name);
  for (const Segments& each : flat.segments) fixed.insert(each.owner);
  steps = with_segmented_products(without_copies(std::move(steps), fixed, symbols), flat.segments, symbols);
}

/// Sets aside the statements that only test the arguments.
Block SteppedKernel::without_checks() {
  const NameSet written = effects_of(source.body).writes;
  Block body;
  for (const Stmt& stmt : source.body) {
    const auto* decl = as<Decl>(stmt);
    if (decl != nullptr && decl->buffer.space == Space::faults) {
      symbols.fault_flag = decl->buffer.name;
      continue;
    }
    Effects effects = effects_of(stmt);
    effects.reads.erase(symbols.fault_flag);
    const bool only_reports = effects.writes == NameSet{symbols.fault_flag} && !meet(effects.reads, written);
    (as<Check>(stmt) != nullptr ? symbols.checks : only_reports ? symbols.reports : body).push_back(stmt);
  }
  symbols.faults = source.faults;
  return body;
}

Stmt SteppedKernel::copying(const Buffer& from, const Buffer& to, const SourceSpan& span) {
  std::vector<Index> indices;
  for (const Index& axis : symbols.axes_of(from.name)) indices.push_back(symbols.new_index(axis.name, axis.extent));
  const std::vector<Expr> point = variables_of(indices);
  Stmt stmt = {Store{load(to.name, to.type, point), load(from.name, from.type, point)}, span};
  for (auto index = indices.rbegin(); index != indices.rend(); ++index) {
    stmt = {For{variable(index->name),
                constant(Type::i64, 0),
                index->extent,
                constant(Type::i64, 1),
                {std::move(stmt)},
                LoopKind::map},
            span};
  }
  return stmt;
}

Buffer SteppedKernel::like(const Buffer& model, const std::string& stem) {
  const Buffer array = {symbols.names.fresh(stem), model.type, model.shape};
  symbols.axis_names[array.name] = symbols.axis_names[model.name];
  return symbols.arrays[array.name] = array;
}

Step SteppedKernel::copy_of(const std::string& array, const Buffer& copy) {
  const Expr element = symbols.element_of(array);
  return {Step::Kind::define,
          symbols.axes_of(array),
          {},
          load(copy.name, copy.type, element->args),
          cast(copy.type, element),
          {},
          source.span};
}

NameSet SteppedKernel::final_arrays() const {
  NameSet arrays;
  for (const auto& [result, array] : finals) arrays.insert(array);
  return arrays;
}

Kernel SteppedKernel::kernel_of(const std::string& name, const std::vector<Buffer>& given,
                                const std::vector<Buffer>& outputs, Steps own) {
  // It has no span, since what `tune` stores for the source's text is not for this kernel.
  Kernel kernel = {.name = name, .sizes = source.sizes};
  for (const auto& [array, passing, span, complex] : source.parameters) {
    if (passing != Passing::out)
      kernel.parameters.push_back({array, passing == Passing::value ? passing : Passing::in, span});
  }
  for (const Buffer& array : given) kernel.parameters.push_back({array, Passing::in, source.span});
  NameSet wanted;
  for (const Buffer& array : outputs) {
    kernel.parameters.push_back({array, Passing::out, source.span});
    wanted.insert(array.name);
  }
  NameSet signature;
  for (const Parameter& parameter : kernel.parameters) signature.insert(parameter.buffer.name);

  for (const Stmt& check : symbols.checks) {
    const auto is_same = [&](const Stmt& other) { return as<Check>(other)->condition == as<Check>(check)->condition; };
    if (std::ranges::none_of(kernel.body, is_same)) kernel.body.push_back(check);
  }
  if (!symbols.reports.empty()) {
    kernel.faults = symbols.faults;
    kernel.body.push_back({Decl{{symbols.fault_flag, Type::i32, {1}, Space::faults}}, source.span});
    append(kernel.body, symbols.reports);
  }
  append(kernel.body,
         nests_of(without_copies(live_steps(std::move(own), wanted), signature, symbols), signature, symbols));
  kernel = restore_names(make_names_unique(std::move(kernel)));
  try {
    verify(kernel);
  } catch (const Error& error) {
    internal_error(fmt::format("{} is IR that fails the verifier: {}", name, error.what()));
  }
  return kernel;
}

}  // namespace warploom::gradient
