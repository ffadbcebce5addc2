#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "ir/error.h"
#include "sim/emulator/operations.h"

namespace warploom::emulator {
namespace {

[[noreturn]] void fail(const Job& job, const std::string& fault, const std::string& text) {
  throw Error(fmt::format("emulator: {} in {}: {}", fault, job.code.source().launches[job.launch].symbol, text));
}

std::string name_of(const Block& block) { return fmt::format("block ({})", fmt::join(block.index, ", ")); }

std::string name_of(const Access& access) {
  switch (access.kind) {
    case Access::async_copy: return "an asynchronous copy";
    case Access::bulk_copy: return access.use == Use::read ? "a bulk store" : "a bulk load";
    case Access::wgmma: return "a wgmma";
    case Access::barrier: return "a barrier's initialisation";
    case Access::plain: break;
  }
  return access.use == Use::read ? "a read" : access.use == Use::write ? "a write" : "an atomic update";
}

/// What a thread that cannot run is waiting for.
std::string obstacle(const Thread& thread) {
  if (thread.exited) return {};
  if (const PhaseBarrier* barrier = thread.awaited) {
    return fmt::format("phase {} of a barrier that has {} of {} arrivals and {} of {} bytes", barrier->phases,
                       barrier->count - barrier->missing, barrier->count, barrier->sent_bytes, barrier->expected_bytes);
  }
  if (const WarpBarrier* barrier = thread.warp->awaited) {
    return fmt::format("a barrier that only {} of {} warps have reached", barrier->arrived, barrier->expected);
  }
  return thread.warp->gathered > 0 ? "the rest of their warp" : "the rest of their warpgroup";
}

std::string describe_waits(const Block& block, const Code& code) {
  std::string text;
  for (auto first = block.threads.begin(); first != block.threads.end();) {
    const std::string why = obstacle(*first);
    const auto end = std::find_if(first, block.threads.end(), [&](const Thread& thread) {
      return obstacle(thread) != why || (!thread.exited && thread.site != first->site);
    });
    text += fmt::format("\n  threads {}..{} of {} ", first->index, first->index + (end - first), name_of(block));
    text += first->exited ? "have exited" : fmt::format("wait for {}\n    at {}", why, code.quote(first->site));
    first = end;
  }
  return text;
}

[[noreturn]] void report_early_exit(const Thread& last, const std::string& unfinished, Site site) {
  const Job& job = last.machine->job;
  fail(job, "missing wait",
       fmt::format("{} exits without waiting for {}\n  at {}", name_of(*last.block), unfinished, job.code.quote(site)));
}

void check_register_budget(const Thread& last) {
  const Job& job = last.machine->job;
  int borrowed = 0;
  for (const Warpgroup& group : last.block->warpgroups) {
    if (group.registers != 0) borrowed += group.registers - initial_registers(job);
  }
  if (borrowed > 0) {
    fail(job, "deadlock",
         fmt::format("warpgroups start with {} registers a thread, and take {} more than others give up",
                     initial_registers(job), borrowed));
  }
}

}  // namespace

std::string name_of(const Thread& thread) {
  return fmt::format("thread {} of {}", thread.index, name_of(*thread.block));
}

void report(const Thread& self, const std::string& fault, const std::string& message, const std::string& more) {
  const Job& job = self.machine->job;
  std::string text = name_of(self) + " " + message;
  if (self.site != nullptr) text += "\n  at " + job.code.quote(self.site);
  if (!more.empty()) text += "\n  " + more;
  fail(job, fault, text);
}

void report_race(const Thread& self, const Access& now, const Access& earlier, std::size_t offset) {
  const Machine& machine = *self.machine;
  report(self, "race", fmt::format("starts {} at byte {} of shared memory", name_of(now), offset),
         fmt::format("but no barrier or wait puts it after {} by {}\n  at {}", name_of(earlier),
                     name_of(machine.threads[earlier.thread]), machine.job.code.quote(earlier.site)));
}

void report_deadlock(const Machine& machine) {
  std::string text = "no thread can go on";
  for (const Block& block : machine.blocks) text += describe_waits(block, machine.job.code);
  fail(machine.job, "deadlock", text);
}

void check_exit(Thread& last) {
  const Block& block = *last.block;
  for (const Warpgroup& group : block.warpgroups) {
    if (!group.wgmmas.empty()) report_early_exit(last, "a wgmma", group.last_wgmma);
  }
  for (const Thread& thread : block.threads) {
    if (!thread.bulk_stores.empty()) report_early_exit(last, "a bulk store", thread.last_bulk_store);
  }
  for (const auto& [offset, barrier] : block.phase_barriers) {
    if (barrier.sent_bytes > 0) report_early_exit(last, "a bulk load", barrier.last_sender);
  }
  for (const auto& [number, visit] : block.visits) {
    report_early_exit(last, "the use of its shared memory by " + name_of(last.machine->threads[number]), visit.site);
  }
  check_register_budget(last);
}

}  // namespace warploom::emulator
