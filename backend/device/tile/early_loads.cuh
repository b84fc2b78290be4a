// Loads a subtile's auxiliary operands before its sums are at hand, so that the epilogue does not wait for L2.
#pragma once
#include "tile/subtile.cuh"

/// It does nothing where the operands would take too many registers.
template <class Part, class Epilogue>
class EarlyLoads {
public:
    INLINE void start(const Epilogue &, const Part &) {}
    INLINE Part give_to(const Part &part) const { return part; }
};

template <class Part, class Epilogue>
    requires(Epilogue::aux_operands > 0 && Epilogue::aux_bits * Part::size <= 32 * 32)
class EarlyLoads<Part, Epilogue> {
public:
    /// Only the epilogue knows which operands its branches load. So it is run with nowhere to write, and the compiler
    /// keeps nothing else of it.
    INLINE void start(const Epilogue &epilogue, const Part &part) {
        typename Part::Results unused;
        epilogue.finish(Recorder{part, loaded}, unused);
    }
    INLINE auto give_to(const Part &part) const { return Replayer{part, loaded}; }

private:
    struct Loaded {
        u32 words[Epilogue::aux_operands][Part::size];
    };

    struct Recorder : Part {
        Loaded &loaded;

        template <class Load, class Values>
        INLINE void aux_operand(int which, Load load, Values &values) const {
            load(values);
            memcpy(loaded.words[which], values, sizeof(values));
        }
        template <bool skips_runs, class... Any>
        INLINE void store(const Any &...) const {}
        template <class Fold, int columns, class Terms>
        INLINE void fold_blocks(Terms &) const {}
        template <class Fold, class Terms>
        INLINE void fold_rows(int, Terms &) const {}
        template <class Fold, class Columns>
        INLINE bool needs_fold(int, const Columns &) const {
            return true;
        }
        template <int columns>
        INLINE bool starts_block(int) const {
            return false;
        }
    };

    struct Replayer : Part {
        Loaded loaded;

        template <class Load, class Values>
        INLINE void aux_operand(int which, Load, Values &values) const {
            memcpy(values, loaded.words[which], sizeof(values));
        }
    };

    Loaded loaded = {};
};
