#include "ir/json.h"

#include <fmt/format.h>

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "ir/environment.h"
#include "ir/json_limits.h"
#include "ir/names.h"
#include "ir/verify.h"

namespace warploom {
namespace {

using Json = nlohmann::ordered_json;
/// For reading, since an ordered object finds a key in linear time.
using Parsed = nlohmann::json;

constexpr std::string_view format_name = "warploom-ir";
constexpr int format_version = 2;
constexpr int deepest_nesting = 2000;
constexpr std::size_t most_json_values = 4'000'000;

/// In the order of `Stmt::node`.
constexpr auto statement_kinds =
    std::to_array<std::string_view>({"decl", "let", "store", "if", "for", "check", "note", "launch", "call",
                                     "tensor_map", "copy", "map", "mma", "arrival", "role"});
static_assert(statement_kinds.size() == std::variant_size_v<decltype(Stmt::node)>);

// The format, for reading and writing alike. A structured binding stops compiling when its node gains a field.
// A change here needs a new `format_version`.
#define WARPLOOM_FIELDS(Node, ...)                                           \
  template <class Self>                                                      \
    requires std::same_as<std::remove_const_t<Self>, Node>                   \
  auto fields_of(Self& self) {                                               \
    auto& [__VA_ARGS__] = self;                                              \
    return std::pair(std::string_view(#__VA_ARGS__), std::tie(__VA_ARGS__)); \
  }

WARPLOOM_FIELDS(Digit, place, size, stride)
WARPLOOM_FIELDS(Swizzle, bits, from, into)
WARPLOOM_FIELDS(Layout, dimensions, swizzle)
WARPLOOM_FIELDS(Buffer, name, type, shape, space, strides, alignment, offset, layout)
WARPLOOM_FIELDS(View, element, where)
WARPLOOM_FIELDS(Decl, buffer)
WARPLOOM_FIELDS(Let, name, value)
WARPLOOM_FIELDS(Store, target, value, combine)
WARPLOOM_FIELDS(If, condition, then, otherwise)
WARPLOOM_FIELDS(For, index, begin, end, step, body, kind, level, width, unrolled, reason)
WARPLOOM_FIELDS(Check, condition, message)
WARPLOOM_FIELDS(Note, text)
WARPLOOM_FIELDS(Axis, name, extent)
WARPLOOM_FIELDS(Launch, name, grid, block, body, cluster, shared_bytes, resident, dependent, axes, teams)
WARPLOOM_FIELDS(Call, call)
WARPLOOM_FIELDS(TensorMap::Dimension, extent, stride, box, step)
WARPLOOM_FIELDS(TensorMap, name, base, dimensions, swizzle_bytes, rounds_to_tf32)
WARPLOOM_FIELDS(Copy, target, source, engine, depth, ahead, multicast, barrier, once, prefetch)
WARPLOOM_FIELDS(Map, target, value, combine)
WARPLOOM_FIELDS(Mma, accumulator, a, b, atom, warps, accumulate)
WARPLOOM_FIELDS(Arrival, counter, count, body)
WARPLOOM_FIELDS(Role, begin, end, registers, body)
WARPLOOM_FIELDS(Kernel, name, stage, target, sizes, parameters, body, faults, approximate, span)
#undef WARPLOOM_FIELDS

/// `complex` is no part of the program.
template <class Self>
  requires std::same_as<std::remove_const_t<Self>, Parameter>
auto fields_of(Self& self) {
  auto& [buffer, passing, span, complex] = self;
  return std::pair(std::string_view("buffer, passing, span"), std::tie(buffer, passing, span));
}

/// A file of an earlier version lacks the field, which then keeps its default.
template <class Node>
int first_version_with(std::string_view field) {
  return std::same_as<Node, Copy> && (field == "once" || field == "prefetch") ? 2 : 1;
}

/// Calls `visitor(name, field)` for each field of `node` but its span.
template <class Node, class Visitor>
void for_each_field(Node& node, const Visitor& visitor) {
  const auto fields = fields_of(node);
  std::string_view names = fields.first;
  const auto next = [&]<class Field>(Field& field) {
    const std::string name(names.substr(0, names.find(',')));
    names.remove_prefix(std::min(names.size(), name.size() + 2));
    if constexpr (!std::same_as<std::remove_const_t<Field>, SourceSpan>) visitor(name, field);
  };
  std::apply([&](auto&... field) { (next(field), ...); }, fields.second);
}

bool has_name(Op op) { return op >= Op::variable && op <= Op::call; }

struct Writer {
  template <class Value>
  static Json write(const Value& value) {
    if constexpr (std::same_as<Value, Type> || std::same_as<Value, Op>) {
      return name_of(value);
    } else if constexpr (std::is_enum_v<Value>) {
      return spelling(value);
    } else if constexpr (std::integral<Value> || std::same_as<Value, std::string>) {
      return value;
    } else if constexpr (std::ranges::range<Value>) {
      Json list = Json::array();
      for (const auto& item : value) list.push_back(write(item));
      return list;
    } else {
      Json object = Json::object();
      for_each_field(value, [&](const std::string& name, const auto& field) { object[name] = write(field); });
      return object;
    }
  }

  static Json write(const std::optional<Op>& op) { return op ? write(*op) : Json(); }

  static Json write(const Stmt& stmt) {
    Json object;
    object[std::string(statement_kinds.at(stmt.node.index()))] =
        std::visit([](const auto& node) { return write(node); }, stmt.node);
    return object;
  }

  static Json write(const Expr& expr) {
    if (!expr) return {};
    Json object = {{"op", write(expr->op)}, {"type", write(expr->type)}};
    if (expr->op == Op::constant && !is_float(expr->type)) object["value"] = expr->integer;
    if (expr->op == Op::constant && is_float(expr->type)) {
      object["value"] = std::isfinite(expr->real) ? Json(expr->real) : Json(fmt::format("{}", expr->real));
    }
    if (has_name(expr->op)) object["name"] = expr->name;
    if (expr->op == Op::call) object["constants"] = expr->constants;
    if (expr->op > Op::variable) object["args"] = write(expr->args);
    return object;
  }
};

/// One value of a document, and where it is.
class Reader {
 public:
  Reader(const Parsed& json, std::string where, int version)
      : json_(json), where_(std::move(where)), version_(version) {}

  Reader operator[](const std::string& key) const {
    if (!json_.is_object()) fail("expected an object");
    if (!json_.contains(key)) fail(fmt::format("\"{}\" is missing", key));
    return {json_.at(key), fmt::format("{}/{}", where_, key), version_};
  }

  template <class Value>
  Value get() const {
    Value value{};
    read(value);
    return value;
  }

 private:
  [[noreturn]] void fail(const std::string& message) const { throw Error(fmt::format("{}: {}", where_, message)); }

  void allow_only(const std::vector<std::string>& keys) const {
    for (auto member = json_.begin(); member != json_.end(); ++member) {
      if (std::ranges::count(keys, member.key()) == 0) fail(fmt::format("\"{}\" does not belong here", member.key()));
    }
  }

  template <class Value>
  Value known(const std::optional<Value>& value) const {
    if (!value) fail(fmt::format("{} is not one of this field's values", json_.dump()));
    return *value;
  }

  template <class Value>
  void read(Value& value) const {
    if constexpr (std::is_enum_v<Value>) {
      value = known(spelled<Value>(get<std::string>()));
    } else if constexpr (std::integral<Value>) {
      if (!json_.is_number_integer()) fail("expected an integer");
      const bool fits = json_.is_number_unsigned() ? std::in_range<Value>(json_.get<std::uint64_t>())
                                                   : std::in_range<Value>(json_.get<std::int64_t>());
      if (!fits) fail("this integer is too large");
      value = json_.get<Value>();
    } else if constexpr (std::ranges::range<Value>) {
      if (!json_.is_array()) fail("expected an array");
      if constexpr (requires { value.resize(0); }) value.resize(json_.size());
      if (value.size() != json_.size()) fail(fmt::format("expected {} items", value.size()));
      for (std::size_t item = 0; item < value.size(); ++item) {
        Reader(json_[item], fmt::format("{}/{}", where_, item), version_).read(value[item]);
      }
    } else {
      std::vector<std::string> keys;
      for_each_field(value, [&](const std::string& name, auto& field) {
        if (first_version_with<Value>(name) <= version_) (*this)[keys.emplace_back(name)].read(field);
      });
      allow_only(keys);
    }
  }

  void read(bool& flag) const {
    if (!json_.is_boolean()) fail("expected true or false");
    flag = json_.get<bool>();
  }

  void read(std::string& text) const {
    if (!json_.is_string()) fail("expected a string");
    text = json_.get<std::string>();
  }

  void read(double& real) const {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    constexpr double nan = std::numeric_limits<double>::quiet_NaN();
    for (const double special : {infinity, -infinity, nan, -nan}) {
      real = special;
      if (json_ == fmt::format("{}", special)) return;
    }
    if (!json_.is_number()) fail(R"(expected a number, "inf", "-inf" or "nan")");
    real = json_.get<double>();
  }

  void read(Type& type) const { type = known(type_named(get<std::string>())); }
  void read(Op& op) const { op = known(op_named(get<std::string>())); }
  void read(std::optional<Op>& op) const { op = json_.is_null() ? std::nullopt : std::optional(get<Op>()); }

  template <std::size_t kind = 0>
  void read(Stmt& stmt) const {
    if (!json_.is_object() || json_.size() != 1) fail("expected a statement: an object with one key, its kind");
    if constexpr (kind == statement_kinds.size()) {
      fail(fmt::format("\"{}\" is not a kind of statement", json_.begin().key()));
    } else if (json_.begin().key() == statement_kinds[kind]) {
      (*this)[json_.begin().key()].read(stmt.node.emplace<kind>());
    } else {
      read<kind + 1>(stmt);
    }
  }

  void read(Expr& expr) const {
    if (json_.is_null()) return;
    ExprNode node;
    std::vector<std::string> keys;
    const auto field = [&](const std::string& key, auto& value) { (*this)[keys.emplace_back(key)].read(value); };
    field("op", node.op);
    field("type", node.type);
    if (node.op == Op::constant) is_float(node.type) ? field("value", node.real) : field("value", node.integer);
    if (has_name(node.op)) field("name", node.name);
    if (node.op == Op::call) field("constants", node.constants);
    if (node.op > Op::variable) field("args", node.args);
    if (std::ranges::count(node.args, Expr()) != 0) fail("an operand is null");
    if (node.op >= Op::cast && node.args.size() != operand_count(node.op)) {
      fail(fmt::format("{} takes {} operands", name_of(node.op), operand_count(node.op)));
    }
    allow_only(keys);
    expr = Expr(std::move(node));
  }

  const Parsed& json_;
  std::string where_;
  int version_;
};

Parsed parse_document(const std::string& text, const std::string& path) {
  try {
    check_json_limits(text, deepest_nesting, most_json_values);
    return Parsed::parse(text);
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", path, error.what()));
  } catch (const Parsed::exception& error) {
    const std::string_view what = error.what();
    throw Error(fmt::format("{}: not valid JSON:{}", path, what.substr(what.find(']') + 1)));
  }
}

}  // namespace

std::string to_json(const Kernel& kernel) {
  Json document = {{"format", format_name}, {"version", format_version}};
  document["kernel"] = Writer::write(kernel);
  return document.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

Kernel from_json(const std::string& text, const std::string& path) {
  const Parsed json = parse_document(text, path);
  if (!json.contains("format") || json.at("format") != std::string(format_name)) {
    throw Error(fmt::format(R"({}: not warploom IR: it lacks "format": "{}")", path, format_name));
  }
  const int version = Reader(json, path + '#', format_version)["version"].get<int>();
  if (version < 1 || version > format_version) {
    throw Error(fmt::format("{}: this is version {} of the IR's format, and this warploom reads versions 1 to {}", path,
                            version, format_version));
  }
  auto kernel = Reader(json, path + '#', version)["kernel"].get<Kernel>();
  try {
    verify(kernel);
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", path, error.what()));
  }
  return kernel;
}

}  // namespace warploom
