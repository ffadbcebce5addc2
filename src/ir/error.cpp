#include "ir/error.h"

#include <fmt/format.h>

#include <sstream>

namespace warploom {
namespace {

std::string line_of(const SourceSpan& span) {
  std::istringstream lines(span.file->text);
  std::string line;
  for (int number = 0; number < span.line; ++number) {
    if (!std::getline(lines, line)) return {};
  }
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

/// Keeps the line's tabs, so that the caret lines up however wide they are shown.
std::string caret_under(const std::string& line, int column) {
  std::string padding;
  for (const char byte : line) {
    if (std::ssize(padding) + 1 >= column) break;
    const bool continues_character = (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U;
    if (!continues_character) padding += byte == '\t' ? '\t' : ' ';
  }
  return padding + '^';
}

std::string render(const SourceSpan& span, const std::string& message, const std::string& hint) {
  std::string text = message;
  if (const std::string where = location(span); !where.empty()) {
    const std::string line = line_of(span);
    text = fmt::format("{}: {}", where, message);
    if (!line.empty()) text += fmt::format("\n  {}\n  {}", line, caret_under(line, span.column));
  }
  return hint.empty() ? text : fmt::format("{}\n  hint: {}", text, hint);
}

}  // namespace

std::string location(const SourceSpan& span) {
  if (!span.file || span.line == 0) return {};
  return fmt::format("{}:{}:{}", span.file->path, span.line, span.column);
}

Error::Error(const SourceSpan& span, const std::string& message, const std::string& hint)
    : std::runtime_error(render(span, message, hint)) {}

void internal_error(const std::string& message) { throw std::logic_error("internal error: " + message); }

}  // namespace warploom
