#include "api/program.h"

#include "api/caller.h"
#include "api/example.h"
#include "api/explain.h"
#include "api/page/page.h"
#include "frontend/parse.h"
#include "ir/json.h"
#include "ir/print.h"
#include "runtime/binding.h"
#include "runtime/files.h"
#include "runtime/fork.h"
#include "runtime/toolchain.h"

namespace warploom {
namespace {

constexpr std::size_t largest_source_file = std::size_t{64} << 20U;

std::string compile(const std::string& source, const Target& target, Artifact artifact) {
  switch (target.dialect) {
    case Dialect::cuda: return compile_cuda(source, target, artifact);
    case Dialect::hip: return compile_hip(source, target, artifact);
    case Dialect::cpp: return compile_cpu(source, artifact);
  }
  internal_error("unknown dialect");
}

}  // namespace

struct Program::State {
  State(Kernel kernel, ProgramOptions options) : pipeline(std::move(kernel), std::move(options)), caller(pipeline) {}

  Choice inspect(const Example& example) const {
    return pipeline.choose(pipeline.backend(example.location, Purpose::inspect), example.problem);
  }

  Pipeline pipeline;
  Caller caller;
};

Program::Program(Kernel kernel, ProgramOptions options) {
  const DelayForks delay;
  state_ = std::make_unique<State>(std::move(kernel), std::move(options));
}

Program::~Program() = default;
Program::Program(Program&&) noexcept = default;
Program& Program::operator=(Program&&) noexcept = default;

const Pipeline& Program::pipeline() const { return state_->pipeline; }
const Kernel& Program::kernel() const { return pipeline().kernel(); }
const ProgramOptions& Program::options() const { return pipeline().options(); }

std::string Program::target_name(Location location) const {
  const DelayForks delay;
  const Backend backend = pipeline().backend(location, Purpose::inspect);
  return backend.target ? backend.target->name : "interpreter";
}

void Program::call(std::span<Argument> arguments, const CallOptions& options) const {
  state_->caller.call(arguments, options);
}

void Program::check(Stream stream) const { state_->caller.check(stream); }

std::string Program::take_warning() const { return state_->caller.take_warning(); }

Example Program::example(std::span<const Argument> arguments, const Integers& sizes) const {
  const DelayForks delay;
  const Integers values = bind_sizes(kernel(), arguments, sizes);
  return {problem_of(kernel(), arguments, values), location_of(kernel(), arguments)};
}

Example Program::example(const Integers& sizes) const {
  const DelayForks delay;
  return assume_sizes(kernel(), sizes);
}

void Program::prepare(const Example& example) const {
  const DelayForks delay;
  const Backend backend = pipeline().backend(example.location, Purpose::run);
  if (backend.device != nullptr) pipeline().plan(pipeline().choose(backend, example.problem), example.problem);
}

std::vector<RegionReport> Program::decisions(const Example& example) const {
  const DelayForks delay;
  if (options().target == "interpreter" || kernel().stage != Stage::loops) return {};
  return report(*state_->inspect(example).schedule);
}

std::vector<Settings> Program::candidates(const Example& example) const {
  const DelayForks delay;
  return pipeline().candidates(pipeline().backend(example.location, Purpose::inspect), example.problem);
}

std::string Program::output(Output what, const Example& example) const {
  const DelayForks delay;
  if (what == Output::html) return to_html(pipeline(), explain_program(*this, example));
  if (what == Output::json) return to_json(pipeline().at_stage(kernel().stage, example));
  if (what == Output::loops) return print(pipeline().at_stage(Stage::loops, example));
  if (what == Output::tiles) return print(pipeline().at_stage(Stage::tiles, example));
  if (what == Output::threads) return print(pipeline().at_stage(Stage::threads, example));
  const Choice choice = state_->inspect(example);
  const std::string& source = pipeline().code(choice).source->text;
  if (what == Output::source) return source;
  return compile(source, *choice.backend.target, what == Output::binary ? Artifact::binary : Artifact::assembly);
}

std::string Program::explain(const Example& example) const {
  const DelayForks delay;
  return to_text(explain_program(*this, example));
}

Kernel load_kernel(const std::string& path, const std::string& name) {
  return parse_kernel(read_file(path, largest_source_file), path, name);
}

}  // namespace warploom
