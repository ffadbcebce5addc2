#pragma once

namespace warploom {

/// What no data sheet tells the cost model of products, fitted to an H100. `python3 -m bench.fit --update` rewrites the
/// values, and relies on every member being a `double`. Cycles and bytes a cycle are one multiprocessor's; the rest are
/// factors.
struct TileCosts {
  // Once in a launch.
  double start_cycles = 789;
  double paired_start_cycles = 643;  ///< More, where both multiprocessors of a pair have work.
  double cluster_cycles = 102;
  double cluster_block_cycles = 13.1;
  double first_stage_bandwidth = 33;
  double team_cycles = 274;
  double copying_cycles = 535;
  double stream_cycles = 5000;
  double dependent_launch_us = 1.17;

  // A step with a producer.
  double step_cycles = 10.7;
  double copying_step_cycles = 39.6;
  double producer_latency = 866;
  double cluster_latency = 0.0879;  ///< More of it, for each doubling of the blocks.
  double handover_cycles = 176;
  double cluster_handover_cycles = 27.7;
  double two_teams = 0.963;  ///< Of the matrix units' time.
  double lone_group = 1;
  double shared_fill = 0.285;  ///< A byte that arrives in shared memory, against one that is read there.
  double shared_copying = 3.09;
  double power_share = 0.036;  ///< Clocks fall as shared memory draws power.
  double cache_power_share = 0.0328;

  // A line's worth of a tile, in the bulk engine or in the threads that copy it.
  double line_cycles = 1.29;
  double straddling_line_cycles = 1.22;
  double split_sector_line_cycles = 2.35;  ///< The row starts inside a sector.
  double zero_line_cycles = 10.1;          ///< Rows past an array's end are slower than real ones.
  double copied_line_cycles = 1.11;
  double narrow_copied_line_cycles = 1.3;
  double realigned_line_cycles = 4.71;
  double narrow_lines = 0.921;
  double paired_engines = 1.47;
  double multicast_engine_power = 1.07;  ///< Of the number of blocks that share the tile.

  // A step's requests of the cache.
  double cache_time = 1.05;
  double straddling_requests = 1.22;
  double narrow_requests = 0.445;
  double joined_requests = 0.228;  ///< Of neighbours that want the same tile.
  double multicast_cache_power = 0.476;
  double reader_cycles = 1.64;  ///< For each block that asks for the same lines.
  double straddling_reader_cycles = 5.59;

  // A tile's epilogue.
  double finish_cycles = 179;
  double chunk_cycles = 10.7;
  double store_bandwidth = 25.7;
  double straddling_stores = 2.02;
  double narrow_stores = 0.412;
  double staging_bandwidth = 90;
  double shifting_bandwidth = 89.8;
  double ragged_piece_cycles = 2.63;
  double exposed_finish = 0.164;  ///< What another team's main loop does not hide.

  // Sums that blocks share.
  double arrival_cycles = 1110;
  double publish_bandwidth = 14.8;
  double gather_bandwidth = 35.4;
  double share_traffic = 2.22;
  double streamed_steps = 1.45;  ///< Blocks that are at different steps share less in the cache.

  // Memory.
  double memory_start_cycles = 647;
  double finish_after_memory = 0.65;
  double meeting_after_memory = 0.237;
  double idle_memory = 0.0789;  ///< It is fastest when all pairs of multiprocessors ask alike.
  double written_bytes = 0.836;
  double deferred_bytes = 0.761;    ///< What fits in the cache is written back later.
  double ragged_piece_bytes = 409;  ///< For the partial sectors at the ends of a row's piece.
  double uneven_reads = 0.036;
  double far_rereads = 0.619;  ///< Blocks that ask for a line before it has arrived may each bring it from memory.
  double near_rereads = 0.175;
  double cluster_rereads = 0.544;
};

}  // namespace warploom
