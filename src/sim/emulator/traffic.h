#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <unordered_map>
#include <vector>

#include "sim/emulator/code.h"
#include "sim/emulator/emulator.h"

namespace warploom::emulator {

using SiteCounts = std::map<Site, MemoryCounts>;

/// What the lanes of one warp touch in one instruction.
struct Request {
  std::uint64_t lanes = 0;  ///< A bit for each that takes part.
  std::array<std::uintptr_t, 64> addresses;
};

/// Counts bank conflicts and global transactions. Lanes run one after another, so their accesses are matched up
/// afterwards: the nth access that each lane makes at one site belongs to one request.
class Traffic {
 public:
  explicit Traffic(const Target& target) : lanes_(target.lanes), banks_(target.banks) {}

  /// True once the lane is so far ahead that it should let the others catch up.
  bool note(Site site, int lane, std::uintptr_t address, int bytes, bool shared, bool writes);
  /// Counts what was noted. All of it came from one warp.
  void flush();
  /// For instructions that make their own requests.
  void count_shared(Site site, const Request& request, int bytes, bool writes);
  void count_global(Site site, std::int64_t transactions);

  void add_to(SiteCounts& counts) const;

 private:
  struct Log {
    Site site = nullptr;
    int bytes = 0;
    bool shared = false;
    bool writes = false;
    std::array<std::uint32_t, 64> made = {};
    std::size_t used = 0;
    std::vector<Request> requests;
    MemoryCounts counts;
  };

  Log& log_of(Site site, bool shared, bool writes);
  int conflicts(const Request& request, int bytes, bool writes) const;

  int lanes_;
  int banks_;
  std::unordered_map<std::uintptr_t, Log> logs_;
  std::array<Log*, 256> recent_ = {};
  std::vector<Log*> open_;
};

}  // namespace warploom::emulator
