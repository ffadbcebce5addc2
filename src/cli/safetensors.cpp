#include "cli/safetensors.h"

#include <fmt/format.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "ir/error.h"
#include "ir/json_limits.h"

namespace warploom::cli {
namespace {

using Json = nlohmann::json;
using Kind = Encoding::Kind;

constexpr std::uint64_t largest_header = 16 << 20;
constexpr int deepest_header = 4;
constexpr std::size_t most_header_values = 2'000'000;

struct TypeRow {
  std::string_view name;
  Type type;  ///< `none` where the language has no such type.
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
                                                   {"I16", Type::none, Kind::signed_integer, 2},
                                                   {"I8", Type::i8, Kind::signed_integer, 1},
                                                   {"U64", Type::none, Kind::unsigned_integer, 8},
                                                   {"U32", Type::none, Kind::unsigned_integer, 4},
                                                   {"U16", Type::none, Kind::unsigned_integer, 2},
                                                   {"U8", Type::u8, Kind::unsigned_integer, 1},
                                                   {"BOOL", Type::boolean, Kind::unsigned_integer, 1}});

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

StoredArray parse_entry(const std::string& name, const Json& entry, std::string_view data) {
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
  if (offsets[1] > std::ssize(data)) throw Error(fmt::format("it is cut off, inside tensor {:?}", name));
  array.data = data.substr(offsets[0], bytes);
  return array;
}

}  // namespace

std::map<std::string, StoredArray> parse_safetensors(std::string_view file) {
  std::uint64_t header_bytes = 0;
  if (file.size() <= sizeof header_bytes || file[sizeof header_bytes] != '{')
    throw Error("it is not a .safetensors file");
  std::memcpy(&header_bytes, file.data(), sizeof header_bytes);
  file.remove_prefix(sizeof header_bytes);
  if (header_bytes > largest_header) throw Error("its header is over the limit of 16 MiB");
  if (header_bytes > file.size()) throw Error("it is cut off, inside its header");
  check_json_limits(file.substr(0, header_bytes), deepest_header, most_header_values);
  try {
    const Json header = Json::parse(file.substr(0, header_bytes));
    std::map<std::string, StoredArray> arrays;
    for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
      if (name != "__metadata__") arrays[name] = parse_entry(name, entry, file.substr(header_bytes));
    }
    return arrays;
  } catch (const Json::exception& error) {
    throw Error(fmt::format("its header is damaged: {}", error.what()));
  }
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
