// Every primitive and every function goes through the vendor's real compiler.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "emit/support.h"

namespace warploom {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr std::string_view buffers = R"(
  decl tile: bf16[4096] shared offset 0
  decl full: i64[1] shared offset 8192
  decl a: bf16[16]
  decl b: f16[16]
  decl acc: f32[8]
  let t = @thread_index<0>():i32 + @block_index<1>():i32 * @block_count<2>():i32
  @copy_bytes<16>(&a[0], &x[8 * t])
  @copy_bytes<16>(&a[8], &x[8 * t + 8])
  @copy_bytes<16>(&b[0], &h[8 * t])
  @copy_bytes<16>(&b[8], &h[8 * t + 8])
  @zero_bytes<32>(&acc[0])
)";

std::string with_buffers(std::string_view body, std::string_view options = "", std::string_view host = "") {
  return fmt::format(R"(
    kernel k(x: bf16[4096], h: f16[4096], inout y: f32[4096], inout z: f64[8], inout n: i32[8], inout w: i64[8]) {{
      {}
      launch k grid (2, 1, 1) block (128, 1, 1) {} {{
        {}{}
        @copy_bytes<32>(&y[8 * t], &acc[0])
      }}
    }})",
                     host, options.empty() ? "shared 8200" : options, buffers, body);
}

std::string atomics() {
  std::string text;
  for (const std::string_view op : {"add", "mul", "min", "max"}) {
    text += fmt::format("@atomic_{0}(&y[0], 2.0)\n@atomic_{0}(&z[0], 2.0:f64)\n", op);
    text += fmt::format("@atomic_{0}(&n[0], t)\n@atomic_{0}(&w[0], i64(t))\n", op);
  }
  return text;
}

/// Loads the operands of `atom`, multiplies them and stores the result.
std::string product_launch(const Atom& atom, int lanes) {
  const auto slots = [](const Layout& layout) {
    std::int64_t count = 1;
    for (const auto& digits : layout.dimensions) {
      for (const Digit& digit : digits) count *= digit.place == Place::slot ? digit.size : 1;
    }
    return count;
  };
  const std::string products =
      atom.reads_shared ? fmt::format(
                              "@wgmma_fence()\n@{}<0, 0>(&d[0], descriptor, descriptor, t < 9)\n"
                              "@wgmma_rs_{}<0>(&d[0], &a[0], descriptor, true)\n@wgmma_commit()\n@wgmma_wait<0>()",
                              atom.name, atom.name.substr(std::string_view("wgmma_").size()))
                        : fmt::format("@{}(&d[0], &a[0], &b[0])", atom.name);
  return fmt::format(R"(launch product grid (1, 1, 1) block ({0}, 1, 1) {{
      let t = @thread_index<0>():i32
      let descriptor = i64(@block_index<0>():i32)
      decl a: {1}[{3}]
      decl b: {1}[{4}]
      decl d: {2}[{5}]
      for i: i32 in 0..{3} unrolled {{ a[i] = {1}_in[{3} * t + i] }}
      for i: i32 in 0..{4} unrolled {{ b[i] = {1}_in[{4} * t + i + 64] }}
      for i: i32 in 0..{5} unrolled {{ d[i] = {2}_out[t + i] }}
      {6}
      for i: i32 in 0..{5} unrolled {{ {2}_out[t + i] = d[i] }}
    }}
    )",
                     atom.warps * lanes, name_of(atom.operand), name_of(atom.accumulator), slots(atom.a), slots(atom.b),
                     slots(atom.c), products);
}

class EveryGpu : public testing::TestWithParam<std::string> {};

TEST_P(EveryGpu, CompilesTheCommonPrimitives) {
  const std::string assembly = compiled(with_buffers(atomics() + R"(
    n[1] = @warp_uniform(t):i32 + @shuffle_xor(t, 1):i32 + @shuffle_from(t, 2):i32
    y[1] = @shuffle_xor(y[t], 1):f32
    z[1] = @shuffle_from(z[t], 1):f64
    w[1] = @shuffle_xor(w[t], 1):i64
    @copy_bytes<16>(&tile[8 * t + 2048], &a[8])
    @sync_warp()
    @convert_pair(&tile[2 * t], y[t], 1.0)
    @convert_pair(&b[0], y[t], 1.0)
    @copy_bytes<4>(&n[t], &b[0])
    @sync_block()
    @copy_bytes<8>(&acc[0], &tile[4 * t + n[7]])
    if @sync_block_any(@shuffle_xor(t < 3, 1):bool):bool and @count_arrival(&n[2], 4):bool {
      n[3] = @report_fault(&n[4], 1):i32
    })"),
                                        GetParam());
  EXPECT_THAT(assembly, testing::ContainsRegex("ld.global.nc.v4|global_load_(dwordx4|b128)"));
  EXPECT_THAT(assembly, testing::ContainsRegex("st.global.v4|global_store_(dwordx4|b128)"));
  EXPECT_TRUE(stays_in_registers(assembly));
}

TEST_P(EveryGpu, CompilesEveryAtom) {
  const Target& target = target_named(GetParam());
  std::string launches;
  int count = 0;
  for (const Atom& atom : target.atoms) {
    if (atom.opaque || atom.scalar) continue;  // Neither is a primitive.
    if (atom.reads_shared && atom.n != 8 && (atom.n != 256 || atom.operand != Type::bf16)) continue;
    launches += product_launch(atom, target.lanes);
    count += atom.reads_shared ? 2 : 1;
  }
  const std::string assembly = compiled(fmt::format(R"(
    kernel k(f16_in: f16[9], bf16_in: bf16[9], tf32_in: tf32[9], i8_in: i8[9], f8e4m3_in: f8e4m3[9], f8e5m2_in: f8e5m2[9], f32_in: f32[9], f64_in: f64[9], inout f32_out: f32[9], inout f64_out: f64[9], inout i32_out: i32[9]) {{
      {}
    }})",
                                                    launches),
                                        GetParam());
  EXPECT_EQ(count_lines_with(assembly, {"\tmma.sync.aligned", "wgmma.mma_async", "\tv_mfma", "\tv_wmma"}), count);
  EXPECT_TRUE(stays_in_registers(assembly));
}

TEST_P(EveryGpu, CompilesEveryFunctionAndConversion) {
  for (const bool approximate : {false, true}) {
    std::string body;
    for (auto op = Op::abs; op <= Op::gelu_tanh; op = static_cast<Op>(static_cast<int>(op) + 1)) {
      body += fmt::format("y[0] = {0}(y[0])\n", name_of(op));
      if (!approximate) body += fmt::format("z[0] = {0}(z[0])\n", name_of(op));
    }
    for (const std::string_view type : {"f16", "bf16", "tf32", "f8e4m3", "f8e5m2", "i8", "u8", "i32", "i64", "bool"}) {
      body += fmt::format("y[0] = f32({0}(y[0])) + f32({0}(z[0]))\n", type);
    }
    for (const std::string_view name : {"y", "z", "n", "w"}) {
      body += fmt::format("{0}[0] = min({0}[0] // {0}[1], max({0}[2] % {0}[3], {0}[4]))\n", name);
    }
    body += "y[0] = fma(@corrected_quotient(y[0], y[1]):f32, y[2], y[3])\nz[0] = fma(z[0], z[1], z[2])\n";
    body += "y[0] = @rsqrt_of_normal(y[0]):f32\n";
    body += "y[0] = pow(y[0], y[1]) / y[2]\nz[0] = pow(z[0], z[1]) / z[2]";
    const std::string text = (approximate ? " approximate" : "") + with_buffers(body);
    EXPECT_FALSE(compiled(text, GetParam(), Artifact::binary).empty());
  }
}

INSTANTIATE_TEST_SUITE_P(Primitives, EveryGpu, testing::ValuesIn(gpu_names()),
                         [](const auto& test) { return test.param; });

TEST(Primitives, CompilesThoseOfHopper) {
  const std::string assembly =
      compiled(with_buffers(R"(
    @wait_for_previous_kernel()
    @prefetch_tensor_map(m)
    @barrier_init(&full[0], 1)
    @barrier_init_fence()
    @sync_cluster()
    @barrier_expect(&full[0], 8192)
    @bulk_load(&tile[0], m, &full[0], t)
    @bulk_load(&tile[0], m, &full[0], t, 1, 2, 3, 4)
    @bulk_multicast(&tile[0], m, &full[0], 3, t, 0)
    @bulk_prefetch(m, t, 1)
    @bulk_load_once(&tile[0], m, &full[0], t, 1)
    @bulk_multicast_once(&tile[0], m, &full[0], 3, t, 0)
    @copy_async<16>(&tile[8 * t], &x[8 * t], 16)
    @copy_async<4>(&tile[2 * t], &x[2 * t], t)
    @copy_async_commit()
    @copy_async_wait<1>()
    @barrier_arrive(&full[0])
    @barrier_arrive_at(&full[0], 1)
    @barrier_wait(&full[0], 0)
    @grow_registers<232>()
    @load_matrices<4, 0>(&a[0], &tile[8 * t])
    @load_matrices<2, 1>(&a[0], &tile[8 * t])
    @load_matrices<1, 0>(&a[0], &tile[8 * t])
    @pin_registers<4>(&a[0])
    @widen_fields<4>(&a[0], t, 4, -8, t, 8, -8)
    @widen_pair(&a[2], f8e4m3(f32(t)), f8e4m3(2.0))
    @scale_pair(&a[0], a[2], a[3])
    @claim_registers<8>(&acc[0])
    @wgmma_fence()
    @wgmma_rs_m64n16k16_bf16<1>(&acc[0], &a[0], @matrix_descriptor<16, 1024, 128>(&tile[0]):i64, true)
    @wgmma_commit()
    @wgmma_wait<0>()
    @pin_registers<8>(&acc[0])
    @shrink_registers<40>()
    @sync_group(1, 128)
    @arrive_group(2, 128)
    @store_matrices<4, 1>(&tile[8 * t], &b[0])
    @fence_async_proxy()
    if @sync_group_any(1, 128, t == 0):bool { @bulk_store(m, &tile[0], t, 0, 0) }
    @bulk_commit()
    @bulk_wait_read<0>()
    @cluster_read<16>(&acc[0], &tile[0], 1)
    @cluster_read<8>(&acc[4], &tile[0], 1)
    @cluster_read<4>(&acc[6], &tile[0], 1)
    @release_next_kernel())",
                            "cluster 2 shared 8200 dependent", "tensor_map m = &x[0] (extent 4096 stride 1 box 64)"),
               "sm_90");
  EXPECT_THAT(assembly, HasSubstr(".reqnctapercluster 2"));
  EXPECT_THAT(assembly, HasSubstr(".minnctapersm 1"));
  EXPECT_THAT(assembly, Not(HasSubstr("ld.global.nc")));
  EXPECT_TRUE(stays_in_registers(assembly));
}

TEST(Primitives, AmdsMaskedLoadAndLightBarrierDoNotBranchOrWait) {
  const std::string assembly = compiled(with_buffers(R"(
    @copy_or_zero<16>(&acc[0], &y[4 * t], t < 9)
    @sync_shared())"),
                                        "gfx1100");
  EXPECT_THAT(assembly, HasSubstr("global_load_b128"));
  EXPECT_THAT(assembly, Not(testing::AnyOf(HasSubstr("s_cbranch"), HasSubstr("buffer_gl0_inv"))));
}

TEST(Primitives, CompilesNvidiasFragments) {
  const std::string assembly = compiled(with_buffers(R"(
    @fragment_load_accumulator<0>(&acc[0], &y[0], 16)
    @fragment_load_a<0>(&a[0], &x[0], 16)
    @fragment_load_b<1>(&a[8], &tile[0], 16)
    @fragment_mma<0, 1>(&acc[0], &a[0], &a[8])
    @fragment_load_a<1>(&b[0], &h[0], 32)
    @fragment_mma<1, 0>(&acc[0], &b[0], &b[0])
    @fragment_store_accumulator<1>(&y[0], &acc[0], 16))"),
                                        "sm_80");
  EXPECT_EQ(count_lines_with(assembly, {"wmma.mma.sync"}), 2);
  EXPECT_TRUE(stays_in_registers(assembly));
}

TEST(Primitives, NamesOneThatTheTargetLacks) {
  EXPECT_THAT([] { emitted(with_buffers("@wgmma_fence()"), "gfx942"); },
              testing::ThrowsMessage<Error>(HasSubstr("gfx942 has no primitive called wgmma_fence")));
}

}  // namespace
}  // namespace warploom
