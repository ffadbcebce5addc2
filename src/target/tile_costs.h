#pragma once

namespace warploom {

/// What no data sheet tells the cost model of products, fitted to an H100. `python3 -m bench.fit --update` rewrites the
/// values, and relies on every member being a `double`. Cycles and bytes a cycle are one multiprocessor's; the rest are
/// factors.
struct TileCosts {
  // Once in a launch.
  double start_cycles = 1400;
  double paired_start_cycles = 180;  ///< More, where both multiprocessors of a pair have work.
  double cluster_cycles = 390;
  double team_cycles = 280;
  double copying_cycles = 570;
  double stream_cycles = 5000;
  double dependent_launch_us = 0.95;

  // A step with a producer.
  double step_cycles = 10;
  double copying_step_cycles = 43;
  double producer_latency = 1200;
  double handover_cycles = 130;
  double cluster_handover_cycles = 86;
  double two_teams = 0.96;  ///< Of the matrix units' time.
  double lone_group = 1.0089;
  double shared_fill = 0.31;  ///< A byte that arrives in shared memory, against one that is read there.
  double shared_copying = 2.1;
  double power_share = 0.028;  ///< Clocks fall as shared memory draws power.

  // A line's worth of a tile, in the bulk engine or in the threads that copy it.
  double line_cycles = 0.89;
  double straddling_line_cycles = 1.4;
  double split_sector_line_cycles = 2.3;  ///< The row starts inside a sector.
  double zero_line_cycles = 6;            ///< Rows past an array's end are slower than real ones.
  double copied_line_cycles = 1.1;
  double narrow_copied_line_cycles = 1.3;
  double realigned_line_cycles = 3.2;
  double narrow_lines = 0.72;
  double paired_engines = 1.9;
  double multicast_engine_power = 1.5;  ///< Of the number of blocks that share the tile.

  // A step's requests of the cache.
  double cache_time = 1.1;
  double straddling_requests = 1.25;
  double narrow_requests = 0.75;
  double joined_requests = 0.61;  ///< Of neighbours that want the same tile.
  double multicast_cache_power = 0.34;

  // A tile's epilogue.
  double finish_cycles = 240;
  double chunk_cycles = 9.4;
  double store_bandwidth = 25;
  double straddling_stores = 1.39;
  double narrow_stores = 0.31;
  double staging_bandwidth = 90;
  double shifting_bandwidth = 82;
  double ragged_piece_cycles = 2.7;
  double exposed_finish = 0.44;  ///< What another team's main loop does not hide.

  // Sums that blocks share.
  double arrival_cycles = 1300;
  double publish_bandwidth = 15;
  double gather_bandwidth = 38;
  double share_traffic = 3.6;
  double streamed_steps = 1.45;  ///< Blocks that are at different steps share less in the cache.

  // Memory.
  double memory_start_cycles = 2600;
  double finish_after_memory = 0.74;
  double meeting_after_memory = 0.23;
  double idle_memory = 0.19;  ///< It is fastest when all pairs of multiprocessors ask alike.
  double written_bytes = 0.83;
  double deferred_bytes = 0.77;     ///< What fits in the cache is written back later.
  double ragged_piece_bytes = 370;  ///< For the partial sectors at the ends of a row's piece.
  double uneven_reads = 0.047;
  double far_rereads = 0.51;  ///< Blocks that ask for a line before it has arrived may each bring it from memory.
  double near_rereads = 0.18;
  double cluster_rereads = 0.36;
};

}  // namespace warploom
