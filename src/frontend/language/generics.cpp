#include "frontend/language/generics.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "frontend/limits.h"

namespace warploom::frontend {
namespace {

using ast::Term;
using Kind = Term::Kind;

class Instantiator {
 public:
  Instantiator(const ast::Function& function, const Instance& instance, const ast::Definitions& definitions)
      : types_(instance.types) {
    const auto unused = [&](std::string name) {
      while (function.names.contains(name) || definitions.constants.contains(name)) name += '_';
      return name;
    };
    for (std::size_t axis = 0; axis < instance.axes; ++axis) {
      sizes_.push_back(unused(fmt::format("dots{}", axis)));
      indices_.push_back(unused(fmt::format("d{}", axis)));
    }
  }

  void fill(ast::Declaration& declaration) const {
    substitute_type(declaration.type);
    spread(declaration.shape, Kind::name, sizes_);
    if (declaration.shape.size() <= limits::rank) return;
    throw Error(declaration.span,
                fmt::format("'{}' has more axes than the limit of {}", declaration.name, limits::rank),
                "merge some of them");
  }

  void fill(ast::Body& body) const {
    for (ast::Statement& statement : body) {
      match(
          statement, [&](ast::Assignment& node) { fill_all(node.target, node.value); },
          [&](ast::Definition& node) { fill_all(node.target, node.value); },
          [&](ast::Variable& node) {
            fill(node.declaration);
            if (node.value) fill(*node.value);
          },
          [&](ast::Loop& node) { fill_all(node.range, node.body); },
          [&](ast::Branch& node) { fill_all(node.condition, node.then, node.otherwise); },
          [&](ast::While& node) { fill_all(node.condition, node.body); }, [](ast::Break&) {},
          [&](ast::Invocation& node) { fill(node.call); });
    }
  }

 private:
  template <class... Parts>
  void fill_all(Parts&... parts) const {
    (fill(parts), ...);
  }

  void fill(Term& term) const {
    if (term.kind == Kind::call) substitute_type(term.text);
    if (term.kind == Kind::call && term.text == "bitcast" && !term.args.empty()) substitute_type(term.args[0].text);
    spread(term.args, term.kind == Kind::reduction ? Kind::range : Kind::name, indices_);
  }

  void substitute_type(std::string& name) const {
    if (const auto found = types_.find(name); found != types_.end()) name = found->second;
  }

  void spread(std::vector<Term>& terms, Kind kind, const std::vector<std::string>& names) const {
    for (Term& term : std::exchange(terms, {})) {
      if (term.kind == Kind::ellipsis) {
        for (const std::string& name : names) terms.push_back({.kind = kind, .text = name, .span = term.span});
      } else {
        fill(terms.emplace_back(std::move(term)));
      }
    }
  }

  const std::map<std::string, std::string>& types_;
  std::vector<std::string> sizes_;
  std::vector<std::string> indices_;
};

}  // namespace

ast::Function instantiate(ast::Function function, const Instance& instance, const ast::Definitions& definitions) {
  const Instantiator instantiator(function, instance, definitions);
  for (auto* group : {&function.parameters, &function.results}) {
    for (ast::Declaration& declaration : *group) instantiator.fill(declaration);
  }
  instantiator.fill(function.body);
  return function;
}

bool has_ellipsis(const ast::Declaration& declaration) {
  return std::ranges::count(declaration.shape, Kind::ellipsis, &Term::kind) > 0;
}

}  // namespace warploom::frontend
