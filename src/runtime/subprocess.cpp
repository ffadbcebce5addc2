#include "runtime/subprocess.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <sstream>
#include <system_error>

#include "ir/error.h"
#include "ir/interrupt.h"
#include "runtime/fork.h"

namespace warploom {
namespace {

[[noreturn]] void fail_to_run(const std::string& program, int code) {
  throw Error(fmt::format("cannot run {}: {}", program, std::generic_category().message(code)));
}

/// 0, or why it failed.
int spawn(const std::vector<std::string>& command, int output, pid_t& child) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  // In a group of its own, a compiler can be stopped together with the programs that it starts.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  if (is_interruptible()) posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const int code = posix_spawnp(&child, words[0], &actions, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return code;
}

/// Stops early at an interrupt.
std::string read_to_end(int descriptor) {
  constexpr int patience_ms = 20;
  const AllowForks allow;
  std::string text;
  std::array<char, 4096> chunk;
  while (interrupt_flag() == 0) {
    pollfd input = {.fd = descriptor, .events = POLLIN};
    if (::poll(&input, 1, patience_ms) <= 0) continue;
    const ssize_t count = ::read(descriptor, chunk.data(), chunk.size());
    if (count > 0) text.append(chunk.data(), count);
    if (count == 0 || (count < 0 && errno != EINTR)) break;
  }
  return text;
}

}  // namespace

Finished run_program(const std::vector<std::string>& command) {
  const DelayForks delay;  // A forked child would keep the pipe open.
  std::array<int, 2> pipe = {};
  if (::pipe2(pipe.data(), O_CLOEXEC) != 0) fail_to_run(command.front(), errno);
  pid_t child = 0;
  const int code = spawn(command, pipe[1], child);
  ::close(pipe[1]);
  std::string output = read_to_end(pipe[0]);
  ::close(pipe[0]);
  if (code != 0) fail_to_run(command.front(), code);

  if (interrupt_flag() != 0) ::kill(-child, SIGTERM);
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  check_interrupt();
  return {WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status), std::move(output)};
}

std::vector<std::filesystem::path> search_path(const char* variable) {
  std::vector<std::filesystem::path> folders;
  std::istringstream list(environment(variable).value_or(""));
  for (std::string folder; std::getline(list, folder, ':');) {
    if (!folder.empty()) folders.emplace_back(folder);
  }
  return folders;
}

std::optional<std::filesystem::path> find_program(const std::string& name) {
  const auto runs = [](const std::filesystem::path& path) {
    std::error_code ignored;
    return std::filesystem::is_regular_file(path, ignored) && ::access(path.c_str(), X_OK) == 0;
  };
  if (name.find('/') != std::string::npos) return runs(name) ? std::optional(name) : std::nullopt;
  for (const std::filesystem::path& folder : search_path("PATH")) {
    if (runs(folder / name)) return folder / name;
  }
  return std::nullopt;
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

}  // namespace warploom
