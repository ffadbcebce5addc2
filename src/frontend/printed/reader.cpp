#include "frontend/printed/reader.h"

#include <utility>

#include "frontend/limits.h"
#include "frontend/printed/expression_reader.h"
#include "ir/names.h"

namespace warploom::frontend {
namespace {

Type index_type_of(Stage stage) { return stage == Stage::loops ? Type::i64 : Type::i32; }

class Reader {
 public:
  explicit Reader(Cursor& cursor) : in_(cursor), expressions_(cursor) {}

  Kernel kernel() {
    Kernel result;
    in_.expect("ir");
    result.stage = word<Stage>("'loops', 'tiles' or 'threads'");
    if (in_.accept("target")) result.target = in_.take_name("a target");
    result.approximate = in_.accept("approximate");
    if (next_line_is("sizes")) {
      do {
        result.sizes.push_back(in_.take_name("a size"));
        expressions_.declare(result.sizes.back(), Type::i64);
      } while (in_.accept(","));
    }
    while (next_line_is("fault")) result.faults.push_back(string());
    in_.expect("kernel");
    result.span = in_.here();
    result.name = in_.take_name("the kernel's name");
    expressions_.lenient = true;  // A stride is declared by its use.
    parameters(result, Passing::in);
    if (next_line_is("->")) parameters(result, Passing::out);
    expressions_.lenient = false;
    expressions_.index_type = index_type_of(result.stage);
    result.body = block();
    return result;
  }

  Block loose_block(Stage stage) {
    expressions_.lenient = true;
    expressions_.index_type = index_type_of(stage);
    Block result;
    while (!in_.at(Token::Kind::end)) {
      if (!in_.at(Token::Kind::newline)) result.push_back(statement());
      if (in_.at("}")) in_.expected("a statement");
      in_.end_statement();
      in_.take();
    }
    return result;
  }

 private:
  bool next_line_is(std::string_view text) {
    in_.skip_newlines();
    return in_.accept(text);
  }

  template <class Enum>
  Enum word(const std::string& wanted) {
    if (!spelled<Enum>(in_.peek().text)) in_.expected(wanted);
    return optional_word(Enum());
  }

  template <class Enum>
  Enum optional_word(Enum usual) {
    return spelled<Enum>(in_.peek().text) ? *spelled<Enum>(in_.take().text) : usual;
  }

  int small_integer() {
    const SourceSpan span = in_.here();
    const std::int64_t value = expressions_.signed_integer();
    if (value < -(1 << 30) || value >= 1 << 30) throw Error(span, "this number is too large here");
    return static_cast<int>(value);
  }

  void option(std::string_view name, int& value) {
    if (in_.accept(name)) value = small_integer();
  }

  void option(std::string_view name, std::int64_t& value) {
    if (in_.accept(name)) value = expressions_.signed_integer();
  }

  std::pair<int, int> small_range() {
    const int begin = small_integer();
    in_.expect("..");
    return {begin, small_integer()};
  }

  std::string string() {
    if (!in_.at(Token::Kind::string)) in_.expected("a string in double quotes");
    const std::string_view quoted = in_.peek().text;
    std::string text;
    for (std::size_t position = 1; position + 1 < quoted.size(); ++position) {
      if (quoted[position] != '\\') {
        text += quoted[position];
        continue;
      }
      const std::size_t escape = std::string_view("\"\\nr").find(quoted[++position]);
      if (escape == std::string_view::npos) throw Error(in_.here(), "unknown escape", R"(the escapes are \" \\ \n \r)");
      text += "\"\\\n\r"[escape];
    }
    in_.take();
    return text;
  }

  void parameters(Kernel& kernel, Passing usual) {
    in_.expect("(");
    in_.list_until(")", [&] {
      Parameter parameter = {.passing = usual, .span = in_.here()};
      if (usual == Passing::in && in_.at(Token::Kind::name, 1) && in_.accept("inout"))
        parameter.passing = Passing::inout;
      parameter.buffer = named_type();
      if (parameter.passing == Passing::in && !in_.at("[")) {
        parameter.passing = Passing::value;
      } else {
        placement(parameter.buffer, Space::global);
      }
      kernel.parameters.push_back(std::move(parameter));
    });
  }

  Buffer named_type() {
    Buffer buffer = {in_.take_name("a name")};
    in_.expect(":");
    buffer.type = expressions_.type();
    expressions_.declare(buffer.name, buffer.type);
    return buffer;
  }

  void placement(Buffer& buffer, Space usual) {
    in_.expect("[", "in printed IR every buffer takes brackets, even with no subscripts");
    buffer.shape = expressions_.indices();
    buffer.space = optional_word(usual);
    if (in_.accept("strides")) {
      in_.expect("[");
      buffer.strides = expressions_.indices();
    }
    option("aligned", buffer.alignment);
    option("offset", buffer.offset);
    if (in_.accept("layout")) buffer.layout = layout();
  }

  Layout layout() {
    Layout result;
    while (in_.accept("(")) {
      std::vector<Digit>& digits = result.dimensions.emplace_back();
      in_.list_until(")", [&] {
        digits.push_back({word<Place>("'warp', 'lane', 'slot', 'byte' or 'opaque'"), expressions_.signed_integer()});
        in_.expect(":");
        digits.back().stride = expressions_.signed_integer();
      });
    }
    if (!in_.accept("xor")) return result;
    const auto [from, from_end] = small_range();
    in_.expect("into");
    const SourceSpan span = in_.here();
    const auto [into, into_end] = small_range();
    if (from_end - from != into_end - into) throw Error(span, "the two ranges of bits differ in length");
    result.swizzle = {from_end - from, from, into};
    return result;
  }

  Block block() {
    Block result;
    in_.braced([&] { result.push_back(statement()); });
    return result;
  }

  Stmt statement() {
    const Cursor::Nesting nesting(in_, depth_, limits::printed_block_depth);
    const SourceSpan span = in_.here();
    if (in_.at("[", 1)) return {store(), span};
    if (in_.at("@")) return {Call{expressions_.expression()}, span};
    if (in_.accept("decl")) return {declaration(), span};
    if (in_.accept("let")) return {let(), span};
    if (in_.accept("if")) return {If{expressions_.expression(), block(), else_block()}, span};
    if (in_.accept("for")) return {loop(), span};
    if (in_.accept("check")) return {Check{expressions_.expression(), string()}, span};
    if (in_.accept("note")) return {Note{string()}, span};
    if (in_.accept("launch")) return {launch(), span};
    if (in_.accept("tensor_map")) return {tensor_map(), span};
    if (in_.accept("copy")) return {copy(), span};
    if (in_.accept("map") || in_.accept("reduce")) return {map(), span};
    if (in_.accept("mma")) return {mma(), span};
    if (in_.accept("arrival")) return {arrival(), span};
    if (in_.accept("role")) return {role(), span};
    in_.expected("a statement", "in printed IR every buffer takes brackets, even with no subscripts");
  }

  Block else_block() {
    if (in_.at(Token::Kind::newline) && in_.at("else", 1)) in_.take();
    return in_.accept("else") ? block() : Block();
  }

  std::optional<Op> assignment() {
    if (in_.accept("+=")) return Op::add;
    if (in_.accept("*=")) return Op::mul;
    const auto combine = in_.at("min") || in_.at("max") ? op_named(in_.take().text) : std::nullopt;
    in_.expect("=");
    return combine;
  }

  Store store() {
    Store result = {expressions_.element()};
    result.combine = assignment();
    result.value = expressions_.expression(result.target->type);
    return result;
  }

  Decl declaration() {
    Decl result = {named_type()};
    placement(result.buffer, Space::registers);
    return result;
  }

  Let let() {
    Let result = {in_.take_name("a name")};
    in_.expect("=");
    result.value = expressions_.expression();
    expressions_.declare(result.name, result.value->type);
    return result;
  }

  For loop() {
    const std::string name = in_.take_name("an index");
    const Type type = in_.accept(":") ? expressions_.type() : Type::i64;
    in_.expect("in");
    For result = {variable(name, type), expressions_.expression(type)};
    in_.expect("..");
    result.end = expressions_.expression(type);
    result.step = in_.accept("step") ? expressions_.expression(type) : constant(type, 1);
    result.kind = optional_word(LoopKind::unknown);
    if (in_.accept("@")) std::tie(result.level, result.width) = in_.take_binding();
    result.unrolled = in_.accept("unrolled");
    expressions_.declare(name, type);
    result.body = block();
    return result;
  }

  /// `keyword (x, y, z)`; those left out keep their value.
  template <class Item, class ReadItem>
  void triple(std::string_view keyword, std::array<Item, 3>& items, ReadItem read_item) {
    in_.expect(keyword);
    in_.expect("(");
    std::size_t count = 0;
    in_.list_until(")", [&] {
      if (count == items.size()) in_.expected("')'", "there are three axes at most");
      items.at(count++) = read_item();
    });
  }

  Launch launch() {
    Launch result = {in_.take_name("the launch's name")};
    triple("grid", result.grid, [&] { return expressions_.expression(); });
    triple("block", result.block, [&] { return small_integer(); });
    option("cluster", result.cluster);
    option("shared", result.shared_bytes);
    option("resident", result.resident);
    option("teams", result.teams);
    result.dependent = in_.accept("dependent");
    if (in_.accept("axes")) {
      in_.expect("(");
      in_.list_until(")", [&] {
        result.axes.push_back({in_.take_name("an axis"), expressions_.signed_integer()});
        expressions_.declare(result.axes.back().name, Type::i32);
      });
    }
    result.body = block();
    return result;
  }

  TensorMap tensor_map() {
    TensorMap result = {in_.take_name("a name")};
    in_.expect("=");
    result.base = expressions_.element_address();
    while (in_.accept("(")) {
      TensorMap::Dimension& dimension = result.dimensions.emplace_back();
      in_.expect("extent");
      dimension.extent = expressions_.expression(Type::i64);
      in_.expect("stride");
      dimension.stride = expressions_.expression(Type::i64);
      in_.expect("box");
      dimension.box = expressions_.signed_integer();
      option("step", dimension.step);
      in_.expect(")");
    }
    option("swizzle", result.swizzle_bytes);
    result.rounds_to_tf32 = in_.accept("tf32");
    expressions_.declare(result.name, Type::tensor_map);
    return result;
  }

  View view() {
    View result = {expressions_.element()};
    if (!in_.accept("where")) return result;
    in_.expect("(");
    result.where = expressions_.expression();
    in_.expect(")");
    return result;
  }

  Copy copy() {
    Copy result = {view()};
    if (!in_.accept("<") || !in_.accept("-")) in_.expected("'<-'");
    result.source = view();
    result.engine = optional_word(Engine::registers);
    option("depth", result.depth);
    result.ahead = in_.accept("ahead");
    option("multicast", result.multicast);
    if (in_.accept("barrier")) result.barrier = expressions_.element_address();
    result.once = in_.accept("once");
    option("prefetch", result.prefetch);
    return result;
  }

  Map map() {
    Map result = {view()};
    result.combine = assignment();
    result.value = expressions_.expression(result.target.element->type);
    return result;
  }

  Mma mma() {
    Mma result = {expressions_.element()};
    in_.expect("+=");
    result.a = expressions_.element();
    in_.expect("*");
    result.b = expressions_.element();
    if (in_.accept("atom")) result.atom = in_.take_name("an atom");
    in_.expect("warps");
    result.warps[0] = small_integer();
    in_.expect("x");
    result.warps[1] = small_integer();
    if (in_.accept("accumulate")) result.accumulate = expressions_.expression();
    return result;
  }

  Arrival arrival() {
    const Expr counter = expressions_.element_address();
    in_.expect("of");
    return {counter, expressions_.expression(), block()};
  }

  Role role() {
    Role result;
    std::tie(result.begin, result.end) = small_range();
    option("registers", result.registers);
    result.body = block();
    return result;
  }

  Cursor& in_;
  ExpressionReader expressions_;
  int depth_ = 0;
};

}  // namespace

Kernel read_printed_kernel(Cursor& cursor) { return Reader(cursor).kernel(); }

Block read_printed_block(Cursor& cursor, Stage stage) { return Reader(cursor).loose_block(stage); }

}  // namespace warploom::frontend
