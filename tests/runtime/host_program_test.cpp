#include "runtime/host_program.h"

#include <gmock/gmock.h>

#include "frontend/parse.h"

namespace warploom {
namespace {

using testing::ElementsAre;

struct Recording {
  std::vector<Step> steps;
  ScratchBytes scratch;

  /// Where each array that the step takes lies in the workspace.
  std::vector<std::int64_t> offsets(std::size_t step) const {
    std::vector<std::int64_t> found;
    for (const PlannedArgument& argument : steps.at(step).arguments) {
      if (const auto* array = std::get_if<PlannedArray>(&argument)) found.push_back(array->address.offset);
    }
    std::ranges::sort(found);
    return found;
  }
};

Recording record(const std::string& body) {
  const Kernel kernel = parse("ir threads target sm_90\nsizes N\nkernel k(x: f32[N]) {\n" + body + "\n}").front();
  Recording recording;
  recording.scratch = run_host_program(kernel, emit(kernel, target_named("sm_90")), {{"N", 256}},
                                       [&](Step step) { recording.steps.push_back(std::move(step)); });
  return recording;
}

std::string launch(const std::string& body) { return "launch k grid (1, 1, 1) block (32, 1, 1) {\n" + body + "\n}\n"; }

const std::string three_arrays = "decl a: f32[N] global\ndecl b: f32[N] global\ndecl c: f32[N] global\n";

TEST(HostProgram, AChainOfTemporariesTakesRoomForTwo) {
  const Recording chain = record(three_arrays + launch("a[0] = 1.0") + launch("b[0] = a[0]") + launch("c[0] = b[0]"));
  EXPECT_EQ(chain.scratch.workspace, 2048);
  EXPECT_THAT(chain.offsets(1), ElementsAre(0, 1024));
  EXPECT_THAT(chain.offsets(2), ElementsAre(0, 1024));
}

TEST(HostProgram, ABufferLivesThroughALoopThatUsesIt) {
  const Recording loop = record(three_arrays + "for t in 3..0 step -1 {\n" + launch("a[0] += 1.0") +
                                launch("b[0] += 1.0") + "decl d: f32[N] global\n" + launch("d[0] = 1.0") + "}");
  EXPECT_EQ(loop.steps.size(), 9);
  EXPECT_EQ(loop.scratch.workspace, 3072);
}

TEST(HostProgram, ABufferLivesAsLongAsItsTensorMap) {
  const Recording mapped = record(three_arrays + "tensor_map rows = &a[0] (extent N stride 1 box 64)\n" +
                                  launch("b[0] = 1.0") + launch("@prefetch_tensor_map(rows)"));
  EXPECT_THAT(mapped.offsets(0), ElementsAre(1024));
}

}  // namespace
}  // namespace warploom
