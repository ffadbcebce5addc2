#include "schedule/nest/cpu.h"

#include "schedule/nest/loops.h"
#include "schedule/nest/temporaries.h"

namespace warploom {
namespace {

Block bind_innermost_maps(Stmt stmt) {
  if (auto* loop = as<For>(stmt)) {
    bool plain = loop->kind == LoopKind::map && as_integer(loop->step) == 1;
    visit(loop->body, [&](const Stmt& inner) {
      const auto* decl = as<Decl>(inner);
      plain = plain && as<For>(inner) == nullptr && (decl == nullptr || decl->buffer.shape.empty());
    });
    loop->level = plain ? Level::lane : Level::none;
    loop->width = 0;
  }
  return {std::move(stmt)};
}

}  // namespace

CpuSchedule choose_cpu(const Block& nest, const Facts& facts, const Integers& /*values*/,
                       const Settings& /*settings*/) {
  const For* outer = only_loop(nest);
  const bool shared = outer != nullptr && outer->kind == LoopKind::map && as_integer(outer->step);
  return {shared ? facts.target->multiprocessors : 1};
}

std::vector<Decision> decisions_of(const CpuSchedule& schedule) {
  return {{"threads", std::to_string(schedule.threads),
           schedule.threads > 1 ? "the outermost loop is a map" : "there is no outermost map loop to share"}};
}

Block apply_cpu(const Block& nest, const CpuSchedule& schedule, const Facts& facts, const std::string& name,
                Names& names) {
  Block body = rewrite(with_bounded_temporaries(nest, facts.ranges), bind_innermost_maps);
  Block host;
  const auto is_large = [](const Buffer& buffer) { return !register_count(buffer); };
  if (schedule.threads == 1) {
    body = move_to_workspace(body, is_large, {0, 1}, facts.ranges, names, host);
  } else if (For& outer = *as<For>(body[0]); !has_large_temporary(body)) {
    outer.level = Level::grid_x;
  } else {
    const Expr worker = variable(names.fresh("worker"));
    outer.begin = outer.begin + worker * outer.step;
    outer.step = outer.step * schedule.threads;
    body = move_to_workspace(body, is_large, {worker, schedule.threads}, facts.ranges, names, host);
    body = {across(Level::grid_x, worker, schedule.threads, body)};
  }
  host.push_back({Launch{.name = name, .body = std::move(body)}});
  return host;
}

}  // namespace warploom
