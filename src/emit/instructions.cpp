#include "emit/instructions.h"

#include <fmt/format.h>

#include <charconv>
#include <map>
#include <set>

#include "ir/error.h"
#include "ir/primitives.h"

namespace warploom {
namespace {

/// What `m16n8k16_bf16` says.
struct MatrixShape {
  int m = 0;
  int n = 0;
  int k = 0;
  Type operand = Type::none;
  Type accumulator = Type::none;
};

std::optional<MatrixShape> parse_shape(std::string_view text) {
  MatrixShape shape;
  for (const auto& [letter, extent] : {std::pair{'m', &shape.m}, {'n', &shape.n}, {'k', &shape.k}}) {
    if (!text.starts_with(letter)) return std::nullopt;
    const char* end = std::from_chars(text.data() + 1, text.data() + text.size(), *extent).ptr;
    if (*extent <= 0 || *extent > 256) return std::nullopt;
    text.remove_prefix(static_cast<std::size_t>(end - text.data()));
  }
  const auto operand = text.starts_with('_') ? type_named(text.substr(1)) : std::nullopt;
  if (!operand) return std::nullopt;
  shape.operand = *operand;
  shape.accumulator = wide(*operand);
  return shape;
}

std::string_view ptx_name(Type type) {
  switch (type) {
    case Type::i8: return "s8";
    case Type::i32: return "s32";
    case Type::f8e4m3: return "e4m3";
    case Type::f8e5m2: return "e5m2";
    default: return name_of(type);
  }
}

/// Items joined by commas, with `line_break` in place of the space after every `per_line`.
std::string listed(const std::vector<std::string>& items, std::size_t per_line, std::string_view line_break) {
  std::string text;
  for (std::size_t at = 0; at < items.size(); ++at) {
    if (at > 0) text += at % per_line == 0 ? fmt::format(",{}", line_break) : ", ";
    text += items[at];
  }
  return text;
}

/// Numbers the operands of an `asm` statement. Outputs must be added first.
class Assembly {
 public:
  /// Returns the operand's placeholder. A constraint that starts with `+` or `=` makes it an output.
  std::string operand(std::string_view constraint, std::string_view value) {
    (constraint.find_first_of("+=") == 0 ? outputs_ : inputs_).push_back(fmt::format("\"{}\"({})", constraint, value));
    return fmt::format("%{}", outputs_.size() + inputs_.size() - 1);
  }

  std::string vector(std::string_view constraint, std::string_view array, int count) {
    std::vector<std::string> places;
    places.reserve(static_cast<std::size_t>(count));
    for (int at = 0; at < count; ++at) places.push_back(operand(constraint, fmt::format("{}[{}]", array, at)));
    return "{" + listed(places, 16, "\"\n      \" ") + "}";
  }

  /// `count` elements of `type`, packed into registers.
  std::string packed(Type type, std::string_view array, int count) {
    if (type == Type::f64) return vector("d", array, count);
    return vector("r", fmt::format("as_words({})", array), count * bytes_of(type) / 4);
  }

  std::string accumulator(Type type, int count) {
    return vector(type == Type::f64 ? "+d" : type == Type::f32 ? "+f" : "+r", "d", count);
  }

  std::string statement(const std::vector<std::string>& lines, bool touches_memory) const {
    return fmt::format("  asm volatile(\n      \"{}\"\n      :{}{}\n      : {}{});\n",
                       fmt::join(lines, "\"\n      \" "), outputs_.empty() ? "" : " ",
                       listed(outputs_, 7, "\n        "), listed(inputs_, 4, "\n        "),
                       touches_memory ? "\n      : \"memory\"" : "");
  }

 private:
  std::vector<std::string> outputs_;
  std::vector<std::string> inputs_;
};

std::string mma_sync(const std::string& name, const MatrixShape& shape) {
  Assembly assembly;
  const std::string d = assembly.accumulator(shape.accumulator, shape.m * shape.n / 32);
  const std::string a = assembly.packed(shape.operand, "a", shape.m * shape.k / 32);
  const std::string b = assembly.packed(shape.operand, "b", shape.n * shape.k / 32);
  const std::string opcode = fmt::format("mma.sync.aligned.m{0}n{1}k{2}.row.col.{3}.{4}.{4}.{3}", shape.m, shape.n,
                                         shape.k, ptx_name(shape.accumulator), ptx_name(shape.operand));
  return fmt::format("WL_INLINE void {0}({1}* d, const {2}* a, const {2}* b) {{\n{3}}}\n", name,
                     name_of(shape.accumulator), name_of(shape.operand),
                     assembly.statement({opcode, fmt::format("{0}, {1}, {2}, {0};", d, a, b)}, false));
}

std::string wgmma(const std::string& name, const MatrixShape& shape, bool a_in_registers) {
  Assembly assembly;
  const std::string d = assembly.accumulator(shape.accumulator, shape.n / 2);
  const std::string a = a_in_registers ? assembly.packed(shape.operand, "a", shape.k / 2) : assembly.operand("l", "a");
  std::string rest = fmt::format("{}, {}, p", a, assembly.operand("l", "b"));
  const std::string accumulate = assembly.operand("r", "i32(accumulate)");
  if (is_float(shape.operand)) rest += ", 1, 1";  // Neither operand is negated.
  if (bytes_of(shape.operand) == 2) {
    if (!a_in_registers) rest += ", " + assembly.operand("n", "TransposeA");
    rest += ", " + assembly.operand("n", "TransposeB");
  }
  const std::string opcode = fmt::format("wgmma.mma_async.sync.aligned.m{0}n{1}k{2}.{3}.{4}.{4}", shape.m, shape.n,
                                         shape.k, ptx_name(shape.accumulator), ptx_name(shape.operand));
  const std::string predicate = fmt::format("{{.reg .pred p; setp.ne.b32 p, {}, 0;", accumulate);
  return fmt::format("template <{}int TransposeB>\nWL_INLINE void {}({}* d, {} a, i64 b, bool accumulate) {{\n{}}}\n",
                     a_in_registers ? "" : "int TransposeA, ", name, name_of(shape.accumulator),
                     a_in_registers ? fmt::format("const {}*", name_of(shape.operand)) : "i64",
                     assembly.statement({predicate, opcode, d + ",", rest + ";}"}, false));
}

std::string bulk_copy(const std::string& name, std::size_t rank, const Target& target) {
  Assembly assembly;
  std::string coordinates;
  std::vector<std::string> places;
  const std::string map = assembly.operand("l", "&map");
  for (std::size_t axis = 0; axis < rank; ++axis) {
    coordinates += fmt::format(", i32 c{}", axis);
    places.push_back(assembly.operand("r", fmt::format("c{}", axis)));
  }
  const std::string box = fmt::format("[{}, {{{}}}]", map, fmt::join(places, ", "));
  const auto shared = [&](std::string_view pointer) {
    return "[" + assembly.operand("r", fmt::format("shared_address({})", pointer)) + "]";
  };
  std::string parameters = "const TensorMap& map";
  std::string opcode = fmt::format("cp.async.bulk.tensor.{}d", rank);
  std::string operands = box;
  if (name == "bulk_prefetch") {
    opcode = fmt::format("cp.async.bulk.prefetch.tensor.{}d.L2.global", rank);
  } else if (name == "bulk_add") {
    parameters += ", const void* from";
    opcode = fmt::format("cp.reduce.async.bulk.tensor.{}d.global.shared::cta.add.bulk_group", rank);
    operands += ", " + shared("from");
  } else if (name == "bulk_store") {
    parameters += ", const void* from";
    opcode += ".global.shared::cta.bulk_group";
    operands += ", " + shared("from");
  } else {
    parameters = "void* to, " + parameters + ", i64* barrier";
    // On sm_120 a copy that may reach another block is a function call. Older toolkits know only that form.
    opcode += fmt::format(".shared::{}.global.mbarrier::complete_tx::bytes",
                          target.architecture.starts_with("sm_12") ? "cta" : "cluster");
    operands = shared("to") + ", " + box;
    operands += ", " + shared("barrier");
  }
  if (name.starts_with("bulk_multicast")) {
    parameters += ", i32 ranks";
    opcode += ".multicast::cluster";
    operands += ", " + assembly.operand("h", "u16(ranks)");
  }
  std::vector lines = {opcode, operands + ";"};
  if (name.ends_with("_once")) {
    lines = {"{.reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;", opcode + ".L2::cache_hint",
             operands + ", policy;}"};
  }
  return fmt::format("WL_INLINE void {}({}{}) {{\n{}}}\n", name, parameters, coordinates,
                     assembly.statement(lines, true));
}

/// `ldmatrix` or `stmatrix`, as a template that is declared once and defined for the constants in use.
std::string matrix_transfer(const Expr& call) {
  const bool loads = call->name == "load_matrices";
  const auto count = static_cast<int>(call->constants.at(0));
  Assembly assembly;
  const std::string registers = assembly.vector(loads ? "=r" : "r", "as_words(registers)", count);
  const std::string row = "[" + assembly.operand("r", "shared_address(row)") + "]";
  const std::string instruction =
      fmt::format("{}matrix.sync.aligned.m8n8.x{}{}.shared.b16 {}, {};", loads ? "ld" : "st", count,
                  call->constants.at(1) != 0 ? ".trans" : "", loads ? registers : row, loads ? row : registers);
  return fmt::format("template <>\nWL_INLINE void {}<{}>({}) {{\n{}}}\n", call->name, fmt::join(call->constants, ", "),
                     loads ? "void* registers, const void* row" : "void* row, const void* registers",
                     assembly.statement({instruction}, true));
}

bool is_matrix_transfer(const std::string& name) { return name == "load_matrices" || name == "store_matrices"; }

/// Empty if the call is not to one of PTX's generated instructions.
std::string ptx_body(const Expr& call, const Target& target) {
  const Primitive& primitive = *find_primitive(call->name);
  if (is_matrix_transfer(call->name)) return matrix_transfer(call);
  if (primitive.arguments.ends_with('*')) {
    return bulk_copy(call->name, call->args.size() + 1 - primitive.arguments.size(), target);
  }
  const auto shape = parse_shape(std::string_view(call->name).substr(primitive.name.size()));
  if (!shape) return {};
  if (primitive.name == "mma_sync_") return mma_sync(call->name, *shape);
  return primitive.name.starts_with("wgmma_") ? wgmma(call->name, *shape, primitive.name == "wgmma_rs_") : "";
}

}  // namespace

std::vector<Section> instruction_sections(const std::vector<Expr>& calls, const Target& target) {
  std::map<std::string, std::set<std::string>> overloads;
  for (const Expr& call : calls) {
    if (is_prelude_name(call->name, target.dialect)) continue;
    const bool is_ptx = target.dialect == Dialect::cuda && find_primitive(call->name) != nullptr;
    std::string body = is_ptx ? ptx_body(call, target) : "";
    if (body.empty()) throw Error(fmt::format("{} has no primitive called {}", target.name, call->name));
    overloads[call->name].insert(std::move(body));
  }
  std::vector<Section> sections;
  for (const auto& [name, bodies] : overloads) {
    const std::string declaration =
        is_matrix_transfer(name)
            ? fmt::format("template <int Count, int Transposed>\n__device__ void {}(void* to, const void* from);\n",
                          name)
            : "";
    sections.push_back({{name}, fmt::format("{}{}", declaration, fmt::join(bodies, ""))});
  }
  return sections;
}

}  // namespace warploom
