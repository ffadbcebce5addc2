// Generated C++ gives the interpreter's answer for every operator and cast, on the values where they tend to differ.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <array>
#include <cmath>

#include "emit/support.h"
#include "ir/number.h"
#include "runtime/library.h"
#include "sim/arithmetic.h"

namespace warploom {
namespace {

constexpr std::array all_types = {Type::boolean, Type::u8,  Type::i8,   Type::i32,  Type::i64, Type::f8e4m3,
                                  Type::f8e5m2,  Type::f16, Type::bf16, Type::tf32, Type::f32, Type::f64};

/// Room for one element of any type.
using Cell = std::uint64_t;

/// Many formulas of `a` and `b`, compiled together.
class Formulas {
 public:
  void add(Type operand, Type result, const std::string& formula) {
    launches_ += fmt::format(
        "launch f grid (1, 1, 1) block (1, 1, 1) {{\nlet a = in_{0}[0]\nlet b = also_{0}[0]\n"
        "out_{1}[0] = {2}\n}}\n",
        name_of(operand), name_of(result), formula);
  }

  void compile() {
    std::vector<std::string> parameters;
    for (const std::string_view prefix : {"in", "also", "inout out"}) {
      for (const Type type : all_types) parameters.push_back(fmt::format("{0}_{1}: {1}[1]", prefix, name_of(type)));
    }
    const Source source =
        emitted(fmt::format("\nkernel k({}) {{\n{}}}", fmt::join(parameters, ", "), launches_), "cpu");
    const Library library = Library::from_image(compile_cpu(source.text, Artifact::binary));
    for (const LaunchSignature& launch : source.launches) library.bind(functions_.emplace_back(), launch.symbol);
  }

  Cell operator()(std::size_t formula, Cell a, Cell b = 0) const {
    Cell result = 0;
    std::array<void*, 3> pointers = {&a, &b, &result};
    std::array<void*, 3> arguments = {};
    std::ranges::transform(pointers, arguments.begin(), [](void*& pointer) { return static_cast<void*>(&pointer); });
    functions_.at(formula)(arguments.data());
    return result;
  }

 private:
  std::string launches_;
  std::vector<void (*)(void**)> functions_;
};

Cell integer_cell(Type type, std::int64_t value) {
  Cell cell = 0;
  write_integer(type, &cell, value);
  return cell;
}

std::vector<std::int64_t> edge_integers() {
  std::vector<std::int64_t> values;
  for (const int power : {0, 1, 3, 5, 6, 7, 8, 24, 31, 32, 63}) {
    for (const std::uint64_t offset : {-1ULL, 0ULL, 1ULL}) {
      values.push_back(static_cast<std::int64_t>((1ULL << power) + offset));
      values.push_back(static_cast<std::int64_t>(0 - (1ULL << power) - offset));
    }
  }
  values.push_back((1 << 28) + (1 << 20) + 1);  // Just above a tie in bf16, which a step through f32 would lose.
  return values;
}

/// Every value of a narrow type; for a wide one the edges, and ties of the narrower types with their neighbours.
std::vector<Cell> samples_of(Type type) {
  std::vector<Cell> cells;
  if (!is_float(type)) {
    for (const std::int64_t value : edge_integers()) cells.push_back(integer_cell(type, value));
  } else if (bytes_of(type) <= 2) {
    for (Cell bits = 0; bits < Cell{1} << (8 * bytes_of(type)); ++bits) cells.push_back(bits);
  } else {
    std::vector<double> values = {HUGE_VAL, -HUGE_VAL, std::nan(""), 65520, 464, 61440, 1e300, 1e-300, 0x1.ffp127};
    for (const std::int64_t value : edge_integers()) values.push_back(static_cast<double>(value));
    for (const Type narrow : {Type::f8e4m3, Type::f8e5m2, Type::f16, Type::bf16}) {
      for (Cell bits = 0; bits + 1 < Cell{1} << (8 * bytes_of(narrow)); bits += bytes_of(narrow) == 1 ? 1 : 37) {
        values.push_back((decode(narrow, bits) + decode(narrow, bits + 1)) / 2);
      }
    }
    for (const double value : values) {
      for (const double nudge : {1.0, 1 + 0x1p-23, 1 - 0x1p-23, 1 + 0x1p-50, 1 - 0x1p-50}) {
        cells.push_back(encode(type, value * nudge));
      }
    }
  }
  return cells;
}

bool same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

TEST(Semantics, CastsRoundOnceAndSaturate) {
  Formulas casts;
  for (const Type from : all_types) {
    for (const Type to : all_types) casts.add(from, to, from == to ? "a" : fmt::format("{}(a)", name_of(to)));
  }
  casts.compile();
  std::size_t formula = 0;
  for (const Type from : all_types) {
    const std::vector<Cell> samples = samples_of(from);
    for (const Type to : all_types) {
      for (const Cell cell : samples) {
        Cell expected = 0;
        if (is_float(from)) write_real(to, &expected, read_real(from, &cell));
        if (!is_float(from)) write_integer(to, &expected, read_integer(from, &cell));
        if (from == to) expected = cell;
        const Cell actual = casts(formula, cell);
        ASSERT_TRUE(actual == expected || (std::isnan(read_real(to, &actual)) && std::isnan(read_real(to, &expected))))
            << fmt::format("{}({:#x}:{}) gave {:#x}, not {:#x}", name_of(to), cell, name_of(from), actual, expected);
      }
      ++formula;
    }
  }
}

struct Operator {
  Op op;
  std::string formula;
  std::optional<std::int64_t> constant;  ///< Stands in for `b`.
};

TEST(Semantics, IntegersWrapAndDivideDownwards) {
  const std::vector<Operator> operators = {{Op::add, "a + b"},
                                           {Op::sub, "a - b"},
                                           {Op::mul, "a * b"},
                                           {Op::floor_div, "a // b"},
                                           {Op::floor_mod, "a % b"},
                                           {Op::floor_div, "a // 8", 8},
                                           {Op::floor_mod, "a % 8", 8},
                                           {Op::floor_div, "a // 7", 7},
                                           {Op::floor_mod, "a % -8", -8},
                                           {Op::shift_left, "a << b"},
                                           {Op::shift_right, "a >> b"},
                                           {Op::shift_left, "a << 67", 67},
                                           {Op::min, "min(a, b)"},
                                           {Op::max, "max(a, 5)", 5},
                                           {Op::bit_xor, "a ^ b"},
                                           {Op::negate, "-a"},
                                           {Op::abs, "abs(a)"},
                                           {Op::relu, "relu(a)"},
                                           {Op::add, "a + -2147483648", -2147483648}};
  Formulas formulas;
  for (const Type type : {Type::i32, Type::i64}) {
    for (const Operator& entry : operators) formulas.add(type, type, entry.formula);
  }
  formulas.add(Type::i32, Type::boolean, "a < a + 1");
  formulas.compile();
  std::size_t formula = 0;
  for (const Type type : {Type::i32, Type::i64}) {
    for (const auto& [op, text, constant] : operators) {
      for (const Cell a : samples_of(type)) {
        for (const Cell b : samples_of(type)) {
          const std::int64_t x = read_integer(type, &a);
          const std::int64_t y = constant.value_or(read_integer(type, &b));
          const std::int64_t expected =
              is_unary(op) ? sim::integer_operation(op, x) : sim::integer_operation(op, x, y, 8 * bytes_of(type));
          ASSERT_EQ(formulas(formula, a, b), integer_cell(type, expected)) << text << " on " << x << " and " << y;
        }
      }
      ++formula;
    }
  }
  EXPECT_EQ(formulas(formula, 0x7FFFFFFF), 0U);
}

TEST(Semantics, FloatOperatorsKeepNanAndRoundToEven) {
  const std::vector<Operator> operators = {{Op::min, "min(a, b)"},    {Op::max, "max(a, b)"}, {Op::floor_mod, "a % b"},
                                           {Op::floor_div, "a // b"}, {Op::relu, "relu(a)"},  {Op::round, "round(a)"},
                                           {Op::floor, "floor(a)"},   {Op::ceil, "ceil(a)"},  {Op::abs, "abs(a)"}};
  const std::array values = {0.0, -0.0, 0.5, 2.5, -3.5, 7.0, -2.0, HUGE_VAL, -HUGE_VAL, std::nan("")};
  Formulas formulas;
  for (const Type type : {Type::f32, Type::f64}) {
    for (const Operator& entry : operators) formulas.add(type, type, entry.formula);
  }
  formulas.compile();
  std::size_t formula = 0;
  for (const Type type : {Type::f32, Type::f64}) {
    for (const Operator& entry : operators) {
      for (const double x : values) {
        for (const double y : values) {
          const double expected =
              is_unary(entry.op) ? sim::real_operation(entry.op, x) : sim::real_operation(entry.op, x, y);
          const double actual = decode(type, formulas(formula, encode(type, x), encode(type, y)));
          ASSERT_PRED2(same, actual, expected) << entry.formula << " on " << x << " and " << y;
        }
      }
      ++formula;
    }
  }
}

}  // namespace
}  // namespace warploom
