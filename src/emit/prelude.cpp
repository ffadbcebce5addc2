#include "emit/prelude.h"

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <set>
#include <sstream>

#include "emit/device_files.h"

namespace warploom {
namespace {

using Index = std::map<std::string, std::shared_ptr<const Section>, std::less<>>;

/// The section that goes first, outside the namespace.
constexpr std::string_view preamble = "WL_INLINE";

std::vector<Section> read_sections(std::string_view folder) {
  std::vector<Section> sections;
  for (const DeviceFile& file : device_files()) {
    if (!file.path.starts_with(folder)) continue;
    sections.emplace_back();  // Nameless, like any text that no marker claims.
    std::istringstream lines{std::string(file.text)};
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with("//@")) {
        std::istringstream words(line.substr(3));
        sections.emplace_back();
        for (std::string name; words >> name;) sections.back().names.push_back(name);
      } else if (!line.empty() && !line.starts_with("// clang-format")) {
        sections.back().text += line + '\n';
      }
    }
  }
  return sections;
}

/// A name keeps the first definition that it is given.
void add_to(Index& index, const std::vector<Section>& sections) {
  for (const Section& section : sections) {
    const auto shared = std::make_shared<const Section>(section);
    for (const std::string& name : section.names) index.emplace(name, shared);
  }
}

Index index_of(std::initializer_list<std::string_view> folders) {
  Index index;
  for (const std::string_view folder : folders) add_to(index, read_sections(folder));
  return index;
}

/// In the order of `Dialect`.
const std::array<Index, 3>& indexes() {
  static const std::array all = {index_of({"cpu/", "portable/"}), index_of({"cuda/", "gpu/", "portable/"}),
                                 index_of({"hip/", "gpu/", "portable/"})};
  return all;
}

bool is_word_character(char c) {
  return c == '_' || (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/// The unqualified words of `code`, outside its comments and strings.
std::vector<std::string_view> words_of(std::string_view code) {
  std::vector<std::string_view> words;
  for (std::size_t at = 0, end = 0; at < code.size(); at = std::min(end, code.size()) + 1) {
    end = at;
    if (code.substr(at, 2) == "//") {
      end = code.find('\n', at);
    } else if (code[at] == '"') {
      end = code.find('"', at + 1);
    } else if (is_word_character(code[at])) {
      while (end + 1 < code.size() && is_word_character(code[end + 1])) ++end;
      if (!code.substr(0, at).ends_with("::")) words.push_back(code.substr(at, end + 1 - at));
    }
  }
  return words;
}

struct Collector {
  const Index& index;
  std::set<const Section*> seen;
  std::string includes;
  std::string definitions;
  bool last_was_one_line = false;

  void add_needs_of(std::string_view code) {
    for (const std::string_view word : words_of(code)) {
      const auto found = index.find(word);
      if (found == index.end() || !seen.insert(found->second.get()).second) continue;
      add_needs_of(found->second->text);
      add(found->second->text);
    }
  }

  void add(std::string_view text) {
    if (text.starts_with("#include")) {
      const std::size_t length = text.find('\n') + 1;
      includes += text.substr(0, length);
      text.remove_prefix(length);
    }
    const bool one_line = std::ranges::count(text, '\n') == 1;
    if (!one_line || !last_was_one_line) definitions += '\n';
    definitions += text;
    last_was_one_line = one_line;
  }
};

}  // namespace

std::string prelude_for(std::string_view code, Dialect dialect, const std::vector<Section>& generated) {
  Index index;
  add_to(index, generated);
  const Index& written = indexes().at(static_cast<std::size_t>(dialect));
  index.insert(written.begin(), written.end());
  const Section* first = index.find(preamble)->second.get();
  Collector collector{.index = index, .seen = {first}};
  collector.add_needs_of(code);
  return collector.includes + first->text + "\nnamespace wl {\n" + collector.definitions + "\n}  // namespace wl\n";
}

bool is_prelude_name(const std::string& name, Dialect dialect) {
  return indexes().at(static_cast<std::size_t>(dialect)).contains(name);
}

bool is_prelude_name(const std::string& name) {
  return std::ranges::any_of(indexes(), [&](const Index& index) { return index.contains(name); });
}

}  // namespace warploom
