#include "api/pipeline.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analysis/analyse.h"
#include "gradient/chunks.h"
#include "ir/names.h"
#include "ir/print.h"
#include "ir/traverse.h"
#include "ir/verify.h"
#include "lower/lower.h"
#include "runtime/binding.h"
#include "runtime/cache.h"
#include "runtime/tuned.h"
#include "schedule/settings.h"

namespace warploom {
namespace {

/// A fixed size disappears. A fixed scalar is still passed, so a check holds it to its value.
Kernel fix(Kernel kernel, const std::vector<std::string>& names, const Integers& sizes) {
  Substitution values;
  for (const std::string& name : names) values[name] = constant(Type::i64, sizes.at(name));
  std::erase_if(kernel.sizes, [&](const std::string& size) { return values.contains(size); });
  Block body;
  for (Parameter& parameter : kernel.parameters) {
    Buffer& buffer = parameter.buffer;
    for (Expr& extent : buffer.shape) extent = substitute(extent, values);
    for (Expr& stride : buffer.strides) stride = substitute(stride, values);
    if (parameter.passing != Passing::value || !values.contains(buffer.name)) continue;
    body.push_back({Check{equal(variable(buffer.name, buffer.type), cast(buffer.type, values.at(buffer.name))),
                          fmt::format("this code was made for {} = {}", buffer.name, sizes.at(buffer.name))},
                    parameter.span});
  }
  append(body, substitute(kernel.body, values));
  kernel.body = std::move(body);
  return kernel;
}

/// A pass that breaks the rules is the compiler's fault, not the user's.
Kernel verified(Kernel kernel, const char* pass) {
  try {
    verify(kernel);
  } catch (const Error& error) {
    internal_error(fmt::format("{} gave IR that fails the verifier: {}", pass, error.what()));
  }
  return kernel;
}

/// What a device may change in a target.
std::string limits_of(const Target& target) {
  return fmt::format("{} {} {} {} {} {}", target.name, target.architecture, target.multiprocessors,
                     target.resident_threads, target.shared_bytes, target.resident_shared_bytes);
}

std::string spell_problem(const Problem& problem) {
  std::string text = fmt::format("{}", problem.sizes);
  for (const auto& [name, array] : problem.arrays) {
    text += fmt::format(" {} {} {}", name, array.strides, array.address_alignment);
  }
  return text;
}

ProgramOptions options_for(const Kernel& kernel, ProgramOptions options) {
  if (kernel.stage != Stage::loops) {
    if (options.target == "auto") options.target = kernel.target;
    if (options.target != kernel.target) {
      throw Error(fmt::format("{} is already scheduled for {}, so it cannot use target {}", kernel.name, kernel.target,
                              options.target));
    }
    if (!options.settings.empty()) throw Error(kernel.name + " is already scheduled, so there is nothing to set");
  }
  check_target(options);
  reject_unknown_settings(options.settings);
  return options;
}

}  // namespace

Pipeline::Pipeline(Kernel kernel, ProgramOptions options)
    : kernel_(std::move(kernel)),
      options_(options_for(kernel_, std::move(options))),
      digests_{digest({print(kernel_)})} {
  if (kernel_.span.file && !kernel_.span.file->text.empty())
    digests_.push_back(digest({kernel_.name, kernel_.span.file->text}));
  if (kernel_.stage == Stage::loops && options_.target != "interpreter") fixed_names_ = sizes_to_fix(kernel_);
  visit(kernel_.body, [&](const Stmt& stmt) {
    if (const auto* decl = as<Decl>(stmt))
      std::ranges::copy(decl->buffer.shape, std::back_inserter(temporary_extents_));
  });
}

std::vector<std::int64_t> Pipeline::fixed_values(const Integers& sizes) const {
  std::vector<std::int64_t> values;
  values.reserve(fixed_names_.size());
  for (const std::string& name : fixed_names_) values.push_back(sizes.at(name));
  if (const std::int64_t rows = rows_in_chunk(kernel_, sizes)) values.push_back(rows);
  return values;
}

const Kernel& Pipeline::analysed(const Integers& sizes) const {
  if (kernel_.stage != Stage::loops || options_.target == "interpreter") return kernel_;
  const std::vector<std::int64_t> values = fixed_values(sizes);
  return analysed_.get(values, [&] {
    const Kernel whole = values.size() > fixed_names_.size() ? in_chunks(kernel_, sizes, values.back()) : kernel_;
    return verified(analyse(fix(whole, fixed_names_, sizes)), "analysis");
  });
}

Problem Pipeline::visible(Problem problem, Shapes shapes) const {
  std::vector<Expr> extents;
  for (const Parameter& array : kernel_.parameters) std::ranges::copy(array.buffer.shape, std::back_inserter(extents));
  if (shapes == Shapes::of_all_arrays) std::ranges::copy(temporary_extents_, std::back_inserter(extents));
  for (const Parameter& scalar : kernel_.parameters) {
    const std::string& name = scalar.buffer.name;
    const auto is_shaped = [&](const Expr& extent) { return mentions(extent, name); };
    if (std::ranges::count(fixed_names_, name) == 0 && std::ranges::none_of(extents, is_shaped))
      problem.sizes.erase(name);
  }
  return problem;
}

Choice Pipeline::choose(const Backend& backend, const Problem& problem) const {
  if (const auto tuned = options_.use_tuned ? find_tuned(backend, problem) : std::nullopt) {
    try {
      reject_unknown_settings(*tuned);
      Choice choice = choose(backend, problem, *tuned);
      choice.tuned = true;
      return choice;
    } catch (const Error& error) {
      report_unusable_tuning(kernel_.name, error.what());
    }
  }
  return choose(backend, problem, options_.settings);
}

Choice Pipeline::choose(const Backend& backend, const Problem& problem, const Settings& settings) const {
  if (!backend.target) throw Error("the interpreter compiles nothing; name another target");
  Choice choice = {.backend = backend, .key = limits_of(*backend.target)};
  if (kernel_.stage != Stage::loops) return choice;
  std::string request =
      fmt::format("{} {} {} {}", fmt::ptr(backend.device), choice.key, settings, spell_problem(visible(problem)));
  if (const std::lock_guard lock(last_mutex_); last_choice_.first == request) return last_choice_.second;
  choice.scheduled_for = std::make_shared<const Target>(*backend.target);
  choice.schedule = choose_schedule(analysed(problem.sizes), *choice.scheduled_for, visible(problem), settings);
  choice.key += fmt::format(" {} {}", fixed_values(problem.sizes), schedule_key(*choice.schedule));
  const std::lock_guard lock(last_mutex_);
  last_choice_ = {std::move(request), choice};
  return choice;
}

std::vector<Settings> Pipeline::candidates(const Backend& backend, const Problem& problem) const {
  if (!backend.target || kernel_.stage != Stage::loops) return {};
  std::vector<Settings> found =
      tuning_candidates(analysed(problem.sizes), *backend.target, visible(problem), options_.settings);
  for (Settings& settings : found) {
    for (const auto& [key, value] : options_.settings) settings[key] = value;
  }
  return found;
}

std::optional<Settings> Pipeline::find_tuned(const Backend& backend, const Problem& problem) const {
  if (auto tuned = read_tuned(tuning_entries(backend, problem), kernel_.name)) return tuned;
  // Release 0.1.0 ran these rows' chips as `sm_80`, and stored their results under that name.
  constexpr std::array<std::string_view, 4> split_from_sm_80 = {"sm_86", "sm_89", "sm_100", "sm_120"};
  if (!backend.target || backend.device == nullptr || std::ranges::count(split_from_sm_80, backend.target->name) == 0 ||
      backend.device->native_target() != backend.target->name)
    return std::nullopt;
  return read_tuned(tuning_entries({target_named("sm_80"), backend.device}, problem), kernel_.name);
}

std::vector<std::string> Pipeline::tuning_entries(const Backend& backend, const Problem& problem) const {
  // Stored results are found by this text, so its form must not change.
  const std::string text = fmt::format("{} {} {}", describe(backend), options_.settings,
                                       spell_problem(visible(problem, Shapes::of_parameters)));
  std::vector<std::string> names = digests_;
  for (std::string& name : names) name = digest({name, text}) + ".tuned";
  return names;
}

Kernel Pipeline::tiles(const Choice& choice) const {
  if (!choice.schedule) return kernel_;
  return verified(apply_schedule(*choice.schedule, *choice.backend.target), "scheduling");
}

const Generated& Pipeline::code(const Choice& choice) const {
  return code_.get(choice.key, [&] {
    const Target& target = *choice.backend.target;
    auto threads = std::make_shared<const Kernel>(
        kernel_.stage == Stage::threads ? kernel_ : verified(lower(tiles(choice), target), "lowering"));
    return Generated{threads, std::make_shared<const Source>(emit(*threads, target))};
  });
}

Plan Pipeline::plan(const Choice& choice, const Problem& problem) const {
  const Generated& found = code(choice);
  Integers values = bind_placements(*found.threads, kernel_, problem);
  Device* device = choice.backend.device;
  const auto& module = modules_.get(
      {device, choice.key}, [&] { return device->load(*found.source, *found.threads, *choice.backend.target); });
  return {{device, found.threads, found.source, module}, std::move(values)};
}

Kernel Pipeline::at_stage(Stage stage, const Example& example) const {
  if (stage < kernel_.stage) {
    throw Error(fmt::format("{} is already {}, and there is no way back to {}", kernel_.name, spelling(kernel_.stage),
                            spelling(stage)));
  }
  if (stage == Stage::loops) {
    // Analysis would compile in a size that nobody gave.
    const auto assumed = [&](const std::string& name) { return example.assumed.contains(name); };
    return std::ranges::any_of(fixed_names_, assumed) ? kernel_ : analysed(example.problem.sizes);
  }
  const Choice choice = choose(backend(example.location, Purpose::inspect), example.problem);
  if (stage == Stage::threads) return *code(choice).threads;
  return tiles(choice);
}

}  // namespace warploom
