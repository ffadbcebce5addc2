#include "cli/npz.h"

#include <fmt/format.h>
#include <minizip/unzip.h>

#include <array>

#include "cli/npy.h"
#include "ir/error.h"

namespace warploom::cli {
namespace {

std::istream& stream_in(void* handle) { return *static_cast<std::istream*>(handle); }

/// An archive that reads from `file`, and keeps it alive. Null if it is not a zip file.
std::shared_ptr<void> open_archive(const std::shared_ptr<std::istream>& file) {
  zlib_filefunc64_def calls = {
      .zopen64_file = [](void* stream, const void* /*path*/, int /*mode*/) { return stream; },
      .zread_file = [](void* /*opaque*/, void* stream, void* to, uLong bytes) -> uLong {
        return stream_in(stream).read(static_cast<char*>(to), static_cast<std::streamsize>(bytes)).gcount();
      },
      .ztell64_file = [](void* /*opaque*/, void* stream) -> ZPOS64_T { return stream_in(stream).tellg(); },
      .zseek64_file = [](void* /*opaque*/, void* stream, ZPOS64_T offset, int origin) -> long {
        const auto from = origin == ZLIB_FILEFUNC_SEEK_SET   ? std::ios::beg
                          : origin == ZLIB_FILEFUNC_SEEK_CUR ? std::ios::cur
                                                             : std::ios::end;
        stream_in(stream).clear();
        return stream_in(stream).seekg(static_cast<std::streamoff>(offset), from) ? 0 : -1;
      },
      .zclose_file = [](void* /*opaque*/, void* /*stream*/) { return 0; },
      .zerror_file = [](void* /*opaque*/, void* stream) { return stream_in(stream).bad() ? 1 : 0; },
      .opaque = file.get()};
  return {unzOpen2_64("", &calls), [file](void* archive) { unzClose(archive); }};
}

std::string read_member(void* archive, const unz64_file_pos& position) {
  unz_file_info64 info = {};
  if (unzGoToFilePos64(archive, &position) != UNZ_OK ||
      unzGetCurrentFileInfo64(archive, &info, nullptr, 0, nullptr, 0, nullptr, 0) != UNZ_OK) {
    throw Error("it is damaged");
  }
  if ((info.flag & 1U) != 0) throw Error("it is encrypted");
  if (info.compression_method != 0 && info.compression_method != Z_DEFLATED) {
    throw Error("it is compressed, but not with deflate as numpy.savez_compressed does");
  }
  if (unzOpenCurrentFile(archive) != UNZ_OK) throw Error("it is damaged");
  // The size that the archive states is not trusted with an allocation.
  std::string contents;
  std::array<char, 1 << 16> chunk;
  for (int count = 0; (count = unzReadCurrentFile(archive, chunk.data(), chunk.size())) > 0;) {
    contents.append(chunk.data(), count);
  }
  if (unzCloseCurrentFile(archive) != UNZ_OK || contents.size() != info.uncompressed_size) {
    throw Error("it is damaged: its checksum or its size is wrong");
  }
  return contents;
}

}  // namespace

Catalogue parse_npz(const std::shared_ptr<std::istream>& file) {
  const std::shared_ptr<void> archive = open_archive(file);
  unz_global_info64 whole = {};
  if (unzGetGlobalInfo64(archive.get(), &whole) != UNZ_OK) {
    throw Error("it is not a .npz file, or it is cut off; save it with numpy.savez");
  }
  Catalogue arrays;
  std::vector<char> buffer(1 << 16);
  for (ZPOS64_T member = 0; member < whole.number_entry; ++member) {
    unz_file_info64 info = {};
    unz64_file_pos position = {};
    if ((member == 0 ? unzGoToFirstFile(archive.get()) : unzGoToNextFile(archive.get())) != UNZ_OK ||
        unzGetCurrentFileInfo64(archive.get(), &info, buffer.data(), buffer.size(), nullptr, 0, nullptr, 0) != UNZ_OK ||
        unzGetFilePos64(archive.get(), &position) != UNZ_OK) {
      throw Error("its table of contents is damaged");
    }
    std::string name(buffer.data(), info.size_filename);
    if (!name.ends_with(".npy") || name.starts_with("__MACOSX/")) continue;
    name.resize(name.size() - 4);
    arrays[name] = [archive, position, name](Type type) {
      try {
        return convert(parse_npy(read_member(archive.get(), position)), type);
      } catch (const Error& error) {
        throw Error(fmt::format("array {:?}: {}", name, error.what()));
      }
    };
  }
  if (arrays.empty()) throw Error("it holds no .npy arrays");
  return arrays;
}

}  // namespace warploom::cli
