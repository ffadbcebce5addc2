#pragma once

#include "schedule/builder/product_step.h"
#include "schedule/plan/masks.h"
#include "schedule/plan/plan.h"

namespace warploom {

/// A loop that is being written.
struct OpenLoop {
  std::size_t axis = 0;
  Block* before = nullptr;
  Held tiles;  ///< The inputs that are staged in each step.
  Block fills;
};

/// Where a block is among the rounds.
struct RoundCursor {
  Expr rounds;
  Expr are_apart;  ///< Each range starts after the one before has ended.
  Expr tiles;      ///< Along the rows, if they are apart.
  Expr round;
  Expr tiles_before;  ///< Those of the rounds before that one.
  Expr first;         ///< Of the rounds that the tile at hand must try.
  Expr end;
};

/// A plan while it is being written as tile statements.
struct PlanBuilder : LaunchBuilder {
  const LaunchPlan* plan = nullptr;
  std::vector<Expr> tile_axes;         ///< By axis; absent for one that is not tiled.
  Held held;                           ///< The tile that holds each value, weight and state now.
  Held masked;                         ///< The shared tiles that this step has zeroed, each with its mask.
  Held uniforms;                       ///< The lets that hold bounds from data.
  Extremes data_bounds;                ///< And those that hold the extremes of data in the tile.
  std::map<std::string, Expr> tables;  ///< Where a launch ahead has put those.
  Block shared;                        ///< The declarations of shared tiles.
  Block operands;                      ///< And of operands in registers, which a product may still read after its loop.
  std::vector<Expr> staged;            ///< By staged operand: an element of its shared tile.
  std::vector<View> sources;           ///< And where it is read from, after any repacking.
  std::vector<TileForm> outputs;       ///< By group: its form, with the results that this launch stores.
  Held early;                          ///< The loads of those results that went ahead of the main loop.
  Expr in_round;  ///< That a row or column of the tile is stored in this round; absent without rounds.
  RoundCursor cursor;
  std::vector<Expr> shared_operands;  ///< The shared tiles that a shared sum has last multiplied.
  std::vector<Expr> inputs;           ///< By staged input: where it is read from, after any repacking.
  std::vector<OpenLoop> open_loops;
  Expr prepared;  ///< The tile of the operand that was last worked out ahead.
  Expr leak;      ///< If the plan may leak: a scalar that is NaN if this thread has met one.
};

/// Where the parts of a step go. They are all one block unless a loop runs its last products a step late.
struct Sections {
  Block* ahead = nullptr;      ///< Before the loop.
  Block* behind = nullptr;     ///< After it.
  Block* compute = nullptr;    ///< Work that touches nothing that a late product uses.
  Block* hand_over = nullptr;  ///< What writes a late product's operand and sums.
  Block* multiply = nullptr;
};

/// The tile that an expression is evaluated over, or a chunk of its columns.
struct TileSite {
  std::size_t rows = no_axis;
  std::size_t columns = no_axis;
  Expr chunk_axis;
  Expr column;                       ///< Within the tile, in terms of `chunk_axis`.
  const TileForm* stored = nullptr;  ///< If the expression is a result of this form, and needed only at its points.
};
inline TileSite site_of(const Task& task) { return {task.rows, task.columns}; }

/// Does something for each chunk of `columns` of the site's tile.
Block for_each_chunk(PlanBuilder& builder, TileSite site, int columns, int chunk,
                     const std::function<Block(const TileSite&)>& body);
Expr in_chunk(const PlanBuilder& builder, const Expr& expr, const TileSite& site);

// shares.cpp

/// How one block's part of a tile's outermost loop meets those of the other blocks.
struct Share {
  Expr first_step;  ///< Absent if all parts are equal.
  Expr end_step;
  Expr count = 1;   ///< Of the tile's shares.
  Expr part = 0;    ///< This one's number among them.
  Expr first_slot;  ///< In workspace, where they lie one after another.
  Expr slots;
  Expr counter;
  Expr counters;
  Expr exists;  ///< Absent if every item has steps.
};

/// A block's place among those that add to the same shared sums, each after the one before.
struct Turn {
  Expr own;   ///< The address of its flag, which says how many steps it has passed. Absent if it takes no turns.
  Expr back;  ///< How many flags before that lies the one of the block that it waits for.
  Expr has_previous;
  Expr has_next;
};

/// One of the items that blocks take.
struct GridItem {
  Expr count;
  Share share;
  Counts steps;  ///< Of the shared loop, if its steps are dealt out.
  Turn turn;
};

/// Items number the tiles, once for each equal share of the steps. Returns item `id`'s tile.
Expr split_steps(PlanBuilder& builder, Block& block, const Expr& id, const Expr& tiles, GridItem& item);
/// Whole waves take a tile an item. The steps of the last wave's tiles are dealt evenly to all blocks, in two more
/// waves of items, since a block's run of steps may cross into a second tile. Returns item `id`'s tile.
Expr stream_steps(PlanBuilder& builder, Block& block, const Expr& id, const Expr& tiles, GridItem& item);
/// Narrows the loop to the share's steps.
void take_share(PlanBuilder& builder, Block& block, const Share& share, For& loop);
/// Declares workspace for all shares of a value, and returns share `part` of this tile. A warp's instruction moves
/// neighbouring bytes of it.
View declare_shares(PlanBuilder& builder, std::size_t value, const Share& share, const Expr& part);

// listed_steps.cpp

/// Narrows the loop to those of its `steps` that the step's stored mask leaves, and returns an iteration's step.
Expr take_listed_steps(PlanBuilder& builder, Block& block, const PlanStep& step, const Expr& steps, For& loop);

// turns.cpp

/// Numbers the items so that each follows the one that it waits for by a few tickets. Returns item `id`'s number among
/// `batches` times `rows` tiles.
Expr take_turns(PlanBuilder& builder, Block& block, const Expr& id, const Expr& rows, const Expr& batches,
                GridItem& item);
/// Has `adds` wait until the block before has passed step `position`.
Block in_turn(const Turn& turn, const Expr& position, Block adds);
/// Lets later blocks skip this one. A short block need thus not wait for a long one before it.
Block end_turn(const Turn& turn);

// elementwise.cpp

/// Places an axis in the builder's frame.
void place_axis(PlanBuilder& builder, std::size_t axis, const std::vector<Expr>& origins, bool may_overrun = false,
                int spacing = 1);
Extremes extremes_of(const PlanBuilder& builder);
/// The condition, with its bounds from data read once, into lets at the end of `block`.
Expr with_uniform_lets(PlanBuilder& builder, const Expr& condition, Block& block);
/// Declares a register tile, with its axes in the order that the atoms' sums have.
Expr declare_registers(PlanBuilder& builder, Block& block, const std::string& stem, Type type, const TileSite& site);
/// An expression of the dimensions as one of the site's axes, given that its loads need no guard.
Expr at_site(const PlanBuilder& builder, const Expr& expr, const TileSite& site, const Held& more = {});
/// `term` where the axis has not ended, and `otherwise` beyond.
Expr within_axis(const PlanBuilder& builder, std::size_t axis, const Expr& term, const Expr& otherwise);
/// Evaluates the expressions over the site, and has `use` say what becomes of their values. If they have masks on
/// indices, that is done twice: for tiles within all of those, and for tiles on an edge.
void evaluate_tiles(PlanBuilder& builder, Block& block, const std::vector<Expr>& exprs, const TileSite& site,
                    const std::function<void(Block&, const std::vector<Expr>&)>& use);
/// Reads an element that is no gather into registers, along the site's axes that move it.
Expr hold_element(PlanBuilder& builder, Block& block, const Expr& element, const TileSite& site);
/// If the condition compares a dimension with what is the same along a row: a vector that holds that.
Expr hold_place(PlanBuilder& builder, Block& block, const Expr& condition, const TileSite& site);
/// `map target = expr`, which is left out where the two are the same.
void assign_tile(PlanBuilder& builder, Block& block, const Expr& target, const Expr& expr, const TileSite& site);
/// That the mask may fail somewhere in the tile.
Expr cuts_tile(const PlanBuilder& builder, const Expr& mask);
/// The statements that zero a shared tile where its mask fails.
Block mask_shared_tile(PlanBuilder& builder, const Expr& tile, const Expr& mask);
const Expr& tile_of(const PlanBuilder& builder, const Expr& stand_in);

// inputs.cpp

/// Adds a launch for each staged input that must be repacked first.
void pack_inputs(PlanBuilder& builder);
/// If the plan stages that input, has the innermost loop do so, and returns its element in shared memory.
Expr stage_input(PlanBuilder& builder, const Expr& element, const TileSite& site);

// data_bounds.cpp

/// Reads the least and the greatest value of the condition's data in the tile, into lets at the end of `block`.
void hold_data_bounds(PlanBuilder& builder, Block& block, const Expr& condition);
/// If data along the loop's own axis bounds it: the part of that axis outside which its support fails for this tile's
/// rows. A launch ahead finds that.
std::optional<std::pair<Expr, Expr>> live_range(PlanBuilder& builder, Block& block, const PlanStep& loop);

// reductions.cpp

void start_value(PlanBuilder& builder, Block& block, const PlanStep& step);
void update_reduction(PlanBuilder& builder, Block& block, const PlanStep& step);
/// What an online sum shrinks by in this step; absent if it takes one step only.
Expr decay_for(const PlanBuilder& builder, std::size_t value);
/// The term without the masks that its weight has already.
Expr without_masks_of_weight(const PlanBuilder& builder, const TileValue& value, std::size_t axis, const Expr& term);
/// Publishes this block's totals of the loop's values. The last block to arrive merges them all, and runs `rest`.
Block merge_parts(PlanBuilder& builder, const PlanStep& loop, const Share& share, Block rest);

// products.cpp

/// Finds where each staged operand is read from, and adds a launch for each that must be repacked first.
void repack_operands(PlanBuilder& builder);
/// Declares their shared tiles.
void declare_staged(PlanBuilder& builder);
Stmt fetch_operand(PlanBuilder& builder, std::size_t staged);
/// The update, together with those in its body. Only its staged operands have tiles.
ProductStep product_step(const PlanBuilder& builder, const PlanStep& update);
/// Works out the first operand of a product, for it and for the shared sum.
void prepare_operand(PlanBuilder& builder, Block& block, std::size_t value);
/// `streams` says that the step is all that its loop does.
void update_product(PlanBuilder& builder, const Sections& sections, const PlanStep& step, bool streams);
/// If a value behind a mask has spoilt this step's part of a shared sum, takes that again from the shared tiles.
Block repair_part(PlanBuilder& builder, std::size_t value);
/// Replaces a finished product by its epilogue.
Block apply_epilogue(PlanBuilder& builder, std::size_t value);

// outputs.cpp

/// Fills in the builder's outputs. Returns the host's statements that finish them after the launch, if there are any.
/// `part` stands for the number of an item's share.
Block prepare_outputs(PlanBuilder& builder, const Expr& part);
/// What results call a product's sums at one point of their pool.
Expr pooled_total(const Expr& total, std::int64_t point);
/// Fetches those operands of the results that the plan wants ahead of the main loop.
void hold_early_loads(PlanBuilder& builder, Block& block);
Block store_outputs(PlanBuilder& builder, std::size_t task);
/// Computes and stores all of the tile's outputs by plain loops. Each of so many groups of threads takes its own rows.
Block recompute_outputs(PlanBuilder& builder, int groups);

// grid.cpp

/// Appends to `block` what finds item `id`'s tile, and places the axes that are on the grid.
GridItem find_item(PlanBuilder& builder, Block& block, const Expr& id);

// rounds.cpp

/// Appends to `block` a pass over all rounds' ranges, which counts their tiles and finds whether they are apart.
void survey_rounds(PlanBuilder& builder, Block& block);
/// The dimensions, with the rows lengthened to hold as many tiles as the rounds can need.
Group with_room_for_rounds(const PlanBuilder& builder, Group dims);
/// Takes the tile's place along those lengthened rows as its number, and moves it to its real rows.
void place_among_rounds(PlanBuilder& builder, Block& block);
/// A loop over the tile's rounds that does `work` for each whose range reaches into it.
Block in_rounds(PlanBuilder& builder, const std::function<Block()>& work);

}  // namespace warploom
