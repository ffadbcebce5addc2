#include <fmt/format.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <random>

#include "analysis/harness.h"
#include "ir/print.h"

namespace warploom {
namespace {

/// Programs over a few small integer arrays, so that accesses often meet and every result is exact.
class Generator {
 public:
  explicit Generator(unsigned seed) : random_(seed), wildness_(seed % 3 == 0 ? 3 : 12) {}

  std::string kernel() {
    return "kernel k(m: i32[M], x: i32[N, N], ids: i32[N], inout a: i32[N, N], inout v: i32[N]) -> (b: i32[N, N], w: "
           "i32[N]) {\n"
           "var t: i32[N, N]; var u: i32[N]; var s: i32\n" +
           block(2 + below(5)) + "}\n";
  }

 private:
  std::size_t below(std::size_t limit) { return random_() % limit; }
  bool rarely() { return below(wildness_) == 0; }
  std::string any_of(const std::vector<std::string>& options) { return options[below(options.size())]; }

  std::string subscript(std::size_t from_last) {
    if (indices_.empty()) return any_of({"0", "1", "N - 1"});
    std::string i = below(4) == 0 ? any_of(indices_) : indices_[indices_.size() - 1 - from_last % indices_.size()];
    if (!rarely()) return i;
    return any_of({"0", "N - 1 - " + i, "max(" + i + " - 1, 0)", "min(" + i + " + 1, N - 1)", i + " // 2",
                   "ids[" + i + "]", "v[" + i + "] & 3", rarely() ? i + " + 1" : i});
  }

  std::string element(bool writable) {
    const std::size_t kind = below(8);
    if (kind == 0) return any_of(scalars_);
    if (kind < 3) return fmt::format("{}[{}]", any_of(vectors_), subscript(below(2)));
    const std::string name = writable ? any_of({"a", "b", "t"}) : any_of({"a", "b", "t", "x", "x", "x", "x"});
    const std::string row = subscript(1);
    return fmt::format("{}[{}, {}]", name, row, subscript(0));
  }

  std::string value(int depth) {
    if (depth == 0 || below(4) == 0) return !lets_.empty() && below(3) == 0 ? any_of(lets_) : element(false);
    if (below(8) == 0) return std::to_string(below(3));
    if (below(6) == 0 && indices_.size() < 3) {
      const std::string index = open_index();
      const std::string term = value(depth - 1);
      indices_.pop_back();
      return fmt::format("{}(i32({}) for {} in 0..N)", any_of({"sum", "sum", "max"}), term, index);
    }
    const std::string left = value(depth - 1);
    const std::string op = any_of({"+", "-", "*", "*"});
    return fmt::format("({} {} {})", left, op, value(depth - 1));
  }

  std::string open_index() { return indices_.emplace_back(fmt::format("i{}", ++names_)); }

  std::string loop() {
    const std::string outer = indices_.empty() ? "2" : any_of(indices_);
    const std::string range = rarely() ? any_of({"1..N", "0..N - 1", "N - 1..-1 step -1", "0..N step 2", "0.." + outer,
                                                 outer + "..N", "0..M", "0..1", "0..(v[0] & 3)"})
                                       : "0..N";
    const std::string index = open_index();
    const std::string body = block(below(2) == 0 ? 1 : 1 + below(3));
    indices_.pop_back();
    return fmt::format("for {} in {} {{\n{}}}\n", index, range, body);
  }

  std::string statement() {
    if (indices_.size() < 3 && below(8) >= 1 + 3 * indices_.size()) return loop();
    const std::string name = fmt::format("n{}", ++names_);
    if (rarely()) {
      const std::string left = below(2) == 0 ? subscript(0) : element(false);
      const std::string test = left + " < " + subscript(1);
      const std::string then = block(1);
      return fmt::format("if {} {{\n{}}} else {{\n{}}}\n", test, then, block(below(2)));
    }
    if (below(8) == 0) {
      std::string let = fmt::format("let {} = i32({})\n", name, value(2));
      lets_.push_back(name);
      return let;
    }
    if (below(10) == 0) {
      const bool scalar = below(2) == 0;
      (scalar ? scalars_ : vectors_).insert((scalar ? scalars_ : vectors_).end(), 3, name);
      return fmt::format("var {}: i32{}\n", name, scalar ? "" : "[N]");
    }
    const std::string target = element(true);
    const std::string op = any_of({"=", "=", "=", "+=", "+=", "max="});
    return fmt::format("{} {} {}\n", target, op, value(2));
  }

  std::string block(std::size_t statements) {
    const std::array counts = {lets_.size(), scalars_.size(), vectors_.size()};
    std::string text;
    for (std::size_t i = 0; i < statements; ++i) text += statement();
    lets_.resize(counts[0]);
    scalars_.resize(counts[1]);
    vectors_.resize(counts[2]);
    return text;
  }

  std::mt19937 random_;
  std::size_t wildness_;
  int names_ = 0;
  std::vector<std::string> indices_;
  std::vector<std::string> lets_;
  std::vector<std::string> scalars_ = {"s"};
  std::vector<std::string> vectors_ = {"v", "w", "u"};
};

unsigned number_from(const char* variable, unsigned otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? static_cast<unsigned>(std::stoul(text)) : otherwise;
}

TEST(RandomPrograms, MeanTheSameAfterAnalysis) {
  const unsigned first = number_from("WARPLOOM_TEST_SEED", 0);
  const unsigned count = number_from("WARPLOOM_TEST_PROGRAMS", 100);
  unsigned compared = 0;
  for (unsigned seed = first; seed < first + count && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const std::string text = Generator(seed).kernel();
    const Integers sizes = {{"N", 4 + seed % 2}, {"M", seed % 4}};
    if (run(kernel_of(text), sizes).error.empty()) {
      expect_same_meaning(text, sizes);
      ++compared;
    } else {
      // An access out of bounds is caught by a check or a guard, unless nothing needs it, and never happens.
      const Kernel kernel = analysed(text);
      const std::string error = run(kernel, sizes).error;
      EXPECT_TRUE(error.empty() || error.find(" has the shape ") != std::string::npos) << error << print(kernel);
    }
  }
  EXPECT_GT(compared, count / 2);
}

}  // namespace
}  // namespace warploom
