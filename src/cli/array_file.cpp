#include "cli/array_file.h"

#include <fmt/format.h>

#include <cerrno>
#include <fstream>
#include <set>
#include <sstream>

#include "cli/npy.h"
#include "cli/npz.h"
#include "cli/safetensors.h"
#include "ir/error.h"
#include "runtime/files.h"

namespace warploom::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t largest_index = std::size_t{64} << 20U;

template <class Action>
auto naming(const fs::path& path, Action action) {
  try {
    return action();
  } catch (const Error& error) {
    throw Error(fmt::format("cannot use {}: {}", path.string(), error.what()));
  }
}

/// A pipe cannot seek, so it is read whole.
std::shared_ptr<std::istream> open_stream(const fs::path& path) {
  std::error_code absent;
  if (!fs::is_regular_file(path, absent)) return std::make_shared<std::istringstream>(read_file(path));
  auto stream = std::make_shared<std::ifstream>(path, std::ios::binary);
  if (!*stream) throw Error(fmt::format("cannot read {}: {}", path.string(), std::generic_category().message(errno)));
  return stream;
}

std::map<std::string, fs::path> shards_of(const fs::path& index) {
  const std::string text = read_file(index, largest_index);
  std::map<std::string, fs::path> shards;
  for (const auto& [name, shard] : naming(index, [&] { return parse_safetensors_index(text); })) {
    shards[name] = index.parent_path() / shard;
  }
  return shards;
}

Catalogue open_index(const fs::path& index) {
  Catalogue arrays;
  for (const auto& entry : shards_of(index)) {
    arrays[entry.first] = [entry](Type type) {
      const auto& [name, shard] = entry;
      const auto stream = open_stream(shard);
      return naming(shard, [&, &key = name] {
        const Catalogue held = parse_safetensors(stream);
        if (!held.contains(key)) throw Error(fmt::format("it has no tensor {:?}, though its index says so", key));
        return held.at(key)(type);
      });
    };
  }
  return arrays;
}

}  // namespace

Format format_named_by(const fs::path& path) {
  static const std::map<std::string, Format> formats = {
      {"npy", Format::npy}, {"npz", Format::npz}, {"safetensors", Format::safetensors}, {"json", Format::index}};
  const std::string name = path.filename();
  const std::size_t dot = name.rfind('.');
  std::string extension = dot == std::string::npos ? "" : name.substr(dot + 1);
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return formats.contains(extension) ? formats.at(extension) : Format::unknown;
}

Catalogue open_arrays(const fs::path& path) {
  const Format format = format_named_by(path);
  if (format == Format::index) return open_index(path);
  Catalogue arrays;
  if (format == Format::npz || format == Format::safetensors) {
    const auto stream = open_stream(path);
    arrays = naming(path, [&] { return format == Format::npz ? parse_npz(stream) : parse_safetensors(stream); });
  } else {
    arrays[""] = [file = std::make_shared<std::string>(read_file(path))](Type type) {
      return convert(parse_npy(*file), type);
    };
  }
  for (auto& entry : arrays) {
    entry.second = [path, read = entry.second](Type type) { return naming(path, [&] { return read(type); }); };
  }
  return arrays;
}

std::vector<fs::path> files_behind(const fs::path& path) {
  if (format_named_by(path) != Format::index) return {path};
  std::set<fs::path> files;
  for (const auto& [name, shard] : shards_of(path)) files.insert(shard);
  return {files.begin(), files.end()};
}

ArraySource parse_source(const std::string& text) {
  // A folder's name or a key may hold a colon too, so a file that exists decides.
  ArraySource source = {text};
  std::error_code absent;
  if (fs::exists(text, absent)) return source;
  for (std::size_t colon = text.find(':'); colon != std::string::npos; colon = text.find(':', colon + 1)) {
    const Format format = format_named_by(text.substr(0, colon));
    if (format == Format::npy || format == Format::unknown) continue;
    source = {text.substr(0, colon), text.substr(colon + 1)};
    if (fs::is_regular_file(source.path, absent)) break;
  }
  return source;
}

}  // namespace warploom::cli
