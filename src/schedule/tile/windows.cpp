#include "schedule/tile/windows.h"

#include <algorithm>
#include <numeric>

#include "ir/linear.h"
#include "schedule/tile/frame.h"

namespace warploom {
namespace {

/// A contiguous run that is shorter makes slow copies, and leaves most of an instruction's terms empty.
constexpr std::int64_t shortest_run_bytes = 32;
/// Of one step, for an index that leads the depth alone.
constexpr std::int64_t fewest_terms = 16;
constexpr std::int64_t largest_box = 256;

std::optional<Window> read_window(const Expr& subscript, const Group& side, const Group& depth) {
  Window window = {.subscript = subscript};
  std::int64_t pitch = 1;
  for (const Linear::Term& term : linear_form(subscript).terms) {
    for (const Group* group : {&side, &depth}) {
      for (const FormIndex& index : *group) {
        if (!mentions(term.factor, index.name)) continue;
        const bool is_joined = index.pitch > 1 && term.coefficient == 1 && pitch == 1 &&
                               term.factor == binary(Op::floor_div, variable(index.name), index.pitch);
        if (!is_joined && (term.factor != variable(index.name) || index.pitch > 1)) return std::nullopt;
        if (is_joined) pitch = index.pitch;
        window.members.push_back({index, term.coefficient, group == &depth});
      }
    }
  }
  for (Window::Member& member : window.members) member.step *= member.index.pitch > 1 ? 1 : pitch;
  const auto terms = std::ranges::count(window.members, true, &Window::Member::is_depth);
  return terms > 0 && terms < std::ssize(window.members) ? std::optional(window) : std::nullopt;
}

bool is_member(const std::vector<Window>& windows, const std::string& index) {
  return std::ranges::any_of(windows, [&](const Window& window) { return window.find(index) != nullptr; });
}

/// A window may lie inside a subscript, as it does in an array that is enlarged or reflected: `x[(p + r - 1) // 2]`.
void add_windows(const Expr& subscript, const Group& side, const Group& depth, std::vector<Window>& windows) {
  if (subscript->args.empty() || subscript->op == Op::load) return;
  const auto window = subscript->type == Type::i64 ? read_window(subscript, side, depth) : std::nullopt;
  const auto is_taken = [&](const Window::Member& member) { return is_member(windows, member.index.name); };
  if (window && std::ranges::none_of(window->members, is_taken)) windows.push_back(*window);
  if (window || subscript->op == Op::add || subscript->op == Op::sub) return;
  for (const Expr& part : subscript->args) add_windows(part, side, depth, windows);
}

/// Has the largest index that is in no window lead, unless such a one does.
void lead_with_free_index(Group& group, const std::vector<Window>& windows) {
  const auto size_if_free = [&](const FormIndex& index) { return is_member(windows, index.name) ? 0 : index.size; };
  const auto largest = std::ranges::max_element(group, {}, size_if_free);
  if (size_if_free(group[0]) == 0 && size_if_free(*largest) > 0) std::rotate(group.begin(), largest, largest + 1);
}

/// Has `group[0]` stand for itself, padded to `pitch`, and for `group[outer]` too. If that is 0, it is only spaced out.
void join(TileForm& form, Group& group, std::size_t outer, std::int64_t pitch, bool is_reversed) {
  const FormIndex low = outer == 0 ? FormIndex{"", 1} : group[0];
  const FormIndex high = group[outer];
  const Expr joined = variable(group[0].name);
  const Expr within = binary(Op::floor_mod, joined, pitch);
  const Expr above = binary(Op::floor_div, joined, pitch);
  const Substitution digits = {{low.name, within}, {high.name, is_reversed ? high.extent - 1 - above : above}};
  const Expr exists = low.size == pitch ? Expr() : less(within, low.size);
  const auto rewritten = [&](const Expr& expr) { return simplify(substitute(expr, digits)); };
  for (Operand& operand : form.operands) {
    if (&group != &form.depth && &group != &form.sides.at(operand.side)) continue;
    operand.factor = rewritten(operand.factor);
    if (exists) operand.factor = select(exists, operand.factor, constant(operand.factor->type, 0));
    operand.source = source_of(operand.factor);
  }
  if (&group != &form.depth) {
    for (Store& result : form.results) result = {rewritten(result.target), rewritten(result.value)};
    if (form.stored) form.stored = rewritten(form.stored);
    if (exists) form.stored = form.stored ? both(exists, form.stored) : exists;
  }
  if (!as_integer(low.extent)) form.premises.push_back(equal(low.extent, low.size));
  group[0] = {.name = joined->name, .extent = high.extent * pitch, .size = high.size * pitch, .pitch = pitch};
  if (outer != 0) group.erase(group.begin() + static_cast<std::ptrdiff_t>(outer));
}

/// Joins the leading index with the first tap that moves by one element. The pitch makes every window start aligned.
void join_with_tap(TileForm& form, Group& group, const std::vector<Window>& windows) {
  const bool has_channel = !is_member(windows, group[0].name);
  for (std::size_t at = has_channel ? 1 : 0; at < (has_channel ? group.size() : 1); ++at) {
    const auto window =
        std::ranges::find_if(windows, [&](const Window& each) { return each.find(group[at].name) != nullptr; });
    if (window == windows.end() || std::abs(window->find(group[at].name)->step) != 1) continue;
    std::int64_t stride = 0;
    bool runs_forward = true;
    for (const Window::Member& member : window->members) {
      if (member.index.name == group[at].name) continue;
      stride = std::gcd(stride, member.step);
      runs_forward &= member.step > 0;
    }
    const std::int64_t aligned = bulk_alignment / bytes_of(form.type);
    const std::int64_t pitch = round_up(has_channel ? group[0].size : 1, aligned / std::gcd(aligned, stride));
    if (!runs_forward || size_of(group) > (1 << 24)) continue;
    join(form, group, at, pitch, window->find(group[at].name)->step < 0);
    return;
  }
}

/// Whether some operand is read where it lies along an index of the depth that is in no window.
bool lies_along_free_term(const TileForm& form, const std::vector<Window>& windows, const Facts& facts) {
  return std::ranges::any_of(form.operands, [&](const Operand& operand) {
    const Expr element = stored_element(operand);
    const std::string inner = element ? contiguous_index(element, form, facts) : "";
    return mentions(variable(inner), form.depth) && !is_member(windows, inner);
  });
}

bool sums_positions(const std::vector<Window>& windows) {
  double ratio = 1;
  for (const Window& window : windows) {
    for (const Window::Member& member : window.members) {
      const auto size = static_cast<double>(member.index.size);
      ratio *= member.is_depth ? size : 1 / size;
    }
  }
  return ratio > 1;
}

/// The bulk engine clips a subscript, and not one index in it, so boxes should divide the positions evenly.
void spread_depth(TileForm& form, const std::vector<Window>& windows) {
  form.spreads_depth = true;
  for (FormIndex& index : form.depth) {
    if (!is_member(windows, index.name)) continue;
    index.multiple = std::gcd(index.size, largest_box);
    if (index.multiple > 1) form.premises.push_back(equal(binary(Op::floor_mod, index.extent, index.multiple), 0));
  }
  for (Group& side : form.sides) {
    lead_with_free_index(side, windows);
    if (is_member(windows, side[0].name) || side[0].size * bytes_of(form.type) < shortest_run_bytes)
      join_with_tap(form, side, windows);
  }
}

}  // namespace

const Window::Member* Window::find(const std::string& index) const {
  const auto found = std::ranges::find_if(members, [&](const Member& member) { return member.index.name == index; });
  return found == members.end() ? nullptr : &*found;
}

double Window::span() const {
  double span = 1;
  for (const Member& member : members)
    span += std::abs(static_cast<double>(member.step)) * static_cast<double>(member.index.size - 1);
  return span;
}

double Window::points() const {
  double points = 1;
  for (const Member& member : members) points *= static_cast<double>(member.index.size);
  return points;
}

std::vector<Window> windows_of(const TileForm& form, const Operand& operand) {
  std::vector<Window> windows;
  visit(operand.factor, [&](const Expr& node) {
    if (node->op != Op::load) return;
    for (const Expr& subscript : node->args) add_windows(subscript, form.sides.at(operand.side), form.depth, windows);
  });
  return windows;
}

bool arrange_windows(TileForm& form, const Facts& facts) {
  if (has_scale(form) || form.rounds) return true;
  std::vector<Window> windows;
  for (const Operand& operand : form.operands)
    std::ranges::copy(windows_of(form, operand), std::back_inserter(windows));
  if (windows.empty()) return true;
  form.has_windows = true;
  const auto overlaps = [](const Window& window) { return window.span() < window.points(); };
  const bool slides = std::ranges::any_of(windows, overlaps);
  // Those of a transposed convolution's weights only deal the taps out.
  const auto only_deals = [&](const Window& window) { return slides && !overlaps(window); };
  const auto first_sliding = std::ranges::stable_partition(windows, std::not_fn(only_deals)).begin();
  const bool has_positions = sums_positions({windows.begin(), first_sliding});
  const bool is_in_place = lies_along_free_term(form, windows, facts);
  const int bytes = bytes_of(form.type);
  if (has_positions && !is_in_place) {
    Group depth = form.depth;
    lead_with_free_index(depth, windows);
    const bool has_lead = !is_member(windows, depth[0].name) && depth[0].size >= fewest_terms;
    if ((bytes == 2 && facts.target->matrix_load) || !has_lead) {
      if (pool_of(form) > 1) return false;
      spread_depth(form, windows);
      return true;
    }
  }
  if (slides || has_positions) lead_with_free_index(form.depth, windows);
  const bool is_free = !is_member(windows, form.depth[0].name);
  const std::int64_t run = form.depth[0].size * bytes;
  if (is_free && run >= (is_in_place ? shortest_run_bytes : shortest_run_bytes + 1)) return true;
  if (slides) join_with_tap(form, form.depth, windows);
  // Patches that do not overlap are as large as the array, so they can be copied whole.
  while (!slides && form.depth.size() > 1) join(form, form.depth, 1, form.depth[0].size, false);
  return true;
}

}  // namespace warploom
