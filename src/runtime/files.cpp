#include "runtime/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <random>
#include <system_error>

#include "ir/error.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to(std::string_view action, const fs::path& path, int code) {
  throw Error(fmt::format("cannot {} {}: {}", action, path.string(), std::generic_category().message(code)));
}

class Descriptor {
 public:
  Descriptor(const fs::path& path, int flags) : number_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int number() const { return number_; }

 private:
  int number_;
};

/// 0, or why it failed.
int write_parts(const fs::path& path, int flags, const std::vector<std::string_view>& parts) {
  const Descriptor file(path, O_WRONLY | flags);
  if (file.number() < 0) return errno;
  for (std::string_view rest : parts) {
    while (!rest.empty()) {
      const ssize_t written = ::write(file.number(), rest.data(), rest.size());
      if (written < 0 && errno != EINTR) return errno;
      if (written > 0) rest.remove_prefix(written);
    }
  }
  return 0;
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

void write_file(const fs::path& path, const std::vector<std::string_view>& parts) {
  std::error_code ignored;
  // A device or a pipe, such as /dev/stdout, is written in place.
  if (fs::exists(path, ignored) && !fs::is_regular_file(path, ignored)) {
    if (const int code = write_parts(path, 0, parts)) fail_to("write", path, code);
    return;
  }
  const fs::path resolved = fs::canonical(path, ignored);
  const fs::path& destination = resolved.empty() ? path : resolved;
  std::random_device random;
  const fs::path partial = destination.parent_path() / fmt::format(".{:08x}{:08x}.partial", random(), random());
  int code = write_parts(partial, O_CREAT | O_EXCL, parts);
  if (code == 0 && ::rename(partial.c_str(), destination.c_str()) != 0) code = errno;
  if (code == 0) return;
  fs::remove(partial, ignored);
  fail_to("write", path, code);
}

TemporaryFolder::TemporaryFolder() {
  std::error_code error;
  const fs::path parent = fs::temp_directory_path(error);
  if (error) throw Error("there is no temporary folder; check TMPDIR: " + error.message());
  std::string pattern = parent / "warploom-XXXXXX";
  if (::mkdtemp(pattern.data()) == nullptr) fail_to("make a temporary folder in", parent, errno);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace warploom
