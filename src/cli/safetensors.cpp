#include "cli/safetensors.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cli/stored_array.h"
#include "ir/error.h"
#include "ir/json_limits.h"
#include "ir/number.h"

namespace warploom::cli {
namespace {

using Json = nlohmann::json;
using Kind = Encoding::Kind;

constexpr std::uint64_t largest_header = 16 << 20;
constexpr int deepest_header = 4;
constexpr int deepest_index = 32;  ///< Its metadata is free in form.
constexpr std::size_t most_header_values = 2'000'000;

struct TypeRow {
  std::string_view name;
  Type type;
  Kind kind;
  int bytes;
};

constexpr auto type_rows = std::to_array<TypeRow>({{"F64", Type::f64, Kind::real, 8},
                                                   {"F32", Type::f32, Kind::real, 4},
                                                   {"F32", Type::tf32, Kind::real, 4},
                                                   {"F16", Type::f16, Kind::real, 2},
                                                   {"BF16", Type::bf16, Kind::real, 2},
                                                   {"F8_E4M3", Type::f8e4m3, Kind::real, 1},
                                                   {"F8_E5M2", Type::f8e5m2, Kind::real, 1},
                                                   {"I64", Type::i64, Kind::signed_integer, 8},
                                                   {"I32", Type::i32, Kind::signed_integer, 4},
                                                   {"I16", Type::i16, Kind::signed_integer, 2},
                                                   {"I8", Type::i8, Kind::signed_integer, 1},
                                                   {"U64", Type::u64, Kind::unsigned_integer, 8},
                                                   {"U32", Type::u32, Kind::unsigned_integer, 4},
                                                   {"U16", Type::u16, Kind::unsigned_integer, 2},
                                                   {"U8", Type::u8, Kind::unsigned_integer, 1},
                                                   {"BOOL", Type::boolean, Kind::boolean, 1}});

Extents counts_in(const Json& list) {
  if (!list.is_array()) throw Error("its header is damaged: a list of numbers is missing");
  Extents counts;
  for (const Json& item : list) {
    if (!item.is_number_unsigned() || item.get<std::int64_t>() < 0)
      throw Error("its header holds a bad extent or offset");
    counts.push_back(item.get<std::int64_t>());
  }
  return counts;
}

std::string bytes_at(std::istream& file, std::int64_t offset, std::size_t count) {
  std::string bytes(count, '\0');
  file.clear();
  if (!file.seekg(offset).read(bytes.data(), std::ssize(bytes))) throw Error("reading it failed");
  return bytes;
}

/// The tensors' data lies in `file` from `begin` to `end`.
Array read_tensor(const std::string& name, const Json& entry, std::istream& file, ByteRange data, Type wanted) {
  const auto type = entry.at("dtype").get<std::string>();
  const auto* row = std::ranges::find(type_rows, type, &TypeRow::name);
  if (row == type_rows.end()) throw Error(fmt::format("tensor {:?} has type {:?}, which is not supported", name, type));
  StoredArray array = {{row->kind, row->bytes, row->kind == Kind::real ? row->type : Type::none},
                       counts_in(entry.at("shape"))};
  const Extents offsets = counts_in(entry.at("data_offsets"));
  const std::size_t bytes = stored_bytes(array.encoding, array.shape);
  if (offsets.size() != 2 || offsets[1] - offsets[0] != static_cast<std::int64_t>(bytes)) {
    throw Error(fmt::format("the offsets of tensor {:?} do not match its shape", name));
  }
  if (offsets[1] > data.end - data.begin) throw Error(fmt::format("it is cut off, inside tensor {:?}", name));
  const std::string stored = bytes_at(file, data.begin + offsets[0], bytes);
  array.data = stored;
  try {
    return convert(array, wanted);
  } catch (const Error& error) {
    throw Error(fmt::format("tensor {:?}: {}", name, error.what()));
  }
}

template <class Action>
auto in_json(const char* part, Action action) {
  try {
    return action();
  } catch (const Json::exception& error) {
    throw Error(fmt::format("its {} is damaged: {}", part, error.what()));
  }
}

}  // namespace

Catalogue parse_safetensors(const std::shared_ptr<std::istream>& file) {
  constexpr std::int64_t prefix = sizeof(std::uint64_t);
  const std::int64_t size = file->seekg(0, std::ios::end).tellg();
  if (size <= prefix || bytes_at(*file, prefix, 1) != "{") throw Error("it is not a .safetensors file");
  const std::uint64_t header_bytes = read_bits(Type::i64, bytes_at(*file, 0, prefix).data());
  if (header_bytes > largest_header) throw Error("its header is over the limit of 16 MiB");
  const ByteRange data = {prefix + static_cast<std::int64_t>(header_bytes), size};
  if (data.begin > size) throw Error("it is cut off, inside its header");
  const std::string text = bytes_at(*file, prefix, header_bytes);
  check_json_limits(text, deepest_header, most_header_values);
  const auto header = std::make_shared<const Json>(in_json("header", [&] { return Json::parse(text); }));
  Catalogue arrays;
  for (const auto& entry : header->items()) {
    if (entry.key() == "__metadata__") continue;
    arrays[entry.key()] = [file, header, data, name = entry.key()](Type type) {
      return in_json("header", [&] { return read_tensor(name, header->at(name), *file, data, type); });
    };
  }
  return arrays;
}

std::map<std::string, std::string> parse_safetensors_index(std::string_view text) {
  check_json_limits(text, deepest_index, most_header_values);
  return in_json("JSON", [&] {
    const Json index = Json::parse(text);
    if (!index.contains("weight_map")) throw Error("it is not the index of a sharded model: it has no weight_map");
    auto shards = index.at("weight_map").get<std::map<std::string, std::string>>();
    for (const auto& [name, shard] : shards) {
      const std::filesystem::path path = std::filesystem::path(shard).lexically_normal();
      if (path.empty() || path.is_absolute() || *path.begin() == "..") {
        throw Error(fmt::format("its shard {:?} is not inside its folder", shard));
      }
    }
    return shards;
  });
}

std::string to_safetensors(const std::map<std::string, Tensor>& tensors) {
  Json header = Json::object();
  std::string data;
  // Widest first, so that every tensor is aligned with no gaps between them.
  for (const int bytes : {8, 4, 2, 1}) {
    for (const auto& [name, tensor] : tensors) {
      if (bytes_of(tensor.type) != bytes) continue;
      const std::size_t begin = data.size();
      data += element_bytes(tensor, tensor.type);
      header[name] = {{"dtype", std::ranges::find(type_rows, tensor.type, &TypeRow::type)->name},
                      {"shape", std::vector(tensor.shape.begin(), tensor.shape.end())},
                      {"data_offsets", {begin, data.size()}}};
    }
  }
  std::string text = header.dump();
  text.append((8 - text.size() % 8) % 8, ' ');
  const std::uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text + data;
}

}  // namespace warploom::cli
