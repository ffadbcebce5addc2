#include <fmt/format.h>
#include <unistd.h>

#include "api/export/export.h"
#include "api/pipeline.h"
#include "cli/commands.h"
#include "ir/json.h"
#include "ir/names.h"
#include "ir/print.h"
#include "runtime/files.h"

namespace warploom::cli {
namespace {

Example requested_example(const Request& request, const Program& program) {
  return with_strides(request, program.kernel(), program.example(given_sizes(request)));
}

void deliver(const std::string& path, const std::string& bytes) {
  if (path.empty() || path == "-") {
    std::fwrite(bytes.data(), 1, bytes.size(), stdout);
  } else {
    write_file(path, {bytes});
  }
}

void emit_ir(const Request& request, const Program& program, const Example& example) {
  const Stage stage = request.stage.empty() ? program.kernel().stage : *spelled<Stage>(request.stage);
  if (stage != Stage::loops) announce(request, program, example);
  const Kernel kernel = program.pipeline().at_stage(stage, example);
  deliver(request.output, request.emit == "json" ? to_json(kernel) : print(kernel));
}

/// False if `path` does not name a source file.
bool export_files(const std::filesystem::path& path, const Program& program, const Example& example) {
  const std::map<std::string, Dialect> dialects = {
      {".cu", Dialect::cuda}, {".hip", Dialect::hip}, {".cpp", Dialect::cpp}};
  const auto wanted = dialects.find(path.extension());
  if (wanted == dialects.end()) return false;
  const auto target = program.pipeline().backend({}, Purpose::inspect).target;
  if (target && target->dialect != wanted->second) {
    throw Error(fmt::format("target {} does not write {} files; see `warploom targets` for a --target that does",
                            target->name, wanted->first));
  }
  const Exported exported = export_program(program, example, path.stem());
  write_file(path, {exported.source});
  write_file(std::filesystem::path(path).replace_extension(".h"), {exported.header});
  return true;
}

}  // namespace

int compile_command(const Request& request) {
  const bool is_ir = request.emit == "ir" || request.emit == "json";
  if (!is_ir && !request.stage.empty()) throw UsageError("--stage goes with --emit ir or --emit json");
  if (request.emit == "binary" && request.output.empty() && isatty(STDOUT_FILENO) != 0) {
    throw UsageError("--emit binary needs -o PATH");
  }
  const Program program = load_program(request);
  const Example example = requested_example(request, program);
  if (is_ir) {
    emit_ir(request, program, example);
    return 0;
  }
  announce(request, program, example);
  if (request.emit == "source" && export_files(request.output, program, example)) return 0;
  const Output what = request.emit == "asm"      ? Output::assembly
                      : request.emit == "binary" ? Output::binary
                                                 : Output::source;
  deliver(request.output, program.output(what, example));
  return 0;
}

int explain_command(const Request& request) {
  const Program program = load_program(request);
  const Example example = requested_example(request, program);
  deliver(request.html, request.html.empty() ? program.explain(example) : program.output(Output::html, example));
  return 0;
}

}  // namespace warploom::cli
