#include "schedule/tile/options.h"

#include <fmt/format.h>

#include "schedule/settings.h"

namespace warploom {

LaunchOptions launch_options(const Target& target, const Settings& settings, int band, bool persistent,
                             bool has_producer) {
  const LaunchOptions options = {.band = integer_setting(settings, "band", 1, 1024).value_or(band),
                                 .groups = integer_setting(settings, "groups", 1, 1024).value_or(target.dies),
                                 .persistent = switch_setting(settings, "persistent").value_or(persistent),
                                 .dependent = switch_setting(settings, "dependent").value_or(target.dependent_launch)};
  if (options.dependent && !target.dependent_launch)
    throw Error(fmt::format("dependent=on cannot hold: {} has no dependent launch", target.name));
  if (options.persistent && !has_producer)
    throw Error("persistent=on cannot hold: it needs a producer with bulk copies");
  return options;
}

}  // namespace warploom
