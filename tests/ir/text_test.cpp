// The printer, the JSON form and the verifier.

#include <gmock/gmock.h>

#include <fstream>
#include <sstream>

#include "frontend/parse.h"
#include "ir/json.h"
#include "ir/print.h"

namespace warploom {
namespace {

using testing::HasSubstr;

std::string fixture(const std::string& name) {
  std::ostringstream text;
  text << std::ifstream("tests/ir/fixtures/" + name).rdbuf();
  return text.str();
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

/// What reading the fixture says once `from` has become `to`.
std::string complaint(const std::string& name, const std::string& from, const std::string& to) {
  try {
    parse(replaced(fixture(name), from, to), name);
  } catch (const Error& error) {
    return error.what();
  }
  return "accepted";
}

TEST(Text, EveryStagePrintsAsItWasReadAndSurvivesJson) {
  for (const std::string stage : {"loops", "tiles", "threads"}) {
    const std::string text = fixture(stage + ".ir");
    const Kernel kernel = parse(text).at(0);
    EXPECT_EQ(print(kernel), text);
    EXPECT_EQ(print(from_json(to_json(kernel))), text);
  }
}

TEST(Text, FusedMultiplyAddTakesThreeFloatsOfOneType) {
  const std::string text = "ir loops\nkernel k(a: f64, n: i32) -> (y: f64[]) {\n  y[] = fma(a, 2.0:f64, -a)\n}\n";
  EXPECT_EQ(print(from_json(to_json(parse(text).at(0)))), text);
  for (const char* wrong : {"fma(a, 2.0, -a)", "fma(a, a)", "f64(fma(n, n, n))"}) {
    EXPECT_THROW(parse(replaced(text, "fma(a, 2.0:f64, -a)", wrong)), Error) << wrong;
  }
}

TEST(Json, StoredVersionOneFilesStillRead) {
  for (const std::string stage : {"loops", "tiles", "threads"}) {
    EXPECT_EQ(print(from_json(fixture(stage + ".v1.json"))), fixture(stage + ".ir"));
  }
  const std::string marked = "\xEF\xBB\xBF" + replaced(fixture("loops.v1.json"), "\n", "\r\n\r\n");
  EXPECT_EQ(print(from_json(marked)), fixture("loops.ir"));
}

TEST(Json, StoredVersionTwoFilesStillRead) {
  EXPECT_EQ(print(from_json(fixture("tiles.v2.json"))),
            replaced(fixture("tiles.ir"), "barrier &full[0]", "barrier &full[0] once prefetch 3"));
}

struct Edit {
  const char* file;
  const char* from;
  const char* to;
  const char* message;
};

TEST(Json, MalformedInputNamesTheFault) {
  const char* file = "loops.v1.json";
  for (const Edit& edit : std::initializer_list<Edit>{
           {file, R"("version":1)", R"("version":3)", "version 3 of the IR's format"},
           {file, R"("version":1)", R"("version":0)", "version 0 of the IR's format"},
           {"tiles.v1.json", R"("version":1)", R"("version":2)", R"("once" is missing)"},
           {"tiles.v2.json", R"("version":2)", R"("version":1)", R"("once" does not belong)"},
           {file, "warploom-ir", "other", "not warploom IR"},
           {file, R"("kernel":)", R"("kernel")", "not valid JSON"},
           {file, R"("stage":"loops",)", "", R"(#/kernel: "stage" is missing)"},
           {file, R"("unrolled":false)", R"("unrolled":false,"fast":1)", R"(/body/1/for: "fast" does not belong)"},
           {file, R"("width":128)", R"("width":1e3)", "expected an integer"},
           {file, R"("width":128)", R"("width":4294967424)", "too large"},
           {file, R"("f16")", R"("f17")", R"("f17" is not one of)"},
           {file, R"("note")", R"("jot")", "not a kind of statement"},
           {file, R"("op":"less")", R"("op":"select")", "select takes 3 operands"},
           {file, R"("name":"sign")", R"("name":"sign; int z")", "not a valid name"},
           {file, R"("name":"total")", R"("name":"other")", "'total' is not declared"}}) {
    EXPECT_THAT(complaint(edit.file, edit.from, edit.to), HasSubstr(edit.message));
  }
  EXPECT_THROW(from_json(std::string(100'000, '[')), Error);
}

TEST(Verifier, RefusesWhatAStageDoesNotAllow) {
  for (const Edit& edit : std::initializer_list<Edit>{
           {"loops.ir", "note \"nothing to count\"", "let m = 1", "'m' is already declared"},
           {"loops.ir", "let sign = ", "let sign = x[m, 0] * 2.0 + ", "mul does not take f16"},
           {"loops.ir", "scale - (1.0", "scale - f64(1.0", "mixes f32 and f64"},
           {"loops.ir", "y[2 * m]", "y[2 * m, 0]", "has rank 1"},
           {"loops.ir", "else 0.0)", "else 0.1)", "is not exactly a value of f16"},
           {"loops.ir", "y[2 * m]", "y[scale]", "a subscript must be i32 or i64"},
           {"loops.ir", "inout top", "top", "'top' is read-only"},
           {"loops.ir", "total[] = -inf", "total[] = m", "must be f32"},
           {"loops.ir", "@block.x", "@grid.x", "@grid.x is already bound"},
           {"loops.ir", "step -1", "step 0", "step cannot be 0"},
           {"loops.ir", "total: f32[]", "total: f32[] shared", "belongs inside a launch"},
           {"loops.ir", "note \"nothing to count\"", "@sync_block()", "only be called inside a launch"},
           {"tiles.ir", "xs: bf16", "xs: f16", "a copy cannot convert"},
           {"tiles.ir", "[1] counters", "[1] global", "must be declared as counters"},
           {"tiles.ir", "block (256, 1", "block (256, 8", "a block has 1 to 1024 threads"},
           {"threads.ir", "part[0] += part[i]", "map part[0] = 1.0", "'map' belongs inside a launch of the tiles"},
           {"threads.ir", "@sync_warp()", "check true \"\"", "a check runs on the host"},
           {"threads.ir", "@sync_warp()", "@sync_wrap()", "no primitive @sync_wrap"},
           {"threads.ir", "@sync_warp()", "@sync_warp(1)", "takes 0 arguments"},
           {"threads.ir", "<16>", "", "takes 1 constants"},
           {"threads.ir", "&y[", "y[", "must be an address"},
           {"threads.ir", "&y[", "&x[", "'x' is read-only"}}) {
    EXPECT_THAT(complaint(edit.file, edit.from, edit.to), HasSubstr(edit.message)) << edit.to;
  }
}

TEST(Verifier, ThreadsThatMustMeetCannotDiverge) {
  const auto under = [](const std::string& condition, const std::string& call) {
    const std::string body = "{\nlet t = @thread_index<0>():i32\nif " + condition + " {\n" + call + "\n}";
    return complaint("threads.ir", "(32, 1, 1) {", "(256, 1, 1) " + body);
  };
  EXPECT_THAT(under("t < 16", "@sync_warp()"), HasSubstr("threads 0 and 16 must reach @sync_warp together"));
  EXPECT_THAT(under("t < 64", "@wgmma_fence()"), HasSubstr("threads 0 and 64"));
  EXPECT_THAT(under("x[0] < 1.0 and udiv(t, 128) == 1", "@sync_block()"), HasSubstr("threads 128 and 0"));
  EXPECT_EQ(under("t < 64", "@sync_warp()"), "accepted");
  EXPECT_EQ(under("t < 256 and @block_index<0>():i32 == 0", "@sync_block()"), "accepted");
}

}  // namespace
}  // namespace warploom
