#include "runtime/cache.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <chrono>

#include "ir/error.h"
#include "runtime/files.h"
#include "runtime/subprocess.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t digest_length = 32;

/// Each user has a folder, since entries hold code that will be run.
fs::path entries_folder() { return cache_folder() / fmt::format("user-{}", geteuid()); }

bool is_private(const fs::path& folder) {
  struct stat status = {};
  return ::lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

struct Entry {
  fs::path path;
  std::int64_t bytes = 0;
  fs::file_time_type used;
};

/// Includes what a killed writer left behind, so that it too counts and goes.
std::vector<Entry> list_entries(EntryKind kind) {
  std::vector<Entry> entries;
  const fs::path folder = entries_folder();
  if (!is_private(folder)) return entries;
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; !error && file != end; file.increment(error)) {
    if ((file->path().extension() == ".tuned") != (kind == EntryKind::tuning)) continue;
    std::error_code gone;
    const auto bytes = static_cast<std::int64_t>(file->file_size(gone));
    if (!gone) entries.push_back({file->path(), bytes, file->last_write_time(gone)});
  }
  return entries;
}

void evict(std::int64_t limit) {
  std::vector<Entry> entries = list_entries(EntryKind::code);
  std::ranges::sort(entries, std::greater(), &Entry::used);
  std::int64_t kept = 0;
  std::error_code ignored;
  for (const Entry& entry : entries) {
    kept += entry.bytes;
    if (kept > limit) fs::remove(entry.path, ignored);
  }
}

/// Listing the folder is slow, so a process does it at its first write and then once per sixteenth of the limit.
void keep_within_limit(std::int64_t bytes_written) {
  static std::atomic<std::int64_t> allowance = 0;
  if (allowance.fetch_sub(bytes_written) >= bytes_written) return;
  const std::int64_t limit = cache_limit();
  allowance = limit / 16;
  evict(limit - limit / 16);
}

}  // namespace

std::string digest(const std::vector<std::string_view>& parts) {
  XXH3_state_t state = {};
  XXH3_128bits_reset(&state);
  for (const std::string_view part : parts) {
    const std::uint64_t length = part.size();
    XXH3_128bits_update(&state, &length, sizeof length);
    if (!part.empty()) XXH3_128bits_update(&state, part.data(), part.size());
  }
  const XXH128_hash_t hash = XXH3_128bits_digest(&state);
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

fs::path cache_folder() {
  if (const auto folder = environment("WARPLOOM_CACHE")) return *folder;
  if (const auto folder = environment("XDG_CACHE_HOME")) return fs::path(*folder) / "warploom";
  if (const auto home = environment("HOME")) return fs::path(*home) / ".cache" / "warploom";
  return "/tmp/warploom-cache";
}

std::optional<std::string> read_cache(const std::string& name) {
  const fs::path folder = entries_folder();
  const fs::path path = folder / name;
  if (::access(path.c_str(), R_OK) != 0 || !is_private(folder)) return std::nullopt;
  std::string contents;
  try {
    contents = read_file(path);
  } catch (const Error&) {
    return std::nullopt;
  }
  if (contents.size() < digest_length) return std::nullopt;
  const std::string checksum = contents.substr(contents.size() - digest_length);
  contents.resize(contents.size() - digest_length);
  if (checksum != digest({name, contents})) return std::nullopt;
  ::utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
  return contents;
}

fs::path cache_path(const std::string& name) { return entries_folder() / name; }

bool write_cache(const std::string& name, std::string_view contents) {
  const fs::path folder = entries_folder();
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  ::mkdir(folder.c_str(), S_IRWXU);
  if (!is_private(folder)) return false;
  try {
    write_file(folder / name, {contents, digest({name, contents})});
  } catch (const Error&) {
    return false;
  }
  keep_within_limit(std::ssize(contents));
  return true;
}

std::string cached(const std::string& name, const std::function<std::string()>& make) {
  if (auto found = read_cache(name)) return std::move(*found);
  std::string made = make();
  write_cache(name, made);
  return made;
}

CacheUsage cache_usage(EntryKind kind) {
  CacheUsage usage;
  for (const Entry& entry : list_entries(kind)) {
    ++usage.entries;
    usage.bytes += entry.bytes;
  }
  return usage;
}

std::int64_t cache_limit() {
  const std::string text = environment("WARPLOOM_CACHE_MB").value_or("1024");
  std::uint32_t megabytes = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), megabytes);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw Error(fmt::format("WARPLOOM_CACHE_MB must be a whole number of mebibytes, not '{}'", text));
  }
  return std::int64_t{megabytes} << 20U;
}

void clear_cache(EntryKind kind) {
  for (const Entry& entry : list_entries(kind)) {
    std::error_code error;
    fs::remove(entry.path, error);
    if (error) throw Error(fmt::format("cannot remove {}: {}", entry.path.string(), error.message()));
  }
}

}  // namespace warploom
