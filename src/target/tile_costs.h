#pragma once

namespace warploom {

/// What no data sheet tells the cost model of products, fitted to an H100. `python3 -m bench.fit --update` rewrites the
/// values, and relies on every member being a `double`. Cycles and bytes a cycle are one multiprocessor's; the rest are
/// factors.
struct TileCosts {
  // Once in a launch.
  double start_cycles = 777;
  double paired_start_cycles = 525;  ///< More, where both multiprocessors of a pair have work.
  double cluster_cycles = 107;
  double cluster_block_cycles = 13.8;
  double first_stage_bandwidth = 29.5;
  double team_cycles = 206;
  double copying_cycles = 600;
  double stream_cycles = 5000;
  double dependent_launch_us = 1.13;

  // A step with a producer.
  double step_cycles = 10;
  double copying_step_cycles = 38;
  double producer_latency = 1000;
  double cluster_latency = 0.1;  ///< More of it, for each doubling of the blocks.
  double handover_cycles = 177;
  double cluster_handover_cycles = 34.5;
  double two_teams = 0.95;  ///< Of the matrix units' time.
  double lone_group = 0.983;
  double shared_fill = 0.283;  ///< A byte that arrives in shared memory, against one that is read there.
  double shared_copying = 2.25;
  double power_share = 0.0319;  ///< Clocks fall as shared memory draws power.
  double cache_power_share = 0.0347;

  // A line's worth of a tile, in the bulk engine or in the threads that copy it.
  double line_cycles = 1.48;
  double straddling_line_cycles = 1.42;
  double split_sector_line_cycles = 2.45;  ///< The row starts inside a sector.
  double zero_line_cycles = 5.66;          ///< Rows past an array's end are slower than real ones.
  double clipped_line_cycles = 10.3;       ///< So are the parts of rows past their ends.
  double copied_line_cycles = 1.48;
  double narrow_copied_line_cycles = 1.28;
  double realigned_line_cycles = 3.2;
  double narrow_lines = 0.826;
  double paired_engines = 1.56;

  // A step's requests of the cache.
  double cache_time = 1.04;
  double straddling_requests = 1.05;
  double narrow_requests = 0.354;
  double reader_cycles = 2.42;  ///< For each block that asks for the same lines.
  double straddling_reader_cycles = 6.03;

  // What blocks that want the same tile save: in a cluster, or as neighbours whose requests are joined.
  double multicast_engine_power = 1.24;  ///< Of the number of blocks that share the tile.
  double multicast_cache_power = 0.395;
  double second_sharer = 0.661;  ///< What it counts for in that number, if there are only two.
  double joined_requests = 0.569;
  double joined_lines = 0.479;
  double joined_straddling_lines = 0.107;
  double cluster_spacing = 6.99;   ///< Neighbouring clusters lie so far apart in the order of tiles.
  double joined_in_bands = 0.413;  ///< The part of clusters' requests for the rows' operand that join.

  // A tile's epilogue.
  double finish_cycles = 221;
  double chunk_cycles = 9.76;
  double store_bandwidth = 28.3;
  double straddling_stores = 1.85;
  double narrow_stores = 0.251;
  double staging_bandwidth = 73.3;
  double shifting_bandwidth = 88.8;
  double ragged_piece_cycles = 2.6;
  double exposed_finish = 0.337;  ///< What another team's main loop does not hide.

  // Sums that blocks share.
  double arrival_cycles = 1570;
  double publish_bandwidth = 14.5;
  double gather_bandwidth = 35.4;
  double share_traffic = 3.3;
  double streamed_steps = 1.42;  ///< Blocks that are at different steps share less in the cache.

  // Memory.
  double memory_start_cycles = 635;
  double finish_after_memory = 0.99;
  double meeting_after_memory = 0.245;
  double idle_memory = 0.0991;  ///< It is fastest when all pairs of multiprocessors ask alike.
  double written_bytes = 1.32;
  double deferred_bytes = 1.11;     ///< What fits in the cache is written back later.
  double ragged_piece_bytes = 352;  ///< For the partial sectors at the ends of a row's piece.
  double uneven_reads = 0.0394;
  double far_rereads = 0.547;  ///< Blocks that ask for a line before it has arrived may each bring it from memory.
  double near_rereads = 0.193;
  double cluster_rereads = 0.343;
};

}  // namespace warploom
