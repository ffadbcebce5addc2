// Sizes and rates are those that AMD publishes for each chip. None was measured.

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "target/amd/amd.h"
#include "target/fragments.h"

namespace warploom {
namespace {

void add_rocwmma_atoms(Target& target, double rate) {
  const int slots = 16 * 16 / target.lanes;
  for (const Type type : {Type::f16, Type::bf16}) {
    target.atoms.push_back(fragment_atom("rocwmma", type, slots, slots, rate));
  }
}

/// No f8 atoms: those of gfx942 read AMD's own encodings, not the OCP ones that the language has.
void set_cdna_atoms(Target& target, double rate, int i8_per_lane) {
  target.atoms.clear();
  for (const int size : {16, 32}) {
    target.atoms.push_back(mfma_atom(Type::f16, size, 4, rate));
    target.atoms.push_back(mfma_atom(Type::bf16, size, 4, rate));
    target.atoms.push_back(mfma_atom(Type::i8, size, i8_per_lane, rate * i8_per_lane / 4));
    target.atoms.push_back(mfma_atom(Type::f32, size, 1, 128));
  }
  target.atoms.push_back(mfma_atom(Type::f64, 16, 1, 128));
  add_rocwmma_atoms(target, rate);
}

Target gfx90a() {
  Target target = {.name = "gfx90a",
                   .description = "AMD MI210 and MI250: MFMA, 64 lanes",
                   .dialect = Dialect::hip,
                   .architecture = "gfx90a",
                   .lanes = 64,
                   .max_block_threads = 1024,
                   .resident_threads = 2048,
                   .register_file = 131072,
                   .thread_registers = 512,  // Half of them can only hold accumulators and operands.
                   .shared_bytes = 64 << 10,
                   .resident_shared_bytes = 64 << 10,
                   .multiprocessors = 104,
                   .cache_bytes = 8 << 20,
                   .cycles_per_us = 1700,
                   .memory_bytes_per_us = 1.4e6,
                   .cache_bytes_per_us = 3.5e6,
                   .memory_bus_bits = 4096};
  set_cdna_atoms(target, 512, 4);
  return target;
}

Target gfx942() {
  Target target = gfx90a();
  target.name = target.architecture = "gfx942";
  target.description = "AMD MI300 and MI325: MFMA, 64 lanes";
  target.multiprocessors = 304;
  target.dies = 8;
  target.band = 4;
  target.cache_bytes = 32 << 20;
  target.cycles_per_us = 2100;
  target.memory_bytes_per_us = 4.3e6;
  target.cache_bytes_per_us = 17e6;
  target.memory_bus_bits = 8192;
  set_cdna_atoms(target, 1024, 8);
  return target;
}

Target gfx950() {
  Target target = gfx942();
  target.name = target.architecture = "gfx950";
  target.description = "AMD MI350 and MI355: the MFMA instructions of gfx942, 64 lanes";
  target.shared_bytes = target.resident_shared_bytes = 160 << 10;
  target.banks = 64;
  target.multiprocessors = 256;
  target.cycles_per_us = 2200;
  target.memory_bytes_per_us = 6.4e6;
  return target;
}

/// One Radeon. A multiprocessor is a workgroup processor: two compute units, four SIMD units.
struct Radeon {
  const char* name;
  const char* cards;
  int multiprocessors;
  int register_kib;  ///< Of one SIMD unit.
  int cache_mib;
  int memory_bus_bits;
  double memory_bytes_per_us;
};

constexpr auto rdna3_chips = std::to_array<Radeon>({{"gfx1100", "RX 7900", 48, 192, 6, 384, 0.85e6},
                                                    {"gfx1101", "RX 7800 and 7700", 30, 192, 4, 256, 0.55e6},
                                                    {"gfx1102", "RX 7600", 16, 128, 2, 128, 0.25e6},
                                                    {"gfx1150", "890M and 880M", 8, 128, 2, 128, 0.1e6},
                                                    {"gfx1151", "8060S and 8050S", 20, 192, 2, 256, 0.22e6}});
constexpr auto rdna4_chips = std::to_array<Radeon>(
    {{"gfx1200", "RX 9060", 16, 192, 4, 128, 0.29e6}, {"gfx1201", "RX 9070", 32, 192, 8, 256, 0.58e6}});

Target rdna(const Radeon& chip) {
  return {.name = chip.name,
          .description = fmt::format("AMD Radeon {}: WMMA, 32 lanes", chip.cards),
          .dialect = Dialect::hip,
          .architecture = chip.name,
          .lanes = 32,
          .max_block_threads = 1024,
          .resident_threads = 2048,
          .register_file = chip.register_kib << 10,
          .thread_registers = 216,  // Of 256: addresses take two each, and clang keeps many of them.
          .shared_bytes = 64 << 10,
          .resident_shared_bytes = 128 << 10,
          .multiprocessors = chip.multiprocessors,
          .cache_bytes = chip.cache_mib << 20,
          .cycles_per_us = 2500,
          .memory_bytes_per_us = chip.memory_bytes_per_us,
          .cache_bytes_per_us = std::min(3e6, 0.1e6 * chip.multiprocessors),
          .memory_bus_bits = chip.memory_bus_bits};
}

Target rdna3(const Radeon& chip) {
  Target target = rdna(chip);
  for (const Type type : {Type::f16, Type::bf16, Type::i8}) target.atoms.push_back(rdna3_wmma_atom(type, 512));
  add_rocwmma_atoms(target, 512);
  return target;
}

Target rdna4(const Radeon& chip) {
  Target target = rdna(chip);
  for (const Type type : {Type::f16, Type::bf16, Type::i8, Type::f8e4m3, Type::f8e5m2}) {
    target.atoms.push_back(rdna4_wmma_atom(type, 2048.0 / bytes_of(type)));
  }
  add_rocwmma_atoms(target, 1024);
  return target;
}

}  // namespace

std::vector<Target> amd_chips() {
  std::vector<Target> chips = {gfx90a(), gfx942(), gfx950()};
  std::ranges::transform(rdna3_chips, std::back_inserter(chips), rdna3);
  std::ranges::transform(rdna4_chips, std::back_inserter(chips), rdna4);
  return chips;
}

}  // namespace warploom
