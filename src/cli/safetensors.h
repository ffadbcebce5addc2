#pragma once

#include <map>

#include "cli/stored_array.h"

namespace warploom::cli {

/// Every tensor of a .safetensors file, by name. Throws an `Error` that names the cause.
std::map<std::string, StoredArray> parse_safetensors(std::string_view file);

/// The bytes of a file. Each type is kept.
std::string to_safetensors(const std::map<std::string, Tensor>& tensors);

}  // namespace warploom::cli
