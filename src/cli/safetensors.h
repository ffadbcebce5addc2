#pragma once

#include <istream>

#include "cli/array_file.h"

namespace warploom::cli {

/// Reads the header of a .safetensors file. Throws an `Error` that names the cause. A fault in one tensor shows only
/// when that tensor is read.
Catalogue parse_safetensors(const std::shared_ptr<std::istream>& file);

/// For each tensor in the index of a sharded model, its file, relative to the index's folder.
std::map<std::string, std::string> parse_safetensors_index(std::string_view text);

/// The bytes of a file. Each type is kept.
std::string to_safetensors(const std::map<std::string, Tensor>& tensors);

}  // namespace warploom::cli
