#pragma once

#include <filesystem>
#include <functional>
#include <map>

#include "runtime/tensor.h"

namespace warploom::cli {

/// The arrays of a file, by name. Each is read when its function is called, and converted to the type that is asked
/// for. A `.npy` file has one, whose name is empty.
using Catalogue = std::map<std::string, std::function<Array(Type)>>;

enum class Format : std::uint8_t { npy, npz, safetensors, index, unknown };

/// By the extension, in any case.
Format format_named_by(const std::filesystem::path& path);

/// Reads only the table of contents. A file of unknown format is taken for `.npy`. Every `Error`, from here and from
/// the arrays' functions, names the file.
Catalogue open_arrays(const std::filesystem::path& path);

/// The files that hold the arrays of `path`: an index's shards, or else itself.
std::vector<std::filesystem::path> files_behind(const std::filesystem::path& path);

/// `FILE` or `FILE:KEY`.
struct ArraySource {
  std::filesystem::path path;
  std::optional<std::string> key;
};
ArraySource parse_source(const std::string& text);

}  // namespace warploom::cli
