// Spot values from the output of AMD's matrix instruction calculator.

#include <gtest/gtest.h>

#include "target/target.h"

namespace warploom {
namespace {

using Position = std::vector<std::int64_t>;

Position held_by(const Layout& layout, std::int64_t lane, std::int64_t slot) {
  Position position;
  for (const std::vector<Digit>& digits : layout.dimensions) {
    std::int64_t value = 0;
    for (const Digit& digit : digits) {
      value = value * digit.size + (digit.place == Place::lane ? lane : slot) / digit.stride % digit.size;
    }
    position.push_back(value);
  }
  return position;
}

const Atom& atom(const std::string& target, const std::string& name) { return atom_named(target_named(target), name); }

TEST(AmdAtoms, CdnaLayouts) {
  EXPECT_EQ(held_by(atom("gfx942", "mfma_m16n16k16_f16").a, 37, 3), (Position{5, 11}));
  EXPECT_EQ(held_by(atom("gfx942", "mfma_m16n16k16_f16").c, 37, 3), (Position{11, 5}));
  EXPECT_EQ(held_by(atom("gfx942", "mfma_m32n32k8_bf16").c, 49, 14), (Position{30, 17}));
  EXPECT_EQ(held_by(atom("gfx942", "mfma_m16n16k32_i8").b, 50, 7), (Position{2, 31}));
  EXPECT_EQ(held_by(atom("gfx942", "mfma_m32n32k16_i8").b, 34, 7), (Position{2, 15}));
  EXPECT_EQ(held_by(atom("gfx942", "mfma_m32n32k2_f32").a, 34, 0), (Position{2, 1}));
  EXPECT_EQ(held_by(atom("gfx90a", "mfma_m16n16k4_f64").c, 17, 2), (Position{9, 1}));
}

TEST(AmdAtoms, RdnaLayouts) {
  EXPECT_EQ(held_by(atom("gfx1100", "amd_wmma_m16n16k16_f16").a, 19, 13), (Position{3, 13}));
  EXPECT_EQ(held_by(atom("gfx1100", "amd_wmma_m16n16k16_f16").c, 19, 3), (Position{7, 3}));
  EXPECT_EQ(held_by(atom("gfx1201", "amd_wmma_gfx12_m16n16k16_f16").a, 0, 4), (Position{0, 8}));
  EXPECT_EQ(held_by(atom("gfx1201", "amd_wmma_gfx12_m16n16k16_i8").a, 16, 4), (Position{0, 12}));
  EXPECT_EQ(held_by(atom("gfx1201", "amd_wmma_gfx12_m16n16k16_f16").c, 19, 3), (Position{11, 3}));
}

TEST(AmdAtoms, Gfx942sOwnF8FormatsAreNotUsed) {
  for (const Atom& row : target_named("gfx942").atoms) {
    EXPECT_TRUE(row.operand != Type::f8e4m3 && row.operand != Type::f8e5m2) << row.name;
  }
}

}  // namespace
}  // namespace warploom
