#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace warploom {

struct Finished {
  int status = 0;      ///< 128 + N if signal N ended it.
  std::string output;  ///< Standard output and standard error together.
};

/// Runs a program, with no shell and no input, and waits for it. Throws an `Error` if it cannot start. An interrupt
/// ends it.
Finished run_program(const std::vector<std::string>& command);

/// Looks a bare name up in `$PATH`; a name with a slash is taken as it is.
std::optional<std::filesystem::path> find_program(const std::string& name);

/// The folders in an environment variable such as `PATH`.
std::vector<std::filesystem::path> search_path(const char* variable);

/// Empty if the variable is unset or empty.
std::optional<std::string> environment(const char* name);

}  // namespace warploom
