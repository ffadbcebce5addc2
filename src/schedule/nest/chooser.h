#pragma once

#include "schedule/nest/costs.h"
#include "schedule/nest/streams.h"

namespace warploom {

/// What `--set` says about nests.
struct NestWishes {
  std::optional<int> threads, team, split, vector, unroll, columns, resident;
  std::optional<bool> hold, stage, balance;
};

/// The cost model of nests. It picks the form, and then that form's numbers, giving a reason for each.
class NestChooser {
 public:
  static constexpr int most_unroll = 16;

  NestChooser(const Block& nest, const Facts& facts, const Integers& values, const Settings& settings);
  NestSchedule choose();

 private:
  static constexpr int usual_threads = 256;
  static constexpr int bytes_in_flight = 64;  ///< What each thread should have on its way from memory.
  /// More costs registers, and then the blocks of one wave no longer fit together.
  static constexpr int team_unroll = 8;
  static constexpr int held_bytes = 128;  ///< Of a row, in one thread's registers.
  static constexpr int fewest_chunks_beside_ends = 12;
  static constexpr int shortest_tile_side = 16;
  static constexpr int fewest_uneven_rows = 1024;

  static int power_of_two_above(std::int64_t value, int least, int most);
  /// The threads that keep every multiprocessor busy.
  std::int64_t machine_threads() const;
  void decide(const std::string& key, int value, bool was_set, const std::string& reason);
  /// Sorts the outer loops so that the one whose accesses lie closest together is fastest.
  void order_points();
  /// Greater for an index that moves the body's store less.
  std::int64_t store_closeness(const Block& body, const std::string& index) const;
  void choose_form();
  struct Trial {
    bool shares = false;
    bool synchronises = false;
    bool uneven = false;  ///< A barrier is inside a loop whose bounds may differ from point to point.
    bool splits = false;
    std::map<std::string, Op> scattered;
  };
  Trial trial_fold(const NestCosts::Sharing& sharing);
  /// Chunks enough to keep `in_flight` bytes coming, and no more than `chunks`.
  int unroll_for(const std::vector<Stream>& streams, std::int64_t chunks, int in_flight = bytes_in_flight) const;
  void decide_vector(int possible, const std::string& index);
  /// In a row of fewer than `fewest_chunks`, ragged ends would cost more than wide chunks gain.
  int width_for(const Domain& domain, int fewest_chunks) const;
  /// Blocks for each point, so that the grid fills the machine once and each thread still has work.
  int split_for(std::int64_t blocks, std::int64_t chunks) const;
  void decide_split();
  void decide_mechanism(const NestCosts::Sharing& sharing, bool by_lanes);
  void refuse_unmet_split() const;
  /// Chooses the index width, and whether blocks must stride.
  void limit_blocks();

  // Points and tiles.
  void choose_pointwise();
  bool wants_tiles() const;
  void choose_tiles();
  /// Lanes along the points; where those are few, a team shares the inner loops.
  void choose_columns(NestCosts::Sharing sharing);
  void choose_column_teams(const NestCosts::Sharing& sharing, std::int64_t trips, bool fills_machine);

  // Rows.
  /// The bytes of one iteration that more than one of the loops read, if they could stay in registers between them.
  int reread_bytes(const NestCosts::Sharing& sharing, const std::vector<Domain>& domains) const;
  /// A team of neighbouring lanes for each point.
  void choose_rows(const NestCosts::Sharing& sharing);
  /// A block gathers a scatter's results if it makes several updates for each.
  void choose_bins(const std::map<std::string, Op>& scattered, std::int64_t updates);
  int team_for(std::int64_t chunks, int each, int least, int most) const;
  void try_to_hold(std::int64_t chunks, int chunk_bytes, int least_team, bool clusters);
  /// A team for each point, whose arrays are in shared memory.
  void choose_on_chip();
  void choose_uneven_rows();
  /// A block for each point, if that walks over rows and sums their columns.
  bool choose_summed_rows();
  bool is_cluster_size(int blocks) const;
  void stream_rows(const Domain& longest, std::int64_t chunks, int least_team, bool splits, bool clusters);

  Block nest_;
  const Target& target_;
  const Integers& values_;
  NestWishes wishes_;
  NestSchedule schedule_;
  Names names_;
  Draft draft_;
  NestCosts costs_;
  Domain domain_;
  std::int64_t points_ = 1;
  std::int64_t blocks_ = 1;
};

}  // namespace warploom
