#pragma once

#include <string>

#include "frontend/lexer.h"
#include "frontend/limits.h"
#include "ir/stmt.h"

namespace warploom::frontend {

/// A position in a file's tokens, with what the parsers of the language and of printed IR have in common.
class Cursor {
 public:
  explicit Cursor(std::shared_ptr<const SourceFile> file);

  const Token& peek(std::size_t ahead = 0) const;
  const Token& take();
  SourceSpan here() const;
  bool at(Token::Kind kind, std::size_t ahead = 0) const { return peek(ahead).kind == kind; }
  /// Whether the token is this word or symbol.
  bool at(std::string_view text, std::size_t ahead = 0) const { return peek(ahead).text == text; }
  bool accept(std::string_view text);
  void expect(std::string_view text, const std::string& hint = {});
  void skip_newlines();
  std::size_t position() const { return position_; }
  /// Goes to the first line after the token at `start` that begins a kernel, a function or a constant.
  void skip_to_definition(std::size_t start);
  /// Throws "expected WANTED, found ...".
  [[noreturn]] void expected(const std::string& wanted, const std::string& hint = {}) const;

  std::string take_name(const std::string& wanted);
  /// `negated` says that a minus sign came just before.
  std::int64_t take_integer(bool negated = false);
  /// As `take_integer`, but hexadecimal digits may fill all 64 bits, which gives a negative number.
  std::int64_t take_bits();
  double take_real();
  /// `grid.x` or `block.x(128)`, after the `@`: the level and its stated width, or 0.
  std::pair<Level, int> take_binding();

  /// Reads `item, item, ...` up to and including `closer`. A comma may follow the last item.
  template <class ReadItem>
  void list_until(std::string_view closer, ReadItem read_item) {
    while (!accept(closer)) {
      read_item();
      if (!at(closer) && !accept(",")) expected("',' or '" + std::string(closer) + "'");
    }
  }

  /// Reads `{ statement; statement }`.
  template <class ReadStatement>
  void braced(ReadStatement read_statement) {
    const SourceSpan opening = open_block();
    while (next_statement(opening)) {
      read_statement();
      end_statement();
    }
  }
  void end_statement();

  /// Counts one level of recursion for as long as it lives, and refuses to go past `limit`.
  class Nesting {
   public:
    Nesting(const Cursor& cursor, int& depth, int limit);
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { --depth_; }

   private:
    int& depth_;
  };

 private:
  SourceSpan open_block();
  /// Skips separators; false once it has read the closing brace.
  bool next_statement(const SourceSpan& opening);

  std::shared_ptr<const SourceFile> file_;
  std::vector<Token> tokens_;
  std::size_t position_ = 0;
};

}  // namespace warploom::frontend
