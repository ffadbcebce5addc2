#include "runtime/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <optional>
#include <random>
#include <system_error>
#include <utility>

#include "ir/error.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to(std::string_view action, const fs::path& path, int code) {
  throw Error(fmt::format("cannot {} {}: {}", action, path.string(), std::generic_category().message(code)));
}

class Descriptor {
 public:
  Descriptor(const fs::path& path, int flags, mode_t mode = 0)
      : number_(::open(path.c_str(), flags | O_CLOEXEC, mode)) {}
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int number() const { return number_; }
  /// A network file system may report only now that a write failed.
  bool close() { return ::close(std::exchange(number_, -1)) == 0; }

 private:
  int number_;
};

void write_parts(int descriptor, const fs::path& path, const std::vector<std::string_view>& parts) {
  constexpr std::size_t most_at_once = std::size_t{16} << 20U;  // Removing a file waits for the write in progress.
  for (std::string_view rest : parts) {
    while (!rest.empty()) {
      const ssize_t written = ::write(descriptor, rest.data(), std::min(rest.size(), most_at_once));
      if (written < 0 && errno != EINTR) fail_to("write", path, errno);
      if (written > 0) rest.remove_prefix(written);
    }
  }
}

std::optional<struct stat> status_of(const fs::path& path) {
  struct stat status = {};
  return ::stat(path.c_str(), &status) == 0 ? std::optional(status) : std::nullopt;
}

bool is_standard_output(const struct stat& file) {
  struct stat output = {};
  return ::fstat(STDOUT_FILENO, &output) == 0 && output.st_dev == file.st_dev && output.st_ino == file.st_ino;
}

/// Where the group cannot be kept, its rights do not pass to another.
void take_permissions(int descriptor, const fs::path& path, const struct stat& old) {
  const bool keeps_group = ::fchown(descriptor, old.st_uid, old.st_gid) == 0 ||
                           ::fchown(descriptor, static_cast<uid_t>(-1), old.st_gid) == 0;
  // A file system without modes says EPERM.
  if (::fchmod(descriptor, old.st_mode & (keeps_group ? 0777U : 0707U)) != 0 && errno != EPERM)
    fail_to("write", path, errno);
}

fs::path make_temporary_folder() {
  std::error_code error;
  const fs::path parent = fs::temp_directory_path(error);
  if (error) throw Error("there is no temporary folder; check TMPDIR: " + error.message());
  std::string pattern = parent / "warploom-XXXXXX";
  if (::mkdtemp(pattern.data()) == nullptr) fail_to("make a temporary folder in", parent, errno);
  return pattern;
}

}  // namespace

std::string read_file(const fs::path& path, std::size_t limit) try {
  const Descriptor file(path, O_RDONLY);
  struct stat status = {};
  if (file.number() < 0 || ::fstat(file.number(), &status) != 0) fail_to("read", path, errno);
  std::string contents;
  contents.reserve(std::min<std::size_t>(status.st_size, limit));
  std::array<char, 1 << 16> chunk;
  while (true) {
    const ssize_t count = ::read(file.number(), chunk.data(), chunk.size());
    if (count == 0) return contents;
    if (count < 0 && errno != EINTR) fail_to("read", path, errno);
    if (count > 0) contents.append(chunk.data(), count);
    if (contents.size() > limit) throw Error(fmt::format("{} is over the limit of {} bytes", path.string(), limit));
  }
} catch (const std::bad_alloc&) {
  fail_to("read", path, ENOMEM);
}

fs::path destination_of(const fs::path& path) {
  constexpr int most_links = 40;
  std::error_code error;
  fs::path found = fs::absolute(path, error);
  // The standard functions stop at a link whose target is yet to be made.
  for (int links = 0; fs::is_symlink(found, error); ++links) {
    if (links == most_links) fail_to("write", path, ELOOP);
    found = found.parent_path() / fs::read_symlink(found, error);
  }
  const fs::path folder = fs::canonical(found.parent_path(), error);
  return error ? found : folder / found.filename();
}

void check_writable(const fs::path& path) {
  if (const auto old = status_of(path)) {
    if (is_standard_output(*old)) return;
    if (S_ISDIR(old->st_mode)) fail_to("write", path, EISDIR);
    if (::access(path.c_str(), W_OK) != 0) fail_to("write", path, errno);
    if (!S_ISREG(old->st_mode)) return;
  }
  if (::access((destination_of(path).parent_path() / ".").c_str(), W_OK) != 0) fail_to("write", path, errno);
}

void write_file(const fs::path& path, const std::vector<std::string_view>& parts) {
  check_writable(path);
  const auto old = status_of(path);
  // Replacing the file behind /dev/stdout would lose what it has gathered so far.
  if (old && is_standard_output(*old)) {
    write_parts(STDOUT_FILENO, path, parts);
    return;
  }
  if (old && !S_ISREG(old->st_mode)) {
    const Descriptor device(path, O_WRONLY);
    if (device.number() < 0) fail_to("write", path, errno);
    write_parts(device.number(), path, parts);
    return;
  }
  const fs::path destination = destination_of(path);
  std::optional<Descriptor> file;
  const Leftover partial([&] {
    std::random_device random;
    fs::path name = destination.parent_path() / fmt::format(".{:08x}{:08x}.partial", random(), random());
    if (file.emplace(name, O_WRONLY | O_CREAT | O_EXCL, old ? 0600 : 0666).number() < 0) fail_to("write", path, errno);
    return name;
  });
  if (old) take_permissions(file->number(), path, *old);
  write_parts(file->number(), path, parts);
  if (!file->close() || ::rename(partial.path().c_str(), destination.c_str()) != 0) fail_to("write", path, errno);
}

TemporaryFolder::TemporaryFolder() : Leftover(make_temporary_folder) {}

}  // namespace warploom
