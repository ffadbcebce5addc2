#include "common/producer.h"

namespace warploom {

std::vector<Role> roles_for(const Target& target, int consumers, Producer producer) {
  const int group = 4 * target.lanes;
  if (consumers <= group && producer != Producer::shifting)
    return {{0, consumers}, {consumers, consumers + (producer == Producer::bulk ? target.lanes : group)}};

  // Registers move only between whole groups of warps, which all start with equal shares.
  std::vector<Role> roles = {{0, consumers}};
  const auto add = [&](int registers) { roles.push_back({roles.back().end, roles.back().end + group, registers}); };
  add(producer == Producer::sending ? 24 : producer != Producer::bulk ? 56 : consumers > 2 * group ? 32 : 40);
  if (producer == Producer::shifting) add(72);
  int left = target.register_file / roles.back().end / 8 * 8 * roles.back().end;
  for (const Role& role : roles) left -= role.registers * group;
  roles[0].registers = std::min(left / consumers, target.thread_registers) / 8 * 8;
  return roles;
}

}  // namespace warploom
