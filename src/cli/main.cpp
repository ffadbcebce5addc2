#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <new>

#include "cli/commands.h"
#include "runtime/leftovers.h"

namespace warploom::cli {
namespace {

using Command = int (*)(const Request&);

/// A flag that may be repeated, and takes one word each time.
CLI::Option* add_list(CLI::App& app, const std::string& flag, std::vector<std::string>& words, const std::string& form,
                      const std::string& help) {
  return app.add_option(flag, words, help)->type_name(form)->allow_extra_args(false);
}

void add_kernel_flags(CLI::App& app, Request& request) {
  app.add_option("FILE", request.file, "A .loom file, or what --emit ir or --emit json wrote")->type_name("");
  CLI::Option* einsum =
      app.add_option("-e,--einsum", request.einsum, "In place of FILE, such as 'ik,kj->ij'")->type_name("SUBSCRIPTS");
  app.add_option("--dtype", request.dtype, "The type of -e's operands (default: their files', else bf16)")
      ->type_name("TYPE")
      ->needs(einsum);
  app.add_option("--kernel", request.kernel, "Picks one of the file's kernels")->type_name("NAME")->excludes(einsum);
  CLI::Option* grad =
      add_list(app, "--grad", request.gradients, "NAME,...", "Uses the kernel's gradient by these parameters");
  CLI::Option* with_results =
      app.add_flag("--with-results", request.with_results, "The gradient gives the kernel's results too")->needs(grad);
  app.add_option("--pass", request.pass, "One half of the gradient, as training runs it")
      ->check(CLI::IsMember({"forward", "backward"}))
      ->needs(grad)
      ->excludes(with_results);
  app.add_option("--target", request.target, "See `warploom targets` (default: auto)")->type_name("T");
  add_list(app, "--size", request.sizes, "M=4096,N=4096", "Sizes that no input file decides");
  add_list(app, "--strides", request.strides, "NAME=1,4096", "An array's strides in elements (default: row-major)");
  add_list(app, "--set", request.settings, "KEY=VALUE", "Overrides a decision that `explain` shows");
  app.add_flag("--untuned", request.untuned, "Ignores what `tune` stored");
}

void add_input_flags(CLI::App& app, Request& request) {
  add_kernel_flags(app, request);
  add_list(
      app, "--in", request.inputs, "NAME=PATH|NUMBER",
      "A .npy, .npz or .safetensors file, a shard index, a number, or `random` (the default, if no file is given)");
  app.add_option("--seed", request.seed, "Of the random inputs")->type_name("N");
}

void add_run_flags(CLI::App& app, Request& request) {
  add_input_flags(app, request);
  add_list(app, "--out", request.outputs, "NAME=PATH", "Saves a result as .npy or .safetensors");
  app.add_flag("--check", request.check, "Compares the results with the interpreter's in f64");
  CLI::Option* emulate = app.add_flag("--emulate", request.emulate, "Runs a GPU target's source on the CPU");
  app.add_flag("--counts", request.counts, "Prints the emulator's bank conflicts and memory transactions")
      ->needs(emulate);
}

void add_compile_flags(CLI::App& app, Request& request) {
  add_kernel_flags(app, request);
  app.add_option("--emit", request.emit, "What to write (default: source)")
      ->check(CLI::IsMember({"source", "asm", "binary", "ir", "json"}));
  app.add_option("--stage", request.stage, "Of ir and json (default: loops)")
      ->check(CLI::IsMember({"loops", "tiles", "threads"}));
  app.add_option("-o,--output", request.output, "A .cu, .hip or .cpp file also gets a launcher and a C header")
      ->type_name("PATH");
}

int dispatch(int count, char** words) {
  Request request;
  Command command = nullptr;
  CLI::App app("Write the math, get the kernel.", "warploom");
  app.set_version_flag("--version", "warploom " WARPLOOM_VERSION);
  app.require_subcommand(0, 1);
  const auto add = [&](const char* name, const char* help, Command chosen) -> CLI::App& {
    return *app.add_subcommand(name, help)->callback([&command, chosen] { command = chosen; });
  };

  add_run_flags(add("run", "Runs a kernel on files or on random data", run_command), request);
  add_compile_flags(add("compile", "Prints or exports the generated code", compile_command), request);
  CLI::App& explain = add("explain", "Shows what was proven and decided, and why", explain_command);
  add_kernel_flags(explain, request);
  explain.add_option("--html", request.html, "Writes a page with pictures instead")->type_name("PATH");
  add_input_flags(add("bench", "Times a kernel", bench_command), request);
  CLI::App& tune = add("tune", "Times other schedules, and keeps the fastest for later calls", tune_command);
  add_input_flags(tune, request);
  tune.add_option("--candidates", request.candidates, "The most schedules to try (default: 48)")
      ->type_name("N")
      ->check(CLI::Range(1, 100000));
  add("targets", "Lists the targets, and which of them run here", targets_command);
  CLI::App& cache = add("cache", "Shows the cache of compiled kernels and tuning results", cache_command);
  cache.add_flag("--clear", request.clear, "Removes the compiled kernels");
  cache.add_flag("--clear-tuned", request.clear_tuned, "Removes the tuning results");

  try {
    app.parse(count, words);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (command != nullptr) return command(request);
  fmt::print(stderr, "{}", app.help());
  return 2;
}

int fail(const char* message, int status) {
  std::fflush(stdout);
  std::fprintf(stderr, "error: %s\n", message);
  return status;
}

}  // namespace
}  // namespace warploom::cli

int main(int count, char** words) {
  using namespace warploom::cli;
  try {
    warploom::remove_leftovers_on_signals();
    const int status = dispatch(count, words);
    return std::fflush(stdout) == 0 && std::ferror(stdout) == 0 ? status : fail("cannot write to standard output", 1);
  } catch (const UsageError& error) {
    return fail(error.what(), 2);
  } catch (const std::bad_alloc&) {
    return fail("out of memory", 1);
  } catch (const std::exception& error) {
    return fail(error.what(), 1);
  }
}
