#pragma once

#include "schedule/tile/model.h"

namespace warploom {

/// Every choice that holds within `settings`, fastest first by the cost model. Empty if the target has no instruction
/// for the type. Throws an `Error` with the reason if the settings leave none.
std::vector<TileChoice> rank_choices(const TileProblem& problem, const Settings& settings);

/// The settings that ask for exactly this choice.
Settings settings_for(const TileChoice& choice);
/// Whether any of the settings means something to tiles alone.
bool fixes_tiles(const Settings& settings);

/// A setting that is `none`, `rows`, `columns` or `both`.
std::optional<AxisFlags> axes_setting(const Settings& settings, const std::string& key);
std::string name_of_axes(const AxisFlags& flags);

}  // namespace warploom
