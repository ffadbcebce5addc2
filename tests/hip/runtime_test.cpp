// The HIP device, on a stand-in library that checks real code objects and runs their launches on the emulator.

#include <gmock/gmock.h>

#include <cstdlib>
#include <numeric>

#include "api/program.h"
#include "frontend/parse.h"
#include "hip/stand_in.h"
#include "runtime/library.h"
#include "sim/emulator/emulator.h"

namespace warploom {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

#ifdef HIP_STAND_IN
constexpr std::string_view stand_in_path = HIP_STAND_IN;
#else
constexpr std::string_view stand_in_path;
#endif

class Hip : public testing::Test {
 protected:
  void SetUp() override {
    if (stand_in_path.empty()) GTEST_SKIP() << "HIP's headers are not installed";
    const std::string path(stand_in_path);
    setenv("WARPLOOM_HIP_LIBRARY", path.c_str(), 1);
    decltype(&stand_in) state = nullptr;
    Library::open({path}).value().bind(state, "stand_in");
    hip_ = state();
    *hip_ = {.sizes = hip_->sizes};
  }

  /// Sends the stand-in's launches to the emulator, which is given the source that `program` compiles.
  void emulate(const Program& program, std::span<const Argument> arguments) {
    const Kernel threads = parse(program.output(Output::threads, program.example(arguments))).at(0);
    const Target& target = target_named(threads.target);
    const Source source = emit(threads, target);
    hip_->run = [this, source,
                 module = emulator_device().load(source, threads, target)](const StandIn::Launch& launch) {
      launches_.push_back(launch);
      const auto found = std::ranges::find(source.launches, launch.symbol, &LaunchSignature::symbol);
      std::vector<Tensor> arrays(found->arguments.size());
      for (std::size_t at = 0; at < arrays.size(); ++at) {
        if (found->arguments[at].is_buffer) arrays[at] = allocation_at(*static_cast<void**>(launch.arguments[at]));
      }
      module->launch(
          static_cast<std::size_t>(found - source.launches.begin()),
          {.grid = launch.grid, .block = launch.block, .shared_bytes = launch.shared_bytes, .arrays = arrays},
          launch.arguments, nullptr);
    };
  }

  Tensor allocation_at(void* address) const {
    const auto& [start, bytes] = *std::prev(hip_->sizes.upper_bound(address));
    return {.data = start, .type = Type::u8, .shape = {static_cast<std::int64_t>(bytes)}, .strides = {1}};
  }

  StandIn* hip_ = nullptr;
  std::vector<StandIn::Launch> launches_;
};

template <class T>
Tensor view(std::vector<T>& values, Type type, const Extents& shape) {
  return {.data = values.data(), .type = type, .shape = shape, .strides = dense_strides(shape)};
}

TEST_F(Hip, KeepsTwoGpusApart) {
  const Program gather(parse("kernel k(at: i32[N]) -> (y: i32[N]) { y[i] = at[at[i]] }").front());
  std::vector<std::int32_t> memory(8);
  std::array<char, 2> streams = {};
  hip_->owners = {{&streams[0], 0}, {&streams[1], 1}};
  hip_->run = [](const StandIn::Launch&) {};
  const auto call = [&](int gpu, Stream stream) {
    std::vector<Argument> arguments = {Tensor{&memory[0], Type::i32, {4}, {1}, {Platform::hip, gpu}},
                                       Tensor{&memory[4], Type::i32, {4}, {1}, {Platform::hip, gpu}}};
    gather.call(arguments, {.stream = stream});
  };
  EXPECT_THAT([&] { call(0, &streams[1]); }, ThrowsMessage<Error>(HasSubstr("belongs to another GPU")));
  call(0, &streams[0]);
  gather.check(&streams[0]);
  EXPECT_TRUE(hip_->waits.empty());
  call(1, &streams[1]);
  gather.check(&streams[1]);
  EXPECT_EQ(hip_->waits[0], 1);
}

TEST_F(Hip, FindsEachDevicesTarget) {
  EXPECT_EQ(hip_device_count(), 3);
  EXPECT_EQ(hip_device(0).native_target(), "gfx942");
  EXPECT_EQ(hip_device(1).native_target(), "gfx1100");
  EXPECT_EQ(hip_device(0).fit(target_named("gfx942")).multiprocessors, 3);
  EXPECT_THAT([] { hip_device(2).native_target(); },
              ThrowsMessage<Error>(HasSubstr("no target for Stand-in (gfx803)")));
  EXPECT_THAT([] { hip_device(0).fit(target_named("gfx90a")); },
              ThrowsMessage<Error>(HasSubstr("cannot run target gfx90a")));
  EXPECT_THAT([] { hip_device(3); }, ThrowsMessage<Error>(HasSubstr("HIP cannot find GPU 3")));
}

TEST_F(Hip, MultipliesHostArrays) {
  const Program program(parse(R"(
    kernel product(a: i8[M, K], b: i8[N, K]) -> (c: i32[M, N]) { c[m, n] = sum(a[m, k] * b[n, k] for k) })")
                            .at(0),
                        {.target = "hip"});
  std::vector<std::int8_t> a(70 * 96);
  std::vector<std::int8_t> b(50 * 96);
  std::vector<std::int32_t> c(70 * 50, -1);
  for (std::size_t at = 0; at < a.size(); ++at) a[at] = static_cast<std::int8_t>(at % 251);
  for (std::size_t at = 0; at < b.size(); ++at) b[at] = static_cast<std::int8_t>(at % 241);
  std::vector<Argument> arguments = {view(a, Type::i8, {70, 96}), view(b, Type::i8, {50, 96}),
                                     view(c, Type::i32, {70, 50})};
  emulate(program, arguments);
  program.call(arguments);
  for (std::size_t at = 0; at < c.size(); ++at) {
    const std::int8_t* row = &a[at / 50 * 96];
    ASSERT_EQ(c[at], std::inner_product(row, row + 96, &b[at % 50 * 96], 0)) << at;
  }
  EXPECT_EQ(hip_->allocations, 0);
}

TEST_F(Hip, UsesTheArraysDeviceAndTheCallersStreamWhileItIsCaptured) {
  const Program program(parse("kernel gather(at: i32[N], x: f32[N]) -> (y: f32[N]) { y[i] = x[at[i]] }").at(0));
  Device& device = hip_device(1);
  const auto on_device = [&](auto values, Type type) {
    Tensor tensor = view(values, type, {3});
    tensor.data = device.allocate(12, nullptr);
    tensor.location = device.location();
    device.copy(tensor.data, values.data(), 12, nullptr);
    return tensor;
  };
  std::vector<float> y = {9, 9, 9};
  std::vector<Argument> arguments = {on_device(std::vector{2, 0, 7}, Type::i32),
                                     on_device(std::vector{1.0F, 2.0F, 3.0F}, Type::f32), on_device(y, Type::f32)};
  emulate(program, arguments);
  Stream stream = &y;
  hip_->capturing = stream;
  EXPECT_NE(device.identify(stream).capture, 0U);
  program.call(arguments, {.stream = stream});
  hip_->capturing = nullptr;

  ASSERT_EQ(launches_.size(), 1U);
  EXPECT_EQ(launches_[0].stream, stream);
  EXPECT_EQ(launches_[0].device, 1);
  EXPECT_EQ(hip_->current_device, 0);
  device.copy(y.data(), std::get<Tensor>(arguments[2]).data, 12, stream);
  EXPECT_THAT(y, testing::ElementsAre(3, 1, 0));
  EXPECT_THROW(program.check(stream), Error);  // The index 7 was reported through mapped memory.
}

TEST_F(Hip, ZeroesCountersAndTimesWorkWithoutLeakingHandles) {
  Device& device = hip_device(0);
  int counter = -1;
  device.copy(&counter, device.allocate_zeroed(sizeof counter), sizeof counter, nullptr);
  EXPECT_EQ(counter, 0);
  EXPECT_EQ(device.time_us([](Stream stream) { EXPECT_NE(stream, nullptr); }), 250);
  EXPECT_EQ(hip_->handles, 0);
}

TEST_F(Hip, NamesExhaustedMemoryAndAGridThatIsTooLarge) {
  hip_->largest_allocation = 100;
  EXPECT_THAT([] { hip_device(0).allocate(101, nullptr); }, ThrowsMessage<Error>(HasSubstr("out of GPU memory: 101")));
  const Kernel threads =
      parse("ir threads target gfx942\nkernel k() {\nlaunch k grid (1, 1, 1) block (256, 1, 1) {\n}\n}").at(0);
  const Target& target = target_named("gfx942");
  const auto module = hip_device(0).load(emit(threads, target), threads, target);
  const auto launch = [&] { module->launch(0, {.grid = {1 << 24, 1, 1}, .block = {256, 1, 1}}, nullptr, nullptr); };
  EXPECT_THAT(launch, ThrowsMessage<Error>(HasSubstr("fewer than 2^32 threads")));
}

}  // namespace
}  // namespace warploom
