#pragma once

#include <string>
#include <string_view>

namespace warploom {

/// Collects source text, indented and wrapped.
class Writer {
 public:
  /// A line of code, broken between its outermost operands if it is too long.
  void line(std::string_view code);
  /// A line that must stay whole, however long.
  void directive(std::string_view text);
  /// Any text at all, as `//` lines that cannot end early or swallow the next one.
  void comment(std::string_view text);
  /// An empty line, unless one or the start of a block comes just before.
  void gap();
  /// `head {`, then one level deeper.
  void open(const std::string& head);
  /// `} head {`
  void reopen(const std::string& head);
  void close();

  const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::size_t indent_ = 0;
};

}  // namespace warploom
