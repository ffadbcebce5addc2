#pragma once

#include <array>
#include <variant>

#include "ir/error.h"
#include "ir/expr.h"
#include "ir/layout.h"

namespace warploom {

// A name is an identity: within a scope no two variables, axes or buffers share one. Sibling scopes may.

enum class Space : std::uint8_t {
  global,     ///< An argument, or workspace when declared by the host. Workspace starts undefined.
  shared,     ///< One per block.
  registers,  ///< One per thread, or spread over the block by a layout. Loops declares every temporary here.
  counters,   ///< `i32`s in global memory that are zero before and after every launch.
  faults,     ///< One `i32` that the host can read: 0, or 1 + an index into `Kernel::faults`.
};

struct Buffer {
  std::string name;
  Type type = Type::f32;
  std::vector<Expr> shape;
  Space space = Space::global;
  std::vector<Expr> strides;  ///< In elements. Empty means dense and row-major, or for an argument not yet known.
  int alignment = 0;          ///< Bytes that divide the address and every stride but a unit one; 0 if not known.
  std::int64_t offset = -1;   ///< Bytes into the block's shared memory, once allocated.
  Layout layout;              ///< Tiles only.
};

/// `x[m0 + m, k0 + k] where k0 + k < K`: part of a buffer, as a function of tile axes.
/// Where the clip fails, memory is not touched: a read gives zero and a write is skipped.
struct View {
  Expr element;  ///< A load.
  Expr where;    ///< The clip; absent when all is valid.
};

struct Stmt;
using Block = std::vector<Stmt>;

// ---- Every stage ----

/// `decl t: f32[N] shared`. The buffer starts undefined and lives to the end of the enclosing block.
struct Decl {
  Buffer buffer;
};

/// `let name = value`
struct Let {
  std::string name;
  Expr value;
};

/// `y[i] = value`, or with `combine` (`add`, `mul`, `min`, `max`; wide types only) `y[i] += value`.
struct Store {
  Expr target;  ///< A load, of the same type as `value`.
  Expr value;
  std::optional<Op> combine;
};

struct If {
  Expr condition;
  Block then;
  Block otherwise;
};

/// What analysis proved about a loop's iterations.
enum class LoopKind : std::uint8_t { unknown, map, reduction, sequential };

/// Who shares a loop's iterations out. On a CPU, `grid_x` is the threads and `lane` the SIMD lanes.
enum class Level : std::uint8_t { none, grid_x, grid_y, grid_z, block_x, block_y, block_z, warp, lane };

/// `for i in begin..end step s @block.x(128) unrolled { }`. `end` is excluded; a negative step counts down.
/// The bounds are evaluated once and have the type of `index`.
struct For {
  Expr index;  ///< A variable.
  Expr begin;
  Expr end;
  Expr step;
  Block body;
  LoopKind kind = LoopKind::unknown;
  Level level = Level::none;
  int width = 0;  ///< The size stated for a level, or 0.
  bool unrolled = false;
  std::string reason;  ///< Why it is of its kind and at its level, for `explain`. Not part of the text.
};

/// `check M <= N "message"`: on the host, ends the call with `message` unless the condition holds.
struct Check {
  Expr condition;
  std::string message;
};

/// `note "text"`: a comment in the generated source.
struct Note {
  std::string text;
};

// ---- Tiles and Threads ----

/// A tile axis: an `i32` variable that tile statements run over.
struct Axis {
  std::string name;
  std::int64_t extent = 1;
};

/// One kernel and its launch; statements outside any launch run on the host. Its arguments are the variables and
/// buffers that its body uses from outside. An empty grid runs nothing.
struct Launch {
  std::string name;
  std::array<Expr, 3> grid = {1, 1, 1};
  std::array<int, 3> block = {1, 1, 1};
  Block body;
  int cluster = 1;                ///< Blocks per cluster, along x.
  std::int64_t shared_bytes = 0;  ///< Once allocated.
  int resident = 0;               ///< Blocks that must fit one multiprocessor together, or 0 for any number.
  bool dependent = false;         ///< May start before the kernel ahead ends, and calls `wait_for_previous_kernel`.
  std::vector<Axis> axes;         ///< Tiles only.
  int teams = 1;  ///< Tiles only: so many groups of `block` threads take the block's iterations in turn.
};

/// A device primitive that is called for its effect.
struct Call {
  Expr call;
};

/// On the host, describes a global buffer to the bulk copy engine, as a variable of type `tensor_map`.
struct TensorMap {
  struct Dimension {
    Expr extent;
    Expr stride;  ///< In elements; 1 for the first dimension.
    std::int64_t box = 1;
    std::int64_t step = 1;  ///< The box takes every `step`th element of the `box * step` that it spans.
  };
  std::string name;
  Expr base;                          ///< An address. Each row's elements before the first aligned one are left out.
  std::vector<Dimension> dimensions;  ///< Innermost first.
  int swizzle_bytes = 0;              ///< 0, 32, 64 or 128.
  bool rounds_to_tf32 = false;
};

// ---- Tiles ----

/// `realigned` is asynchronous too, for rows that start anywhere. It needs a producer. So does `bulk_add`, which
/// adds a shared tile to global memory.
enum class Engine : std::uint8_t { registers, async, bulk, realigned, bulk_add };

/// `copy xs[m, k] <- x[m0 + m, k0 + k] bulk depth 4`. Fragment loads and stores are copies too.
struct Copy {
  View target;
  View source;
  Engine engine = Engine::registers;
  int depth = 1;       ///< The shared tile is a ring of so many slots.
  bool ahead = false;  ///< The copy runs ahead of its readers, as far as `depth` allows.
  int multicast = 1;   ///< So many blocks of the cluster want this same tile, and each fetches a share for all.
  Expr barrier;        ///< Where it completes, once pipelined. A producer's load that has none only prefetches.
  bool once = false;   ///< A hint for the bulk engine: the source is not wanted again, so it leaves the cache first.
  int prefetch = 0;    ///< Another: so many first trips' tiles are asked into the cache while the kernel before ends.
};

/// `map out[m, n] = value`. With `combine` it is `reduce top[m] max= value`: axes missing on the left are folded.
struct Map {
  View target;
  Expr value;
  std::optional<Op> combine;
};

/// `mma acc[m, n] += xs[m, k] * ws[n, k] atom NAME warps 8 x 1`
struct Mma {
  Expr accumulator;  ///< Loads, all three.
  Expr a;
  Expr b;
  std::string atom;
  std::array<int, 2> warps = {1, 1};  ///< Along the rows of `a`, and along the columns of `b`.
  Expr accumulate;                    ///< If present and false, the product replaces the accumulator.
};

/// `arrival &counters[t] of count { }`: publishes the block's writes; the last of `count` blocks runs the body.
struct Arrival {
  Expr counter;  ///< An address in `Space::counters`.
  Expr count;
  Block body;
};

/// `role 128..384 registers 232 { }`: only these threads run the body, and its tiles belong to them.
struct Role {
  int begin = 0;
  int end = 0;
  int registers = 0;  ///< Each thread's share of the register file, or 0 to leave it alone.
  Block body;
};

struct Stmt {
  std::variant<Decl, Let, Store, If, For, Check, Note, Launch, Call, TensorMap, Copy, Map, Mma, Arrival, Role> node;
  SourceSpan span;
};

/// Calls whichever of `cases` accepts the statement's kind.
template <class Statement, class... Cases>
decltype(auto) match(Statement& stmt, Cases... cases) {
  struct Overloads : Cases... {
    using Cases::operator()...;
  };
  return std::visit(Overloads{cases...}, stmt.node);
}

/// The statement's node if it is a `Node`, else null.
template <class Node, class Statement>
auto* as(Statement& stmt) {
  return std::get_if<Node>(&stmt.node);
}

inline void append(Block& block, Block more) {
  block.insert(block.end(), std::make_move_iterator(more.begin()), std::make_move_iterator(more.end()));
}

}  // namespace warploom
