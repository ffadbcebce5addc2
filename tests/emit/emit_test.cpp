#include <fmt/format.h>
#include <gmock/gmock.h>

#include "emit/identifiers.h"
#include "emit/support.h"
#include "emit/writer.h"

namespace warploom {
namespace {

using testing::HasSubstr;
using testing::Not;

std::string kernels_of(const Source& source) { return source.text.substr(source.text.rfind("namespace wl {")); }

std::string in_launch(const std::string& body, const std::string& target = "sm_80") {
  return emitted(fmt::format(R"(
    sizes N
    kernel k(s: i32, x: f32[N], inout n: i32[N], inout y: f32[N]) {{
      launch k grid (1, 1, 1) block (1, 1, 1) {{
        {}
      }}
    }})",
                             body),
                 target)
      .text;
}

TEST(Emit, PrintsAKernelAsAPersonWould) {
  const Source source = emitted(R"(
    sizes N
    kernel scale(unused: f32[N], alpha: f32, x: bf16[N]) -> (y: f32[N]) {
      launch scale grid (udiv(N + 255, 256), 1, 1) block (128, 1, 1) shared 1536 resident 2 {
        decl xs: bf16[256] shared offset 1024
        let first = @block_index<0>():i32 * 256 + @thread_index<0>():i32
        note "Two elements a thread."
        for j: i32 in 0..2 unrolled {
          let i = i64(first + j * 128)
          if i < N {
            y[i] = alpha * (f32(x[i]) - 1.0)
          } else {
            xs[umod(first, 256)] = 0.0
          }
        }
      }
    })",
                                "sm_80");
  EXPECT_EQ(kernels_of(source), R"(namespace wl {

// Grid ((N + 255) >> 8, 1, 1), block (128, 1, 1), 1536 bytes of dynamic shared memory.
extern "C" __global__ void __launch_bounds__(128, 2)
scale_kernel(f32 alpha, const bf16* __restrict__ x, f32* y, i64 N) {
  bf16* const xs = shared_array<bf16>(1024, 256);
  const i32 first = block_index<0>() * 256 + thread_index<0>();

  // Two elements a thread.
  #pragma unroll
  for (i32 j = 0; j < 2; ++j) {
    const i64 i = i64(first + j * 128);
    if (i < N) {
      y[i] = mul(alpha, f32(x[i]) - 1.0f);
    } else {
      xs[first & 255] = bf16{};
    }
  }
}

}  // namespace wl
)");
  EXPECT_THAT(source.primitives, testing::ElementsAre("block_index", "thread_index"));
  EXPECT_THAT(source.text, HasSubstr("struct bf16"));
  EXPECT_THAT(source.text, Not(testing::AnyOf(HasSubstr("struct f16"), HasSubstr("#include"), HasSubstr("barrier"))));
}

TEST(Emit, KeepsTheGroupingOfOperands) {
  EXPECT_THAT(in_launch("y[0] = x[0] - (x[1] - x[2]) + x[3] / (x[4] * x[5]) + negate(negate(x[6]))"),
              HasSubstr("x[0] - (x[1] - x[2]) + x[3] / mul(x[4], x[5]) + -(-x[6]);"));
  EXPECT_THAT(
      in_launch("if (N & 3) == 1 or N < 2 and not N < 1 { y[((N + 1) >> 2) ^ N] = 1.0 }"),
      testing::AllOf(HasSubstr("if ((N & 3) == 1 || (N < 2 && !(N < 1)))"), HasSubstr("y[((N + 1) >> 2) ^ N]")));
}

TEST(Emit, WrapsDataButNotIndices) {
  const std::string text = in_launch(R"(
    for i: i32 in 0..8 {
      let cube = i * i * i
      let at = 2 * i + 1
      n[at + 1] = cube
      if n[i] + s < 0 { y[i] = f32(i + 7) }
    })");
  EXPECT_THAT(text, HasSubstr("cube = wrapping_mul(wrapping_mul(i, i), i);"));
  EXPECT_THAT(text, HasSubstr("at = 2 * i + 1;"));
  EXPECT_THAT(text, HasSubstr("n[at + 1] = cube;"));
  EXPECT_THAT(text, HasSubstr("if (wrapping_add(n[i], s) < 0)"));
  EXPECT_THAT(text, HasSubstr("f32(wrapping_add(i, 7))"));
}

TEST(Emit, EvaluatesALoopsBoundsOnce) {
  const std::string text = in_launch("for i: i32 in 9..n[0] step s { n[0] = i }");
  EXPECT_THAT(text, HasSubstr("const i32 i_end = n[0];"));
  EXPECT_THAT(text, HasSubstr("s > 0 ? i < i_end : s < 0 && i > i_end; i += s)"));
}

TEST(Emit, SharesCpuLoopsOutWithOpenMp) {
  const std::string text = in_launch(R"(
    for r in 0..N @grid.x {
      decl top: f32[]
      top[] = -inf
      decl total: f32[]
      total[] = 0.0
      for c in 0..N @lane {
        top[] max= x[c]
        total[] += x[c]
      }
      y[r] = top[] / total[]
    })",
                                     "cpu");
  EXPECT_THAT(text, HasSubstr("f32 top = -infinity();"));
  EXPECT_THAT(text, HasSubstr("#pragma omp parallel for schedule(static)\n"));
  EXPECT_THAT(text, HasSubstr("#pragma omp simd reduction(greatest : top) reduction(+ : total)\n"));
  EXPECT_FALSE(compile_cpu(text, Artifact::binary).empty());
}

TEST(Emit, CpuFunctionsAndConversionsVectorise) {
  for (const char* formula : {"bf16(gelu(f32(h[i])))", "bf16(log1p(exp(f32(q[i]))) + tanh(f32(y[i])))"}) {
    const Source source = emitted(fmt::format(R"(
      sizes N
      kernel k(h: f16[N], q: f8e4m3[N], inout y: bf16[N]) {{
        launch k grid (1, 1, 1) block (1, 1, 1) {{ for i in 0..N @lane {{ y[i] = {} }} }}
      }})",
                                              formula),
                                  "cpu");
    // Both functions divide; this is a vector division on x86 and on Arm.
    EXPECT_GT(count_lines_with(compile_cpu(source.text, Artifact::assembly), {"divps", "fdiv\tv", "fdiv\tz"}), 0)
        << formula;
  }
}

TEST(Emit, AcceptsAnyName) {
  std::string body = "let first = x[0]\n";
  std::string sum = "first";
  for (const char* name :
       {"int", "int_", "threadIdx", "wl", "größe", "gr_u00f6_u00dfe", "EOF", "NULL", "M_PIf", "linux", "WL_INLINE",
        "__global__", "_", "u32", "infinity", "sync_block", "wgmma_x", "arguments"}) {
    body += fmt::format("let {} = exp({})\n", name, sum);
    sum = fmt::format("{} + first", name);
  }
  const std::string text = fmt::format(R"(
    kernel main(inout x: f32[1]) {{
      launch main grid (1, 1, 1) block (1, 1, 1) {{
        {}x[0] = min({}, inf)
      }}
      launch main grid (1, 1, 1) block (1, 1, 1) {{ x[0] = 0.0 }}
    }})",
                                       body, sum);
  EXPECT_FALSE(compile_cpu(emitted(text, "cpu").text, Artifact::binary).empty());
  EXPECT_THAT(compiled(text, "sm_80"), HasSubstr("main_kernel_("));
  EXPECT_THAT(compiled(text, "gfx942"), HasSubstr("main_kernel_.kd"));
}

TEST(Identifiers, KeepsHarmlessNamesAndSeparatesTheRest) {
  const Identifiers names({"M", "KV", "X_stride", "int", "int_", "größe", "EOF"});
  EXPECT_EQ(names["M"], "M");
  EXPECT_EQ(names["KV"], "KV");
  EXPECT_EQ(names["X_stride"], "X_stride");
  EXPECT_EQ(names["int_"], "int_");
  EXPECT_EQ(names["int"], "int_2");
  EXPECT_EQ(names["größe"], "gr_u00f6_u00dfe");
  EXPECT_EQ(names["EOF"], "EOF_");
}

TEST(Writer, KeepsAnyTextInsideItsComment) {
  Writer out;
  out.comment("a\n#error b\rc */ \\ ");
  EXPECT_EQ(out.text(), "// a #error b c */ \\ //\n");
}

TEST(Writer, NeverBreaksAString) {
  const std::string text = '"' + std::string(70, 'a') + ", \\\", " + std::string(70, 'b') + '"';
  Writer out;
  out.line("f(" + text + ", 1);");
  EXPECT_EQ(out.text(), "f(" + text + ",\n    1);\n");
}

TEST(Writer, BreaksALongLineBetweenItsOutermostOperands) {
  const std::string term = "f(" + std::string(30, 'a') + ", " + std::string(30, 'b') + ")";
  Writer out;
  out.line("y = " + term + " + " + term + ";");
  EXPECT_EQ(out.text(), "y = " + term + " +\n    " + term + ";\n");
}

}  // namespace
}  // namespace warploom
