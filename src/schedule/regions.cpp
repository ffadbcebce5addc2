#include "schedule/regions.h"

#include <algorithm>

#include "analysis/graph/lone_product.h"
#include "analysis/loop_forms.h"
#include "common/facts.h"
#include "ir/exits.h"
#include "schedule/nest/costs.h"
#include "schedule/nest/reductions.h"
#include "schedule/plan/lone.h"
#include "schedule/settings.h"

namespace warploom {
namespace {

/// Whether the host can compute it: integer arithmetic on sizes and indices.
bool is_for_host(const Expr& expr) {
  return !contains(
      expr, [](const Expr& node) { return node->op == Op::load || node->op == Op::call || is_float(node->type); });
}

/// Makes the block conditional while leaving its loops outermost, where they can still be shared out.
Block under_condition(const Block& block, const Expr& condition) {
  Block result;
  for (Stmt stmt : block) {
    auto* loop = as<For>(stmt);
    if (auto* let = as<Let>(stmt); let != nullptr && !is_for_host(let->value)) {
      let->value = select(condition, let->value, constant(let->value->type, 0));
    } else if (loop != nullptr && is_for_host(loop->begin) && is_for_host(loop->end)) {
      const bool nests = has_loop(loop->body);
      loop->body = nests ? under_condition(loop->body, condition) : guarded(condition, loop->body);
    } else if (as<Decl>(stmt) == nullptr && as<Let>(stmt) == nullptr && as<Check>(stmt) == nullptr) {
      stmt = {If{condition, {stmt}, {}}, stmt.span};
    }
    result.push_back(std::move(stmt));
  }
  return result;
}

class Cutter {
 public:
  Cutter(const Kernel& kernel, Facts facts, Integers values, const Settings& settings, Names& names,
         Partition& partition)
      : kernel_(kernel),
        facts_(std::move(facts)),
        values_(std::move(values)),
        settings_(settings),
        names_(names),
        partition_(partition),
        options_(sharing_options(settings)) {}

  Block cut(const Block& block) {
    Block host;
    bool open = false;  // Whether the last launch may take more statements.
    const Block plain = without_device_values(block);
    const auto outer = std::pair(facts_, values_);
    for (const Stmt& stmt : plain) learn_from(stmt, facts_, values_);
    for (const Stmt& stmt : partition_block(plain, facts_, values_, settings_, kernel_.name, names_, partition_)) {
      learn_from(stmt, facts_, values_);
      if (is_tiled_in_rounds(stmt)) {
        host.push_back({Launch{.name = names_.fresh(kernel_.name), .body = {stmt}}, stmt.span});
        open = false;
        continue;
      }
      if (auto kept = for_host(stmt)) {
        // A declaration may move above an open launch, so that it does not end it.
        const bool passes = open && as<Decl>(*kept) != nullptr;
        host.insert(host.end() - (passes ? 1 : 0), std::move(*kept));
        open = passes;
        continue;
      }
      const auto* loop = as<For>(stmt);
      const bool parallel = has_parallel_loop(stmt);
      const bool alone = parallel && (loop == nullptr || loop->kind != LoopKind::reduction || has_binding(stmt));
      const bool taken = open && parallel && has_parallel_loop(host.back());
      if (!open || alone || taken) host.push_back({Launch{.name = names_.fresh(kernel_.name)}, stmt.span});
      as<Launch>(host.back())->body.push_back(stmt);
      if (parallel) host.back().span = stmt.span;
      open = !alone;
    }
    std::tie(facts_, values_) = outer;
    return share_values(std::move(host));
  }

 private:
  /// Each tile then runs the loop over rounds, which would else be the host's.
  [[nodiscard]] bool is_tiled_in_rounds(const Stmt& stmt) const {
    return is_gpu(*facts_.target) && loop_over_rounds(stmt) != nullptr &&
           plan_lone_product(stmt, facts_, values_, settings_);
  }

  /// Leaves the host nothing that it cannot compute. A condition on data becomes a flag that each nest tests.
  Block without_device_values(Block block) {
    Block result;
    for (std::size_t position = 0; position < block.size(); ++position) {
      const Stmt stmt = block[position];
      const auto* let = as<Let>(stmt);
      const auto* branch = as<If>(stmt);
      if (let != nullptr && !is_for_host(let->value) && !reads_memory(let->value)) {
        block = substitute(block, {{let->name, let->value}});
      } else if (branch != nullptr && !is_for_host(branch->condition) && has_parallel_loop(stmt)) {
        const Expr flag = load(names_.fresh("taken"), Type::boolean);
        result.push_back({Decl{{.name = flag->name, .type = Type::boolean}}, stmt.span});
        result.push_back({Store{flag, branch->condition, {}}, stmt.span});
        for (const auto& [arm, condition] :
             {std::pair(&branch->then, flag), std::pair(&branch->otherwise, unary(Op::logical_not, flag))}) {
          append(result, under_condition(without_device_values(with_fresh_names(*arm, names_)), condition));
        }
      } else if (let != nullptr && !is_for_host(let->value)) {
        // Later bounds and conditions that use it must see that it is data.
        const Expr element = load(let->name, let->value->type);
        result.push_back({Decl{{.name = let->name, .type = element->type, .space = Space::registers}}, stmt.span});
        result.push_back({Store{element, let->value, {}}, stmt.span});
        block = substitute(block, {{let->name, element}});
      } else {
        result.push_back(stmt);
      }
    }
    return result;
  }

  /// The statement as the host runs it, unless it is the device's.
  std::optional<Stmt> for_host(Stmt stmt) {
    if (auto* loop = as<For>(stmt)) {
      Block* const body = body_for_host(*loop);
      const bool waits = body != &loop->body;
      const std::optional<std::string> reason = body != nullptr ? reason_for_host(*loop) : std::nullopt;
      if (!reason) return std::nullopt;
      loop->reason = waits ? "data ends it, so the host waits for each iteration; times are for one" : *reason;
      facts_.ranges[loop->index->name] = range_of(*loop, facts_.ranges);
      *body = cut(*body);
      facts_.ranges.erase(loop->index->name);
    } else if (auto* branch = as<If>(stmt)) {
      if (!is_for_host(branch->condition) || !(has_parallel_loop(stmt) || needs_host({stmt}))) return std::nullopt;
      branch->then = cut(branch->then);
      branch->otherwise = cut(branch->otherwise);
    } else if (as<Store>(stmt) != nullptr) {
      return std::nullopt;
    }
    return stmt;
  }

  static bool needs_host(const Block& block) {
    return any_statement(block, [](const Stmt& stmt) { return as<Check>(stmt) != nullptr; });
  }

  /// Absent if the loop is the device's.
  std::optional<std::string> reason_for_host(const For& loop) const {
    if (needs_host(loop.body)) return "it holds a check, which the host makes";
    if (loop.level != Level::none) return std::nullopt;
    const bool holds_parallel_work = std::ranges::any_of(loop.body, has_parallel_loop);
    if (!is_gpu(*facts_.target)) {
      // So little work needs neither threads nor packing, and takes less time than the host's call.
      constexpr double work_of_a_call = 4096;
      const bool is_slight = settings_.empty() && work_in(loop.body, values_) <= work_of_a_call;
      return !is_parallel(loop) && holds_parallel_work && !is_slight ? std::optional(loop.reason) : std::nullopt;
    }
    if (has_binding({loop})) {
      if (!is_parallel(loop)) return loop.reason;
      const bool takes_grid =
          loop.kind == LoopKind::map && !any_loop(loop.body, [](const For& inner) { return is_grid(inner.level); });
      if (takes_grid) return std::nullopt;
      return "it is outside the bound loops";
    }
    // Launches cost more than they gain where one block gets through an iteration as fast.
    if (!holds_parallel_work || work_in(loop.body, values_) <= work_of_a_launch) return std::nullopt;
    return obstacle_to_sharing(loop, options_);
  }

  /// A scalar that one launch uses moves into it. Every other temporary becomes workspace.
  static Block share_values(Block host) {
    for (std::size_t position = 0; position < host.size(); ++position) {
      auto* decl = as<Decl>(host[position]);
      if (decl == nullptr || (decl->buffer.space != Space::registers && decl->buffer.space != Space::global)) continue;
      const auto user = [&](const Stmt& stmt) { return mentions(Block{stmt}, decl->buffer.name); };
      const bool may_move = register_count(decl->buffer) && std::ranges::count_if(host, user) == 1;
      auto* launch = may_move ? as<Launch>(*std::ranges::find_if(host, user)) : nullptr;
      if (launch == nullptr || !has_scalar_statements(*launch)) {
        decl->buffer.space = Space::global;
        continue;
      }
      decl->buffer.space = Space::registers;
      launch->body.insert(launch->body.begin(), host[position]);
      host.erase(host.begin() + static_cast<std::ptrdiff_t>(position--));
    }
    return host;
  }

  static bool has_scalar_statements(const Launch& launch) {
    const auto* loop = as<For>(launch.body.back());
    if (has_binding(launch.body.back())) return false;
    return launch.body.size() > 1 || loop == nullptr || !is_parallel(*loop);
  }

  const Kernel& kernel_;
  Facts facts_;
  Integers values_;
  const Settings& settings_;
  Names& names_;
  Partition& partition_;
  NestSchedule options_;
};

}  // namespace

bool has_parallel_loop(const Stmt& stmt) {
  return any_loop({stmt}, [](const For& loop) { return is_parallel(loop) || loop.level != Level::none; });
}

Block* body_for_host(For& loop) {
  Block& body = loop.body;
  const If* test = exit_test_of(loop);
  const auto is_declaration = [](const Stmt& stmt) { return as<Decl>(stmt) != nullptr; };
  const bool waits = test != nullptr && test == as<If>(body.back()) && test->condition->op == Op::load &&
                     test->condition->args.empty() && std::all_of(body.begin(), body.end() - 1, is_declaration);
  if (!is_for_host(loop.begin) || !is_for_host(waits ? counted_end(loop) : loop.end) || !is_for_host(loop.step))
    return nullptr;
  if (!waits) return &body;
  Block& rest = as<If>(body.back())->then;
  rest.insert(rest.begin(), body.begin(), body.end() - 1);
  body.erase(body.begin(), body.end() - 1);
  return &as<If>(body.back())->then;
}

Block cut_regions(const Kernel& kernel, const Facts& facts, const Integers& values, const Settings& settings,
                  Names& names, Partition& partition) {
  return Cutter(kernel, facts, values, settings, names, partition).cut(kernel.body);
}

void assume_of_sizes(const Expr& condition, Facts& facts) {
  assume(condition, facts.ranges);
  for (auto& [name, range] : facts.ranges) {
    if (range.low == range.high && range.low > 0) range.multiple = range.low;
  }
}

void learn_from(const Stmt& stmt, Facts& facts, Integers& values) {
  if (const auto* decl = as<Decl>(stmt); decl != nullptr && decl->buffer.space != Space::faults) {
    Buffer& buffer = facts.buffers[decl->buffer.name] = decl->buffer;
    buffer.alignment = alignment_of(buffer, facts.ranges);
    buffer.strides = strides_of(buffer);
  } else if (const auto* let = as<Let>(stmt)) {
    facts.ranges[let->name] = range_of(let->value, facts.ranges);
    if (const auto value = evaluate(let->value, values)) values[let->name] = *value;
  }
}

}  // namespace warploom
