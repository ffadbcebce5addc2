#pragma once

#include <algorithm>
#include <sstream>

#include "emit/emit.h"
#include "frontend/parse.h"
#include "runtime/toolchain.h"

namespace warploom {

/// `threads` is printed IR without its `ir threads target T`.
inline Source emitted(const std::string& threads, const std::string& target) {
  return emit(parse("ir threads target " + target + threads).at(0), target_named(target));
}

inline std::string compiled(const std::string& threads, const std::string& name,
                            Artifact artifact = Artifact::assembly) {
  const Target& target = target_named(name);
  const std::string source = emitted(threads, name).text;
  // Some mistakes show only in the assembler or the linker.
  const auto compile = target.dialect == Dialect::hip ? compile_hip : compile_cuda;
  const std::string binary = compile(source, target, Artifact::binary);
  return artifact == Artifact::binary ? binary : compile(source, target, artifact);
}

inline std::vector<std::string> gpu_names() {
  std::vector<std::string> names;
  for (const Target& target : targets()) {
    if (is_gpu(target)) names.push_back(target.name);
  }
  return names;
}

inline int count_lines_with(const std::string& text, const std::vector<std::string>& any_of) {
  int count = 0;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    count +=
        std::ranges::any_of(any_of, [&](const auto& part) { return line.find(part) != std::string::npos; }) ? 1 : 0;
  }
  return count;
}

/// For PTX or AMD's assembly.
inline bool stays_in_registers(const std::string& assembly) {
  return count_lines_with(assembly, {"__local_depot", "\tscratch_", "\tbuffer_store"}) == 0;
}

}  // namespace warploom
