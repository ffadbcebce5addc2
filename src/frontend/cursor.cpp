#include "frontend/cursor.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <utility>

#include "ir/names.h"

namespace warploom::frontend {
namespace {

std::string without_underscores(std::string_view number) {
  std::string digits(number);
  std::erase(digits, '_');
  return digits;
}

}  // namespace

Cursor::Cursor(std::shared_ptr<const SourceFile> file) : file_(std::move(file)), tokens_(tokenize(file_)) {}

const Token& Cursor::peek(std::size_t ahead) const { return tokens_[std::min(position_ + ahead, tokens_.size() - 1)]; }

const Token& Cursor::take() {
  const Token& token = peek();
  ++position_;
  return token;
}

SourceSpan Cursor::here() const { return {file_, peek().line, peek().column}; }

bool Cursor::accept(std::string_view text) {
  if (!at(text)) return false;
  take();
  return true;
}

void Cursor::expect(std::string_view text, const std::string& hint) {
  if (!accept(text)) expected(fmt::format("'{}'", text), hint);
}

void Cursor::skip_newlines() {
  while (at(Token::Kind::newline)) take();
}

void Cursor::skip_to_definition(std::size_t start) {
  for (position_ = start + 1; !at(Token::Kind::end); ++position_) {
    const bool starts_line = tokens_[position_ - 1].line < peek().line;
    if (starts_line && (at("kernel") || at("fn") || at("const") || at("ir")) && at(Token::Kind::name, 1)) return;
  }
}

void Cursor::expected(const std::string& wanted, const std::string& hint) const {
  std::string found = fmt::format("'{}'", peek().text);
  if (at(Token::Kind::newline)) found = "the end of the line";
  if (at(Token::Kind::end)) found = "the end of the file";
  std::string advice = hint;
  if (at("&&") || at("||") || at("!")) advice = "write 'and', 'or' and 'not'";
  if (at("?")) advice = "write 'a if condition else b'";
  if (at(":") && wanted == "a value") advice = "there are no slices; an index stands for its whole axis: 'y[i] = x[i]'";
  if (at("//") || (at("/") && at("*", 1))) advice = "a comment starts with '#'";
  if (advice.empty()) advice = fmt::format("put {} here", wanted);
  throw Error(here(), fmt::format("expected {}, found {}", wanted, found), advice);
}

std::string Cursor::take_name(const std::string& wanted) {
  if (!at(Token::Kind::name)) expected(wanted);
  return std::string(take().text);
}

std::int64_t Cursor::take_integer(bool negated) {
  if (!at(Token::Kind::integer)) expected("a whole number");
  const bool hexadecimal = peek().text.starts_with("0x");
  const std::string digits = (negated ? "-" : "") + without_underscores(peek().text.substr(hexadecimal ? 2 : 0));
  const char* last = digits.data() + digits.size();
  std::int64_t value = 0;
  const auto [stop, error] = std::from_chars(digits.data(), last, value, hexadecimal ? 16 : 10);
  if (error != std::errc() || stop != last) {
    throw Error(here(), fmt::format("'{}' is not a 64-bit integer", peek().text), "write a larger number as a float");
  }
  take();
  return value;
}

std::int64_t Cursor::take_bits() {
  if (!peek().text.starts_with("0x")) return take_integer();
  const std::string digits = without_underscores(peek().text.substr(2));
  const char* last = digits.data() + digits.size();
  std::uint64_t bits = 0;
  const auto [stop, error] = std::from_chars(digits.data(), last, bits, 16);
  if (error != std::errc() || stop != last) return take_integer();
  take();
  return static_cast<std::int64_t>(bits);
}

double Cursor::take_real() {
  const std::string digits = without_underscores(peek().text);
  double value = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), value).ec != std::errc()) {
    throw Error(here(), fmt::format("'{}' is beyond the range of f64", peek().text), "write 'inf' or 0");
  }
  take();
  return value;
}

std::pair<Level, int> Cursor::take_binding() {
  const SourceSpan span = here();
  std::string name = take_name("a level");
  if (accept(".")) name += "." + take_name("x, y or z");
  const Level level = spelled<Level>(name).value_or(Level::none);
  if (level == Level::none) {
    throw Error(span, fmt::format("unknown level '{}'", name), "the levels are grid.x|y|z, block.x|y|z, warp and lane");
  }
  std::int64_t width = 0;
  if (accept("(")) {
    const SourceSpan number = here();
    width = take_integer();
    if (width < 1 || width > std::numeric_limits<int>::max()) {
      throw Error(number, "a level's size must be from 1 to 2147483647", "leave it out to let the compiler choose");
    }
    expect(")");
  }
  return {level, static_cast<int>(width)};
}

SourceSpan Cursor::open_block() {
  skip_newlines();
  SourceSpan opening = here();
  expect("{", "a body goes in braces");
  return opening;
}

bool Cursor::next_statement(const SourceSpan& opening) {
  while (at(Token::Kind::newline) || at(";")) take();
  if (at(Token::Kind::end))
    throw Error(opening, "this '{' is never closed", "add a '}', or check that the file is whole");
  return !accept("}");
}

void Cursor::end_statement() {
  if (at(Token::Kind::newline) || at(Token::Kind::end) || at(";") || at("}")) return;
  expected("the end of the statement", "an operator may be missing; statements go one a line, or are split by ';'");
}

Cursor::Nesting::Nesting(const Cursor& cursor, int& depth, int limit) : depth_(depth) {
  if (depth == limit) refuse_depth(cursor.here(), limit);
  ++depth_;
}

}  // namespace warploom::frontend
