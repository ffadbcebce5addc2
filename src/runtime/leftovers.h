#pragma once

#include <filesystem>
#include <functional>

namespace warploom {

/// From now on SIGINT, SIGTERM and SIGHUP remove each `Leftover` before they end the process. This is for the command:
/// a library leaves signals to its host.
void remove_leftovers_on_signals();

/// A temporary file or folder, removed with all that it holds.
class Leftover {
 public:
  /// `create` makes it and returns its path, or throws. No signal can come between that and its being recorded.
  explicit Leftover(const std::function<std::filesystem::path()>& create);
  ~Leftover();
  Leftover(const Leftover&) = delete;
  Leftover& operator=(const Leftover&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace warploom
