#include "api/export/host_source.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <limits>

#include "ir/print.h"
#include "ir/traverse.h"
#include "runtime/lifetimes.h"

namespace warploom {
namespace {

const std::map<Op, std::string_view> operators = {
    {Op::add, "+"},    {Op::sub, "-"},         {Op::mul, "*"},          {Op::bit_and, "&"},
    {Op::bit_or, "|"}, {Op::bit_xor, "^"},     {Op::equal, "=="},       {Op::not_equal, "!="},
    {Op::less, "<"},   {Op::less_equal, "<="}, {Op::logical_and, "&&"}, {Op::logical_or, "||"},
    {Op::negate, "-"}, {Op::logical_not, "!"}};

const std::map<Op, std::string_view> functions = {{Op::floor_div, "floor_div"},
                                                  {Op::udiv, "floor_div"},
                                                  {Op::floor_mod, "floor_mod"},
                                                  {Op::umod, "floor_mod"},
                                                  {Op::min, "min"},
                                                  {Op::max, "max"},
                                                  {Op::abs, "abs"}};

std::string narrowed(Type type, const std::string& value) {
  if (type == Type::i64) return value;
  if (type == Type::boolean) return fmt::format("({} != 0)", value);
  return fmt::format("int64_t({}int{}_t({}))", is_unsigned(type) ? "u" : "", 8 * bytes_of(type), value);
}

std::string operand(const Expr& expr, const HostNames& names) {
  if (expr->op == Op::call && expr->name == "endless")
    throw Error("a 'while' or 'break' around parallel work cannot be exported; keep that loop in the caller");
  if (is_float(expr->type) || expr->op == Op::load || expr->op == Op::call) {
    throw Error(fmt::format("the host cannot compute {}", print(expr)));
  }
  if (expr->op == Op::variable) return names.identifiers[expr->name];
  if (const auto value = as_integer(expr)) {
    if (*value == std::numeric_limits<std::int64_t>::min()) return "INT64_MIN";
    return *value < 0 ? fmt::format("({})", *value) : std::to_string(*value);
  }
  std::vector<std::string> args;
  args.reserve(expr->args.size());
  for (const Expr& arg : expr->args) args.push_back(operand(arg, names));
  if (expr->op == Op::cast) return narrowed(expr->type, args[0]);
  if (expr->op == Op::select) return fmt::format("({} ? {} : {})", args[0], args[1], args[2]);
  if (expr->op == Op::relu) return fmt::format("host::max({}, 0)", args[0]);

  std::string text;
  if (expr->op == Op::shift_left || expr->op == Op::shift_right) {
    const int mask = 8 * bytes_of(expr->type) - 1;
    const auto count = as_integer(expr->args[1]);
    text = fmt::format("(int64_t({}) {} {})", args[0], expr->op == Op::shift_left ? "<<" : ">>",
                       count ? std::to_string(*count & mask) : fmt::format("({} & {})", args[1], mask));
  } else if (functions.contains(expr->op)) {
    text = fmt::format("host::{}({})", functions.at(expr->op), fmt::join(args, ", "));
  } else if (!operators.contains(expr->op)) {
    throw Error(fmt::format("the host cannot compute {}", print(expr)));
  } else {
    const std::string_view sign = operators.at(expr->op);
    text = args.size() == 1 ? fmt::format("({}{})", sign, args[0]) : fmt::format("({} {} {})", args[0], sign, args[1]);
  }
  return expr->type == Type::boolean ? text : narrowed(expr->type, text);
}

std::string_view map_type(const TensorMap& map) {
  switch (map.rounds_to_tf32 ? Type::tf32 : map.base->type) {
    case Type::u16:
    case Type::i16: return "UINT16";
    case Type::u32:
    case Type::i32: return "INT32";
    case Type::u64:
    case Type::i64: return "INT64";
    case Type::f16: return "FLOAT16";
    case Type::bf16: return "BFLOAT16";
    case Type::tf32: return "TFLOAT32";
    case Type::f32: return "FLOAT32";
    case Type::f64: return "FLOAT64";
    default: return "UINT8";
  }
}

class HostPrinter {
 public:
  HostPrinter(const Kernel& threads, const Source& source, const HostNames& names, Writer& out)
      : source_(source), names_(names), out_(out) {
    for (const Parameter& parameter : threads.parameters) buffers_[parameter.buffer.name] = &parameter.buffer;
  }

  void write(const Block& block) {
    const std::vector<ScratchUse> uses = scratch_uses(block);
    for (std::size_t at = 0; at < block.size(); ++at) {
      for (const Buffer* buffer : uses[at].begins) place(*buffer);
      write(block[at]);
      for (const Buffer* buffer : uses[at].ends) {
        out_.line(fmt::format("host::give_back({}, {});", arena_of(*buffer), numbers_.at(buffer)));
      }
    }
  }

 private:
  void write(const Stmt& stmt) {
    match(
        stmt, [&](const Decl& decl) { declare(decl.buffer); },
        [&](const Let& let) {
          out_.line(fmt::format("[[maybe_unused]] const int64_t {} = {};", name(let.name), text(let.value)));
        },
        [&](const If& branch) { write_branch(branch); }, [&](const For& loop) { write_loop(loop); },
        [&](const Check& check) { write_requirement(text(check.condition), check.message, out_); },
        [&](const Note& note) { out_.comment(note.text); }, [&](const TensorMap& map) { write_map(map); },
        [&](const Launch& launch) { write_launch(launch); },
        [&](const auto&) { throw Error(stmt.span, "this statement can run only inside a launch"); });
  }

  const std::string& name(const std::string& original) const { return names_.identifiers[original]; }
  std::string text(const Expr& expr) const { return host_expression(expr, names_); }

  void declare(const Buffer& buffer) {
    buffers_[buffer.name] = &buffer;
    if (buffer.space != Space::faults) return;
    out_.line(fmt::format("[[maybe_unused]] void* const {} = {};", name(buffer.name), names_.fault));
  }

  const std::string& arena_of(const Buffer& buffer) const {
    return buffer.space == Space::counters ? names_.counters : names_.workspace;
  }

  void place(const Buffer& buffer) {
    const std::size_t number = numbers_.emplace(&buffer, numbers_.size()).first->second;
    out_.line(fmt::format("void* const {} = host::take({}, {}, {});", name(buffer.name), arena_of(buffer), number,
                          host_span(buffer, "nullptr", names_)));
  }

  void write_branch(const If& branch) {
    out_.open(fmt::format("if ({})", text(branch.condition)));
    write(branch.then);
    if (!branch.otherwise.empty()) out_.reopen("else");
    write(branch.otherwise);
    out_.close();
  }

  void write_loop(const For& loop) {
    const std::string& index = name(loop.index->name);
    const std::string end = operand(loop.end, names_);
    const std::string step = operand(loop.step, names_);
    const auto known = as_integer(loop.step);
    if (known.value_or(0) == 0) write_requirement(step + " != 0", "a loop's step is 0", out_);
    const std::string goes_on = known ? fmt::format("{} {} {}", index, *known > 0 ? '<' : '>', end)
                                      : fmt::format("{1} > 0 ? {0} < {2} : {0} > {2}", index, step, end);
    out_.open(fmt::format("for (int64_t {0} = {1}; {2}; {0} += {3})", index, text(loop.begin), goes_on, step));
    write(loop.body);
    out_.close();
  }

  void write_fallible(const std::string& call) {
    out_.line(fmt::format("{} = {} ? nullptr : {};", names_.error, names_.dry, call));
    out_.line(fmt::format("if ({0}) return {0};", names_.error));
  }

  void write_map(const TensorMap& map) {
    const int bytes = bytes_of(map.base->type);
    const std::vector<Expr> strides = strides_of(*buffers_.at(map.base->name));
    Expr offset = constant(Type::i64, 0);
    for (std::size_t axis = 0; axis < map.base->args.size(); ++axis) {
      if (as_integer(map.base->args[axis]) == 0) continue;
      const Expr stride = map.base->args.size() == strides.size() ? strides[axis] : Expr(1);
      offset = offset + cast(Type::i64, map.base->args[axis]) * stride * bytes;
    }
    std::vector<std::string> axes;
    axes.reserve(map.dimensions.size());
    for (const TensorMap::Dimension& axis : map.dimensions) {
      axes.push_back(fmt::format("{{{}, {}, {}, {}}}", text(axis.extent), text(cast(Type::i64, axis.stride) * bytes),
                                 axis.box * axis.step, axis.step));
    }
    out_.line(fmt::format("host::TensorMap {} = {{}};", name(map.name)));
    write_fallible(fmt::format(
        "host::encode({}, CU_TENSOR_MAP_DATA_TYPE_{}, host::advance({}, {}), CU_TENSOR_MAP_SWIZZLE_{}, {{{}}})",
        name(map.name), map_type(map), name(map.base->name), text(offset),
        map.swizzle_bytes == 0 ? "NONE" : fmt::format("{}B", map.swizzle_bytes), fmt::join(axes, ", ")));
  }

  /// An integer is passed by the address of its `int64_t`, whose low bytes are any narrower type's.
  void write_launch(const Launch& launch) {
    const LaunchSignature& signature = source_.launches.at(launches_++);
    std::vector<std::string> arguments;
    arguments.reserve(signature.arguments.size());
    for (const LaunchArgument& argument : signature.arguments) arguments.push_back("&" + name(argument.name));
    write_fallible(fmt::format("host::launch(wl::{}, {{{{{}, {}, {}}}, {{{}}}, {}, {}}}, {{{}}}, {})", signature.symbol,
                               text(launch.grid[0]), text(launch.grid[1]), text(launch.grid[2]),
                               fmt::join(launch.block, ", "), launch.shared_bytes, launch.dependent,
                               fmt::join(arguments, ", "), names_.stream));
  }

  const Source& source_;
  const HostNames& names_;
  Writer& out_;
  std::map<std::string, const Buffer*> buffers_;
  std::map<const Buffer*, std::size_t> numbers_;
  std::size_t launches_ = 0;
};

}  // namespace

HostNames host_names(const Kernel& original, const Kernel& threads) {
  std::set<std::string> used(original.sizes.begin(), original.sizes.end());
  const auto add = [&](const Expr& expr) {
    if (expr->op == Op::variable) used.insert(expr->name);
  };
  for (const Parameter& parameter : threads.parameters) used.insert(parameter.buffer.name);
  for (const auto& [name, buffer] : buffers_of(threads)) {
    used.insert(name);
    for (const Expr& stride : buffer.strides) visit(stride, add);
  }
  visit(threads.body, [&](const Stmt& stmt) {
    if (const auto* let = as<Let>(stmt)) used.insert(let->name);
    if (const auto* map = as<TensorMap>(stmt)) used.insert(map->name);
    if (const auto* loop = as<For>(stmt)) used.insert(loop->index->name);
  });
  HostNames names = {Identifiers(used)};
  for (auto [name, stem] : {std::pair(&names.workspace, "workspace"),
                            {&names.counters, "counters"},
                            {&names.fault, "fault"},
                            {&names.stream, "stream"},
                            {&names.dry, "dry"},
                            {&names.error, "error"}}) {
    *name = names.identifiers.fresh(stem);
  }
  return names;
}

std::string host_expression(const Expr& expr, const HostNames& names) {
  const std::string text = operand(expr, names);
  return text.starts_with('(') ? text.substr(1, text.size() - 2) : text;
}

std::string host_span(const Buffer& buffer, const std::string& data, const HostNames& names) {
  const std::vector<Expr> strides = strides_of(buffer);
  std::vector<std::string> axes;
  axes.reserve(strides.size());
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    axes.push_back(
        fmt::format("{{{}, {}}}", host_expression(buffer.shape[axis], names), host_expression(strides[axis], names)));
  }
  return fmt::format("host::span({}, {}, {{{}}})", data, bytes_of(buffer.type), fmt::join(axes, ", "));
}

std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char byte : text) {
    const bool plain = byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\' && byte != '?';
    literal += plain ? std::string(1, byte) : fmt::format("\\{:03o}", static_cast<unsigned char>(byte));
  }
  return literal + '"';
}

void write_requirement(const std::string& condition, std::string_view message, Writer& out) {
  out.open(fmt::format("if (!({}))", condition));
  out.line(fmt::format("return {};", string_literal(message)));
  out.close();
}

void write_host_program(const Kernel& threads, const Source& source, const HostNames& names, Writer& out) {
  out.line(fmt::format("[[maybe_unused]] const char* {} = nullptr;", names.error));
  HostPrinter(threads, source, names, out).write(threads.body);
}

}  // namespace warploom
