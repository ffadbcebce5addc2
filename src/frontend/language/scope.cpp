#include "frontend/language/scope.h"

#include <algorithm>
#include <cctype>

namespace warploom::frontend {
namespace {

/// Whether they differ only in case, or by one letter added, dropped, changed or swapped.
bool is_near(std::string_view a, std::string_view b) {
  const auto same = [](unsigned char x, unsigned char y) { return std::tolower(x) == std::tolower(y); };
  if (std::min(a.size(), b.size()) < 3) return std::ranges::equal(a, b, same);
  for (; !a.empty() && !b.empty() && same(a.front(), b.front()); b.remove_prefix(1)) a.remove_prefix(1);
  for (; !a.empty() && !b.empty() && same(a.back(), b.back()); b.remove_suffix(1)) a.remove_suffix(1);
  return std::max(a.size(), b.size()) <= 1 || (a.size() == 2 && b.size() == 2 && a[0] == b[1] && a[1] == b[0]);
}

}  // namespace

Value Symbol::at(std::vector<Expr> offsets) const {
  if (!complex) return {load(buffer.name, buffer.type, std::move(offsets))};
  offsets.push_back(constant(Type::i64, 0));
  Value parts = {load(buffer.name, buffer.type, offsets)};
  offsets.back() = constant(Type::i64, 1);
  parts.imaginary = load(buffer.name, buffer.type, std::move(offsets));
  return parts;
}

Symbol symbol_in_memory(Symbol::Role role, std::string name, Element element, std::vector<Expr> shape, Space space) {
  Symbol symbol = {
      .role = role, .buffer = {std::move(name), element.type, std::move(shape), space}, .complex = element.complex};
  for (const Expr& extent : symbol.buffer.shape) symbol.axes.push_back({constant(Type::i64, 0), extent});
  if (element.complex) symbol.buffer.shape.push_back(constant(Type::i64, 2));
  if (symbol.axes.empty()) symbol.value = symbol.at({});
  return symbol;
}

const Symbol* Scope::find(const Table& table, const std::string& name) {
  const auto found = table.find(name);
  return found == table.end() || found->second.empty() ? nullptr : &found->second.back();
}

std::vector<std::string> Scope::names() const {
  std::vector<std::string> result;
  for (const Table* table : {&frame_.arrays, &frame_.scalars}) {
    for (const auto& [name, symbols] : *table) {
      if (!symbols.empty()) result.push_back(name);
    }
  }
  return result;
}

void Scope::define(const std::string& name, const Symbol& symbol) {
  frame_.defined.push_back(&(symbol.value.expr ? frame_.scalars : frame_.arrays)[name]);
  frame_.defined.back()->push_back(symbol);
  if (symbol.role == Symbol::Role::index) live_indices_.insert(symbol.value.expr->name);
}

void Scope::close(std::size_t mark) {
  for (; frame_.defined.size() > mark; frame_.defined.pop_back()) {
    const Symbol& symbol = frame_.defined.back()->back();
    if (symbol.role == Symbol::Role::index) live_indices_.erase(symbol.value.expr->name);
    frame_.defined.back()->pop_back();
  }
}

std::string Scope::unique_name(const std::string& stem) {
  std::string name = stem;
  int& suffix = last_suffix_.try_emplace(stem, 1).first->second;
  while (indices_.contains(name) || !unique_.insert(name).second) name = stem + "_" + std::to_string(++suffix);
  return name;
}

std::string Scope::index_name(const std::string& stem) {
  std::string name = stem;
  for (int suffix = 2; unique_.contains(name) || live_indices_.contains(name); ++suffix) {
    name = stem + "_" + std::to_string(suffix);
  }
  indices_.insert(name);
  return name;
}

std::string suggestion(const std::string& name, const std::vector<std::string>& candidates, std::string otherwise) {
  const auto near = std::ranges::find_if(candidates, [&](const std::string& other) { return is_near(name, other); });
  return near == candidates.end() ? std::move(otherwise) : "did you mean '" + *near + "'?";
}

}  // namespace warploom::frontend
