#include "sim/emulator/counts.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace warploom {
namespace {

struct Tally {
  std::shared_ptr<const emulator::Code> code;
  std::size_t launch = 0;
  emulator::SiteCounts counts;
};

thread_local std::vector<Tally> tallies;

void append_lines(const Tally& tally, std::vector<LineCounts>& result) {
  std::vector<emulator::Site> sites;
  sites.reserve(tally.counts.size());
  for (const auto& [site, counts] : tally.counts) sites.push_back(site);
  const std::vector<int> lines = tally.code->lines_of(sites);
  std::map<int, MemoryCounts> by_line;
  for (std::size_t i = 0; i < sites.size(); ++i) by_line[lines[i]] += tally.counts.at(sites[i]);
  for (const auto& [line, counts] : by_line) {
    result.push_back({counts, tally.code->source().launches[tally.launch].symbol, line, tally.code->text_of(line)});
  }
}

}  // namespace

emulator::SiteCounts& emulator::counts_of(const std::shared_ptr<const Code>& code, std::size_t launch) {
  const auto found =
      std::ranges::find_if(tallies, [&](const Tally& tally) { return tally.code == code && tally.launch == launch; });
  return (found != tallies.end() ? *found : tallies.emplace_back(Tally{code, launch})).counts;
}

MemoryCounts& MemoryCounts::operator+=(const MemoryCounts& other) {
  shared_requests += other.shared_requests;
  bank_conflicts += other.bank_conflicts;
  global_requests += other.global_requests;
  global_transactions += other.global_transactions;
  return *this;
}

std::vector<LineCounts> take_emulator_counts() {
  std::vector<LineCounts> result;
  for (const Tally& tally : std::exchange(tallies, {})) append_lines(tally, result);
  return result;
}

std::string describe(const std::vector<LineCounts>& counts) {
  MemoryCounts total;
  std::string conflicts;
  for (const LineCounts& line : counts) {
    total += line;
    if (line.bank_conflicts == 0) continue;
    conflicts += fmt::format("  {} in {} requests at line {}: {}\n", line.bank_conflicts, line.shared_requests,
                             line.line, line.text);
  }
  return fmt::format("global memory: {} requests, {} transactions of 32 bytes\n", total.global_requests,
                     total.global_transactions) +
         fmt::format("shared memory: {} requests, {} bank conflicts\n", total.shared_requests, total.bank_conflicts) +
         conflicts;
}

}  // namespace warploom
