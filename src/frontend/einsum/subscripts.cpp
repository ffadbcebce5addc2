#include "frontend/einsum/subscripts.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "frontend/limits.h"
#include "ir/error.h"

namespace warploom::frontend {
namespace {

/// The subscripts of one operand or of the output.
struct Term {
  std::vector<Label> letters;
  std::optional<std::size_t> ellipsis;  ///< How many letters come before it.
};

struct Terms {
  std::vector<Term> inputs;
  std::optional<Term> output;
};

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> reason, Args&&... args) {
  throw Error("einsum: " + fmt::format(reason, std::forward<Args>(args)...));
}

Term read_term(std::string_view text, const std::string& where) {
  Term term;
  for (; !text.empty(); text.remove_prefix(1)) {
    const char c = text.front();
    if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z')) {
      term.letters.push_back(c);
    } else if (text.starts_with("...")) {
      if (term.ellipsis) refuse("{} has two ellipses", where);
      term.ellipsis = term.letters.size();
      text.remove_prefix(2);
    } else if (c == '.') {
      refuse("{} has a '.' that is not part of an ellipsis ('...')", where);
    } else if (c != ' ') {
      const bool visible = c > ' ' && c < '\x7F';
      refuse("{} has {}, but subscripts are the letters a-z and A-Z", where,
             visible ? fmt::format("'{}'", c) : std::string("a character beyond plain ASCII"));
    }
  }
  return term;
}

Terms read_terms(std::string_view subscripts) {
  Terms terms;
  const std::size_t arrow = subscripts.find("->");
  if (arrow != subscripts.rfind("->")) refuse("the subscripts have more than one '->'");
  std::string_view rest = subscripts.substr(0, arrow);
  for (std::size_t comma = 0; comma != std::string_view::npos;) {
    comma = rest.find(',');
    terms.inputs.push_back(read_term(rest.substr(0, comma), fmt::format("operand {}", terms.inputs.size())));
    if (comma != std::string_view::npos) rest.remove_prefix(comma + 1);
  }
  if (arrow != std::string_view::npos) terms.output = read_term(subscripts.substr(arrow + 2), "the output");
  return terms;
}

/// How many of the operand's axes its ellipsis stands for.
std::size_t ellipsis_rank(const Term& term, const EinsumOperand& operand, std::size_t position) {
  const std::size_t letters = term.letters.size();
  const std::size_t rank = operand.shape ? operand.shape->size() : letters + (term.ellipsis ? 1 : 0);
  if (rank > limits::rank) refuse("operand {} has more axes than the limit of {}", position, limits::rank);
  if (letters > rank || (letters < rank && !term.ellipsis)) {
    refuse("operand {} is {}-dimensional, but has {} subscript{}{}", position, rank, letters, letters == 1 ? "" : "s",
           letters < rank ? " and no ellipsis ('...')" : "");
  }
  return rank - letters;
}

/// The term's labels, where its ellipsis stands for the last `own` of `all` broadcast axes.
std::vector<Label> expand(const Term& term, std::size_t own, std::size_t all) {
  std::vector<Label> labels = term.letters;
  for (std::size_t axis = all; axis > all - own; --axis) {
    labels.insert(labels.begin() + static_cast<std::ptrdiff_t>(*term.ellipsis),
                  first_ellipsis_axis + static_cast<Label>(axis) - 1);
  }
  return labels;
}

/// The ellipsis, then the letters that appear once, in ASCII order.
Term implicit_output(const std::vector<Term>& inputs) {
  std::multiset<Label> letters;
  for (const Term& term : inputs) letters.insert(term.letters.begin(), term.letters.end());
  Term output = {.ellipsis = 0};
  std::ranges::copy_if(letters, std::back_inserter(output.letters),
                       [&](Label letter) { return letters.count(letter) == 1; });
  return output;
}

void check_output(const Term& output, const std::vector<Term>& inputs, std::size_t broadcast_rank) {
  for (const Label letter : output.letters) {
    const auto uses = [&](const Term& term) { return std::ranges::count(term.letters, letter); };
    if (uses(output) > 1) refuse("the output has '{:c}' more than once", letter);
    if (std::ranges::none_of(inputs, uses)) refuse("the output has '{:c}', which no operand has", letter);
  }
  if (broadcast_rank > 0 && !output.ellipsis) refuse("the output needs an ellipsis ('...'), as the operands have one");
  if (output.letters.size() + broadcast_rank > limits::rank) {
    refuse("the output has more axes than the limit of {}", limits::rank);
  }
}

std::string describe(Label label) {
  if (label < first_ellipsis_axis) return fmt::format("'{:c}'", label);
  return fmt::format("axis {} of the ellipsis", label - first_ellipsis_axis);
}

void record_extents(Equation& equation, std::size_t position, const std::vector<std::int64_t>& shape) {
  std::map<Label, std::int64_t> own;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Label label = equation.inputs[position][axis];
    const std::int64_t extent = shape[axis];
    if (const std::int64_t first = own.try_emplace(label, extent).first->second; first != extent) {
      refuse("operand {} repeats {} on axes of different sizes, {} and {}", position, describe(label), first, extent);
    }
    std::int64_t& known = equation.extents.try_emplace(label, extent).first->second;
    if (known == 1) known = extent;
    if (extent != known && extent != 1) {
      refuse("{} has size {} in operand {} but {} in an earlier one, so they do not broadcast", describe(label), extent,
             position, known);
    }
  }
}

}  // namespace

Equation read_equation(std::string_view subscripts, std::span<const EinsumOperand> operands) {
  constexpr std::size_t longest = 1 << 16;
  if (subscripts.size() > longest) refuse("the subscripts are over the limit of {} characters", longest);
  const Terms terms = read_terms(subscripts);
  const std::size_t count = terms.inputs.size();
  if (count != operands.size()) {
    refuse("the subscripts are for {} operand{}, but {} given", count, count == 1 ? "" : "s",
           operands.size() == 1 ? "1 is" : fmt::format("{} are", operands.size()));
  }
  if (count > limits::einsum_operands) refuse("there are more operands than the limit of {}", limits::einsum_operands);
  std::vector<std::size_t> ranks(count);
  for (std::size_t n = 0; n < count; ++n) ranks[n] = ellipsis_rank(terms.inputs[n], operands[n], n);
  const std::size_t broadcast_rank = std::ranges::max(ranks);
  const Term output = terms.output ? *terms.output : implicit_output(terms.inputs);
  check_output(output, terms.inputs, broadcast_rank);

  Equation equation = {.output = expand(output, broadcast_rank, broadcast_rank)};
  for (std::size_t n = 0; n < count; ++n) {
    equation.inputs.push_back(expand(terms.inputs[n], ranks[n], broadcast_rank));
    if (operands[n].shape) record_extents(equation, n, *operands[n].shape);
  }
  for (std::size_t n = 0; n < count; ++n) {
    for (std::size_t axis = 0; operands[n].shape && axis < operands[n].shape->size(); ++axis) {
      Label& label = equation.inputs[n][axis];
      if ((*operands[n].shape)[axis] != equation.extents.at(label)) label = broadcast;
    }
  }
  return equation;
}

}  // namespace warploom::frontend
