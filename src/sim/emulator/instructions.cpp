#include "sim/emulator/instructions.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "ir/error.h"

namespace warploom::emulator {
namespace {

// ---- NVIDIA: the PTX manual's "matrix fragments". Four neighbouring lanes share a row. ----

void lay_out_nvidia(Instruction& mma, int threads) {
  const int packed = std::max(1, 4 / bytes_of(mma.operand));
  const auto row = [](int thread, int half) { return thread / 32 * 16 + thread % 32 / 4 + half % 2 * 8; };
  const auto depth = [&](int thread, int slot, int part) { return (part * 4 + thread % 4) * packed + slot % packed; };
  mma.a = make_fragment(threads, mma.m * mma.k / threads, [&](int thread, int slot) {
    return row(thread, slot / packed) * mma.k + depth(thread, slot, slot / packed / 2);
  });
  mma.c = make_fragment(threads, mma.m * mma.n / threads, [&](int thread, int slot) {
    return row(thread, slot / 2) * mma.n + slot / 4 * 8 + thread % 4 * 2 + slot % 2;
  });
  if (threads > 32) return;  // A warpgroup reads b from shared memory.
  mma.b = make_fragment(threads, mma.k * mma.n / threads,
                        [&](int lane, int slot) { return depth(lane, slot, slot / packed) * mma.n + lane / 4; });
}

// ---- AMD: the CDNA and RDNA instruction set manuals. A lane holds part of one row of a or one column of b. ----

template <class Depth, class Row>
void lay_out_amd(Instruction& mma, int lanes, int operand_slots, Depth depth, Row row) {
  mma.a = make_fragment(lanes, operand_slots,
                        [&](int lane, int slot) { return lane % mma.m * mma.k + depth(lane / mma.m, slot); });
  mma.b = make_fragment(lanes, operand_slots,
                        [&](int lane, int slot) { return depth(lane / mma.n, slot) * mma.n + lane % mma.n; });
  mma.c = make_fragment(lanes, mma.m * mma.n / lanes,
                        [&](int lane, int slot) { return row(lane / mma.n, slot) * mma.n + lane % mma.n; });
}

/// Groups of lanes take `run` consecutive places in turn.
auto dealt(int groups, int run) {
  return [=](int group, int slot) { return (slot / run * groups + group) * run + slot % run; };
}

void lay_out_cdna(Instruction& mma) {
  const int groups = 64 / mma.m;
  const int slots = mma.k / groups;
  lay_out_amd(mma, 64, slots, dealt(groups, slots), dealt(groups, mma.operand == Type::f64 ? 1 : 4));
}

/// Both halves of the wave hold all of a and b.
void lay_out_rdna3(Instruction& mma) {
  lay_out_amd(mma, 32, 16, [](int /*half*/, int slot) { return slot; }, dealt(2, 1));
}

void lay_out_rdna4(Instruction& mma) { lay_out_amd(mma, 32, 8, dealt(2, 8 / bytes_of(mma.operand)), dealt(2, 8)); }

void lay_out_warp(Instruction& mma) { lay_out_nvidia(mma, 32); }
void lay_out_warpgroup(Instruction& mma) { lay_out_nvidia(mma, 128); }

struct Family {
  std::string_view prefix;
  std::string_view architectures;
  std::string_view types;
  int m;
  int n;  ///< 0 stands for each width that wgmma has.
  int k;
  void (*lay_out)(Instruction&);
};

constexpr std::string_view from_ampere = "sm_80 sm_86 sm_89 sm_90a sm_100a sm_120a";

// clang-format off
constexpr auto families = std::to_array<Family>({
    {"mma_sync", "sm_75", "f16", 16, 8, 8, lay_out_warp},
    {"mma_sync", "sm_75", "i8", 8, 8, 16, lay_out_warp},
    {"mma_sync", from_ampere, "f16 bf16", 16, 8, 16, lay_out_warp},
    {"mma_sync", from_ampere, "tf32", 16, 8, 8, lay_out_warp},
    {"mma_sync", from_ampere, "i8", 16, 8, 32, lay_out_warp},
    {"mma_sync", from_ampere, "f64", 8, 8, 4, lay_out_warp},
    {"mma_sync", "sm_89 sm_90a sm_100a sm_120a", "f8e4m3 f8e5m2", 16, 8, 32, lay_out_warp},
    {"mma_sync", "sm_90a", "f64", 16, 8, 8, lay_out_warp},
    {"mma_sync", "sm_90a", "f64", 16, 8, 16, lay_out_warp},
    {"wgmma", "sm_90a", "f16 bf16", 64, 0, 16, lay_out_warpgroup},
    {"wgmma", "sm_90a", "tf32", 64, 0, 8, lay_out_warpgroup},
    {"wgmma", "sm_90a", "i8 f8e4m3 f8e5m2", 64, 0, 32, lay_out_warpgroup},
    {"wgmma_rs", "sm_90a", "f16 bf16", 64, 0, 16, lay_out_warpgroup},
    {"wgmma_rs", "sm_90a", "tf32", 64, 0, 8, lay_out_warpgroup},
    {"wgmma_rs", "sm_90a", "i8 f8e4m3 f8e5m2", 64, 0, 32, lay_out_warpgroup},
    {"mfma", "gfx90a gfx942 gfx950", "f16 bf16", 16, 16, 16, lay_out_cdna},
    {"mfma", "gfx90a gfx942 gfx950", "f16 bf16", 32, 32, 8, lay_out_cdna},
    {"mfma", "gfx90a gfx942 gfx950", "f32 f64", 16, 16, 4, lay_out_cdna},
    {"mfma", "gfx90a gfx942 gfx950", "f32", 32, 32, 2, lay_out_cdna},
    {"mfma", "gfx90a", "i8", 16, 16, 16, lay_out_cdna},
    {"mfma", "gfx90a", "i8", 32, 32, 8, lay_out_cdna},
    {"mfma", "gfx942 gfx950", "i8 f8e4m3 f8e5m2", 16, 16, 32, lay_out_cdna},
    {"mfma", "gfx942 gfx950", "i8 f8e4m3 f8e5m2", 32, 32, 16, lay_out_cdna},
    {"amd_wmma", "gfx1100 gfx1101 gfx1102 gfx1150 gfx1151", "f16 bf16 i8", 16, 16, 16, lay_out_rdna3},
    {"amd_wmma_gfx12", "gfx1200 gfx1201", "f16 bf16 i8 f8e4m3 f8e5m2", 16, 16, 16, lay_out_rdna4},
});
// clang-format on

bool lists(std::string_view words, std::string_view word) {
  return fmt::format(" {} ", words).find(fmt::format(" {} ", word)) != std::string::npos;
}

bool has_width(const Family& family, Type type, int n) {
  return family.n != 0 ? n == family.n : type != Type::i8 || n <= 24 || n % 16 == 0;
}

}  // namespace

Instruction instruction_named(const std::string& name, const Target& target) {
  const std::string suffix = name.substr(name.rfind('_') + 1);
  for (const Family& family : families) {
    if (!lists(family.architectures, target.architecture) || !lists(family.types, suffix)) continue;
    const Type type = *type_named(suffix);
    for (int n = 8; n <= 256; n += 8) {
      if (!has_width(family, type, n)) continue;
      if (name != fmt::format("{}_m{}n{}k{}_{}", family.prefix, family.m, n, family.k, suffix)) continue;
      Instruction mma{name, family.m, n, family.k, type, target.architecture == "gfx942"};
      family.lay_out(mma);
      return mma;
    }
  }
  throw Error(fmt::format("emulator: {} has no instruction {}", target.name, name));
}

}  // namespace warploom::emulator
