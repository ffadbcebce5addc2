#include "sim/emulator/code.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <numeric>
#include <set>
#include <sstream>

#include "emit/device_files.h"
#include "ir/error.h"
#include "ir/primitives.h"
#include "runtime/files.h"
#include "runtime/library.h"
#include "runtime/subprocess.h"
#include "runtime/toolchain.h"

namespace warploom::emulator {
namespace {

/// Appends a file under `device/` and those that it includes. A vendor's header is left out: it has a stand-in.
void splice(const std::filesystem::path& path, std::set<std::string>& seen, std::string& text) {
  const std::string name = path.lexically_normal();
  if (!seen.insert(name).second) return;
  const auto file = std::ranges::find(device_files(), name, &DeviceFile::path);
  if (file == device_files().end()) internal_error("there is no device file " + name);
  std::istringstream lines{std::string(file->text)};
  for (std::string line; std::getline(lines, line);) {
    constexpr std::string_view local = "#include \"";
    if (line.starts_with(local)) {
      splice(path.parent_path() / line.substr(local.size(), line.rfind('"') - local.size()), seen, text);
    } else if (!line.starts_with("#include")) {
      text += line + "\n";
    }
  }
}

std::vector<std::string> matrix_primitives(const Source& source) {
  std::vector<std::string> names = source.primitives;
  std::erase_if(names, [](const std::string& name) {
    const Primitive* primitive = find_primitive(name);
    return primitive == nullptr || !primitive->name.ends_with('_');
  });
  return names;
}

std::string host_prelude(const Source& source, const Target& target) {
  std::string text = fmt::format("#define WARPLOOM_EMULATOR\n#define WL_LANES {}\n#define WL_NVIDIA {:d}\n",
                                 target.lanes, target.dialect == Dialect::cuda);
  std::set<std::string> seen;
  splice("emulator/emulator.h", seen, text);
  if (std::ranges::any_of(source.primitives, [](const std::string& name) { return name.starts_with("fragment_"); })) {
    splice("emulator/fragments.h", seen, text);
  }
  int number = 0;
  for (const std::string& name : matrix_primitives(source)) {
    const char* macro = name.starts_with("wgmma_rs_") ? "WGMMA_RS" : name.starts_with("wgmma_") ? "WGMMA" : "MMA";
    text += fmt::format("namespace wl {{ WL_{}({}, {}) }}\n", macro, name, number++);
  }
  return text;
}

std::string entry_name(std::size_t launch) { return fmt::format("warploom_entry_{}", launch); }

std::string host_source(const Source& source, const Target& target) {
  // A loop may run for long without an access that the emulator would see.
  constexpr const char* polling =
      "#define for(...) for (__VA_ARGS__) if (warploom::emulator::check_interrupt(); true)\n";
  std::string text = host_prelude(source, target) + polling + "#line 1 \"generated source\"\n" + source.text + "\n";
  for (std::size_t launch = 0; launch < source.launches.size(); ++launch) {
    std::vector<int> numbers(source.launches[launch].arguments.size());
    std::iota(numbers.begin(), numbers.end(), 0);
    text += fmt::format("WL_ENTRY({}, {}, {})\n", entry_name(launch), source.launches[launch].symbol,
                        fmt::join(numbers, ", "));
  }
  return text;
}

std::string compile(const std::string& text) {
  // Without optimisation it compiles fastest, and each access of the source is made once, where it is written.
  return compile_for_host(text, {"-std=c++20",
                                 "-O0",
                                 "-g1",
                                 "-w",
                                 "-pipe",
                                 "-fwrapv",
                                 "-ffp-contract=off",
                                 "-fno-exceptions",
                                 "-fasynchronous-unwind-tables",
                                 "-fno-omit-frame-pointer",
                                 "-fno-stack-protector",
                                 "-ftrivial-auto-var-init=pattern",
                                 "-fsanitize=thread,bounds,integer-divide-by-zero",
                                 "--param=tsan-instrument-func-entry-exit=0",
                                 "-fPIC",
                                 "-fvisibility=hidden",
                                 "-shared",
                                 "-Wl,-Bsymbolic",
                                 "-nostdlib",
                                 "-lm"});
}

}  // namespace

Code::Code(const Source& source, const Target& target) : source_(source) {
  for (const std::string& name : matrix_primitives(source)) instructions_.push_back(instruction_named(name, target));
  image_ = compile(host_source(source, target));
  const Library library = Library::from_image(image_);
  plug_ = static_cast<Plug*>(library.require("warploom_plug"));
  std::atomic_ref(plug_->calls).store(&calls());
  for (std::size_t launch = 0; launch < source.launches.size(); ++launch) {
    entries_.push_back(reinterpret_cast<Entry>(library.require(entry_name(launch))));
  }
}

std::vector<int> Code::lines_of(const std::vector<Site>& sites) const {
  if (sites.empty()) return {};
  Dl_info loaded = {};
  dladdr(plug_, &loaded);
  const TemporaryFolder folder;
  write_file(folder.path() / "kernel.so", {image_});
  std::vector<std::string> command = {"addr2line", "-e", folder.path() / "kernel.so"};
  for (const Site site : sites) {
    // A return address may already belong to the next line.
    command.push_back(fmt::format("{:#x}", static_cast<const char*>(site) - static_cast<char*>(loaded.dli_fbase) - 1));
  }
  std::vector<int> lines;
  std::istringstream answers(run_program(command).output);
  for (std::string answer; std::getline(answers, answer);) {
    lines.push_back(static_cast<int>(std::strtol(answer.c_str() + (answer.rfind(':') + 1), nullptr, 10)));
  }
  lines.resize(sites.size());
  return lines;
}

std::string Code::text_of(int line) const {
  std::istringstream lines(source_.text);
  std::string text;
  for (int number = 0; number < line; ++number) std::getline(lines, text);
  return text.erase(0, text.find_first_not_of(' '));
}

std::string Code::quote(Site site) const {
  const int line = lines_of({site})[0];
  return fmt::format("line {}: {}", line, text_of(line));
}

}  // namespace warploom::emulator
