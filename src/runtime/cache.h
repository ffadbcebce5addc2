#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace warploom {

// Compiled code and tuning results on disk. An entry appears whole or not at all, a damaged one counts as missing,
// and a folder that cannot be written only costs time. Many threads and processes may share it.

/// 32 hexadecimal digits that stand for this list of texts.
std::string digest(const std::vector<std::string_view>& parts);

/// `$WARPLOOM_CACHE`, else `warploom` in the XDG cache folder.
std::filesystem::path cache_folder();

/// An entry's name is a digest and an extension that says what it holds, such as `.cubin`.
std::optional<std::string> read_cache(const std::string& name);
/// Where the entry is, or would be.
std::filesystem::path cache_path(const std::string& name);
/// False if it could not be stored.
bool write_cache(const std::string& name, std::string_view contents);
/// The entry `name`, which `make` produces if it is missing.
std::string cached(const std::string& name, const std::function<std::string()>& make);

/// Code can be made again, so it may be evicted. Tuning results, whose extension is `.tuned`, are the user's work.
enum class EntryKind : std::uint8_t { code, tuning };

struct CacheUsage {
  std::int64_t entries = 0;
  std::int64_t bytes = 0;
};
CacheUsage cache_usage(EntryKind kind);
/// `$WARPLOOM_CACHE_MB` in bytes, else 1 GiB. Past it, the code that was used longest ago goes.
std::int64_t cache_limit();
/// Removes the entries of one kind, and nothing else that may be in the folder.
void clear_cache(EntryKind kind);

}  // namespace warploom
