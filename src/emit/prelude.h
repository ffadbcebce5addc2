#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "target/target.h"

namespace warploom {

/// Definitions that a source holds only if it mentions one of their names.
struct Section {
  std::vector<std::string> names;
  std::string text;
};

/// The definitions that `code` needs, each after those that it needs itself, inside `namespace wl`.
/// They come from `generated`, else from the dialect's folder of `device/`, else from those that dialects share.
std::string prelude_for(std::string_view code, Dialect dialect, const std::vector<Section>& generated = {});

bool is_prelude_name(const std::string& name, Dialect dialect);
/// Whether any dialect's prelude can define `name`.
bool is_prelude_name(const std::string& name);

}  // namespace warploom
