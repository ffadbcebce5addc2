#include <gmock/gmock.h>

#ifdef WARPLOOM_CUDA_HEADERS

#include <cstring>

#include "api/measure.h"
#include "frontend/parse.h"
#include "runtime/stand_in/driver.h"
#include "runtime/tuned.h"

namespace warploom {
namespace {

using stand_in::state;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// Uses every kind of argument, in the order: alpha, y, N, then rows, partial, arrived and faults.
constexpr const char* everything = R"(
ir threads target sm_90
sizes M, N
fault "the index is wild"
kernel everything(alpha: f32, x: bf16[M, N] strides [pitch, 1] aligned 16) -> (y: f32[M]) {
  check N % 8 == 0 "N must be a multiple of 8"
  decl faults: i32[1] faults
  decl arrived: i32[M] counters
  decl partial: f32[M] global
  tensor_map rows = &x[0, 8] (extent N - 8 stride 1 box 64) (extent M stride pitch box 8) swizzle 128
  launch everything grid (2 * M, 1, 1) block (128, 1, 1) cluster 2 shared 100000 dependent {
    @wait_for_previous_kernel()
    @prefetch_tensor_map(rows)
    partial[0] = alpha * f32(N)
    y[0] = f32(arrived[0] + @report_fault(&faults[0], 1):i32)
  }
})";

enum class Slot : std::uint8_t { alpha, y, n, rows, partial, arrived, faults };

template <class Value>
Value passed(Slot slot) {
  Value value;
  std::memcpy(static_cast<void*>(&value), state().launches.back().arguments.at(static_cast<int>(slot)).data(),
              sizeof(Value));
  return value;
}

class CudaCall : public testing::Test {
 protected:
  CudaCall() { state() = {.argument_bytes = {4, 8, 8, 128, 8, 8, 8}}; }

  static Tensor on_device(Tensor tensor) {
    tensor.location = {Platform::cuda, 0};
    return tensor;
  }

  void call(const CallOptions& options = {}) {
    std::vector<Argument> arguments = {1.5, x, on_device(y.tensor)};
    program.call(arguments, options);
  }

  Program program{parse(everything).front()};
  Array memory = make_array(Type::bf16, {6, 96});
  Tensor x = on_device({memory.tensor.data, Type::bf16, {5, 72}, {96, 1}});
  Array y = make_array(Type::f32, {5});
  std::array<char, 2> streams = {};
};

TEST_F(CudaCall, LaunchesAsTheHostProgramSaysAndNeverWaits) {
  call({.stream = &streams[0]});
  const stand_in::LaunchRecord& launch = state().launches.at(0);
  EXPECT_EQ(launch.grid, (std::array{10U, 1U, 1U}));
  EXPECT_EQ(launch.block, (std::array{128U, 1U, 1U}));
  EXPECT_EQ(launch.shared_bytes, 100000);
  EXPECT_EQ(launch.cluster, 2);
  EXPECT_TRUE(launch.dependent);
  EXPECT_EQ(launch.stream, &streams[0]);
  EXPECT_EQ(passed<float>(Slot::alpha), 1.5);
  EXPECT_EQ(passed<void*>(Slot::y), y.tensor.data);
  EXPECT_EQ(passed<std::int64_t>(Slot::n), 72);
  EXPECT_FALSE(state().waits.contains(&streams[0]) || state().waits.contains(nullptr));
  EXPECT_EQ(state().live_allocations, 0);
  EXPECT_FALSE(stand_in::has_context());
}

TEST_F(CudaCall, EncodesATensorMapOnceAndThenMovesIt) {
  call();
  x.data = static_cast<char*>(x.data) + 32;
  call();
  const auto map = passed<stand_in::MapRecord>(Slot::rows);
  EXPECT_EQ(map.address, static_cast<char*>(x.data) + 16);
  EXPECT_TRUE(map.is_bf16 && map.swizzles_128_bytes);
  EXPECT_FALSE(map.promotes_256_bytes) << "its rows straddle lines";
  EXPECT_THAT(map.extents, testing::ElementsAre(64, 5));
  EXPECT_THAT(map.box, testing::ElementsAre(64, 8));
  EXPECT_EQ(map.byte_stride, 192);
  EXPECT_EQ(state().encodings, 1);
}

TEST_F(CudaCall, AFirstCallCanBeCapturedAndEachCaptureAndStreamHasItsOwnZeroedCounters) {
  std::set<int*> counters;
  const auto counters_on = [&](Stream stream) {
    call({.stream = stream});
    EXPECT_EQ(passed<int*>(Slot::arrived)[4], 0);
    counters.insert(passed<int*>(Slot::arrived));
    return counters.size();
  };
  state().captures[&streams[0]] = 1;
  EXPECT_EQ(counters_on(&streams[0]), 1);
  EXPECT_EQ(counters_on(&streams[0]), 1);
  state().captures[&streams[0]] = 2;
  EXPECT_EQ(counters_on(&streams[0]), 2);
  state().captures.clear();
  EXPECT_EQ(counters_on(&streams[0]), 3);
  EXPECT_EQ(counters_on(&streams[1]), 4);
  EXPECT_EQ(counters_on(&streams[0]), 4);
}

TEST_F(CudaCall, ANewStreamWithAnOldHandleHasItsOwnCounters) {
  call({.stream = &streams[0]});
  const int* first = passed<int*>(Slot::arrived);
  state().stream_ids[&streams[0]] = 77;
  call({.stream = &streams[0]});
  EXPECT_NE(passed<int*>(Slot::arrived), first);
}

TEST_F(CudaCall, RunsInTheContextOfItsStream) {
  static stand_in::Context own = {.device = 0, .id = 100};
  call();
  const int* primary_counters = passed<int*>(Slot::arrived);
  state().owners[&streams[0]] = &own;
  call({.stream = &streams[0]});
  EXPECT_EQ(state().launches.back().context, &own);
  own.id = 101;  // Destroyed, and made again at the same address.
  call({.stream = &streams[0]});
  *passed<int*>(Slot::faults) = 1;
  EXPECT_THAT([&] { program.check(&streams[0]); }, ThrowsMessage<Error>(HasSubstr("the index is wild")));
  EXPECT_EQ(state().waits[&streams[0]], 1);

  stand_in::make_current(&own);
  call();
  EXPECT_EQ(state().launches.back().context, &own) << "the default stream is the current context's";
  EXPECT_NE(passed<int*>(Slot::arrived), primary_counters);
  stand_in::make_current(&stand_in::primary_context(3));
  call();
  EXPECT_EQ(state().launches.back().context, &stand_in::primary_context(0)) << "unless that is on another GPU";
  stand_in::make_current(nullptr);
}

TEST_F(CudaCall, CheckLeavesACaptureAlone) {
  state().captures[&streams[0]] = 1;
  call({.stream = &streams[0]});
  program.check(&streams[0]);
  EXPECT_FALSE(state().waits.contains(&streams[0]));
}

TEST_F(CudaCall, RefusesAStreamOfAnotherGpu) {
  state().owners[&streams[0]] = &stand_in::primary_context(3);
  EXPECT_THAT([&] { call({.stream = &streams[0]}); }, ThrowsMessage<Error>(HasSubstr("belongs to another GPU")));
  EXPECT_TRUE(state().launches.empty());
}

TEST_F(CudaCall, CheckWaitsForEveryGpuThatWasCalled) {
  call({.stream = &streams[0]});
  program.check(&streams[0]);
  EXPECT_TRUE(state().device_waits.empty());

  state().owners[&streams[1]] = &stand_in::primary_context(3);
  std::vector<Argument> arguments = {1.5, x, y.tensor};
  for (const int array : {1, 2}) std::get<Tensor>(arguments[array]).location = {Platform::cuda, 3};
  struct Lender : Allocator {
    Array workspace = make_array(Type::u8, {256});
    void* allocate_result(std::size_t, const Tensor&) override { return nullptr; }
    void* allocate_workspace(std::size_t, Location) override { return workspace.tensor.data; }
  } lender;
  program.call(arguments, {.stream = &streams[1], .allocator = &lender});
  program.check(&streams[1]);
  EXPECT_EQ(state().device_waits[0], 1);
}

TEST_F(CudaCall, TakesResultsAndWorkspaceFromTheCaller) {
  struct Lender : Allocator {
    Array result = make_array(Type::f32, {5});
    Array workspace = make_array(Type::u8, {256});
    void* allocate_result(std::size_t, const Tensor&) override { return result.tensor.data; }
    void* allocate_workspace(std::size_t, Location) override { return workspace.tensor.data; }
  } lender;
  std::vector<Argument> arguments = {1.5, x, {}};
  program.call(arguments, {.allocator = &lender});
  EXPECT_EQ(passed<void*>(Slot::y), lender.result.tensor.data);
  EXPECT_EQ(passed<void*>(Slot::partial), lender.workspace.tensor.data);
}

TEST_F(CudaCall, AFaultIsRaisedOnceByCheckOrByALaterCall) {
  call();
  *passed<int*>(Slot::faults) = 1;
  EXPECT_THAT([&] { program.check(); }, ThrowsMessage<Error>(HasSubstr("the index is wild")));
  call();
  *passed<int*>(Slot::faults) = 1;
  EXPECT_THAT([&] { call(); }, ThrowsMessage<Error>(HasSubstr("in an earlier call of everything")));
  EXPECT_NO_THROW(program.check());
}

TEST_F(CudaCall, RefusesArgumentsThatBreakTheStatedFacts) {
  const Tensor good = x;
  const auto expect_refusal = [&](const std::string& reason) {
    EXPECT_THAT([&] { call(); }, ThrowsMessage<Error>(HasSubstr(reason)));
    x = good;
  };
  x.shape[1] = 71;
  expect_refusal("N must be a multiple of 8 (N = 71)");
  x.strides[0] = 95;
  expect_refusal("multiples of 16 bytes");
  x.data = static_cast<char*>(x.data) + 2;
  expect_refusal("multiples of 16 bytes");
  x.strides[1] = 2;
  expect_refusal("has stride 2 on axis 1, but this code was made for stride 1");
  x.location = {};
  expect_refusal("'x' is on host and 'y' is on cuda:0");
  EXPECT_TRUE(state().launches.empty());
}

TEST_F(CudaCall, IgnoresTheStrideOfAnAxisOfOneAndLaunchesNoEmptyGrid) {
  x.strides[0] = 3;
  x.shape[0] = y.tensor.shape[0] = 1;
  call();
  x.shape[0] = y.tensor.shape[0] = 0;
  call();
  EXPECT_EQ(state().launches.size(), 1);
}

TEST_F(CudaCall, ExhaustedMemoryIsAnErrorThatALaterCallSurvives) {
  call();
  state().out_of_memory = true;
  EXPECT_THAT([&] { call(); }, ThrowsMessage<Error>(HasSubstr("out of GPU memory")));
  state().out_of_memory = false;
  call();
  EXPECT_EQ(state().launches.size(), 2);
}

TEST_F(CudaCall, HostArraysTravelInAndOutAndTheirGapsAreKept) {
  state().argument_bytes.clear();
  const Program update(parse("kernel k(inout a: u8[N]) -> (b: u8[N]) { a[i] = a[i] + 1; b[i] = 0 }").front());
  std::array<std::uint8_t, 5> a = {1, 2, 3, 4, 5};
  std::array<std::uint8_t, 5> b = {};
  std::vector<Argument> arguments = {Tensor{&a[4], Type::u8, {3}, {-2}}, Tensor{b.data(), Type::u8, {3}, {2}}};
  update.call(arguments);
  // No kernel runs, so `a` comes back as it went and `b` as the stand-in allocated it.
  EXPECT_THAT(a, testing::ElementsAre(1, 2, 3, 4, 5));
  EXPECT_THAT(b, testing::ElementsAre(0x55, 0, 0x55, 0, 0x55));
  EXPECT_EQ(state().live_allocations, 0);
}

TEST_F(CudaCall, AnOlderTargetIsFittedToTheDevice) {
  const Backend backend = resolve_backend({.target = "sm_80"}, {}, Purpose::run);
  EXPECT_EQ(backend.target->architecture, "sm_90");
  EXPECT_EQ(backend.target->multiprocessors, 114);
  EXPECT_EQ(backend.target->resident_threads, 1536);
  EXPECT_EQ(backend.target->cache_bytes, 50 << 20);
  EXPECT_NEAR(backend.target->memory_bytes_per_us, 1.82e6, 0.01e6);
  backend.device->load({}, {}, *backend.target);
  EXPECT_EQ(state().ptx_target, ".target sm_80");
  EXPECT_EQ(resolve_backend({.target = "sm_80"}, {}, Purpose::inspect).target->architecture, "sm_80");
  EXPECT_EQ(resolve_backend({}, {}, Purpose::run).target->architecture, "sm_90a");
}

TEST_F(CudaCall, ADeviceWithoutPoolsFreesOnceTheStreamIsDone) {
  state().pools = false;
  Device& device = cuda_device(1);
  device.release(device.allocate(64, &streams[0]), &streams[0]);
  EXPECT_EQ(state().waits[&streams[0]], 1);
  EXPECT_EQ(state().frees, 1);
  state().captures[&streams[0]] = 1;
  EXPECT_THAT([&] { device.allocate(64, &streams[0]); }, ThrowsMessage<Error>(HasSubstr("cannot be captured")));
}

TEST_F(CudaCall, ADeviceThatIsLaterThanNvrtcGetsPtx) {
  state().major = 99;
  Device& device = cuda_device(2);
  device.load({}, {}, device.fit(target_named(device.native_target())));
  EXPECT_EQ(state().ptx_target, ".target sm_89");
}

TEST_F(CudaCall, AResultThatWasTunedAsSm80IsFoundOnAChipThatNowHasItsOwnRow) {
  state().major = 12;
  const Kernel kernel = parse("kernel tuned_before(a: f32[N]) -> (b: f32[N]) { b[i] = 3 * a[i] }").front();
  const Program triple(kernel);
  const Problem problem = triple.example(Integers{{"N", 4096}}).problem;
  Device& device = cuda_device(7);
  const Backend now = {device.fit(target_named(device.native_target())), &device};
  ASSERT_EQ(now.target->name, "sm_120");
  write_tuned(triple.pipeline().tuning_entries({target_named("sm_80"), &device}, problem), {{"threads", "64"}});
  EXPECT_TRUE(triple.pipeline().choose(now, problem).tuned);
}

TEST_F(CudaCall, AutoPassesOverAGpuThatIsOlderThanEveryTarget) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // In a new process, since the choice is made once.
  state().major = 7;
  EXPECT_EXIT(std::_Exit(resolve_backend({}, {}, Purpose::run).target->name == "cpu" ? 0 : 1),
              testing::ExitedWithCode(0), "");
}

TEST_F(CudaCall, TimesThroughAGraphAndTunesNothingThatComputesWrongly) {
  state().argument_bytes.clear();
  const Program twice(parse("kernel k(a: f32[N]) -> (b: f32[N]) { b[i] = 2 * a[i] }").front());
  const Example example = twice.example(Integers{{"N", 64}});
  HostArguments arguments;
  fill_missing(twice.kernel(), example.problem, 0, arguments);
  EXPECT_EQ(time_program(twice, example, arguments).median_us, 4000);
  EXPECT_THAT([&] { tune(twice, example); }, ThrowsMessage<Error>(HasSubstr("wrong result")));
}

}  // namespace
}  // namespace warploom

#else
TEST(CudaCall, RunsOnAStandInDriver) { GTEST_SKIP() << "there is no CUDA toolkit"; }
#endif
