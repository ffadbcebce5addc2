#include "ir/json_limits.h"

#include <fmt/format.h>

#include "ir/error.h"

namespace warploom {

// The parser's own callback could do this, but with one it takes time quadratic in the length of a list.
void check_json_limits(std::string_view text, int deepest, std::size_t most_values) {
  int depth = 0;
  std::size_t values = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') quoted = !quoted;
    if (c == '\\') ++at;
    if (quoted) continue;
    const bool opens = c == '[' || c == '{';
    if (c == ']' || c == '}') --depth;
    if (opens && ++depth > deepest) throw Error(fmt::format("it is nested deeper than the limit of {}", deepest));
    if ((opens || c == ',') && ++values > most_values) {
      throw Error(fmt::format("it is over the limit of {} values", most_values));
    }
  }
}

}  // namespace warploom
