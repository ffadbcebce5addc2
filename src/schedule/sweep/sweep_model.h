#pragma once

#include "schedule/sweep/sweep_schedule.h"

namespace warploom {

/// Fills in what follows from the atoms, the tile and the warps. Returns false if they do not fit on chip.
bool complete(const SweepForm& form, const Target& target, std::optional<int> stages, SweepChoice& choice);

/// From the waves of tiles, and the rate of each unit that a step needs.
double estimate_microseconds(const SweepForm& form, const Target& target, const SweepChoice& choice);
/// What the same work would take at best as separate kernels, with the scores in memory.
double microseconds_apart(const SweepForm& form, const Target& target, const Atom& atom);

}  // namespace warploom
