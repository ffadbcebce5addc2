#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "ir/error.h"

namespace warploom::frontend {

struct Token {
  enum class Kind : std::uint8_t { name, integer, real, imaginary, string, symbol, newline, end };
  Kind kind = Kind::end;
  std::string_view text;  ///< Into the source file. A string keeps its quotes.
  int line = 0;
  int column = 0;
};

/// The last token is an `end`. A line break inside round or square brackets is not a token.
std::vector<Token> tokenize(const std::shared_ptr<const SourceFile>& file);

}  // namespace warploom::frontend
