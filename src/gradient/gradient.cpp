#include "gradient/gradient.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "gradient/fission.h"
#include "gradient/kernels.h"
#include "gradient/prune.h"
#include "gradient/saving.h"
#include "gradient/scales.h"
#include "gradient/tapes.h"
#include "ir/exits.h"

namespace warploom::gradient {
namespace {

/// A loop whose tape has so many times the elements of the largest parameter keeps its state only now and then.
constexpr double largest_plain_tape = 8;
constexpr std::int64_t longest_plain_loop = 64;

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

void refuse_early_exits(const Kernel& kernel) {
  visit(kernel.body, [](const Stmt& stmt) {
    if (const auto* loop = as<For>(stmt); loop == nullptr || !may_end_early(*loop)) return;
    throw Error(stmt.span, "a loop that data can end has no gradient",
                "write a 'for' with an 'if' in place of 'while' or 'break'");
  });
}

class Derivation {
 public:
  Derivation(const Kernel& kernel, const GradientOptions& options) : kernel_(kernel), symbols_(kernel_.symbols) {
    std::vector<std::string> of = options.of;
    for (std::string& name : of) name = kernel_.updated.contains(name) ? kernel_.updated.at(name) : name;
    for (const Buffer& result : picked(kernel_.results, of, "result", kernel)) {
      seeds_.push_back(kernel_.like(result, "d_" + result.name));
      ends_.seeds[kernel_.finals.at(result.name)] = seeds_.back().name;
    }
    int bytes = bytes_of(Type::bf16);
    for (const Buffer& parameter : picked(kernel_.inputs, options.wrt, "parameter", kernel)) {
      gradients_.push_back(kernel_.like(parameter, "d_" + parameter.name));
      ends_.gradients[parameter.name] = gradients_.back().name;
      bytes = std::max(bytes, bytes_of(parameter.type));
    }
    for (const Buffer& result : kernel_.results) {
      if (is_float(result.type) && bytes_of(result.type) >= bytes) ends_.results.insert(kernel_.finals.at(result.name));
    }
    for (const Parameter& parameter : kernel.parameters) parameters_.push_back(parameter.buffer);
    reverse(kernel_.steps);
    whole_.backward = live_steps(std::move(whole_.backward), wanted());
    split_reverse_loops(whole_, parameters_, symbols_);
    take_scales_from_factors(whole_, symbols_);
    whole_.backward = live_steps(std::move(whole_.backward), wanted());
  }

  Kernel gradient(bool with_results) {
    Steps steps = in_plain_loops(whole_.forward);
    std::vector<Buffer> outputs = with_results ? kernel_.results : std::vector<Buffer>();
    for (const Buffer& result : outputs) steps.push_back(kernel_.copy_of(kernel_.finals.at(result.name), result));
    steps.insert(steps.end(), whole_.backward.begin(), whole_.backward.end());
    outputs.insert(outputs.end(), gradients_.begin(), gradients_.end());
    append(symbols_.reports, symbols_.overlap_reports);
    return kernel_.kernel_of(kernel_.source.name + "_grad", seeds_, outputs, std::move(steps));
  }

  Passes passes() {
    Split parts = split(whole_, ends_, kernel_.final_arrays(), parameters_, symbols_);
    std::vector<Buffer> outputs = kernel_.results;
    std::vector<Buffer> given;
    for (const Buffer& result : kernel_.results) {
      const std::string& array = kernel_.finals.at(result.name);
      parts.forward.push_back(kernel_.copy_of(array, result));
      if (parts.saved.erase(array) > 0) given.push_back(read_from(result, array, parts.backward));
    }
    for (const auto& [array, type] : parts.saved) {
      Buffer saved = symbols_.arrays.at(array);
      saved.type = type;
      outputs.push_back(kernel_.like(saved, "saved_" + array));
      parts.forward.push_back(kernel_.copy_of(array, outputs.back()));
      given.push_back(read_from(outputs.back(), array, parts.backward));
    }
    given.insert(given.end(), seeds_.begin(), seeds_.end());
    Kernel forward =
        kernel_.kernel_of(kernel_.source.name + "_forward", {}, outputs, in_plain_loops(std::move(parts.forward)));
    append(symbols_.reports, symbols_.overlap_reports);
    return {std::move(forward),
            kernel_.kernel_of(kernel_.source.name + "_backward", given, gradients_, std::move(parts.backward))};
  }

 private:
  static Buffer read_from(const Buffer& parameter, const std::string& array, Steps& steps) {
    const auto redirected = [&](const Expr& part) {
      if (part->op != Op::load || part->name != array) return part;
      return cast(part->type, load(parameter.name, parameter.type, part->args));
    };
    for (Step& step : steps) map_reads(step, [&](const Expr& expr) { return rewrite(expr, redirected); });
    return parameter;
  }

  [[nodiscard]] Steps in_plain_loops(Steps forward) const {
    for (Step& step : forward) {
      const auto cut = stretches_.find(step.counter.name);
      if (cut != stretches_.end() && !step.body.empty() && step.body.back().counter.name == cut->second.name)
        step = without_stretches(std::move(step), cut->second);
    }
    return forward;
  }

  [[nodiscard]] NameSet wanted() const {
    NameSet names;
    for (const Buffer& array : gradients_) names.insert(array.name);
    return names;
  }

  [[nodiscard]] NameSet needed_by_gradients() const {
    Steps steps = whole_.forward;
    steps.insert(steps.end(), whole_.backward.begin(), whole_.backward.end());
    NameSet needed;
    visit_statements(live_steps(std::move(steps), wanted()), [&](const Step& step) { needed.merge(writes_of(step)); });
    return needed;
  }

  /// Reverses the steps, and again with checkpoints if a tape turns out large.
  void reverse(Steps& steps) {
    const Symbols before = symbols_;
    whole_ = reversed(steps, ends_, symbols_);
    const NameSet needed = needed_by_gradients();
    NameSet long_loops;
    for (const auto& [tape, loop] : whole_.tapes) {
      if (!needed.contains(tape)) continue;
      if (!loop.most_trips) {
        throw Error(loop.span,
                    "the gradient needs the state at each step of this loop, whose range has no evident bound",
                    "bound it by a size, as in '0..min(n[b], N)'");
      }
      if (size_beside(symbols_.arrays.at(tape), parameters_, symbols_) >= largest_plain_tape)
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
    for (Step& step : steps) {
      if (!is_long(step)) continue;
      const Index counter = step.counter;
      step = in_stretches(std::move(step), symbols_);
      stretches_.emplace(step.counter.name, counter);
    }
    whole_ = reversed(steps, ends_, symbols_);
    for (const auto& [tape, loop] : whole_.tapes) {
      if (stretches_.contains(loop.counter.name)) whole_.checkpoints.insert(tape);
    }
  }

  SteppedKernel kernel_;
  Symbols& symbols_;
  std::vector<Buffer> parameters_;
  std::vector<Buffer> seeds_;
  std::vector<Buffer> gradients_;
  Ends ends_;
  Reversed whole_;
  std::map<std::string, Index> stretches_;  ///< From each loop over stretches to the counter that it has cut up.
};

}  // namespace
}  // namespace warploom::gradient

namespace warploom {

Kernel gradient_of(const Kernel& kernel, const GradientOptions& options) {
  gradient::refuse_early_exits(kernel);
  return gradient::Derivation(kernel, options).gradient(options.with_results);
}

Passes passes_of(const Kernel& kernel, const std::vector<std::string>& wrt) {
  gradient::refuse_early_exits(kernel);
  return gradient::Derivation(kernel, {.wrt = wrt}).passes();
}

}  // namespace warploom
