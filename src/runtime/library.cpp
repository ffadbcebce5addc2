#include "runtime/library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "ir/error.h"
#include "runtime/cache.h"
#include "runtime/files.h"
#include "runtime/once_map.h"

namespace warploom {

std::optional<Library> Library::open(const std::vector<std::string>& names) {
  for (const int only_loaded : {RTLD_NOLOAD, 0}) {
    for (const std::string& name : names) {
      if (void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL | only_loaded)) return Library(handle, name);
    }
  }
  return std::nullopt;
}

Library Library::from_file(const std::filesystem::path& path) {
  if (auto library = open({path})) return *library;
  throw Error(fmt::format("cannot load {}", dlerror()));
}

Library Library::from_image(const std::string& image) {
  static OnceMap<std::string, Library> loaded;
  const std::string name = digest({image}) + ".so";
  return loaded.get(name, [&] {
    const TemporaryFolder folder;
    write_file(folder.path() / name, {image});
    if (auto library = open({folder.path() / name})) return *library;
    throw Error(fmt::format("cannot load {}\n  hint: TMPDIR must be a folder from which programs may run", dlerror()));
  });
}

void* Library::find(const std::string& symbol) const { return dlsym(handle_, symbol.c_str()); }

void* Library::require(const std::string& symbol) const {
  if (void* found = find(symbol)) return found;
  throw Error(fmt::format("{} has no {}; it may be too old", name_, symbol));
}

std::filesystem::path file_holding(const void* symbol) {
  Dl_info info = {};
  return dladdr(symbol, &info) != 0 ? info.dli_fname : "";
}

}  // namespace warploom
