#pragma once

#include <string>
#include <vector>

#include "../device/emulator/calls.h"
#include "emit/emit.h"
#include "sim/emulator/instructions.h"

namespace warploom::emulator {

/// A return address in a kernel: it stands for one call or access in the generated source.
using Site = const void*;

/// Generated source, compiled for the host so that every load and store calls the emulator first.
class Code {
 public:
  using Entry = void (*)(void** arguments);

  Code(const Source& source, const Target& target);

  const Source& source() const { return source_; }
  Entry entry(std::size_t launch) const { return entries_.at(launch); }
  const Instruction& instruction(int number) const { return instructions_[number]; }

  /// The place in a kernel from which the function with this frame was reached.
  Site site_above(const void* frame) const {
    // A frame starts with its caller's frame and its return address.
    for (const auto* words = static_cast<const char* const*>(frame);;) {
      if (words[1] >= plug_->kernels_begin && words[1] <= plug_->kernels_end) return words[1];
      words = reinterpret_cast<const char* const*>(words[0]);
    }
  }
  /// The source's line for each site, or 0. It runs a program, so it is slow.
  std::vector<int> lines_of(const std::vector<Site>& sites) const;
  std::string text_of(int line) const;
  /// `line 12: sync_block();`
  std::string quote(Site site) const;

 private:
  Source source_;
  std::string image_;
  Plug* plug_ = nullptr;
  std::vector<Entry> entries_;
  std::vector<Instruction> instructions_;
};

/// The emulator's side of `Calls`.
const Calls& calls();

}  // namespace warploom::emulator
