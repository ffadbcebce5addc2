#pragma once

#include <algorithm>

#include "ir/kernel.h"

namespace warploom {

/// How text and JSON spell the values of an enumeration, in the order of its enumerators.
template <class Enum>
inline constexpr std::array<std::string_view, 0> spellings{};

template <>
inline constexpr auto spellings<Stage> = std::to_array<std::string_view>({"loops", "tiles", "threads"});
template <>
inline constexpr auto spellings<Passing> = std::to_array<std::string_view>({"value", "in", "inout", "out"});
template <>
inline constexpr auto spellings<Space> =
    std::to_array<std::string_view>({"global", "shared", "registers", "counters", "faults"});
template <>
inline constexpr auto spellings<LoopKind> =
    std::to_array<std::string_view>({"unknown", "map", "reduction", "sequential"});
template <>
inline constexpr auto spellings<Level> = std::to_array<std::string_view>(
    {"none", "grid.x", "grid.y", "grid.z", "block.x", "block.y", "block.z", "warp", "lane"});
template <>
inline constexpr auto spellings<Engine> =
    std::to_array<std::string_view>({"registers", "async", "bulk", "realigned", "bulk_add"});
template <>
inline constexpr auto spellings<Place> = std::to_array<std::string_view>({"warp", "lane", "slot", "byte", "opaque"});

template <class Enum>
std::string_view spelling(Enum value) {
  return spellings<Enum>.at(static_cast<std::size_t>(value));
}

template <class Enum>
std::optional<Enum> spelled(std::string_view name) {
  const auto found = std::ranges::find(spellings<Enum>, name);
  if (found == spellings<Enum>.end()) return std::nullopt;
  return static_cast<Enum>(found - spellings<Enum>.begin());
}

}  // namespace warploom
