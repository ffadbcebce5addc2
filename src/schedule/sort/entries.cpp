#include "common/builders.h"
#include "schedule/sort/sort.h"

namespace warploom {

Expr entry_of(const KeyBits& key, const Expr& index, int index_bits, Type type) {
  const Expr own = binary(Op::bit_and, cast(type, key.bits), constant(type, (std::int64_t{1} << key.width) - 1));
  return binary(Op::bit_or, binary(Op::shift_left, own, index_bits), cast(type, index));
}

void order_entries(Expr& low, Expr& high, Block& lets, Names& names) {
  const Expr lesser = variable(names.fresh("entry"), low->type);
  const Expr greater = variable(names.fresh("entry"), low->type);
  append(lets, {let(lesser, minimum(low, high)), let(greater, maximum(low, high))});
  low = lesser;
  high = greater;
}

void sort_entries(std::vector<Expr>& entries, Block& lets, Names& names) {
  for (std::size_t merged = 1; merged < entries.size(); merged *= 2) {
    for (std::size_t gap = merged; gap > 0; gap /= 2) {
      for (std::size_t low = gap % merged; low + gap < entries.size(); ++low) {
        const std::size_t high = low + gap;
        if ((low - gap % merged) / gap % 2 == 0 && low / (2 * merged) == high / (2 * merged))
          order_entries(entries[low], entries[high], lets, names);
      }
    }
  }
}

}  // namespace warploom
