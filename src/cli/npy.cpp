#include "cli/npy.h"

#include <fmt/format.h>

#include <charconv>
#include <cstring>
#include <optional>

#include "ir/error.h"

namespace warploom::cli {
namespace {

using Kind = Encoding::Kind;

constexpr std::string_view magic = "\x93NUMPY";

/// Reads the Python dictionary that describes the array.
class HeaderReader {
 public:
  explicit HeaderReader(std::string_view text) : rest_(text) {}

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail();
  }

  std::string_view string() {
    const char quote = accept("\"") ? '"' : '\'';
    if (quote == '\'') expect("'");
    const std::size_t end = rest_.find(quote);
    if (end == std::string_view::npos) fail();
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  bool boolean() {
    if (accept("True")) return true;
    expect("False");
    return false;
  }

  Extents tuple() {
    Extents shape;
    expect("(");
    list(")", [&] {
      std::int64_t extent = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), extent);
      if (error != std::errc() || extent < 0) fail();
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // Python 2 wrote this.
      shape.push_back(extent);
    });
    return shape;
  }

  /// Items with commas between them, and perhaps one after, up to `close`.
  template <class ReadItem>
  void list(std::string_view close, ReadItem read_item) {
    while (!accept(close)) {
      read_item();
      if (accept(",")) continue;
      expect(close);
      return;
    }
  }

  [[noreturn]] static void fail() { throw Error("its header is damaged"); }

 private:
  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  std::string_view rest_;
};

Encoding parse_descriptor(std::string_view descriptor) {
  const bool big_endian = descriptor.starts_with('>');
  if (descriptor.find_first_of("<>|=") == 0) descriptor.remove_prefix(1);
  if (descriptor.starts_with('O')) throw Error("it holds pickled Python objects; save an array of numbers");
  if (descriptor.starts_with('c'))
    throw Error("it holds complex numbers; save their parts along a last axis of length 2");
  if (descriptor == "b1") return {Kind::boolean, 1};
  const int bytes = descriptor.size() == 2 ? descriptor[1] - '0' : 0;
  if (bytes == 1 || bytes == 2 || bytes == 4 || bytes == 8) {
    const Type real = bytes == 8 ? Type::f64 : bytes == 4 ? Type::f32 : bytes == 2 ? Type::f16 : Type::f8e5m2;
    if (descriptor[0] == 'f') return {Kind::real, bytes, real, big_endian};
    if (descriptor[0] == 'i') return {Kind::signed_integer, bytes, Type::none, big_endian};
    if (descriptor[0] == 'u') return {Kind::unsigned_integer, bytes, Type::none, big_endian};
    if (descriptor[0] == 'V') return {Kind::raw, bytes, Type::none, big_endian};
  }
  throw Error(fmt::format("its type {:?} is not a supported kind of number", descriptor.substr(0, 20)));
}

StoredArray parse_header(std::string_view text) {
  HeaderReader reader(text);
  std::optional<Encoding> encoding;
  std::optional<bool> column_major;
  std::optional<Extents> shape;
  reader.expect("{");
  reader.list("}", [&] {
    const std::string_view key = reader.string();
    reader.expect(":");
    if (key == "descr") {
      if (reader.accept("[")) throw Error("it holds records with named fields; save one field");
      encoding = parse_descriptor(reader.string());
    } else if (key == "fortran_order") {
      column_major = reader.boolean();
    } else if (key == "shape") {
      shape = reader.tuple();
    } else {
      HeaderReader::fail();
    }
  });
  if (!encoding || !column_major.has_value() || !shape) HeaderReader::fail();
  return {*encoding, *shape, *column_major};
}

std::string_view take(std::string_view& rest, std::size_t bytes) {
  if (rest.size() < bytes) throw Error(fmt::format("it is cut off, {} bytes short", bytes - rest.size()));
  const std::string_view taken = rest.substr(0, bytes);
  rest.remove_prefix(bytes);
  return taken;
}

}  // namespace

StoredArray parse_npy(std::string_view file) {
  if (file.empty()) throw Error("it is empty");
  if (file.starts_with("PK"))
    throw Error("it is a zip archive (.npz or .pt); an archive from numpy.savez must be named .npz");
  if (file.starts_with('\x80')) throw Error("it is a Python pickle; save the array with numpy.save");
  if (!file.starts_with(magic.substr(0, file.size()))) throw Error("it is not a .npy file; save it with numpy.save");
  const int version = static_cast<unsigned char>(take(file, magic.size() + 2)[magic.size()]);
  if (version < 1 || version > 3) throw Error(fmt::format("it is of .npy version {}, and 1 to 3 are known", version));

  std::uint32_t header_bytes = 0;
  const std::string_view length = take(file, version == 1 ? 2 : 4);
  std::memcpy(&header_bytes, length.data(), length.size());
  StoredArray array = parse_header(take(file, header_bytes));
  array.data = take(file, stored_bytes(array.encoding, array.shape));
  if (!file.empty())
    throw Error(fmt::format("it has {} more bytes after its array; save one array a file", file.size()));
  return array;
}

std::string to_npy(const Tensor& tensor) {
  const Type type = is_float(tensor.type) && tensor.type != Type::f16 ? wide(tensor.type) : tensor.type;
  const char kind = is_float(type) ? 'f' : type == Type::boolean ? 'b' : is_unsigned(type) ? 'u' : 'i';
  std::string header = fmt::format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': (",
                                   bytes_of(type) == 1 ? '|' : '<', kind, bytes_of(type));
  for (const std::int64_t extent : tensor.shape) header += fmt::format("{}, ", extent);
  header += ")}";
  // The data starts at a multiple of 64 bytes.
  header.append(63 - (magic.size() + 4 + header.size()) % 64, ' ') += '\n';
  const std::string prefix = {1, 0, static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  return std::string(magic) + prefix + header + element_bytes(tensor, type);
}

}  // namespace warploom::cli
