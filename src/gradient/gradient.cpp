#include "gradient/gradient.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analysis/dependence.h"
#include "analysis/graph/nodes.h"
#include "analysis/passes.h"
#include "gradient/nests.h"
#include "gradient/prune.h"
#include "gradient/saving.h"
#include "gradient/tapes.h"
#include "gradient/versions.h"
#include "ir/names.h"
#include "ir/verify.h"

namespace warploom::gradient {
namespace {

/// A loop whose tape has so many times the elements of the largest parameter keeps its state only now and then.
constexpr double largest_plain_tape = 8;
constexpr std::int64_t longest_plain_loop = 64;

/// The kernel with each loop's kind, and without what only says how to run it.
Kernel prepared(Kernel kernel) {
  if (kernel.stage != Stage::loops) {
    throw Error(kernel.span,
                fmt::format("{} is already {}, which has no gradient", kernel.name, spelling(kernel.stage)),
                "differentiate the kernel as it was written");
  }
  kernel.body = rewrite(kernel.body, [](Stmt stmt) {
    if (auto* loop = as<For>(stmt)) *loop = {loop->index, loop->begin, loop->end, loop->step, std::move(loop->body)};
    for (const Expr* expr : expressions_of(stmt)) {
      if (may_fault(*expr)) {
        throw Error(stmt.span, "this access has been given its guard already, and that has no gradient",
                    "differentiate the kernel as it was written");
      }
    }
    return Block{std::move(stmt)};
  });
  kernel = tidy_statements(inline_lets(make_names_unique(std::move(kernel)), Lets::indices));
  mark_loops(kernel.body, premises_of(kernel));
  return kernel;
}

/// The floats among `choices` that are named, in the order of the names.
std::vector<Buffer> picked(const std::vector<Buffer>& choices, const std::vector<std::string>& names, const char* what,
                           const Kernel& kernel) {
  std::vector<Buffer> floats;
  std::vector<std::string> known;
  for (const Buffer& choice : choices) {
    if (!is_float(choice.type)) continue;
    floats.push_back(choice);
    known.push_back(choice.name);
  }
  if (floats.empty())
    throw Error(kernel.span, fmt::format("{} has no {} of a float type, and so no gradient", kernel.name, what));
  if (names.empty()) return floats;
  std::vector<Buffer> found;
  for (const std::string& name : names) {
    const auto choice = std::ranges::find(floats, name, &Buffer::name);
    if (choice == floats.end()) {
      throw Error(
          fmt::format("{} has no {} '{}' of a float type; it has {}", kernel.name, what, name, fmt::join(known, ", ")));
    }
    if (std::ranges::count(names, name) > 1) throw Error(fmt::format("'{}' is named twice", name));
    found.push_back(*choice);
  }
  return found;
}

class Derivation {
 public:
  Derivation(const Kernel& kernel, const GradientOptions& options) : kernel_(prepared(kernel)), symbols_(kernel_) {
    Steps steps = forward_steps();
    NameSet signature;
    for (const Buffer& array : inputs_) signature.insert(array.name);
    for (const Buffer& array : results_) signature.insert(array.name);
    std::vector<std::string> of = options.of;
    for (std::string& name : of) name = updated_.contains(name) ? updated_.at(name) : name;
    for (const Buffer& result : picked(results_, of, "result", kernel)) {
      seeds_.push_back(like(result, "d_" + result.name));
      ends_.seeds[finals_.at(result.name)] = seeds_.back().name;
    }
    int bytes = 0;
    for (const Buffer& parameter : picked(inputs_, options.wrt, "parameter", kernel)) {
      gradients_.push_back(like(parameter, "d_" + parameter.name));
      ends_.gradients[parameter.name] = gradients_.back().name;
      bytes = std::max(bytes, bytes_of(parameter.type));
    }
    NameSet kept;
    for (const Buffer& result : results_) {
      kept.insert(finals_.at(result.name));
      if (is_float(result.type) && bytes_of(result.type) >= std::max(bytes, 2))
        ends_.results.insert(finals_.at(result.name));
    }
    signature.insert(kept.begin(), kept.end());
    steps = without_copies(without_idle_axes(live_steps(std::move(steps), kept), kept, symbols_), signature, symbols_);
    reverse(steps);
  }

  Kernel gradient(bool with_results) {
    Steps steps = whole_.forward;
    std::vector<Buffer> outputs = with_results ? results_ : std::vector<Buffer>();
    for (const Buffer& result : outputs) steps.push_back(copy_of(finals_.at(result.name), result));
    steps.insert(steps.end(), whole_.backward.begin(), whole_.backward.end());
    outputs.insert(outputs.end(), gradients_.begin(), gradients_.end());
    return finished("_grad", seeds_, outputs, std::move(steps));
  }

  Passes passes() {
    NameSet finals;
    for (const auto& [result, array] : finals_) finals.insert(array);
    Split parts = split(whole_, ends_, finals, kernel_, symbols_);
    std::vector<Buffer> outputs = results_;
    std::vector<Buffer> given;
    for (const Buffer& result : results_) {
      parts.forward.push_back(copy_of(finals_.at(result.name), result));
      if (parts.saved.erase(finals_.at(result.name)) > 0)
        given.push_back(read_from(result, finals_.at(result.name), parts.backward));
    }
    for (const auto& [array, type] : parts.saved) {
      Buffer saved = symbols_.arrays.at(array);
      saved.type = type;
      outputs.push_back(like(saved, "saved_" + array));
      parts.forward.push_back(copy_of(array, outputs.back()));
      given.push_back(read_from(outputs.back(), array, parts.backward));
    }
    given.insert(given.end(), seeds_.begin(), seeds_.end());
    return {finished("_forward", {}, outputs, std::move(parts.forward)),
            finished("_backward", given, gradients_, std::move(parts.backward))};
  }

 private:
  /// An array for the signature.
  Buffer like(const Buffer& model, const std::string& stem) {
    Buffer array = {symbols_.names.fresh(stem), model.type, model.shape};
    symbols_.axis_names[array.name] = symbols_.axis_names[model.name];
    return symbols_.arrays[array.name] = array;
  }

  Step copy_of(const std::string& array, const Buffer& copy) {
    const Expr element = symbols_.element_of(array);
    return {Step::Kind::define,
            symbols_.axes_of(array),
            {},
            load(copy.name, copy.type, element->args),
            cast(copy.type, element),
            {},
            kernel_.span};
  }

  static Buffer read_from(const Buffer& parameter, const std::string& array, Steps& steps) {
    const auto redirected = [&](const Expr& part) {
      if (part->op != Op::load || part->name != array) return part;
      return cast(part->type, load(parameter.name, parameter.type, part->args));
    };
    for (Step& step : steps) map_reads(step, [&](const Expr& expr) { return rewrite(expr, redirected); });
    return parameter;
  }

  /// The body as steps that write only temporaries. `finals_` says which of those holds each result.
  Steps forward_steps() {
    Block body;
    for (const Stmt& stmt : kernel_.body) (as<Check>(stmt) != nullptr ? symbols_.checks : body).push_back(stmt);
    Block start;
    std::vector<Buffer> updated;
    for (const auto& [declared, passing, span] : kernel_.parameters) {
      const Buffer array = {declared.name, declared.type, declared.shape};
      if (passing != Passing::out) inputs_.push_back(array);
      if (passing != Passing::out && passing != Passing::inout) continue;
      const Buffer result = passing == Passing::out ? array : like(array, array.name + "_out");
      (passing == Passing::out ? results_ : updated).push_back(result);
      const Buffer own = like(array, array.name + "_value");
      finals_[result.name] = own.name;
      for (Stmt& stmt : body) rename_buffer(stmt, array.name, own.name);
      start.push_back({Decl{own}, span});
      if (passing == Passing::out) continue;
      start.push_back(copying(array, own, span));
      updated_[array.name] = result.name;
    }
    results_.insert(results_.end(), updated.begin(), updated.end());
    append(start, std::move(body));
    std::map<std::string, std::string> latest;
    Steps steps = with_versions(flatten(start, symbols_), symbols_, latest);
    for (auto& [result, array] : finals_) array = latest.contains(array) ? latest.at(array) : array;
    return steps;
  }

  Stmt copying(const Buffer& from, const Buffer& to, const SourceSpan& span) {
    std::vector<Index> indices;
    for (const Index& axis : symbols_.axes_of(from.name)) indices.push_back(symbols_.new_index(axis.name, axis.extent));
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

  [[nodiscard]] NameSet needed_by_gradients() const {
    Steps steps = whole_.forward;
    steps.insert(steps.end(), whole_.backward.begin(), whole_.backward.end());
    NameSet wanted;
    for (const Buffer& array : gradients_) wanted.insert(array.name);
    NameSet needed;
    visit_statements(live_steps(std::move(steps), wanted), [&](const Step& step) { needed.merge(writes_of(step)); });
    return needed;
  }

  /// Reverses the steps, and again with checkpoints if a tape turns out large.
  void reverse(Steps& steps) {
    const Symbols before = symbols_;
    whole_ = reversed(steps, ends_, symbols_);
    const NameSet needed = needed_by_gradients();
    std::vector<Buffer> parameters = inputs_;
    parameters.insert(parameters.end(), results_.begin(), results_.end());
    NameSet long_loops;
    for (const auto& [tape, loop] : whole_.tapes) {
      if (!needed.contains(tape)) continue;
      if (!loop.most_trips) {
        throw Error(loop.span,
                    "the gradient needs the state at each step of this loop, whose range has no evident bound",
                    "bound it by a size, as in '0..min(n[b], N)'");
      }
      if (size_beside(symbols_.arrays.at(tape), parameters, symbols_) >= largest_plain_tape)
        long_loops.insert(loop.counter.name);
    }
    const auto is_long = [&](const Step& step) {
      bool has_product = false;
      visit_statements(step.body, [&](const Step& inner) { has_product = has_product || is_matrix_product(inner); });
      // A loop around matrix products already takes its steps a chunk at a time.
      return long_loops.contains(step.counter.name) && !has_product && symbols_.is_uniform(step.counter.extent) &&
             as_integer(step.counter.extent).value_or(longest_plain_loop + 1) > longest_plain_loop;
    };
    if (std::ranges::none_of(steps, is_long)) return;
    symbols_ = before;
    NameSet stretches;
    for (Step& step : steps) {
      if (!is_long(step)) continue;
      step = in_stretches(std::move(step), symbols_);
      stretches.insert(step.counter.name);
    }
    whole_ = reversed(steps, ends_, symbols_);
    for (const auto& [tape, loop] : whole_.tapes) {
      if (stretches.contains(loop.counter.name)) whole_.checkpoints.insert(tape);
    }
  }

  Kernel finished(const char* suffix, const std::vector<Buffer>& given, const std::vector<Buffer>& outputs,
                  Steps steps) {
    // It has no span, since what `tune` stores for the kernel's text is not for this one.
    Kernel result = {.name = kernel_.name + suffix, .sizes = kernel_.sizes};
    NameSet signature;
    NameSet wanted;
    for (const auto& [array, passing, span] : kernel_.parameters) {
      if (passing != Passing::out)
        result.parameters.push_back({array, passing == Passing::value ? passing : Passing::in, span});
    }
    for (const Buffer& array : given) result.parameters.push_back({array, Passing::in, kernel_.span});
    for (const Buffer& array : outputs) {
      result.parameters.push_back({array, Passing::out, kernel_.span});
      wanted.insert(array.name);
    }
    for (const Parameter& parameter : result.parameters) signature.insert(parameter.buffer.name);
    steps = without_copies(live_steps(std::move(steps), wanted), signature, symbols_);
    Block body = nests_of(steps, signature, symbols_);
    for (const Stmt& check : symbols_.checks) {
      const auto is_same = [&](const Stmt& other) {
        return as<Check>(other)->condition == as<Check>(check)->condition;
      };
      if (std::ranges::none_of(result.body, is_same)) result.body.push_back(check);
    }
    append(result.body, std::move(body));
    result = restore_names(make_names_unique(std::move(result)));
    try {
      verify(result);
    } catch (const Error& error) {
      internal_error(fmt::format("differentiation gave IR that fails the verifier: {}", error.what()));
    }
    return result;
  }

  Kernel kernel_;
  Symbols symbols_;
  std::vector<Buffer> inputs_;
  std::vector<Buffer> results_;
  std::vector<Buffer> seeds_;
  std::vector<Buffer> gradients_;
  std::map<std::string, std::string> finals_;
  std::map<std::string, std::string> updated_;  ///< From each `inout` array to the result that has its final value.
  Ends ends_;
  Reversed whole_;
};

}  // namespace
}  // namespace warploom::gradient

namespace warploom {

Kernel gradient_of(const Kernel& kernel, const GradientOptions& options) {
  return gradient::Derivation(kernel, options).gradient(options.with_results);
}

Passes passes_of(const Kernel& kernel, const std::vector<std::string>& wrt) {
  return gradient::Derivation(kernel, {.wrt = wrt}).passes();
}

}  // namespace warploom
