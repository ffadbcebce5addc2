#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "frontend/parse.h"
#include "ir/json.h"
#include "ir/print.h"

namespace warploom {
namespace {

TEST(Printed, EveryExampleComesBackFromTextAndFromJson) {
  int count = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator("examples")) {
    if (entry.path().extension() != ".loom") continue;
    std::ostringstream text;
    text << std::ifstream(entry.path()).rdbuf();
    for (const Kernel& kernel : parse(text.str(), entry.path())) {
      EXPECT_EQ(to_json(parse(print(kernel)).at(0)), to_json(kernel)) << entry.path();
      EXPECT_EQ(print(parse(to_json(kernel)).at(0)), print(kernel)) << entry.path();
      ++count;
    }
  }
  EXPECT_GT(count, 30);
}

TEST(Printed, EveryStatementAndOptionComesBack) {
  const std::string text = R"(check M <= N "a \"quoted\"\nline \\"
tensor_map map = &x[0, 0] (extent K stride 1 box 64) (extent M stride K box 128 step 2) swizzle 128 tf32
launch main grid (udiv(M, 128), 1, 1) block (128, 1, 1) cluster 2 shared 1024 resident 1 teams 2 dependent axes (m 128, k 64) {
  note "größe"
  decl xs: bf16[128, 64] shared strides [64, 1] aligned 16 offset 0 layout (byte 128:128) (byte 64:2) xor 7..10 into 4..7
  decl acc: f32[128] layout (warp 8:1, slot 2:2, lane 8:4)
  for t: i32 in 9..-1 step -2 sequential @block.x(128) unrolled {
    copy xs[m, k] <- x[m, t + k] where (t + k < 9 and not m == 3) bulk depth 4 ahead multicast 2 barrier &full[t] once prefetch 2
    mma acc[m] += xs[m, k] * xs[m, k] atom wgmma warps 8 x 1 accumulate t != 0
    reduce acc[m] max= -inf if m < 1 else f32(xs[m, k])
    map acc[m] = -(acc[m] - -0.1) * negate(3.0)
  }
  role 128..384 registers 232 {
    let lane = @thread_index<0>():i32 % 32 << 1
    arrival &counters[lane] of 4 {
      @copy_async<16>(&xs[0, 0], &x[0, 0], -9223372036854775808)
    }
    if true {
      let tiny = 1e-300:f64
    } else {
      decl[0] min= nan
    }
  }
}
)";
  EXPECT_EQ(print(parse_block(text, Stage::tiles)), text);
}

TEST(Printed, ALiteralMustFitTheTypeOfItsPlace) {
  const auto read = [] { parse_block("for i in 0..1.5 { }"); };
  EXPECT_THAT(read, testing::ThrowsMessage<Error>(testing::HasSubstr("1:13: this number is not a value of type i64")));
}

}  // namespace
}  // namespace warploom
