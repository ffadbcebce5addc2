#include "emit/identifiers.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "emit/prelude.h"
#include "ir/primitives.h"

namespace warploom {
namespace {

constexpr std::string_view reserved_words =
    // C++ and its GNU dialect.
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class compl"
    " concept const consteval constexpr constinit const_cast continue co_await co_return co_yield decltype default"
    " delete do double dynamic_cast else enum explicit export extern false float for friend goto if import inline int"
    " long module mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register"
    " reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch"
    " template this thread_local throw true try typedef typeid typename typeof union unsigned using virtual void"
    " volatile wchar_t while xor xor_eq"
    // Built-in variables, and macros that are not in capitals.
    " threadIdx blockIdx blockDim gridDim warpSize wl errno stdin stdout stderr linux unix i386 math_errhandling"
    " sched_priority L_tmpnam L_ctermid L_cuserid P_tmpdir rocwmma_F8_downcast_clipping ";

bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// `EOF`, `M_PIf` and `cudaStreamDefault` do; sizes such as `M`, `KV` and `N_stride` do not.
bool looks_like_macro(std::string_view name) {
  for (const std::string_view vendor : {"cuda", "hip"}) {
    if (name.size() > vendor.size() && name.starts_with(vendor) && is_upper(name[vendor.size()])) return true;
  }
  return name.size() >= 3 && is_upper(name[0]) && !is_lower(name[1]) && !is_lower(name[2]);
}

bool is_reserved(const std::string& name) {
  return reserved_words.find(" " + name + " ") != std::string_view::npos || is_prelude_name(name) ||
         find_primitive(name) != nullptr || (looks_like_macro(name) && !name.ends_with('_'));
}

/// ASCII letters, digits and single underscores, starting with a letter.
std::string plain_spelling(std::string_view name) {
  std::string plain;
  for (std::size_t at = 0; at < name.size();) {
    const char first = name[at++];
    if (is_upper(first) || is_lower(first) || is_digit(first)) {
      plain += first;
      continue;
    }
    if (!plain.ends_with('_')) plain += '_';
    const auto lead = static_cast<unsigned char>(first);
    if (lead < 0x80) continue;
    unsigned code = lead & (0x7FU >> std::countl_one(lead));
    for (; at < name.size() && (name[at] & 0xC0) == 0x80; ++at) code = code << 6U | (name[at] & 0x3FU);
    plain += fmt::format("u{:04x}", code);
  }
  return !plain.empty() && (is_upper(plain[0]) || is_lower(plain[0])) ? plain : "v" + plain;
}

}  // namespace

Identifiers::Identifiers(const std::set<std::string>& names) {
  for (const std::string& name : names) {
    if (plain_spelling(name) == name && !is_reserved(name)) spellings_[name] = *taken_.insert(name).first;
  }
  for (const std::string& name : names) {
    if (!spellings_.contains(name)) spellings_[name] = fresh(name);
  }
}

std::string Identifiers::fresh(const std::string& stem) {
  std::string plain = plain_spelling(stem);
  if (find_primitive(plain + "_") != nullptr) plain = "v_" + plain;  // No suffix would take it out of that family.
  std::string spelling = plain;
  if (!plain.ends_with('_')) plain += '_';
  for (int count = 1; is_reserved(spelling) || taken_.contains(spelling); ++count) {
    spelling = count == 1 ? plain : fmt::format("{}{}{}", plain, count, looks_like_macro(plain) ? "_" : "");
  }
  return *taken_.insert(spelling).first;
}

}  // namespace warploom
