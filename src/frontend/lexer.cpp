#include "frontend/lexer.h"

#include <fmt/format.h>
#include <utf8cpp/utf8.h>

#include <algorithm>
#include <array>
#include <string>

#include "frontend/limits.h"

namespace warploom::frontend {
namespace {

constexpr auto long_symbols = std::to_array<std::string_view>(
    {"->", "..", "+=", "-=", "*=", "/=", "==", "!=", "<=", ">=", "<<", ">>", "//", "**", "&&", "||"});
constexpr std::string_view short_symbols = "()[]{},;:.@+-*/%&|^<>=!?~";

bool is_digit(char32_t c) { return c >= '0' && c <= '9'; }

/// Beyond ASCII, anything outside Unicode's blocks of punctuation, symbols and spaces counts as a letter.
bool is_letter(char32_t c) {
  if (c < 0x80) return c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  const auto within = [&](char32_t first, char32_t last) { return c >= first && c <= last; };
  return !(c < 0xC0 || c == U'×' || c == U'÷' || c == 0x061C || within(0x2000, 0x206F) || within(0x20A0, 0x2BFF) ||
           within(0x3000, 0x303F) || within(0xE000, 0xF8FF) || within(0xFE00, 0xFFFF) || c >= 0x1F000);
}

/// What to type in place of a character that word processors and web pages put in.
std::string hint_for(char32_t c) {
  const auto among = [&](std::u32string_view set) { return set.find(c) != std::u32string_view::npos; };
  if (among(U"‘’“”„«»")) return "this is a typographic quote; a kernel needs no quotes";
  if (among(U"‐‑‒–—−")) return "this is a typographic dash; type '-'";
  if (among(U"×·∗⋅")) return "type '*'";
  if (among(U"…")) return "type '..'";
  if (among(U"→")) return "type '->'";
  if (among(U"≤≥≠")) return "type '<=', '>=' or '!='";
  if (among(U"\u00A0\u202F\u2060\u3000\uFEFF") || (c >= 0x2000 && c <= 0x200F)) {
    return "this is a no-break or invisible space; replace it with a plain one";
  }
  if (c == 0) return "the file may be UTF-16 or not text at all; save it as UTF-8";
  if (c == '\\') return "a line continues by itself inside brackets, or after an operator";
  return "remove it, or start a comment with '#'";
}

class Lexer {
 public:
  explicit Lexer(const std::shared_ptr<const SourceFile>& file) : file_(file), rest_(file->text) {}

  std::vector<Token> run() {
    if (rest_.size() > limits::text_bytes) {
      throw Error(fmt::format("{}: the text is over the limit of {} MiB", file_->path, limits::text_bytes >> 20U));
    }
    if (rest_.starts_with("\xEF\xBB\xBF")) rest_.remove_prefix(3);
    check_encoding();
    while (!rest_.empty()) scan();
    tokens_.push_back({Token::Kind::end, {}, line_, column_});
    return std::move(tokens_);
  }

 private:
  [[noreturn]] void fail(const std::string& message, const std::string& hint) const {
    throw Error({file_, line_, column_}, message, hint);
  }

  void check_encoding() const {
    const std::string_view valid(rest_.begin(), utf8::find_invalid(rest_.begin(), rest_.end()));
    if (valid.size() == rest_.size()) return;
    throw Error(fmt::format("{}:{}: the text is not UTF-8\n  hint: save it as UTF-8", file_->path,
                            1 + std::ranges::count(valid, '\n')));
  }

  /// The next character, and its length in bytes; 0 and 0 at the end.
  std::pair<char32_t, std::size_t> decode() const {
    if (rest_.empty()) return {0, 0};
    const char* next = rest_.data();
    const char32_t c = utf8::unchecked::next(next);
    return {c, next - rest_.data()};
  }

  char32_t current() const { return decode().first; }
  char32_t byte_at(std::size_t offset) const {
    return offset < rest_.size() ? static_cast<unsigned char>(rest_[offset]) : 0;
  }
  bool at_line_end() const { return rest_.empty() || rest_[0] == '\n' || rest_[0] == '\r'; }

  void advance() {
    rest_.remove_prefix(decode().second);
    ++column_;
  }

  void skip_digits() {
    while (is_digit(current()) || (current() == '_' && is_digit(byte_at(1)))) advance();
  }

  void scan() {
    const char32_t c = current();
    if (c == ' ' || c == '\t' || c == '\f') return advance();
    if (c == '#') {
      while (!at_line_end()) advance();
      return;
    }
    Token token = {.text = rest_, .line = line_, .column = column_};
    token.kind = scan_token(c);
    token.text.remove_suffix(rest_.size());
    // A bracket that one kernel leaves open must not hide the line breaks of the next.
    if (token.text == "kernel" && (tokens_.empty() || tokens_.back().line < token.line) && byte_at(0) == ' ' &&
        is_letter(byte_at(1)))
      brackets_ = 0;
    if (token.kind == Token::Kind::newline && (brackets_ > 0 || tokens_.empty() || tokens_.back().kind == token.kind)) {
      return;
    }
    if (token.kind != Token::Kind::string && token.text.size() > limits::name_bytes) {
      throw Error({file_, token.line, token.column},
                  fmt::format("this name or number is over the limit of {} bytes", limits::name_bytes));
    }
    if (tokens_.size() == limits::tokens) {
      throw Error(fmt::format("{}: the text is over the limit of {} words and symbols", file_->path, limits::tokens));
    }
    tokens_.push_back(token);
  }

  Token::Kind scan_token(char32_t c) {
    if (at_line_end()) {
      rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : 1);
      ++line_;
      column_ = 1;
      return Token::Kind::newline;
    }
    if (is_letter(c)) {
      while (is_letter(current()) || is_digit(current())) advance();
      return Token::Kind::name;
    }
    if (is_digit(c) || (c == '.' && is_digit(byte_at(1)))) return scan_number();
    if (c == '"') return scan_string();
    return scan_symbol(c);
  }

  Token::Kind scan_number() {
    if (rest_.starts_with("0x")) {
      while (is_letter(current()) || is_digit(current())) advance();
      return Token::Kind::integer;
    }
    Token::Kind kind = Token::Kind::integer;
    skip_digits();
    if (current() == '.' && byte_at(1) != '.') {
      kind = Token::Kind::real;
      advance();
      skip_digits();
    }
    const bool has_sign = byte_at(1) == '+' || byte_at(1) == '-';
    if ((current() == 'e' || current() == 'E') && is_digit(byte_at(has_sign ? 2 : 1))) {
      kind = Token::Kind::real;
      advance();
      advance();
      skip_digits();
    }
    if (current() != 'j' || is_letter(byte_at(1)) || is_digit(byte_at(1))) return kind;
    advance();
    return Token::Kind::imaginary;
  }

  Token::Kind scan_string() {
    advance();
    while (current() != '"') {
      if (current() == '\\') advance();
      if (at_line_end()) fail("the line ends inside a string", "close it with '\"'");
      advance();
    }
    advance();
    return Token::Kind::string;
  }

  Token::Kind scan_symbol(char32_t c) {
    if (rest_.starts_with("...")) advance();
    if (std::ranges::find(long_symbols, rest_.substr(0, 2)) != long_symbols.end()) {
      advance();
    } else if (short_symbols.find(rest_[0]) == std::string_view::npos) {
      const bool visible = c > ' ' && (c < 0x7F || c > 0xA0);
      const std::string shown = visible ? fmt::format("'{}' ", rest_.substr(0, decode().second)) : "";
      fail(fmt::format("unexpected character {}(U+{:04X})", shown, static_cast<std::uint32_t>(c)), hint_for(c));
    }
    if (c == '(' || c == '[') ++brackets_;
    if (c == ')' || c == ']') --brackets_;
    advance();
    return Token::Kind::symbol;
  }

  std::shared_ptr<const SourceFile> file_;
  std::string_view rest_;
  std::vector<Token> tokens_;
  int line_ = 1;
  int column_ = 1;
  int brackets_ = 0;
};

}  // namespace

std::vector<Token> tokenize(const std::shared_ptr<const SourceFile>& file) { return Lexer(file).run(); }

}  // namespace warploom::frontend
