#include "sim/emulator/traffic.h"

#include <algorithm>
#include <bit>

namespace warploom::emulator {
namespace {

constexpr int bank_bytes = 4;
constexpr int sector_bytes = 32;
constexpr std::size_t longest_lead = 256;

/// The lanes that the banks serve together, as masks. A phase moves one word through each bank. It takes consecutive
/// lanes, except in CDNA's 16-byte reads, which pair lanes from both rows of 16.
std::uint64_t phase_mask(int phase, int width, bool interleaved) {
  if (!interleaved) return (width == 64 ? ~0ULL : (1ULL << width) - 1) << (phase * width);
  static constexpr std::array<std::uint64_t, 4> of_eight = {0x00F0000F, 0x000F00F0, 0xF0000F00, 0x0F00F000};
  static constexpr std::array<std::uint64_t, 2> of_sixteen = {0x0FF0F00F, 0xF00F0FF0};
  return width == 8 ? of_eight[phase % 4] << (phase / 4 * 32) : of_sixteen[phase % 2] << (phase / 2 * 32);
}

/// Sorts the addresses of `lanes`, divided by 2 to the `shift`, into `units` without repeats, and counts them.
int distinct(const Request& request, std::uint64_t lanes, int shift, std::array<std::uintptr_t, 64>& units) {
  int count = 0;
  bool sorted = true;
  for (; lanes != 0; lanes &= lanes - 1) {
    const std::uintptr_t unit = request.addresses[std::countr_zero(lanes)] >> shift;
    if (count > 0 && unit == units[count - 1]) continue;
    sorted = sorted && (count == 0 || unit > units[count - 1]);
    units[count++] = unit;
  }
  if (sorted) return count;
  std::sort(units.begin(), units.begin() + count);
  return static_cast<int>(std::unique(units.begin(), units.begin() + count) - units.begin());
}

}  // namespace

int Traffic::conflicts(const Request& request, int bytes, bool writes) const {
  const int banks = writes ? std::min(banks_, 32) : banks_;  // gfx950 has 64 only for reads.
  const unsigned unit = std::bit_ceil(static_cast<unsigned>(std::clamp(bytes, bank_bytes, 16)));
  const int places = banks * bank_bytes / static_cast<int>(unit);
  const int width = std::min(lanes_, places);
  int extra = 0;
  for (int phase = 0; phase < lanes_ / width; ++phase) {
    const std::uint64_t lanes = request.lanes & phase_mask(phase, width, lanes_ == 64 && unit == 16 && !writes);
    std::array<std::uintptr_t, 64> units;
    const int count = distinct(request, lanes, std::countr_zero(unit), units);
    std::array<std::uint8_t, 64> load = {};
    int passes = 1;
    for (int i = 0; i < count; ++i) passes = std::max<int>(passes, ++load[units[i] & (places - 1)]);
    extra += passes - 1;
  }
  return extra;
}

Traffic::Log& Traffic::log_of(Site site, bool shared, bool writes) {
  const std::uintptr_t key = reinterpret_cast<std::uintptr_t>(site) * 4 + (shared ? 2 : 0) + (writes ? 1 : 0);
  Log*& log = recent_[(key ^ key >> 8) % recent_.size()];
  if (log == nullptr || log->site != site || log->shared != shared || log->writes != writes) {
    log = &logs_.try_emplace(key, Log{.site = site, .shared = shared, .writes = writes}).first->second;
  }
  return *log;
}

bool Traffic::note(Site site, int lane, std::uintptr_t address, int bytes, bool shared, bool writes) {
  Log& log = log_of(site, shared, writes);
  if (log.used == 0) open_.push_back(&log);
  const std::size_t turn = log.made[lane]++;
  if (turn == log.used) {
    if (log.used++ == log.requests.size()) log.requests.emplace_back();
    log.requests[turn].lanes = 0;
    log.bytes = bytes;
  }
  log.requests[turn].lanes |= 1ULL << lane;
  log.requests[turn].addresses[lane] = address;
  return turn >= longest_lead;
}

void Traffic::flush() {
  for (Log* log : open_) {
    for (const Request& request : std::span(log->requests).first(log->used)) {
      if (log->shared) {
        log->counts += {.shared_requests = 1, .bank_conflicts = conflicts(request, log->bytes, log->writes)};
      } else {
        std::array<std::uintptr_t, 64> sectors;
        const int count = distinct(request, request.lanes, std::countr_zero(unsigned{sector_bytes}), sectors);
        log->counts += {.global_requests = 1, .global_transactions = count};
      }
    }
    log->used = 0;
    log->made = {};
  }
  open_.clear();
}

void Traffic::count_shared(Site site, const Request& request, int bytes, bool writes) {
  log_of(site, true, writes).counts += {.shared_requests = 1, .bank_conflicts = conflicts(request, bytes, writes)};
}

void Traffic::count_global(Site site, std::int64_t transactions) {
  log_of(site, false, false).counts += {.global_requests = 1, .global_transactions = transactions};
}

void Traffic::add_to(SiteCounts& counts) const {
  for (const auto& [key, log] : logs_) counts[log.site] += log.counts;
}

}  // namespace warploom::emulator
