#include "ir/error.h"

#include <fmt/format.h>

#include <string_view>

namespace warploom {
namespace {

std::string_view line_of(const SourceSpan& span) {
  std::string_view rest = span.file->text;
  if (rest.starts_with("\xEF\xBB\xBF")) rest.remove_prefix(3);
  for (int number = 1; number < span.line; ++number) {
    const std::size_t end = rest.find_first_of("\r\n");
    if (end == std::string_view::npos) return {};
    rest.remove_prefix(end + (rest.substr(end, 2) == "\r\n" ? 2 : 1));
  }
  return rest.substr(0, rest.find_first_of("\r\n"));
}

/// The line as far as it is near `column`, and a caret. Tabs are kept, so the caret lines up however wide they are.
std::string excerpt(std::string_view line, int column) {
  constexpr int reach = 140;
  std::string shown = column > reach + 1 ? "..." : "";
  std::string padding(shown.size(), ' ');
  int at = 0;
  for (const char byte : line) {
    const auto code = static_cast<unsigned char>(byte);
    const bool starts_character = (code & 0xC0U) != 0x80U;
    if (starts_character && ++at > column + reach) return fmt::format("\n  {}...\n  {}^", shown, padding);
    if (at < column - reach) continue;
    shown += code < ' ' && byte != '\t' ? ' ' : byte;
    if (starts_character && at < column) padding += byte == '\t' ? '\t' : ' ';
  }
  return fmt::format("\n  {}\n  {}^", shown, padding);
}

std::string render(const SourceSpan& span, const std::string& message, const std::string& hint) {
  std::string text = message;
  if (const std::string where = location(span); !where.empty()) {
    const std::string_view line = line_of(span);
    text = fmt::format("{}: {}", where, message);
    if (!line.empty()) text += excerpt(line, span.column);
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
