#include "emit/writer.h"

#include <algorithm>
#include <array>

namespace warploom {
namespace {

constexpr std::size_t line_width = 120;
constexpr std::size_t least_room = 48;

std::size_t room_after(std::size_t indent) { return line_width - std::min(indent, line_width - least_room); }

/// How tightly the token that ends `before` binds what follows; negative if no line should end with it.
int binding_of(std::string_view before) {
  constexpr auto loosest_first = std::to_array<std::string_view>({";",   ",",  " :",  " ?",  " ||", " &&", " |",
                                                                  " ^",  " &", " ==", " !=", " <",  " <=", " <<",
                                                                  " >>", " +", " -",  " *",  " /",  "="});
  const auto* found = std::ranges::find_if(loosest_first, [&](auto token) { return before.ends_with(token); });
  return found == loosest_first.end() ? -1 : static_cast<int>(found - loosest_first.begin());
}

/// The space at which to end a line of at most `room` characters, or `npos`.
std::size_t best_break(std::string_view code, std::size_t room) {
  std::size_t best = std::string_view::npos;
  int lowest_cost = 0;
  int depth = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < code.size() && (at <= room || best == std::string_view::npos); ++at) {
    if (code[at] == '"') quoted = !quoted;
    if (quoted) {
      if (code[at] == '\\') ++at;
      continue;
    }
    depth +=
        static_cast<int>(code[at] == '(' || code[at] == '[') - static_cast<int>(code[at] == ')' || code[at] == ']');
    const int binding = code[at] == ' ' ? binding_of(code.substr(0, at)) : -1;
    if (binding < 0) continue;
    const int cost = (at < room / 3 ? 10'000 : 0) + depth * 100 + binding;
    if (best == std::string_view::npos || cost <= lowest_cost) {
      best = at;
      lowest_cost = cost;
    }
  }
  return best;
}

}  // namespace

void Writer::line(std::string_view code) {
  for (std::size_t indent = indent_; !code.empty(); indent = indent_ + 4) {
    const std::size_t room = room_after(indent);
    const std::size_t end = std::min(code.size(), code.size() <= room ? code.size() : best_break(code, room));
    text_.append(indent, ' ').append(code.substr(0, end)).push_back('\n');
    code.remove_prefix(std::min(code.size(), end + 1));
  }
}

void Writer::directive(std::string_view text) { text_.append(indent_, ' ').append(text).push_back('\n'); }

void Writer::comment(std::string_view text) {
  std::string plain(text);
  std::ranges::replace_if(plain, [](unsigned char c) { return c < ' ' || c == 0x7F; }, ' ');
  const std::size_t room = room_after(indent_) - 3;
  for (std::string_view rest = plain; !rest.empty();) {
    const std::size_t end = std::min(rest.size(), rest.size() <= room ? rest.size() : rest.rfind(' ', room));
    std::string_view part = rest.substr(0, end);
    rest.remove_prefix(std::min(rest.size(), end + 1));
    part = part.substr(0, part.find_last_not_of(' ') + 1);
    if (part.empty()) continue;
    const bool would_continue = part.ends_with('\\') || part.ends_with("?\?/");
    text_.append(indent_, ' ').append("// ").append(part).append(would_continue ? " //\n" : "\n");
  }
}

void Writer::gap() {
  if (!text_.empty() && !text_.ends_with("\n\n") && !text_.ends_with("{\n")) text_.push_back('\n');
}

void Writer::open(const std::string& head) {
  line(head + " {");
  indent_ += 2;
}

void Writer::reopen(const std::string& head) {
  indent_ -= 2;
  open("} " + head);
}

void Writer::close() {
  indent_ -= 2;
  line("}");
}

}  // namespace warploom
