#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace warploom {

/// A shared library, loaded for the rest of the process: its threads and its kernels may outlive any owner.
class Library {
 public:
  /// The first of `names` that the process has loaded already, else the first that the loader finds.
  static std::optional<Library> open(const std::vector<std::string>& names);
  /// Throws an `Error` with the loader's reason.
  static Library from_file(const std::filesystem::path& path);
  /// From the bytes of a shared library. Equal bytes are loaded once.
  static Library from_image(const std::string& image);

  /// Null if it has none of that name.
  void* find(const std::string& symbol) const;
  /// Throws an `Error` if it has none of that name.
  void* require(const std::string& symbol) const;

  template <class Function>
  void bind(Function*& function, const std::string& symbol) const {
    function = reinterpret_cast<Function*>(require(symbol));
  }

 private:
  Library(void* handle, std::string name) : handle_(handle), name_(std::move(name)) {}
  void* handle_;
  std::string name_;
};

/// The loaded file that an address belongs to.
std::filesystem::path file_holding(const void* symbol);

}  // namespace warploom
