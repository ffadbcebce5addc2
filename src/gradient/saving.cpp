#include "gradient/saving.h"

#include <algorithm>

#include "gradient/partials.h"
#include "gradient/prune.h"
#include "ir/evaluate.h"

namespace warploom::gradient {
namespace {

// Differentiation runs once for all sizes, so it compares arrays with each size at one of these values.
constexpr std::int64_t usual_size = 128;
constexpr std::int64_t large_size = 1 << 16;
/// A saved array may have so many times the elements of the largest parameter.
constexpr double most_growth = 2;

double elements_in(const Buffer& array, const Integers& sizes) {
  double elements = 1;
  for (const Expr& extent : array.shape) elements *= static_cast<double>(evaluate(extent, sizes).value_or(large_size));
  return elements;
}

double size_at(const Buffer& array, const std::vector<Buffer>& others, const Integers& sizes) {
  double largest = 1;
  for (const Buffer& other : others) largest = std::max(largest, elements_in(other, sizes));
  return elements_in(array, sizes) / largest;
}

Integers usual_sizes(const Symbols& symbols) {
  Integers sizes;
  for (const std::string& name : symbols.uniform) sizes[name] = usual_size;
  return sizes;
}

/// Moves to the forward pass the elementwise definitions that read only what that has computed, such as a log-sum-exp.
void move_forward(Reversed& whole, const NameSet& late) {
  NameSet unknown = late;
  NameSet written;
  for (const Step& step : whole.backward) {
    for (const std::string& array : writes_of(step)) {
      if (!written.insert(array).second || step.kind != Step::Kind::define) unknown.insert(array);
    }
  }
  for (const std::string& array : writes_of(whole.forward)) {
    if (written.contains(array)) unknown.insert(array);
  }
  std::erase_if(whole.backward, [&](const Step& step) {
    const bool moves = !step.combine && !meet(writes_of(step), unknown) && !meet(reads_of(step), unknown);
    if (moves) whole.forward.push_back(step);
    if (!moves) unknown.merge(writes_of(step));
    return moves;
  });
}

/// The arrays in the parts of steps that pass the test, and those that these are computed from.
NameSet arrays_reaching(const Steps& steps, const std::function<bool(const Step&, const Expr&)>& test) {
  NameSet found;
  std::vector<const Step*> statements;
  visit_statements(steps, [&](const Step& step) { statements.push_back(&step); });
  for (auto step = statements.rbegin(); step != statements.rend(); ++step) {
    visit_reads(**step, [&](const Expr& part) {
      if (test(**step, part)) found.merge(reads_of({.value = part}));
    });
    if (meet(writes_of(**step), found)) found.merge(reads_of(**step));
  }
  return found;
}

class Saver {
 public:
  Saver(Reversed whole, const Ends& ends, const NameSet& results, const std::vector<Buffer>& parameters,
        const Symbols& symbols)
      : whole_(std::move(whole)), results_(results), symbols_(symbols), parameters_(parameters) {
    NameSet late;
    for (const auto& [array, seed] : ends.seeds) late.insert(seed);
    for (const auto& [parameter, result] : ends.gradients) wanted_.insert(result);
    late.insert(wanted_.begin(), wanted_.end());
    move_forward(whole_, late);
    for (const auto& [parameter, result] : ends.gradients)
      is_narrow_ = is_narrow_ && bytes_of(symbols.arrays.at(parameter).type) <= 2;
    barred_ = writes_of(whole_.backward);
    scores_ = arrays_reaching(whole_.forward, [](const Step& step, const Expr& part) {
      return part->op == Op::exp || part->op == Op::exp2 || step.combine == Op::max || step.combine == Op::min;
    });
    // The terms that tie with an extreme are found by equality, so both must come from the same run. The owners of
    // segments cost less to find again than to pass.
    for (const Step& step : whole_.forward) {
      for (const Guard& guard : step.guards) barred_.insert(guard.owner);
      if (step.combine != Op::max && step.combine != Op::min) continue;
      const auto tests_it = [&](const Expr& part) {
        if (part->op == Op::equal && is_float(part->args[0]->type) && mentions(part, step.target->name))
          barred_.insert(step.target->name);
      };
      for (const Step& other : whole_.backward) visit_reads(other, tests_it);
    }
  }

  Split run() {
    while (true) {
      const NameSet saved = chosen();
      Steps backward = without_writes(whole_.forward, saved);
      const std::size_t barred = barred_.size();
      bar_early_reads(saved);
      if (barred_.size() > barred) continue;
      backward.insert(backward.end(), whole_.backward.begin(), whole_.backward.end());
      backward = live_steps(std::move(backward), wanted_);
      return {whole_.forward, backward, types_of(saved, backward)};
    }
  }

 private:
  /// Whether the step applies one matrix of weights to many rows. Unlike scores, such a product grows only as fast as
  /// the input does.
  [[nodiscard]] bool is_hidden_layer(const Step& step) const {
    if (!is_matrix_product(step) || scores_.contains(step.target->name)) return false;
    const std::vector<Index> kept = indices_in(step.target, step.indices);
    const std::vector<Expr> extents = extents_of(kept);
    const std::vector<Expr> factors = factors_of(step.value).factors;
    return elements_in({.shape = extents_of(indices_not_in(step.target, step.indices))}, usual_sizes(symbols_)) >=
               usual_size &&
           std::ranges::all_of(kept, [&](const Index& index) {
             const auto moves = [&](const Expr& factor) { return mentions(factor, index.name); };
             return std::ranges::count(extents, index.extent) == 1 && std::ranges::count_if(factors, moves) == 1;
           });
  }

  [[nodiscard]] bool is_worth_saving(const std::string& array, const Step& writer) const {
    if (barred_.contains(array)) return false;
    if (results_.contains(array) || whole_.checkpoints.contains(array)) return true;
    // A narrow tape is that of a loop around products, which has a state only for each chunk.
    const Buffer& buffer = symbols_.arrays.at(array);
    if (whole_.tapes.contains(array) && is_narrow(buffer.type))
      return size_beside(buffer, parameters_, symbols_) <= most_growth;
    if (!stays_small(buffer, parameters_, symbols_)) return is_hidden_layer(writer);
    if (writer.kind != Step::Kind::define || writer.combine) return writer.kind != Step::Kind::update;
    // One value for each row, in place of the reductions that it is made of.
    const NameSet reads = reads_of(writer);
    const auto is_computed = [&](const std::string& name) {
      return std::ranges::count(parameters_, name, &Buffer::name) == 0;
    };
    return std::ranges::any_of(reads, is_computed) && !meet(reads, barred_) &&
           size_beside(symbols_.arrays.at(array), parameters_, symbols_) * most_growth < 1;
  }

  /// Walks the forward steps from the last, with what is still needed of them.
  NameSet chosen() {
    NameSet needed;
    for (const Step& step : whole_.backward) needed.merge(reads_of(step));
    NameSet saved;
    NameSet decided;
    early_reads_.clear();
    for (auto step = whole_.forward.rbegin(); step != whole_.forward.rend(); ++step) {
      NameSet missing;
      for (const std::string& array : writes_of(*step)) {
        const bool is_last = decided.insert(array).second;
        if (is_last && needed.contains(array) && is_worth_saving(array, *step)) saved.insert(array);
        if (needed.contains(array) && !saved.contains(array)) missing.insert(array);
      }
      for (const Step& again : live_steps({*step}, missing)) {
        for (const std::string& array : reads_of(again)) {
          if (decided.contains(array)) early_reads_.insert(array);
          needed.insert(array);
        }
      }
    }
    return saved;
  }

  /// A step that runs again must not find an array's last value in place of an earlier one.
  void bar_early_reads(const NameSet& saved) {
    std::ranges::set_intersection(saved, early_reads_, std::inserter(barred_, barred_.end()));
  }

  /// A product of `bf16` matrices is saved in that type, as eager mode does.
  [[nodiscard]] std::map<std::string, Type> types_of(const NameSet& saved, const Steps& backward) const {
    const NameSet sensitive = sensitive_arrays(backward);
    std::map<std::string, Type> types;
    for (const std::string& array : saved) {
      // No library has an array of `tf32`.
      const Type type = symbols_.arrays.at(array).type;
      types[array] = type == Type::tf32 ? Type::f32 : type;
    }
    for (const Step& step : whole_.forward) {
      if (is_narrow_ && step.kind == Step::Kind::define && saved.contains(step.target->name) &&
          !results_.contains(step.target->name) && !sensitive.contains(step.target->name) &&
          operand_type(step) == Type::bf16) {
        types[step.target->name] = Type::bf16;
      }
    }
    return types;
  }

  Reversed whole_;
  const NameSet& results_;
  const Symbols& symbols_;
  const std::vector<Buffer>& parameters_;
  NameSet wanted_;
  NameSet scores_;       ///< These reach an exponent or an extreme.
  NameSet barred_;       ///< These are never saved.
  NameSet early_reads_;  ///< Steps that run again read these before their last writes.
  bool is_narrow_ = true;
};

}  // namespace

double size_beside(const Buffer& array, const std::vector<Buffer>& others, const Symbols& symbols) {
  return size_at(array, others, usual_sizes(symbols));
}

// Tries each one or two of the array's sizes large.
bool stays_small(const Buffer& array, const std::vector<Buffer>& others, const Symbols& symbols) {
  NameSet own = symbols.uniform;
  std::erase_if(own, [&](const std::string& name) { return !mentions(bundle(array.shape), name); });
  for (const std::string& first : own) {
    for (const std::string& second : own) {
      Integers sizes = usual_sizes(symbols);
      sizes[first] = sizes[second] = large_size;
      if (size_at(array, others, sizes) > most_growth) return false;
    }
  }
  return size_beside(array, others, symbols) <= most_growth;
}

NameSet sensitive_arrays(const Steps& steps) {
  return arrays_reaching(steps, [](const Step& /*step*/, const Expr& part) {
    const bool is_flat = !part->args.empty() && part->op != Op::load && !has_slope(part);
    return is_flat || part->op == Op::exp || part->op == Op::exp2;
  });
}

Split split(Reversed whole, const Ends& ends, const NameSet& results, const std::vector<Buffer>& parameters,
            const Symbols& symbols) {
  return Saver(std::move(whole), ends, results, parameters, symbols).run();
}

}  // namespace warploom::gradient
