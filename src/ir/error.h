#pragma once

#include <memory>
#include <stdexcept>
#include <string>

namespace warploom {

struct SourceFile {
  std::string path;
  std::string text;
};

/// A place in the user's text. Lines and columns count from 1, columns in characters; line 0 means "nowhere".
struct SourceSpan {
  std::shared_ptr<const SourceFile> file;
  int line = 0;
  int column = 0;
};

/// `file:line:column`, or an empty string for a span that points nowhere.
std::string location(const SourceSpan& span);

/// Bad input, or a request that cannot be met. `what()` is ready to show to the user.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message) : std::runtime_error(message) {}
  /// Adds the location, the line and a caret to `message`; `hint` says what to do about it.
  Error(const SourceSpan& span, const std::string& message, const std::string& hint = {});
};

/// Throws `std::logic_error`: the compiler broke one of its own rules.
[[noreturn]] void internal_error(const std::string& message);

}  // namespace warploom
