#pragma once

#include <functional>
#include <map>
#include <set>

#include "ir/kernel.h"

namespace warploom {

/// Conditions that hold at some point of a program, whatever is in memory. None is always a safe choice.
using Premises = std::vector<Expr>;

/// That no size is negative.
Premises premises_of(const Kernel& kernel);
/// What the loop's bounds and step say of its index.
std::vector<Expr> range_conditions(const For& loop);
/// The premises of one of the blocks of `stmt`, given those of `stmt`.
Premises premises_inside(const Stmt& stmt, const Block& inner, Premises outer);

/// One load or store in the text of a program.
struct Access {
  Expr element;  ///< A load.
  bool writes = false;
  std::optional<Op> combine;
  std::vector<Expr> subscripts;  ///< Those of `element`, with an unknown for each value that may change in memory.
  std::vector<Expr> when;        ///< The ranges and conditions under which it happens.
  SourceSpan span;
};

/// What a statement does to buffers that are declared outside it. Reports of faults are left out.
struct AccessSet {
  std::map<std::string, std::vector<Access>> by_buffer;  ///< In the order of the text, without repeats.
  std::set<std::string> locals;                          ///< The indices, lets and unknowns that it defines.
};

/// `also_written` names buffers that may change between two runs of the statement.
AccessSet accesses_of(const Stmt& stmt, const std::set<std::string>& also_written = {});

/// The name that the user wrote. Analysis keeps indices and lets apart by a suffix, such as `i#3`, while it works.
std::string plain_name(const std::string& name);
/// `x[i - 1]`, in the user's names.
std::string describe(const Expr& element);
/// `the write to x[i] at a.loom:3:5`
std::string describe(const Access& access);

bool has_load(const Expr& expr);

}  // namespace warploom
