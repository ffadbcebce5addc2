#pragma once

#include <cstddef>
#include <string_view>

namespace warploom {

/// Throws an `Error` if JSON text nests too deeply or holds too many values, before anything is built from it.
/// Faults of syntax are left to the parser.
void check_json_limits(std::string_view text, int deepest, std::size_t most_values);

}  // namespace warploom
