#pragma once

#include <map>
#include <set>
#include <string>

namespace warploom {

/// Spells a program's names so that C++, CUDA and HIP accept them and no two collide. A harmless name is kept;
/// `int` becomes `int_`, and `größe` becomes `gr_u00f6_u00dfe`.
class Identifiers {
 public:
  explicit Identifiers(const std::set<std::string>& names);

  const std::string& operator[](const std::string& name) const { return spellings_.at(name); }
  /// A spelling like `stem` that nothing else has.
  std::string fresh(const std::string& stem);

 private:
  std::map<std::string, std::string> spellings_;
  std::set<std::string> taken_;
};

}  // namespace warploom
